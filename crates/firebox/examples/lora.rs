//! LoRA on SmolLM2, over a text whose documents blank lines part. PEFT loads `RUN/adapter`.
//! `cargo run --release -p firebox --example lora -- TEXT RUN`

use anyhow::{Context, Error, Result, bail};
use firebox::prelude::*;
use firebox_models::{hub, llama::Llama};

const MODEL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";

fn main() -> Result<()> {
    let [_, text, run] = &Vec::from_iter(std::env::args())[..] else {
        bail!("usage: lora TEXT_FILE RUN_FOLDER");
    };
    let text = std::fs::read_to_string(text).with_context(|| format!("cannot read {text:?}"))?;
    let text = text.replace("\r\n", "\n");
    let tokenizer = tokenizers::Tokenizer::from_file(hub::file(MODEL, "tokenizer.json")?);
    let encoded = tokenizer.and_then(|it| it.encode_batch(text.split("\n\n").collect(), false));
    let encoded = encoded.map_err(Error::from_boxed)?;
    let mut train = Vec::from_iter(encoded.iter().map(|one| one.get_ids().to_vec()));
    let held_out = train.split_off(train.len() * 9 / 10);

    let device = Device::flex().autodiff();
    device.seed(1);
    let rows = |tokens| Loader::packed(tokens, 256).upload_with(PackedBatcher, &device);
    let train = rows(train).batch_size(4).shuffle(1).build()?;
    let (model, base) = Llama::pretrained(MODEL, &device)?;
    let model = Adapters::new(8, 16.0, ["q_proj", "v_proj"]).add_to(model)?;

    let fitted = Fit::new(model, train, |model, batch| {
        let loss = model.loss(batch.tokens, batch.targets.clone(), batch.mask);
        loss.map(|loss| (loss.clone(), perplexity(loss, batch.targets)))
    })
    .weight(|batch| batch.weight)
    .rate(Schedule::cosine(1e-3).warm_up(0.1))
    .validate(rows(held_out).batch_size(4).build()?)
    .validate_first()
    .folder(run)
    .epochs(2)?;

    let (first, best) = (&fitted.history[0], fitted.best.context("no perplexity")?);
    let [before, after] = [first, &best].map(|entry| entry.valid["perplexity"]);
    println!("held-out perplexity: {before:.2} before, {after:.2} after");
    Ok(base.save_adapter(&fitted.model, format!("{run}/adapter"))?)
}
