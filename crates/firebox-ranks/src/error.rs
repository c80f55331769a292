use std::fmt;

/// Why the ranks cannot do something together.
#[derive(Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Another rank has [failed](crate::Ranks::fail).
    #[error("rank {rank} failed: {cause}")]
    Failed {
        /// The lowest that has.
        rank: usize,
        /// Its message.
        cause: String,
    },
    /// Another rank has come to the end of its program.
    #[error(
        "rank {rank} has ended while others still had work for it; if it has printed no error, it took fewer steps than they"
    )]
    Left {
        /// The lowest that has.
        rank: usize,
    },
    /// Two ranks have come to different collectives.
    #[error(
        "the ranks are out of step: rank 0 is at {first} and rank {rank} at {other}; all must make the same calls in the same order"
    )]
    OutOfStep {
        /// What rank 0 is about to do.
        first: String,
        /// The lowest rank that does something else.
        rank: usize,
        /// What that is.
        other: String,
    },
    /// The ranks do not [agree](crate::Ranks::agree).
    #[error("rank {rank} differs from rank 0: {differences}")]
    Differ {
        /// The lowest that does.
        rank: usize,
        /// The first few settings that differ, each with both values.
        differences: String,
    },
    /// A value could not be serialized, or another rank has sent one of another type.
    #[error("cannot exchange a value: {0}")]
    Value(String),
    /// A launcher has started several ranks, and this one is about to train without the others.
    #[error(
        "a launcher has started several ranks ({0}), and each would train a model of its own; join them with \
         `.ranks(firebox::mpi::world()?)`, or call `.independent()` if that is what you want"
    )]
    NotJoined(String),
    /// A launcher's variable has an impossible value, or lacks another.
    #[error("invalid {variable}: {reason}")]
    Launcher {
        /// Its name.
        variable: &'static str,
        /// What was expected and what was found.
        reason: String,
    },
    /// The transport cannot start.
    #[error("cannot join the ranks: {0}")]
    Start(String),
}

/// This is what a `main` that returns the error prints.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Error {
    pub(crate) fn launcher(variable: &'static str, reason: impl Into<String>) -> Self {
        let reason = reason.into();
        Self::Launcher { variable, reason }
    }
}
