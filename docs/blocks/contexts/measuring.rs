use firebox::prelude::*;

type Batch = (Tensor<2>, Tensor<1, Int>);

#[derive(Module, Debug)]
struct Head {
    layer: nn::Linear,
}

impl Head {
    fn forward(&self, x: Tensor<2>) -> Tensor<2> {
        self.layer.forward(x)
    }

    fn loss(&self, batch: Batch) -> Tensor<1> {
        unreachable!()
    }
}

type Work = firebox::measure::Subject<'static>;

fn block(
    device: Device,
    mut model: Head,
    mut optimizer: burn::optim::ModuleOptimizer,
    mut step: Step<Head, Batch, Tensor<1>>,
    mut batches: std::vec::IntoIter<Batch>,
    next_batch: fn() -> Batch,
    bench: firebox::measure::Bench,
    [old, new]: [Work; 2],
    subject_for: fn(usize) -> Work,
) -> anyhow::Result<()> {
    BLOCK
    Ok(())
}
