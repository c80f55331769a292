//! Copies or adds up several tensors in one dispatch.
#![allow(unsafe_code)]

use burn::{
    backend::{TensorMetadata, cubecl::dtype_to_storage_type},
    cubecl::{self, client::Client, prelude::*, server::Handle},
};
use burn_cubecl::{
    kernel::into_contiguous, ops::numeric::empty_device_contiguous_dtype, tensor::CubeTensor,
};

const MOST_PAIRS: usize = 8;
const UNITS: usize = 64;
const ITEMS_FOR_EACH_UNIT: usize = 8;

/// Contiguous copies, in buffers that nothing else refers to.
pub fn copies(sources: Vec<CubeTensor>) -> Vec<CubeTensor> {
    let empty = |like: &CubeTensor| {
        empty_device_contiguous_dtype(
            like.client.clone(),
            like.device.clone(),
            like.shape(),
            like.dtype,
        )
    };
    let copies: Vec<_> = sources.iter().map(empty).collect();
    copy(sources.into_iter().zip(&copies), None);
    copies
}

/// Copies each source to its target, which is contiguous and starts its allocation. Nothing is
/// copied if there is an f32 tensor `unless` whose first element is not 0.
///
/// # Panics
///
/// If a target has another size than its source.
pub fn copy<'a>(
    pairs: impl IntoIterator<Item = (CubeTensor, &'a CubeTensor)>,
    unless: Option<&CubeTensor>,
) {
    let pairs = pairs
        .into_iter()
        .map(|(source, target)| (source, target, false));
    for_each_dispatch(
        pairs.collect(),
        words,
        |dispatch: Dispatch<'_, _, _, _, Vec<u32>>| {
            // SAFETY: a source and its target each hold `words` words, as allocations are padded to
            // whole ones, and no unit goes past that. `unless` is bound with its own length.
            unsafe {
                copy_words::launch_unchecked(
                    dispatch.client,
                    dispatch.count,
                    dispatch.dim,
                    dispatch.address_type,
                    dispatch.sources,
                    dispatch.targets,
                    unless
                        .map(|it| BufferArg::from_raw_parts(it.handle.clone(), words(it)))
                        .into(),
                    dispatch.lens,
                    dispatch.span,
                );
            }
        },
    );
}

/// Writes each float source times the first element of the f32 tensor `factor` to its target, or adds
/// it where the flag is set. It computes in f32. Each target is contiguous.
///
/// # Panics
///
/// If a target has another number of elements than its source.
pub fn add_scaled(mut pairs: Vec<(CubeTensor, &CubeTensor, bool)>, factor: &CubeTensor) {
    let dtypes = |(source, target, _): &Pair<'_>| [source.dtype, target.dtype];
    while let Some(first) = pairs.first().map(dtypes) {
        let alike = pairs.extract_if(.., |pair| dtypes(pair) == first).collect();
        for_each_dispatch(
            alike,
            |tensor| tensor.meta.num_elements(),
            |dispatch| {
                // SAFETY: a source and its target each hold as many elements of these types as the kernel
                // is told, and no unit goes past that. `factor` is bound with its own length.
                unsafe {
                    scale_elements::launch_unchecked(
                        dispatch.client,
                        dispatch.count,
                        dispatch.dim,
                        dispatch.address_type,
                        dispatch.sources,
                        dispatch.targets,
                        BufferArg::from_raw_parts(factor.handle.clone(), words(factor)),
                        dispatch.lens,
                        dispatch.flags,
                        dispatch.span,
                        first.map(dtype_to_storage_type),
                    );
                }
            },
        );
    }
}

/// A source, its target, and a flag for the kernel.
type Pair<'a> = (CubeTensor, &'a CubeTensor, bool);

/// A row of workgroups for each pair, and `span` consecutive items for each workgroup.
struct Dispatch<'a, S, T, L, F> {
    client: &'a Client,
    count: CubeCount,
    dim: CubeDim,
    address_type: AddressType,
    sources: S,
    targets: T,
    lens: L,
    flags: F,
    span: usize,
}

/// `len` counts the items in a contiguous tensor's buffer, as the kernel reads them.
fn for_each_dispatch<S, T, L, F>(
    pairs: Vec<Pair<'_>>,
    len: fn(&CubeTensor) -> usize,
    launch: impl Fn(Dispatch<'_, S, T, L, F>),
) where
    S: FromIterator<BufferArg>,
    T: FromIterator<BufferArg>,
    L: FromIterator<usize>,
    F: FromIterator<u32>,
{
    let pairs: Vec<_> = (pairs.into_iter().filter(|(source, ..)| len(source) > 0))
        .map(|(source, target, flag)| (into_contiguous(source), target, flag))
        .collect();
    let Some((first, ..)) = pairs.first() else {
        return;
    };
    let (client, hardware) = (&first.client, &first.client.properties().hardware);
    let units = UNITS.min(hardware.max_units_per_cube as usize);
    // One binding is CubeCL's own, and a kernel has one more.
    let most = ((hardware.max_bindings as usize - 2) / 2).min(MOST_PAIRS);
    for pairs in pairs.chunks(most) {
        for (source, target, _) in pairs {
            assert_eq!(len(source), len(target), "a copy keeps its size");
        }
        let lens = || pairs.iter().map(|(source, ..)| len(source));
        let longest = lens().max().unwrap_or(0);
        let span =
            (longest.div_ceil(hardware.max_cube_count.0 as usize)).max(units * ITEMS_FOR_EACH_UNIT);
        // SAFETY: `len` is what the tensor's buffer holds.
        let buffer =
            |it: &CubeTensor| unsafe { BufferArg::from_raw_parts(it.handle.clone(), len(it)) };
        launch(Dispatch {
            client,
            count: CubeCount::Static(longest.div_ceil(span) as u32, pairs.len() as u32, 1),
            dim: CubeDim::new_1d(units as u32),
            address_type: AddressType::from_len(longest + 2 * span),
            sources: pairs.iter().map(|(source, ..)| buffer(source)).collect(),
            targets: pairs.iter().map(|(_, target, _)| buffer(target)).collect(),
            lens: lens().collect(),
            flags: pairs.iter().map(|&(.., flag)| flag.into()).collect(),
            span,
        });
    }
}

/// Makes a read of `target` fail if one of `source` does, as after a launch from the one to the other.
pub fn inherit_failure(source: &CubeTensor, target: &CubeTensor) {
    touch(&source.handle, target);
}

/// Takes back the failure that CubeCL has marked a buffer with, whose bytes are known to be sound.
pub(super) fn restore(tensor: &CubeTensor) {
    touch(&tensor.client.empty(4), tensor);
}

/// CubeCL goes by which buffers a kernel's code reads and writes, whether or not that code is reached.
fn touch(source: &Handle, target: &CubeTensor) {
    // SAFETY: with a count of 0 the kernel reaches no memory.
    unsafe {
        copy_words::launch_unchecked(
            &target.client,
            CubeCount::new_single(),
            CubeDim::new_1d(1),
            AddressType::U32,
            [BufferArg::from_raw_parts(source.clone(), 0)]
                .into_iter()
                .collect(),
            [BufferArg::from_raw_parts(target.handle.clone(), 0)]
                .into_iter()
                .collect(),
            None.into(),
            [0].into_iter().collect(),
            0,
        );
    }
}

fn words(tensor: &CubeTensor) -> usize {
    (tensor.meta.num_elements() * tensor.dtype.size()).div_ceil(4)
}

#[cube(launch_unchecked, address_type = "dynamic")]
fn copy_words(
    sources: &Sequence<Box<[u32]>>,
    targets: &mut Sequence<Box<[u32]>>,
    unless: ComptimeOption<&[f32]>,
    words: &Sequence<usize>,
    span: usize,
) {
    let from = CUBE_POS_X as usize * span;
    let mut is_wanted = true;
    #[comptime]
    if let ComptimeOption::Some(unless) = unless {
        is_wanted = unless[0] == 0.0;
    }
    #[unroll]
    for k in 0..words.len() {
        if is_wanted && CUBE_POS_Y as usize == k {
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

#[cube(launch_unchecked, address_type = "dynamic")]
fn scale_elements<S: Float, T: Float>(
    sources: &Sequence<Box<[S]>>,
    targets: &mut Sequence<Box<[T]>>,
    factor: &[f32],
    lens: &Sequence<usize>,
    adds: &Sequence<u32>,
    span: usize,
    #[define(S, T)] _types: [ElemType; 2],
) {
    let from = CUBE_POS_X as usize * span;
    #[unroll]
    for k in 0..lens.len() {
        if CUBE_POS_Y as usize == k {
            let end = *lens.index(k);
            let to = select(from + span < end, from + span, end);
            let mut i = from + UNIT_POS as usize;
            while i < to {
                let mut value = f32::cast_from(sources.index(k)[i]) * factor[0];
                if *adds.index(k) != 0 {
                    value += f32::cast_from(targets.index_mut(k)[i]);
                }
                targets.index_mut(k)[i] = T::cast_from(value);
                i += CUBE_DIM as usize;
            }
        }
    }
}
