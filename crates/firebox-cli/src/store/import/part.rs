//! The rows of one file.

use std::path::Path;
use std::sync::Once;

use anyhow::{Context, Result, anyhow, ensure};
use firebox_store::{DEFAULT_FIELD, MAX_RECORD_BYTES};

use super::sink::check_limits;
use crate::store::formats::column::{KeyReader, Reader, evidence_of};
use crate::store::formats::evidence::Evidence;
use crate::store::formats::pandas::is_unnamed_index;
use crate::store::formats::rows::{
    CHUNK_BYTES, Cells, Choice, Chunks, Layout, row_cost, rows_per_chunk,
};
use crate::store::formats::table::Table;
use crate::store::formats::tensor::Tensor;
use crate::store::keys::KeyList;

pub struct Part<'a> {
    pub path: &'a Path,
    pub fields: Vec<Evidence>,
    pub rows: u64,
    source: Source,
}

enum Source {
    Tensors {
        tensors: Vec<Tensor>,
        step: usize,
    },
    /// With each field's position among the table's columns.
    Table {
        table: Table,
        columns: Vec<usize>,
    },
}

impl<'a> Part<'a> {
    pub fn of_npy(path: &'a Path, tensor: Tensor, scratch: &Path) -> Result<Self> {
        ensure!(
            !tensor.shape.is_empty(),
            "it is a scalar, which has no rows"
        );
        let name = DEFAULT_FIELD.to_owned();
        Self::of_tensors(path, vec![Tensor { name, ..tensor }], scratch)
    }

    pub fn of_tensors(path: &'a Path, mut tensors: Vec<Tensor>, scratch: &Path) -> Result<Self> {
        tensors.sort_by(|a, b| a.name.cmp(&b.name));
        let first = tensors.first().context("it holds no tensor")?;
        let (rows, mut fields) = (first.rows(), Vec::new());
        for tensor in &tensors {
            let name = &tensor.name;
            let (&found, shape) = tensor.shape.split_first().with_context(|| {
                format!("`{name}` is a scalar, which has no rows; choose the others with --columns")
            })?;
            ensure!(
                found == rows,
                "`{}` has {rows} rows and `{name}` has {found}, but --rows needs as many in each; choose some with --columns",
                first.name
            );
            fields.push(Evidence::new(Layout::fixed(name, tensor.dtype, shape)));
        }
        let row_len = tensors.iter().map(Tensor::row_len).sum();
        check_layouts(&fields, row_len as u64)?;
        let step = rows_per_chunk(row_len, tensors.len());
        for tensor in &mut tensors {
            tensor.prepare(step, scratch)?;
        }
        Ok(Self {
            path,
            fields,
            rows: rows as u64,
            source: Source::Tensors { tensors, step },
        })
    }

    /// Reads the whole table, to check every cell and to add the keys of a column to a list.
    pub fn of_table(
        path: &'a Path,
        table: Table,
        choice: Choice,
        keys: Option<(&str, &mut KeyList)>,
    ) -> Result<Self> {
        let key = keys.as_ref().map(|(name, _)| *name);
        let (columns, mut fields): (Vec<_>, Vec<_>) =
            plan_columns(path, &table, choice, key)?.into_iter().unzip();
        check_layouts(&fields, 0)?;
        table.check_memory(&columns)?;
        let (mut rows, mut readers) = (table.read(&columns)?, readers(&table, &fields));
        let (mut row, mut data) = (0, Vec::new());
        while let Some(values) = rows.next()? {
            for ((field, reader), value) in fields.iter_mut().zip(&mut readers).zip(values) {
                let read = reader.read(value, row, &mut data);
                read.with_context(|| format!("column `{}`", field.layout.name))?;
                field.see(&reader.lens);
            }
            if data.len() as u64 > MAX_RECORD_BYTES {
                check_layouts(&fields, data.len() as u64).with_context(|| format!("row {row}"))?;
            }
            data.clear();
            row += 1;
        }
        drop((rows, data));
        if let Some((name, list)) = keys {
            read_keys(&table, name, list).with_context(|| format!("key column `{name}`"))?;
        }
        Ok(Self {
            path,
            fields,
            rows: table.rows,
            source: Source::Table { table, columns },
        })
    }

    /// Whether its rows were dealt out to folders, and so have lost their order.
    pub fn is_partitioned(&self) -> bool {
        matches!(&self.source, Source::Table { table, .. } if table.is_partitioned())
    }

    pub fn chunks(&self) -> Result<Chunks<'_>> {
        let rows = self.rows as usize;
        match &self.source {
            Source::Table { table, columns } => table_chunks(table, columns, &self.fields),
            &Source::Tensors { ref tensors, step } => {
                Ok(Box::new((0..rows).step_by(step).map(move |start| {
                    let chunk = start..rows.min(start + step);
                    let cells = |tensor: &Tensor| {
                        Ok(Cells::stacked(
                            chunk.len(),
                            &tensor.shape[1..],
                            tensor.read(chunk.clone())?,
                        ))
                    };
                    tensors.iter().map(cells).collect()
                })))
            }
        }
    }
}

pub fn check_layouts<'a>(fields: impl IntoIterator<Item = &'a Evidence>, bytes: u64) -> Result<()> {
    let layouts = fields.into_iter().map(|field| &field.layout);
    check_limits(layouts.map(|it| (it.name.as_str(), it.dims.len())), bytes)
}

fn plan_columns(
    path: &Path,
    table: &Table,
    choice: Choice,
    key: Option<&str>,
) -> Result<Vec<(usize, Evidence)>> {
    let schema = &table.schema;
    choice.check(schema.fields().iter().map(|column| column.name().as_str()))?;
    Choice(&Vec::from_iter(key.map(str::to_owned))).check(table.names())?;
    if let Some(index) = &table.pandas.range_index
        && !index.is_default()
        && key != Some(index.name())
    {
        warn_of_index(path, index.name());
    }
    let mut columns = Vec::new();
    for (position, column) in schema.fields().iter().enumerate() {
        let name = column.name().as_str();
        if key == Some(name) {
            ensure!(
                schema.index_of(name)? == position,
                "two columns are named `{name}`"
            );
            KeyReader::new(column)?;
        } else if is_unnamed_index(name) && choice.0.is_empty() {
            warn_of_index(path, name);
        } else if choice.takes(name) {
            let field = evidence_of(column).map_err(|cause| {
                let as_keys = match key.is_none() && KeyReader::new(column).is_ok() {
                    true => format!("take it for the keys with --key-column {name}, or "),
                    false => String::new(),
                };
                anyhow!(
                    "column `{name}`: {cause:#}; {as_keys}choose the other columns with --columns"
                )
            });
            columns.push((position, field?));
        }
    }
    ensure!(!columns.is_empty(), "it has no column to make a field of");
    Ok(columns)
}

/// Once, since the parts of a table are all alike.
fn warn_of_index(path: &Path, name: &str) {
    static WARNING: Once = Once::new();
    WARNING.call_once(|| {
        let path = path.display();
        log::warn!("left out `{name}`, the pandas index of {path}; --key-column {name} takes it for the keys");
    });
}

fn read_keys(table: &Table, name: &str, list: &mut KeyList) -> Result<()> {
    let index = table.pandas.range_index.as_ref();
    if let Some(index) = index.filter(|index| index.name() == name) {
        let mut keys = index.values(table.rows)?;
        return keys.try_for_each(|key| list.push(key.to_string().as_bytes()));
    }
    let column = table.schema.index_of(name)?;
    let reader = KeyReader::new(table.schema.field(column))?;
    table.check_memory(&[column])?;
    let (mut rows, mut row) = (table.read(&[column])?, 0_u64);
    while let Some(values) = rows.next()? {
        for (array, at) in values {
            let key = reader.key(array, at)?;
            let key = key.with_context(|| format!("row {row} is null"))?;
            list.push(&key).with_context(|| format!("row {row}"))?;
        }
        row += 1;
    }
    Ok(())
}

fn readers(table: &Table, fields: &[Evidence]) -> Vec<Reader> {
    let layouts = fields.iter().map(|field| &field.layout);
    let reader = |it: &Layout| Reader::new(it.dtype, table.pandas.saves_nan_as_null(&it.name));
    layouts.map(reader).collect()
}

/// A chunk ends by the bytes that it holds, which the size of the file's batches does not tell.
fn table_chunks<'a>(
    table: &Table,
    columns: &[usize],
    fields: &'a [Evidence],
) -> Result<Chunks<'a>> {
    let (mut rows, mut readers, mut row) = (table.read(columns)?, readers(table, fields), 0);
    let mut next = move || {
        let mut chunk = Vec::from_iter(fields.iter().map(|_| Cells::default()));
        let mut cost = 0;
        while cost < CHUNK_BYTES
            && let Some(values) = rows.next()?
        {
            for (column, value) in values.enumerate() {
                let (cells, reader) = (&mut chunk[column], &mut readers[column]);
                let start = cells.data.len();
                reader.read(value, row, &mut cells.data)?;
                cells.shapes.extend(fields[column].shape(&reader.lens));
                cells.end_row();
                cost += cells.data.len() - start;
            }
            cost += row_cost(0, fields.len());
            row += 1;
        }
        Ok((cost > 0).then_some(chunk))
    };
    Ok(Box::new(std::iter::from_fn(move || next().transpose())))
}
