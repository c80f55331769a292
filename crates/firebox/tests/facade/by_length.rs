//! Padded sizes, stated once for cached data and its loader.

use std::collections::BTreeSet;

use firebox::loader::Builder;
use firebox::prelude::*;

use crate::resident::{Texts, texts};

fn shapes<I: Send + 'static>(builder: Builder<I>) -> BTreeSet<[usize; 2]>
where
    RowBatcher: Batcher<I, Texts>,
{
    let loader = builder.upload_with(RowBatcher, &Device::flex());
    let batches = loader.token_budget(16).build().unwrap().epoch(0);
    let shape = |batch: Texts| batch.features.values.dims();
    batches.map(Result::unwrap).map(shape).collect()
}

#[test]
fn batches_are_padded_to_the_sizes_that_their_budget_was_counted_with() {
    let folder = tempfile::tempdir().unwrap();
    let on_disk = texts(folder.path());
    let resident = on_disk.resident(&Device::flex()).unwrap();
    let sizes = || PaddedLengths::new([4, 8]);
    // Nine items are longer than 4, and one short one fills their last batch.
    let expected = BTreeSet::from([[2, 8], [4, 4], [1, 4]]);
    assert_eq!(
        shapes(on_disk.shuffle_by_length(1, sizes()).unwrap()),
        expected
    );
    assert_eq!(
        shapes(resident.shuffle_by_length(1, sizes()).unwrap()),
        expected
    );
}
