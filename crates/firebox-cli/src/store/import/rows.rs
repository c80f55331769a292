//! Rows as records. Files of one series follow one another, and series stand side by side.

use std::io;
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use firebox_store::display_key;

use super::inputs::{Input, Order};
use super::part::{Part, check_layouts};
use super::scan::Scanned;
use super::series::Series;
use super::sink::Sink;
use crate::store::formats::evidence::{Evidence, Lengths};
use crate::store::formats::rows::Choice;
use crate::store::formats::table::KEY_COLUMN;
use crate::store::formats::tensor::temporary_file;
use crate::store::keys::{self, KeyList, batches};
use crate::terminal::{counted, progress_bar};

/// A header alone can claim any number of rows that take no room.
const MAX_EMPTY_ROWS: u64 = 1 << 20;

/// Where the rows' keys come from.
#[derive(Clone, Copy)]
pub enum KeySource<'a> {
    /// Unless the first table has a column named [`KEY_COLUMN`].
    Numbers,
    File(&'a Path),
    Column(&'a str),
}

pub struct Rows<'a> {
    series: Vec<Series<'a>>,
    source: KeySource<'a>,
    keys: KeyList,
    /// The lines of a key file that have space around their keys.
    spaced: KeyList,
    scratch: &'a Path,
}

impl<'a> Rows<'a> {
    pub fn new(source: KeySource<'a>, scratch: &'a Path) -> Result<Self> {
        let mut keys = KeyList::new(temporary_file(scratch)?);
        let mut spaced = KeyList::new(temporary_file(scratch)?);
        if let KeySource::File(path) = source {
            keys::file::read(path, |key, line| {
                keys.push(key.as_bytes())?;
                line.map_or(Ok(()), |line| spaced.push(line.as_bytes()))
            })?;
        }
        Ok(Self {
            series: Vec::new(),
            source,
            keys,
            spaced,
            scratch,
        })
    }

    pub fn add(&mut self, input: &'a Input<'a>, scanned: Scanned, choice: Choice) -> Result<()> {
        let (name, path) = (input.field, input.path.as_path());
        let known = self.series.iter().position(|series| series.name == name);
        let position = known.unwrap_or_else(|| {
            self.series.push(Series::new(name));
            self.series.len() - 1
        });
        let series = &mut self.series[position];
        let mut part = match scanned {
            Scanned::Npy(tensor) => Part::of_npy(path, tensor, self.scratch)?,
            Scanned::Named(tensors, _) => Part::of_tensors(path, tensors, self.scratch)?,
            Scanned::Table(table) => {
                ensure!(
                    name.is_none(),
                    "it is a table, whose columns have names of their own"
                );
                // Its writer had nothing to tell the columns' types from.
                if table.rows == 0 {
                    return Ok(());
                }
                if matches!(self.source, KeySource::Numbers)
                    && series.parts.is_empty()
                    && table.names().any(|name| name == KEY_COLUMN)
                {
                    self.source = KeySource::Column(KEY_COLUMN);
                }
                let keys = match self.source {
                    KeySource::Column(name) => Some((name, &mut self.keys)),
                    _ => None,
                };
                Part::of_table(path, table, choice, keys)?
            }
        };
        if let Some(name) = name {
            let count = part.fields.len();
            ensure!(
                count == 1,
                "it holds {count} tensors, and only one can be the field `{name}`"
            );
            name.clone_into(&mut part.fields[0].layout.name);
        }
        series.push(part)
    }

    fn fields(&self) -> impl Iterator<Item = &Evidence> {
        self.series.iter().flat_map(|series| &series.fields)
    }

    /// Refuses an order of rows that is an accident, where it decides what belongs together.
    fn check_order(&self) -> Result<()> {
        let is_paired = self.series.len() > 1 || matches!(self.source, KeySource::File(_));
        let mut parts = self.series.iter().flat_map(|series| &series.parts);
        if let Some(part) = parts.find(|part| is_paired && part.is_partitioned()) {
            bail!(
                "{} is part of a partitioned table, whose rows have lost their order; \
                 key them by a column, or add --order given if the other files follow the folders",
                part.path.display()
            );
        }
        if is_paired || matches!(self.source, KeySource::Numbers) {
            self.series.iter().try_for_each(Series::check_order)?;
        }
        Ok(())
    }

    /// Checks that the series and the keys make one table.
    pub fn check(&mut self, order: Option<Order>) -> Result<()> {
        check_layouts(self.fields(), 0)?;
        if order != Some(Order::Given) {
            self.check_order()?;
        }
        let first = self.series.first().context("no file was given")?;
        let rows = counted(first.rows(), "row");
        for series in &self.series {
            ensure!(
                series.rows() == first.rows(),
                "`{}` has {rows} and `{}` has {}, but the fields of a record need as many each",
                first.label(),
                series.label(),
                series.rows()
            );
        }
        let is_whole = self.keys.len() == first.rows();
        let keys = counted(self.keys.len(), "key");
        match self.source {
            KeySource::Numbers => {
                let is_empty = |field: &Evidence| field.lengths.contains(&Lengths::All(0));
                ensure!(
                    first.rows() <= MAX_EMPTY_ROWS || !self.fields().all(is_empty),
                    "{rows} without a key or an element are past the limit of {MAX_EMPTY_ROWS}"
                );
                let beside = first.parts.first().map(|it| keys::file::beside(it.path));
                if let Some(beside) = beside.filter(|beside| beside.is_file()) {
                    log::warn!(
                        "rows are keyed by their numbers; --keys {} would name them",
                        beside.display()
                    );
                }
            }
            KeySource::File(path) => {
                let path = path.display();
                if let Some(repeat) = self.keys.repeat()? {
                    let ([a, b], key) = (
                        repeat.places.map(|place| place + 1),
                        display_key(&repeat.key),
                    );
                    let note = match self.spaced.len() {
                        0 => "",
                        _ => "; space around a line is no part of its key",
                    };
                    bail!(
                        "cannot take keys from {path}: lines {a} and {b} both hold the key `{key}`{note}"
                    );
                }
                ensure!(is_whole, "{path} has {keys} for {rows}");
            }
            KeySource::Column(name) => {
                ensure!(
                    is_whole,
                    "column `{name}` gives {keys} for {rows}; only Parquet and Arrow files have a key column"
                );
                if let Some(repeat) = self.keys.repeat()? {
                    let tables = self.series.iter().find(|series| series.name.is_none());
                    let [a, b] = repeat
                        .places
                        .map(|row| tables.unwrap_or(first).describe_row(row));
                    bail!(
                        "{a} and {b} both have the key `{}`",
                        display_key(&repeat.key)
                    );
                }
            }
        }
        Ok(())
    }

    /// Each row's key: its number, or what the list has.
    fn keys<'k>(
        source: KeySource,
        list: &'k mut KeyList,
        numbers: Range<u128>,
    ) -> Result<Box<dyn Iterator<Item = io::Result<Vec<u8>>> + 'k>> {
        Ok(match source {
            KeySource::Numbers => Box::new(numbers.map(|row| Ok(row.to_string().into()))),
            _ => Box::new(list.keys()?),
        })
    }

    pub fn write(&mut self, sink: &mut Sink) -> Result<()> {
        let mut left = self.series[0].rows();
        if left == 0 {
            return Ok(());
        }
        for lines in batches(self.spaced.keys()?) {
            let advice = "delete the space, or take the keys from a table's column";
            keys::file::check_unambiguous(sink.store(), &lines?, advice)?;
        }
        let stored = match self.fields().all(Evidence::is_complete) {
            true => Vec::new(),
            false => sink.stored_fields()?,
        };
        self.series.iter_mut().for_each(|it| it.complete(&stored));
        let numbers = match self.source {
            KeySource::Numbers => sink.numbers(left)?,
            _ => 0..0,
        };
        let fields = self.series.iter().flat_map(|series| &series.fields);
        let names = Vec::from_iter(fields.map(|field| field.layout.name.as_str()));
        for keys in batches(Self::keys(self.source, &mut self.keys, numbers.clone())?) {
            sink.check(&keys?, |_| names.clone())?;
        }

        let mut keys = Self::keys(self.source, &mut self.keys, numbers)?;
        let bar = progress_bar("importing", left);
        let mut cursors = Vec::from_iter(self.series.iter().map(Series::cursor));
        while left > 0 {
            let mut rows = usize::try_from(left).unwrap_or(usize::MAX);
            for cursor in &mut cursors {
                rows = rows.min(cursor.fill()?);
            }
            ensure!(rows > 0, "a file has changed since it was checked");
            let records = (0..rows).zip(&mut keys).map(|(row, key)| {
                Ok((
                    key?,
                    cursors
                        .iter()
                        .flat_map(|cursor| cursor.fields(row))
                        .collect(),
                ))
            });
            sink.put(&records.collect::<Result<Vec<_>>>()?)?;
            cursors.iter_mut().for_each(|cursor| cursor.advance(rows));
            left -= rows as u64;
            bar.inc(rows as u64);
        }
        Ok(())
    }
}
