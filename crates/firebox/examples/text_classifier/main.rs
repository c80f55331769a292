//! Fine-tunes the top layer of a pretrained sentence encoder, and a head, to classify sentences.
//!
//! ```sh
//! hf download sentence-transformers/all-MiniLM-L6-v2 config.json tokenizer.json model.safetensors --local-dir minilm
//! cargo run --release -p firebox --example text_classifier -- minilm \
//!     crates/firebox/examples/python_embeddings/sentences.tsv run
//! ```
//!
//! The sentences are lines of `label<TAB>sentence`. The five frozen layers run once for each, into
//! `run/cache`. Kill the program at any moment and start it again: it goes on from its last checkpoint,
//! and writes the same `run/classifier.safetensors`, bit for bit, as a run that was left alone. Other
//! sentences or settings need a run folder of their own.

mod classifier;
mod encoder;
mod sentences;

use std::path::PathBuf;

use anyhow::{Result, bail};
use firebox::burn::module::ParamGroup;
use firebox::burn::store::{ModuleSnapshot, SafetensorsStore};
use firebox::prelude::*;

use classifier::Classifier;
use encoder::{Encoder, TokenBatcher};
use sentences::{Sentence, Sentences};

const SEED: u64 = 1;
/// The tokens in a batch, padding included. So batches of short sentences have more of them.
const TOKEN_BUDGET: usize = 128;
/// The number of lengths that batches are padded to.
const BUCKETS: usize = 4;

fn main() -> Result<()> {
    // Outside `Fit`, Firebox prints nothing. It logs what you should know, such as a damaged cache.
    env_logger::init_from_env(env_logger::Env::new().default_filter_or("warn"));
    let arguments: Vec<_> = std::env::args_os().skip(1).map(PathBuf::from).collect();
    let [model, sentences, run] = &arguments[..] else {
        bail!("usage: text_classifier MODEL_FOLDER SENTENCES.tsv RUN_FOLDER");
    };
    let device = Device::flex().autodiff();
    device.seed(SEED);

    let sentences = Sentences::read(sentences, &model.join("tokenizer.json"))?;
    let (lower, top) = Encoder::load(model, &device)?.split_off_top()?;

    // Each sentence is stored without its padding, and is its own key.
    let lower = Cached::open(run.join("cache"), "token-states", lower, Encoder::forward)?;
    let states_of = |sentences: Vec<Sentence>| {
        let keys: Vec<_> = sentences.iter().map(|one| one.text.clone()).collect();
        lower
            .precompute(&InMemDataset::new(sentences), &TokenBatcher, keys)
            .build_labeled(|sentence| sentence.label)?
            .resident(&device)
    };
    let (train, held_out) = (states_of(sentences.train)?, states_of(sentences.held_out)?);
    println!(
        "{} sentences to train on and {} held out, of which {} were encoded now; labels {:?}",
        train.len(),
        held_out.len(),
        lower.counters().misses,
        sentences.labels,
    );

    let buckets = PaddedLengths::fitted(&train.lengths()?, BUCKETS);
    let train = (train.shuffle_by_length(SEED, buckets)?)
        .upload_with(RowBatcher, &device)
        .token_budget(TOKEN_BUDGET)
        .build()?;
    let held_out = Loader::from_dataset(held_out).upload_with(RowBatcher, &device);

    // The pretrained layer needs smaller steps than the new head.
    let head = Group::new(ParamGroup::from_predicate("head")).lr_scale(20.0);
    let classifier = Classifier::new(top, sentences.labels.len(), &device);
    let fitted = Fit::new(classifier, train, |classifier, batch| {
        let (logits, labels) = (
            classifier.forward(batch.features.into_masked()),
            batch.labels,
        );
        let loss = cross_entropy(logits.clone(), labels.clone());
        (loss, accuracy(logits, labels))
    })
    .optimizer(AdamW::builder().group(head).clip_global_norm(1.0))
    .rate(Schedule::linear(2e-4))
    .accumulate(2)
    .seed(SEED)
    .validate(held_out.batch_size(32).build()?)
    .setting("labels", format!("{:?}", sentences.labels))
    .folder(run)
    .checkpoint_steps(3)
    .epochs(4)?;

    let path = run.join("classifier.safetensors");
    // Burn writes its metadata in a random order, which would make equal weights look different.
    let file = SafetensorsStore::from_file(&path).clear_metadata();
    fitted.model.save_into(&mut file.overwrite(true))?;
    println!("wrote {}", path.display());
    Ok(())
}
