//! Launches a whole step on one device.
#![allow(unsafe_code)]

use burn::{
    backend::{TensorMetadata, cubecl::dtype_to_storage_type},
    cubecl::prelude::*,
    tensor::{DType, Shape},
};
use burn_cubecl::{kernel::into_contiguous, tensor::CubeTensor};

use super::{
    batch::{Batch, LARGE},
    buffers::{buffer, empty_like, is_unobserved, unshared},
    grid::Grid,
    kernels::update::{self as kernels, BucketLaunch, DecidedLaunch, MemberLaunch, ScalarsLaunch},
    norm::Decision,
};
use crate::{
    cube_queue::Launch,
    encoding::{Moments, Planes},
    precision::Precision,
    rule::{Average, Coefficients},
};

/// Where a parameter's state lies in its bucket.
#[derive(Clone, Debug)]
pub(super) struct Segment {
    pub start: usize,
    pub position: usize,
    pub noise: u32,
}

/// Parameters that share a bucket and their coefficients.
#[derive(Clone, Debug)]
pub(super) struct Dispatch {
    pub batch: Batch,
    pub grid: Grid,
    pub bucket: usize,
    pub precision: Precision,
    pub coefficients: Coefficients<f64>,
    /// What the device needs to work out the coefficients of another step count.
    pub steps: u64,
    pub rate: f64,
    pub average: Option<Average>,
}

/// Takes the parameters, their gradients, each bucket's planes and skips, and a decision's verdict and
/// loss scale. Returns the same, new, without the gradients.
#[derive(Clone, Debug)]
pub(super) struct Update {
    pub segments: Vec<Segment>,
    pub buckets: Vec<Planes<()>>,
    pub dispatches: Vec<Dispatch>,
    pub decision: Option<Decision>,
    pub overwrite: bool,
}

struct Bucket {
    planes: Planes<CubeTensor>,
    skips: Option<CubeTensor>,
}

/// The buffers that receive a dispatch's new weights.
#[derive(Clone, Copy)]
enum Target {
    Params,
    Grads,
    New,
}

impl Launch for Update {
    const NAME: &'static str = "firebox_adam_update";

    fn outputs(&self, mut inputs: Vec<(Shape, DType)>) -> Vec<(Shape, DType)> {
        inputs.drain(self.segments.len()..2 * self.segments.len());
        inputs
    }

    fn launch(&self, inputs: Vec<CubeTensor>) -> Vec<CubeTensor> {
        let mut inputs = inputs.into_iter().map(into_contiguous);
        let mut params: Vec<_> = inputs.by_ref().take(self.segments.len()).collect();
        let grads: Vec<_> = inputs.by_ref().take(self.segments.len()).collect();
        // Before any launch of this step holds a binding.
        let targets: Vec<_> = (self.dispatches.iter())
            .map(|dispatch| self.target(&dispatch.batch, &params, &grads))
            .collect();

        let mut next = || unshared(inputs.next().expect("the inputs follow `Update`'s order"));
        let decides = self.decision.is_some();
        let buckets: Vec<_> = (self.buckets.iter())
            .map(|layout| Bucket {
                planes: layout.clone().map(|()| next()),
                skips: decides.then(&mut next),
            })
            .collect();
        let verdict = decides.then(next);
        let scale = (self.decision.as_ref().zip(verdict.as_ref()))
            .and_then(|(decision, verdict)| decision.run(&grads, verdict, inputs.next()));

        for (dispatch, target) in self.dispatches.iter().zip(targets) {
            let members = &dispatch.batch.members;
            let out = |&member: &usize| match (target, &params[member]) {
                (Target::Params, param) => param.clone(),
                (Target::Grads, _) => grads[member].clone(),
                (Target::New, param) => empty_like(param, param.shape(), param.dtype),
            };
            let outs: Vec<_> = members.iter().map(out).collect();
            let buffers = Buffers {
                params: &params,
                grads: &grads,
                outs: &outs,
                target,
                bucket: &buckets[dispatch.bucket],
                verdict: verdict.as_ref(),
            };
            dispatch.launch(&self.segments, &buffers);
            // The old weights are freed here, so the next dispatch's new ones take their place.
            for (&member, out) in members.iter().zip(outs) {
                params[member] = out;
            }
        }

        let buckets = buckets
            .into_iter()
            .flat_map(|bucket| bucket.planes.present().chain(bucket.skips));
        params.extend(buckets.chain(verdict).chain(scale));
        params
    }
}

impl Update {
    /// A new buffer costs no more traffic than the old one. Only a large tensor is worth the
    /// further kernels that writing in place compiles.
    fn target(&self, batch: &Batch, params: &[CubeTensor], grads: &[CubeTensor]) -> Target {
        let (param, grad) = (&params[batch.members[0]], &grads[batch.members[0]]);
        let is_large = param.meta.num_elements() >= LARGE;
        if self.overwrite || (is_large && is_unobserved(param)) {
            Target::Params
        } else if is_large && is_unobserved(grad) {
            Target::Grads
        } else {
            Target::New
        }
    }
}

struct Buffers<'a> {
    params: &'a [CubeTensor],
    grads: &'a [CubeTensor],
    /// One for each member of the dispatch.
    outs: &'a [CubeTensor],
    target: Target,
    bucket: &'a Bucket,
    verdict: Option<&'a CubeTensor>,
}

impl Dispatch {
    fn launch(&self, segments: &[Segment], buffers: &Buffers<'_>) {
        let (batch, grid) = (&self.batch, &self.grid);
        let len = |member: usize| buffers.params[member].meta.num_elements();
        let out = |(slot, member)| match buffers.target {
            Target::Params => BufferArg::alias(slot, len(member)),
            Target::Grads => BufferArg::alias(batch.slots + slot, len(member)),
            Target::New => buffer(&buffers.outs[slot.min(buffers.outs.len() - 1)]),
        };
        let member = |member: usize| {
            let Segment {
                start,
                position,
                noise,
            } = segments[member];
            MemberLaunch::new(
                len(member) / grid.width,
                start / grid.width,
                position as u32,
                noise,
            )
        };
        let last_start = batch.padded().map(|member| segments[member].start).max();

        let planes = buffers.bucket.planes.as_ref().map(buffer);
        let (first, second, packed) = match planes.moments {
            Moments::Wide { first, second } => (Some(first), Some(second), None),
            Moments::PackedBf16(words) => (None, None, Some(words)),
        };
        let decided =
            (buffers.verdict.zip(buffers.bucket.skips.as_ref())).map(|(verdict, skips)| {
                let (least_gain, head_start) =
                    (self.average).map_or((0.0, 0.0), Average::least_gain_and_head_start);
                DecidedLaunch::new(
                    buffer(verdict),
                    buffer(skips),
                    self.steps.try_into().unwrap_or(u32::MAX),
                    self.rate as f32,
                    least_gain as f32,
                    head_start as f32,
                )
            });
        let wide = self.precision.computed_in();
        let c =
            (self.coefficients).map(|value| InputScalar::new(value, dtype_to_storage_type(wide)));

        // SAFETY: a member's weights, gradient and new weights hold `len` elements of the type that
        // the kernel reads them as, and so does each plane from `start` on. `width` divides both,
        // no unit goes past `len`, and the bucket has a count for each member.
        unsafe {
            kernels::update::launch_unchecked(
                &buffers.outs[0].client,
                grid.count(),
                grid.dim(),
                grid.address_type(last_start.unwrap_or(0)),
                grid.width,
                batch
                    .padded()
                    .map(|member| buffer(&buffers.params[member]))
                    .collect(),
                batch
                    .padded()
                    .map(|member| buffer(&buffers.grads[member]))
                    .collect(),
                batch.padded().enumerate().map(out).collect(),
                BucketLaunch::new(
                    first.into(),
                    second.into(),
                    packed.into(),
                    planes.max_second.into(),
                    planes.master.into(),
                    planes.average.into(),
                ),
                decided.into(),
                batch.padded().map(member).collect(),
                grid.span,
                ScalarsLaunch::new(
                    c.grad_scale,
                    c.l2,
                    c.beta1,
                    c.gain1,
                    c.beta2,
                    c.gain2,
                    c.correction2,
                    c.epsilon,
                    c.step_size,
                    c.keep_aligned,
                    c.keep_opposed,
                    c.average_gain,
                ),
                self.coefficients.l2 != 0.0,
                [self.precision.stored_as(), wide].map(dtype_to_storage_type),
            );
        }
    }
}
