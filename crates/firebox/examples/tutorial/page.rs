use std::time::Instant;

use firebox::loader::rand::{RngExt, SeedableRng, rngs::StdRng};
use firebox::prelude::*;
use nn::transformer::{TransformerEncoder, TransformerEncoderConfig, TransformerEncoderInput};
use nn::{Embedding, EmbeddingConfig, Linear, LinearConfig};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const WORDS: usize = 1000;
const TOPICS: usize = 4;
const EPOCHS: usize = 4;
const RATE: f64 = 1e-3;

/// The frozen part, which stands for a pretrained model.
#[derive(Module, Debug)]
struct Base {
    words: Embedding,
    layers: TransformerEncoder,
}

/// The part that trains.
#[derive(Module, Debug)]
struct Top {
    layer: TransformerEncoder,
    head: Linear,
}

impl Base {
    fn forward(&self, tokens: Tensor<2, Int>) -> Tensor<3> {
        self.layers.forward(TransformerEncoderInput::new(self.words.forward(tokens)))
    }
}

impl Top {
    fn forward(&self, states: Tensor<3>) -> Tensor<2> {
        let states = self.layer.forward(TransformerEncoderInput::new(states));
        self.head.forward(states.mean_dim(1).squeeze_dim(1))
    }
}

fn new_model(device: &Device) -> (Base, Top) {
    device.seed(1);
    let encoder = |layers| TransformerEncoderConfig::new(256, 1024, 4, layers).init(device);
    let base = Base { words: EmbeddingConfig::new(WORDS, 256).init(device), layers: encoder(3) };
    let top = Top { layer: encoder(1), head: LinearConfig::new(256, TOPICS).init(device) };
    // `valid` switches off dropout and gradients.
    (base.valid(), top)
}

#[derive(Clone, Debug)]
struct Sentence {
    tokens: [i32; 32],
    topic: i32,
}

/// Each topic has 25 words of its own, and a quarter of a sentence's words come from its topic.
fn sentences(count: usize, seed: u64) -> Vec<Sentence> {
    let mut rng = StdRng::seed_from_u64(seed);
    let sentence = |_| {
        let topic = rng.random_range(0..TOPICS as i32);
        let word = |_| match rng.random_ratio(1, 4) {
            true => topic * 25 + rng.random_range(0..25),
            false => rng.random_range(0..WORDS as i32),
        };
        Sentence { tokens: std::array::from_fn(word), topic }
    };
    (0..count).map(sentence).collect()
}

struct SentenceBatcher;

impl Batcher<Sentence, (Tensor<2, Int>, Tensor<1, Int>)> for SentenceBatcher {
    fn batch(&self, items: Vec<Sentence>, device: &Device) -> (Tensor<2, Int>, Tensor<1, Int>) {
        let tokens = Vec::from_iter(items.iter().flat_map(|item| item.tokens));
        let topics = Vec::from_iter(items.iter().map(|item| item.topic));
        let tokens = TensorData::new(tokens, [items.len(), 32]);
        (Tensor::from_data(tokens, device), Tensor::from_data(&topics[..], device))
    }
}

type Sentences = InMemDataset<Sentence>;
type Train = fn(Base, Top, Sentences, &Device) -> Result<Top>;

/// Returns the seconds that `train` took, and the accuracy that it reached on other sentences.
fn measure(train: Train) -> Result<(f64, f64)> {
    let device = Device::flex().autodiff();
    let (base, top) = new_model(&device);
    let data = InMemDataset::new(sentences(1024, 1));

    let start = Instant::now();
    let top = train(base.clone(), top, data, &device)?;
    let seconds = start.elapsed().as_secs_f64();

    let (tokens, topics) = SentenceBatcher.batch(sentences(256, 2), &device.without_autodiff());
    let guesses = top.valid().forward(base.forward(tokens)).argmax(1).squeeze_dim(1);
    Ok((seconds, guesses.equal(topics).float().mean().into_scalar()))
}

use burn::data::dataloader::DataLoaderBuilder;
use burn::optim::{AdamWConfig, GradientsParams};

fn plain(base: Base, mut top: Top, data: Sentences, device: &Device) -> Result<Top> {
    let loader = DataLoaderBuilder::new(SentenceBatcher).batch_size(32).shuffle(1);
    let loader = loader.set_device(device.clone()).build(data);
    let criterion = nn::loss::CrossEntropyLossConfig::new().init(device);
    let mut adam = AdamWConfig::new().with_epsilon(1e-8).with_weight_decay(0.01).init();
    for _ in 0..EPOCHS {
        for batch in loader.iter() {
            let (tokens, topics) = batch?;
            let states = base.forward(tokens.without_autodiff()).autodiff();
            let loss = criterion.forward(top.forward(states), topics);
            let gradients = GradientsParams::from_grads(loss.backward(), &top);
            top = adam.step(RATE, top, gradients);
        }
    }
    Ok(top)
}

impl Base {
    fn fast(&self, tokens: Tensor<2, Int>) -> Tensor<3> {
        self.layers.fused(self.words.forward(tokens))
    }
}

impl Top {
    fn fast(&self, states: Tensor<3>) -> Tensor<2> {
        let states = self.layer.fused(states);
        self.head.fused(states.mean_dim(1).squeeze_dim(1))
    }
}

fn with_fused_layers(base: Base, mut top: Top, data: Sentences, device: &Device) -> Result<Top> {
    let loader = DataLoaderBuilder::new(SentenceBatcher).batch_size(32).shuffle(1);
    let loader = loader.set_device(device.clone()).build(data);
    let mut adam = AdamWConfig::new().with_epsilon(1e-8).with_weight_decay(0.01).init();
    for _ in 0..EPOCHS {
        for batch in loader.iter() {
            let (tokens, topics) = batch?;
            let states = base.fast(tokens.without_autodiff()).autodiff(); // changed
            let loss = cross_entropy(top.fast(states), topics)?; // changed
            let gradients = GradientsParams::from_grads(loss.backward(), &top);
            top = adam.step(RATE, top, gradients);
        }
    }
    Ok(top)
}

fn with_step(base: Base, top: Top, data: Sentences, device: &Device) -> Result<Top> {
    let loader = DataLoaderBuilder::new(SentenceBatcher).batch_size(32).shuffle(1);
    let loader = loader.set_device(device.clone()).build(data);
    let loss = |top: &Top, (states, topics)| cross_entropy(top.fast(states), topics); // new
    let mut step = Step::new(top, AdamW::builder().build()?, loss); // new
    for _ in 0..EPOCHS {
        for batch in loader.iter() {
            let (tokens, topics) = batch?;
            let states = base.fast(tokens.without_autodiff()).autodiff();
            step.run(RATE, (states, topics))?; // changed
        }
    }
    Ok(step.into_model()?)
}

use firebox::cache::{Features, Labeled};

struct TokenBatcher;

impl Batcher<Sentence, Tensor<2, Int>> for TokenBatcher {
    fn batch(&self, items: Vec<Sentence>, device: &Device) -> Tensor<2, Int> {
        SentenceBatcher.batch(items, device).0
    }
}

/// The base's states for each sentence, with the sentence's topic.
fn cached_states(base: Base, data: Sentences) -> Result<Labeled<Features<Tensor<3>>, i32>> {
    let base = Cached::open("cache", "states", base, Base::fast)?;
    let keys = 0..data.len();
    Ok(base.precompute(&data, &TokenBatcher, keys).build_labeled(|sentence| sentence.topic)?)
}

fn with_cache(base: Base, top: Top, data: Sentences, device: &Device) -> Result<Top> {
    let data = cached_states(base, data)?; // new
    let loader = DataLoaderBuilder::new(RowBatcher).batch_size(32).shuffle(1); // changed
    let loader = loader.set_device(device.clone()).build(data);
    let loss = |top: &Top, (states, topics)| cross_entropy(top.fast(states), topics);
    let mut step = Step::new(top, AdamW::builder().build()?, loss);
    for _ in 0..EPOCHS {
        for batch in loader.iter() {
            step.run(RATE, batch?.into_tuple())?; // changed
        }
    }
    Ok(step.into_model()?)
}

fn with_loader(base: Base, top: Top, data: Sentences, device: &Device) -> Result<Top> {
    let data = cached_states(base, data)?;
    let loader = Loader::from_dataset(data).upload_with(RowBatcher, device); // changed
    let loader = loader.batch_size(32).shuffle(1).build()?; // changed
    let loss = |top: &Top, (states, topics)| cross_entropy(top.fast(states), topics);
    let mut step = Step::new(top, AdamW::builder().build()?, loss);
    for epoch in 0..EPOCHS {
        for batch in loader.epoch(epoch) { // changed
            step.run(RATE, batch?.into_tuple())?;
        }
    }
    Ok(step.into_model()?)
}

fn with_fit(base: Base, top: Top, data: Sentences, device: &Device) -> Result<Top> {
    let data = cached_states(base, data)?;
    let loader = Loader::from_dataset(data).upload_with(RowBatcher, device);
    let loader = loader.batch_size(32).shuffle(1).build()?;
    let fit = Fit::new(top, loader, |top, batch| cross_entropy(top.fast(batch.features), batch.labels));
    Ok(fit.rate(RATE).folder("run").epochs(EPOCHS)?.model)
}
