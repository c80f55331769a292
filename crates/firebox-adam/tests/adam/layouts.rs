//! Views, odd sizes and shared buffers.

use burn::{prelude::*, tensor::DType};
use firebox_adam::{AdamW, NamedTensors};

use crate::support::*;

/// Two steps of AdamW at PyTorch's defaults and a rate of 0.01, as the paper writes it.
fn reference(weights: &[f64], grads: [&[f64]; 2]) -> Vec<f64> {
    let element = |(i, &start): (usize, &f64)| {
        let (mut weight, mut m, mut v) = (start, 0.0, 0.0);
        for (t, grad) in (1..).zip(grads) {
            m = 0.9 * m + 0.1 * grad[i];
            v = 0.999 * v + 0.001 * grad[i] * grad[i];
            let (m_hat, v_hat) = (m / (1.0 - 0.9_f64.powi(t)), v / (1.0 - 0.999_f64.powi(t)));
            weight -= 0.01 * (m_hat / (v_hat.sqrt() + 1e-8) + 0.01 * weight);
        }
        weight
    };
    weights.iter().enumerate().map(element).collect()
}

type View = fn(usize, &Device) -> Tensor<2>;

const VIEWS: [(&str, View); 7] = [
    ("plain", |salt, device| patterned(salt, [4, 6], device)),
    ("transposed", |salt, device| {
        patterned(salt, [6, 4], device).transpose()
    }),
    ("later rows", |salt, device| {
        patterned(salt, [7, 6], device).slice(s![2..6, ..])
    }),
    ("first rows", |salt, device| {
        patterned(salt, [7, 6], device).slice(s![..4, ..])
    }),
    ("columns", |salt, device| {
        patterned(salt, [4, 9], device).slice(s![.., 1..7])
    }),
    ("broadcast", |salt, device| {
        patterned(salt, [1, 6], device).expand([4, 6])
    }),
    ("flipped", |salt, device| {
        patterned(salt, [4, 6], device).flip([0])
    }),
];

#[test]
fn transposed_sliced_and_broadcast_tensors_update_like_plain_ones() {
    for device in devices() {
        for (param_name, param) in VIEWS {
            for (grad_name, grad) in VIEWS {
                let mut adam = AdamW::builder().skip_non_finite(true).build().unwrap();
                let mut params = single(param(0, &device));
                for salt in [1, 2] {
                    adam.step_named(0.01, &mut params, single(grad(salt, &device)))
                        .unwrap();
                }
                let grads = [1, 2].map(|salt| values(grad(salt, &device)));
                let expected = reference(&values(param(0, &device)), [&grads[0], &grads[1]]);
                assert_close(
                    &values(params.get::<2>("w").unwrap()),
                    &expected,
                    (param_name, grad_name, &device),
                );
            }
        }
    }
}

fn check_sizes(sizes: &[usize]) {
    for device in devices() {
        let tensors = |salt| {
            let named = sizes.iter().enumerate();
            named.fold(NamedTensors::new(), |all, (i, &len)| {
                all.with(i.to_string(), patterned(salt + i, [len], &device))
            })
        };
        let mut adam = AdamW::builder().skip_non_finite(true).build().unwrap();
        let mut params = tensors(0);
        for salt in [100, 200] {
            adam.step_named(0.01, &mut params, tensors(salt)).unwrap();
        }
        for (i, &len) in sizes.iter().enumerate() {
            let found = params.get::<1>(&i.to_string()).unwrap();
            assert_eq!(found.dims(), [len]);
            if len > 0 {
                let expected = reference(
                    &pattern(i, len),
                    [&pattern(100 + i, len), &pattern(200 + i, len)],
                );
                assert_close(&values(found), &expected, (len, &device));
            }
        }
    }
}

#[test]
fn sizes_1_1_0_1_0_in_one_model_each_get_their_own_gradient() {
    check_sizes(&[1, 1, 0, 1, 0]);
}

#[test]
fn lengths_that_leave_a_vector_tail_are_updated_to_the_end() {
    check_sizes(&[
        2, 3, 4, 7, 8, 9, 15, 16, 17, 31, 33, 63, 64, 65, 127, 1023, 1025,
    ]);
}

#[test]
fn whoever_else_holds_a_parameter_or_a_gradient_sees_no_change() {
    for dtype in [DType::F32, DType::F16] {
        for device in devices_with(dtype) {
            let make = |salt| single(tensor(pattern(salt, 36), [36], dtype, &device));
            let run = |hold_param: bool, hold_grad: bool| {
                let (mut params, grads) = (make(0), make(1));
                let held = [
                    hold_param.then(|| params.clone()),
                    hold_grad.then(|| grads.clone()),
                ];
                adamw().step_named(0.01, &mut params, grads).unwrap();
                let result = vector(&params, "w");
                for (salt, held) in held.iter().enumerate() {
                    assert!(
                        held.as_ref()
                            .is_none_or(|held| vector(held, "w") == pattern(salt, 36)),
                        "{device:?}"
                    );
                }
                result
            };
            let in_place = run(false, false);
            assert_ne!(in_place, pattern(0, 36));
            assert_eq!(
                [run(true, false), run(false, true), run(true, true)],
                [(); 3].map(|()| in_place.clone())
            );
        }
    }
}

#[test]
fn one_buffer_may_be_a_parameter_and_several_gradients() {
    for device in devices() {
        let shared = patterned(0, [8], &device);
        let both = || {
            NamedTensors::new()
                .with("a", shared.clone())
                .with("b", shared.clone())
        };
        let (mut adam, mut params) = (adamw(), both());
        for _ in 0..2 {
            adam.step_named(0.01, &mut params, both()).unwrap();
        }
        let start = pattern(0, 8);
        for name in ["a", "b"] {
            assert_close(
                &vector(&params, name),
                &reference(&start, [&start, &start]),
                &device,
            );
        }
    }
}
