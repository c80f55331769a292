//! One rank's part in a run whose ranks all hold the same model.
//!
//! They [start](start) from rank 0's weights. Before each update they tell one another of their groups
//! and [sum](buckets) their gradients, and after it they combine their running statistics. All else
//! stays equal because every rank computes it from the same numbers.

mod buckets;
mod start;

use std::{hash::Hash, mem};

use burn::{
    backend::{DispatchTensor, TensorMetadata},
    lr_scheduler::module_lr_scheduler::ModuleLearningRate,
};
use firebox_adam::{
    Error,
    params::{Key, Parameter, Parameters, Role, names},
    tensor_file::read,
};
use firebox_ranks::Ranks;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3;

pub(crate) use self::buckets::of_ranks;
use self::buckets::{Buckets, Term, tensor_like};
use crate::{finite::Loss, mean::Mean, statistics::Statistics};

pub(crate) struct Replica {
    pub ranks: Ranks,
    /// Why the ranks could not start on the present model.
    pub refusal: Option<firebox_ranks::Error>,
    /// The batches of the checkpoint that it was restored from.
    origin: u64,
    group: Group,
    /// This rank's share of the last update's weight, until the statistics have been combined.
    share: Option<f64>,
    /// The running statistics that all ranks last had, in the order of their names.
    agreed: Vec<(Key, Vec<f64>)>,
    buckets: Buckets,
}

/// The losses of this rank's open group.
#[derive(Default)]
struct Group {
    mean: Mean,
    refused_loss: Option<f64>,
}

/// What a rank says before an update. It has no field names, so that it fits in the ranks' first message.
#[derive(Serialize, Deserialize)]
struct Header(Position, Weights, Option<f64>, Vec<u32>);

/// The checkpoint that it comes from, its count of batches, and hashes of the trained parameters and
/// of their rates.
#[derive(PartialEq, Serialize, Deserialize)]
struct Position(u64, u64, u64, u64);

/// The group's weight, and the sum and the weight of its finite losses.
#[derive(Serialize, Deserialize)]
struct Weights(f64, f64, f64);

impl Replica {
    pub fn new(ranks: Ranks) -> Self {
        Self {
            ranks,
            refusal: None,
            origin: 0,
            group: Group::default(),
            share: None,
            agreed: Vec::new(),
            buckets: Buckets::default(),
        }
    }

    pub fn go_on_from(&mut self, batches: u64) {
        (self.origin, self.group) = (batches, Group::default());
    }

    /// Takes the statistics of a model that all ranks have.
    pub fn note_model(&mut self, table: &Parameters) {
        let rows = by_name(table, |row| row.role() == Role::Statistic).into_iter();
        // A device that cannot be read fails the next step too.
        let agreed =
            |(_, row): (_, &Parameter)| (row.key(), values(row.value()).unwrap_or_default());
        self.agreed = rows.map(agreed).collect();
    }

    pub fn add_loss(&mut self, loss: Loss, weight: f64, is_checked: bool, refuses: bool) {
        if let Loss::Read(loss) = loss
            && (refuses && weight > 0.0 && !loss.is_finite())
        {
            self.group.refused_loss = Some(loss);
        }
        self.group.mean.add(loss, weight, is_checked);
    }

    /// Tells the other ranks of an error, unless it comes from them. All then drop their groups.
    pub fn fail(&mut self, error: &dyn std::fmt::Display, is_theirs: bool) {
        if !is_theirs {
            self.ranks.fail(error);
        }
        (self.group, self.share) = (Group::default(), None);
    }

    /// Replaces the table's gradients, which are the mean over `weight`, by the mean over all ranks,
    /// adds all ranks' losses to `mean`, and returns their whole weight.
    pub fn reduce(
        &mut self,
        batches: u64,
        lr: &ModuleLearningRate,
        table: &mut Parameters,
        weight: f64,
        mean: &mut Mean,
    ) -> Result<f64, Error> {
        let rows = by_name(table, |row| row.role() == Role::Trainable);
        let (mut layout, mut rates) = (Xxh3::new(), Xxh3::new());
        for (name, row) in &rows {
            (name, row.value().shape(), row.value().dtype()).hash(&mut layout);
            rates.update(&lr.lr_from_param(row.id(), Some(row.path())).to_le_bytes());
        }
        let group = mem::take(&mut self.group);
        let (loss, loss_weight) = group.mean.read()?.parts();
        let unused = (0..)
            .zip(&rows)
            .filter(|(_, (_, row))| row.gradient().is_none());
        let header = Header(
            Position(self.origin, batches, layout.digest(), rates.digest()),
            Weights(weight, loss, loss_weight),
            group.refused_loss,
            unused.map(|(index, _)| index).collect(),
        );
        let headers = self.ranks.gather(&header).map_err(of_ranks)?;
        check(&headers)?;

        let total: f64 = headers.iter().map(|Header(_, weights, ..)| weights.0).sum();
        for Header(_, Weights(_, loss, weight), ..) in &headers {
            mean.add(Loss::Read(loss / weight), *weight, false);
        }
        // As in one process, a parameter that no rank has used is not updated.
        let mut users = vec![headers.len(); rows.len()];
        (headers.iter().flat_map(|it| &it.3)).for_each(|&index| users[index as usize] -= 1);
        let used = rows.iter().zip(users).filter(|&(_, users)| users > 0);
        let terms = used.map(|((_, row), _)| Term {
            key: row.key(),
            parameter: row.value().clone(),
            gradient: row.gradient().cloned(),
        });
        let terms = Vec::from_iter(terms);
        table.take_gradients();
        self.share = (total > 0.0).then(|| weight / total);
        if let Some(share) = self.share {
            table.add_gradients(self.buckets.sum(&self.ranks, terms, share)?)?;
        }
        Ok(total)
    }

    /// After an update, the statistics that have changed, each moved by the weighted mean of all
    /// ranks' changes. A mean of the values themselves would round those of a frozen layer.
    pub fn combine(
        &mut self,
        statistics: &Statistics,
    ) -> Result<Vec<(Key, DispatchTensor)>, Error> {
        let Some(share) = self.share.take().filter(|_| !self.agreed.is_empty()) else {
            return Ok(Vec::new());
        };
        let (mut changes, mut sums, mut own) = (Vec::new(), Vec::new(), Vec::new());
        for (key, agreed) in &self.agreed {
            let now = values(statistics.value(*key))?;
            let change = |(at, &now): (usize, &f64)| match agreed.get(at).copied().unwrap_or(0.0) {
                before if before.to_bits() == now.to_bits() => 0.0,
                before => share * (now - before),
            };
            changes.extend(now.iter().enumerate().map(change));
            own.push(now);
        }
        self.ranks.sum(&changes, &mut sums).map_err(of_ranks)?;
        let (mut sums, mut combined) = (sums.into_iter(), Vec::new());
        for ((key, agreed), own) in self.agreed.iter_mut().zip(own) {
            agreed.resize(own.len(), 0.0);
            (agreed.iter_mut().zip(&mut sums)).for_each(|(value, change)| *value += change);
            if *agreed != own {
                let (tensor, stored) = tensor_like(statistics.value(*key), agreed)?;
                *agreed = stored;
                combined.push((*key, tensor));
            }
        }
        Ok(combined)
    }
}

fn check(headers: &[Header]) -> Result<(), Error> {
    let first = &headers[0].0;
    if let Some(rank) = headers.iter().position(|other| other.0 != *first) {
        let Position(origin, batches, layout, _) = headers[rank].0;
        let differences = if origin != first.0 {
            format!(
                "it goes on from batch {origin} and not {}; restore through `Checkpoints::open_on`",
                first.0
            )
        } else if batches != first.1 {
            format!(
                "it has taken {batches} batches and not {}, as after an error within a group; \
                 resume from a checkpoint",
                first.1
            )
        } else if layout != first.2 {
            "it trains other parameters".to_owned()
        } else {
            "it has another learning rate for this step".to_owned()
        };
        return Err(of_ranks(firebox_ranks::Error::Differ { rank, differences }));
    }
    let refused = headers.iter().find_map(|header| header.2);
    refused.map_or(Ok(()), |loss| Err(Error::NonFiniteLoss { loss }))
}

/// Without the later uses of tied weights. The table's own order may be that of a hash map.
fn by_name(
    table: &Parameters,
    is_wanted: impl Fn(&Parameter) -> bool,
) -> Vec<(String, &Parameter)> {
    let rows = names(table.iter()).into_iter().zip(table.iter());
    let mut rows =
        Vec::from_iter(rows.filter(|(_, row)| row.tied_to().is_none() && is_wanted(row)));
    rows.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));
    rows
}

fn values(tensor: &DispatchTensor) -> Result<Vec<f64>, Error> {
    Ok(read(tensor)?.iter().collect())
}
