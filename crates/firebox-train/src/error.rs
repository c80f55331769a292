use firebox_adam::Refused;

pub(crate) type BoxedError = Box<dyn std::error::Error + Send + Sync>;

/// Why a step failed. The batch has not changed the model.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The optimizer refused the step, or its device cannot be read.
    #[error(transparent)]
    Optimizer(#[from] firebox_adam::Error),
    /// The closure returned this error.
    #[error(transparent)]
    Closure(BoxedError),
    /// A [replayed](crate::Step::replay) closure depends on more than the model and the batch.
    #[error(
        "the closure no longer does what was recorded, so up to {replays} replayed batches have trained the model without that change; \
         start again or from a checkpoint, and pass what changes in the batch, call `forget_recordings` when it changes, or leave out `replay`"
    )]
    ClosureChanged {
        /// How many batches have been replayed since the first of the recordings was made.
        replays: u64,
    },
    /// A checkpoint was not saved or not restored.
    #[error(transparent)]
    Checkpoint(#[from] crate::checkpoint::CheckpointError),
}

impl<M> From<Refused<M>> for Error {
    fn from(refused: Refused<M>) -> Self {
        Self::Optimizer(refused.into())
    }
}
