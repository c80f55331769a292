//! Copies several tensors in one dispatch.
#![allow(unsafe_code)]

use burn::{
    backend::{Cube, TensorMetadata},
    cubecl::{self, prelude::*},
    tensor::{DType, Shape},
};
use burn_cubecl::{
    kernel::into_contiguous, ops::numeric::empty_device_contiguous_dtype, tensor::CubeTensor,
};
use firebox_adam::cube_queue::{Launch, Queue};

use crate::cube::Primitive;

const MOST_PAIRS: usize = 8;
const UNITS: usize = 64;
const WORDS_FOR_EACH_UNIT: usize = 8;

/// Contiguous copies on this thread's stream, in buffers that nothing else refers to.
pub(super) fn duplicate(tensors: Vec<Primitive>) -> Vec<Primitive> {
    if tensors.is_empty() {
        return tensors;
    }
    Cube::submit(Renew(copies), tensors)
}

/// New tensors in the same buffers, which are then shared and so never written in place.
pub(super) fn alias(tensors: Vec<Primitive>) -> Vec<Primitive> {
    if tensors.is_empty() {
        return tensors;
    }
    Cube::submit(Renew(|same| same), tensors)
}

#[derive(Clone, Debug)]
struct Renew(fn(Vec<CubeTensor>) -> Vec<CubeTensor>);

impl Launch for Renew {
    const NAME: &'static str = "firebox_train_renew";

    fn outputs(&self, inputs: Vec<(Shape, DType)>) -> Vec<(Shape, DType)> {
        inputs
    }

    fn launch(&self, inputs: Vec<CubeTensor>) -> Vec<CubeTensor> {
        self.0(inputs)
    }
}

pub(super) fn copies(sources: Vec<CubeTensor>) -> Vec<CubeTensor> {
    let empty = |like: &CubeTensor| {
        empty_device_contiguous_dtype(
            like.client.clone(),
            like.device.clone(),
            like.shape(),
            like.dtype,
        )
    };
    let copies: Vec<_> = sources.iter().map(empty).collect();
    copy(sources, &copies);
    copies
}

/// Each target is contiguous, starts its allocation, and has the shape and dtype of its source.
pub(super) fn copy(sources: Vec<CubeTensor>, targets: &[CubeTensor]) {
    let pairs: Vec<_> = (sources.into_iter().map(into_contiguous).zip(targets))
        .filter(|(source, _)| words(source) > 0)
        .collect();
    let Some((first, _)) = pairs.first() else {
        return;
    };
    let (client, hardware) = (&first.client, &first.client.properties().hardware);
    let units = UNITS.min(hardware.max_units_per_cube as usize);
    // One binding is CubeCL's own.
    let most = ((hardware.max_bindings as usize - 1) / 2).min(MOST_PAIRS);
    for pairs in pairs.chunks(most) {
        let longest = pairs
            .iter()
            .map(|(source, _)| words(source))
            .max()
            .unwrap_or(0);
        let span =
            (longest.div_ceil(hardware.max_cube_count.0 as usize)).max(units * WORDS_FOR_EACH_UNIT);
        for (source, target) in pairs {
            assert_eq!(words(source), words(target), "a copy keeps its size");
        }
        // SAFETY: a source and its target each hold `words` words, as allocations are padded to
        // whole ones, and no unit goes past that.
        unsafe {
            let buffer = |tensor: &CubeTensor| {
                BufferArg::from_raw_parts(tensor.handle.clone(), words(tensor))
            };
            copy_words::launch_unchecked(
                client,
                CubeCount::Static(longest.div_ceil(span) as u32, pairs.len() as u32, 1),
                CubeDim::new_1d(units as u32),
                AddressType::from_len(longest + 2 * span),
                pairs.iter().map(|(source, _)| buffer(source)).collect(),
                pairs.iter().map(|(_, target)| buffer(target)).collect(),
                pairs.iter().map(|(source, _)| words(source)).collect(),
                span,
            );
        }
    }
}

fn words(tensor: &CubeTensor) -> usize {
    (tensor.meta.num_elements() * tensor.dtype.size()).div_ceil(4)
}

/// A row of workgroups for each pair, and `span` consecutive words for each workgroup.
#[cube(launch_unchecked, address_type = "dynamic")]
fn copy_words(
    sources: &Sequence<Box<[u32]>>,
    targets: &mut Sequence<Box<[u32]>>,
    words: &Sequence<usize>,
    span: usize,
) {
    let from = CUBE_POS_X as usize * span;
    #[unroll]
    for k in 0..words.len() {
        if CUBE_POS_Y as usize == k {
            let end = *words.index(k);
            let to = select(from + span < end, from + span, end);
            let mut i = from + UNIT_POS as usize;
            while i < to {
                targets.index_mut(k)[i] = sources.index(k)[i];
                i += CUBE_DIM as usize;
            }
        }
    }
}
