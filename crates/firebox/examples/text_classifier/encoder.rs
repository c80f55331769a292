//! BERT, of which MiniLM is a small one, from Burn's own layers and Hugging Face's files.

use std::path::Path;

use anyhow::{Context, Result};
use firebox::burn::store::{ModuleSnapshot, PyTorchToBurnAdapter, SafetensorsStore};
use firebox::prelude::*;
use nn::transformer::{TransformerEncoderConfig, TransformerEncoderLayer};
use nn::{Embedding, EmbeddingConfig, LayerNorm, LayerNormConfig};

use crate::sentences::Sentence;

/// Patterns of the weights' names in the file, and their names here. They apply in this order.
const NAMES: [(&str, &str); 11] = [
    (r"^embeddings\.word_embeddings", "words"),
    (r"^embeddings\.position_embeddings", "positions"),
    (r"^embeddings\.token_type_embeddings", "segments"),
    (r"^embeddings\.LayerNorm", "norm"),
    (r"^encoder\.layer", "layers"),
    (r"attention\.self", "mha"),
    (r"attention\.output\.dense", "mha.output"),
    (r"attention\.output\.LayerNorm", "norm_1"),
    (r"intermediate\.dense", "pwff.linear_inner"),
    (r"output\.dense", "pwff.linear_outer"),
    (r"output\.LayerNorm", "norm_2"),
];

#[derive(Config, Debug)]
struct BertConfig {
    vocab_size: usize,
    max_position_embeddings: usize,
    type_vocab_size: usize,
    hidden_size: usize,
    intermediate_size: usize,
    num_attention_heads: usize,
    num_hidden_layers: usize,
    hidden_dropout_prob: f64,
    layer_norm_eps: f64,
}

#[derive(Module, Debug)]
pub struct Encoder {
    words: Embedding,
    positions: Embedding,
    segments: Embedding,
    norm: LayerNorm,
    layers: Vec<TransformerEncoderLayer>,
}

impl Encoder {
    /// Reads `config.json` and `model.safetensors`. A weight that the file lacks is an error.
    pub fn load(folder: &Path, device: &Device) -> Result<Self> {
        let unreadable = |file| format!("cannot read {}", folder.join(file).display());
        let config = BertConfig::load(folder.join("config.json"));
        let mut encoder = Self::new(&config.context(unreadable("config.json"))?, device);
        let mut file = SafetensorsStore::from_file(folder.join("model.safetensors"))
            .with_from_adapter(PyTorchToBurnAdapter);
        for (theirs, ours) in NAMES {
            file = file.with_key_remapping(theirs, ours);
        }
        let loaded = encoder.load_from(&mut file);
        loaded.context(unreadable("model.safetensors"))?;
        Ok(encoder)
    }

    fn new(config: &BertConfig, device: &Device) -> Self {
        let width = config.hidden_size;
        let embedding = |rows| EmbeddingConfig::new(rows, width).init(device);
        let norm = LayerNormConfig::new(width).with_epsilon(config.layer_norm_eps);
        let layers = TransformerEncoderConfig::new(
            width,
            config.intermediate_size,
            config.num_attention_heads,
            config.num_hidden_layers,
        )
        .with_dropout(config.hidden_dropout_prob)
        .with_layer_norm_eps(config.layer_norm_eps);
        Self {
            words: embedding(config.vocab_size),
            positions: embedding(config.max_position_embeddings),
            segments: embedding(config.type_vocab_size),
            norm: norm.init(device),
            layers: layers.init(device).layers,
        }
    }

    /// The encoder without its last layer, and that layer.
    pub fn split_off_top(mut self) -> Result<(Self, TransformerEncoderLayer)> {
        let top = self.layers.pop().context("the encoder has no layers")?;
        Ok((self, top))
    }

    /// The state of each token.
    pub fn forward(&self, tokens: Padded<2, Int>) -> Padded<3> {
        let lengths = tokens.lengths.clone();
        let (tokens, padding) = tokens.into_masked();
        let positions = Tensor::arange(0..tokens.dims()[1] as i64, &tokens.device()).unsqueeze();
        let mut states = self.norm.fused(
            self.words.forward(tokens)
                + self.segments.forward(positions.zeros_like())
                + self.positions.forward(positions),
        );
        for layer in &self.layers {
            states = layer.fused((states, padding.clone()));
        }
        Padded::new(states, lengths)
    }
}

/// Pads sentences to the longest of their batch.
pub struct TokenBatcher;

impl Batcher<Sentence, Padded<2, Int>> for TokenBatcher {
    fn batch(&self, sentences: Vec<Sentence>, device: &Device) -> Padded<2, Int> {
        let lengths: Vec<_> = sentences.iter().map(|one| one.tokens.len()).collect();
        let longest = lengths.iter().copied().max().unwrap_or(0);
        let rows = sentences.into_iter().flat_map(|mut sentence| {
            sentence.tokens.resize(longest, 0);
            sentence.tokens
        });
        let tokens = TensorData::new(rows.collect(), [lengths.len(), longest]);
        Padded::new(Tensor::from_data(tokens, device), lengths)
    }
}
