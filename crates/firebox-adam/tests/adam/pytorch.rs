//! The cases of `fixtures/make_pytorch.py`, on every kernel of every backend that has the dtype.

use burn::{
    lr_scheduler::exponential::ExponentialLrSchedulerConfig, module::ParamGroup,
    optim::GradientsParams, prelude::*, tensor::DType,
};
use firebox_adam::{AdamW, AdamWBuilder, Decay, Group, Kernel};

use crate::support::*;

const STEPS: usize = 200;

struct Case {
    name: &'static str,
    settings: AdamWBuilder,
    dtype: DType,
    gamma: f64,
    grads: fn(&Pair, usize) -> GradientsParams,
}

fn case(name: &'static str, settings: AdamWBuilder) -> Case {
    Case {
        name,
        settings,
        dtype: DType::F32,
        gamma: 1.0,
        grads: Pair::grads,
    }
}

impl Case {
    fn check(self) {
        let file = std::fs::read(fixture("pytorch.safetensors")).unwrap();
        for device in devices_with(self.dtype) {
            for kernel in Kernel::available(&device) {
                // The portable kernel is the same code everywhere, and slow on a software adapter.
                if kernel == Kernel::Portable && Kernel::for_device(&device) == Kernel::CubeCl {
                    continue;
                }
                for (param, found) in ["weight", "bias"]
                    .into_iter()
                    .zip(self.run(&device, kernel))
                {
                    let expected = stored_values(&file, &format!("{}.{param}", self.name));
                    assert_close(&found, &expected, (param, &device, kernel));
                    if self.dtype == DType::F64 {
                        assert!(
                            relative_error(&found, &expected) < 1e-7,
                            "{kernel} did not compute in f64"
                        );
                    }
                }
            }
        }
    }

    fn run(&self, device: &Device, kernel: Kernel) -> [Vec<f64>; 2] {
        let mut adam = self.settings.clone().kernel(kernel).build().unwrap();
        let mut scheduler = ExponentialLrSchedulerConfig::new(0.01, self.gamma)
            .init()
            .unwrap();
        let mut model = Pair::of(self.dtype, device);
        for step in 0..STEPS {
            let grads = (self.grads)(&model, step);
            model = adam.step(scheduler.step(), model, grads).unwrap();
        }
        assert_eq!(adam.last_step().unwrap().kernels, [kernel]);
        assert_eq!(model.weight.dtype(), self.dtype);
        let weights = [values(model.weight.val()), values(model.bias.val())];
        if self.dtype.size() > 2 {
            return weights;
        }
        let masters = [
            saved_plane(&adam, "weight:master"),
            saved_plane(&adam, "bias:master"),
        ];
        assert!(relative_error(&weights.concat(), &masters.concat()) < 1.0 / 128.0);
        masters
    }
}

#[test]
fn the_defaults_agree_with_pytorch() {
    case("defaults", AdamW::builder()).check();
}

#[test]
fn plain_adam_with_other_betas_agrees_with_pytorch() {
    case(
        "no_decay",
        AdamW::builder()
            .weight_decay(0.0)
            .betas(0.8, 0.95)
            .epsilon(1e-3),
    )
    .check();
}

#[test]
fn l2_decay_agrees_with_pytorch() {
    case("l2", AdamW::builder().weight_decay(0.1).decay(Decay::L2)).check();
}

#[test]
fn cautious_decay_agrees_with_pytorch() {
    case(
        "cautious",
        AdamW::builder().weight_decay(0.1).decay(Decay::Cautious),
    )
    .check();
}

#[test]
fn amsgrad_agrees_with_pytorch() {
    case("amsgrad", AdamW::builder().amsgrad(true).betas(0.9, 0.9)).check();
}

#[test]
fn groups_agree_with_pytorch() {
    let biases = || Group::new(ParamGroup::from_predicate("bias"));
    let winner = biases()
        .weight_decay(0.0)
        .lr_scale(0.5)
        .betas(0.5, 0.9)
        .epsilon(0.01);
    case(
        "groups",
        AdamW::builder()
            .weight_decay(9.0)
            .group(Group::new(ParamGroup::all()).weight_decay(0.1))
            .group(winner),
    )
    .check();
}

#[test]
fn burns_scheduler_agrees_with_pytorchs() {
    Case {
        gamma: 0.98,
        ..case("schedule", AdamW::builder())
    }
    .check();
}

// A large epsilon makes the update depend on the gradients' scale, which Adam otherwise hides.
#[test]
fn clipping_by_global_norm_agrees_with_pytorch() {
    case("clip", AdamW::builder().clip_global_norm(5.0).epsilon(0.1)).check();
}

#[test]
fn unscaling_before_clipping_agrees_with_pytorch() {
    let settings = AdamW::builder()
        .loss_scale(1024.0)
        .clip_global_norm(5.0)
        .epsilon(0.1);
    Case {
        grads: |model, step| model.scaled_grads(step, 1024.0),
        ..case("loss_scale", settings)
    }
    .check();
}

#[test]
fn skipping_agrees_with_leaving_pytorchs_step_out() {
    let grads = |model: &Pair, step| {
        model.scaled_grads(step, if step % 7 == 6 { f64::INFINITY } else { 1.0 })
    };
    Case {
        grads,
        ..case("skip", AdamW::builder().skip_non_finite(true))
    }
    .check();
}

#[test]
fn gradients_near_epsilon_agree_with_pytorch() {
    let grads = |model: &Pair, step| model.scaled_grads(step, 0.5_f64.powi(26));
    Case {
        grads,
        ..case("near_epsilon", AdamW::builder())
    }
    .check();
}

#[test]
fn a_late_first_gradient_starts_its_own_step_count_as_in_pytorch() {
    let grads = |model: &Pair, step| {
        let mut grads = model.grads(step);
        if step < 150 {
            grads.remove::<1>(model.bias.id);
        }
        grads
    };
    Case {
        grads,
        ..case("late", AdamW::builder())
    }
    .check();
}

#[test]
fn f64_agrees_with_pytorch() {
    Case {
        dtype: DType::F64,
        ..case("f64", AdamW::builder())
    }
    .check();
}

#[test]
fn f16_master_weights_agree_with_pytorch() {
    Case {
        dtype: DType::F16,
        ..case("f16", AdamW::builder().amsgrad(true))
    }
    .check();
}

#[test]
fn bf16_master_weights_agree_with_pytorch() {
    Case {
        dtype: DType::BF16,
        ..case("bf16", AdamW::builder())
    }
    .check();
}
