//! One macro makes a struct serve the cache and the step.

use firebox::burn::nn::{Initializer, Linear, LinearConfig};
use firebox::prelude::*;

/// Only a cache's input: it has text, and is not even `Clone`.
struct Texts {
    rows: Tensor<2>,
    names: Vec<String>,
}
impl_tensors!(Texts { rows, names });

#[derive(Clone)]
struct Encoded {
    pooled: Tensor<2>,
    states: Padded<2>,
}
impl_tensors!(Encoded { pooled, states });

/// Only a step's batch: it has a number and an option.
#[derive(Clone)]
struct Weighted {
    encoded: Encoded,
    weight: f32,
    bias: Option<Tensor<1>>,
}
impl_tensors!(Weighted {
    encoded,
    weight,
    bias
});

fn ones(device: &Device) -> Linear {
    let layer = LinearConfig::new(2, 1).with_bias(false);
    layer.with_initializer(Initializer::Ones).init(device)
}

#[test]
fn structs_go_through_the_cache_and_into_the_step() {
    let device = Device::flex().autodiff();
    let folder = tempfile::tempdir().unwrap();
    let encode = |_: &Linear, Texts { rows, names }| Encoded {
        pooled: rows.clone() * 2.0,
        states: Padded::new(rows, names.iter().map(String::len).collect()),
    };
    let cached = Cached::open(folder.path(), "structs", ones(&device), encode).unwrap();
    let texts = |rows: Tensor<2>, names: &[&str]| Texts {
        rows,
        names: names.iter().map(|&name| name.into()).collect(),
    };
    let rows = Tensor::<2>::from_floats([[1.0, 2.0], [3.0, 4.0]], &device);
    let first = texts(rows.clone().slice_dim(0, 0..1), &["a"]);
    cached.forward_batch(&["a"], first).unwrap();
    // One hit and one miss, so the input is cut and the output put together.
    let encoded = (cached.forward_batch(&["a", "bb"], texts(rows, &["a", "bb"]))).unwrap();
    assert_eq!(encoded.states.lengths, [1, 2]);

    let loss = |model: &Linear, batch: Weighted| {
        let Encoded { pooled, states } = batch.encoded;
        let sum = model.forward(pooled).sum() + states.values.sum() + batch.bias.unwrap();
        sum * batch.weight
    };
    let mut step = Step::new(ones(&device), AdamW::builder().build().unwrap(), loss);
    let batch = Weighted {
        encoded,
        weight: 0.5,
        bias: Some(Tensor::ones([1], &device)),
    };
    let loss: f32 = step.run(0.1, batch).unwrap().into_scalar();
    assert_eq!(loss, 0.5 * (20.0 + 8.0 + 1.0));
}
