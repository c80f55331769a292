//! Chooses the buffers and the grid of each kernel.
#![allow(unsafe_code)]

use burn::{
    backend::{TensorMetadata, cubecl::dtype_to_storage_type},
    cubecl::{calculate_cube_count_elemwise, prelude::*},
    tensor::{DType, Shape},
};
use burn_cubecl::{
    kernel::into_contiguous, ops::numeric::empty_device_contiguous_dtype, tensor::CubeTensor,
};

use super::{
    kernels::{self, ScalarsLaunch},
    queue::Launch,
};
use crate::{
    cpu::{Planes, Precision},
    rule::Coefficients,
    state::computed_in,
};

/// Takes the parameter, its gradient and the planes; returns the new parameter and the planes.
#[derive(Clone, Debug)]
pub(super) struct Update {
    pub layout: Planes<()>,
    pub precision: Precision,
    pub coefficients: Coefficients<f64>,
    pub noise_start: u32,
}

impl Launch for Update {
    const NAME: &'static str = "firebox_adam_update";

    fn outputs(&self, mut inputs: Vec<(Shape, DType)>) -> Vec<(Shape, DType)> {
        inputs.remove(1);
        inputs
    }

    fn launch(&self, inputs: Vec<CubeTensor>) -> Vec<CubeTensor> {
        let mut inputs = inputs.into_iter().map(into_contiguous);
        let mut next = || {
            inputs
                .next()
                .expect("the weights, the gradients, then each plane")
        };
        let (param, grad) = (next(), next());
        // Planes are shared only after the optimizer itself was cloned.
        let planes = self
            .layout
            .clone()
            .map(|()| next())
            .map(|plane| if plane.can_mut() { plane } else { plane.copy() });

        let (client, len) = (&param.client, param.meta.num_elements());
        let (out, out_arg) = if param.can_mut() {
            (param.clone(), BufferArg::alias(0, len))
        } else if grad.can_mut() {
            (grad.clone(), BufferArg::alias(1, len))
        } else {
            let out = empty_like(&param, param.shape(), param.dtype);
            (out.clone(), buffer(&out))
        };

        let wide = computed_in(self.precision);
        let width = client
            .io_optimized_vector_sizes(wide.size())
            .find(|&width| len.is_multiple_of(width))
            .unwrap_or(1);
        let cube_dim = CubeDim::new(client, len / width);
        let c = self
            .coefficients
            .map(|value| InputScalar::new(value, dtype_to_storage_type(wide)));
        let scalars = ScalarsLaunch::new(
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
            self.noise_start,
        );
        let packed = planes.second.is_none();
        // SAFETY: every buffer holds `len` elements of the type that the kernel reads it as, `width`
        // divides `len`, and a unit past the end stops before it touches any.
        unsafe {
            kernels::update::launch_unchecked(
                client,
                calculate_cube_count_elemwise(client, len / width, cube_dim),
                cube_dim,
                AddressType::from_len(len),
                width,
                buffer(&param),
                buffer(&grad),
                out_arg,
                (!packed).then(|| buffer(&planes.first)).into(),
                planes.second.as_ref().map(buffer).into(),
                packed.then(|| buffer(&planes.first)).into(),
                planes.max_second.as_ref().map(buffer).into(),
                planes.master.as_ref().map(buffer).into(),
                scalars,
                self.coefficients.l2 != 0.0,
                [stored_as(self.precision), wide].map(dtype_to_storage_type),
            );
        }
        [out].into_iter().chain(planes.present()).collect()
    }
}

/// Takes a gradient; returns partial sums of its scaled squares. Burn's own sum may use atomics, whose
/// order would keep a resumed run from repeating the bits of the unbroken one.
#[derive(Clone, Debug)]
pub(super) struct Squares {
    pub scale: f64,
    pub precision: Precision,
}

impl Squares {
    /// Enough units to fill a GPU, and few enough sums to read back quickly.
    fn units(len: usize) -> usize {
        len.div_ceil(256).min(16 * 1024)
    }
}

impl Launch for Squares {
    const NAME: &'static str = "firebox_adam_squares";

    fn outputs(&self, inputs: Vec<(Shape, DType)>) -> Vec<(Shape, DType)> {
        vec![(
            [Self::units(inputs[0].0.num_elements())].into(),
            computed_in(self.precision),
        )]
    }

    fn launch(&self, mut inputs: Vec<CubeTensor>) -> Vec<CubeTensor> {
        let grad = into_contiguous(inputs.remove(0));
        let (client, len, wide) = (
            &grad.client,
            grad.meta.num_elements(),
            computed_in(self.precision),
        );
        let units = Self::units(len);
        let sums = empty_like(&grad, [units].into(), wide);
        let cube_dim = CubeDim::new(client, units);
        kernels::squares::launch(
            client,
            calculate_cube_count_elemwise(client, units, cube_dim),
            cube_dim,
            AddressType::from_len(len + units),
            buffer(&grad),
            buffer(&sums),
            InputScalar::new(self.scale, dtype_to_storage_type(wide)),
            [stored_as(self.precision), wide].map(dtype_to_storage_type),
        );
        vec![sums]
    }
}

fn stored_as(precision: Precision) -> DType {
    match precision {
        Precision::F64 => DType::F64,
        Precision::F32 => DType::F32,
        Precision::F16 => DType::F16,
        Precision::Bf16 => DType::BF16,
    }
}

fn empty_like(tensor: &CubeTensor, shape: Shape, dtype: DType) -> CubeTensor {
    empty_device_contiguous_dtype(tensor.client.clone(), tensor.device.clone(), shape, dtype)
}

fn buffer(tensor: &CubeTensor) -> BufferArg {
    // SAFETY: every tensor here is contiguous, so its handle holds at least this many elements.
    unsafe { BufferArg::from_raw_parts(tensor.handle.clone(), tensor.meta.num_elements()) }
}
