use firebox::prelude::*;

type Batch = (Tensor<2>, Tensor<1, Int>);

struct Tracker;

impl Tracker {
    fn log(&self, step: u64, name: &str, value: f64) -> Result<(), firebox::fit::BoxError> {
        Ok(())
    }
}

fn block(
    classifier: nn::Linear,
    train: Loader<Batch>,
    held_out: Loader<Batch>,
    fit: Fit<'static, nn::Linear, Batch>,
    tracker: &'static Tracker,
) -> anyhow::Result<()> {
    BLOCK
    Ok(())
}
