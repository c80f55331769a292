use std::fs;

use burn::nn::{Initializer, Linear, LinearConfig};
use firebox_lora::{Adapters, Pretrained};
use firebox_models::llama::{Llama, LlamaConfig};
use serde_json::json;
use tempfile::tempdir;

use crate::support::*;

#[test]
fn a_model_from_shards_of_bf16_has_the_logits_of_transformers() {
    assert!(fixture("base/model.safetensors.index.json").exists());
    assert_same_logits(&logits(&base().0), &their_logits("base"));
}

#[test]
fn a_config_that_does_not_fit_the_model_or_the_weights_is_refused() {
    for (key, value, words) in [
        ("model_type", json!("gpt2"), "`model_type`"),
        ("hidden_act", json!("gelu"), "`hidden_act`"),
        ("rope_scaling", json!({"factor": 2}), "scales its rotary"),
        ("num_attention_heads", json!(0), "into 0 heads"),
        (
            "num_hidden_layers",
            json!(1),
            "`rename` or `ignore` each of [\"model.layers.*.",
        ),
        (
            "num_hidden_layers",
            json!(3),
            "\"layers.2.input_layernorm.gamma\" does not fit",
        ),
        (
            "tie_word_embeddings",
            json!(false),
            "\"lm_head.weight\" does not fit",
        ),
        (
            "intermediate_size",
            json!(8),
            "the file has the shape [12, 16], and `layers.0.mlp",
        ),
    ] {
        let folder = copy_of("base");
        edit_json(&folder.path().join("config.json"), key, value);
        assert_says(load(folder.path()), words);
    }
}

#[test]
fn a_damaged_file_is_refused_with_the_cause() {
    let (folder, (model, base)) = (tempdir().unwrap(), base());
    assert_says(Pretrained::open(folder.path()), "model.safetensors");
    base.save_merged(&model, &folder).unwrap();
    let path = folder.path().join("model.safetensors");
    let whole = fs::read(&path).unwrap();
    for (bytes, words) in [
        (&whole[..whole.len() - 1], "bytes of tensors"),
        (&whole[..100], "cut short"),
        (&whole[..3], "cut short"),
        (&[255; 16], "no safetensors file"),
        (&[1, 0, 0, 0, 0, 0, 0, 0, b'x'], "header is damaged"),
    ] {
        fs::write(&path, bytes).unwrap();
        assert_says(Pretrained::open(folder.path()), words);
    }
    let sharded = copy_of("base");
    let index = sharded.path().join("model.safetensors.index.json");
    edit_json(&index, "weight_map", json!({"x": "../other.safetensors"}));
    assert_says(Pretrained::open(sharded.path()), "is not in its folder");
}

#[test]
fn a_merged_model_keeps_what_was_ignored_and_never_replaces_its_source() {
    let (source, merged) = (copy_of("base"), tempdir().unwrap());
    fs::write(source.path().join("tokenizer.json"), "{}").unwrap();
    let mut config = LlamaConfig::read(&fixture("base/config.json")).unwrap();
    config.num_hidden_layers = 1;
    let files = Pretrained::open(source.path())
        .unwrap()
        .rename(r"^model\.", "")
        .unwrap();
    let files = files.ignore(r"layers\.1\.").unwrap();
    let shallow = files
        .load(Llama::new(&config, &Initializer::Zeros, &flex()))
        .unwrap();
    files.save_merged(&shallow, &merged).unwrap();
    assert_same_logits(
        &logits(&load(merged.path()).unwrap().0),
        &their_logits("base"),
    );
    assert!(merged.path().join("tokenizer.json").exists());

    assert_says(
        files.save_merged(&shallow, source.path().join(".")),
        "would be lost",
    );
    assert_says(files.clone().rename("(", ""), "`rename`");
    let colliding = files.rename("[qk]_proj", "q_proj").unwrap();
    assert_says(colliding.load(shallow), "gives it the path of");
}

/// The files' first `q_proj`, which is square, for each of `layers`.
fn only_query(layers: Vec<Linear>, is_conv1d: bool) -> (Vec<Linear>, Pretrained) {
    let others = r"embed|norm|mlp|[kvo]_proj|layers\.1";
    let mut files = Pretrained::open(fixture("base"))
        .unwrap()
        .ignore(others)
        .unwrap();
    files = files.rename(r".*q_proj", "0").unwrap();
    if is_conv1d {
        files = files.conv1d("q_proj").unwrap();
    }
    (files.load(layers).unwrap(), files)
}

fn square() -> Linear {
    LinearConfig::new(16, 16).with_bias(false).init(&flex())
}

#[test]
fn the_weight_of_a_conv1d_is_not_transposed_and_its_adapter_says_so() {
    let (linear, (conv1d, files)) = (
        only_query(vec![square()], false).0,
        only_query(vec![square()], true),
    );
    assert_eq!(
        conv1d[0].weight.val().transpose().into_data(),
        linear[0].weight.to_data()
    );

    let (folder, adapted) = (
        tempdir().unwrap(),
        Adapters::new(1, 1.0, ["0"]).add_to(conv1d).unwrap(),
    );
    files
        .adapter_prefix("lm.")
        .save_adapter(&adapted, &folder)
        .unwrap();
    let config = fs::read_to_string(folder.path().join("adapter_config.json")).unwrap();
    assert!(
        config.contains(r#""fan_in_fan_out": true"#) && config.contains("\"lm.model.layers.0"),
        "{config}"
    );
}

#[test]
fn a_tied_weight_is_loaded_into_each_use_and_its_adapter_is_not_merged() {
    let (tied, files) = only_query(vec![square(); 2], false);
    let alone = only_query(vec![square()], false).0;
    assert_eq!(tied[1].weight.to_data(), alone[0].weight.to_data());
    let adapted = Adapters::new(1, 1.0, ["1"]).add_to(tied).unwrap();
    assert_says(
        files.save_merged(&adapted, tempdir().unwrap()),
        "tied to another weight",
    );
    assert_says(
        files.save_adapter(&adapted, tempdir().unwrap()),
        "a weight of its own",
    );
}
