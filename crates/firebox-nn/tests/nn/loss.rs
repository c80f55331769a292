use burn::nn::loss::{CrossEntropyLoss, CrossEntropyLossConfig};
use burn::nn::{EmbeddingConfig, LinearConfig};
use burn::prelude::*;
use burn::tensor::DType;
use firebox_nn::prelude::*;
use firebox_nn::{Error, IGNORED, Projection};

use crate::support::{Run, agree, cpus, turn, values, wgpu};

/// A loss and its labels. Burn gets its padding token, 0, where we get -100.
fn loss_and_labels(
    run: &mut Run,
    rows: usize,
    classes: usize,
) -> (CrossEntropyLoss, Tensor<1, Int>) {
    let (ignores, by_token) = (run.chance(0.6), run.chance(0.3) || run.is_burn);
    let mut loss = CrossEntropyLossConfig::new()
        .with_smoothing(run.pick(&[None, Some(0.25)]))
        .with_pad_tokens((ignores && by_token).then(|| vec![0]))
        .init(&run.device);
    loss.weights = run.chance(0.5).then(|| run.constant([classes]) + 1.5);
    let labels = (0..rows).map(|row| match ignores && row > 0 && run.chance(0.4) {
        true if by_token => 0,
        true => IGNORED,
        false => run.size(usize::from(ignores)..=classes - 1) as i64,
    });
    (
        loss,
        Tensor::from_data(&*labels.collect::<Vec<_>>(), &run.device),
    )
}

#[test]
fn cross_entropy_agrees() {
    agree(40, |run| {
        let (batch, len, classes) = (
            run.size(1..=3),
            run.size(1..=9),
            run.pick(&[2, 10, 16, 37, 700]),
        );
        let (loss, labels) = loss_and_labels(run, batch * len, classes);
        let (logits, is_burn) = (run.input([batch, len, classes]) * 40.0, run.is_burn);
        run.results(|| match is_burn {
            true => loss.forward(logits.flatten(0, 1), labels),
            false => loss.fused(logits, labels.reshape([batch, len])).unwrap(),
        })
    });
}

#[test]
fn cross_entropy_of_probabilities_agrees() {
    agree(4, |run| {
        let (mut loss, labels) = loss_and_labels(run, 5, 4);
        loss.logits = false;
        let (chances, is_burn) = (run.input([5, 4]) * 0.4 + 0.5, run.is_burn);
        run.results(|| {
            if is_burn {
                loss.forward(chances, labels)
            } else {
                loss.fused(chances, labels).unwrap()
            }
        })
    });
}

#[test]
fn the_loss_of_a_projection_agrees_in_any_chunks() {
    agree(48, |run| {
        let (rows, width, classes) = (run.size(1..=14), run.size(1..=20), run.pick(&[3, 18, 70]));
        let ((loss, labels), x) = (
            loss_and_labels(run, rows, classes),
            run.input([rows, width]),
        );
        let (projection, logits) = if run.chance(0.4) {
            let tied = run.adapted(EmbeddingConfig::new(classes, width).init(&run.device));
            (
                Projection::from(&tied),
                x.clone().matmul(tied.weight.val().transpose()),
            )
        } else {
            let config = LinearConfig::new(width, classes).with_bias(run.chance(0.5));
            let head = run.adapted(config.init(&run.device));
            (Projection::from(&head), head.forward(x.clone()))
        };
        let (projection, is_burn) = (
            projection.rows_at_once(run.pick(&[1, 4, 4, 100])),
            run.is_burn,
        );
        run.results(|| match is_burn {
            true => loss.forward(logits, labels),
            false => loss.fused_projection(projection, x, labels).unwrap(),
        })
    });
}

#[test]
fn a_label_out_of_range_is_an_error_that_names_it() {
    let _turn = turn();
    for (device, dtype) in cpus().into_iter().zip([DType::F32, DType::F64]) {
        let (x, head) = (
            Tensor::<2>::ones([2, 3], (&device, dtype)),
            LinearConfig::new(3, 3).init(&device),
        );
        for label in [3, -1] {
            let labels = Tensor::<1, Int>::from_data([0, label], &device);
            let expected = Error::Label {
                row: 1,
                label,
                classes: 3,
            };
            let loss = CrossEntropyLossConfig::new().init(&device);
            assert_eq!(
                cross_entropy(x.clone(), labels.clone()).unwrap_err(),
                expected
            );
            assert_eq!(
                loss.fused_projection(&head, x.clone(), labels).unwrap_err(),
                expected
            );
            assert!(expected.to_string().starts_with(&format!(
                "row 1 has the label {label}, but there are 3 classes"
            )));
        }
    }
}

#[test]
fn on_a_gpu_a_label_out_of_range_gives_nan() {
    let Some(device) = wgpu().map(Device::autodiff) else {
        return;
    };
    let logits = Tensor::<2>::ones([2, 3], &device).require_grad();
    let loss = cross_entropy(logits.clone(), Tensor::<1, Int>::from_data([0, 3], &device)).unwrap();
    assert!(values(&loss)[0].is_nan());
    assert!(
        values(&logits.grad(&loss.backward()).unwrap())
            .iter()
            .any(|slope| slope.is_nan())
    );
}

#[test]
fn a_batch_without_labels_has_no_loss_and_no_gradient() {
    let _turn = turn();
    for device in cpus().into_iter().chain(wgpu()).map(Device::autodiff) {
        let (x, head) = (
            Tensor::<2>::ones([2, 3], &device),
            LinearConfig::new(3, 2000).init(&device),
        );
        let labels = Tensor::<1, Int>::from_data([IGNORED; 2], &device);
        let loss = CrossEntropyLossConfig::new().init(&device);
        for loss in [
            loss.fused(head.fused(x.clone()), labels.clone()),
            loss.fused_projection(&head, x, labels),
        ] {
            let loss = loss.unwrap();
            assert_eq!(values(&loss), [0.0]);
            assert!(
                values(&head.weight.grad(&loss.backward()).unwrap())
                    .iter()
                    .all(|&slope| slope == 0.0)
            );
        }
    }
}

#[test]
fn a_class_that_is_ruled_out_by_minus_infinity_costs_nothing() {
    let device = Device::flex().autodiff();
    let logits = Tensor::<2>::from_floats([[0.0, f32::NEG_INFINITY, 0.0]], &device).require_grad();
    let loss = cross_entropy(logits.clone(), Tensor::<1, Int>::from_data([2], &device)).unwrap();
    assert_eq!(values(&loss), [f64::from(2f32.ln())]);
    assert_eq!(
        values(&logits.grad(&loss.backward()).unwrap()),
        [0.5, 0.0, -0.5]
    );
}
