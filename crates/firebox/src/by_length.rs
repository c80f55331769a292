//! Hands one list of padded sizes to both a cached data set and its loader, which do not know each other.

use burn::data::dataset::Dataset;
use firebox_cache::{FeatureRow, Features, Labeled, Output, Resident, ResidentRow, Result, Sample};
use firebox_loader::{Builder, Loader, PaddedLengths};

/// A data set of cached sequences, which knows their lengths and pads its own batches.
pub trait ByLength: Dataset<Self::Item> + Sized + 'static {
    /// One item.
    type Item: 'static;

    /// The length of each item, and the data set with its batches padded to one of `sizes`. Implement
    /// this for a data set of your own; its lengths must be those before padding.
    fn padded_to(self, sizes: &[usize]) -> Result<(Vec<usize>, Self)>;

    /// Starts a loader that [shuffles by length](Builder::shuffle_by_length), and whose batches are
    /// padded to one of `sizes`. A [token budget](Builder::token_budget) counts that padding.
    fn shuffle_by_length(self, seed: u64, sizes: PaddedLengths) -> Result<Builder<Self::Item>> {
        let (lengths, padded) = self.padded_to(sizes.sizes())?;
        let loader = Loader::from_dataset(padded).shuffle_by_length(seed, lengths);
        Ok(loader.padded_lengths(sizes))
    }
}

impl<O: Output> ByLength for Features<O> {
    type Item = FeatureRow<O>;

    fn padded_to(self, sizes: &[usize]) -> Result<(Vec<usize>, Self)> {
        Ok((self.lengths()?, self.pad_to(sizes)))
    }
}

impl<B: Output> ByLength for Resident<B> {
    type Item = ResidentRow<B>;

    fn padded_to(self, sizes: &[usize]) -> Result<(Vec<usize>, Self)> {
        Ok((self.lengths()?, self.pad_to(sizes)))
    }
}

impl<D: ByLength + Clone, L: Clone + Send + Sync + 'static> ByLength for Labeled<D, L> {
    type Item = Sample<D::Item, L>;

    fn padded_to(self, sizes: &[usize]) -> Result<(Vec<usize>, Self)> {
        let (lengths, features) = self.features().clone().padded_to(sizes)?;
        Ok((lengths, Self::new(features, self.labels().to_vec())?))
    }
}
