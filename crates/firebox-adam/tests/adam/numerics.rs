use burn::{prelude::*, tensor::DType};
use firebox_adam::{AdamW, Error, Kernel, NamedTensors};

use crate::support::*;

/// With `beta1` 0, the first moment is the gradient as the kernel saw it.
fn clipping_to_1() -> AdamW {
    AdamW::builder()
        .betas(0.0, 0.999)
        .clip_global_norm(1.0)
        .build()
        .unwrap()
}

#[test]
fn an_f16_parameter_with_zero_gradient_stays_finite() {
    for device in devices_with(DType::F16) {
        for kernel in Kernel::available(&device) {
            let half = |values: [f64; 3]| single(tensor(values.to_vec(), [3], DType::F16, &device));
            let mut adam = AdamW::builder()
                .weight_decay(0.0)
                .kernel(kernel)
                .build()
                .unwrap();
            let mut params = half([1.0, 0.0, -2.0]);
            for _ in 0..3 {
                adam.step_named(1e-3, &mut params, half([0.0; 3])).unwrap();
            }
            assert_eq!(vector(&params, "w"), [1.0, 0.0, -2.0], "{kernel}");
        }
    }
}

#[test]
fn an_f16_gradient_of_300_clips_to_norm_1() {
    for device in devices_with(DType::F16) {
        let half = |value| single(tensor(vec![value], [1], DType::F16, &device));
        let mut adam = clipping_to_1();
        adam.step_named(1e-3, &mut half(0.0), half(300.0)).unwrap();
        assert_eq!(
            adam.wait_for_step().unwrap().unwrap().grad_norm,
            Some(300.0)
        );
        assert_close(&saved_plane(&adam, "w:exp_avg"), &[1.0], &device);
    }
}

#[test]
fn gradients_3_and_4_in_two_tensors_clip_to_three_and_four_fifths() {
    for device in devices() {
        let one = |value| tensor(vec![value], [1], DType::F32, &device);
        let two = |a, b| NamedTensors::new().with("a", one(a)).with("b", one(b));
        let mut adam = clipping_to_1();
        adam.step_named(1e-3, &mut two(0.0, 0.0), two(3.0, 4.0))
            .unwrap();
        assert_eq!(adam.wait_for_step().unwrap().unwrap().grad_norm, Some(5.0));
        let clipped = [
            saved_plane(&adam, "a:exp_avg"),
            saved_plane(&adam, "b:exp_avg"),
        ]
        .concat();
        assert_close(&clipped, &[0.6, 0.8], &device);
    }
}

#[test]
fn the_norm_of_a_long_tensor_counts_every_element() {
    let len = 20_011;
    let expected = pattern(1, len)
        .iter()
        .map(|value| value * value)
        .sum::<f64>()
        .sqrt();
    for dtype in [DType::F32, DType::F16] {
        for device in devices_with(dtype) {
            let long = |salt| single(tensor(pattern(salt, len), [len], dtype, &device));
            let mut adam = clipping_to_1();
            adam.step_named(1e-3, &mut long(0), long(1)).unwrap();
            assert_close(
                &[adam.wait_for_step().unwrap().unwrap().grad_norm.unwrap()],
                &[expected],
                &device,
            );
        }
    }
}

#[test]
fn a_skipped_step_is_reported_and_touches_nothing() {
    for device in devices() {
        for bad in [f64::NAN, f64::NEG_INFINITY] {
            let mut adam = AdamW::builder().skip_non_finite(true).build().unwrap();
            let model = Pair::new(&device).stepped(&mut adam, 0..2);
            assert!(!adam.last_step().unwrap().skipped);
            let before = (model.values(), saved_plane(&adam, "weight:exp_avg"));

            let mut grads = model.grads(2);
            grads.register(
                model.bias.id,
                tensor(
                    [vec![1.0; 6], vec![bad]].concat(),
                    Pair::BIAS,
                    DType::F32,
                    &device,
                ),
            );
            let model = adam.step(0.01, model, grads).unwrap();

            let report = adam.wait_for_step().unwrap().unwrap();
            assert!(report.skipped && report.updated == 0, "{report:?}");
            assert_eq!(
                (model.values(), saved_plane(&adam, "weight:exp_avg")),
                before
            );
            assert_eq!(adam.steps("weight"), 2);
        }
    }
}

#[test]
fn clipping_refuses_a_norm_that_is_not_finite() {
    let model = Pair::new(&Device::flex());
    let (before, grads) = (model.values(), model.scaled_grads(0, f64::NAN));
    let (error, model) = clipping_to_1()
        .step(0.01, model, grads)
        .unwrap_err()
        .into_parts();
    assert!(matches!(error, Error::NonFiniteNorm { .. }), "{error}");
    assert_eq!(model.values(), before);
}

#[test]
fn a_changed_loss_scale_holds_from_the_next_step() {
    let device = Device::flex();
    let mut adam = AdamW::builder()
        .betas(0.0, 0.999)
        .loss_scale(2.0)
        .build()
        .unwrap();
    let mut params = single(Tensor::<1>::zeros([1], &device));
    adam.set_loss_scale(8.0).unwrap();
    assert!(adam.set_loss_scale(0.0).is_err());
    adam.step_named(0.01, &mut params, single(Tensor::<1>::ones([1], &device)))
        .unwrap();
    assert_eq!(saved_plane(&adam, "w:exp_avg"), [0.125]);
}

#[test]
fn master_weights_follow_a_parameter_that_the_user_changed() {
    for device in devices_with(DType::F16) {
        for kernel in Kernel::available(&device) {
            let half = |value| single(tensor(vec![value], [1], DType::F16, &device));
            let mut adam = AdamW::builder()
                .weight_decay(0.0)
                .kernel(kernel)
                .build()
                .unwrap();
            adam.step_named(0.125, &mut half(1.0), half(1.0)).unwrap();
            let mut replaced = half(4.0);
            adam.step_named(0.125, &mut replaced, half(1.0)).unwrap();
            assert_close(&saved_plane(&adam, "w:master"), &[3.875], kernel);
        }
    }
}

#[test]
fn moments_decay_to_zero_without_turning_subnormal() {
    let device = Device::flex();
    let mut adam = AdamW::builder().betas(0.6, 0.6).build().unwrap();
    let mut params = single(patterned(0, [3], &device));
    adam.step_named(1e-3, &mut params, single(Tensor::<1>::ones([3], &device)))
        .unwrap();
    for _ in 0..250 {
        adam.step_named(1e-3, &mut params, single(Tensor::<1>::zeros([3], &device)))
            .unwrap();
    }
    assert_eq!(
        [
            saved_plane(&adam, "w:exp_avg"),
            saved_plane(&adam, "w:exp_avg_sq")
        ],
        [[0.0; 3]; 2]
    );
}

#[test]
fn the_bits_depend_on_neither_thread_count_nor_vector_width() {
    let device = Device::flex();
    let tensors = |salt| {
        let half = tensor(pattern(salt, 70_001), [70_001], DType::F16, &device);
        NamedTensors::new()
            .with("a", patterned(salt, [130_003], &device))
            .with("b", half)
    };
    let (start, grads) = (tensors(0), tensors(1));
    let run = |threads, kernel| {
        let mut adam = AdamW::builder()
            .clip_global_norm(1.0)
            .bf16_moments(true)
            .kernel(kernel)
            .build()
            .unwrap();
        let mut params = start.clone();
        let pool = rayon::ThreadPoolBuilder::new()
            .num_threads(threads)
            .build()
            .unwrap();
        pool.install(|| (0..2).try_for_each(|_| adam.step_named(0.01, &mut params, grads.clone())))
            .unwrap();
        let bytes = ["a", "b"].map(|name| {
            params
                .get::<1>(name)
                .unwrap()
                .into_data()
                .as_bytes()
                .to_vec()
        });
        (bytes, adam.last_step().unwrap().grad_norm)
    };
    let expected = run(1, Kernel::Baseline);
    let kernels = Kernel::available(&device)
        .into_iter()
        .filter(|&kernel| kernel != Kernel::Portable);
    for (threads, kernel) in [3, 2, 2].into_iter().zip(kernels) {
        assert!(
            run(threads, kernel) == expected,
            "{kernel} on {threads} threads"
        );
    }
}
