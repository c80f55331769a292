//! `export`: one pass over the records for the header, and one for the data.

use std::collections::HashSet;
use std::fs::File;
use std::io::{BufWriter, Seek, SeekFrom, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use firebox_store::{Field, Record, Records, Store, display_key};
use safetensors::tensor::{Metadata, TensorInfo};
use tempfile::NamedTempFile;

use super::mapping::{METADATA_KEY, Mapping, Place, stand_in};
use super::safetensors::{DTYPES, MAX_HEADER_LEN};
use super::{counted, show_progress};

/// Tensors are grouped by element size, largest first, because readers need each one aligned.
const GROUPS: usize = 4;
/// Fewer bytes than any tensor takes in a header, beside its name.
const LEAST_HEADER_BYTES: u64 = 48;
const TOO_MANY: &str =
    "the store has too many tensors for one safetensors file, whose header holds at most 100 MB";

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
            let (dtype, added) = stand_in.unwrap_or((field.dtype(), None));
            let shared = DTYPES.iter().find(|(ours, _)| *ours == dtype);
            let group_len = &mut self.group_lens[group(field)];
            let info = TensorInfo {
                dtype: shared
                    .with_context(|| format!("safetensors has no dtype for {dtype}"))?
                    .1,
                shape: field.shape().iter().copied().chain(added).collect(),
                data_offsets: (*group_len, *group_len + field.data().len()),
            };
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
        while name == "__metadata__" || !self.names.insert(name.clone()) {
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
        let metadata = [(
            METADATA_KEY.to_owned(),
            serde_json::to_string(&self.mapping)?,
        )];
        let mut json = serde_json::to_vec(&Metadata::new(Some(metadata.into()), tensors)?)?;
        json.resize(json.len().next_multiple_of(8), b' ');
        ensure!(json.len() as u64 <= MAX_HEADER_LEN, TOO_MANY);
        let bytes = [&(json.len() as u64).to_le_bytes()[..], &json].concat();
        let starts = starts.map(|start| (bytes.len() + start) as u64);
        Ok((bytes, starts))
    }
}

fn for_each(
    mut records: Records,
    action: &'static str,
    mut visit: impl FnMut(&Record) -> Result<()>,
) -> Result<()> {
    let mut progress = show_progress(action);
    while let Some(record) = records.next() {
        visit(&record?)?;
        progress(records.progress());
    }
    Ok(())
}

/// Writes beside `out` and renames, so that a failed export leaves no file and spoils none.
pub fn run(store: &Store, out: &Path) -> Result<()> {
    ensure!(
        out.extension()
            .is_some_and(|extension| extension == "safetensors"),
        "{} must end in .safetensors, the one format that a store exports to",
        out.display()
    );
    let records = store.records()?;
    let count = records.progress().total;
    write(records, out).with_context(|| format!("cannot export to {}", out.display()))?;
    Ok(crate::print(&format!(
        "exported {} to {}\n",
        counted(count, "record"),
        out.display()
    ))?)
}

fn write(records: Records, out: &Path) -> Result<()> {
    let folder = std::path::absolute(out)?
        .parent()
        .context("it has no folder")?
        .to_owned();
    // Made like any other file, where a temporary one would be readable by its owner alone.
    let mut file: NamedTempFile = tempfile::Builder::new()
        .prefix(".firebox-export-")
        .make_in(folder, |path| File::create_new(path))?;

    let mut header = Header::default();
    for_each(records.clone(), "listing", |record| header.add(record))?;
    let (header, starts) = header.encode()?;
    file.write_all(&header)?;

    let mut groups = Vec::new();
    for start in starts {
        let mut group = BufWriter::with_capacity(1 << 20, file.reopen()?);
        group.seek(SeekFrom::Start(start))?;
        groups.push(group);
    }
    for_each(records, "exporting", |record| {
        let mut fields = record.fields();
        Ok(fields.try_for_each(|field| groups[group(&field)].write_all(field.data()))?)
    })?;
    groups.into_iter().try_for_each(|mut group| group.flush())?;
    file.as_file().sync_all()?;
    file.persist(out).map_err(|error| error.error)?;
    Ok(())
}
