//! Puts a kernel with its own backward pass into Burn's graph.
#![cfg_attr(feature = "ndarray", allow(deprecated))]

use std::fmt;

use burn::backend::autodiff::checkpoint::base::Checkpointer;
use burn::backend::autodiff::checkpoint::strategy::NoCheckpointing;
use burn::backend::autodiff::grads::Gradients;
use burn::backend::autodiff::ops::{Backward, NodeGuard, Ops};
use burn::backend::{
    Autodiff, AutodiffBackend, Backend, BackendTensor, DispatchAutodiffContext, DispatchTensor,
    DispatchTensorKind as Kind,
};
use burn::tensor::Tensor;
use firebox_backend::{Host, HostTensor, Vectors};

use crate::cpu::Cpu;

/// An input of any rank.
pub fn input<'a, const D: usize>(
    tensor: impl Into<Option<&'a Tensor<D>>>,
) -> Option<DispatchTensor> {
    tensor.into().cloned().map(Tensor::into_dispatch)
}

/// An operation on up to `N` tensors, between its inputs and its output.
pub struct Operation<const N: usize> {
    pub cpu: Cpu,
    /// The inputs that need a gradient.
    pub wanted: [bool; N],
    nodes: [Option<NodeGuard>; N],
    context: DispatchAutodiffContext,
}

impl<const N: usize> Operation<N> {
    /// None unless all inputs are f32 on one backend that the kernels serve. The first is not optional.
    pub fn start(inputs: [Option<DispatchTensor>; N]) -> Option<(Self, [Option<HostTensor>; N])> {
        let host = Host::of(&inputs[0].as_ref()?.kind)?;
        let mut operation = Self {
            cpu: Cpu {
                host,
                vectors: Vectors::current(),
            },
            wanted: [false; N],
            nodes: [const { None }; N],
            context: DispatchAutodiffContext::Disabled,
        };
        let mut tensors = [const { None }; N];
        for (index, input) in inputs.into_iter().enumerate() {
            let Some(input) = input else { continue };
            Host::of(&input.kind).filter(|own| *own == host)?;
            operation.context = operation.context.merge(input.autodiff);
            let (tensor, node) = match input.kind {
                Kind::Autodiff(tensor) => match *tensor {
                    #[cfg(feature = "flex")]
                    Kind::Flex(tensor) => split(tensor, Kind::Flex),
                    #[cfg(feature = "ndarray")]
                    Kind::NdArray(tensor) => split(tensor, Kind::NdArray),
                    _ => return None,
                },
                tensor => (tensor, None),
            };
            tensors[index] = Some(HostTensor::new(tensor)?);
            operation.wanted[index] = node.is_some();
            operation.nodes[index] = node;
        }
        Some((operation, tensors))
    }

    /// Whether there will be a backward pass.
    pub fn trains(&self) -> bool {
        self.wanted.contains(&true)
    }

    /// `backward` turns the output's gradient into at least the wanted ones of the inputs.
    pub fn finish<const D: usize>(
        self,
        output: HostTensor,
        backward: impl FnOnce(HostTensor) -> [Option<HostTensor>; N] + Send + 'static,
    ) -> Tensor<D> {
        let autodiff = self.context;
        let kind = match output.into_kind() {
            output if autodiff == DispatchAutodiffContext::Disabled => output,
            #[cfg(feature = "flex")]
            Kind::Flex(output) => self.track(output, Box::new(backward)),
            #[cfg(feature = "ndarray")]
            Kind::NdArray(output) => self.track(output, Box::new(backward)),
            _ => unreachable!("a host tensor lies on a host"),
        };
        Tensor::from_dispatch(DispatchTensor { kind, autodiff })
    }

    fn track<B: HostBackend>(self, output: BackendTensor<B>, backward: Pass<N>) -> Kind {
        let output = output.float();
        let constant = Autodiff::<B>::from_inner(output.clone());
        // Burn takes a fixed number of parents, and passes over those that are constants.
        let nodes = (self.nodes).map(|node| node.unwrap_or_else(|| constant.node()));
        let output = match self.wanted.contains(&true) {
            // The strategy only matters to operations that may be computed again.
            true => Backward::<B, N>::prepare::<NoCheckpointing>(Step(backward), nodes)
                .compute_bound()
                .stateless(output),
            false => constant,
        };
        Kind::Autodiff(Box::new(B::wrap(BackendTensor::Autodiff(output))))
    }
}

/// The tensor without autodiff, and its node if it needs a gradient.
fn split<B: Backend>(
    tensor: BackendTensor<B>,
    wrap: fn(BackendTensor<B>) -> Kind,
) -> (Kind, Option<NodeGuard>) {
    let tensor = tensor.autodiff();
    let node = tensor.is_tracked().then(|| tensor.node());
    (wrap(BackendTensor::Float(tensor.into_primitive())), node)
}

trait HostBackend: Backend {
    fn wrap(tensor: BackendTensor<Self>) -> Kind;

    fn unwrap(tensor: Kind) -> BackendTensor<Self>;
}

macro_rules! host_backends {
    ($($feature:literal $backend:ident),*) => {$(
        #[cfg(feature = $feature)]
        impl HostBackend for burn::backend::$backend {
            fn wrap(tensor: BackendTensor<Self>) -> Kind {
                Kind::$backend(tensor)
            }

            fn unwrap(tensor: Kind) -> BackendTensor<Self> {
                match tensor {
                    Kind::$backend(tensor) => tensor,
                    _ => unreachable!("an operation stays on its backend"),
                }
            }
        }
    )*};
}

host_backends!("flex" Flex, "ndarray" NdArray);

type Pass<const N: usize> = Box<dyn FnOnce(HostTensor) -> [Option<HostTensor>; N] + Send>;

struct Step<const N: usize>(Pass<N>);

impl<const N: usize> fmt::Debug for Step<N> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a fused backward pass")
    }
}

impl<B: HostBackend, const N: usize> Backward<B, N> for Step<N> {
    type State = ();

    fn backward(self, ops: Ops<(), N>, gradients: &mut Gradients, _: &mut Checkpointer) {
        let gradient = B::wrap(BackendTensor::Float(gradients.consume::<B>(&ops.node)));
        let gradient = HostTensor::new(gradient).expect("a gradient has its tensor's dtype");
        for (parent, gradient) in ops.parents.into_iter().zip((self.0)(gradient)) {
            if let Some(parent) = parent {
                let gradient = gradient.expect("each wanted gradient is computed");
                gradients.register::<B>(parent.id, B::unwrap(gradient.into_kind()).float());
            }
        }
    }
}
