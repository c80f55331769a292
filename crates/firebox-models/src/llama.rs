//! Llama, with the names that transformers gives its layers.

use std::{fs, path::Path};

use anyhow::{Context, Result, ensure};
use burn::{
    nn::{
        Embedding, EmbeddingConfig, Initializer, Linear, LinearConfig, RmsNorm, RmsNormConfig,
        RotaryEncoding, RotaryEncodingConfig, SwiGlu, loss::CrossEntropyLossConfig,
    },
    prelude::*,
};
use firebox_lora::Pretrained;
use firebox_nn::{Projection, prelude::*};
use serde::{Deserialize, Serialize};

use crate::hub;

/// The keys of `config.json` that decide what the model computes.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[allow(missing_docs, reason = "transformers documents them")]
pub struct LlamaConfig {
    pub vocab_size: usize,
    pub hidden_size: usize,
    pub intermediate_size: usize,
    pub num_hidden_layers: usize,
    pub num_attention_heads: usize,
    pub num_key_value_heads: usize,
    pub max_position_embeddings: usize,
    pub rms_norm_eps: f64,
    pub rope_theta: f32,
    pub tie_word_embeddings: bool,
}

impl LlamaConfig {
    /// Reads a `config.json`, and refuses one of a model that computes something else.
    pub fn read(path: &Path) -> Result<Self> {
        let read = || {
            let mut json: serde_json::Value = serde_json::from_slice(&fs::read(path)?)?;
            ensure!(
                json["model_type"] == "llama",
                "its `model_type` is not \"llama\""
            );
            // transformers 5 keeps the rotary settings together.
            let rotary = json["rope_parameters"].take();
            let is_plain = rotary.is_null() || rotary["rope_type"] == "default";
            ensure!(
                is_plain && json["rope_scaling"].is_null(),
                "it scales its rotary positions"
            );
            let activation = &json["hidden_act"];
            ensure!(
                activation.is_null() || activation == "silu",
                "its `hidden_act` is not \"silu\""
            );
            if !rotary.is_null() {
                json["rope_theta"] = rotary["rope_theta"].clone();
            }
            let config: Self = serde_json::from_value(json)?;
            config.check().map(|()| config)
        };
        read().with_context(|| format!("cannot use {path:?}"))
    }

    /// Refuses sizes that do not fit each other.
    pub fn check(&self) -> Result<()> {
        let (width, heads, shared) = (
            self.hidden_size,
            self.num_attention_heads,
            self.num_key_value_heads,
        );
        ensure!(
            width > 0 && width.is_multiple_of(2 * heads) && heads.is_multiple_of(shared),
            "a width of {width} does not part into {heads} heads of an even depth, with {shared} of keys"
        );
        ensure!(
            self.rope_theta > 0.0 && self.rms_norm_eps > 0.0,
            "`rope_theta` and `rms_norm_eps` must be positive"
        );
        Ok(())
    }

    fn depth(&self) -> usize {
        self.hidden_size / self.num_attention_heads
    }
}

/// A decoder that predicts each next token.
#[derive(Module, Debug)]
pub struct Llama {
    embed_tokens: Embedding,
    layers: Vec<Block>,
    norm: RmsNorm,
    /// None if the embedding serves.
    lm_head: Option<Linear>,
    rotary: RotaryEncoding,
    depth: usize,
}

#[derive(Module, Debug)]
struct Block {
    input_layernorm: RmsNorm,
    self_attn: SelfAttention,
    post_attention_layernorm: RmsNorm,
    mlp: Mlp,
}

#[derive(Module, Debug)]
struct SelfAttention {
    q_proj: Linear,
    k_proj: Linear,
    v_proj: Linear,
    o_proj: Linear,
}

#[derive(Module, Debug)]
struct Mlp {
    gate_proj: Linear,
    up_proj: Linear,
    down_proj: Linear,
}

impl Llama {
    /// The model in f32, and the files that it came from. `model` is a folder, or a name that is
    /// [fetched](hub::file).
    pub fn pretrained(model: &str, device: &Device) -> Result<(Self, Pretrained)> {
        let config = LlamaConfig::read(&hub::file(model, "config.json")?)?;
        let mut folder = hub::file(model, "model.safetensors")?;
        folder.pop();
        let files = Pretrained::open(folder)?
            .named(model)
            .rename(r"^model\.", "")?;
        let loaded = files.load(Self::new(&config, &Initializer::Zeros, device))?;
        Ok((loaded, files))
    }

    /// A model whose matrices are drawn by `initializer`. `config` has passed its [check](LlamaConfig::check).
    pub fn new(config: &LlamaConfig, initializer: &Initializer, device: &Device) -> Self {
        let (width, inner, depth) = (config.hidden_size, config.intermediate_size, config.depth());
        let linear = |from, to| {
            let config = LinearConfig::new(from, to).with_bias(false);
            config.with_initializer(initializer.clone()).init(device)
        };
        let norm = || {
            RmsNormConfig::new(width)
                .with_epsilon(config.rms_norm_eps)
                .init(device)
        };
        let block = |_| Block {
            input_layernorm: norm(),
            self_attn: SelfAttention {
                q_proj: linear(width, width),
                k_proj: linear(width, config.num_key_value_heads * depth),
                v_proj: linear(width, config.num_key_value_heads * depth),
                o_proj: linear(width, width),
            },
            post_attention_layernorm: norm(),
            mlp: Mlp {
                gate_proj: linear(width, inner),
                up_proj: linear(width, inner),
                down_proj: linear(inner, width),
            },
        };
        // Burn takes these through a logarithm, whose rounding grows with the position.
        let frequency = |pair| {
            config
                .rope_theta
                .powf((2 * pair) as f32 / depth as f32)
                .recip()
        };
        let frequencies = Vec::from_iter((0..depth / 2).map(frequency));
        let embedding = EmbeddingConfig::new(config.vocab_size, width);
        Self {
            embed_tokens: embedding.with_initializer(initializer.clone()).init(device),
            layers: (0..config.num_hidden_layers).map(block).collect(),
            norm: norm(),
            lm_head: (!config.tie_word_embeddings).then(|| linear(width, config.vocab_size)),
            rotary: RotaryEncodingConfig::new(config.max_position_embeddings, depth)
                .init_with_frequency_scaling(
                    |_| Tensor::from_data(&frequencies[..], device),
                    device,
                ),
            depth,
        }
    }

    /// The mean cross-entropy of `targets`, each the token after its place or −100. The logits never
    /// exist whole. `mask` hides more than the later tokens, such as the other documents of a row.
    pub fn loss(
        &self,
        tokens: Tensor<2, Int>,
        targets: Tensor<2, Int>,
        mask: Mask,
    ) -> Result<Tensor<1>, firebox_nn::Error> {
        let head = (self.lm_head.as_ref())
            .map_or_else(|| Projection::from(&self.embed_tokens), Into::into);
        let loss = CrossEntropyLossConfig::new().init(&tokens.device());
        loss.fused_projection(head, self.states(tokens, mask), targets)
    }

    /// For each place, a logit for each token that may follow.
    pub fn logits(&self, tokens: Tensor<2, Int>) -> Tensor<3> {
        let states = self.states(tokens, Mask::new());
        match &self.lm_head {
            Some(head) => head.fused(states),
            None => firebox_nn::linear(states, self.embed_tokens.weight.val().transpose(), None),
        }
    }

    fn states(&self, tokens: Tensor<2, Int>, mask: Mask) -> Tensor<3> {
        let attention = Attention::new()
            .mask(mask.causal())
            .rotary(Rotary::halves(&self.rotary));
        let mut states = self.embed_tokens.forward(tokens);
        for block in &self.layers {
            let normed = block.input_layernorm.fused(states.clone());
            states = states + block.self_attn.forward(normed, &attention, self.depth);
            let normed = block.post_attention_layernorm.fused(states.clone());
            states = states + block.mlp.forward(normed);
        }
        self.norm.fused(states)
    }
}

impl SelfAttention {
    fn forward(&self, states: Tensor<3>, attention: &Attention<'_>, depth: usize) -> Tensor<3> {
        let [rows, places, _] = states.dims();
        let [query, key, value] = [&self.q_proj, &self.k_proj, &self.v_proj].map(|layer| {
            let projected = layer.fused(states.clone());
            let heads = projected.dims()[2] / depth;
            projected
                .reshape([rows, places, heads, depth])
                .swap_dims(1, 2)
        });
        let context = attention.forward(query, key, value);
        self.o_proj
            .fused(context.swap_dims(1, 2).reshape(states.dims()))
    }
}

impl Mlp {
    fn forward(&self, states: Tensor<3>) -> Tensor<3> {
        let gated = SwiGlu {
            linear_inner: self.gate_proj.clone(),
            linear_outer: self.up_proj.clone(),
        };
        self.down_proj.fused(gated.fused(states))
    }
}
