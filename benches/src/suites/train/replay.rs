//! The cases of `train-step` that count what a `Step` replays, and the memory that this takes.

use anyhow::{Context as _, Result, ensure};
use burn::{
    nn::{
        Dropout, DropoutConfig, Embedding, EmbeddingConfig, LayerNorm, LayerNormConfig, Linear,
        LinearConfig, RotaryEncoding, RotaryEncodingConfig,
        loss::CrossEntropyLossConfig,
        transformer::{TransformerEncoderConfig, TransformerEncoderLayer},
    },
    prelude::*,
};
use firebox_nn::{Error, prelude::*};
use firebox_report::{Target, Unit};
use firebox_train::{Recipe, Step, Tensors};

use super::{
    net::Net,
    shape::{BATCHES, Shape, pattern},
    targets,
    trainers::{Extras, LR, check_losses},
};
use crate::{
    backend::count,
    suite::{Case, Context, Hardware},
};

/// Of each shape: a `Step` records the third batch, and its update at the second replay.
const WARM_UP_STEPS: usize = 5;
/// The lengths that the classifier's batches are padded to, in quarters of the longest.
const BUCKETS: usize = 4;
const RESIDENT_BYTES: usize = 100 << 20;
/// As many as a `Step` makes by default.
const RECORDINGS: usize = 8;

pub struct Replay<'a> {
    pub cx: &'a Context,
    pub case: &'a Case<'a>,
    pub shape: &'a Shape,
}

impl Replay<'_> {
    pub fn decoder(&self) -> Result<()> {
        let (shape, device) = (self.shape, self.cx.device().clone().autodiff());
        let batch = |index: usize| {
            let ids = |from: usize| {
                let id = |at: usize| ((at + from).pow(2) % shape.classes) as i32;
                let ids: Vec<_> = (0..shape.batch * shape.tokens).map(id).collect();
                Tensor::from_data(TensorData::new(ids, [shape.batch, shape.tokens]), &device)
            };
            (ids(index), ids(index + 1))
        };
        self.share(Decoder::new(shape, &device), Decoder::loss, 1, batch)
    }

    pub fn cnn(&self) -> Result<()> {
        let (batches, device) = (self.shape.batches(), self.cx.device().clone().autodiff());
        let batch = |index: usize| {
            let (images, labels) = batches[index % BATCHES].clone();
            (
                Tensor::from_data(images, &device),
                Tensor::from_data(labels, &device),
            )
        };
        self.share(Net::new(self.shape, &device).0, Net::fused_loss, 1, batch)
    }

    pub fn classifier(&self) -> Result<()> {
        let (shape, device) = (self.shape, self.cx.device().clone().autodiff());
        let batches = shape.batches();
        let batch = |index: usize| {
            let tokens = (shape.tokens * (1 + index % BUCKETS)).div_ceil(BUCKETS);
            let sizes = [shape.batch, tokens, shape.widths[0]];
            let states = TensorData::new(pattern(index, sizes.iter().product()), sizes);
            let is_padding = |at: usize| at % tokens > (at / tokens + index) % tokens;
            let padding: Vec<_> = (0..shape.batch * tokens).map(is_padding).collect();
            (
                Tensor::from_data(states, &device),
                Tensor::from_data(TensorData::new(padding, [shape.batch, tokens]), &device),
                Tensor::from_data(batches[index % BATCHES].1.clone(), &device),
            )
        };
        self.share(
            Classifier::new(shape, &device),
            Classifier::loss,
            BUCKETS,
            batch,
        )
    }

    /// Trains on batches that cycle through this many shapes, and checks the losses against eager steps'.
    fn share<M: Module + 'static, B: Tensors + 'static>(
        &self,
        model: M,
        loss: fn(&M, B) -> Result<Tensor<1>, Error>,
        shapes: usize,
        batch: impl Fn(usize) -> B,
    ) -> Result<()> {
        if self.is_skipped("replayed share") {
            return Ok(());
        }
        let new_step = || {
            let recipe = Recipe::new(Extras::Recipe.settings().build()?).seed(1);
            anyhow::Ok(Step::new(model.clone(), recipe, loss))
        };
        let run = |step: &mut Step<M, B>, indices: std::ops::Range<usize>| {
            let losses = indices.map(|index| step.run(LR, batch(index)));
            losses.collect::<Result<Vec<_>, _>>()
        };
        let read = |losses: Vec<Tensor<1>>| {
            let losses = losses.into_iter().map(Tensor::try_into_scalar::<f64>);
            losses.collect::<Result<Vec<_>, _>>()
        };
        let (warm, steps) = (WARM_UP_STEPS * shapes, self.shape.steps);
        let mut step = new_step()?.replay();
        let found = read(run(&mut step, 0..2 * warm)?)?;
        // With one seed the masks are the same, so the losses must be.
        check_losses(
            "the replayed step",
            &found,
            &read(run(&mut new_step()?, 0..2 * warm)?)?,
        )?;

        let before = step.report().replayed;
        let (losses, counts) = count(self.cx.device(), || run(&mut step, 2 * warm..3 * warm))?;
        let (_, counts) = (losses?, counts.context("the device gives no counts")?);
        let rest = steps.saturating_sub(warm);
        run(&mut step, 3 * warm..3 * warm + rest)?;
        step.mean_loss()?;
        let share = (step.report().replayed - before) as f64 / (warm + rest) as f64;

        let row = self.shape.describe(self.case.row("firebox"));
        self.case
            .record(row.value("replayed share", Unit::Number, share));
        for (metric, count) in [
            ("dispatches", counts.dispatches),
            ("launches", counts.launches),
        ] {
            let each = count as f64 / warm as f64;
            self.case
                .record(row.value(metric, Unit::Number, each).detail());
        }
        let target = Target::at_least("replayed-share", targets::REPLAYED_SHARE).unit(Unit::Number);
        let target = target.description("The share of the steps after warm-up that are replayed");
        self.case.target(target.value(share));
        Ok(())
    }

    /// The device's reserved memory, with a data set on it and batches of several sizes.
    pub fn memory(&self) -> Result<()> {
        if self.is_skipped("reserved memory") {
            return Ok(());
        }
        let (shape, device) = (self.shape, self.cx.device());
        let (width, tracked) = (shape.widths[0], device.clone().autodiff());
        let rows = (RESIDENT_BYTES / 4).div_ceil(width);
        let measure = |recordings: usize| {
            device.sync()?;
            device.memory_cleanup();
            let data = TensorData::new(pattern(0, rows * width), [rows, width]);
            let resident = Tensor::<2>::from_data(data, &tracked);
            let (model, adam) = (
                Net::new(shape, device).0,
                Extras::Clipping.settings().build()?,
            );
            let mut step = Step::new(model, adam, Net::loss)
                .replay()
                .max_recordings(recordings);
            for index in 0..RECORDINGS * shape.steps.max(WARM_UP_STEPS) {
                let size = shape.batch + index % RECORDINGS;
                let below = |end: usize| {
                    let values: Vec<_> = (0..size)
                        .map(|at| ((at + index * size) % end) as i32)
                        .collect();
                    Tensor::<1, Int>::from_data(&values[..], &tracked)
                };
                step.run(
                    LR,
                    (
                        resident.clone().select(0, below(rows)),
                        below(shape.classes),
                    ),
                )?;
            }
            let loss = step.mean_loss()?.context("no loss was finite")?;
            let report = step.report();
            ensure!(
                report.recordings == recordings,
                "the step ran {}",
                report.mode
            );
            let usage = device
                .memory_pool_usage()
                .context("the device reports no memory")?;
            anyhow::Ok((usage.bytes_reserved as f64, loss))
        };
        let ((eager, expected), (replayed, found)) = (measure(0)?, measure(RECORDINGS)?);
        check_losses("the replayed step", &[found], &[expected])?;

        for (subject, bytes) in [("firebox", replayed), ("firebox-eager", eager)] {
            let row = shape.describe(self.case.row(subject));
            self.case
                .record(row.value("reserved memory", Unit::Bytes, bytes));
        }
        let target = Target::at_most("replay-memory", targets::REPLAY_MEMORY);
        let target = target.description("Reserved memory with eight recordings ÷ without");
        self.case.target(target.value(replayed / eager));
        Ok(())
    }

    fn is_skipped(&self, metric: &str) -> bool {
        let is_cpu = Hardware::of(self.cx) == Hardware::Cpu;
        if is_cpu {
            let row = self.shape.describe(self.case.row("firebox"));
            self.case
                .record(row.skipped(metric, "nothing is replayed on a CPU"));
        }
        is_cpu
    }
}

/// One block in GPT's style, with rotary positions and a head that shares the embedding.
#[derive(Module, Debug)]
struct Decoder {
    tokens: Embedding,
    norms: [LayerNorm; 2],
    projections: [Linear; 4],
    feed_forward: [Linear; 2],
    rotary: RotaryEncoding,
    dropout: Dropout,
    heads: usize,
}

impl Decoder {
    fn new(shape: &Shape, device: &Device) -> Self {
        let width = shape.widths[0];
        let linear = |(from, to)| LinearConfig::new(from, to).init(device);
        Self {
            tokens: EmbeddingConfig::new(shape.classes, width).init(device),
            norms: [(); 2].map(|()| LayerNormConfig::new(width).init(device)),
            projections: [(width, width); 4].map(linear),
            feed_forward: [(width, 4 * width), (4 * width, width)].map(linear),
            rotary: RotaryEncodingConfig::new(shape.tokens, width / shape.heads).init(device),
            dropout: DropoutConfig::new(shape.dropout).init(),
            heads: shape.heads,
        }
    }

    fn loss(&self, (ids, next): (Tensor<2, Int>, Tensor<2, Int>)) -> Result<Tensor<1>, Error> {
        let x = self.dropout.fused(self.tokens.forward(ids));
        let ([batch, tokens, width], normed) = (x.dims(), self.norms[0].fused(x.clone()));
        let [query, key, value] = [0, 1, 2].map(|index| {
            let projected = self.projections[index].fused(normed.clone());
            projected
                .reshape([batch, tokens, self.heads, width / self.heads])
                .swap_dims(1, 2)
        });
        let attention = Attention::new()
            .mask(Mask::new().causal())
            .dropout(&self.dropout);
        let mixed = attention
            .rotary(Rotary::halves(&self.rotary))
            .forward(query, key, value);
        let x = (self.dropout).fused_add(
            self.projections[3].fused(mixed.swap_dims(1, 2).flatten(2, 3)),
            x,
        );
        let [inner, outer] = &self.feed_forward;
        let hidden = inner.fused_with(self.norms[1].fused(x.clone()), Activation::GeluTanh);
        let x = self.dropout.fused_add(outer.fused(hidden), x);
        let loss = CrossEntropyLossConfig::new().init(&x.device());
        loss.fused_projection(&self.tokens, x, next)
    }
}

/// What the example of a text classifier trains: an encoder's top layer on padded states, and a head.
#[derive(Module, Debug)]
struct Classifier {
    top: TransformerEncoderLayer,
    dropout: Dropout,
    head: Linear,
}

impl Classifier {
    fn new(shape: &Shape, device: &Device) -> Self {
        let width = shape.widths[0];
        let encoder = TransformerEncoderConfig::new(width, 4 * width, shape.heads, 1);
        Self {
            top: encoder
                .with_dropout(shape.dropout)
                .init(device)
                .layers
                .remove(0),
            dropout: DropoutConfig::new(shape.dropout).init(),
            head: LinearConfig::new(width, shape.classes).init(device),
        }
    }

    fn loss(
        &self,
        (states, padding, labels): (Tensor<3>, Tensor<2, Bool>, Tensor<1, Int>),
    ) -> Result<Tensor<1>, Error> {
        let states = self.top.fused((states, padding.clone()));
        let is_token = padding.bool_not().float().unsqueeze_dim(2);
        let mean = (states * is_token.clone()).sum_dim(1) / is_token.sum_dim(1);
        cross_entropy(
            self.head
                .fused(self.dropout.fused(mean.squeeze_dim::<2>(1))),
            labels,
        )
    }
}
