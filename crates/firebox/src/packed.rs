//! Turns the loader's packed rows into what the layers take, which do not know each other.

use burn::{data::dataloader::batcher::Batcher, prelude::*};
use firebox_loader::PackedRow;
use firebox_nn::{IGNORED, Mask};

/// Rows of [packed documents](firebox_loader::Loader::packed), for a model that predicts each next token.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PackedBatch {
    /// `[row, place]`.
    pub tokens: Tensor<2, Int>,
    /// The next token of the same document, or the label that the loss ignores.
    pub targets: Tensor<2, Int>,
    /// Each token's position in its document's part of the row.
    pub positions: Tensor<2, Int>,
    /// Hides from each token the later ones, and those of other documents.
    pub mask: Mask,
    /// How many targets are not ignored, which is the batch's [weight](firebox_fit::Fit::weight).
    pub weight: f64,
}

/// Makes a [`PackedBatch`].
#[derive(Clone, Copy, Debug, Default)]
pub struct PackedBatcher;

impl<T: Clone + Default + Into<i64>> Batcher<PackedRow<T>, PackedBatch> for PackedBatcher {
    fn batch(&self, rows: Vec<PackedRow<T>>, device: &Device) -> PackedBatch {
        let (count, places) = (rows.len(), rows.first().map_or(0, |row| row.tokens().len()));
        let upload = |values: Vec<i64>| -> Tensor<2, Int> {
            Tensor::from_data(TensorData::new(values, [count, places]), device)
        };
        let indices = |of: fn(&PackedRow<T>) -> Vec<usize>| {
            upload(rows.iter().flat_map(of).map(|index| index as i64).collect())
        };
        let tokens = rows.iter().flat_map(PackedRow::tokens).cloned();
        let targets = Vec::from_iter(rows.iter().flat_map(PackedRow::targets));
        let weight = targets.iter().flatten().count() as f64;
        let targets = targets.into_iter().map(|it| it.map_or(IGNORED, Into::into));
        let segments = indices(PackedRow::segment_ids);
        let [queries, keys] = [2, 1].map(|axis| {
            let ids = segments.clone().unsqueeze_dim::<3>(axis);
            ids.expand([count, places, places])
        });
        PackedBatch {
            tokens: upload(tokens.map(Into::into).collect()),
            targets: upload(targets.collect()),
            positions: indices(PackedRow::positions),
            mask: Mask::new().causal().pairs(queries.not_equal(keys)),
            weight,
        }
    }
}
