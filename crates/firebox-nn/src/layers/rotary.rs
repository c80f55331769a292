use burn::nn::RotaryEncoding;
use burn::tensor::{Tensor, assert_shape};
use firebox_backend::HostTensor;

use crate::cpu::Layout::HeadsTogether;
use crate::fused::Fused;
use crate::kernels::rotary::Rotation;
use crate::operation::{Operation, input};

/// Rotary positions with the angles of Burn's `RotaryEncoding`, for `[batch, head, position, depth]`.
#[derive(Clone, Copy, Debug)]
pub struct Rotary<'a> {
    encoding: &'a RotaryEncoding,
    halves: bool,
    pub(super) start: usize,
}

impl<'a> Rotary<'a> {
    /// Rotates neighbouring elements, as Burn does.
    pub fn neighbours(encoding: &'a RotaryEncoding) -> Self {
        Self {
            encoding,
            halves: false,
            start: 0,
        }
    }

    /// Rotates each element of a head's first half with one of its second, as Hugging Face's Llama does.
    pub fn halves(encoding: &'a RotaryEncoding) -> Self {
        Self {
            halves: true,
            ..Self::neighbours(encoding)
        }
    }

    /// The first position, as in `RotaryEncoding::apply`. By default 0.
    pub fn start(self, start: usize) -> Self {
        Self { start, ..self }
    }

    fn on_cpu(&self, x: &Tensor<4>, angles: Tensor<3>) -> Option<Tensor<4>> {
        let (operation, [input]) = Operation::start([input(x)])?;
        let (cpu, shape) = (operation.cpu, x.dims());
        let angles = cpu.row_major(HostTensor::new(angles.into_dispatch().kind)?);
        let depth = shape[3];
        let positions = angles.chunks(2 * depth).skip(self.start).take(shape[2]);
        let rotation = Rotation {
            vectors: cpu.vectors,
            halves: self.halves,
            heads: shape[1],
            depth,
            table: (positions.flat_map(|row| [row, &row[1..]]))
                .flat_map(|row| row.iter().step_by(4).copied())
                .collect(),
        };
        let rotate = move |x, direction| {
            let out = rotation.apply(&cpu.dense(x, HeadsTogether), direction);
            cpu.tensor(out, &shape, HeadsTogether)
        };
        let out = rotate(input?, 1.0);
        Some(operation.finish(out, move |gradient| [Some(rotate(gradient, -1.0))]))
    }

    fn twin(&self, x: Tensor<4>, angles: Tensor<3>) -> Tensor<4> {
        let [batch, heads, positions, depth] = x.dims();
        let (pairs, angles) = (depth / 2, angles.cast(x.dtype()));
        let (axis, split) = if self.halves {
            (3, [2, pairs])
        } else {
            (4, [pairs, 2])
        };
        let x = x.reshape([batch, heads, positions, split[0], split[1]]);
        let [first, second] = [0, 1].map(|index| x.clone().narrow(axis, index, 1));
        let [cosine, sine] = [0, 1].map(|index| {
            let angles = angles.clone().reshape([1, 1, positions, pairs, 4]);
            angles.narrow(4, index, 1).swap_dims(4, axis)
        });
        let rotated = vec![
            first.clone() * cosine.clone() - second.clone() * sine.clone(),
            second * cosine + first * sine,
        ];
        Tensor::cat(rotated, axis).reshape([batch, heads, positions, depth])
    }
}

impl Fused<Tensor<4>> for Rotary<'_> {
    type Output = Tensor<4>;

    fn fused(&self, x: Tensor<4>) -> Tensor<4> {
        // For each position and element, the cosine and the sine; neighbours share theirs.
        let angles = &self.encoding.freq_complex;
        let ([known, d_model, _], positions) = (angles.dims(), x.dims()[2]);
        assert_shape!(x, [_, _, _, d_model]);
        let end = self.start + positions;
        assert!(
            end <= known,
            "rotary encoding: it has {known} positions, and {end} are needed"
        );
        if x.shape().contains(&0) {
            return x;
        }
        let angles = angles.clone().without_autodiff();
        self.on_cpu(&x, angles.clone())
            .unwrap_or_else(|| self.twin(x, angles.narrow(0, self.start, positions)))
    }
}

impl Fused<Tensor<4>> for RotaryEncoding {
    type Output = Tensor<4>;

    fn fused(&self, x: Tensor<4>) -> Tensor<4> {
        Rotary::neighbours(self).fused(x)
    }
}
