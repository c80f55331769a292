//! What the closure reports of one batch.

use std::borrow::Cow;

use burn::tensor::{DType, Int, Tensor};
use firebox_train::{Tensors, Walker};

use crate::error::BoxError;

/// The name of the loss among the metrics.
pub(crate) const LOSS: &str = "loss";

/// One batch's part in a weighted mean. Making it reads nothing from the device.
#[derive(Clone, Debug)]
#[must_use = "return it from the closure, beside the loss"]
pub struct Metric {
    pub(crate) name: Cow<'static, str>,
    pub(crate) sum: Tensor<1>,
    pub(crate) weight: Tensor<1>,
    /// The mean is a logarithm, and its exponential is reported.
    pub(crate) is_logarithm: bool,
}

impl Metric {
    /// The mean of all `values` of all batches.
    pub fn mean<const D: usize>(name: impl Into<Cow<'static, str>>, values: Tensor<D>) -> Self {
        let count = values.shape().num_elements() as f64;
        let sum = total(values);
        let weight = Tensor::full([1], count, (&sum.device(), DType::F32));
        Self::new(name, sum, weight)
    }

    /// The sum of all `values` ÷ the sum of all `weights`, both over all batches. Values that are
    /// to count for less must have been multiplied by their weights.
    pub fn ratio<const D: usize, const W: usize>(
        name: impl Into<Cow<'static, str>>,
        values: Tensor<D>,
        weights: Tensor<W>,
    ) -> Self {
        Self::new(name, total(values), total(weights))
    }

    /// The same under another name, as for the accuracy of a second head.
    pub fn named(mut self, name: impl Into<Cow<'static, str>>) -> Self {
        self.name = name.into();
        self
    }

    fn new(name: impl Into<Cow<'static, str>>, sum: Tensor<1>, weight: Tensor<1>) -> Self {
        Self {
            name: name.into(),
            sum,
            weight,
            is_logarithm: false,
        }
    }
}

/// In half precision, a count would stop at 256 or 2,048.
fn total<const D: usize>(values: Tensor<D>) -> Tensor<1> {
    values.without_autodiff().cast(DType::F32).sum()
}

/// The metric `accuracy`: the share of labels whose class has the largest logit. The classes are the
/// last axis, and a lone logit means class 1 if it is positive. Negative labels are left out.
///
/// # Panics
///
/// If there is not one label for each row of logits.
pub fn accuracy<const D: usize, const L: usize>(
    logits: Tensor<D>,
    labels: Tensor<L, Int>,
) -> Metric {
    let (shape, rows) = (logits.dims(), labels.shape().num_elements());
    assert!(
        shape[..D - 1].iter().product::<usize>() == rows,
        "accuracy: logits of the shape {shape:?} do not fit labels of the shape {:?}",
        labels.dims()
    );
    let (logits, labels) = (logits.without_autodiff(), labels.without_autodiff());
    let guesses = match shape[D - 1] {
        1 => logits.greater_scalar(0.0).int(),
        _ => logits.argmax(D - 1),
    };
    let guesses = guesses.reshape([rows]).cast(labels.dtype());
    let hits = guesses.equal(labels.clone().reshape([rows]));
    Metric::ratio("accuracy", hits.float(), counted(labels))
}

/// The metric `perplexity`: the exponential of the mean loss of a token. `loss` is the mean
/// cross-entropy over those `targets` that are not negative.
pub fn perplexity<const L: usize>(loss: Tensor<1>, targets: Tensor<L, Int>) -> Metric {
    let tokens = total(counted(targets));
    Metric {
        is_logarithm: true,
        ..Metric::new("perplexity", total(loss) * tokens.clone(), tokens)
    }
}

fn counted<const L: usize>(labels: Tensor<L, Int>) -> Tensor<L> {
    labels.greater_equal_scalar(0).float()
}

impl Tensors for Metric {
    fn walk(self, walker: &mut Walker<'_>) -> Self {
        Self {
            sum: self.sum.walk(walker),
            weight: self.weight.walk(walker),
            ..self
        }
    }
}

/// A batch's loss and its metrics.
pub(crate) type Scored = (Tensor<1>, Vec<Metric>);

/// What the closure returns: the loss; a tuple of the loss and up to four [`Metric`]s, or a `Vec` of
/// them; or a `Result` of any of these. The loss in a tuple may be a `Result` too.
pub trait Scores {
    /// The loss and the metrics.
    ///
    /// # Errors
    ///
    /// That of a `Result`.
    fn into_scores(self) -> Result<(Tensor<1>, Vec<Metric>), BoxError>;
}

impl Scores for Tensor<1> {
    fn into_scores(self) -> Result<Scored, BoxError> {
        Ok((self, Vec::new()))
    }
}

impl<S: Scores, E: Into<BoxError>> Scores for Result<S, E> {
    fn into_scores(self) -> Result<Scored, BoxError> {
        self.map_err(Into::into)?.into_scores()
    }
}

impl<S: Scores> Scores for (S, Vec<Metric>) {
    fn into_scores(self) -> Result<Scored, BoxError> {
        let (loss, mut metrics) = self.0.into_scores()?;
        metrics.extend(self.1);
        Ok((loss, metrics))
    }
}

macro_rules! tuples {
    ($(($($type:ident $index:tt),*))*) => {$(
        impl<S: Scores> Scores for (S, $($type),*) {
            fn into_scores(self) -> Result<Scored, BoxError> {
                (self.0, vec![$(self.$index),*]).into_scores()
            }
        }
    )*};
}
tuples! {
    (Metric 1)
    (Metric 1, Metric 2)
    (Metric 1, Metric 2, Metric 3)
    (Metric 1, Metric 2, Metric 3, Metric 4)
}
