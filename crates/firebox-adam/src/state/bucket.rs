//! State on a device. Small parameters lie end to end in shared planes, so that a dispatch binds
//! their state once, however many of them it updates.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use burn::tensor::{DType, Device, Tensor, TensorData};

use super::data::{host_zeros, plane_bytes, read, upload};
use crate::{encoding::Planes, error::Error};

const HELD: &str = "a bucket is empty only while its kernel is queued";

/// Every view starts on a whole vector.
const ALIGN: usize = 4;

/// A plane of this size is half of what WebGPU promises that a buffer can hold.
const LARGE_PLANE: usize = 64 << 20;

#[derive(Clone, Debug)]
pub(crate) struct BucketTensors {
    pub planes: Planes<Tensor<1>>,
    /// For each member, how many of its steps the device has skipped. Present where the device decides.
    pub skips: Option<Tensor<1>>,
}

#[derive(Debug)]
pub(crate) struct Bucket {
    pub device: Device,
    pub dtypes: Planes<DType>,
    pub counts_skips: bool,
    pub segments: usize,
    tensors: Mutex<Option<BucketTensors>>,
}

impl Bucket {
    /// Makes one bucket for parameters of these lengths, each with its planes or else with zeros.
    pub fn allocate(
        members: &[(usize, Option<&Planes<TensorData>>)],
        dtypes: Planes<DType>,
        device: Device,
        counts_skips: bool,
    ) -> Result<Vec<BucketView>, Error> {
        let mut total: usize = 0;
        let mut next_start = |len| {
            let start = total.next_multiple_of(ALIGN);
            total = start + len;
            start
        };
        let starts: Vec<_> = members.iter().map(|&(len, _)| next_start(len)).collect();

        let is_large = |dtype: DType| total * dtype.size() >= LARGE_PLANE;
        if dtypes.clone().present().any(is_large) {
            // Fusion would fill the planes in one kernel with queued work, and lose that if it fails.
            device.flush().map_err(Error::device)?;
        }
        let planes = if members.iter().all(|(_, planes)| planes.is_none()) {
            (dtypes.clone()).map(|dtype| Tensor::zeros([total], (&device, dtype)))
        } else {
            let mut joined = dtypes.clone().map(|dtype| host_zeros(total, dtype));
            for (&(_, planes), start) in members.iter().zip(&starts) {
                let parts = planes.into_iter().flat_map(|p| p.as_ref().present());
                for (whole, part) in joined.as_mut().present().zip(parts) {
                    let (at, part) = (start * whole.dtype().size(), part.as_bytes());
                    plane_bytes(whole)[at..][..part.len()].copy_from_slice(part);
                }
            }
            joined.map(|plane| upload(plane, &device))
        };
        // A device reports a buffer that it could not allocate only when that is read.
        for plane in planes.as_ref().present() {
            if is_large(plane.dtype()) {
                read(plane.clone().slice(total - 1..total))?;
            }
        }

        let skips = counts_skips.then(|| Tensor::zeros([members.len()], (&device, DType::F32)));
        let bucket = Arc::new(Self {
            device,
            dtypes,
            counts_skips,
            segments: members.len(),
            tensors: Mutex::new(Some(BucketTensors { planes, skips })),
        });
        let view = |(position, (&(len, _), start)): (usize, (&(usize, _), usize))| BucketView {
            bucket: bucket.clone(),
            position,
            start,
            len,
        };
        Ok(members.iter().zip(starts).enumerate().map(view).collect())
    }

    /// A kernel may write to the tensors only while nothing else refers to them.
    pub fn take(&self) -> BucketTensors {
        self.lock().take().expect(HELD)
    }

    pub fn put_back(&self, tensors: BucketTensors) {
        *self.lock() = Some(tensors);
    }

    fn tensors(&self) -> BucketTensors {
        self.lock().clone().expect(HELD)
    }

    fn lock(&self) -> MutexGuard<'_, Option<BucketTensors>> {
        self.tensors.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// One parameter's part of a bucket.
#[derive(Debug)]
pub(crate) struct BucketView {
    pub bucket: Arc<Bucket>,
    pub position: usize,
    pub start: usize,
    pub len: usize,
}

impl BucketView {
    /// A copy of this parameter's average.
    pub fn average(&self) -> Option<Tensor<1>> {
        // A slice may be a view, and a read of that would be put off past the next step.
        (self.bucket.tensors().planes.average).map(|plane| self.part_of(plane) * 1.0)
    }

    pub fn set_average(&self, average: Tensor<1>) {
        let (mut tensors, part) = (self.bucket.take(), self.start..self.start + self.len);
        let average = average.to_device(&self.bucket.device);
        let plane = tensors.planes.average.take();
        tensors.planes.average = plane.map(|plane| plane.slice_assign(part, average));
        self.bucket.put_back(tensors);
    }

    pub fn read(&self) -> Result<Planes<TensorData>, Error> {
        let planes = self.bucket.tensors().planes;
        planes.try_map(|plane| read(self.part_of(plane)))
    }

    pub fn skips(&self) -> Result<u64, Error> {
        let Some(skips) = self.bucket.tensors().skips else {
            return Ok(0);
        };
        let skips = read(skips.slice(self.position..self.position + 1))?;
        Ok(skips.iter::<f64>().sum::<f64>() as u64)
    }

    fn part_of(&self, plane: Tensor<1>) -> Tensor<1> {
        plane.slice(self.start..self.start + self.len)
    }
}

/// The clone keeps today's values: the next step finds the tensors shared, and copies them.
impl Clone for BucketView {
    fn clone(&self) -> Self {
        let bucket = Bucket {
            device: self.bucket.device.clone(),
            dtypes: self.bucket.dtypes.clone(),
            tensors: Mutex::new(Some(self.bucket.tensors())),
            ..*self.bucket
        };
        Self {
            bucket: Arc::new(bucket),
            ..*self
        }
    }
}
