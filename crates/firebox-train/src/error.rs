use firebox_adam::Refused;

pub(crate) type BoxedError = Box<dyn std::error::Error + Send + Sync>;

/// Why a step failed. The batch has not changed the model.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The optimizer refused the step, or its device cannot be read.
    #[error(transparent)]
    Optimizer(firebox_adam::Error),
    /// The [ranks](crate::Recipe::ranks) cannot take the step together, or have not been joined.
    #[error(transparent)]
    Ranks(#[from] firebox_ranks::Error),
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
        firebox_adam::Error::from(refused).into()
    }
}

impl From<firebox_adam::Error> for Error {
    fn from(error: firebox_adam::Error) -> Self {
        match error {
            firebox_adam::Error::Ranks(cause) => match cause.downcast() {
                Ok(cause) => Self::Ranks(*cause),
                Err(cause) => Self::Optimizer(firebox_adam::Error::Ranks(cause)),
            },
            other => Self::Optimizer(other),
        }
    }
}
