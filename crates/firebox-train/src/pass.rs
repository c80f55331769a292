//! One forward and backward pass: what a replay repeats.

use burn::{backend::DispatchTensor, tensor::Tensor};
use firebox_adam::{
    params::{Key, without_autodiff},
    scale_loss,
};

use crate::{
    error::{BoxedError, Error},
    report::{Mode, Reason},
    tensors::{StepOutput, replace},
};

pub(crate) type Closure<M, B, O> = dyn Fn(&M, B) -> Result<O, BoxedError> + Send;

/// The batch, and the loss scale unless that is fixed at 1.
pub(crate) type Inputs<B> = (B, Option<Tensor<1>>);

pub(crate) enum Gradients {
    Backward(burn::tensor::Gradients),
    /// In the order of the table of parameters.
    Listed(Vec<(Key, DispatchTensor)>),
}

/// Gives the running statistics after a replayed batch. It takes the optimizer's verdict, if the
/// device may have skipped the batch's step.
pub(crate) type Commit = Box<dyn FnOnce(Option<Tensor<1>>) -> Vec<(Key, DispatchTensor)>>;

/// A pass that has run or has been replayed.
pub(crate) struct Outcome<O> {
    pub mode: Mode,
    pub output: O,
    pub grads: Gradients,
    pub statistics: Option<Commit>,
}

impl<O> Outcome<O> {
    pub fn eager(reason: Reason, output: O, grads: Gradients) -> Self {
        Self {
            mode: Mode::Eager(reason),
            output,
            grads,
            statistics: None,
        }
    }
}

/// What a pass leaves for the recipe.
pub(crate) struct Pass {
    /// Not scaled, and without autodiff.
    pub loss: Tensor<1>,
    pub grads: Gradients,
    /// For a replay. The model has not seen the batch then, so its running statistics are as they were.
    pub statistics: Option<Commit>,
}

/// The output without autodiff, and the scaled loss.
pub(crate) fn forward<M, B, O: StepOutput>(
    closure: &Closure<M, B, O>,
    model: &M,
    (batch, scale): Inputs<B>,
) -> Result<(O, Tensor<1>), Error> {
    let output = closure(model, batch).map_err(Error::Closure)?;
    let loss = output.loss();
    check_loss(&loss)?;
    // Before the backward pass, which then frees what only the further outputs needed.
    let (output, _) = replace(output, without_autodiff);
    Ok((output, scale_loss(loss, scale)))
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
