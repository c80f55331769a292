//! The tensors of a linear layer, with a LoRA adapter kept apart from its base.

use burn::backend::DispatchTensor;
use burn::module::Param;
use burn::tensor::{Tensor, assert_shape, module};
use firebox_backend::{Buffer, Host, HostTensor};

use crate::cpu::{Cpu, Dense, Layout::RowMajor, Operand};
use crate::kernels::linear::{Adapter, Linear, Parts};
use crate::operation::input;

#[derive(Clone, Debug)]
pub struct Weights {
    /// Inputs by outputs; the other way round if `is_transposed`.
    pub weight: Tensor<2>,
    pub is_transposed: bool,
    pub bias: Option<Tensor<1>>,
    /// Inputs by rank, and rank by outputs.
    pub factors: Option<[Tensor<2>; 2]>,
    pub scale: f64,
}

impl Weights {
    pub fn plain(weight: Tensor<2>, bias: Option<Tensor<1>>) -> Self {
        Self {
            weight,
            is_transposed: false,
            bias,
            factors: None,
            scale: 1.0,
        }
    }

    pub fn of(weight: &Param<Tensor<2>>, bias: Option<&Param<Tensor<1>>>) -> Self {
        let bias = bias.map(Param::val);
        let Some(adapter) = weight.adapter() else {
            return Self::plain(weight.val(), bias);
        };
        let factors = [adapter.a.val(), adapter.b.val()];
        // As in Burn, the layer computes in the dtype of the factors.
        let base = weight.base().dequantize().cast(factors[0].dtype());
        Self {
            factors: Some(factors),
            scale: adapter.scale,
            ..Self::plain(base, bias)
        }
    }

    pub fn transposed(self) -> Self {
        Self {
            is_transposed: !self.is_transposed,
            factors: (self.factors).map(|[down, up]| [up.transpose(), down.transpose()]),
            ..self
        }
    }

    /// The number of outputs.
    pub fn check<const D: usize>(&self, input: &Tensor<D>) -> usize {
        let [d_input, d_output] = match (self.weight.dims(), self.is_transposed) {
            ([d_output, d_input], true) => [d_input, d_output],
            (dims, false) => dims,
        };
        assert_shape!(input, [.., d_input]);
        if let Some(bias) = &self.bias {
            assert_shape!(bias, [d_output]);
        }
        if let Some([down, up]) = &self.factors {
            assert_shape!(down, [d_input, _]);
            assert_shape!(up, [down.dims()[1], d_output]);
        }
        d_output
    }

    /// The layer in Burn's operations.
    pub fn twin<const D: usize>(&self, x: Tensor<D>) -> Tensor<D> {
        let weight = match self.is_transposed {
            true => self.weight.clone().transpose(),
            false => self.weight.clone(),
        };
        let Some([down, up]) = self.factors.clone() else {
            return module::linear(x, weight, self.bias.clone());
        };
        // So small a layer is bound by its launches, of which Burn's merged weight needs fewer.
        let is_small = x.shape().num_elements() * weight.dims()[1] < 1 << 20;
        if is_small && Host::of_device(x.device().as_dispatch().clone()).is_none() {
            return module::linear(x, weight + down.matmul(up) * self.scale, self.bias.clone());
        }
        let low = module::linear(x.clone(), down, None) * self.scale;
        module::linear(x, weight, self.bias.clone()) + module::linear(low, up, None)
    }

    pub fn inputs<const D: usize>(&self, x: &Tensor<D>) -> Parts<Option<DispatchTensor>> {
        let [down, up] = [0, 1].map(|index| input(self.factors.as_ref().map(|both| &both[index])));
        [
            input(x),
            input(&self.weight),
            input(self.bias.as_ref()),
            down,
            up,
        ]
    }

    /// The same on a CPU, from what an operation made of [`Self::inputs`] after the first.
    pub fn on_cpu(&self, cpu: Cpu, parts: [Option<HostTensor>; 4]) -> Option<CpuWeights> {
        let shapes = parts
            .each_ref()
            .map(|part| part.as_ref().map(|it| it.shape().to_vec()));
        let [weight, bias, down, up] = parts;
        Some(CpuWeights {
            cpu,
            weight: cpu.operand(weight?),
            is_transposed: self.is_transposed,
            bias: bias.map(|bias| cpu.row_major(bias)),
            factors: down
                .zip(up)
                .map(|(down, up)| [cpu.operand(down), cpu.operand(up)]),
            scale: self.scale as f32,
            shapes: shapes.map(Option::unwrap_or_default),
        })
    }
}

pub struct CpuWeights {
    cpu: Cpu,
    weight: Operand,
    is_transposed: bool,
    bias: Option<Dense>,
    factors: Option<[Operand; 2]>,
    scale: f32,
    shapes: [Vec<usize>; 4],
}

impl CpuWeights {
    pub fn kernel(&self) -> Linear<'_> {
        let weight = self.weight.matrix();
        Linear {
            vectors: self.cpu.vectors,
            weight: if self.is_transposed {
                weight.transposed()
            } else {
                weight
            },
            bias: self.bias.as_deref(),
            adapter: self.factors.as_ref().map(|[down, up]| Adapter {
                down: down.matrix(),
                up: up.matrix(),
                scale: self.scale,
            }),
        }
    }

    pub fn gradients(
        &self,
        input: &[usize],
        parts: Parts<Option<Buffer>>,
    ) -> Parts<Option<HostTensor>> {
        let mut shapes = [input]
            .into_iter()
            .chain(self.shapes.iter().map(Vec::as_slice));
        parts.map(|part| {
            let (shape, part) = shapes.next().zip(part)?;
            Some(self.cpu.tensor(part, shape, RowMajor))
        })
    }
}
