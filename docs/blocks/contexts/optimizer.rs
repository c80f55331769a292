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

impl burn::train::TrainStep for Head {
    type Input = Batch;
    type Output = burn::train::ClassificationOutput;

    fn step(&self, batch: Batch) -> burn::train::TrainOutput<Self::Output> {
        unreachable!()
    }
}

impl burn::train::InferenceStep for Head {
    type Input = Batch;
    type Output = burn::train::ClassificationOutput;

    fn step(&self, batch: Batch) -> Self::Output {
        unreachable!()
    }
}

fn block(
    mut model: Head,
    mut adam: AdamW,
    rate: f64,
    mut scheduler: burn::optim::lr_scheduler::module_lr_scheduler::ModuleLrScheduler,
    batches: Vec<Batch>,
    loss: Tensor<1>,
    grads: burn::optim::GradientsParams,
) -> anyhow::Result<()> {
    BLOCK
    Ok(())
}
