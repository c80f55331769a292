use firebox::prelude::*;
use firebox_models::llama::{Llama, LlamaConfig};

const DOCUMENTS: [&[u32]; 3] = [&[1, 2], &[3, 4, 5, 6], &[7, 1, 2]];

fn packed(documents: &[&[u32]], places: usize) -> firebox::PackedBatch {
    let rows = Loader::packed(
        Vec::from_iter(documents.iter().map(|it| it.to_vec())),
        places,
    );
    let loader = rows
        .upload_with(PackedBatcher, &Device::flex())
        .batch_size(2);
    loader.build().unwrap().epoch(0).next().unwrap().unwrap()
}

#[test]
fn packed_rows_become_tokens_targets_and_positions() {
    let batch = packed(&DOCUMENTS, 5);
    let values = |tensor: Tensor<2, Int>| Vec::from_iter(tensor.into_data().iter::<i64>());
    assert_eq!(values(batch.tokens), [1, 2, 3, 4, 5, 6, 7, 1, 2, 0]);
    assert_eq!(
        values(batch.targets),
        [2, -100, 4, 5, 6, -100, 1, 2, -100, -100]
    );
    assert_eq!(values(batch.positions), [0, 1, 0, 1, 2, 0, 0, 1, 2, 0]);
    assert_eq!(batch.weight, 6.0);
}

#[test]
fn documents_in_one_row_have_the_loss_that_they_have_apart() {
    let config = LlamaConfig {
        vocab_size: 8,
        hidden_size: 8,
        intermediate_size: 4,
        num_hidden_layers: 1,
        num_attention_heads: 2,
        num_key_value_heads: 1,
        max_position_embeddings: 16,
        rms_norm_eps: 1e-5,
        rope_theta: 100.0,
        tie_word_embeddings: true,
    };
    let wide = nn::Initializer::Uniform {
        min: -1.0,
        max: 1.0,
    };
    let model = Llama::new(&config, &wide, &Device::flex());
    let total = |batch: firebox::PackedBatch| {
        let mean = model.loss(batch.tokens, batch.targets, batch.mask).unwrap();
        mean.into_scalar::<f64>() * batch.weight
    };
    let apart: f64 = DOCUMENTS
        .iter()
        .map(|one| total(packed(&[one], one.len())))
        .sum();
    let together = total(packed(&DOCUMENTS, 12));
    assert!(
        (together - apart).abs() < 1e-4 * apart,
        "{together} and {apart}"
    );
}
