//! Weighted means over many batches.

use std::{borrow::Cow, collections::BTreeMap};

use burn::tensor::{DType, Device, Tensor};
use firebox_backend::{Host, HostTensor};
use firebox_ranks::Ranks;
use serde::{Deserialize, Serialize};

use crate::{
    error::{BoxError, Error},
    metric::{LOSS, Scored},
};

/// The most batches whose numbers stay on a device. Only a long validation reaches it.
const MOST_UNREAD: usize = 1024;

/// Whether a tensor of this device can be read without a wait.
pub(crate) fn is_host(device: &Device) -> bool {
    Host::of_device(device.as_dispatch().clone()).is_some()
}

/// Burn's way to one number makes several copies, which the shortest steps would feel.
fn read_on_host(number: Tensor<1>) -> Result<f64, BoxError> {
    match HostTensor::new(number.clone().into_dispatch().kind) {
        Some(in_place) => Ok(in_place.memory().0[0].into()),
        None => Ok(number.try_into_scalar()?),
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Sums(BTreeMap<Cow<'static, str>, Sum>);

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Sum {
    sum: f64,
    weight: f64,
    is_logarithm: bool,
}

impl Sums {
    /// The means of all that has had any weight.
    pub fn means(&self) -> BTreeMap<String, f64> {
        let counted = self.0.iter().filter(|(_, sum)| sum.weight != 0.0);
        let mean = |sum: &Sum| match (sum.sum / sum.weight, sum.is_logarithm) {
            (mean, true) => mean.exp(),
            (mean, false) => mean,
        };
        (counted.map(|(name, sum)| (name.to_string(), mean(sum)))).collect()
    }

    /// Those of all ranks together.
    pub fn of_all(&self, ranks: &Ranks) -> Result<Self, Error> {
        let mut all = Self::default();
        for (name, it) in ranks.gather(self)?.into_iter().flat_map(|sums| sums.0) {
            all.add(name, it.sum, it.weight, it.is_logarithm);
        }
        Ok(all)
    }

    fn add(&mut self, name: Cow<'static, str>, sum: f64, weight: f64, is_logarithm: bool) {
        // The mean of nothing may be NaN.
        if weight != 0.0 {
            let total = self.0.entry(name).or_default();
            *total = Sum {
                sum: total.sum + sum,
                weight: total.weight + weight,
                is_logarithm,
            };
        }
    }
}

/// A GPU's numbers stay there until they are asked for, and are then added up in f64 and in order.
/// So the sums do not depend on when they are read, which a checkpoint may do at any time.
pub(crate) struct Tally {
    sums: Sums,
    unread: Vec<(Scored, f64)>,
    is_on_host: bool,
    /// Leaves out a batch whose loss is not finite, as an optimizer that skips its step does.
    skips_non_finite: bool,
}

impl Tally {
    pub fn new(sums: Sums, is_on_host: bool, skips_non_finite: bool) -> Self {
        Self {
            sums,
            unread: Vec::new(),
            is_on_host,
            skips_non_finite,
        }
    }

    /// The loss counts for `weight`.
    pub fn add(&mut self, scored: Scored, weight: f64) -> Result<(), BoxError> {
        if let len @ (0 | 2..) = scored.0.dims()[0] {
            return Err(format!("the loss has {len} elements; take their mean").into());
        }
        for (index, metric) in scored.1.iter().enumerate() {
            let name = &metric.name;
            if name == LOSS || scored.1[..index].iter().any(|other| other.name == *name) {
                return Err(
                    format!("two metrics are called {name:?}; change one with `named`").into(),
                );
            }
        }
        if self.is_on_host {
            return self.count(scored, weight, read_on_host);
        }
        self.unread.push((scored, weight));
        if self.unread.len() == MOST_UNREAD {
            self.read()?;
        }
        Ok(())
    }

    /// The sums as far as they have been read, which costs no wait.
    pub fn known(&self) -> &Sums {
        &self.sums
    }

    /// Waits for the device.
    pub fn read(&mut self) -> Result<&mut Sums, BoxError> {
        let unread = std::mem::take(&mut self.unread);
        if unread.is_empty() {
            return Ok(&mut self.sums);
        }
        let tensors = unread.iter().flat_map(|((loss, metrics), _)| {
            let parts = metrics.iter().flat_map(|it| [&it.sum, &it.weight]);
            [loss]
                .into_iter()
                .chain(parts)
                .map(|it| it.clone().cast(DType::F32))
        });
        let all = Tensor::cat(tensors.collect(), 0).into_dispatch();
        let data = firebox_adam::tensor_file::read(&all)?;
        let mut numbers = data.iter::<f64>();
        for (scored, weight) in unread {
            self.count(scored, weight, |_| {
                Ok(numbers.next().expect("each tensor has one number"))
            })?;
        }
        Ok(&mut self.sums)
    }

    /// `value_of` is called for the loss, and then for each metric's sum and weight.
    fn count(
        &mut self,
        (loss, metrics): Scored,
        weight: f64,
        mut value_of: impl FnMut(Tensor<1>) -> Result<f64, BoxError>,
    ) -> Result<(), BoxError> {
        let loss = value_of(loss)?;
        let counts = loss.is_finite() || !self.skips_non_finite;
        if counts {
            self.sums.add(LOSS.into(), loss * weight, weight, false);
        }
        for metric in metrics {
            let (sum, weight) = (value_of(metric.sum)?, value_of(metric.weight)?);
            if counts {
                self.sums.add(metric.name, sum, weight, metric.is_logarithm);
            }
        }
        Ok(())
    }
}
