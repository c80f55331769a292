//! Takes a parameter out of Burn's autodiff graph, and makes its new value a leaf again.

use burn::{
    backend::{DispatchAutodiffContext, DispatchTensor},
    module::ParamId,
    tensor::Tensor,
};

/// The methods used here never look at the rank.
type AnyRank = Tensor<1>;

/// How a parameter took part in autodiff.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Tracking {
    context: DispatchAutodiffContext,
    require_grad: bool,
    distributed: bool,
}

pub(super) fn detach(tensor: DispatchTensor) -> (DispatchTensor, Tracking) {
    let context = tensor.autodiff;
    if context == DispatchAutodiffContext::Disabled {
        return (
            tensor,
            Tracking {
                context,
                require_grad: false,
                distributed: false,
            },
        );
    }
    let tensor = AnyRank::from_dispatch(tensor);
    let tracking = Tracking {
        context,
        require_grad: tensor.is_require_grad(),
        distributed: tensor.is_distributed(),
    };
    (tensor.inner().into_dispatch(), tracking)
}

impl Tracking {
    pub fn attach(self, tensor: DispatchTensor, id: ParamId) -> DispatchTensor {
        let DispatchAutodiffContext::Enabled(strategy) = self.context else {
            return tensor;
        };
        let mut tensor = AnyRank::from_dispatch(tensor)
            .autodiff()
            .with_gradient_checkpointing_strategy(strategy);
        if self.require_grad {
            tensor = tensor.require_grad();
        }
        if self.distributed {
            tensor = tensor.set_distributed(id);
        }
        tensor.into_dispatch()
    }
}
