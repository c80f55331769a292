use burn::nn::loss::CrossEntropyLoss;
use burn::nn::{Embedding, Linear};
use burn::tensor::{Int, Tensor, assert_shape};
use firebox_backend::{Buffer, Host, HostTensor};

pub use super::loss_twin::IGNORED;
use super::loss_twin::Targets;
use super::weights::Weights;
use crate::cpu::{Cpu, Layout::RowMajor};
use crate::error::Error;
use crate::kernels::loss::CrossEntropy;
use crate::kernels::matrix::even_size;
use crate::kernels::rows::scale;
use crate::operation::{Operation, input};

/// The mean cross-entropy of logits, without smoothing or class weights. See [`FusedLoss::fused`].
pub fn cross_entropy<const D: usize, const L: usize>(
    logits: Tensor<D>,
    labels: Tensor<L, Int>,
) -> Result<Tensor<1>, Error> {
    CrossEntropyLoss::new(None, &logits.device()).fused(logits, labels)
}

/// Burn's cross-entropy with its smoothing, class weights and padding tokens. It also ignores the
/// label [`IGNORED`], and is 0 where all rows are ignored.
///
/// A label that is no class is an error. On a GPU, where finding it would stall the device, it
/// makes the loss and the gradients NaN.
pub trait FusedLoss {
    /// In place of `forward`. The classes are the last axis, and the labels have all the others.
    ///
    /// # Panics
    /// If the shapes do not fit.
    fn fused<const D: usize, const L: usize>(
        &self,
        logits: Tensor<D>,
        labels: Tensor<L, Int>,
    ) -> Result<Tensor<1>, Error>;

    /// The loss of `head.forward(states)`, a few hundred rows at a time, so that the logits of a
    /// large vocabulary never exist whole.
    ///
    /// # Panics
    /// If the shapes do not fit.
    fn fused_projection<const D: usize, const L: usize>(
        &self,
        head: impl Into<Projection>,
        states: Tensor<D>,
        labels: Tensor<L, Int>,
    ) -> Result<Tensor<1>, Error>;
}

/// What turns states into logits: a `&Linear`, or an `&Embedding` whose weight the head shares.
#[derive(Clone, Debug)]
pub struct Projection {
    weights: Weights,
    rows_at_once: Option<usize>,
}

impl Projection {
    /// The most rows whose logits exist at once. By default those that fill 64 MiB, and at least 128.
    pub fn rows_at_once(mut self, rows: usize) -> Self {
        self.rows_at_once = Some(rows);
        self
    }

    fn new(weights: Weights) -> Self {
        Self {
            weights,
            rows_at_once: None,
        }
    }
}

impl From<&Linear> for Projection {
    fn from(head: &Linear) -> Self {
        Self::new(Weights::of(&head.weight, head.bias.as_ref()))
    }
}

impl From<&Embedding> for Projection {
    fn from(tied: &Embedding) -> Self {
        Self::new(Weights::of(&tied.weight, None).transposed())
    }
}

impl FusedLoss for CrossEntropyLoss {
    fn fused<const D: usize, const L: usize>(
        &self,
        logits: Tensor<D>,
        labels: Tensor<L, Int>,
    ) -> Result<Tensor<1>, Error> {
        let (logits, labels) = flatten(logits, labels);
        let read = Read::new(self, &labels, logits.dims()[1])?;
        let on_cpu = read.and_then(|read| read.of_logits(&logits));
        Ok(on_cpu
            .unwrap_or_else(|| Targets::new(self, labels, &logits, logits.dims()[1]).loss(logits)))
    }

    fn fused_projection<const D: usize, const L: usize>(
        &self,
        head: impl Into<Projection>,
        states: Tensor<D>,
        labels: Tensor<L, Int>,
    ) -> Result<Tensor<1>, Error> {
        let Projection {
            weights,
            rows_at_once,
        } = head.into();
        let classes = weights.check(&states);
        let most_rows = rows_at_once.unwrap_or(((16 << 20) / classes.max(1)).max(128));
        let (states, labels) = flatten(states, labels);
        let read = Read::new(self, &labels, classes)?;
        let on_cpu = read.and_then(|read| read.of_projection(&weights, &states, most_rows));
        Ok(on_cpu.unwrap_or_else(|| {
            Targets::new(self, labels, &states, classes).loss_in_chunks(&weights, states, most_rows)
        }))
    }
}

fn flatten<const D: usize, const L: usize>(
    values: Tensor<D>,
    labels: Tensor<L, Int>,
) -> (Tensor<2>, Tensor<1, Int>) {
    let (shape, found) = (values.dims(), labels.dims());
    assert!(
        shape[..D - 1] == found,
        "cross-entropy: expected labels of the shape {:?}, got {found:?}",
        &shape[..D - 1]
    );
    let values = match D {
        // Spares the backward pass a step.
        2 => Tensor::from_dispatch(values.into_dispatch()),
        _ => values.flatten(0, D - 2),
    };
    (values, labels.flatten(0, L - 1))
}

/// Labels and settings in host memory.
struct Read {
    classes: usize,
    labels: Vec<Option<usize>>,
    smoothing: f32,
    weights: Option<Vec<f32>>,
}

impl Read {
    /// Checks the labels if they are on a CPU. None where the kernel does not serve.
    fn new(
        loss: &CrossEntropyLoss,
        labels: &Tensor<1, Int>,
        classes: usize,
    ) -> Result<Option<Self>, Error> {
        if let Some(weights) = &loss.weights {
            assert_shape!(weights, [classes]);
        }
        if Host::of_device(labels.device().as_dispatch().clone()).is_none() {
            return Ok(None);
        }
        let padding = loss.pad_tokens.as_deref().unwrap_or_default();
        let class = |row, label| match usize::try_from(label) {
            Ok(class) if padding.contains(&class) => Ok(None),
            Ok(class) if class < classes => Ok(Some(class)),
            _ if label == IGNORED => Ok(None),
            _ => Err(Error::Label {
                row,
                label,
                classes,
            }),
        };
        let found = labels.to_data().convert::<i64>();
        let found = found.as_bytes().as_chunks().0;
        let mut labels = vec![None; found.len()];
        for (row, (slot, &label)) in labels.iter_mut().zip(found).enumerate() {
            *slot = class(row, i64::from_ne_bytes(label))?;
        }
        let weights = loss.weights.as_ref();
        let is_served = loss.logits && !weights.is_some_and(Tensor::is_tracked);
        Ok(is_served.then(|| Self {
            classes,
            labels,
            smoothing: loss.smoothing.unwrap_or(0.0),
            weights: weights.map(|weights| weights.to_data().iter().collect()),
        }))
    }

    fn kernel(&self, cpu: Cpu) -> CrossEntropy<'_> {
        let weights = self.weights.as_deref();
        CrossEntropy::new(
            cpu.vectors,
            self.classes,
            &self.labels,
            self.smoothing,
            weights,
        )
    }

    fn of_logits(&self, logits: &Tensor<2>) -> Option<Tensor<1>> {
        let (operation, [input]) = Operation::start([input(logits)])?;
        let (cpu, shape) = (operation.cpu, logits.dims());
        let (loss, gradient) = self.kernel(cpu).of_logits(&cpu.row_major(input?));
        Some(finish(operation, loss, [Some(gradient)], move |parts| {
            parts.map(|part| Some(cpu.tensor(part?, &shape, RowMajor)))
        }))
    }

    fn of_projection(
        &self,
        weights: &Weights,
        states: &Tensor<2>,
        most_rows: usize,
    ) -> Option<Tensor<1>> {
        let (operation, [input, parts @ ..]) = Operation::start(weights.inputs(states))?;
        let (cpu, shape) = (operation.cpu, states.dims());
        let (input, on_cpu) = (cpu.row_major(input?), weights.on_cpu(cpu, parts)?);
        let rows = even_size(self.labels.iter().flatten().count(), most_rows, 1);
        let head = (on_cpu.kernel(), weights.is_transposed);
        let (loss, parts) =
            (self.kernel(cpu)).of_projection(head, input.matrix(), rows, operation.wanted);
        Some(finish(operation, loss, parts, move |parts| {
            on_cpu.gradients(&shape, parts)
        }))
    }
}

/// The gradients are known already, up to the factor that the loss's own gradient gives.
fn finish<const N: usize>(
    operation: Operation<N>,
    loss: f32,
    mut gradients: [Option<Buffer>; N],
    into_tensors: impl FnOnce([Option<Buffer>; N]) -> [Option<HostTensor>; N] + Send + 'static,
) -> Tensor<1> {
    let cpu = operation.cpu;
    let loss = cpu.tensor(Buffer::copy_of(&[loss]), &[1], RowMajor);
    operation.finish(loss, move |factor| {
        let factor = cpu.row_major(factor)[0];
        for gradient in gradients.iter_mut().flatten() {
            scale(cpu.vectors, gradient, factor);
        }
        into_tensors(gradients)
    })
}
