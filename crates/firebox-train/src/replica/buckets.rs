//! Sums gradients over the ranks, in host memory. Small ones share a message.

use burn::{
    backend::{DispatchAutodiffContext, DispatchTensor, TensorMetadata},
    tensor::{DType, TensorData},
};
use firebox_adam::{
    Error,
    params::{Key, without_autodiff},
    tensor_file::read,
};
use firebox_backend::{Buffer, Host, HostTensor};
use firebox_ranks::Ranks;

use crate::tensors::upload;

/// The numbers at which a bucket is sent. With its sums it stays in a core's cache.
const BUCKET: usize = 1 << 17;

/// A parameter that some rank has a gradient for.
pub(super) struct Term {
    pub key: Key,
    pub parameter: DispatchTensor,
    pub gradient: Option<DispatchTensor>,
}

/// Kept from step to step, because fresh pages cost more than the sum.
#[derive(Default)]
pub(super) struct Buckets {
    own: Vec<f32>,
    sums: Vec<f32>,
}

impl Buckets {
    /// The sum over all ranks of each gradient times its rank's `share`. Halves are summed in f32.
    pub fn sum(
        &mut self,
        ranks: &Ranks,
        terms: Vec<Term>,
        share: f64,
    ) -> Result<Vec<(Key, DispatchTensor)>, Error> {
        let (wide, narrow): (Vec<_>, Vec<_>) =
            (terms.into_iter()).partition(|term| term.parameter.dtype() == DType::F64);
        let (mut summed, mut waiting, count) = (Vec::new(), Vec::new(), narrow.len());
        self.own.clear();
        for (index, term) in narrow.into_iter().enumerate() {
            let len = term.parameter.shape().num_elements();
            match term.gradient {
                Some(gradient) => self.pack(gradient, share as f32)?,
                None => self.own.resize(self.own.len() + len, 0.0),
            }
            waiting.push((term.key, without_autodiff(term.parameter), len));
            if self.own.len() >= BUCKET || index + 1 == count {
                ranks.sum(&self.own, &mut self.sums).map_err(of_ranks)?;
                self.own.clear();
                let mut sums = &self.sums[..];
                for (key, parameter, len) in waiting.drain(..) {
                    summed.push((key, unpack(&sums[..len], &parameter)?));
                    sums = &sums[len..];
                }
            }
        }
        for term in wide {
            let own = match &term.gradient {
                Some(gradient) => read(gradient)?.iter().map(|it: f64| it * share).collect(),
                None => vec![0.0; term.parameter.shape().num_elements()],
            };
            let mut sums = Vec::new();
            ranks.sum(&own, &mut sums).map_err(of_ranks)?;
            summed.push((term.key, tensor_like(&term.parameter, &sums)?.0));
        }
        Ok(summed)
    }

    fn pack(&mut self, gradient: DispatchTensor, share: f32) -> Result<(), Error> {
        let order = Vec::from_iter(0..gradient.rank());
        let on_host = HostTensor::new(gradient.kind.clone());
        match on_host.as_ref().and_then(|tensor| tensor.dense(&order)) {
            Some(values) => self.own.extend(values.iter().map(|value| value * share)),
            None => {
                let data = cast(read(&gradient)?, DType::F32)?;
                let values = data.as_slice::<f32>().map_err(unreadable)?;
                self.own.extend(values.iter().map(|value| value * share));
            }
        }
        Ok(())
    }
}

fn unpack(sums: &[f32], parameter: &DispatchTensor) -> Result<DispatchTensor, Error> {
    let shape = parameter.shape();
    let Some(host) = Host::of(&parameter.kind) else {
        let data = TensorData::new(sums.to_vec(), shape);
        return Ok(upload(cast(data, parameter.dtype())?, parameter));
    };
    let order = Vec::from_iter(0..shape.len());
    Ok(DispatchTensor {
        kind: host
            .tensor(Buffer::copy_of(sums), &shape, &order)
            .into_kind(),
        autodiff: DispatchAutodiffContext::Disabled,
    })
}

/// `values` in the shape and dtype and on the device of `like`, and what rounding has made of them.
pub(super) fn tensor_like(
    like: &DispatchTensor,
    values: &[f64],
) -> Result<(DispatchTensor, Vec<f64>), Error> {
    let data = cast(TensorData::new(values.to_vec(), like.shape()), like.dtype())?;
    let rounded = data.iter().collect();
    Ok((upload(data, like), rounded))
}

fn cast(data: TensorData, dtype: DType) -> Result<TensorData, Error> {
    data.try_cast(dtype).map_err(unreadable)
}

pub(crate) fn of_ranks(error: firebox_ranks::Error) -> Error {
    Error::Ranks(Box::new(error))
}

pub(super) fn unreadable(cause: impl ToString) -> Error {
    Error::Device {
        reason: cause.to_string(),
    }
}
