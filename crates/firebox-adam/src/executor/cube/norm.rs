//! Launches the sums of squares, and the decision.
#![allow(unsafe_code)]

use burn::{
    backend::cubecl::dtype_to_storage_type,
    cubecl::{client::Client, prelude::*},
    tensor::{DType, Shape},
};
use burn_cubecl::{kernel::into_contiguous, tensor::CubeTensor};
use firebox_backend::cube::{Graphs, Launch};

use super::{
    batch::{Batch, batches, most_squared},
    buffers::{buffer, empty_like},
    grid::{Grid, bindings, units},
    kernels::norm::{self as kernels, DynamicLaunch},
};
use crate::{
    precision::Precision,
    scaling::{CLIP_EPSILON, Policy},
};

/// Enough workgroups to fill a GPU, and few enough sums for one workgroup to add up.
const MOST_SUMS: usize = 1024;

/// Takes gradients that are computed in one type; returns partial sums of their scaled squares.
#[derive(Clone, Debug)]
pub(super) struct Squares {
    dispatches: Vec<(Batch, Grid, Precision)>,
    wide: DType,
    scale: f64,
}

impl Squares {
    pub fn new(client: &Client, lens: &[usize], precisions: &[Precision], scale: f64) -> Self {
        let wide = precisions[0].computed_in();
        let most = most_squared(bindings(client));
        let dispatch = |batch: Batch| {
            let grid = Grid::new(client, &batch, lens, wide, MOST_SUMS);
            let precision = precisions[batch.members[0]];
            (batch, grid, precision)
        };
        let batches = batches(lens, |member| precisions[member], |_| most);
        Self {
            dispatches: batches.into_iter().map(dispatch).collect(),
            wide,
            scale,
        }
    }

    fn sums(&self) -> usize {
        self.dispatches
            .iter()
            .map(|(_, grid, _)| grid.groups())
            .sum()
    }

    /// `grads` are contiguous.
    pub fn run(&self, grads: &[CubeTensor], loss_scale: Option<&CubeTensor>) -> CubeTensor {
        let sums = empty_like(&grads[0], [self.sums()].into(), self.wide);
        let mut first_sum = 0;
        for (batch, grid, precision) in &self.dispatches {
            let vectors = |member: usize| grads[member].meta.num_elements() / grid.width;
            // SAFETY: a unit reads a gradient below its length in vectors, and each workgroup
            // writes one of the `groups()` sums that follow `first_sum`.
            unsafe {
                kernels::squares::launch_unchecked(
                    &sums.client,
                    grid.count(),
                    grid.dim(),
                    grid.address_type(0),
                    grid.width,
                    batch
                        .padded()
                        .map(|member| buffer(&grads[member]))
                        .collect(),
                    buffer(&sums),
                    loss_scale.map(buffer).into(),
                    batch.padded().map(vectors).collect(),
                    grid.span,
                    first_sum,
                    InputScalar::new(self.scale, dtype_to_storage_type(self.wide)),
                    grid.units,
                    [precision.stored_as(), self.wide].map(dtype_to_storage_type),
                );
            }
            first_sum += grid.groups();
        }
        sums
    }
}

impl Launch for Squares {
    const NAME: &'static str = "firebox_adam_squares";

    fn outputs(&self, _: Vec<(Shape, DType)>) -> Vec<(Shape, DType)> {
        vec![([self.sums()].into(), self.wide)]
    }

    fn launch(&self, inputs: Vec<CubeTensor>) -> Vec<CubeTensor> {
        let grads: Vec<_> = inputs.into_iter().map(into_contiguous).collect();
        vec![self.run(&grads, None)]
    }
}

/// The norm and all that follows from it, on the device.
#[derive(Clone, Debug)]
pub(super) struct Decision {
    pub squares: Squares,
    pub policy: Policy,
    pub fixed_scale: f64,
    pub graphs: Graphs,
}

impl Decision {
    /// Rewrites `verdict`, and returns the loss scale that follows `scale`, in its buffer if `in_place`.
    pub fn run(
        &self,
        grads: &[CubeTensor],
        verdict: &CubeTensor,
        scale: Option<&CubeTensor>,
        in_place: bool,
    ) -> Option<CubeTensor> {
        let sums = self.squares.run(grads, scale);
        // Otherwise the caller may still hold the scale that it multiplied the loss by.
        let next = scale.map(|scale| match in_place {
            true => scale.clone(),
            false => empty_like(scale, [1].into(), DType::F32),
        });
        let dynamic =
            (self.policy.dynamic.zip(scale).zip(next.as_ref())).map(|((rule, scale), next)| {
                DynamicLaunch::new(
                    buffer(scale),
                    // The scale is the third buffer, after the sums and the verdict.
                    if in_place {
                        BufferArg::alias(2, 1)
                    } else {
                        buffer(next)
                    },
                    rule.growth as f32,
                    rule.backoff as f32,
                    rule.interval as f32,
                )
            });
        let units = units(&sums.client);
        // SAFETY: the sums are read below their length, the verdict has all its positions, and
        // each scale has one value.
        unsafe {
            kernels::decide::launch_unchecked(
                &sums.client,
                CubeCount::new_single(),
                CubeDim::new_1d(units as u32),
                buffer(&sums),
                buffer(verdict),
                dynamic.into(),
                self.fixed_scale as f32,
                (self.policy.max_norm).map_or(0.0, |max_norm| {
                    (max_norm as f32).clamp(f32::MIN_POSITIVE, f32::MAX)
                }),
                CLIP_EPSILON as f32,
                units,
            );
        }
        next
    }
}
