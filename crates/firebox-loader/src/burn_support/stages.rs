//! Burn's data sets and batchers as the stages of a loader.

use std::marker::PhantomData;

use burn::data::dataloader::batcher::Batcher;
use burn::data::dataset::Dataset;
use burn::tensor::Device;

use crate::builder::{Builder, Collated, TwoStage};
use crate::error::BoxError;
use crate::loader::Loader;
use crate::pipeline::Placement;
use crate::source::Source;

impl Placement {
    pub(super) fn on(device: &Device) -> Self {
        Self {
            device: Some(device.clone()),
        }
    }

    fn device(&self) -> Device {
        self.device.clone().unwrap_or_default()
    }
}

struct DatasetSource<D, I, E>(D, PhantomData<fn() -> (I, E)>);

impl<D, I, E> Source for DatasetSource<D, I, E>
where
    D: Dataset<I, E> + 'static,
    I: 'static,
    E: std::error::Error + Send + Sync + 'static,
{
    type Item = I;

    fn len(&self) -> usize {
        self.0.len()
    }

    fn read(&self, indices: &[usize]) -> Result<Vec<I>, BoxError> {
        Ok(self.0.get_many(indices.to_vec())?)
    }
}

impl Loader<()> {
    /// Starts a loader over a Burn data set, which it reads a batch at a time with `get_many`.
    pub fn from_dataset<I, E>(dataset: impl Dataset<I, E> + 'static) -> Builder<I>
    where
        I: 'static,
        E: std::error::Error + Send + Sync + 'static,
    {
        Self::builder(DatasetSource(dataset, PhantomData))
    }
}

impl<I: 'static> Builder<I> {
    /// Builds each batch on `device` with a Burn batcher, on the thread that read its items. For a
    /// batcher that does much on the host; one that only uploads is better off in [`upload_with`](Self::upload_with).
    ///
    /// `DataLoader::to_device`, which `Learner` calls, replaces the device.
    pub fn batcher<B>(
        self,
        batcher: impl Batcher<I, B> + 'static,
        device: &Device,
    ) -> Builder<I, Collated<I, B>> {
        self.batcher_at(Placement::on(device), batcher)
    }

    /// Reads and maps ahead, and runs `batcher` on the consumer's thread, as
    /// [`upload`](Builder::upload) does.
    pub fn upload_with<B>(
        self,
        batcher: impl Batcher<I, B> + 'static,
        device: &Device,
    ) -> Builder<I, TwoStage<I, B>>
    where
        I: Send,
    {
        self.collate(|items| items)
            .upload(device, move |items, device| batcher.batch(items, device))
    }

    pub(super) fn batcher_at<B>(
        self,
        placement: Placement,
        batcher: impl Batcher<I, B> + 'static,
    ) -> Builder<I, Collated<I, B>> {
        let collate =
            move |items, placement: &Placement| Ok(batcher.batch(items, &placement.device()));
        self.collate_at(placement, Box::new(collate))
    }
}

impl<I: 'static, H: Send + 'static> Builder<I, Collated<I, H>> {
    /// Turns what was collated into a batch on `device`, on the consumer's thread, when
    /// the batch is asked for. A step is quickest with tensors that its own thread made, and the
    /// batches that wait take no device memory.
    ///
    /// `DataLoader::to_device`, which `Learner` calls, replaces the device.
    pub fn upload<B>(
        self,
        device: &Device,
        upload: impl Fn(H, &Device) -> B + Send + Sync + 'static,
    ) -> Builder<I, TwoStage<I, B>> {
        self.try_upload(device, move |host, device| Ok(upload(host, device)))
    }

    /// As [`upload`](Self::upload), for a function that can fail.
    pub fn try_upload<B>(
        self,
        device: &Device,
        upload: impl Fn(H, &Device) -> Result<B, BoxError> + Send + Sync + 'static,
    ) -> Builder<I, TwoStage<I, B>> {
        self.upload_at(Placement::on(device), move |host, placement| {
            upload(host, &placement.device())
        })
    }
}
