//! The LoRA example's step beside transformers with PEFT, and the size of its checkpoints.

use std::{fs, path::Path, time::Duration};

use anyhow::{Context as _, Result, ensure};
use burn::{
    nn::Initializer,
    prelude::*,
    store::{BurnToPyTorchAdapter, ModuleSnapshot, SafetensorsStore},
};
use firebox_adam::{
    AdamW,
    params::{Parameters, Role},
};
use firebox_lora::Adapters;
use firebox_measure::{ResidentPages, Subject};
use firebox_models::llama::{Llama, LlamaConfig};
use firebox_nn::{IGNORED, Mask};
use firebox_report::{Target, Unit};
use firebox_train::{Checkpoints, Step};
use serde::Deserialize;
use serde_json::json;

use crate::suite::{Case, Context, Judge, Limits, NO_PEERS, Peer, Suite};

const SCRIPT: &str = include_str!("../../peers/lora_peft.py");
const OURS: &str = "firebox";
const PEFT: &str = "peft";
const NO_PEFT: &str = "the Python of --peers lacks transformers or peft";
const RATE: f64 = 1e-3;
/// The targets are set for SmolLM2-135M.
const JUDGED_PARAMETERS: usize = 100_000_000;

type Batch = (Tensor<2, Int>, Tensor<2, Int>, Tensor<3, Bool>);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Lora {
    rank: usize,
    rows: usize,
    tokens: usize,
    vocabulary: usize,
    width: usize,
    inner_width: usize,
    layers: usize,
    heads: usize,
    key_heads: usize,
    samples: usize,
}

impl Suite for Lora {
    const NAME: &'static str = "lora";
    const TITLE: &'static str = "LoRA on a language model";
    const ABOUT: &'static str = "A step of LoRA on a Llama in f32, on flex, beside transformers with \
        PEFT: its time and its peak memory. Also what a later checkpoint adds to the disk.";
    const ON_BACKENDS: bool = false;

    fn limit(&self, limits: &mut Limits) {
        let widest = self.width.max(self.inner_width);
        limits
            .count("rank", self.rank, 1..=1024)
            .count("rows", self.rows, 1..=1024)
            .count("tokens", self.tokens, 2..=8192)
            .count("vocabulary", self.vocabulary, 2..=1 << 20)
            .count("inner_width", self.inner_width, 1..=1 << 16)
            .count("layers", self.layers, 1..=256)
            .count("heads", self.heads, 1..=1024)
            .count("samples", self.samples, 1..=1000)
            .require(
                "width",
                self.heads <= 1024 && self.config().check().is_ok(),
                "must be an even multiple of `heads`, and those a multiple of `key_heads`",
            )
            .memory("layers", &[self.layers, self.width, widest, 7 * 8])
            .memory("vocabulary", &[self.vocabulary, self.width, 8])
            .memory("tokens", &[self.rows, self.tokens, self.layers, widest, 64]);
    }

    fn run(&self, cx: &Context) -> Result<()> {
        cx.case(&format!("{}x{}", self.rows, self.tokens), |case| {
            self.measure(cx, case)
        });
        Ok(())
    }
}

impl Lora {
    fn measure(&self, cx: &Context, case: &Case) -> Result<()> {
        let (scratch, device) = (cx.scratch()?, cx.device().clone().autodiff());
        let [base, adapter, run] = ["base", "adapter", "run"].map(|it| scratch.path().join(it));
        let before = ResidentPages::read();
        device.seed(0);
        self.write_base(&base, cx.device())?;
        let (model, files) =
            Llama::pretrained(base.to_str().context("the path is not UTF-8")?, &device)?;
        let is_judged = model.num_params() >= JUDGED_PARAMETERS;
        let model =
            Adapters::new(self.rank, 2.0 * self.rank as f64, ["q_proj", "v_proj"]).add_to(model)?;
        files.save_adapter(&model, &adapter)?;

        let (tokens, batch) = self.batch(&device);
        let start = json!({
            "do": "start", "threads": cx.threads(), "base": base, "adapter": adapter,
            "tokens": tokens, "lr": RATE,
        });
        let mut peer = match cx.peer(SCRIPT)? {
            Some(mut peer) => (peer.ask::<bool>(&start)?.then_some(peer)).ok_or(NO_PEFT),
            None => Err(NO_PEERS),
        };
        let closure = |model: &Llama, (tokens, targets, others): Batch| {
            model.loss(tokens, targets, Mask::new().pairs(others))
        };
        let mut step = Step::new(model, AdamW::builder().build()?, closure);
        let has_peak = fs::write("/proc/self/clear_refs", "5").is_ok();

        let (mut our_losses, mut their_losses) = (Vec::new(), Vec::new());
        let mut subjects = vec![Subject::staged(OURS, cx.device(), |span| -> Result<()> {
            let loss = span.time(|| step.run(RATE, batch.clone()))??;
            our_losses.push(loss.try_into_scalar::<f64>()?);
            Ok(())
        })];
        subjects.extend(peer.as_mut().ok().map(|peer| {
            Subject::staged(PEFT, cx.device(), |span| -> Result<()> {
                let (nanos, loss): (u64, f64) = peer.ask(&json!({"do": "step"}))?;
                span.record(Duration::from_nanos(nanos));
                their_losses.push(loss);
                Ok(())
            })
        }));
        let bench = case
            .bench()
            .warmup(2)
            .samples(self.samples)
            .rounds(self.samples);
        let comparison = bench.build()?.compare(subjects);
        comparison.timing(OURS)?;
        for (ours, theirs) in our_losses.iter().zip(&their_losses) {
            ensure!(
                (ours - theirs).abs() <= 1e-3 * theirs,
                "our loss is {ours}, and PEFT's {theirs}"
            );
        }

        let row = (case.row(OURS).param("rank", self.rank)).param("layers", self.layers);
        case.record_all(comparison.measurements(&row));
        let our_peak = before
            .filter(|_| has_peak)
            .and_then(|before| peak_resident()?.checked_sub(before.total));
        let ask_peak = |peer: &mut Peer| peer.ask::<Option<u64>>(&json!({"do": "peak"}));
        let their_peak = peer.as_mut().ok().map(ask_peak).transpose()?.flatten();
        for (subject, peak) in [(OURS, our_peak), (PEFT, their_peak)] {
            let row = row.clone().subject(subject);
            case.record_all(
                peak.map(|it| row.value("peak resident growth", Unit::Bytes, it as f64)),
            );
        }
        let (added, trained) = later_checkpoint(&step, &run)?;
        case.record(row.clone().value("a later checkpoint", Unit::Bytes, added));
        if let Err(reason) = peer {
            case.record(row.subject(PEFT).skipped("time", reason));
        }
        if !is_judged {
            return Ok(());
        }

        let size = Target::at_most("checkpoint-size", 4.0);
        case.target(
            size.description("A later LoRA checkpoint ÷ the trained weights")
                .value(added / trained),
        );
        let time = Target::at_least("lora-vs-peft", 2.0)
            .description("The step of transformers with PEFT ÷ ours");
        let memory =
            Target::at_most("lora-memory", 1.0).description("Our peak resident growth ÷ PEFT's");
        case.target(match peer {
            Ok(_) => time.judge(comparison.ratio(PEFT, OURS)),
            Err(reason) => time.unjudged(reason),
        });
        case.target(match our_peak.zip(their_peak) {
            Some((ours, theirs)) => memory.value(ours as f64 / theirs as f64),
            None => memory.unjudged(peer.err().unwrap_or("only Linux tells the peak")),
        });
        Ok(())
    }

    fn config(&self) -> LlamaConfig {
        LlamaConfig {
            vocab_size: self.vocabulary,
            hidden_size: self.width,
            intermediate_size: self.inner_width,
            num_hidden_layers: self.layers,
            num_attention_heads: self.heads,
            num_key_value_heads: self.key_heads,
            max_position_embeddings: self.tokens,
            rms_norm_eps: 1e-5,
            rope_theta: 100_000.0,
            tie_word_embeddings: true,
        }
    }

    /// Random weights in transformers' files, from which both sides load. So the suite needs no network.
    fn write_base(&self, folder: &Path, device: &Device) -> Result<()> {
        let (config, bound) = (self.config(), (self.width as f64).sqrt().recip());
        let mut json = serde_json::to_value(&config)?;
        json["model_type"] = "llama".into();
        fs::create_dir(folder)?;
        fs::write(folder.join("config.json"), json.to_string())?;
        let mut file = SafetensorsStore::from_file(folder.join("model.safetensors"))
            .with_to_adapter(BurnToPyTorchAdapter)
            .with_key_remapping("^", "model.")
            .metadata("format", "pt");
        let initializer = Initializer::Uniform {
            min: -bound,
            max: bound,
        };
        Ok(Llama::new(&config, &initializer, device).save_into(&mut file)?)
    }

    /// Each row is one document. We still pay for the mask of a packed batch, and the peer has none.
    fn batch(&self, device: &Device) -> (Vec<Vec<i64>>, Batch) {
        let token =
            |row: usize, place: usize| ((row * 131 + place * place * 17) % self.vocabulary) as i64;
        let row = |row| Vec::from_iter((0..self.tokens).map(|place| token(row, place)));
        let tokens = Vec::from_iter((0..self.rows).map(row));
        let targets = tokens
            .iter()
            .flat_map(|row| row[1..].iter().copied().chain([IGNORED]));
        let upload =
            |values| Tensor::from_data(TensorData::new(values, [self.rows, self.tokens]), device);
        let others = Tensor::<3, Int>::zeros([self.rows, self.tokens, self.tokens], device).bool();
        let batch = (upload(tokens.concat()), upload(targets.collect()), others);
        (tokens, batch)
    }
}

/// The bytes that a second checkpoint adds to `folder`, and those of the trained weights.
fn later_checkpoint(step: &Step<Llama, Batch>, folder: &Path) -> Result<(f64, f64)> {
    fn size(path: &Path) -> Result<u64> {
        match path.is_dir() {
            true => fs::read_dir(path)?.map(|entry| size(&entry?.path())).sum(),
            false => Ok(path.metadata()?.len()),
        }
    }

    let mut checkpoints = Checkpoints::open(folder)?;
    checkpoints.save(step.snapshot())?;
    let first = size(folder)?;
    checkpoints.save(step.snapshot())?;
    let table = Parameters::of(&step.model());
    let trained = table.iter().filter(|row| row.role() == Role::Trainable);
    let weights =
        trained.map(|row| burn::backend::TensorMetadata::shape(row.value()).num_elements());
    Ok((
        (size(folder)? - first) as f64,
        4.0 * weights.sum::<usize>() as f64,
    ))
}

/// Since `clear_refs` was written to.
fn peak_resident() -> Option<u64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes = status.split_once("VmHWM:")?.1.split_whitespace().next()?;
    Some(kibibytes.parse::<u64>().ok()? * 1024)
}
