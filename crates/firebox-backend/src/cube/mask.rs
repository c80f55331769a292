//! A dropout mask that is a hash of a pass's seed, the mask's number in that pass, and the position.
//!
//! Burn's random kernels take their seeds as arguments, which a recording would freeze. This one can
//! also read its seed from a buffer.

use burn::{
    backend::{
        BackendTensor, Cube, DispatchAutodiffContext, DispatchTensor, DispatchTensorKind,
        cubecl::dtype_to_storage_type,
    },
    cubecl::{self, calculate_cube_count_elemwise, prelude::*},
    tensor::{DType, Shape},
};
use burn_cubecl::{CubeDevice, ops::numeric::empty_device_contiguous_dtype, tensor::CubeTensor};
use burn_ir::{CustomOpIr, ScalarIr};

use super::launch::{Launch, Queue};

/// All that decides a mask, but for the seed.
#[derive(Clone, Debug)]
pub struct Mask {
    number: u32,
    rate: f64,
    shape: Shape,
    dtype: DType,
}

/// Where the kernel finds the seed.
#[derive(Clone, Copy, Debug)]
pub enum Key<'a> {
    /// In its arguments.
    Seed(u64),
    /// In two `u32`, the low one first.
    Buffer(&'a CubeTensor),
}

impl Mask {
    /// Queues the mask: 0 where an element is dropped, and elsewhere the factor that keeps the mean.
    pub(crate) fn queue(
        (seed, number): (u64, u32),
        rate: f64,
        (shape, dtype): (Shape, DType),
        device: &CubeDevice,
    ) -> DispatchTensor {
        let mask = Self {
            number,
            rate,
            shape,
            dtype,
        };
        let draw = Draw(mask, seed, device.clone());
        let factors = Cube::submit_to(device, draw, Vec::new()).remove(0);
        DispatchTensor {
            kind: DispatchTensorKind::Cube(BackendTensor::Float(factors)),
            autodiff: DispatchAutodiffContext::Disabled,
        }
    }

    /// The mask that this operation of Burn's fusion draws, if it draws one.
    pub fn of(operation: &CustomOpIr) -> Option<Self> {
        match (&*operation.id, &*operation.scalars, &*operation.outputs) {
            (Draw::NAME, &[ScalarIr::UInt(number), ScalarIr::Float(rate)], [out]) => Some(Self {
                number: number as u32,
                rate,
                shape: out.shape.clone(),
                dtype: out.dtype,
            }),
            _ => None,
        }
    }

    /// Launches the kernel. Both kinds of `key` give the same mask for the same seed.
    pub fn launch(&self, key: Key<'_>, device: &CubeDevice) -> CubeTensor {
        let (client, len) = (device.client(), self.shape.num_elements());
        let shape = self.shape.clone();
        let out = empty_device_contiguous_dtype(client.clone(), device.clone(), shape, self.dtype);
        let (seed, buffer) = match key {
            Key::Seed(seed) => (seed, None),
            Key::Buffer(buffer) => (0, Some(buffer.clone().into_buffer_arg())),
        };
        let dim = CubeDim::new(&client, len);
        factors::launch(
            &client,
            calculate_cube_count_elemwise(&client, len, dim),
            dim,
            out.clone().into_buffer_arg(),
            len,
            buffer.into(),
            seed as u32,
            (seed >> 32) as u32,
            self.number,
            (self.rate * 2f64.powi(32)) as u32,
            // At a rate of 1 an element can still reach the threshold, which has saturated.
            if self.rate < 1.0 {
                (1.0 / (1.0 - self.rate)) as f32
            } else {
                0.0
            },
            dtype_to_storage_type(self.dtype),
        );
        out
    }
}

#[derive(Clone, Debug)]
struct Draw(Mask, u64, CubeDevice);

impl Launch for Draw {
    const NAME: &'static str = "firebox_dropout_mask";

    fn scalars(&self) -> Vec<ScalarIr> {
        vec![
            ScalarIr::UInt(self.0.number.into()),
            ScalarIr::Float(self.0.rate),
        ]
    }

    fn outputs(&self, _: Vec<(Shape, DType)>) -> Vec<(Shape, DType)> {
        vec![(self.0.shape.clone(), self.0.dtype)]
    }

    fn launch(&self, _: Vec<CubeTensor>) -> Vec<CubeTensor> {
        vec![self.0.launch(Key::Seed(self.1), &self.2)]
    }
}

/// A two-round 32-bit mixer with low bias.
#[cube]
fn mix(x: u32) -> u32 {
    let x = (x ^ (x >> 16)) * 0x21f0_aaadu32;
    let x = (x ^ (x >> 15)) * 0x735a_2d97u32;
    x ^ (x >> 15)
}

#[cube(launch)]
#[allow(clippy::too_many_arguments, reason = "a kernel's scalars")]
fn factors<F: Float>(
    out: &mut [F],
    len: usize,
    buffer: ComptimeOption<&[u32]>,
    low: u32,
    high: u32,
    number: u32,
    threshold: u32,
    scale: f32,
    #[define(F)] _dtype: ElemType,
) {
    let mut seed_low = low;
    let mut seed_high = high;
    #[comptime]
    if let ComptimeOption::Some(buffer) = buffer {
        seed_low = buffer[0];
        seed_high = buffer[1];
    }
    let first = mix(seed_low ^ mix(number));
    let second = mix(seed_high + first);
    if ABSOLUTE_POS < len {
        let draw = mix(mix(ABSOLUTE_POS as u32 + first) ^ second);
        out[ABSOLUTE_POS] = F::cast_from(select(draw < threshold, 0.0f32, scale));
    }
}
