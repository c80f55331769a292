use std::panic::{AssertUnwindSafe, catch_unwind};

use burn::{
    module::ParamId,
    optim::GradientsParams,
    tensor::{Gradients, Tensor},
};

/// Where a step finds its gradients: the result of `backward()`, a `GradientsParams`, or a mutable
/// reference to one of these, from which the model's gradients are removed. `()` has none.
pub trait GradientSource: sealed::Sealed {}

impl<T: sealed::Sealed> GradientSource for T {}

pub(super) mod sealed {
    use super::{ParamId, Tensor};

    pub struct WrongRank;

    pub trait Sealed {
        /// It has one gradient for each id, and so cannot tell the uses of an id apart.
        const BY_ID: bool = false;

        fn take<const D: usize>(
            &mut self,
            id: ParamId,
            param: &Tensor<D>,
        ) -> Result<Option<Tensor<D>>, WrongRank>;
    }
}

use sealed::{Sealed, WrongRank};

impl Sealed for () {
    fn take<const D: usize>(
        &mut self,
        _: ParamId,
        _: &Tensor<D>,
    ) -> Result<Option<Tensor<D>>, WrongRank> {
        Ok(None)
    }
}

impl Sealed for Gradients {
    fn take<const D: usize>(
        &mut self,
        _: ParamId,
        param: &Tensor<D>,
    ) -> Result<Option<Tensor<D>>, WrongRank> {
        Ok(param.grad_remove(self))
    }
}

impl Sealed for GradientsParams {
    const BY_ID: bool = true;

    fn take<const D: usize>(
        &mut self,
        id: ParamId,
        param: &Tensor<D>,
    ) -> Result<Option<Tensor<D>>, WrongRank> {
        if !param.is_require_grad() && param.is_autodiff() {
            return Ok(None);
        }
        // Burn panics on a gradient of another rank and has no way to ask first. That must not cost
        // the caller the model.
        catch_unwind(AssertUnwindSafe(|| self.remove(id))).map_err(|_| WrongRank)
    }
}

impl<T: Sealed> Sealed for &mut T {
    const BY_ID: bool = T::BY_ID;

    fn take<const D: usize>(
        &mut self,
        id: ParamId,
        param: &Tensor<D>,
    ) -> Result<Option<Tensor<D>>, WrongRank> {
        T::take(self, id, param)
    }
}
