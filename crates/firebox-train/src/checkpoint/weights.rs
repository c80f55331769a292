//! Puts a checkpoint's weights into a model's table.

use std::collections::HashMap;

use burn::{backend::TensorMetadata, module::Module};
use firebox_adam::{
    LoadReport, Matching,
    params::{Parameters, Role, leaf_like, paired_names},
    tensor_file,
};

use super::{
    error::Result,
    frozen,
    manifest::MODEL,
    saved::Checkpoint,
    tensor_file::{Record, TensorFile, checksum, label},
};
use crate::{
    finite::read,
    lora::{adapted_path, lora_scales},
};

/// A model's table with the saved values.
pub(super) struct Weights {
    pub table: Parameters,
    /// The row that took each record, by the record's name.
    pub takers: HashMap<String, usize>,
    pub report: LoadReport,
    pub other_frozen: Vec<String>,
}

impl Checkpoint {
    /// `model` is not changed.
    pub(super) fn weights(&self, model: &impl Module, matching: Matching) -> Result<Weights> {
        let bytes = self.part(MODEL)?.unwrap_or_default();
        let file = TensorFile::parse(&bytes).map_err(|cause| self.damaged(MODEL, cause))?;
        let mut table = Parameters::of(model);
        let (names, records) = self.fitting(&table, &file.records, matching)?;
        self.check_adapters(model, &table, &records)?;

        let differs = differing_frozen(&table, &records)?;
        let first_differing = (names.iter().zip(&differs)).find(|(_, differs)| **differs);
        let shared = self.shared_frozen(first_differing.map(|(name, _)| &**name))?;
        let shared = shared.as_deref().map(TensorFile::parse_frozen).transpose();
        let shared = shared.map_err(|cause| self.damaged(MODEL, cause))?;

        let (mut takers, mut report) = (HashMap::new(), LoadReport::default());
        let mut other_frozen = Vec::new();
        for (index, (name, &record)) in names.into_iter().zip(&records).enumerate() {
            let Some(record) = record else {
                report.fresh.push(name);
                continue;
            };
            let row = &mut table[index];
            match row.tied_to().and_then(|first| records[first]) {
                Some(first) if first.tensor == record.tensor => {}
                // With one id, they were a weight and an older copy of it, and become that again.
                Some(first) if first.id != record.id => {
                    let first = &first.name;
                    let reason = format!("the model ties it to `{first}`, but it was saved untied");
                    return Err(self.unfit(&name, reason));
                }
                // The model has these values already, and may be too large to hold twice.
                _ if record.frozen.is_some() && !differs[index] => {
                    row.set_value(leaf_like(row.value(), row.value().clone()));
                }
                _ => {
                    if differs[index] && row.role() == Role::Frozen {
                        other_frozen.push(name.clone());
                    }
                    let file = shared.as_ref().filter(|_| differs[index]).unwrap_or(&file);
                    let tensor = (file.tensor(record, row.value().dtype(), row.value()))
                        .map_err(|cause| self.unfit(&name, cause))?;
                    row.set_value(leaf_like(row.value(), tensor));
                }
            }
            (takers.entry(record.name.clone())).or_insert(row.tied_to().unwrap_or(index));
            report.loaded.push(name);
        }
        let names = file.records.iter().map(|record| record.name.clone());
        report.unused = names.filter(|name| !takers.contains_key(name)).collect();
        if let (Some(stray), Matching::Exact) = (report.unused.first(), matching) {
            return Err(self.unfit(stray, "the model has no such parameter"));
        }
        Ok(Weights {
            table,
            takers,
            report,
            other_frozen,
        })
    }

    /// The run's file of frozen weights, if this checkpoint has one and a parameter needs it.
    fn shared_frozen(&self, needed_by: Option<&str>) -> Result<Option<Vec<u8>>> {
        let Some((digest, name)) = self.manifest.frozen.as_ref().zip(needed_by) else {
            return Ok(None);
        };
        let bytes = digest.read(&frozen::path_for(&self.path, digest));
        bytes.map(Some).map_err(|cause| {
            let reason = format!(
                "the run had it frozen with other values than the model's, and {cause}; put that file \
                 back, or load the weights that the run began with into the model first"
            );
            self.unfit(name, reason)
        })
    }

    /// Each row's name, and its record, which has its shape and dtype.
    fn fitting<'a>(
        &self,
        table: &Parameters,
        records: &'a [Record],
        matching: Matching,
    ) -> Result<(Vec<String>, Vec<Option<&'a Record>>)> {
        let by_name: HashMap<_, _> = records
            .iter()
            .map(|record| (&*record.name, record))
            .collect();
        let names = paired_names(table.iter(), |name| Some(&by_name.get(name)?.id));
        let mut found = Vec::new();
        for (row, name) in table.iter().zip(&names) {
            let (shape, dtype) = (row.value().shape(), label(row.value().dtype()));
            let shape = shape.as_slice();
            let record = (by_name.get(name.as_str()).copied())
                .filter(|record| matching == Matching::Exact || record.shape == shape);
            let reason = match record {
                None if matching == Matching::Exact => {
                    "the checkpoint has no such parameter".to_owned()
                }
                Some(record) if record.shape != shape || record.dtype != dtype => format!(
                    "it was saved with shape {:?} of {}, and the model has shape {shape:?} of {dtype}",
                    record.shape, record.dtype,
                ),
                _ => {
                    found.push(record);
                    continue;
                }
            };
            return Err(self.unfit(name, reason));
        }
        // A new use of a tied weight follows the old ones, whether it comes before them or after.
        let ties = || (table.iter().enumerate()).filter_map(|(at, row)| Some((row.tied_to()?, at)));
        ties().for_each(|(first, later)| found[first] = found[first].or(found[later]));
        ties().for_each(|(first, later)| found[later] = found[later].or(found[first]));
        Ok((names, found))
    }

    /// An adapter's factors mean something else under another alpha.
    fn check_adapters(
        &self,
        model: &impl Module,
        table: &Parameters,
        records: &[Option<&Record>],
    ) -> Result<()> {
        let loaded = table
            .iter()
            .zip(records)
            .filter(|(_, record)| record.is_some());
        let loaded: Vec<_> = loaded.filter_map(|(row, _)| adapted_path(row)).collect();
        for (path, scale) in lora_scales(model, table) {
            let saved = self.manifest.lora_scales.get(&path);
            let Some(saved) = saved.filter(|_| loaded.contains(&path.as_str())) else {
                continue;
            };
            let found = read(scale)?;
            if (found - saved).abs() > 1e-6 * saved.abs() {
                let reason = format!(
                    "its LoRA adapter was trained with alpha ÷ rank = {saved}, and the model's has \
                     {found}; build the model with the alpha of the saved run"
                );
                return Err(self.unfit(&path, reason));
            }
        }
        Ok(())
    }
}

/// For each row, whether it was saved frozen and has other values now.
fn differing_frozen(table: &Parameters, records: &[Option<&Record>]) -> Result<Vec<bool>> {
    let rows = table.iter().zip(records).map(|(row, record)| {
        match record.and_then(|record| record.frozen.as_ref()) {
            Some(saved) => Ok(*saved != checksum(&tensor_file::read(row.value())?)),
            None => Ok(false),
        }
    });
    rows.collect()
}
