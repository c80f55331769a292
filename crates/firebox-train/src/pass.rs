//! One forward and backward pass: what a replay repeats.

use burn::{backend::DispatchTensor, tensor::Tensor};
use firebox_adam::{
    params::{Key, without_autodiff},
    scale_loss,
};

use crate::{
    error::{BoxedError, Error},
    tensors::{Output, replace},
};

pub(crate) type Closure<M, B, O> = dyn Fn(&M, B) -> Result<O, BoxedError> + Send;

/// The batch, and the loss scale unless that is fixed at 1.
pub(crate) type Inputs<B> = (B, Option<Tensor<1>>);

pub(crate) enum Gradients {
    Backward(burn::tensor::Gradients),
    /// In the order of the table of parameters.
    Listed(Vec<(Key, DispatchTensor)>),
}

/// What a pass leaves for the recipe.
pub(crate) struct Pass {
    /// Not scaled, and without autodiff.
    pub loss: Tensor<1>,
    pub grads: Gradients,
    /// The model has not seen the batch, so its running statistics are as they were.
    pub was_replayed: bool,
}

/// The output comes back without autodiff.
pub(crate) fn run<M, B, O: Output>(
    closure: &Closure<M, B, O>,
    model: &M,
    (batch, scale): Inputs<B>,
) -> Result<(O, burn::tensor::Gradients), Error> {
    let output = closure(model, batch).map_err(Error::Closure)?;
    let loss = output.loss();
    check_loss(&loss)?;
    // Before the backward pass, which then frees what only the further outputs needed.
    let (output, _) = replace(output, without_autodiff);
    Ok((output, scale_loss(loss, scale).backward()))
}

pub(crate) fn check_loss(loss: &Tensor<1>) -> Result<(), firebox_adam::Error> {
    let reason = match loss.dims() {
        [1] if loss.is_tracked() => return Ok(()),
        [1] => "it depends on no trainable parameter; the model must be on `device.autodiff()`, \
                and not `valid()` or wholly frozen"
            .to_owned(),
        [len] => format!("it has {len} elements; take their mean"),
    };
    Err(firebox_adam::Error::Loss { reason })
}
