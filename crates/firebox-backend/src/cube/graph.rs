//! Records launches as a CubeCL graph.
//!
//! While a stream records, CubeCL takes in the launches of every thread that shares its slot and
//! refuses their uploads and reads, and on CUDA and HIP any thread's call may void the recording.
//! So all of it happens in one task on the device's own thread, for which other threads' work waits.
#![allow(unsafe_code)]

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use burn::cubecl::{
    MemoryAllocationMode,
    client::{Client, Graph},
};
use burn_cubecl::tensor::CubeTensor;
use burn_fusion::custom::StreamId;

use super::copy::{copies, restore};
use crate::download::WAITS;

/// Far more than there are shapes of batch, and each is small.
const MOST_GRAPHS: usize = 64;

/// Names an allocation without holding it. No later allocation has the same name.
pub fn address(tensor: &CubeTensor) -> usize {
    tensor.handle.memory.descriptor().id.value
}

/// Runs `work` on the device's thread, so that nothing of another thread's comes between its calls.
///
/// # Panics
///
/// If `work` does.
pub fn exclusively<T: Send + 'static>(client: &Client, work: impl FnOnce() -> T + Send) -> T {
    (client.exclusive(work)).expect("the device's thread finishes its task")
}

/// Runs `work`, in which there is a [`capture`], while no thread is in [`finish_download`](crate::finish_download).
/// It must not be called on the device's thread, for which such a download waits.
pub fn recording<T>(work: impl FnOnce() -> T) -> T {
    let _no_waits = WAITS.write();
    work()
}

/// Gives each buffer that `work` allocates memory of its own. A graph keeps all other allocations
/// off the pages that it uses, and a pool's page is as large as the largest tensor.
pub fn lasting<T: Send + 'static>(client: &Client, work: impl FnOnce() -> T + Send) -> T {
    struct Mode<'a>(&'a Client);

    impl Drop for Mode<'_> {
        fn drop(&mut self) {
            // SAFETY: it ends the mode that was begun below, in the same task.
            unsafe { self.0.allocation_mode(MemoryAllocationMode::Auto) };
        }
    }

    exclusively(client, || {
        // SAFETY: the mode holds for every thread of the stream's slot, but none of them runs before it ends.
        unsafe { client.allocation_mode(MemoryAllocationMode::Persistent) };
        let _mode = Mode(client);
        work()
    })
}

/// Calls `launches` twice: to run them, which makes the room that a recording cannot allocate, and to
/// record them. Returns the graph with the second call's result.
///
/// # Errors
///
/// That of `launches`, or why the device could not record them.
pub fn capture<T: Send + 'static>(
    client: &Client,
    mut launches: impl FnMut() -> Result<T, String> + Send,
) -> Result<(Graph, T), String> {
    /// Left open, a capture would refuse every later read and upload.
    struct Window<'a>(&'a Client);

    impl Drop for Window<'_> {
        fn drop(&mut self) {
            if self.0.is_capturing() {
                let _ = self.0.stop_capture();
            }
        }
    }

    lasting(client, || {
        client.graph_prepare().map_err(|cause| cause.to_string())?;
        let _window = Window(client);
        drop(launches()?);
        client.start_capture().map_err(|cause| cause.to_string())?;
        let result = launches()?;
        let graph = client.stop_capture().map_err(|cause| cause.to_string())?;
        Ok((graph, result))
    })
}

/// Launches that work in place, each set of which is recorded when it comes a second time with the
/// same buffers. Clones share their graphs.
#[derive(Clone, Debug, Default)]
pub struct Graphs(Arc<Mutex<Known>>);

#[derive(Debug, Default)]
struct Known {
    adopted: HashSet<usize>,
    /// The stream of the graphs, and the buffers that they write.
    owner: Option<(StreamId, Vec<usize>)>,
    /// By the buffers that they read, and their variant.
    launches: HashMap<(Vec<usize>, Vec<u64>), Stage>,
}

#[derive(Debug)]
enum Stage {
    Seen,
    Recorded(Graph),
    Refused,
}

impl Graphs {
    /// `tensor` in a [lasting] buffer that nothing else refers to. It is copied only if it is not in one.
    pub fn adopt(&self, tensor: CubeTensor) -> CubeTensor {
        let adopted = &mut self.known().adopted;
        if tensor.can_mut() && adopted.contains(&address(&tensor)) {
            return tensor;
        }
        adopted.remove(&address(&tensor));
        let copy = lasting(&tensor.client.clone(), || copies(vec![tensor]).remove(0));
        adopted.insert(address(&copy));
        copy
    }

    /// Calls `launches`, or replays them. Other `written` buffers than the last call's end all graphs.
    ///
    /// # Safety
    ///
    /// `launches` must use no buffers but `written`, of which there is at least one, `read` and those
    /// that it allocates and drops. It must do the same for the same buffers and `variant`.
    pub unsafe fn run(
        &self,
        written: &[&CubeTensor],
        read: &[&CubeTensor],
        variant: Vec<u64>,
        launches: impl Fn() + Sync,
    ) {
        let addresses = |tensors: &[&CubeTensor]| tensors.iter().map(|it| address(it)).collect();
        let (known, client) = (&mut *self.known(), &written[0].client);
        let owner = Some((StreamId::current(), addresses(written)));
        if known.owner != owner {
            known.owner = owner;
            known.launches.clear();
        }
        let key = (addresses(read), variant);
        let Some(stage) = known.launches.get_mut(&key) else {
            known.make_room();
            known.launches.insert(key, Stage::Seen);
            return launches();
        };
        let is_due = matches!(stage, Stage::Seen);
        let mut run = || {
            exclusively(client, || {
                // A launch passes the failure of what it reads on to what it writes, and a graph does not.
                let handles = written.iter().chain(read).map(|tensor| &tensor.handle);
                match (client.check(handles), &*stage) {
                    (Ok(()), Stage::Seen) => *stage = record(written, &launches),
                    // SAFETY: the graph's buffers are the caller's, as their addresses show, or are
                    // guarded by it. The caller is on the stream that recorded it. A replay that fails
                    // leaves its error in the written buffers.
                    (Ok(()), Stage::Recorded(graph)) => drop(unsafe { graph.replay() }),
                    _ => launches(),
                }
            })
        };
        if is_due { recording(run) } else { run() }
    }

    /// Frees the graphs, and with them the memory that they hold.
    pub fn clear(&self) {
        *self.known() = Known::default();
    }

    fn known(&self) -> MutexGuard<'_, Known> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Known {
    /// Buffers that never come again must not push out the graphs.
    fn make_room(&mut self) {
        if self.launches.len() >= 2 * MOST_GRAPHS {
            (self.launches).retain(|_, stage| !matches!(stage, Stage::Seen));
            if self.launches.len() >= MOST_GRAPHS {
                self.launches.clear();
            }
        }
    }
}

/// Whatever comes of it, the launches have run once.
fn record(written: &[&CubeTensor], launches: &(impl Fn() + Sync)) -> Stage {
    let mut calls = 0;
    let captured = capture(&written[0].client, || {
        calls += 1;
        launches();
        Ok(())
    });
    match (captured, calls) {
        (Ok((graph, ())), _) => return Stage::Recorded(graph),
        (Err(_), 0) => launches(),
        // CubeCL marks what a failed recording would have written as lost, although it wrote nothing.
        (Err(_), 2) => written.iter().for_each(|tensor| restore(tensor)),
        (Err(_), _) => {}
    }
    Stage::Refused
}
