use std::{
    fmt::Display,
    fs,
    path::{Path, PathBuf},
};

use burn::prelude::*;
use firebox_adam::AdamW;
use firebox_lora::Pretrained;
use firebox_models::llama::Llama;
use firebox_nn::Mask;

/// As in `make_llama.py`.
pub const TOKENS: [[i32; 7]; 2] = [[3, 1, 4, 1, 5, 9, 2], [10, 0, 7, 7, 8, 6, 5]];

pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/fixtures/llama")
        .join(name)
}

pub fn copy_of(name: &str) -> tempfile::TempDir {
    let copy = tempfile::tempdir().unwrap();
    for file in fs::read_dir(fixture(name)).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), copy.path().join(file.file_name())).unwrap();
    }
    copy
}

pub fn edit_json(path: &Path, key: &str, value: serde_json::Value) {
    let mut json: serde_json::Value = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
    json[key] = value;
    fs::write(path, json.to_string()).unwrap();
}

pub fn flex() -> Device {
    Device::flex().autodiff()
}

pub fn load(folder: &Path) -> anyhow::Result<(Llama, Pretrained)> {
    Llama::pretrained(folder.to_str().unwrap(), &flex())
}

pub fn base() -> (Llama, Pretrained) {
    load(&fixture("base")).unwrap()
}

pub fn logits(model: &Llama) -> Vec<f64> {
    let logits = model
        .valid()
        .logits(Tensor::from_data(TOKENS, &Device::flex()));
    logits.into_data().iter().collect()
}

/// After two steps, in which both factors move.
pub fn trained(mut model: Llama) -> Llama {
    let (mut adam, before) = (AdamW::builder().build().unwrap(), logits(&model));
    for _ in 0..2 {
        let tokens = Tensor::from_data(TOKENS, &flex());
        let loss = model
            .loss(tokens.clone(), tokens.flip([1]), Mask::new())
            .unwrap();
        model = adam.step(0.05, model, loss.backward()).unwrap();
    }
    assert!(distance(&logits(&model), &before) > 0.1);
    model
}

/// What transformers computed for `base`, or PEFT for `adapter`.
pub fn their_logits(name: &str) -> Vec<f64> {
    let json = fs::read(fixture("logits.json")).unwrap();
    let mut all: std::collections::HashMap<String, _> = serde_json::from_slice(&json).unwrap();
    all.remove(name).unwrap()
}

fn distance(found: &[f64], expected: &[f64]) -> f64 {
    assert_eq!(found.len(), expected.len());
    let differences = found.iter().zip(expected).map(|(a, b)| (a - b).abs());
    differences.max_by(f64::total_cmp).unwrap()
}

#[track_caller]
pub fn assert_same_logits(found: &[f64], expected: &[f64]) {
    let distance = distance(found, expected);
    assert!(distance <= 1e-4, "off by {distance}");
}

#[track_caller]
pub fn assert_says<T>(outcome: Result<T, impl Display>, words: &str) {
    let message = format!("{:#}", outcome.err().expect("an error"));
    assert!(message.contains(words), "{message}");
}
