//! Whole tensors as records.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use firebox_store::{Field, MAX_KEY_LEN, MAX_RECORD_BYTES, display_key};

use super::scan::Scanned;
use super::sink::{Sink, check_limits};
use crate::store::formats::mapping::Mapping;
use crate::store::formats::rows::{CHUNK_BYTES, row_cost};
use crate::store::formats::tensor::Planned;
use crate::terminal::progress_bar;

fn bytes(record: &Planned) -> usize {
    record.fields.iter().map(|(_, tensor)| tensor.len).sum()
}

fn cost(record: &Planned) -> usize {
    row_cost(bytes(record), record.fields.len())
}

#[derive(Default)]
pub struct Records<'a> {
    records: Vec<Planned>,
    /// The file that gives each key.
    sources: HashMap<Vec<u8>, &'a Path>,
}

impl<'a> Records<'a> {
    pub fn add(&mut self, path: &'a Path, scanned: Scanned) -> Result<()> {
        let records = match scanned {
            Scanned::Npy(tensor) => Mapping::default().records(vec![tensor])?,
            Scanned::Named(tensors, mapping) => mapping.records(tensors)?,
            Scanned::Table(_) => bail!("it is a table, which is imported by rows"),
        };
        for record in records {
            let (key, len) = (display_key(&record.key).to_string(), record.key.len());
            ensure!(
                (1..=MAX_KEY_LEN).contains(&len),
                "a name has {len} bytes, and a key takes 1 to {MAX_KEY_LEN}"
            );
            let bytes = bytes(&record) as u64;
            let advice = if bytes > MAX_RECORD_BYTES {
                ", of which --rows makes smaller ones"
            } else {
                ""
            };
            let fields = record
                .fields
                .iter()
                .map(|(name, tensor)| (name.as_str(), tensor.shape.len()));
            check_limits(fields, bytes).with_context(|| format!("record `{key}`{advice}"))?;
            if let Some(first) = self.sources.insert(record.key.clone(), path) {
                let (first, second) = (first.display(), path.display());
                bail!(
                    "{first} and {second} both give record `{key}`; import the last with --replace if it should win"
                );
            }
            self.records.push(record);
        }
        Ok(())
    }

    pub fn write(&self, sink: &mut Sink) -> Result<()> {
        let keys = Vec::from_iter(self.records.iter().map(|record| &record.key));
        sink.check(&keys, |at| {
            let fields = self.records[at].fields.iter();
            fields.map(|(name, _)| name.as_str()).collect()
        })?;
        let bar = progress_bar(
            "importing",
            self.records.iter().map(cost).sum::<usize>() as u64,
        );
        let mut rest = &self.records[..];
        while !rest.is_empty() {
            // Small records share a commit, and a large one is alone in memory.
            let totals = rest.iter().scan(0, |total, record| {
                *total += cost(record);
                Some(*total)
            });
            let batch;
            (batch, rest) = rest.split_at(
                totals
                    .take_while(|&total| total <= CHUNK_BYTES)
                    .count()
                    .max(1),
            );
            put(batch, sink)?;
            bar.inc(batch.iter().map(cost).sum::<usize>() as u64);
        }
        Ok(())
    }
}

fn put(batch: &[Planned], sink: &mut Sink) -> Result<()> {
    let tensors = batch.iter().flat_map(|record| &record.fields);
    let data = tensors.map(|(_, tensor)| tensor.read(0..tensor.rows()));
    let data = data.collect::<Result<Vec<_>>>()?;
    let mut data = data.iter();
    sink.put(&Vec::from_iter(batch.iter().map(|record| {
        let fields = record.fields.iter().zip(data.by_ref());
        let fields = fields
            .map(|((name, tensor), data)| Field::new(name, tensor.dtype, &tensor.shape, data));
        (record.key.clone(), fields.collect())
    })))
}
