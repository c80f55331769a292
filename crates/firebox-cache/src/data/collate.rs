use burn::data::dataloader::batcher::Batcher;
use burn::tensor::{Device, Int, Tensor, TensorData};

use super::{FeatureRow, Sample};
use crate::tensors::upload_integers;
use crate::{Input, Output, Reader, Result, impl_input, impl_output};

/// Turns the items of [`Features`](crate::Features), [`Labeled`](crate::Labeled),
/// [`Joined`](crate::Joined) and [`Resident`](crate::Resident) data sets into tensors.
///
/// The rows of one `get_many` already lie in one buffer, which becomes the tensor without a copy.
/// Any other list of rows is copied together.
///
/// # Panics
///
/// Burn's `Batcher` cannot return an error, so a data set checks its records as it reads them.
/// What is left panics: no items, rows of several data sets whose shapes differ or that are
/// resident on a GPU, and an integer that the device has no type for.
#[derive(Clone, Copy, Debug, Default)]
pub struct RowBatcher;

impl<T: Collate> Batcher<T, T::Batch> for RowBatcher {
    fn batch(&self, items: Vec<T>, device: &Device) -> T::Batch {
        T::collate(items, device)
    }
}

/// An item or label that [`RowBatcher`] can batch. Implement it for labels of your own type.
pub trait Collate: Sized {
    /// What a list of items becomes.
    type Batch;

    /// Makes the batch on `device`.
    fn collate(items: Vec<Self>, device: &Device) -> Self::Batch;

    /// Like [`collate`](Self::collate), with an error where that would panic.
    fn try_collate(items: Vec<Self>, device: &Device) -> Result<Self::Batch> {
        Ok(Self::collate(items, device))
    }
}

/// A batch of [`Sample`]s.
#[derive(Clone, Debug)]
pub struct Batch<F, L> {
    /// The cached outputs.
    pub features: F,
    /// Their labels.
    pub labels: L,
}

impl<F, L> Batch<F, L> {
    /// The features and the labels, for what takes its tensors as a tuple.
    pub fn into_tuple(self) -> (F, L) {
        (self.features, self.labels)
    }

    fn of((features, labels): (F, L)) -> Self {
        Self { features, labels }
    }
}

impl<F: Input, L: Input> Input for Batch<F, L> {
    impl_input!(@reading features labels);

    fn select_rows(self, rows: &[usize]) -> Self {
        Self::of(self.into_tuple().select_rows(rows))
    }

    fn place(self, device: &Device) -> Self {
        Self::of(self.into_tuple().place(device))
    }
}

impl<F: Output, L: Output> Output for Batch<F, L> {
    impl_output!(@writing features labels);

    fn read(reader: &mut Reader<'_>) -> Result<Self> {
        Output::read(reader).map(Self::of)
    }
}

/// Implements `collate` by way of `try_collate`.
macro_rules! collate_or_panic {
    () => {
        fn collate(items: Vec<Self>, device: &Device) -> Self::Batch {
            let batch = Self::try_collate(items, device);
            batch.unwrap_or_else(|error| panic!("cannot make a batch: {error}"))
        }
    };
}
pub(super) use collate_or_panic;

impl<O: Output> Collate for FeatureRow<O> {
    type Batch = O;

    collate_or_panic!();

    fn try_collate(rows: Vec<Self>, device: &Device) -> Result<O> {
        FeatureRow::stack(rows, device)
    }
}

impl<A: Collate, B: Collate> Collate for (A, B) {
    type Batch = (A::Batch, B::Batch);

    collate_or_panic!();

    fn try_collate(items: Vec<Self>, device: &Device) -> Result<Self::Batch> {
        let (left, right) = items.into_iter().unzip();
        Ok((
            A::try_collate(left, device)?,
            B::try_collate(right, device)?,
        ))
    }
}

impl<F: Collate, L: Collate> Collate for Sample<F, L> {
    type Batch = Batch<F::Batch, L::Batch>;

    collate_or_panic!();

    fn try_collate(items: Vec<Self>, device: &Device) -> Result<Self::Batch> {
        let pairs = items.into_iter().map(|item| (item.features, item.label));
        <(F, L)>::try_collate(pairs.collect(), device).map(Batch::of)
    }
}

macro_rules! integer_labels {
    ($($type:ty as $element:ty),*) => {$(
        impl Collate for $type {
            type Batch = Tensor<1, Int>;

            collate_or_panic!();

            fn try_collate(labels: Vec<Self>, device: &Device) -> Result<Self::Batch> {
                let values = Vec::from_iter(labels.iter().map(|&label| label as $element));
                upload_integers(TensorData::new(values, [labels.len()]), device)
            }
        }
    )*};
}
integer_labels!(i32 as i32, i64 as i64, u8 as u8, u32 as u32, usize as u64);

macro_rules! float_labels {
    ($($type:ty),*) => {$(
        impl Collate for $type {
            type Batch = Tensor<1>;

            fn collate(labels: Vec<Self>, device: &Device) -> Tensor<1> {
                Tensor::from_data(TensorData::from(labels.as_slice()), device)
            }
        }
    )*};
}
float_labels!(f32, f64);

impl<const N: usize> Collate for [f32; N] {
    type Batch = Tensor<2>;

    fn collate(labels: Vec<Self>, device: &Device) -> Tensor<2> {
        let shape = [labels.len(), N];
        Tensor::from_data(TensorData::new(labels.into_flattened(), shape), device)
    }
}
