use firebox::prelude::*;

fn block(
    model: nn::Linear,
    mut adam: AdamW,
    mut step: Step<nn::Linear, Tensor<2>, Tensor<1>>,
    mut schedule: burn::optim::lr_scheduler::module_lr_scheduler::ModuleLrScheduler,
    loader: Loader<Tensor<2>>,
    saved: firebox::train::Checkpoint,
    evaluate: fn(&nn::Linear) -> f64,
) -> anyhow::Result<()> {
    BLOCK
    Ok(())
}
