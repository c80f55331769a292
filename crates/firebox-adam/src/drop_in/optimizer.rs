use std::sync::Once;

use burn::{
    backend::TensorMetadata,
    optim::{LearningRate, Optimizer},
    tensor::{Device, Tensor},
};

use super::record::FusedState;
use crate::{
    encoding::Variant,
    executor::{self, Job, Pass, Scaling},
    kernel::Kernel,
    params::FILLED,
    precision::Precision,
    report::Warning,
    rule::Rule,
    state::cast,
};

/// Burn's Adam or AdamW with a fused step. [`FusedConfig`](crate::FusedConfig) makes one from Burn's config, and
/// [`Kernel::for_device`] tells which kernel it runs.
///
/// # Panics
///
/// Burn's trait has no way to return an error. So, like Burn's own optimizers, a step panics if
/// the gradient or the loaded state has another shape than the parameter, or if the device
/// cannot hold the state.
#[derive(Clone, Debug)]
pub struct FusedAdam {
    pub(super) rule: Rule,
    pub(super) variant: Variant,
}

impl Optimizer for FusedAdam {
    type State<const D: usize> = FusedState;

    fn step<const D: usize>(
        &self,
        lr: LearningRate,
        tensor: Tensor<D>,
        grad: Tensor<D>,
        state: Option<FusedState>,
    ) -> (Tensor<D>, Option<FusedState>) {
        let (shape, dtype) = (tensor.shape(), tensor.dtype());
        assert_eq!(
            grad.shape(),
            shape,
            "a gradient must have its parameter's shape"
        );
        if shape.num_elements() == 0 {
            return (tensor, state);
        }
        let precision = Precision::of(dtype)
            .unwrap_or_else(|| panic!("cannot train a parameter of {}", dtype.name()));
        let grad = cast(grad, dtype);
        let (param, grad) = (tensor.inner().into_dispatch(), grad.inner().into_dispatch());
        let device = param.device();
        assert_eq!(
            grad.device(),
            device,
            "a gradient must be on its parameter's device"
        );
        let kernel = Kernel::fastest(&device);
        if kernel == Kernel::Portable {
            static WARNED: Once = Once::new();
            let device = format!("{:?}", Device::new(device));
            WARNED.call_once(|| log::warn!("{}", Warning::Portable { device }));
        }

        let mut state = state.map(|state| state.into_state(&shape, self.variant.planes(precision)));
        let (mut param, mut grad) = (Some(param), Some(grad));
        let jobs = &mut [Job {
            path: "a parameter",
            param: &mut param,
            grad: &mut grad,
            state: &mut state,
            precision,
            kernel,
            rule: &self.rule,
            lr,
            noise_seed: None,
        }];
        executor::place(jobs, self.variant, false).unwrap_or_else(|error| panic!("{error}"));
        let pass = Pass {
            scaling: Scaling::Known(1.0),
            overwrite: false,
        };
        executor::run(jobs, pass);
        (
            Tensor::from_dispatch(param.expect(FILLED)),
            state.map(|state| FusedState::new(shape, state)),
        )
    }

    /// The step itself moves the state to where its kernel wants it.
    fn to_device<const D: usize>(state: FusedState, _: &Device) -> FusedState {
        state
    }
}
