//! Each record as tensors of its own in a safetensors file: one pass for the header, and one for
//! the data.

use std::collections::HashSet;
use std::io::Write;
use std::path::Path;

use anyhow::{Result, ensure};
use firebox_report::atomic_file;
use firebox_store::{Field, Record, Records, display_key};
use safetensors::tensor::TensorInfo;

use super::pass::{Region, for_each};
use crate::store::formats::mapping::{Mapping, Place, stand_in};
use crate::store::formats::safetensors::{MAX_HEADER_LEN, RESERVED_NAME, TOO_MANY, entry, header};

/// Tensors are grouped by element size, largest first, because readers need each one aligned.
const GROUPS: usize = 4;
/// Fewer bytes than any tensor takes in a header, beside its name.
const LEAST_HEADER_BYTES: u64 = 48;

fn group(field: &Field<'_>) -> usize {
    GROUPS - 1 - field.dtype().size().min(8).ilog2() as usize
}

#[derive(Default)]
struct Header {
    /// With offsets that count from the start of their group.
    groups: [Vec<(String, TensorInfo)>; GROUPS],
    group_lens: [usize; GROUPS],
    mapping: Mapping,
    names: HashSet<String>,
    least_len: u64,
}

impl Header {
    fn add(&mut self, record: &Record) -> Result<()> {
        let fields = Vec::from_iter(record.fields());
        let text = str::from_utf8(record.key());
        let key = text.map_or_else(|_| display_key(record.key()).to_string(), str::to_owned);
        if self.names.is_empty() && fields.len() == 1 {
            fields[0].name().clone_into(&mut self.mapping.field);
        }
        for (position, field) in fields.iter().enumerate() {
            let name = match fields.len() {
                1 => self.claim(&key),
                _ => self.claim(&format!("{key}:{}", field.name())),
            };
            let stand_in = stand_in(field.dtype());
            let is_plain =
                fields.len() == 1 && text == Ok(&name) && field.name() == self.mapping.field;
            if !is_plain || stand_in.is_some() {
                let place = Place {
                    key: record.key().into(),
                    field: field.name().to_owned(),
                    position,
                    dtype: stand_in.map(|_| field.dtype().to_string()),
                };
                self.mapping.tensors.insert(name.clone(), place);
            }
            let group_len = &mut self.group_lens[group(field)];
            let info = entry(field.dtype(), field.shape(), *group_len)?;
            *group_len = info.data_offsets.1;
            self.least_len += LEAST_HEADER_BYTES + name.len() as u64;
            ensure!(self.least_len <= MAX_HEADER_LEN, TOO_MANY);
            self.groups[group(field)].push((name, info));
        }
        Ok(())
    }

    /// `wanted`, or `wanted#2` and so on if that is taken.
    fn claim(&mut self, wanted: &str) -> String {
        let mut name = wanted.to_owned();
        let mut number = 1;
        while name == RESERVED_NAME || !self.names.insert(name.clone()) {
            number += 1;
            name = format!("{wanted}#{number}");
        }
        name
    }

    /// The bytes before the data, and where each group starts in the file.
    fn encode(self) -> Result<(Vec<u8>, [u64; GROUPS])> {
        let starts: [usize; GROUPS] =
            std::array::from_fn(|group| self.group_lens[..group].iter().sum());
        let mut tensors = Vec::new();
        for (group, start) in self.groups.into_iter().zip(starts) {
            tensors.extend(group.into_iter().map(|(name, mut info)| {
                info.data_offsets = (start + info.data_offsets.0, start + info.data_offsets.1);
                (name, info)
            }));
        }
        let bytes = header(tensors, &self.mapping)?;
        let starts = starts.map(|start| (bytes.len() + start) as u64);
        Ok((bytes, starts))
    }
}

pub fn write(records: &Records, out: &Path) -> Result<()> {
    let file = atomic_file(out)?;
    let mut header = Header::default();
    for_each(records, "listing", |record| header.add(record))?;
    let (header, starts) = header.encode()?;
    file.as_file().write_all(&header)?;

    let mut groups = starts.map(|start| Region::buffered(file.as_file(), start, GROUPS));
    for_each(records, "exporting", |record| {
        let mut fields = record.fields();
        Ok(fields.try_for_each(|field| groups[group(&field)].write_all(field.data()))?)
    })?;
    groups.into_iter().try_for_each(|mut group| group.flush())?;
    Ok(file.commit()?)
}
