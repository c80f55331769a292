use std::{any::Any, fmt};

use burn::{
    backend::{Dispatch, DispatchTensor, TensorMetadata, ops::FloatTensorOps},
    module::ParamId,
    tensor::{DType, Device, Shape},
};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::autodiff::{node, requires_grad, without_autodiff};
use crate::{error::Error, tensor_file::read};

pub(crate) const FILLED: &str = "a place is empty only while its kernel runs";

/// Where the caller keeps a tensor. A tensor's handle has hundreds of bytes, so the CPU kernels leave
/// it there, and only the others take it out.
pub(crate) type Place<'a> = &'a mut Option<DispatchTensor>;

/// What changes a tensor of a model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The optimizer: the tensor requires a gradient.
    Trainable,
    /// Nothing. Integers, booleans and all of a model without autodiff are frozen too.
    Frozen,
    /// The forward pass, as with batch norm's running mean. Burn shows these as frozen parameters,
    /// and only [`Parameters::of`](super::Parameters::of) tells them apart.
    Statistic,
}

/// Names one use of a parameter within a process. Burn's id does not: every clone keeps that.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Key(u64);

impl From<Key> for u64 {
    fn from(key: Key) -> Self {
        key.0
    }
}

/// One row of the table: one use of a parameter, or a running statistic.
pub struct Parameter {
    pub(crate) path: String,
    pub(crate) id: ParamId,
    pub(crate) role: Role,
    pub(crate) tied_to: Option<usize>,
    pub(crate) value: Option<DispatchTensor>,
    pub(crate) grad: Option<DispatchTensor>,
    /// The module does not have this value yet.
    pub(crate) changed: bool,
    pub(crate) layer: String,
    /// The `ParamMapper<Tensor<D>>` of a parameter that was moved out of its module.
    pub(super) mapper: Option<Box<dyn Any + Send + Sync>>,
}

impl Parameter {
    pub(crate) fn new(path: String, id: ParamId, value: DispatchTensor) -> Self {
        Self {
            path,
            id,
            role: if requires_grad(&value) {
                Role::Trainable
            } else {
                Role::Frozen
            },
            tied_to: None,
            value: Some(value),
            grad: None,
            changed: false,
            layer: String::new(),
            mapper: None,
        }
    }

    /// The dotted path, as Burn's groups and records spell it.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// The type of the module that holds a float, as Burn's derive spells it: `Struct:Linear`. Only
    /// [`Parameters::of`](super::Parameters::of) fills it in.
    pub fn layer(&self) -> &str {
        &self.layer
    }

    /// Burn's id.
    pub fn id(&self) -> ParamId {
        self.id
    }

    /// What tells this use from the others with its id.
    pub fn key(&self) -> Key {
        Key(xxh3_64_with_seed(self.path.as_bytes(), self.id.val()))
    }

    /// What changes it.
    pub fn role(&self) -> Role {
        self.role
    }

    /// The row of the first use, if this is a later use of a tied weight. That row has the gradient.
    pub fn tied_to(&self) -> Option<usize> {
        self.tied_to
    }

    /// The tensor as the model holds it, without an adapter's share or a layer's transposition on saving.
    pub fn value(&self) -> &DispatchTensor {
        self.value.as_ref().expect(FILLED)
    }

    /// Replaces the tensor, and with it those of the uses that are tied to it. A later use of a tied
    /// weight is untied by this.
    pub fn set_value(&mut self, value: DispatchTensor) {
        (self.value, self.changed, self.tied_to) = (Some(value), true, None);
    }

    /// The gradient, without autodiff, summed over the uses of a tied weight.
    pub fn gradient(&self) -> Option<&DispatchTensor> {
        self.grad.as_ref()
    }

    /// False for integers and booleans, and true for quantized weights.
    pub fn is_float(&self) -> bool {
        let dtype = self.value().dtype();
        dtype.is_float() || matches!(dtype, DType::QFloat(_))
    }

    pub(crate) fn signature(&self) -> Signature {
        Signature::of(self.value())
    }

    pub(crate) fn device(&self) -> Device {
        Device::new(self.value().device())
    }

    /// Reads both tensors, unless they are one leaf of the autodiff graph.
    pub(crate) fn has_value_of(&self, other: &Self) -> bool {
        let (ours, theirs) = (self.value(), other.value());
        let same_bytes = || match (read(ours), read(theirs)) {
            (Ok(ours), Ok(theirs)) => ours.as_bytes() == theirs.as_bytes(),
            // A device that cannot be read fails the step or the save as well.
            _ => false,
        };
        node(ours).is_some_and(|ours| Some(ours) == node(theirs))
            || self.signature() == other.signature() && same_bytes()
    }

    pub(crate) fn add_gradient(&mut self, grad: DispatchTensor) -> Result<(), Error> {
        let grad = without_autodiff(grad);
        self.grad = Some(match self.grad.take() {
            Some(earlier) => {
                let signature = self.signature();
                self.check_gradient(&signature, &earlier)?;
                self.check_gradient(&signature, &grad)?;
                Dispatch::float_add(earlier, grad)
            }
            None => grad,
        });
        Ok(())
    }

    /// `signature` is this parameter's.
    pub(crate) fn check_gradient(
        &self,
        signature: &Signature,
        grad: &DispatchTensor,
    ) -> Result<(), Error> {
        let found = Signature::of(grad);
        if found != *signature {
            return Err(self.unfit_gradient(signature.to_string(), found.to_string()));
        }
        if grad.device() != self.value().device() {
            let (expected, found) = (self.device(), Device::new(grad.device()));
            let [expected, found] = [expected, found].map(|device| format!("device {device:?}"));
            return Err(self.unfit_gradient(expected, found));
        }
        Ok(())
    }

    pub(super) fn unfit_gradient(&self, expected: String, found: String) -> Error {
        Error::Gradient {
            parameter: self.path.clone(),
            expected,
            found,
        }
    }

    pub(crate) fn unfit(&self, reason: impl Into<String>) -> Error {
        Error::Parameter {
            parameter: self.path.clone(),
            reason: reason.into(),
        }
    }
}

impl fmt::Debug for Parameter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Parameter")
            .field("path", &self.path)
            .field("role", &self.role)
            .field("tied_to", &self.tied_to)
            .finish_non_exhaustive()
    }
}

/// What a parameter, its gradient and its state must agree on.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Signature {
    pub shape: Shape,
    pub dtype: DType,
}

impl Signature {
    pub fn of(tensor: &DispatchTensor) -> Self {
        Self {
            shape: tensor.shape(),
            dtype: tensor.dtype(),
        }
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (shape, dtype) = (self.shape.as_slice(), self.dtype.name());
        write!(f, "shape {shape:?} of {dtype}")
    }
}
