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

struct Pair {
    teacher: Head,
    student: Head,
}

fn block(
    mut model: Head,
    student: Head,
    adam: AdamW,
    mut recipe: Recipe,
    rate: f64,
    loader: Loader<Batch>,
    batches: Vec<(Batch, f64)>,
    evaluate: fn(Head),
) -> anyhow::Result<()> {
    BLOCK
    Ok(())
}
