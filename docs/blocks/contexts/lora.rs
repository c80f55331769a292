use firebox::prelude::*;

#[derive(Module, Debug)]
struct MyModel {
    q_proj: nn::Linear,
}

impl MyModel {
    fn new(device: &Device) -> Self {
        unreachable!()
    }

    fn loss(&self, tokens: Tensor<2, Int>, targets: Tensor<2, Int>, mask: Mask) -> Tensor<1> {
        unreachable!()
    }
}

fn block(
    device: Device,
    model: MyModel,
    loader: Loader<Tensor<2>>,
    loss: fn(&MyModel, Tensor<2>) -> Tensor<1>,
    documents: Vec<Vec<u32>>,
) -> anyhow::Result<()> {
    BLOCK
    Ok(())
}
