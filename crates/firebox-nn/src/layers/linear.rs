use burn::nn::{Dropout, Linear, SwiGlu};
use burn::tensor::{Tensor, activation};

use super::dropout::draw;
use super::weights::Weights;
use crate::cpu::Layout::RowMajor;
use crate::fused::Fused;
use crate::kernels::activation::{Activation, Epilogue, swiglu, swiglu_backward};
use crate::operation::{Operation, input};

/// A linear layer together with the activation after it.
pub trait FusedLinear {
    /// `activation(self.forward(x))`.
    fn fused_with<const D: usize>(&self, x: Tensor<D>, activation: Activation) -> Tensor<D>;
}

impl FusedLinear for Linear {
    fn fused_with<const D: usize>(&self, x: Tensor<D>, activation: Activation) -> Tensor<D> {
        activated(self, x, activation, None)
    }
}

impl<const D: usize> Fused<Tensor<D>> for Linear {
    type Output = Tensor<D>;

    fn fused(&self, x: Tensor<D>) -> Tensor<D> {
        if is_tiny(self, &x) {
            return self.forward(x);
        }
        run(&Weights::of(&self.weight, self.bias.as_ref()), x, None)
    }
}

/// In evaluation, Burn is done with so few multiplications before the kernel has started.
fn is_tiny<const D: usize>(layer: &Linear, x: &Tensor<D>) -> bool {
    let is_bare = !x.is_autodiff() && layer.weight.adapter().is_none();
    is_bare && x.shape().num_elements() * layer.weight.dims()[1] < 1 << 17
}

/// `x × weight + bias`, for tensors that belong to no module. A matrix may be a transposed view.
///
/// # Panics
/// If the shapes do not fit.
pub fn linear<const D: usize>(
    x: Tensor<D>,
    weight: Tensor<2>,
    bias: Option<Tensor<1>>,
) -> Tensor<D> {
    run(&Weights::plain(weight, bias), x, None)
}

/// `dropout(activation(layer(x)))`.
pub(super) fn activated<const D: usize>(
    layer: &Linear,
    x: Tensor<D>,
    activation: Activation,
    dropout: Option<&Dropout>,
) -> Tensor<D> {
    /// Burn's activations are slow, so they keep up only with this few.
    const FEW_OUTPUTS: usize = 96;

    let [inputs, outputs] = layer.weight.dims();
    if is_tiny(layer, &x) && x.shape().num_elements() * outputs <= FEW_OUTPUTS * inputs {
        return activate(layer.forward(x), Some((activation, dropout)));
    }
    let weights = Weights::of(&layer.weight, layer.bias.as_ref());
    run(&weights, x, Some((activation, dropout)))
}

type After<'a> = Option<(Activation, Option<&'a Dropout>)>;

fn run<const D: usize>(weights: &Weights, x: Tensor<D>, after: After) -> Tensor<D> {
    let outputs = weights.check(&x);
    on_cpu(weights, &x, outputs, after).unwrap_or_else(|| activate(weights.twin(x), after))
}

fn activate<const D: usize>(x: Tensor<D>, after: After) -> Tensor<D> {
    let Some((activation, dropout)) = after else {
        return x;
    };
    let x = match activation {
        Activation::Relu => activation::relu(x),
        Activation::Gelu => activation::gelu(x),
        Activation::GeluTanh => activation::gelu_approximate(x),
        Activation::Silu => activation::silu(x),
    };
    match dropout {
        Some(dropout) => dropout.fused(x),
        None => x,
    }
}

fn on_cpu<const D: usize>(
    weights: &Weights,
    x: &Tensor<D>,
    outputs: usize,
    after: After,
) -> Option<Tensor<D>> {
    let (operation, [input, parts @ ..]) = Operation::start(weights.inputs(x))?;
    let (cpu, wanted, shape) = (operation.cpu, operation.wanted, x.dims());
    let (input, on_cpu) = (cpu.operand(input?), weights.on_cpu(cpu, parts)?);
    let epilogue = after.map(|(activation, dropout)| Epilogue {
        activation,
        // As in Burn, the output trains if the input or the weight does.
        dropout: dropout.and_then(|dropout| {
            draw(Some(dropout), &x.device())
                .or_else(|| draw(Some(dropout), &weights.weight.device()))
        }),
    });
    let (out, saved) = (on_cpu.kernel()).forward(input.matrix(), epilogue, operation.trains());
    let mut out_shape = shape;
    out_shape[D - 1] = outputs;
    // A frozen layer lets go of its input.
    let input = (wanted[1] || wanted[3]).then_some(input);
    Some(
        operation.finish(cpu.tensor(out, &out_shape, RowMajor), move |gradient| {
            let (input, gradient) = (
                input.as_ref().map(|it| it.matrix()),
                cpu.row_major(gradient),
            );
            let parts = (on_cpu.kernel()).backward(input, saved, gradient.matrix(), wanted);
            on_cpu.gradients(&shape, parts)
        }),
    )
}

impl<const D: usize> Fused<Tensor<D>> for SwiGlu {
    type Output = Tensor<D>;

    fn fused(&self, x: Tensor<D>) -> Tensor<D> {
        let (gate, value) = (
            self.linear_inner.fused(x.clone()),
            self.linear_outer.fused(x),
        );
        gate_on_cpu(&gate, &value).unwrap_or_else(|| activation::silu(gate) * value)
    }
}

fn gate_on_cpu<const D: usize>(gate: &Tensor<D>, value: &Tensor<D>) -> Option<Tensor<D>> {
    let shape = Some(gate.dims()).filter(|shape| *shape == value.dims())?;
    let (operation, [gate, value]) = Operation::start([input(gate), input(value)])?;
    let cpu = operation.cpu;
    let (gate, value) = (cpu.row_major(gate?), cpu.row_major(value?));
    let out = cpu.tensor(swiglu(cpu.vectors, &gate, &value), &shape, RowMajor);
    Some(operation.finish(out, move |gradient| {
        swiglu_backward(cpu.vectors, [&gate, &value, &cpu.row_major(gradient)])
            .map(|part| Some(cpu.tensor(part, &shape, RowMajor)))
    }))
}
