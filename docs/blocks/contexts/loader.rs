use firebox::prelude::*;

#[derive(Clone, Debug)]
struct Image;

impl Image {
    fn flipped(self) -> Self {
        self
    }
}

#[derive(Module, Debug)]
struct Model {
    head: nn::Linear,
}

impl burn::train::TrainStep for Model {
    type Input = Tensor<4>;
    type Output = burn::train::ClassificationOutput;

    fn step(&self, batch: Tensor<4>) -> burn::train::TrainOutput<Self::Output> {
        unreachable!()
    }
}

impl burn::train::InferenceStep for Model {
    type Input = Tensor<4>;
    type Output = burn::train::ClassificationOutput;

    fn step(&self, batch: Tensor<4>) -> Self::Output {
        unreachable!()
    }
}

fn stack(images: Vec<Image>) -> TensorData {
    unreachable!()
}

fn stack_rows(rows: &[firebox::loader::PackedRow<u32>]) -> TensorData {
    unreachable!()
}

fn pad(sentences: &[Vec<u32>], length: usize) -> TensorData {
    unreachable!()
}

fn block(
    device: Device,
    seed: u64,
    dataset: InMemDataset<Image>,
    batcher: impl Batcher<Image, Tensor<4>> + 'static,
    [loader, valid]: [Loader<Tensor<4>>; 2],
    train_on: fn(Tensor<4>),
    [sentences, documents]: [Vec<Vec<u32>>; 2],
    lengths: Vec<usize>,
    sizes: PaddedLengths,
    states: firebox::cache::Features<Padded<3>>,
    saved: Option<firebox::loader::State>,
    save: fn(&firebox::loader::State),
    learner: burn::train::Learner<Model>,
) -> anyhow::Result<()> {
    BLOCK
    Ok(())
}
