//! One batch through the cache: look up, compute what is missing, and put the rows in order.

use std::collections::HashMap;
use std::sync::Arc;

use burn::tensor::Device;
use firebox_store::Record;

use super::Cached;
use super::backing::{Backing, Job, Reason, WhenRefused};
use super::tier::Entry;
use crate::key::{KeyList, KeyRef};
use crate::records;
use crate::tensors::{Column, DeviceRow, Field, Reader, RowView, Source, Target};
use crate::{Error, Input, Key, LoadError, Output, Result};

impl<I: Input, O: Output> Cached<I, O> {
    /// The module's output for `keys`, in their order, on `device` and in its autodiff context.
    ///
    /// `load` gets the positions in `keys` whose inputs are needed, ascending, and returns those rows.
    /// They are the misses, each key once, and a hit that is due to be checked. With none, it is not
    /// called. The module runs on `device`, and the output is not tracked.
    pub fn forward<K: Key>(
        &self,
        keys: &[K],
        device: &Device,
        load: impl FnOnce(&[usize]) -> Result<I, LoadError>,
    ) -> Result<O> {
        if keys.is_empty() {
            return Err(Error::invalid("batch", "it has no keys"));
        }
        let load = |positions: &[usize]| load(positions).map_err(Error::Load);
        let Some(backing) = &self.shared.backing else {
            let input = load(&Vec::from_iter(0..keys.len()))?;
            let output = self.shared.module.run(input, keys.len(), device)?;
            self.count(|counters| {
                counters.misses += keys.len() as u64;
                counters.module_calls += 1;
            });
            return Ok(output.place(device));
        };

        let keys = KeyList::new(keys);
        let (mut plan, jobs) = Plan::new(backing, &keys, device)?;
        if !jobs.is_empty() {
            let input = load(&jobs.iter().map(|job| job.position).collect::<Vec<_>>())?;
            plan.computed = self.compute(backing, &jobs, input, device, WhenRefused::Count)?;
        }
        let output = plan.assemble(backing, device)?;
        self.count(|counters| {
            for origin in &plan.origins {
                match origin {
                    Origin::Computed(_) => continue,
                    Origin::Tier(_) => counters.tier_hits += 1,
                    Origin::Store(record) => counters.bytes_read += records::tensor_bytes(record),
                }
                counters.hits += 1;
            }
            counters.hits += (plan.order.len() - plan.keys.len()) as u64;
        });
        Ok(output)
    }

    /// Like [`forward`](Self::forward) for an input that is already loaded, with a row for each key.
    /// The output is on the input's device and in its autodiff context.
    pub fn forward_batch<K: Key>(&self, keys: &[K], input: I) -> Result<O> {
        input.check_rows(keys.len())?;
        let device = (input.device().or_else(|| self.shared.module.home.clone()))
            .ok_or_else(|| Error::invalid("input", "it is on no device; give one to `forward`"))?;
        self.forward(keys, &device, |rows| Ok(input.select_rows(rows)))
    }
}

/// Where a key's output is.
enum Origin {
    Tier(Arc<Entry>),
    Store(Record),
    /// In this row of what the module gave.
    Computed(usize),
}

struct Plan<'a> {
    /// Each key once.
    keys: Vec<KeyRef<'a>>,
    origins: Vec<Origin>,
    /// For each row of the batch, its index in `keys`.
    order: Vec<usize>,
    computed: Vec<Column>,
}

impl<'a> Plan<'a> {
    fn new(backing: &Backing, all: &'a KeyList, device: &Device) -> Result<(Self, Vec<Job<'a>>)> {
        let mut positions = Vec::with_capacity(all.len());
        let mut seen = HashMap::with_capacity(all.len());
        let order = (0..all.len()).map(|position| {
            *seen.entry(all.get(position)).or_insert_with(|| {
                positions.push(position);
                positions.len() - 1
            })
        });
        let order = order.collect();
        let keys = all.select(positions.iter().copied());

        // The check compares with the store, so the tier waits until that is done.
        let mut due = backing.recheck.due();
        let use_tier = backing.tier.is_on() && !due.is_any();
        let in_tier = |&key| use_tier.then(|| backing.tier.get(key, device)).flatten();
        let entries: Vec<_> = keys.iter().map(in_tier).collect();
        let rest = keys
            .iter()
            .zip(&entries)
            .filter(|(_, entry)| entry.is_none());
        let rest: Vec<_> = rest.map(|(&key, _)| key).collect();
        let mut outcomes = records::look_up(backing.cache.store(), &rest)?.into_iter();

        let (mut origins, mut jobs) = (Vec::with_capacity(keys.len()), Vec::new());
        for ((&key, position), entry) in keys.iter().zip(positions).zip(entries) {
            origins.push(match entry {
                Some(entry) => Origin::Tier(entry),
                None => match outcomes.next().expect("the store answers for each key") {
                    Ok(record) => {
                        if backing.recheck.pick(&mut due, key) {
                            jobs.push(Job {
                                key,
                                position,
                                reason: Reason::Check(record.clone()),
                            });
                        }
                        Origin::Store(record)
                    }
                    Err(miss) => {
                        jobs.push(Job {
                            key,
                            position,
                            reason: Reason::Miss(miss),
                        });
                        Origin::Computed(jobs.len() - 1)
                    }
                },
            });
        }
        Ok((
            Self {
                keys,
                origins,
                order,
                computed: Vec::new(),
            },
            jobs,
        ))
    }

    /// Misses take the same way from host memory as hits, so the two cannot differ.
    fn assemble<O: Output>(&self, backing: &Backing, device: &Device) -> Result<O> {
        let fields = &backing.layout.fields;
        let views = fields
            .iter()
            .enumerate()
            .map(|(position, field)| self.views(position, field));
        let views = views.collect::<Result<Vec<_>>>()?;

        let plain = device.clone().without_autodiff();
        let target = Target {
            device,
            default_float: backing.cache.is_rounded(),
        };
        let plain_target = Target {
            device: &plain,
            ..target
        };
        if backing.tier.is_on() {
            self.offer(backing, &views, plain_target)?;
        }

        let on_device = self
            .origins
            .iter()
            .any(|origin| matches!(origin, Origin::Tier(_)));
        let sources = fields
            .iter()
            .zip(&views)
            .enumerate()
            .map(|(position, (field, views))| {
                if on_device {
                    let rows = self.order.iter().map(|&index| match &self.origins[index] {
                        Origin::Tier(entry) => Ok(entry.fields[position].clone()),
                        _ => DeviceRow::upload(&views[index], plain_target),
                    });
                    return Ok(Source::Device(rows.collect::<Result<_>>()?));
                }
                let rows: Vec<_> = self
                    .order
                    .iter()
                    .map(|&index| views[index].clone())
                    .collect();
                Ok(Source::Host(Column::collect(field.form, &rows)))
            });
        Reader::output(sources.collect::<Result<Vec<_>>>()?, target)
    }

    /// One field for each key, checked to make a batch. A row of the tier shows only its outline.
    fn views(&self, position: usize, field: &Field) -> Result<Vec<RowView<'_>>> {
        let mut views: Vec<RowView<'_>> = Vec::with_capacity(self.keys.len());
        for (key, origin) in self.keys.iter().zip(&self.origins) {
            let view = match origin {
                Origin::Tier(entry) => entry.fields[position].outline(),
                Origin::Store(record) => records::view(record, field)?,
                Origin::Computed(row) => self.computed[position].row(*row),
            };
            if let Some(first) = views.first() {
                field
                    .check_pair(first, &view)
                    .map_err(|reason| records::misfit(key.bytes, reason))?;
            }
            views.push(view);
        }
        Ok(views)
    }

    fn offer(
        &self,
        backing: &Backing,
        views: &[Vec<RowView<'_>>],
        target: Target<'_>,
    ) -> Result<()> {
        for (index, (&key, origin)) in self.keys.iter().zip(&self.origins).enumerate() {
            let version = match origin {
                Origin::Tier(_) => continue,
                Origin::Store(record) => records::version(record),
                Origin::Computed(_) => key.version,
            };
            let fields: Vec<_> = views.iter().map(|views| views[index].clone()).collect();
            backing
                .tier
                .offer(KeyRef { version, ..key }, &fields, target)?;
        }
        Ok(())
    }
}
