//! Loads, computes and stores batches at the same time, on three threads.
//!
//! The caller's thread loads, because a data set's items and the caller's closures need not be
//! `Send`. One batch waits between each two stages, so the memory in flight is bounded.

use std::panic::resume_unwind;
use std::sync::LazyLock;
use std::sync::mpsc::{channel, sync_channel};
use std::thread::{self, Scope, ScopedJoinHandle};

use burn::tensor::StreamId;

use crate::{Error, Result};

/// What a main thread has on most systems: the module would have run there.
const STACK_BYTES: usize = 8 << 20;

/// The module keeps the caller's stream, and so its memory pool. Uploads among its operations would
/// change what is fused from batch to batch, so they have another: one for the whole process,
/// because a GPU never frees a stream's pool.
static LOADING_STREAM: LazyLock<StreamId> = LazyLock::new(StreamId::allocate);

/// Takes each batch through `load` and, if that leaves work to do, through `compute` and `store`;
/// then shows it to `done`. Each stage sees the batches in order, and what was loaded before an error
/// is still stored.
pub(super) fn overlap<B: Copy + Send, L: Send, C: Send>(
    batches: impl Iterator<Item = B>,
    mut load: impl FnMut(B) -> Result<Option<L>>,
    compute: impl Fn(L) -> Result<C> + Send,
    mut store: impl FnMut(C) -> Result<()> + Send,
    mut done: impl FnMut(B),
) -> Result<()> {
    thread::scope(|scope| {
        let (to_compute, loaded) = sync_channel(1);
        let (to_store, computed) = sync_channel(1);
        let (to_report, stored) = channel();
        // A stage that stops drops its channels, which stops those before and after it.
        let computing = spawn(scope, "firebox-compute", move || {
            for (batch, work) in loaded {
                if to_store.send((batch, compute(work)?)).is_err() {
                    break;
                }
            }
            Ok(())
        })?;
        let storing = spawn(scope, "firebox-download", move || {
            computed.into_iter().try_for_each(|(batch, output)| {
                store(output)?;
                // Only a caller that has panicked does not listen.
                let _ = to_report.send(batch);
                Ok(())
            })
        })?;

        let mut loading = Ok(());
        for batch in batches {
            match LOADING_STREAM.executes(|| load(batch)) {
                Ok(Some(work)) => {
                    if to_compute.send((batch, work)).is_err() {
                        break;
                    }
                }
                Ok(None) => done(batch),
                Err(error) => {
                    loading = Err(error);
                    break;
                }
            }
            stored.try_iter().for_each(&mut done);
            // Batches without work would never find out that a later stage has failed.
            if storing.is_finished() {
                break;
            }
        }
        drop(to_compute);
        stored.into_iter().for_each(done);
        let join = |stage: ScopedJoinHandle<'_, _>| {
            stage.join().unwrap_or_else(|panic| resume_unwind(panic))
        };
        // The last stage has the earliest batch.
        join(storing).and(join(computing)).and(loading)
    })
}

fn spawn<'scope>(
    scope: &'scope Scope<'scope, '_>,
    name: &str,
    stage: impl FnOnce() -> Result<()> + Send + 'scope,
) -> Result<ScopedJoinHandle<'scope, Result<()>>> {
    let stream = StreamId::current();
    let builder = thread::Builder::new().name(name.to_owned());
    (builder.stack_size(STACK_BYTES))
        .spawn_scoped(scope, move || stream.executes(stage))
        .map_err(Error::Thread)
}
