//! Bad input is an error that names its cause, and changes nothing.

use burn::{module::ParamGroup, optim::GradientsParams, prelude::*, tensor::DType};
use firebox_adam::{AdamW, Error, Group, Kernel};

use crate::support::*;

#[test]
fn a_setting_out_of_range_or_nan_is_refused_by_name() {
    let (base, group) = (AdamW::builder, || Group::new(ParamGroup::all()));
    for bad in [-0.1, f64::NAN, f64::INFINITY] {
        let cases = [
            ("beta1", base().betas(bad, 0.9)),
            ("beta2", base().betas(0.9, bad)),
            ("beta1", base().betas(1.0, 0.9)),
            ("beta2", base().group(group().betas(0.9, 1.0))),
            ("epsilon", base().epsilon(bad)),
            ("weight_decay", base().weight_decay(bad)),
            ("weight_decay", base().group(group().weight_decay(bad))),
            ("lr_scale", base().group(group().lr_scale(bad))),
            ("clip_global_norm", base().clip_global_norm(bad)),
            ("clip_global_norm", base().clip_global_norm(0.0)),
            ("loss_scale", base().loss_scale(bad)),
        ];
        for (expected, settings) in cases {
            let error = settings.build().unwrap_err();
            assert!(
                matches!(error, Error::Setting { name, .. } if name == expected),
                "{error}"
            );
        }
    }
}

/// Tries a bad step between two good ones, and checks that it left no trace.
fn refusal(device: &Device, lr: f64, spoil: impl Fn(&Pair, &mut GradientsParams)) -> String {
    let mut adam = adamw();
    let model = Pair::new(device).stepped(&mut adam, 0..1);
    let (before, mut grads) = (model.values(), model.grads(9));
    spoil(&model, &mut grads);
    let refused = adam.step(lr, model, grads).unwrap_err();
    let message = refused.to_string();
    let model = refused.into_model();
    assert_eq!(model.values(), before);
    assert!(model.weight.is_require_grad());
    assert_eq!(
        model.stepped(&mut adam, 1..2).values(),
        Pair::after(2, AdamW::builder(), device)
    );
    message
}

#[test]
fn a_negative_or_nan_rate_hands_the_model_back() {
    for lr in [-1e-3, f64::NAN, f64::INFINITY] {
        assert!(refusal(&Device::flex(), lr, |_, _| {}).contains("learning rate"));
    }
}

#[test]
fn a_gradient_of_the_wrong_shape_hands_the_model_back() {
    for device in devices() {
        let message = refusal(&device, 0.01, |model, grads| {
            grads.register(model.bias.id, patterned(0, [8], &device))
        });
        assert_eq!(
            message,
            "the gradient of `bias` should have shape [7] of f32, but has shape [8] of f32"
        );
        let message = refusal(&device, 0.01, |model, grads| {
            grads.register(model.weight.id, patterned(0, [15, 5], &device))
        });
        assert!(message.contains("`weight`"), "{message}");
    }
}

#[test]
fn a_gradient_of_the_wrong_rank_dtype_or_device_hands_the_model_back() {
    let (flex, other) = (Device::flex(), cpus().remove(1));
    let messages = [
        refusal(&flex, 0.01, |model, grads| {
            grads.register(model.bias.id, patterned(0, [7, 1], &flex))
        }),
        refusal(&flex, 0.01, |model, grads| {
            grads.register(model.bias.id, patterned(0, [7], &flex).cast(DType::F64))
        }),
        refusal(&flex, 0.01, |model, grads| {
            grads.register(model.bias.id, patterned(0, [7], &other))
        }),
    ];
    for (message, cause) in messages.iter().zip(["rank", "f64", "device"]) {
        assert!(
            message.contains("`bias`") && message.contains(cause),
            "{message}"
        );
    }
}

#[test]
fn gradients_that_are_not_finite_are_refused_by_default() {
    for (device, bad) in cpus().iter().zip([f64::NAN, 1e30]) {
        let message = refusal(device, 0.01, |model, grads| {
            *grads = model.scaled_grads(1, bad)
        });
        assert!(message.contains("skip_non_finite"), "{message}");
    }
}

#[test]
fn the_gradients_of_another_model_are_refused() {
    for device in devices() {
        let message = refusal(&device, 0.01, |_, grads| {
            *grads = Pair::new(&device).grads(0)
        });
        assert!(message.contains("no parameter has a gradient"), "{message}");
    }
}

#[test]
fn a_group_that_matches_nothing_or_whose_members_a_later_one_takes_is_refused() {
    let path = ParamGroup::from_path;
    for (groups, unused, members) in [
        ([path("bias"), path("norm.weight")], 1, "norm.weight"),
        ([path("bias"), ParamGroup::all()], 0, "bias"),
    ] {
        let settings =
            (groups.into_iter().map(Group::new)).fold(AdamW::builder(), |s, g| s.group(g));
        let (mut adam, mut model) = (settings.build().unwrap(), Pair::new(&Device::flex()));
        for _ in 0..2 {
            let grads = model.grads(0);
            let error;
            (error, model) = adam.step(0.01, model, grads).unwrap_err().into_parts();
            assert!(matches!(error, Error::UnusedGroup { index, .. } if index == unused));
            let text = error.to_string();
            assert!(
                text.contains(members) && text.contains(r#"["weight", "bias"]"#),
                "{text}"
            );
        }
    }
}

#[test]
fn the_portable_kernel_is_no_mistake_when_it_was_asked_for() {
    let mut adam = AdamW::builder().kernel(Kernel::Portable).build().unwrap();
    Pair::new(&Device::flex()).stepped(&mut adam, 0..1);
    assert_eq!(adam.last_step().unwrap().warnings, []);
}

#[test]
fn a_kernel_that_the_device_lacks_is_refused() {
    let model = Pair::new(&Device::flex());
    let grads = model.grads(0);
    let refused = AdamW::builder()
        .kernel(Kernel::CubeCl)
        .build()
        .unwrap()
        .step(0.01, model, grads)
        .unwrap_err();
    assert!(
        matches!(
            refused.error(),
            Error::Kernel {
                kernel: Kernel::CubeCl,
                ..
            }
        ),
        "{refused}"
    );
}

#[test]
fn named_tensors_survive_a_stray_gradient_and_a_resized_parameter() {
    let device = Device::flex();
    let (mut adam, mut params) = (adamw(), single(patterned(0, [3], &device)));
    let stray = single(patterned(1, [3], &device)).with("typo", patterned(1, [3], &device));
    assert!(
        adam.step_named(0.01, &mut params, stray)
            .unwrap_err()
            .to_string()
            .contains("`typo`")
    );
    assert_eq!(vector(&params, "w"), pattern(0, 3));

    adam.step_named(0.01, &mut params, single(patterned(1, [3], &device)))
        .unwrap();
    params.insert("w", patterned(0, [4], &device));
    let error = adam
        .step_named(0.01, &mut params, single(patterned(1, [4], &device)))
        .unwrap_err();
    assert_eq!(
        error.to_string(),
        "cannot step `w`: it has shape [4] of f32, but its state was made for shape [3] of f32"
    );
    assert_eq!(vector(&params, "w"), pattern(0, 4));
}
