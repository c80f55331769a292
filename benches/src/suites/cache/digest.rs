//! `digest`: what it costs to compare every input with its record, beyond loading it.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use burn::data::dataloader::batcher::Batcher;
use burn::data::dataset::{Dataset, InMemDataset};
use burn::module::Module;
use burn::nn::EmbeddingConfig;
use burn::tensor::{Device, Int, Tensor, TensorData};
use firebox_cache::{Cached, Input, Padded, Row};
use firebox_measure::{Span, Subject};
use firebox_report::Target;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use serde::Deserialize;

use super::workload::{Answers, ROW_BYTES, SmallExtractor};
use crate::suite::{Case, Context, Judge, Limits, Suite};

const TRUSTED: &str = "loading, then trusted keys";
const MEANS: [f32; 3] = [0.485, 0.456, 0.406];
const DEVIATIONS: [f32; 3] = [0.229, 0.224, 0.225];
const WORDS: usize = 5000;
const WORD_WIDTH: usize = 8;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Digest {
    images: usize,
    side: usize,
    sentences: usize,
    batch_size: usize,
    runs: usize,
}

impl Suite for Digest {
    const NAME: &'static str = "digest";
    const TITLE: &'static str = "The cost of digests";
    const ABOUT: &'static str = "`precompute` on a full cache, which loads and hashes every input, beside loading \
        the inputs and then making the same call with trusted keys.";
    const ON_BACKENDS: bool = true;

    fn limit(&self, limits: &mut Limits) {
        limits
            .count("images", self.images, 1..=1_000_000)
            .count("side", self.side, 1..=1024)
            .count("sentences", self.sentences, 1..=10_000_000)
            .count("batch_size", self.batch_size, 1..=1024)
            .count("runs", self.runs, 1..=1000)
            .memory("images", &[self.images, self.side, self.side, 3])
            .memory("sentences", &[self.sentences, 3 * ROW_BYTES]);
    }

    fn run(&self, cx: &Context) -> Result<()> {
        let device = cx.device();
        // The modules are as cheap as can be, because both subjects check 16 hits with them.
        cx.case("images", |case| {
            let pooled = |module: &SmallExtractor, images: Tensor<4>| {
                module.forward(images.flatten::<3>(2, 3).mean_dim(2).flatten(1, 2))
            };
            let (images, module) = (Images::new(self), SmallExtractor::new(3, device));
            self.measure(cx, case, self.images, &images, module, pooled)
        });
        cx.case("sentences", |case| {
            let extractor = SmallExtractor::new(WORD_WIDTH, device);
            let module = (
                EmbeddingConfig::new(WORDS, WORD_WIDTH).init(device),
                extractor,
            );
            let sentences = Sentences::new(self.sentences);
            self.measure(
                cx,
                case,
                self.sentences,
                &sentences,
                module,
                |module, tokens| {
                    let (ids, is_padding) = tokens.into_masked();
                    let words =
                        module.0.forward(ids) * is_padding.bool_not().float().unsqueeze_dim(2);
                    module.1.forward(words.sum_dim(1).flatten(1, 2))
                },
            )
        });
        Ok(())
    }
}

impl Digest {
    fn measure<M: Module + Sync + 'static, I: Input>(
        &self,
        cx: &Context,
        case: &Case,
        count: usize,
        batcher: &impl Batcher<usize, I>,
        module: M,
        forward: fn(&M, I) -> Tensor<2>,
    ) -> Result<()> {
        let (device, folder, ids) = (cx.device(), cx.scratch()?, Vec::from_iter(0..count));
        let (source, mut answers) = (InMemDataset::new(ids.clone()), Answers::default());
        let load =
            |ids: &[usize]| anyhow::Ok(batcher.batch(source.get_many(ids.to_vec())?, device));
        for ids in ids.chunks(self.batch_size) {
            answers.push(forward(&module, load(ids)?))?;
        }
        // Each call opens the cache anew, as the next run of a program would.
        let open = |trust_keys| {
            let builder = Cached::builder(&folder, "digest").trust_keys(trust_keys);
            builder.open(module.clone(), forward)
        };
        let precompute = |cached: &Cached<I, Tensor<2>>| {
            let precompute = cached.precompute(&source, batcher, &ids);
            precompute.batch_size(self.batch_size).build()
        };
        precompute(&open(false)?)?;

        let time = |span: &mut Span<'_>, trust_keys| {
            let cached = open(trust_keys)?;
            let features = span.time(|| precompute(&cached))??;
            let counters = cached.counters();
            ensure!(
                counters.hits == count as u64,
                "not all were hits: {counters:?}"
            );
            answers.check(&ids, Row::stack(features.get_many(ids.clone())?, device)?)
        };
        let ours = Subject::staged("firebox", device, |span| time(span, false));
        let trusted = Subject::staged(TRUSTED, device, |span| {
            span.time(|| (ids.chunks(self.batch_size)).try_for_each(|ids| load(ids).map(drop)))??;
            time(span, true)
        });
        let bench = case.bench().warmup(1).samples(self.runs).rounds(self.runs);
        let comparison = bench.build()?.compare([ours, trusted]);
        let row = case.row("firebox").param("inputs", count);
        case.record_all(comparison.measurements(&row.param("batch size", self.batch_size)));
        let target = Target::at_most("digest-cost", 1.25).description(
            "`precompute` of a full cache ÷ loading its inputs plus the same call with trusted keys",
        );
        case.target(target.judge(comparison.ratio("firebox", TRUSTED)));
        Ok(())
    }
}

/// Decoded images in memory, so that loading is no more than normalising them.
struct Images {
    /// Each image has its three channels one after another.
    pixels: Vec<u8>,
    side: usize,
}

impl Images {
    fn new(sizes: &Digest) -> Self {
        let mut pixels = vec![0; sizes.images * 3 * sizes.side * sizes.side];
        SmallRng::seed_from_u64(0).fill(&mut pixels[..]);
        Self {
            pixels,
            side: sizes.side,
        }
    }
}

impl Batcher<usize, Tensor<4>> for Images {
    fn batch(&self, ids: Vec<usize>, device: &Device) -> Tensor<4> {
        let plane = self.side * self.side;
        let mut values = Vec::with_capacity(ids.len() * 3 * plane);
        for id in &ids {
            let channels = self.pixels[id * 3 * plane..].chunks(plane);
            for (pixels, (mean, deviation)) in channels.zip(MEANS.into_iter().zip(DEVIATIONS)) {
                let normalised = |&pixel: &u8| (f32::from(pixel) / 255.0 - mean) / deviation;
                values.extend(pixels.iter().map(normalised));
            }
        }
        let shape = [ids.len(), 3, self.side, self.side];
        Tensor::from_data(TensorData::new(values, shape), device)
    }
}

/// Sentences of 5 to 40 words in memory, so that loading is no more than looking up each word.
struct Sentences {
    texts: Vec<String>,
    vocabulary: HashMap<String, i32>,
}

impl Sentences {
    fn new(count: usize) -> Self {
        let words = Vec::from_iter((0..WORDS).map(|word| format!("w{word}")));
        let mut rng = SmallRng::seed_from_u64(0);
        let sentence = |_| {
            let length = rng.random_range(5..=40);
            Vec::from_iter((0..length).map(|_| &*words[rng.random_range(0..WORDS)])).join(" ")
        };
        Self {
            texts: (0..count).map(sentence).collect(),
            vocabulary: words.into_iter().zip(0..).collect(),
        }
    }
}

impl Batcher<usize, Padded<2, Int>> for Sentences {
    fn batch(&self, ids: Vec<usize>, device: &Device) -> Padded<2, Int> {
        let tokens = |id: usize| self.texts[id].split(' ').map(|word| self.vocabulary[word]);
        let rows = Vec::from_iter(ids.into_iter().map(|id| Vec::from_iter(tokens(id))));
        let lengths = Vec::from_iter(rows.iter().map(Vec::len));
        let steps = lengths.iter().copied().max().unwrap_or(0);
        let mut values = vec![0; rows.len() * steps];
        for (slot, row) in values.chunks_mut(steps).zip(&rows) {
            slot[..row.len()].copy_from_slice(row);
        }
        let values = TensorData::new(values, [rows.len(), steps]);
        Padded::new(Tensor::from_data(values, device), lengths)
    }
}
