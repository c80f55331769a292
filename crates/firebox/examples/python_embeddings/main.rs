//! Trains a head on sentence embeddings that Python made. Run `embed.py` first, then:
//!
//! ```text
//! cargo run --release -p firebox --features flex --example python_embeddings -- target/sentences
//! ```

use std::error::Error;

use burn::nn::loss::CrossEntropyLossConfig;
use burn::nn::{Linear, LinearConfig};
use firebox::prelude::*;

/// A topic, a tab and a sentence on each line.
const SENTENCES: &str = include_str!("sentences.tsv");
const TOPICS: [&str; 4] = ["cooking", "weather", "software", "sport"];
const WIDTH: usize = 384;
const EPOCHS: usize = 20;

/// The sentences and labels of one split. Every fourth line is held out.
fn split(held_out: bool) -> (Vec<&'static str>, Vec<usize>) {
    let lines = SENTENCES.lines().enumerate();
    let lines = lines.filter(|(number, _)| (number % 4 == 3) == held_out);
    let labelled = lines.map(|(_, line)| {
        let (topic, sentence) = line.split_once('\t').expect("each line has a tab");
        let label = TOPICS.iter().position(|known| *known == topic);
        (sentence, label.expect("each topic is known"))
    });
    labelled.unzip()
}

fn main() -> Result<(), Box<dyn Error>> {
    let folder = std::env::args().nth(1);
    let cache = Cache::open(
        folder.as_deref().unwrap_or("target/sentences"),
        "minilm-mean",
    )?;
    let device = Device::flex().autodiff();
    let loader = |held_out| -> Result<_, Box<dyn Error>> {
        let (sentences, labels) = split(held_out);
        let data = cache
            .features::<Tensor<2>>(sentences)?
            .with_labels(labels)?;
        let loader = Loader::from_dataset(data).batcher(RowBatcher, &device);
        Ok(loader.batch_size(16).shuffle(0).build()?)
    };
    let (train, test) = (loader(false)?, loader(true)?);

    let head = LinearConfig::new(WIDTH, TOPICS.len()).init(&device);
    let loss = CrossEntropyLossConfig::new().init(&device);
    let mut step = Step::new(
        head,
        AdamW::builder().build()?,
        move |head: &Linear, (x, y): (Tensor<2>, Tensor<1, Int>)| loss.forward(head.forward(x), y),
    );
    for epoch in 0..EPOCHS {
        for batch in train.epoch(epoch) {
            step.run(2e-2, batch?.into_tuple())?;
        }
    }

    let (head, mut right, mut all) = (step.into_model()?, 0, 0);
    for batch in test.epoch(0) {
        let (x, y) = batch?.into_tuple();
        all += y.dims()[0];
        let guesses = head.forward(x).argmax(1).squeeze_dim::<1>(1);
        right += guesses.equal(y).int().sum().into_scalar::<i64>();
    }
    println!("{right} of {all} held-out sentences got their topic");
    Ok(())
}
