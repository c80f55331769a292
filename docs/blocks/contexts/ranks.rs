#![cfg(feature = "mpi")]
use firebox::prelude::*;

type Batch = (Tensor<2>, Tensor<1, Int>);

fn block(
    model: nn::Linear,
    loss: fn(&nn::Linear, Batch) -> Tensor<1>,
    adam: AdamW,
    train: Loader<Batch>,
    held_out: Loader<Batch>,
    frozen: Cached<Tensor<2>, Tensor<2>>,
    points: InMemDataset<[f32; 2]>,
) -> anyhow::Result<()> {
    BLOCK
    Ok(())
}
