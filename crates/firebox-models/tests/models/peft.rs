use std::{env, path::Path, process::Command};

use burn::{
    module::{Lora, ParamGroup},
    nn::{BatchNorm, BatchNormConfig, Linear, LinearConfig},
    prelude::*,
    store::{BurnToPyTorchAdapter, ModuleSnapshot, SafetensorsStore},
};
use firebox_lora::{Adapters, Pretrained};
use firebox_models::llama::Llama;
use serde_json::json;
use tempfile::tempdir;

use crate::support::*;

/// Adapters of ours, and PEFT's with several ranks and scales, each trained here.
fn fine_tuned() -> [Llama; 2] {
    let ours = Adapters::new(3, 16.0, ["q_proj", "k_proj", "gate_proj"]).add_to(base().0);
    let theirs = base().1.load_adapter(base().0, fixture("adapter"));
    [ours, theirs].map(|model| trained(model.unwrap()))
}

#[test]
fn an_adapter_from_peft_gives_its_logits() {
    let (model, base) = base();
    let model = base.load_adapter(model, fixture("adapter")).unwrap();
    assert_same_logits(&logits(&model), &their_logits("adapter"));
}

#[test]
fn a_saved_adapter_and_a_merged_model_load_again() {
    for model in fine_tuned() {
        let (folder, (plain, base)) = (tempdir().unwrap(), base());
        let (adapter, merged) = (folder.path().join("adapter"), folder.path().join("merged"));
        base.save_adapter(&model.valid(), &adapter).unwrap();
        base.save_merged(&model, &merged).unwrap();
        for loaded in [
            base.load_adapter(plain, adapter).unwrap(),
            load(&merged).unwrap().0,
        ] {
            assert_same_logits(&logits(&loaded), &logits(&model));
        }
    }
}

#[test]
fn peft_and_transformers_load_what_we_save() {
    let Some(python) = env::var_os("FIREBOX_PYTHON") else {
        return eprintln!("skipped: FIREBOX_PYTHON names no Python");
    };
    let (folder, files, mut jobs, mut expected) = (tempdir().unwrap(), base().1, vec![], vec![]);
    for (index, model) in fine_tuned().iter().enumerate() {
        let [adapter, merged] =
            ["adapter", "merged"].map(|it| folder.path().join(format!("{it}-{index}")));
        files.save_adapter(model, &adapter).unwrap();
        files.save_merged(model, &merged).unwrap();
        jobs.extend([vec![fixture("base"), adapter], vec![merged]]);
        expected.extend([logits(model), logits(model)]);
    }
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/models/logits.py");
    let mut python = Command::new(python);
    let output = python
        .arg(script)
        .arg(json!([TOKENS, jobs]).to_string())
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    let found: Vec<Vec<f64>> = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(found.len(), 4);
    for (found, expected) in found.iter().zip(&expected) {
        assert_same_logits(found, expected);
    }
}

#[test]
fn an_adapter_that_would_compute_something_else_is_not_loaded() {
    for (key, value, words) in [
        ("peft_type", json!("LOHA"), "`peft_type` \"LOHA\""),
        ("use_dora", json!(true), "`use_dora`"),
        (
            "init_lora_weights",
            json!("pissa"),
            "changes the pretrained weights",
        ),
        ("lora_alpha", json!(null), "no `lora_alpha`"),
        (
            "alpha_pattern",
            json!({"q_proj": 1, "self_attn.q_proj": 2}),
            "several alphas",
        ),
    ] {
        let folder = copy_of("adapter");
        edit_json(&folder.path().join("adapter_config.json"), key, value);
        assert_says(base().1.load_adapter(base().0, &folder), words);
    }
    let (model, base) = base();
    let elsewhere = base
        .adapter_prefix("decoder.")
        .load_adapter(model, fixture("adapter"));
    assert_says(
        elsewhere,
        "no LoRA factor of a linear layer; the model has [\"decoder.model.layers.*",
    );
}

#[test]
fn what_an_adapter_cannot_hold_is_not_dropped_in_silence() {
    let (folder, [model, _]) = (tempdir().unwrap(), fine_tuned());
    let save = |model: &Llama| base().1.save_adapter(model, &folder);
    let with_norm = model.unfreeze_group(ParamGroup::from_path("norm.gamma"));
    assert_says(
        save(&with_norm.valid()),
        "\"norm.gamma\" does not fit: it is trained",
    );
    assert_says(save(&base().0.freeze()), "it has no adapters");
    assert_says(
        save(&base().0.apply_lora(Lora::new(1, 1.0))),
        "embed_tokens.weight",
    );
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

#[derive(Module, Debug)]
struct Normed {
    norm: BatchNorm,
    head: Linear,
}

#[test]
fn running_statistics_that_have_moved_are_not_dropped_in_silence() {
    let new = || Normed {
        norm: BatchNormConfig::new(2).init(&flex()),
        head: LinearConfig::new(2, 3).init(&flex()),
    };
    let folder = tempdir().unwrap();
    let file = SafetensorsStore::from_file(folder.path().join("model.safetensors"));
    new()
        .save_into(&mut file.with_to_adapter(BurnToPyTorchAdapter))
        .unwrap();
    let base = Pretrained::open(folder.path()).unwrap();
    let saved_after_a_batch = |model: Normed| {
        let model = Adapters::new(1, 1.0, ["head"]).add_to(model).unwrap();
        drop(
            model
                .norm
                .forward(Tensor::<2>::from_data([[1.0, 2.0], [3.0, 5.0]], &flex())),
        );
        base.save_adapter(&model, folder.path().join("adapter"))
    };
    assert_says(
        saved_after_a_batch(base.load(new()).unwrap()),
        "norm.running_mean",
    );
    saved_after_a_batch(base.load(new()).unwrap().freeze()).unwrap();
}
