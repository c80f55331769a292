use std::ops::Range;
use std::sync::Arc;

use crate::error::BoxError;

/// A data set that can be read at any index, from several threads.
///
/// Vectors and ranges are sources, and [`from_fn`] makes one of a closure.
pub trait Source: Send + Sync + 'static {
    /// One item.
    type Item;

    /// The number of items. A loader asks at the start of each epoch.
    fn len(&self) -> usize;

    /// Whether there are no items.
    fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Reads one item for each of `indices`, in that order. All are below [`len`](Self::len).
    fn read(&self, indices: &[usize]) -> Result<Vec<Self::Item>, BoxError>;
}

impl<T: Clone + Send + Sync + 'static> Source for Vec<T> {
    type Item = T;

    fn len(&self) -> usize {
        self.as_slice().len()
    }

    fn read(&self, indices: &[usize]) -> Result<Vec<T>, BoxError> {
        Ok(indices.iter().map(|&index| self[index].clone()).collect())
    }
}

impl Source for Range<usize> {
    type Item = usize;

    fn len(&self) -> usize {
        self.end.saturating_sub(self.start)
    }

    fn read(&self, indices: &[usize]) -> Result<Vec<usize>, BoxError> {
        Ok(indices.iter().map(|index| self.start + index).collect())
    }
}

impl<S: Source + ?Sized> Source for Arc<S> {
    type Item = S::Item;

    fn len(&self) -> usize {
        S::len(self)
    }

    fn read(&self, indices: &[usize]) -> Result<Vec<S::Item>, BoxError> {
        S::read(self, indices)
    }
}

/// A source of `len` items that `read` makes one at a time.
pub fn from_fn<T>(
    len: usize,
    read: impl Fn(usize) -> Result<T, BoxError> + Send + Sync + 'static,
) -> impl Source<Item = T> {
    FromFn { len, read }
}

struct FromFn<F> {
    len: usize,
    read: F,
}

impl<T, F: Fn(usize) -> Result<T, BoxError> + Send + Sync + 'static> Source for FromFn<F> {
    type Item = T;

    fn len(&self) -> usize {
        self.len
    }

    fn read(&self, indices: &[usize]) -> Result<Vec<T>, BoxError> {
        indices.iter().map(|&index| (self.read)(index)).collect()
    }
}
