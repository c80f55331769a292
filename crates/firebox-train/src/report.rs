use std::fmt;

/// How a [`Step`](crate::Step) has run.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// How the last batch ran.
    pub mode: Mode,
    /// How many batches were replayed.
    pub replayed: u64,
    /// How many ran eagerly.
    pub eager: u64,
    /// How many recordings there are now.
    pub recordings: usize,
}

/// How one batch ran.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Mode {
    /// From a recording, without a call of the closure.
    Replayed,
    /// By a call of the closure.
    Eager(Reason),
}

/// Why a batch was not replayed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reason {
    /// [`Step::replay`](crate::Step::replay) was not called.
    NotAsked,
    /// Its shape is new. The third batch of a shape is recorded.
    WarmUp,
    /// Its recording was compared with what the closure does now, and still holds.
    Audit,
    /// Its shape has no recording, and [no more](crate::Step::max_recordings) may be made.
    Limit,
    /// One of its tensors is empty, quantized or on another device than the model.
    Batch,
    /// The model is not on one CubeCL device, or this crate lacks the feature for that.
    Device,
    /// Burn's `fusion` feature is off, and only fusion shows what a closure does.
    NoFusion,
    /// The optimizer does not run its CubeCL kernel.
    Optimizer,
    /// The closure draws a random tensor that its output does not depend on, perhaps to branch on it.
    Random,
    /// The closure uploads a tensor whose values cannot be seen, as in a program built with `panic = "abort"`.
    Uploads,
    /// The closure reads a tensor back.
    ReadsBack,
    /// A tensor that the closure computes outlives it and is no running statistic, or is read back.
    KeepsTensor,
    /// The closure runs a custom, distributed or quantized operation, which a trace does not tell enough of.
    Opaque,
    /// The closure did something else for the same shapes.
    Changed,
    /// The device could not record the pass.
    Capture {
        /// Its message.
        cause: String,
    },
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Replayed => f.write_str("replayed"),
            Self::Eager(reason) => write!(f, "eager, because {reason}"),
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NotAsked => "`replay` was not asked for",
            Self::WarmUp => "the batch's shape is new",
            Self::Audit => "the recording was due for an audit",
            Self::Limit => "`max_recordings` allows no recording for this shape; pad batches to fewer shapes",
            Self::Batch => "a tensor of the batch is empty, quantized or on another device",
            Self::Device => "only a model on one CubeCL device is replayed, with the feature `wgpu` or `cubecl`",
            Self::NoFusion => "Burn's `fusion` feature is off",
            Self::Optimizer => "the optimizer does not run its CubeCL kernel",
            Self::Random => "the closure draws a random tensor that its output does not depend on; decide with a mask on the device",
            Self::Uploads => {
                "the closure uploads a tensor, as `from_data` does; make it once outside, or pass it in the batch"
            }
            Self::ReadsBack => "the closure reads a tensor back; return the tensor instead",
            Self::KeepsTensor => "the closure keeps a tensor, or reads one back as `one_hot` does",
            Self::Opaque => "the closure runs a custom, distributed or quantized operation",
            Self::Changed => {
                "the closure does not do the same for each batch of a shape; pass what changes in the batch"
            }
            Self::Capture { cause } => return write!(f, "the device could not record the pass: {cause}"),
        })
    }
}
