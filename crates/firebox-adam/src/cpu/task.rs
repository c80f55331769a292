use std::mem::take;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use half::{bf16, f16, slice::HalfFloatSliceExt};

use super::{Planes, Precision, Vectors, update::update};
use crate::rule::Coefficients;

/// Half-precision values are widened this many at a time, so that they stay in the first-level cache.
pub(super) const BLOCK: usize = 1024;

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
    fn inputs(&self) -> (&[u8], &[u8]) {
        match self {
            Self::InPlace { param, grad } => (param, grad),
            Self::OverGradient { param, grad } => (param, grad),
            Self::Elsewhere { param, grad, .. } => (param, grad),
        }
    }

    fn output(&mut self) -> &mut [u8] {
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

    pub(super) fn run(self) {
        match self.precision {
            Precision::F64 => update::<f64>(self),
            Precision::F32 => update::<f32>(self),
            Precision::F16 => self.run_on_master::<f16>(),
            Precision::Bf16 => self.run_on_master::<bf16>(),
        }
    }

    fn run_on_master<H: Pod + Into<f32>>(mut self)
    where
        [H]: HalfFloatSliceExt,
    {
        let mut wide_grad = [0.0_f32; BLOCK];
        let mut rounded = [H::zeroed(); BLOCK];
        while self.len > 0 {
            let mut block = self.split_front(BLOCK);
            let master = block
                .planes
                .master
                .take()
                .expect("half-precision state has master weights");
            let (wide_grad, rounded) = (&mut wide_grad[..block.len], &mut rounded[..block.len]);
            let (param, grad) = block.weights.inputs();
            cast_slice::<_, H>(grad).convert_to_f32_slice(wide_grad);
            follow_param(cast_slice_mut(master), cast_slice(param), rounded);
            update::<f32>(Task {
                precision: Precision::F32,
                weights: Weights::InPlace {
                    param: master,
                    grad: cast_slice(wide_grad),
                },
                planes: block.planes,
                ..block
            });
            cast_slice_mut::<_, H>(block.weights.output())
                .convert_from_f32_slice(cast_slice(master));
        }
    }
}

/// Resets each master weight that does not round to its parameter: at the first step, and after
/// the user has changed the model.
fn follow_param<H: Pod + Into<f32>>(master: &mut [f32], param: &[H], rounded: &mut [H])
where
    [H]: HalfFloatSliceExt,
{
    rounded.convert_from_f32_slice(master);
    let (rounded_bits, param_bits) = (cast_slice::<H, u16>(rounded), cast_slice::<H, u16>(param));
    if rounded_bits != param_bits {
        for i in (0..master.len()).filter(|&i| rounded_bits[i] != param_bits[i]) {
            master[i] = param[i].into();
        }
    }
}
