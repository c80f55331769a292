use firebox::prelude::*;

#[derive(Clone)]
struct Image {
    label: u8,
}

fn block(
    device: Device,
    resnet: nn::Linear,
    backbone: Cached<Tensor<4>, Tensor<2>>,
    images: InMemDataset<Image>,
    batcher: impl Batcher<Image, Tensor<4>>,
    [keys, paths, captions]: [Vec<String>; 3],
    batch: Tensor<4>,
    load: fn(&[usize]) -> Result<Tensor<4>, firebox::cache::LoadError>,
    train: firebox::cache::Labeled<firebox::cache::Features<Tensor<2>>, u8>,
    [inputs, targets]: [Tensor<2>; 2],
) -> anyhow::Result<()> {
    BLOCK
    Ok(())
}
