//! Queues a custom operation.
//!
//! Burn's `Cube` is the bare backend, or `Fusion` around it if any crate in the build asks for
//! that. Both are served always, because a feature of this crate could not know which it is.

use std::fmt::Debug;

use burn::{
    backend::{Backend, TensorMetadata, tensor::FloatTensor},
    tensor::{DType, Shape},
};
use burn_cubecl::{CubeBackend, CubeDevice, tensor::CubeTensor};
use burn_fusion::{
    ExecutionError, Fusion, FusionBackend, FusionHandle,
    custom::{CustomOpIr, HandleContainer, Operation, OperationIr, StreamId, TensorId, TensorIr},
    get_client,
};
use burn_ir::ScalarIr;

/// One operation: its launches, with all that they need but their tensors.
pub trait Launch: Clone + Debug + Send + Sync + 'static {
    /// What fusion calls the operation.
    const NAME: &'static str;

    /// What an observer of fusion is told of it, besides its name and its tensors.
    fn scalars(&self) -> Vec<ScalarIr> {
        Vec::new()
    }

    /// What `launch` will return for inputs of these shapes and dtypes.
    fn outputs(&self, inputs: Vec<(Shape, DType)>) -> Vec<(Shape, DType)>;

    /// Runs it. With fusion, that is later and on another thread.
    fn launch(&self, inputs: Vec<CubeTensor>) -> Vec<CubeTensor>;
}

/// Burn's `Cube`, with fusion or without.
pub trait Queue: Backend {
    /// Runs `launch` once `inputs`, of which there is at least one, have been computed.
    fn submit(launch: impl Launch, inputs: Vec<FloatTensor<Self>>) -> Vec<FloatTensor<Self>> {
        Self::submit_to(&inputs[0].device(), launch, inputs)
    }

    /// Like [`submit`](Self::submit), for a launch that may have no inputs.
    fn submit_to(
        device: &Self::Device,
        launch: impl Launch,
        inputs: Vec<FloatTensor<Self>>,
    ) -> Vec<FloatTensor<Self>>;

    /// The tensor's name in fusion's operations; none without fusion.
    fn id(tensor: &FloatTensor<Self>) -> Option<TensorId>;

    /// Hands all that this thread has queued for the tensor's device on to CubeCL. The device is not waited for.
    fn drain(tensor: &FloatTensor<Self>);
}

impl Queue for CubeBackend {
    fn submit_to(_: &CubeDevice, launch: impl Launch, inputs: Vec<CubeTensor>) -> Vec<CubeTensor> {
        launch.launch(inputs)
    }

    fn id(_: &CubeTensor) -> Option<TensorId> {
        None
    }

    fn drain(_: &CubeTensor) {}
}

impl<B: FusionBackend + Queue> Queue for Fusion<B> {
    fn submit_to(
        device: &Self::Device,
        launch: impl Launch,
        inputs: Vec<FloatTensor<Self>>,
    ) -> Vec<FloatTensor<Self>> {
        let client = get_client::<B>(device);
        let outputs: Vec<_> = launch
            .outputs(
                inputs
                    .iter()
                    .map(|input| (input.shape(), input.dtype))
                    .collect(),
            )
            .into_iter()
            .map(|(shape, dtype)| TensorIr::uninit(client.create_empty_handle(), shape, dtype))
            .collect();
        let inputs: Vec<_> = inputs.into_iter().map(|input| input.into_ir()).collect();
        let deferred = Deferred::<B, _> {
            launch,
            device: device.clone(),
            inputs,
            outputs,
        };
        client.register(StreamId::current(), deferred.describe(), deferred)
    }

    fn id(tensor: &FloatTensor<Self>) -> Option<TensorId> {
        Some(tensor.id)
    }

    fn drain(tensor: &FloatTensor<Self>) {
        tensor.client.sync(|| ());
    }
}

#[derive(Debug)]
struct Deferred<B: Backend, L> {
    launch: L,
    device: B::Device,
    inputs: Vec<TensorIr>,
    outputs: Vec<TensorIr>,
}

impl<B: Backend, L: Launch> Deferred<B, L> {
    fn describe(&self) -> OperationIr {
        let (inputs, outputs, scalars) = (&self.inputs, &self.outputs, self.launch.scalars());
        OperationIr::Custom(CustomOpIr::with_scalars(L::NAME, inputs, outputs, scalars))
    }
}

impl<B: FusionBackend + Queue, L: Launch> Operation<B::FusionRuntime> for Deferred<B, L> {
    fn execute(
        &self,
        handles: &mut HandleContainer<FusionHandle<B::FusionRuntime>>,
    ) -> Result<(), ExecutionError> {
        let inputs = self
            .inputs
            .iter()
            .map(|input| handles.get_float_tensor::<B>(input))
            .collect();
        for (output, tensor) in
            self.outputs
                .iter()
                .zip(B::submit_to(&self.device, self.launch.clone(), inputs))
        {
            handles.register_float_tensor::<B>(&output.id, tensor);
        }
        Ok(())
    }
}
