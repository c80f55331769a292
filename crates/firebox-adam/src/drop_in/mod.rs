//! The fused kernels behind Burn's `Optimizer` trait.

mod config;
mod record;

use burn::{
    backend::TensorMetadata,
    optim::{LearningRate, Optimizer},
    tensor::{Device, Tensor},
};

pub use config::FusedConfig;
pub use record::FusedState;

use crate::{
    Kernel,
    job::{self, FILLED, Job},
    rule::Rule,
    state::{State, Variant, precision_of},
};

/// Burn's Adam or AdamW with a fused step. [`FusedConfig`] makes one from Burn's config, and
/// [`Kernel::for_device`] tells which kernel it runs.
///
/// # Panics
///
/// Burn's trait has no way to return an error. So, like Burn's own optimizers, a step panics if
/// the gradient or the loaded state has another shape than the parameter.
#[derive(Clone, Debug)]
pub struct FusedAdam {
    rule: Rule,
    variant: Variant,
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
        let precision = precision_of(dtype)
            .unwrap_or_else(|| panic!("cannot train a parameter of {}", dtype.name()));
        let grad = if grad.dtype() == dtype {
            grad
        } else {
            grad.cast(dtype)
        };
        let (param, grad) = (tensor.inner().into_dispatch(), grad.inner().into_dispatch());
        let device = param.device();
        assert_eq!(
            grad.device(),
            device,
            "a gradient must be on its parameter's device"
        );
        let kernel = Kernel::fastest(&device);
        let on_host = kernel.vectors().is_some();

        let dtypes = self.variant.planes(precision);
        let mut state = match state {
            Some(state) => state.into_state(&shape, dtypes, on_host),
            None => State::zeros(
                shape.num_elements(),
                dtypes,
                (!on_host).then(|| Device::new(device)).as_ref(),
            ),
        };
        state.steps = state.steps.saturating_add(1);
        let coefficients = self.rule.coefficients(lr, state.steps, 1.0);
        let (mut param, mut grad) = (Some(param), Some(grad));
        let job = Job {
            param: &mut param,
            grad: &mut grad,
            precision,
            state,
            coefficients,
            noise_start: 0,
            kernel,
        };
        let (_, state) = job::run(vec![job]).next().expect("one result for one job");
        (
            Tensor::from_dispatch(param.expect(FILLED)),
            Some(FusedState::new(shape, state)),
        )
    }

    /// The step itself moves the state to where its kernel wants it.
    fn to_device<const D: usize>(state: FusedState, _: &Device) -> FusedState {
        state
    }
}
