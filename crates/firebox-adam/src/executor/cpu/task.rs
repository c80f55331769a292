use std::mem::take;

use firebox_backend::Vectors;

use crate::{encoding::Planes, precision::Precision, rule::Coefficients};

/// The old weights, the gradients, and where the new weights go.
pub(crate) enum Weights<'a> {
    InPlace {
        param: &'a mut [u8],
        grad: &'a [u8],
    },
    OverGradient {
        param: &'a [u8],
        grad: &'a mut [u8],
    },
    Elsewhere {
        param: &'a [u8],
        grad: &'a [u8],
        out: &'a mut [u8],
    },
}

impl Weights<'_> {
    pub(super) fn inputs(&self) -> (&[u8], &[u8]) {
        match self {
            Self::InPlace { param, grad } => (param, grad),
            Self::OverGradient { param, grad } => (param, grad),
            Self::Elsewhere { param, grad, .. } => (param, grad),
        }
    }

    pub(super) fn output(&mut self) -> &mut [u8] {
        match self {
            Self::InPlace { param: out, .. }
            | Self::OverGradient { grad: out, .. }
            | Self::Elsewhere { out, .. } => out,
        }
    }

    fn split_front(&mut self, bytes: usize) -> Self {
        match self {
            Self::InPlace { param, grad } => Self::InPlace {
                param: front_mut(param, bytes),
                grad: front(grad, bytes),
            },
            Self::OverGradient { param, grad } => Self::OverGradient {
                param: front(param, bytes),
                grad: front_mut(grad, bytes),
            },
            Self::Elsewhere { param, grad, out } => Self::Elsewhere {
                param: front(param, bytes),
                grad: front(grad, bytes),
                out: front_mut(out, bytes),
            },
        }
    }
}

fn front<'a>(slice: &mut &'a [u8], bytes: usize) -> &'a [u8] {
    let (front, back) = slice.split_at(bytes);
    *slice = back;
    front
}

fn front_mut<'a>(slice: &mut &'a mut [u8], bytes: usize) -> &'a mut [u8] {
    let (front, back) = take(slice).split_at_mut(bytes);
    *slice = back;
    front
}

/// The update of a run of `len` consecutive weights.
pub(crate) struct Task<'a> {
    pub len: usize,
    pub precision: Precision,
    pub weights: Weights<'a>,
    pub planes: Planes<&'a mut [u8]>,
    pub coefficients: &'a Coefficients<f64>,
    /// The counter of stochastic rounding at the first weight. It follows the position, so the
    /// result does not depend on how a tensor is split.
    pub noise_start: u32,
    pub vectors: Vectors,
}

impl Task<'_> {
    /// Takes up to `len` weights off the front of a task that is not empty.
    pub(super) fn split_front(&mut self, len: usize) -> Self {
        let (whole, len) = (self.len, len.min(self.len));
        let front = Self {
            len,
            weights: self.weights.split_front(len * self.precision.size()),
            planes: self
                .planes
                .as_mut()
                .map(|plane| front_mut(plane, plane.len() / whole * len)),
            ..*self
        };
        self.len -= len;
        self.noise_start = self.noise_start.wrapping_add(len as u32);
        front
    }

    pub(super) fn reborrow(&mut self) -> Task<'_> {
        Task {
            weights: match &mut self.weights {
                Weights::InPlace { param, grad } => Weights::InPlace { param, grad },
                Weights::OverGradient { param, grad } => Weights::OverGradient { param, grad },
                Weights::Elsewhere { param, grad, out } => Weights::Elsewhere { param, grad, out },
            },
            planes: self.planes.as_mut().map(|plane| &mut **plane),
            ..*self
        }
    }
}
