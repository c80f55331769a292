//! Records the forward and backward pass on a CubeCL device, and replays it.
//!
//! A recording is a list of dispatches on fixed buffers. It reads the weights, which the optimizer
//! overwrites in place, and its own copy of the batch; it writes the gradients and the outputs. No
//! caller ever holds one of these buffers.

mod batch;
mod copy;
mod recording;
mod replayer;
mod trace;
mod traced;
mod weights;

pub(crate) use replayer::Replayer;
