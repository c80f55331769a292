//! Reaches the buffers that Burn's fusion keeps for its tensors.

use std::sync::mpsc;

use burn::backend::{Cube, TensorMetadata};
use burn_cubecl::{CubeBackend, CubeDevice, tensor::CubeTensor};
use burn_cubecl_fusion::CubeFusionHandle;
use burn_fusion::get_client;
use burn_ir::{TensorHandle, TensorIr};
use firebox_backend::cube::Queue;

use super::interpreter::{Bare, Handles, Interpreter, Visitor, visit};
use crate::cube::Primitive;

/// Burn's `Cube` has fusion or not, as any crate in the build decides, so this code cannot name
/// fusion's types. It takes what it needs of them as functions.
#[derive(Clone, Debug)]
pub(super) struct Fusion {
    pub device: CubeDevice,
    pub interpreter: Interpreter,
    visit: fn(&CubeDevice, Visitor),
    catch_up: fn(&CubeDevice),
    tensor: fn(TensorHandle<CubeFusionHandle>) -> CubeTensor,
    pub handle: fn(CubeTensor) -> CubeFusionHandle,
}

pub(super) trait MaybeFused {
    fn fusion(device: &CubeDevice) -> Option<Fusion>;
}

impl MaybeFused for CubeBackend {
    fn fusion(_: &CubeDevice) -> Option<Fusion> {
        None
    }
}

impl<B: Bare> MaybeFused for burn_fusion::Fusion<B> {
    fn fusion(device: &CubeDevice) -> Option<Fusion> {
        Some(Fusion {
            device: device.clone(),
            interpreter: Interpreter::of::<B>(),
            visit: |device, visitor| visit(&get_client::<B>(device), visitor),
            catch_up: |device| drop(get_client::<B>(device).run(|| ())),
            tensor: B::float_tensor,
            handle: B::float_tensor_handle,
        })
    }
}

impl Fusion {
    pub fn of(device: &CubeDevice) -> Option<Self> {
        Cube::fusion(device)
    }

    /// Runs `work` on fusion's thread, after all that this thread has queued. Meanwhile fusion launches
    /// nothing for any thread.
    pub fn with_handles<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Handles) -> Result<T, String> + Send + 'static,
    ) -> Result<T, String> {
        let (sender, receiver) = mpsc::channel();
        (self.visit)(
            &self.device,
            Box::new(move |handles| drop(sender.send(work(handles)))),
        );
        (receiver.recv()).unwrap_or_else(|_| Err("Burn panicked".to_owned()))
    }

    /// Waits until fusion has seen this thread's operations, and leaves it free to join them with later ones.
    pub fn catch_up(&self) {
        (self.catch_up)(&self.device);
    }

    pub fn tensor(&self, handles: &Handles, tensor: &TensorIr) -> Result<CubeTensor, String> {
        Ok((self.tensor)(TensorHandle {
            handle: handle(handles, tensor)?,
            shape: tensor.shape.clone(),
        }))
    }
}

pub(super) fn handle(handles: &Handles, tensor: &TensorIr) -> Result<CubeFusionHandle, String> {
    match (
        handles.get_handle_ref(&tensor.id),
        handles.error(&tensor.id),
    ) {
        (Some(handle), _) => Ok(handle.clone()),
        (None, Some(error)) => Err(error.root().to_owned()),
        (None, None) => Err("a tensor that the closure reads is gone".to_owned()),
    }
}

/// The tensor as fusion's operations name it.
pub(super) fn describe(tensor: &Primitive) -> TensorIr {
    let id = Cube::id(tensor).expect("only a device with fusion is traced");
    TensorIr::uninit(id, tensor.shape(), tensor.dtype())
}
