//! Gives every rank the weights and the seed of rank 0, if they have the same model and settings.

use std::collections::BTreeMap;

use burn::{backend::TensorMetadata, module::Module, tensor::TensorData};
use firebox_adam::{
    Error,
    params::{Parameters, leaf_like, names},
    tensor_file::read,
};
use firebox_ranks::Ranks;
use xxhash_rust::xxh3::xxh3_64;

use super::buckets::{of_ranks, unreadable};
use crate::{recipe::Recipe, tensors::upload};

impl Recipe {
    /// Without ranks it does nothing. An error is kept for the next step.
    pub(crate) fn start_together<M: Module>(&mut self, model: M) -> M {
        let Some(ranks) = self.replica.as_ref().map(|it| it.ranks.clone()) else {
            return model;
        };
        let mut table = Parameters::of(&model);
        for device in model.devices() {
            // A device that cannot be read fails below.
            let _ = self.seeder.add_device(device);
        }
        let started = (ranks.agree(&self.described(&table)).map_err(of_ranks))
            .and_then(|()| copy_first(&ranks, &mut table))
            .and_then(|()| ranks.broadcast(&self.seeder.seed).map_err(of_ranks))
            .map(|seed| self.seeder.seed = seed);
        let refusal = started.err().map(|error| match crate::Error::from(error) {
            crate::Error::Ranks(error) => error,
            own => {
                ranks.fail(&own);
                firebox_ranks::Error::Start(own.to_string())
            }
        });
        if let Some(replica) = &mut self.replica {
            replica.refusal = refusal;
        }
        table.write_into(model)
    }

    fn described(&self, table: &Parameters) -> BTreeMap<String, String> {
        let names = names(table.iter());
        let rows = names.iter().zip(table.iter()).map(|(name, row)| {
            let (shape, dtype) = (row.value().shape(), row.value().dtype());
            let tie = row
                .tied_to()
                .map(|first| format!(", tied to {}", names[first]));
            let role = format!("{:?}", row.role()).to_lowercase();
            let outline = format!(
                "{:?} of {} ({role}{})",
                shape.as_slice(),
                dtype.name(),
                tie.unwrap_or_default()
            );
            (name.clone(), outline)
        });
        let optimizer = self.optimizer.settings().describe(table).into_iter();
        let optimizer = optimizer.map(|(name, value)| (format!("optimizer: {name}"), value));
        let group = ("recipe: accumulate".to_owned(), self.group.to_string());
        rows.chain(optimizer).chain([group]).collect()
    }
}

/// Only what differs is sent, so pretrained weights that each rank has loaded cost no traffic.
fn copy_first(ranks: &Ranks, table: &mut Parameters) -> Result<(), Error> {
    let mut order = Vec::from_iter(names(table.iter()).into_iter().zip(0..));
    order.retain(|&(_, index)| table[index].tied_to().is_none());
    order.sort_unstable();
    let checksum = |&(_, index): &(_, usize)| Ok(xxh3_64(read(table[index].value())?.as_bytes()));
    let own = order
        .iter()
        .map(checksum)
        .collect::<Result<Vec<_>, Error>>()?;
    let all = ranks.gather(&own).map_err(of_ranks)?;
    for (at, &(_, index)) in order.iter().enumerate() {
        if all.iter().all(|other| other[at] == all[0][at]) {
            continue;
        }
        let row = &mut table[index];
        let data = read(row.value())?;
        let bytes = ranks.broadcast_bytes(data.as_bytes()).map_err(of_ranks)?;
        if own[at] != all[0][at] {
            let data = TensorData::try_from_bytes_vec(bytes, data.shape().clone(), data.dtype());
            let first = upload(data.map_err(unreadable)?, row.value());
            row.set_value(leaf_like(row.value(), first));
        }
    }
    Ok(())
}
