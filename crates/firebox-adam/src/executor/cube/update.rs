//! Launches a whole step on one device.
#![allow(unsafe_code)]

use burn::{
    backend::{TensorMetadata, cubecl::dtype_to_storage_type},
    cubecl::prelude::*,
    tensor::{Bytes, DType, Shape},
};
use burn_cubecl::{kernel::into_contiguous, tensor::CubeTensor};
use firebox_backend::cube::Launch;

use super::{
    batch::{Batch, LARGE},
    buffers::{buffer, empty_like, is_unobserved, unshared},
    grid::Grid,
    kernels::update::{self as kernels, BucketLaunch, DecidedLaunch, MemberLaunch, ScalarsLaunch},
    norm::Decision,
};
use crate::{
    encoding::{Moments, Planes},
    precision::Precision,
    rule::{Average, Coefficients},
    scaling::verdict,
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

/// All that an update changes besides the weights.
struct State {
    buckets: Vec<Bucket>,
    verdict: Option<CubeTensor>,
    scale: Option<CubeTensor>,
}

impl State {
    /// In the order of `Update`'s inputs.
    fn tensors(&self) -> impl Iterator<Item = &CubeTensor> {
        let buckets = self.buckets.iter();
        (buckets.flat_map(|bucket| bucket.planes.as_ref().present().chain(&bucket.skips)))
            .chain(&self.verdict)
            .chain(&self.scale)
    }
}

/// What the host changes from step to step: the step count in two halves, each of which an f32
/// holds exactly, the rate, and the two factors of the decay.
type Schedule = [f32; 5];

struct Schedules {
    distinct: Vec<Schedule>,
    /// Where the verdict has each dispatch's.
    positions: Vec<usize>,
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

        // Only an update that stays in its buffers can be recorded.
        let schedules = self.overwrite.then(|| self.schedules()).flatten();
        let recorded = self.decision.as_ref().zip(schedules);
        if let (Some(decision), None) = (&self.decision, &recorded) {
            decision.graphs.clear();
        }
        let own = |tensor| match &recorded {
            Some((decision, _)) => decision.graphs.adopt(tensor),
            None => unshared(tensor),
        };
        let mut next = || own(inputs.next().expect("the inputs follow `Update`'s order"));
        let decides = self.decision.is_some();
        let mut state = State {
            buckets: (self.buckets.iter())
                .map(|layout| Bucket {
                    planes: layout.clone().map(|()| next()),
                    skips: decides.then(&mut next),
                })
                .collect(),
            verdict: decides.then(next),
            scale: inputs.next(),
        };

        if let Some((decision, schedules)) = &recorded {
            state.scale = state.scale.map(own);
            let run = || {
                self.run(
                    &mut params.clone(),
                    &grads,
                    &state,
                    &targets,
                    Some(schedules),
                )
            };
            self.replay(decision, schedules, [&params, &grads], &state, || {
                drop(run())
            });
        } else {
            state.scale = self.run(&mut params, &grads, &state, &targets, None);
        }
        params.extend(state.tensors().cloned());
        params
    }
}

impl Update {
    /// Leaves the new weights in `params`, and returns the next loss scale.
    fn run(
        &self,
        params: &mut [CubeTensor],
        grads: &[CubeTensor],
        state: &State,
        targets: &[Target],
        schedules: Option<&Schedules>,
    ) -> Option<CubeTensor> {
        let (verdict, in_place) = (state.verdict.as_ref(), schedules.is_some());
        let scale = (self.decision.as_ref().zip(verdict)).and_then(|(decision, verdict)| {
            decision.run(grads, verdict, state.scale.as_ref(), in_place)
        });
        for (index, (dispatch, &target)) in self.dispatches.iter().zip(targets).enumerate() {
            let members = &dispatch.batch.members;
            let out = |&member: &usize| match (target, &params[member]) {
                (Target::Params, param) => param.clone(),
                (Target::Grads, _) => grads[member].clone(),
                (Target::New, param) => empty_like(param, param.shape(), param.dtype),
            };
            let outs: Vec<_> = members.iter().map(out).collect();
            let buffers = Buffers {
                params,
                grads,
                outs: &outs,
                target,
                bucket: &state.buckets[dispatch.bucket],
                verdict,
                schedule: schedules.map(|schedules| schedules.positions[index]),
            };
            dispatch.launch(&self.segments, &buffers);
            // The old weights are freed here, so the next dispatch's new ones take their place.
            for (&member, out) in members.iter().zip(outs) {
                params[member] = out;
            }
        }
        scale
    }

    /// Sends this step's schedules, and calls `launches` unless the same buffers have a recording.
    fn replay(
        &self,
        decision: &Decision,
        schedules: &Schedules,
        [params, grads]: [&[CubeTensor]; 2],
        state: &State,
        launches: impl Fn() + Sync,
    ) {
        let verdict = state.verdict.as_ref().expect("a decision has a verdict");
        let bytes = Bytes::from_elems(schedules.distinct.concat());
        let part = (verdict.handle.clone()).offset_start(4 * verdict::SCHEDULES as u64);
        let rest = part.size_in_used() - bytes.len() as u64;
        verdict.client.write(&part.offset_end(rest), bytes);

        let mut variant = vec![decision.fixed_scale.to_bits()];
        for (dispatch, &position) in self.dispatches.iter().zip(&schedules.positions) {
            let members = &dispatch.batch.members;
            let words = [position, members.len()]
                .into_iter()
                .chain(members.iter().copied());
            variant.extend(words.map(|word| word as u64));
        }
        let written: Vec<_> = params.iter().chain(state.tensors()).collect();
        // SAFETY: the launches allocate the sums of squares and use these buffers. Their arguments
        // follow from the buffers, the variant and settings that never change.
        unsafe { (decision.graphs).run(&written, &Vec::from_iter(grads), variant, launches) };
    }

    /// None if the verdict has no room for them.
    fn schedules(&self) -> Option<Schedules> {
        let (mut distinct, mut positions) = (Vec::new(), Vec::new());
        for schedule in self.dispatches.iter().map(Dispatch::schedule) {
            let index = distinct.iter().position(|known| *known == schedule);
            positions.push(verdict::SCHEDULES + schedule.len() * index.unwrap_or(distinct.len()));
            distinct.extend(index.is_none().then_some(schedule));
        }
        let fits = verdict::SCHEDULES + distinct.as_flattened().len() <= verdict::LEN;
        fits.then_some(Schedules {
            distinct,
            positions,
        })
    }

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
    schedule: Option<usize>,
}

impl Dispatch {
    fn counted_steps(&self) -> u32 {
        self.steps.try_into().unwrap_or(u32::MAX)
    }

    fn schedule(&self) -> Schedule {
        let (steps, c) = (self.counted_steps(), &self.coefficients);
        let halves = [steps >> 16, steps & 0xffff].map(f64::from);
        [
            halves[0],
            halves[1],
            self.rate,
            c.keep_aligned,
            c.keep_opposed,
        ]
        .map(|value| value as f32)
    }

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
        // CubeCL keeps a buffer for each set of arguments, so those that the device works out stay 0.
        let (steps, rate, coefficients) = match buffers.schedule {
            Some(_) => (
                0,
                0.0,
                Coefficients {
                    correction2: 0.0,
                    step_size: 0.0,
                    keep_aligned: 0.0,
                    keep_opposed: 0.0,
                    average_gain: 0.0,
                    ..self.coefficients
                },
            ),
            None => (self.counted_steps(), self.rate, self.coefficients),
        };
        let decided =
            (buffers.verdict.zip(buffers.bucket.skips.as_ref())).map(|(verdict, skips)| {
                let (least_gain, head_start) =
                    (self.average).map_or((0.0, 0.0), Average::least_gain_and_head_start);
                DecidedLaunch::new(
                    buffer(verdict),
                    buffer(skips),
                    steps,
                    rate as f32,
                    least_gain as f32,
                    head_start as f32,
                    buffers.schedule.into(),
                )
            });
        let wide = self.precision.computed_in();
        let c = coefficients.map(|value| InputScalar::new(value, dtype_to_storage_type(wide)));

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
