use burn::nn::{DropoutConfig, LayerNormConfig, RmsNormConfig};
use burn::prelude::*;
use firebox_nn::prelude::*;

use crate::support::{agree, assert_close, turn, values};

macro_rules! norm_agrees {
    ($test:ident, |$run:ident, $width:ident| $config:expr) => {
        #[test]
        fn $test() {
            agree(30, |$run| {
                let $width = $run.pick(&[5, 16, 37, 100]);
                let shape = [$run.size(1..=3), $run.pick(&[1, 4, 70]), $width];
                let config = $config.with_epsilon($run.pick(&[1e-12, 1e-5, 0.123_456_789]));
                let norm = $run.module(config.init(&$run.device));
                // Rows that are not constant, whatever is broadcast.
                let x = $run.input(shape) + $run.constant(shape);
                let rows = $run.pick(&[1, shape[1], shape[1]]);
                let residual = $run
                    .chance(0.7)
                    .then(|| $run.input([shape[0], rows, $width]));
                let (dropout, is_burn) = (DropoutConfig::new($run.dropout()).init(), $run.is_burn);
                $run.results(|| match residual {
                    Some(residual) if is_burn => norm.forward(x + residual),
                    Some(residual) => norm.fused_add(x, Some(&dropout), residual),
                    None if is_burn => norm.forward(x),
                    None => norm.fused(x),
                })
            });
        }
    };
}

norm_agrees!(layer_norm_agrees, |run, width| LayerNormConfig::new(width)
    .with_bias(run.chance(0.7)));
norm_agrees!(rms_norm_agrees, |run, width| RmsNormConfig::new(width));

#[test]
fn a_large_mean_costs_no_precision() {
    let _turn = turn();
    let device = Device::flex().autodiff();
    let x = Tensor::<2>::from_floats([[9_999.0, 10_001.0, 9_999.0, 10_001.0]], &device);
    let expected = [-1.0, 1.0, -1.0, 1.0];
    let layer = LayerNormConfig::new(4).init(&device).fused(x.clone());
    assert_close(&values(&layer), &expected, "layer norm");
    let batch = nn::BatchNormConfig::new(8)
        .init(&device)
        .fused(x.transpose().repeat_dim(1, 8));
    assert_close(&values(&batch.narrow(1, 0, 1)), &expected, "batch norm");
}
