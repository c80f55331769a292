//! Lists the operations that one thread registers with Burn's fusion.

use std::{
    collections::HashSet,
    panic::resume_unwind,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use burn_fusion::{
    custom::StreamId,
    observer::{BlockOperations, FusionObservation, FusionObserver},
};
use burn_ir::{OperationIr, TensorId, TensorIr, TensorStatus};

use super::{fusion::Fusion, interpreter::VISIT, program::uploaded};

pub(super) struct Watcher {
    stream: StreamId,
    seen: Mutex<Seen>,
}

#[derive(Default)]
struct Seen {
    operations: Vec<OperationIr>,
    keeper: Option<Keeper>,
}

impl Watcher {
    pub fn new() -> Arc<Self> {
        Arc::new(Self {
            stream: StreamId::current(),
            seen: Mutex::default(),
        })
    }

    /// For a dry run on these failed tensors. Fusion shows no upload's values, and frees each at its
    /// last use. So this turns that use away, by unwinding before fusion has queued it. CubeCL's
    /// thread logs that and goes on with its next task.
    pub fn keeping_uploads(failed: Vec<TensorId>) -> Arc<Self> {
        let watcher = Self::new();
        watcher.seen().keeper = Some(Keeper {
            failed: failed.into_iter().collect(),
            ..Keeper::default()
        });
        watcher
    }

    /// Watches until the result is dropped, and then until fusion has caught up.
    pub fn observe<'a>(self: &Arc<Self>, fusion: &'a Fusion) -> impl Drop + 'a {
        struct Observation<'a>(&'a Fusion, #[allow(dead_code)] FusionObservation);

        impl Drop for Observation<'_> {
            fn drop(&mut self) {
                self.0.catch_up();
            }
        }

        Observation(fusion, FusionObservation::new(self.clone()))
    }

    /// What has been made from uploads alone, and is still there.
    pub fn readable_uploads(&self) -> Vec<TensorIr> {
        let seen = self.seen();
        match seen.keeper {
            Some(_) => Vec::new(),
            None => uploaded(&seen.operations),
        }
    }

    pub fn take_operations(&self) -> Vec<OperationIr> {
        std::mem::take(&mut self.seen().operations)
    }

    pub fn free_what_was_kept(&self, fusion: &Fusion) {
        let kept = self.seen().keeper.take().unwrap_or_default().kept;
        let _ = fusion.with_handles(move |handles| {
            kept.iter().for_each(|tensor| handles.free(tensor));
            Ok(())
        });
    }

    fn seen(&self) -> MutexGuard<'_, Seen> {
        self.seen.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl FusionObserver for Watcher {
    fn registered(&self, operation: &OperationIr) {
        let is_ours = matches!(operation, OperationIr::Custom(custom) if custom.id == VISIT);
        // Fusion's thread runs each call on its caller's stream.
        if StreamId::current() != self.stream || is_ours {
            return;
        }
        let mut seen = self.seen();
        seen.operations.push(operation.clone());
        let is_turned_away = (seen.keeper.as_mut()).is_some_and(|it| it.turns_away(operation));
        drop(seen);
        if is_turned_away {
            resume_unwind(Box::new(
                "harmless: a replay is reading a constant that its closure uploads",
            ));
        }
    }

    fn block_starts(&self, _: BlockOperations<'_>) {}

    fn block_ran(&self) {}
}

/// Decides which operations of a dry run fusion must not see.
#[derive(Default)]
struct Keeper {
    uploads: HashSet<TensorId>,
    /// Fusion passes over an operation that has one of these, without a look at its other inputs.
    failed: HashSet<TensorId>,
    /// The outputs of what was turned away, of which fusion knows nothing.
    missing: HashSet<TensorId>,
    /// The inputs of what was turned away.
    kept: Vec<TensorIr>,
}

impl Keeper {
    fn turns_away(&mut self, operation: &OperationIr) -> bool {
        let uses = |set: &HashSet<_>| operation.inputs().any(|input| set.contains(&input.id));
        let frees_upload = (operation.inputs())
            .any(|it| it.status == TensorStatus::ReadWrite && self.uploads.contains(&it.id));
        let is_turned_away = frees_upload || uses(&self.missing) && !uses(&self.failed);
        let outputs = operation.outputs().map(|output| output.id);
        if is_turned_away {
            self.missing.extend(outputs);
            self.kept.extend(operation.inputs().cloned());
        } else if uses(&self.failed) {
            self.failed.extend(outputs);
        } else if matches!(operation, OperationIr::Init(_)) {
            self.uploads.extend(outputs);
        }
        is_turned_away
    }
}
