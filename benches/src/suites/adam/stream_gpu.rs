//! The streaming loop as a CubeCL kernel: one dispatch per tensor, with none of Burn in between.
#![allow(unsafe_code)]

use anyhow::Result;
use burn::{
    backend::DispatchDevice,
    cubecl::{
        self, calculate_cube_count_elemwise, client::Client, future::block_on, prelude::*,
        server::Handle,
    },
};
use firebox_measure::Span;

use super::{
    problem,
    stream::{STREAM, check_sums},
    trainee::Contender,
};

#[cube(launch)]
fn add<N: Size>(
    grads: &[Vector<f32, N>],
    a: &mut [Vector<f32, N>],
    b: &mut [Vector<f32, N>],
    c: &mut [Vector<f32, N>],
) {
    if ABSOLUTE_POS < grads.len() {
        let grad = grads[ABSOLUTE_POS];
        a[ABSOLUTE_POS] += grad;
        b[ABSOLUTE_POS] += grad;
        c[ABSOLUTE_POS] += grad;
    }
}

pub struct Stream {
    client: Client,
    tensors: Vec<[Handle; 4]>,
    elements: usize,
    steps: usize,
}

impl Stream {
    /// `None` on a device that is not CubeCL's.
    pub fn new(size: problem::Size, device: &burn::tensor::Device) -> Option<Self> {
        let DispatchDevice::Cube(device) = device.as_dispatch() else {
            return None;
        };
        let client = device.client();
        let filled = |value: f32| {
            client.create_from_slice(bytemuck::cast_slice(&vec![value; size.elements]))
        };
        let tensors = (0..size.tensors)
            .map(|_| [1.0, 0.0, 0.0, 0.0].map(filled))
            .collect();
        Some(Self {
            client,
            tensors,
            elements: size.elements,
            steps: 0,
        })
    }

    fn launch(&self, buffers: &[Handle; 4]) {
        let width = if self.elements.is_multiple_of(4) {
            4
        } else {
            1
        };
        let units = self.elements / width;
        let cube_dim = CubeDim::new(&self.client, units);
        let cube_count = calculate_cube_count_elemwise(&self.client, units, cube_dim);
        // SAFETY: each buffer was made from `elements` values.
        let [grads, a, b, c] = buffers
            .clone()
            .map(|handle| unsafe { BufferArg::from_raw_parts(handle, self.elements) });
        add::launch(&self.client, cube_count, cube_dim, width, grads, a, b, c);
    }
}

impl Contender for Stream {
    fn name(&self) -> &'static str {
        STREAM
    }

    fn step(&mut self, span: &mut Span<'_>) -> Result<()> {
        self.steps += 1;
        // Timed without the span's own wait for the device, which would be a second one.
        let (synced, elapsed) = firebox_measure::time(firebox_measure::Host, || {
            self.tensors.iter().for_each(|buffers| self.launch(buffers));
            block_on(self.client.sync())
        })?;
        span.record(elapsed);
        Ok(synced?)
    }

    fn finish(&mut self) -> Result<Option<usize>> {
        for handle in self.tensors.iter().flat_map(|[_, sums @ ..]| sums) {
            let bytes = self.client.read_one(handle.clone())?;
            check_sums(
                &bytemuck::pod_collect_to_vec(&bytes)[..self.elements],
                self.steps,
            )?;
        }
        Ok(None)
    }
}
