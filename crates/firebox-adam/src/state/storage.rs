use std::borrow::Cow;

use burn::tensor::{DType, Device, Tensor, TensorData};

use super::{
    bucket::BucketView,
    data::{read, upload},
};
use crate::{encoding::Planes, error::Error};

#[derive(Clone, Debug)]
pub(crate) struct State {
    /// The parameter's updates, and with them any steps that its view counts as skipped.
    pub steps: u64,
    pub storage: Storage,
}

/// Flat planes. CPU kernels and loaded files keep them in plain memory, which ties them to no backend.
#[derive(Clone, Debug)]
pub(crate) enum Storage {
    Host(Box<Planes<TensorData>>),
    Device(BucketView),
}

/// A state in host memory.
pub(crate) struct HostState<'a> {
    pub updates: u64,
    pub planes: Cow<'a, Planes<TensorData>>,
}

impl State {
    pub fn on_host(updates: u64, planes: Planes<TensorData>) -> Self {
        Self {
            steps: updates,
            storage: Storage::Host(Box::new(planes)),
        }
    }

    pub fn updates(&self) -> Result<u64, Error> {
        match &self.storage {
            Storage::Host(_) => Ok(self.steps),
            Storage::Device(view) => Ok(self.steps.saturating_sub(view.skips()?)),
        }
    }

    pub fn read(&self) -> Result<HostState<'_>, Error> {
        Ok(HostState {
            updates: self.updates()?,
            planes: match &self.storage {
                Storage::Host(planes) => Cow::Borrowed(planes),
                Storage::Device(view) => Cow::Owned(view.read()?),
            },
        })
    }

    /// A copy of the average on `device`, if one is kept.
    pub fn average(&self, device: &Device) -> Option<Tensor<1>> {
        match &self.storage {
            Storage::Host(planes) => planes.average.clone().map(|data| upload(data, device)),
            Storage::Device(view) => view.average().map(|average| average.to_device(device)),
        }
    }

    pub fn set_average(&mut self, average: Tensor<1>) -> Result<(), Error> {
        match &mut self.storage {
            Storage::Host(planes) => planes.average = Some(read(average)?),
            Storage::Device(view) => view.set_average(average),
        }
        Ok(())
    }

    pub fn dtypes(&self) -> Planes<DType> {
        match &self.storage {
            Storage::Host(planes) => Planes::as_ref(planes).map(TensorData::dtype),
            Storage::Device(view) => view.bucket.dtypes.clone(),
        }
    }

    pub fn bytes(&self) -> usize {
        match &self.storage {
            Storage::Host(planes) => Planes::as_ref(planes)
                .present()
                .map(|plane| plane.as_bytes().len())
                .sum(),
            Storage::Device(view) => (self.dtypes().present())
                .map(|dtype| view.len * dtype.size())
                .sum(),
        }
    }
}
