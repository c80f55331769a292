//! Takes a parameter out of Burn's autodiff graph, and makes its new value a leaf again.

use burn::{
    backend::{
        AutodiffBackend, Dispatch, DispatchAutodiffContext, DispatchTensor, DispatchTensorKind,
        TensorMetadata, ops::FloatTensorOps,
    },
    module::ParamId,
};

/// How a tensor took part in autodiff.
#[derive(Clone, Copy)]
pub(crate) struct Tracking {
    context: DispatchAutodiffContext,
    pub(super) require_grad: bool,
    distributed: bool,
}

impl Tracking {
    pub(super) fn of(tensor: &DispatchTensor) -> Self {
        Self {
            context: tensor.autodiff,
            require_grad: requires_grad(tensor),
            distributed: is_in_graph(tensor) && Dispatch::is_distributed(tensor),
        }
    }

    /// `tensor` is without autodiff.
    pub fn attach(self, mut tensor: DispatchTensor, id: ParamId) -> DispatchTensor {
        if self.context != DispatchAutodiffContext::Disabled && tensor.dtype().is_float() {
            tensor = Dispatch::from_inner(tensor);
        }
        tensor.autodiff = self.context;
        if self.require_grad {
            tensor = Dispatch::float_set_require_grad(tensor, true);
        }
        if self.distributed {
            tensor = Dispatch::set_distributed_params(tensor, id);
        }
        tensor
    }
}

/// Leaves the tensor in `place` without autodiff.
pub(crate) fn detach(place: &mut Option<DispatchTensor>) -> Option<Tracking> {
    let tracking = Tracking::of(place.as_ref()?);
    *place = place.take().map(without_autodiff);
    Some(tracking)
}

/// The same values outside the autodiff graph, for a tensor of any kind.
pub fn without_autodiff(mut tensor: DispatchTensor) -> DispatchTensor {
    if is_in_graph(&tensor) {
        return Dispatch::inner(tensor);
    }
    tensor.autodiff = DispatchAutodiffContext::Disabled;
    tensor
}

/// The values of `tensor`, as a leaf that takes part in autodiff as `model` does.
pub fn leaf_like(model: &DispatchTensor, tensor: DispatchTensor) -> DispatchTensor {
    let tracking = Tracking {
        distributed: false,
        ..Tracking::of(model)
    };
    tracking.attach(without_autodiff(tensor), ParamId::from(0))
}

pub(super) fn has_autodiff(tensor: &DispatchTensor) -> bool {
    tensor.autodiff != DispatchAutodiffContext::Disabled
}

/// Whether a tensor of any kind is a leaf that gets a gradient.
pub fn requires_grad(tensor: &DispatchTensor) -> bool {
    is_in_graph(tensor) && Dispatch::float_is_require_grad(tensor)
}

fn is_in_graph(tensor: &DispatchTensor) -> bool {
    has_autodiff(tensor) && tensor.dtype().is_float()
}

/// The tensor's node in the autodiff graph, if it has one and its backend's feature is on.
#[cfg_attr(feature = "ndarray", allow(deprecated))]
pub(super) fn node(tensor: &DispatchTensor) -> Option<u64> {
    let DispatchTensorKind::Autodiff(kind) = &tensor.kind else {
        return None;
    };
    match &**kind {
        #[cfg(feature = "flex")]
        DispatchTensorKind::Flex(tensor) => Some(tensor.as_autodiff().id().value),
        #[cfg(feature = "ndarray")]
        DispatchTensorKind::NdArray(tensor) => Some(tensor.as_autodiff().id().value),
        #[cfg(feature = "cubecl")]
        DispatchTensorKind::Cube(tensor) => Some(tensor.as_autodiff().id().value),
        _ => None,
    }
}
