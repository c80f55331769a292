//! The drop-in changes speed and nothing else.

use burn::{
    grad_clipping::GradientClippingConfig,
    module::ParamGroup,
    optim::{AdamConfig, AdamWConfig, ModuleOptimizer, decay::WeightDecayConfig},
    prelude::*,
    tensor::DType,
    train::{InferenceStep, Learner, TrainOutput, TrainStep},
};
use firebox_adam::FusedConfig;

use crate::support::*;

fn stepped(
    mut model: Pair,
    optimizer: &mut ModuleOptimizer,
    steps: std::ops::Range<usize>,
) -> Pair {
    for step in steps {
        let grads = model.grads(step);
        model = optimizer.step(0.01, model, grads);
    }
    model
}

/// Burn's optimizer and ours, from configs that between them move every field off its default.
fn twins() -> Vec<[ModuleOptimizer; 2]> {
    let adamw = [
        AdamWConfig::new(),
        AdamWConfig::new()
            .with_beta_1(0.7)
            .with_beta_2(0.8)
            .with_epsilon(0.1)
            .with_weight_decay(0.3)
            .with_amsgrad(true),
        AdamWConfig::new()
            .with_weight_decay(0.3)
            .with_cautious_weight_decay(true),
        AdamWConfig::new().with_grad_clipping(Some(GradientClippingConfig::Value(0.2))),
    ];
    let adam = [
        AdamConfig::new(),
        AdamConfig::new()
            .with_beta_1(0.7)
            .with_beta_2(0.8)
            .with_epsilon(0.1)
            .with_amsgrad(true)
            .with_weight_decay(Some(WeightDecayConfig::new(0.3)))
            .with_grad_clipping(Some(GradientClippingConfig::Norm(1.0))),
    ];
    let adamw = adamw
        .iter()
        .map(|config| [config.init(), config.init_fused().unwrap()]);
    adamw
        .chain(
            adam.iter()
                .map(|config| [config.init(), config.init_fused().unwrap()]),
        )
        .collect()
}

#[test]
fn every_value_of_burns_config_is_kept() {
    for (config, [mut burns, ours]) in twins().into_iter().enumerate() {
        let expected = stepped(Pair::new(&Device::flex()), &mut burns, 0..20).values();
        for device in devices() {
            let found = stepped(Pair::new(&device), &mut ours.clone(), 0..20).values();
            assert_close(&found, &expected, (config, &device));
        }
    }
}

#[test]
fn it_continues_from_a_checkpoint_of_burns_adam_or_adamw() {
    for [mut burns, ours] in twins() {
        let model = stepped(Pair::new(&Device::flex()), &mut burns, 0..5);
        let checkpoint = burns.into_bytes().unwrap();
        let expected = stepped(model.clone(), &mut burns, 5..10).values();
        for device in devices() {
            let mut ours = ours.clone().from_bytes(checkpoint.clone()).unwrap();
            let model = model.valid().to_device(&device).train();
            assert_close(
                &stepped(model, &mut ours, 5..10).values(),
                &expected,
                &device,
            );
        }
    }
}

#[test]
fn burns_optimizer_continues_from_its_checkpoint() {
    // Burn loads onto its default device, which is wgpu in this build.
    let Some(device) = wgpu() else { return };
    let [burns, mut ours] = twins().remove(1);
    let model = stepped(Pair::new(&device), &mut ours, 0..5);
    let mut burns = burns.from_bytes(ours.into_bytes().unwrap()).unwrap();
    let expected = stepped(model.clone(), &mut ours, 5..7).values();
    assert_close(
        &stepped(model, &mut burns, 5..7).values(),
        &expected,
        &device,
    );
}

#[test]
fn its_own_checkpoint_and_its_clone_resume_bit_for_bit_in_every_dtype() {
    let fused = || AdamWConfig::new().with_amsgrad(true).init_fused().unwrap();
    for dtype in [DType::F64, DType::F32, DType::F16, DType::BF16] {
        for device in devices_with(dtype) {
            let mut unbroken = fused();
            let model = stepped(Pair::of(dtype, &device), &mut unbroken, 0..3);
            let others = [
                fused().from_bytes(unbroken.into_bytes().unwrap()).unwrap(),
                unbroken.clone(),
            ];
            let expected = stepped(model.clone(), &mut unbroken, 3..6).values();
            for mut other in others {
                assert_eq!(
                    stepped(model.clone(), &mut other, 3..6).values(),
                    expected,
                    "{dtype:?} on {device:?}"
                );
            }
        }
    }
}

#[test]
fn burns_half_precision_checkpoint_is_widened() {
    let config = AdamWConfig::new();
    let mut burns = config.init();
    let model = stepped(Pair::of(DType::BF16, &Device::flex()), &mut burns, 0..3);
    let mut ours = config
        .init_fused()
        .unwrap()
        .from_bytes(burns.into_bytes().unwrap())
        .unwrap();
    let found = stepped(model.clone(), &mut ours, 3..4).values();
    assert!(relative_error(&found, &stepped(model, &mut burns, 3..4).values()) <= 1.0 / 128.0);
}

impl TrainStep for Pair {
    type Input = usize;
    type Output = ();

    fn step(&self, step: usize) -> TrainOutput<()> {
        TrainOutput {
            grads: self.grads(step),
            item: (),
        }
    }
}

impl InferenceStep for Pair {
    type Input = ();
    type Output = ();

    fn step(&self, (): ()) {}
}

#[test]
fn under_learner_with_groups_it_matches_burn_and_spares_clones() {
    let (weights, biases) = (
        AdamWConfig::new().with_weight_decay(0.3),
        AdamConfig::new().with_beta_1(0.5),
    );
    let group = || ParamGroup::from_path("bias");
    for device in devices() {
        let optimizers = [
            weights.init().with_group(group(), biases.build(), None),
            weights
                .init_fused()
                .unwrap()
                .with_group(group(), biases.build_fused().unwrap(), None),
        ];
        let [expected, found] = optimizers.map(|optimizer| {
            let start = Pair::new(&device);
            let mut learner = Learner::new(start.clone(), optimizer, 0.01);
            for step in 0..4 {
                learner.lr_step();
                let grads = learner.train_step(step).grads;
                learner.optimizer_step(grads);
            }
            assert_eq!(start.values(), Pair::new(&device).values());
            assert_ne!(learner.model().values(), start.values());
            learner.model().values()
        });
        assert_close(&found, &expected, &device);
    }
}

#[test]
fn a_bad_config_is_refused_by_name() {
    let errors = [
        ("beta1", AdamWConfig::new().with_beta_1(1.0).build_fused()),
        (
            "beta2",
            AdamConfig::new().with_beta_2(f32::NAN).build_fused(),
        ),
        (
            "weight_decay",
            AdamWConfig::new().with_weight_decay(f32::NAN).build_fused(),
        ),
        (
            "weight_decay",
            AdamConfig::new()
                .with_weight_decay(Some(WeightDecayConfig::new(-1.0)))
                .build_fused(),
        ),
        (
            "NaN",
            AdamConfig::new()
                .with_weight_decay(Some(WeightDecayConfig::new(f32::NAN)))
                .build_fused(),
        ),
        (
            "grad_clipping",
            AdamConfig::new()
                .with_grad_clipping(Some(GradientClippingConfig::Norm(-1.0)))
                .build_fused(),
        ),
    ];
    for (name, result) in errors {
        let message = result.unwrap_err().to_string();
        assert!(message.contains(name), "{message}");
    }
}
