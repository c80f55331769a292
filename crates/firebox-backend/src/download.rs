//! Keeps a wait for a GPU apart from a recording on another thread.
//!
//! CUDA and HIP record in global mode, in which any thread's wait fails, and voids the recording.
//! CubeCL queues launches and uploads for the device's thread, but waits on the caller's.

use burn::tensor::TensorData;
use burn_std::AccessError;
use parking_lot::RwLock;

pub(crate) static WAITS: RwLock<()> = RwLock::new(());

/// Waits until the values have reached the host. Burn fetches a GPU's on first touch, which is also
/// where a failed kernel shows.
///
/// # Errors
///
/// The device could not compute them or hand them over.
pub fn finish_download(data: &TensorData) -> Result<(), AccessError> {
    let _wait = WAITS.read();
    data.bytes().read(Default::default()).map(drop)
}
