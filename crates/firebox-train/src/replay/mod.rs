//! Records the forward and backward pass on a CubeCL device, and replays it.
//!
//! ```text
//! closure ─trace─▶ program ─interpreter─▶ recording ─replay─▶ gradients, outputs, statistics
//! ```
//!
//! A [`trace`] has a [`watcher`] list the operations of an eager pass, and a [`program`] is what a replay needs of that
//! list. The closure is never called while the device records: the [`interpreter`] launches the program.
//! A [`recording`] is those launches on fixed buffers. It reads the weights, which the optimizer
//! overwrites in place, and its own copies of the other [`inputs`]. No caller ever holds a buffer that
//! is overwritten. The [`replayer`] decides which of these a batch gets.

mod fusion;
mod inputs;
mod interpreter;
mod program;
mod recording;
mod replayer;
mod trace;
mod watcher;

pub(crate) use replayer::Replayer;
