//! What a step must keep about a Burn module.

use burn::{
    lr_scheduler::module_lr_scheduler::ModuleLrSchedulerConfig,
    module::{Param, ParamGroup},
    nn::{BatchNorm, BatchNormConfig},
    optim::GradientsParams,
    prelude::*,
};
use firebox_adam::{AdamW, Error, Kernel};

use crate::support::*;

#[test]
fn a_clone_taken_before_a_step_is_unchanged_by_it() {
    for device in devices() {
        let mut adam = adamw();
        let model = Pair::new(&device).stepped(&mut adam, 0..1);
        let (before, clone) = (model.values(), model.clone());
        let model = model.stepped(&mut adam, 1..3);
        assert_eq!(model.values(), Pair::after(3, AdamW::builder(), &device));
        assert_eq!(clone.values(), before, "{device:?}");
    }
}

#[test]
fn frozen_parameters_stay() {
    for device in devices() {
        let mut model = Pair::new(&device);
        model.bias = model.bias.set_require_grad(false);
        let mut adam = adamw();
        let model = model.stepped(&mut adam, 0..2);
        assert_eq!(values(model.bias.val()), pattern(1, 7));
        assert_ne!(values(model.weight.val()), pattern(0, 75));
        assert!(model.weight.is_require_grad() && !model.bias.is_require_grad());
        assert_eq!((adam.steps("weight"), adam.steps("bias")), (2, 0));
    }
}

#[derive(Module, Debug)]
struct Tied {
    input: Param<Tensor<1>>,
    output: Param<Tensor<1>>,
}

impl Tied {
    fn new(device: &Device) -> Self {
        let input = Param::from_tensor(patterned(0, [6], &device.clone().autodiff()));
        Self {
            output: input.clone(),
            input,
        }
    }

    fn loss(&self) -> Tensor<1> {
        (self.input.val().square() - self.output.val() * 0.3).sum()
    }
}

#[test]
fn tied_weights_stay_tied_and_take_one_step_with_the_summed_gradient() {
    for device in devices() {
        let (mut adam, mut untied) = (adamw(), single(patterned(0, [6], &device)));
        for _ in 0..3 {
            let grad = untied.get::<1>("w").unwrap() * 2.0 - 0.3;
            adam.step_named(0.1, &mut untied, single(grad)).unwrap();
        }
        // `valid` and `train` give each use an autodiff node, and so a gradient, of its own.
        for mut model in [Tied::new(&device), Tied::new(&device).valid().train()] {
            let mut adam = adamw();
            for _ in 0..3 {
                let grads = model.loss().backward();
                model = adam.step(0.1, model, grads).unwrap();
            }
            assert_eq!(
                (adam.last_step().unwrap().updated, adam.state_bytes()),
                (1, 6 * 8)
            );
            assert_eq!(values(model.input.val()), values(model.output.val()));
            assert_close(&values(model.output.val()), &vector(&untied, "w"), &device);
        }
    }
}

#[test]
fn a_tied_weight_follows_a_gradient_of_its_later_use_alone() {
    let model = Tied::new(&Device::flex()).valid().train();
    let grads = model.output.val().sum().backward();
    let model = adamw().step(0.1, model, grads).unwrap();
    assert_ne!(values(model.input.val()), pattern(0, 6));
    assert_eq!(values(model.input.val()), values(model.output.val()));
}

#[test]
fn backward_results_and_gradients_params_give_the_same_step() {
    for device in devices() {
        let [direct, converted] = [false, true].map(|convert| {
            let (mut adam, mut model) = (adamw(), Pair::new(&device));
            for _ in 0..2 {
                let mut grads =
                    (model.weight.val().square().sum() + model.bias.val().sum()).backward();
                model = if convert {
                    let grads = GradientsParams::from_grads(grads, &model);
                    adam.step(0.01, model, grads).unwrap()
                } else {
                    adam.step(0.01, model, &mut grads).unwrap()
                };
            }
            assert_eq!(adam.steps("bias"), 2);
            model.values()
        });
        assert_eq!(direct, converted);
    }
}

#[test]
fn running_statistics_pass_through_a_step() {
    let device = Device::flex().autodiff();
    let norm: BatchNorm = BatchNormConfig::new(3).init(&device);
    let grads = norm
        .forward(patterned(0, [4, 3, 2], &device))
        .square()
        .sum()
        .backward();
    let mean = values(norm.running_mean.value_sync());
    let mut adam = adamw();
    let norm = adam.step(0.1, norm, grads).unwrap();
    assert_eq!(values(norm.running_mean.value_sync()), mean);
    assert_eq!(adam.last_step().unwrap().updated, 2);
}

#[test]
fn ids_and_the_checkpointing_strategy_survive_a_step() {
    let device = Device::flex().autodiff().gradient_checkpointing();
    let model = Param::from_tensor(patterned(0, [3], &device));
    let (id, strategy) = (model.id, model.gradient_checkpointing_strategy());
    let grads = model.val().sum().backward();
    let model = adamw().step(0.1, model, grads).unwrap();
    assert_eq!(
        (model.id, model.gradient_checkpointing_strategy()),
        (id, strategy)
    );
    assert!(model.valid().train().is_require_grad());
}

#[test]
fn a_scheduler_may_give_a_group_its_own_rate() {
    let config =
        ModuleLrSchedulerConfig::new(0.01.into()).with_group(ParamGroup::from_path("bias"), 0.0);
    let model = Pair::new(&Device::flex());
    let grads = model.grads(0);
    let model = adamw()
        .step(config.init().unwrap().step(), model, grads)
        .unwrap();
    assert_eq!(values(model.bias.val()), pattern(1, 7));
    assert_ne!(values(model.weight.val()), pattern(0, 75));
}

#[test]
fn the_state_follows_a_model_from_backend_to_backend() {
    let (mut adam, mut model) = (adamw(), Pair::new(&Device::flex()));
    let tour: Vec<_> = devices().into_iter().chain(cpus()).collect();
    for (step, device) in tour.iter().enumerate() {
        model = model
            .valid()
            .to_device(device)
            .train()
            .stepped(&mut adam, step..step + 1);
        assert_eq!(
            adam.last_step().unwrap().kernels,
            [Kernel::for_device(device)]
        );
        assert_ne!(Kernel::for_device(device), Kernel::Portable);
    }
    assert_close(
        &model.values(),
        &Pair::after(tour.len(), AdamW::builder(), &Device::flex()),
        "tour",
    );
}

#[test]
fn a_second_model_does_not_get_the_first_ones_moments() {
    let mut adam = adamw();
    Pair::new(&Device::flex()).stepped(&mut adam, 0..1);
    let other = Pair::new(&Device::flex());
    let grads = other.grads(0);
    let refused = adam.step(0.01, other, grads).unwrap_err();
    assert!(
        matches!(refused.error(), Error::Parameter { parameter, .. } if parameter == "weight"),
        "{refused}"
    );
}
