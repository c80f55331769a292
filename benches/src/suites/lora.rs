//! `lora`: the LoRA example's step beside transformers with PEFT.

use std::{fs, path::Path, time::Duration};

use burn::store::{BurnToPyTorchAdapter, ModuleSnapshot, SafetensorsStore};
use burn::{nn::Initializer, prelude::*};
use firebox_adam::AdamW;
use firebox_lora::Adapters;
use firebox_measure::ResidentPages;
use firebox_models::llama::{Llama, LlamaConfig};
use firebox_nn::{IGNORED, Mask};
use firebox_train::Step;

use crate::suite::prelude::*;

const SCRIPT: &str = include_str!("../../peers/lora_peft.py");
const PEFT: &str = "peft";
const RATE: f64 = 1e-3;
const VS_PEFT: Goal = Goal::speedup(
    "lora-vs-peft",
    &[PEFT],
    "The step of transformers with PEFT ÷ ours",
);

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
    const NAME: &str = "lora";
    const TITLE: &str = "LoRA on a language model";
    const ABOUT: &str = "A step of LoRA on a Llama in f32, on flex, beside transformers with \
        PEFT: its time and its peak memory.";
    const ON_BACKENDS: bool = false;
    const PARAMS: &[&str] = &["rank", "layers", "width", "vocabulary"];

    fn limit(&self, limits: &mut Limits) {
        let widest = self.width.max(self.inner_width);
        limits
            .count("rank", self.rank, 1..=1024)
            .count("tokens", self.tokens, 2..=8192)
            .count("vocabulary", self.vocabulary, 2..=1 << 20)
            .count("inner_width", self.inner_width, 1..=1 << 16)
            .count("layers", self.layers, 1..=256)
            .count("heads", self.heads, 1..=1024)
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
        let name = format!("{}x{}", self.rows, self.tokens);
        cx.case(&name, |case| self.measure(case));
        Ok(())
    }
}

impl Lora {
    fn measure(&self, case: &Case) -> Result<()> {
        let (scratch, device) = (case.cx.scratch()?, case.cx.device.clone().autodiff());
        let [base, adapter] = ["base", "adapter"].map(|it| scratch.path().join(it));
        let before = ResidentPages::read();
        device.seed(0);
        self.write_base(&base, &case.cx.device)?;
        let (model, files) =
            Llama::pretrained(base.to_str().context("the path is not UTF-8")?, &device)?;
        let model =
            Adapters::new(self.rank, 2.0 * self.rank as f64, ["q_proj", "v_proj"]).add_to(model)?;
        files.save_adapter(&model, &adapter)?;

        let (tokens, batch) = self.batch(&device);
        let start = json!({
        "do": "start", "threads": rayon::current_num_threads(), "base": base,
        "adapter": adapter, "tokens": tokens, "lr": RATE,
        });
        let peer = match case.cx.peer(SCRIPT)? {
            Ok(peer) if !peer.ask::<bool>(&start)? => {
                Err("the Python of --peers lacks transformers or peft")
            }
            other => other,
        };
        let peer = case.peer(PEFT, &peer);
        let closure = |model: &Llama, (tokens, targets, others): Batch| {
            model.loss(tokens, targets, Mask::new().pairs(others))
        };
        let mut step = Step::new(model, AdamW::builder().build()?, closure);
        let before = before.filter(|_| fs::write("/proc/self/clear_refs", "5").is_ok());

        let (mut our_losses, mut their_losses) = (Vec::new(), Vec::new());
        let ours = Subject::staged(FIREBOX, &device, |span| {
            let loss = span.time(|| step.run(RATE, batch.clone()))??;
            our_losses.push(loss.try_into_scalar::<f64>()?);
            anyhow::Ok(())
        });
        let theirs = peer.map(|peer| {
            Subject::staged(PEFT, Host, |span| {
                let (nanos, loss): (u64, f64) = peer.ask(&json!({"do": "step"}))?;
                span.record(Duration::from_nanos(nanos));
                their_losses.push(loss);
                anyhow::Ok(())
            })
        });
        let bench = case.in_turns(self.samples).warmup(2);
        let _ = case.compare(bench, [ours].into_iter().chain(theirs), &[VS_PEFT.of(2.0)])?;
        ensure!(
            our_losses.last() < our_losses.first(),
            "the loss did not fall: {our_losses:?}"
        );
        for (ours, theirs) in our_losses.iter().zip(&their_losses) {
            let is_close = (ours - theirs).abs() <= 1e-3 * theirs;
            ensure!(is_close, "our loss is {ours}, and PEFT's {theirs}");
        }

        let ours = before.and_then(|before| peak_resident()?.checked_sub(before.total));
        let theirs = peer.map(|peer| peer.ask::<Option<u64>>(&json!({"do": "peak"})));
        let theirs = theirs.transpose()?.flatten();
        for (subject, peak) in [(FIREBOX, ours), (PEFT, theirs)] {
            let row = case.row(subject);
            case.record(peak.map(|it| row.value("peak resident growth", Unit::Bytes, it as f64)));
        }
        let memory =
            Target::at_most("lora-memory", 1.0).description("Our peak resident growth ÷ PEFT's");
        case.target(match ours.zip(theirs) {
            Some((ours, theirs)) => memory.value(ours as f64 / theirs as f64),
            None => memory.unjudged("unmeasured: it needs PEFT and Linux"),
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

/// Since `clear_refs` was written to.
fn peak_resident() -> Option<u64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes = status.split_once("VmHWM:")?.1.split_whitespace().next()?;
    Some(kibibytes.parse::<u64>().ok()? * 1024)
}
