//! PEFT's `adapter_config.json`.

use std::{collections::BTreeMap, path::Path};

use regex::Regex;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::{
    error::{Error, Result},
    files::read_json,
};

pub(crate) const FILE: &str = "adapter_config.json";

/// Options under which the two factors are not all that an adapter computes with.
const UNSUPPORTED: [&str; 7] = [
    "use_dora",
    "use_qalora",
    "alora_invocation_tokens",
    "arrow_config",
    "layer_replication",
    "target_parameters",
    "trainable_token_indices",
];
/// Of `init_lora_weights`, those that leave the pretrained weights as they were.
const PLAIN_STARTS: [&str; 3] = ["gaussian", "eva", "orthogonal"];

/// One adapted layer, under PyTorch's name for it.
pub(crate) struct Layer {
    pub name: String,
    pub rank: usize,
    pub alpha: f64,
}

/// `layers` is not empty. The first sets the rule, and those that differ get a pattern.
pub(crate) fn describe(layers: &[Layer], base: &str, is_conv1d: bool) -> Value {
    let number = |alpha: f64| match alpha.round() {
        // The scale was read in f32.
        whole if (whole - alpha).abs() <= 1e-6 * alpha.abs() => json!(whole as i64),
        _ => json!(alpha),
    };
    let exceptions = |of: &dyn Fn(&Layer) -> Value| {
        let all = layers.iter().map(|layer| (layer.name.clone(), of(layer)));
        Map::from_iter(all.filter(|(_, value)| *value != of(&layers[0])))
    };
    json!({
        "peft_type": "LORA",
        "base_model_name_or_path": base,
        "target_modules": Vec::from_iter(layers.iter().map(|layer| &layer.name)),
        "r": layers[0].rank,
        "lora_alpha": number(layers[0].alpha),
        "rank_pattern": exceptions(&|layer| layer.rank.into()),
        "alpha_pattern": exceptions(&|layer| number(layer.alpha)),
        "lora_dropout": 0.0,
        "bias": "none",
        "fan_in_fan_out": is_conv1d,
        "inference_mode": true,
    })
}

/// What a config says of the scale of each adapter. Ranks are those of the tensors.
pub(crate) struct Scales {
    alpha: f64,
    exceptions: Vec<(Regex, f64)>,
    is_rank_stabilized: bool,
}

impl Scales {
    pub fn read(path: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct Config {
            peft_type: String,
            lora_alpha: Option<f64>,
            alpha_pattern: Option<BTreeMap<String, f64>>,
            use_rslora: Option<bool>,
            init_lora_weights: Option<Value>,
            #[serde(flatten)]
            rest: Map<String, Value>,
        }

        let config: Config = read_json(path)?;
        let refuse = |what: String| {
            Err(Error::file(
                path,
                format!("only plain LoRA is supported, and it has {what}"),
            ))
        };
        let is_set = |key: &&str| {
            !matches!(
                config.rest.get(*key),
                None | Some(Value::Null | Value::Bool(false))
            )
        };
        if config.peft_type != "LORA" {
            return refuse(format!("the `peft_type` {:?}", config.peft_type));
        }
        if let Some(key) = UNSUPPORTED.into_iter().find(is_set) {
            return refuse(format!("`{key}`"));
        }
        if let Some(Value::String(start)) = &config.init_lora_weights
            && !PLAIN_STARTS.contains(&start.as_str())
        {
            return refuse(format!(
                "the `init_lora_weights` {start:?}, which changes the pretrained weights"
            ));
        }
        let exceptions = config
            .alpha_pattern
            .into_iter()
            .flatten()
            .map(|(key, alpha)| {
                let unreadable = |_| {
                    Error::file(
                        path,
                        format!("{key:?} in `alpha_pattern` is no regular expression"),
                    )
                };
                Ok((
                    Regex::new(&format!(r"^(.*\.)?({key})$")).map_err(unreadable)?,
                    alpha,
                ))
            });
        Ok(Self {
            alpha: (config.lora_alpha)
                .ok_or_else(|| Error::file(path, "it has no `lora_alpha`"))?,
            exceptions: exceptions.collect::<Result<_>>()?,
            is_rank_stabilized: config.use_rslora == Some(true),
        })
    }

    pub fn of(&self, layer: &str, rank: usize) -> Result<f64> {
        let matching = self
            .exceptions
            .iter()
            .filter(|(key, _)| key.is_match(layer));
        let mut alphas = matching.map(|&(_, alpha)| alpha);
        let alpha = alphas.next().unwrap_or(self.alpha);
        if alphas.any(|other| other != alpha) {
            return Err(Error::tensor(
                layer,
                "`alpha_pattern` gives it several alphas",
            ));
        }
        Ok(match self.is_rank_stabilized {
            true => alpha / (rank as f64).sqrt(),
            false => alpha / rank as f64,
        })
    }
}
