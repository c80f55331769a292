//! Cross-entropy in Burn's operations. Nothing here waits for the device.

use std::ops::Range;

use burn::nn::loss::CrossEntropyLoss;
use burn::tensor::{DType, Int, IntDType, Tensor};

use super::weights::Weights;
use crate::kernels::matrix::{even_size, ranges};

/// The label of a row that counts for nothing, as in PyTorch.
pub const IGNORED: i64 = -100;

/// What the loss needs of the labels. The tensors have a row for each, and one column.
pub struct Targets<'a> {
    loss: &'a CrossEntropyLoss,
    /// Some class, where a label is none.
    labels: Tensor<2, Int>,
    /// 1; 0 for a row that is ignored, and NaN for a wrong label.
    counts: Tensor<2>,
    /// The weight of all labels, in one row. It divides last, where fusion needs no kernel for that.
    total: Tensor<2>,
    class_weights: Option<Tensor<1>>,
}

impl<'a> Targets<'a> {
    /// `like` has the dtype of the logits.
    pub fn new(
        loss: &'a CrossEntropyLoss,
        labels: Tensor<1, Int>,
        like: &Tensor<2>,
        classes: usize,
    ) -> Self {
        // Sums over a batch overflow half precision.
        let dtype = if like.dtype() == DType::F64 {
            DType::F64
        } else {
            DType::F32
        };
        let mut labels = labels.without_autodiff().unsqueeze_dim::<2>(1);
        if !matches!(labels.dtype(), DType::I32 | DType::I64) {
            labels = labels.cast(IntDType::I32);
        }
        let padding = loss.pad_tokens.iter().flatten().map(|&token| token as i64);
        let is_ignored = padding.fold(labels.clone().equal_scalar(IGNORED), |is_ignored, token| {
            is_ignored.bool_or(labels.clone().equal_scalar(token))
        });
        let clamped = labels.clone().clamp(0, classes as i64 - 1);
        let counts = Tensor::ones(labels.shape(), (&labels.device(), dtype))
            .mask_fill(labels.not_equal(clamped.clone()), f32::NAN)
            .mask_fill(is_ignored, 0.0);
        let class_weights = loss.weights.clone().map(|weights| weights.cast(dtype));
        let weights = weighted(counts.clone(), class_weights.as_ref(), &clamped);
        Self {
            loss,
            labels: clamped,
            counts,
            total: weights.sum_dim(0),
            class_weights,
        }
    }

    pub fn loss(&self, logits: Tensor<2>) -> Tensor<1> {
        let ([_, classes], dtype) = (logits.dims(), logits.dtype());
        let logits = logits.cast(self.counts.dtype());
        // The logarithm of a probability is `shifted − offset`.
        let (shifted, offset) = if self.loss.logits {
            let shifted = logits.clone() - logits.detach().max_dim(1);
            (shifted.clone(), shifted.exp().sum_dim(1).log())
        } else {
            let least = dtype.finfo().map_or(0.0, |float| float.min_positive.sqrt());
            (logits.clamp_min(least).log(), self.counts.zeros_like())
        };
        let surprise = offset.clone() - shifted.clone().gather(1, self.labels.clone());
        let mut losses = weighted(surprise, self.class_weights.as_ref(), &self.labels);
        if let Some(smoothing) = self.loss.smoothing.filter(|&smoothing| smoothing > 0.0) {
            let mut surprises = offset - shifted;
            if let Some(weights) = &self.class_weights {
                surprises = surprises * weights.clone().unsqueeze();
            }
            let smoothing = f64::from(smoothing);
            losses =
                losses * (1.0 - smoothing) + surprises.sum_dim(1) * (smoothing / classes as f64);
        }
        let shares = self.counts.clone() / self.total.clone().clamp_min(f32::MIN_POSITIVE);
        (losses * shares).sum().cast(dtype)
    }

    /// Each chunk runs its own backward pass, so that its logits can go before the next one's come.
    pub fn loss_in_chunks(
        &self,
        weights: &Weights,
        states: Tensor<2>,
        most_rows: usize,
    ) -> Tensor<1> {
        let [rows, _] = states.dims();
        if rows <= most_rows.max(1) {
            return self.loss(weights.twin(states));
        }
        let mut total = Tensor::zeros([1], (&states.device().without_autodiff(), states.dtype()));
        let mut of_states = Vec::new();
        let mut weight = Summed::new(&weights.weight);
        let mut bias = weights.bias.as_ref().map(Summed::new);
        let mut factors = weights
            .factors
            .as_ref()
            .map(|both| both.each_ref().map(Summed::new));
        for chunk in ranges(rows, even_size(rows, most_rows, 1)) {
            let own = states
                .clone()
                .without_autodiff()
                .narrow(0, chunk.start, chunk.len());
            let own = leaf(own, &states);
            let leaves = Weights {
                weight: weight.renew(),
                bias: bias.as_mut().map(Summed::renew),
                factors: factors
                    .as_mut()
                    .map(|both| both.each_mut().map(Summed::renew)),
                ..weights.clone()
            };
            let loss = self.rows(chunk).loss(leaves.twin(own.clone()));
            if loss.is_tracked() {
                let mut gradients = loss.backward();
                of_states.extend(
                    own.is_tracked()
                        .then(|| own.grad_remove(&mut gradients))
                        .flatten(),
                );
                bias.iter_mut().for_each(|bias| bias.add(&mut gradients));
                let matrices = factors.iter_mut().flatten().chain([&mut weight]);
                matrices.for_each(|matrix| matrix.add(&mut gradients));
            }
            total = total + loss.without_autodiff();
        }

        // Terms whose value is zero, and whose gradients are those found above.
        let of_states = (!of_states.is_empty()).then(|| Tensor::cat(of_states, 0));
        let matrices = factors
            .into_iter()
            .flatten()
            .chain([weight])
            .map(Summed::term);
        let terms = matrices.chain([
            bias.and_then(Summed::term),
            of_states.map(|it| term(&states, it)),
        ]);
        let total = leaf(total, &states).set_require_grad(false);
        terms.flatten().fold(total, |total, term| total + term)
    }

    fn rows(&self, rows: Range<usize>) -> Self {
        Self {
            loss: self.loss,
            labels: self.labels.clone().narrow(0, rows.start, rows.len()),
            counts: self.counts.clone().narrow(0, rows.start, rows.len()),
            total: self.total.clone(),
            class_weights: self.class_weights.clone(),
        }
    }
}

fn weighted(
    values: Tensor<2>,
    class_weights: Option<&Tensor<1>>,
    labels: &Tensor<2, Int>,
) -> Tensor<2> {
    match class_weights {
        Some(weights) => values * weights.clone().unsqueeze_dim(1).gather(0, labels.clone()),
        None => values,
    }
}

/// `value` as the start of a graph of its own, which trains if `like` does.
fn leaf<const D: usize, const E: usize>(value: Tensor<D>, like: &Tensor<E>) -> Tensor<D> {
    match like.gradient_checkpointing_strategy() {
        Some(strategy) => (value
            .autodiff()
            .with_gradient_checkpointing_strategy(strategy))
        .set_require_grad(like.is_tracked()),
        None => value,
    }
}

fn term<const D: usize>(tensor: &Tensor<D>, gradient: Tensor<D>) -> Tensor<1> {
    let product = (tensor.clone() * gradient).sum();
    product.clone() - product.without_autodiff()
}

/// A parameter's gradient over the chunks so far.
struct Summed<'a, const D: usize> {
    parameter: &'a Tensor<D>,
    leaf: Tensor<D>,
    sum: Option<Tensor<D>>,
}

impl<'a, const D: usize> Summed<'a, D> {
    fn new(parameter: &'a Tensor<D>) -> Self {
        Self {
            parameter,
            leaf: parameter.clone(),
            sum: None,
        }
    }

    fn renew(&mut self) -> Tensor<D> {
        self.leaf = leaf(self.parameter.clone().without_autodiff(), self.parameter);
        self.leaf.clone()
    }

    fn add(&mut self, gradients: &mut burn::tensor::Gradients) {
        if self.leaf.is_tracked() {
            let parts = self
                .sum
                .take()
                .into_iter()
                .chain(self.leaf.grad_remove(gradients));
            self.sum = parts.reduce(Tensor::add);
        }
    }

    fn term(self) -> Option<Tensor<1>> {
        Some(term(self.parameter, self.sum?))
    }
}
