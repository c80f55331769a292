//! The worker threads, which live as long as the loader.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError};
use parking_lot::{Condvar, Mutex};

use crate::error::{Error, guarded};
use crate::heap::HeapReserve;

pub(crate) trait Work: Send + Sync {
    /// Builds at most one batch, and never waits for a consumer: workers serve several. Says
    /// whether it wants another turn.
    fn run(&self, idle_since: Instant, reserve: &mut HeapReserve) -> bool;
}

pub(crate) struct Pool {
    queue: Arc<Queue>,
    threads: Vec<JoinHandle<()>>,
    /// Disconnects when the last worker has left.
    exited: Receiver<()>,
    patience: Option<Duration>,
    consumers_reserve: Mutex<HeapReserve>,
}

struct Queue {
    /// `None` once the pool is dropped.
    calls: Mutex<Option<VecDeque<Weak<dyn Work>>>>,
    changed: Condvar,
}

impl Pool {
    /// `patience` limits how long dropping the pool waits for a stalled worker.
    pub fn spawn(workers: usize, patience: Option<Duration>) -> Result<Self, Error> {
        // Before `alive`, which must be dropped first if a thread fails to start.
        let mut pool;
        let (alive, exited) = crossbeam_channel::bounded::<()>(0);
        pool = Self {
            queue: Arc::new(Queue {
                calls: Mutex::new(Some(VecDeque::new())),
                changed: Condvar::new(),
            }),
            threads: Vec::new(),
            exited,
            patience,
            consumers_reserve: Mutex::default(),
        };
        for number in 0..workers {
            let (queue, alive) = (pool.queue.clone(), alive.clone());
            let thread = thread::Builder::new()
                .name(format!("firebox-load-{number}"))
                .spawn(move || {
                    on_worker_stream(|| queue.serve());
                    drop(alive);
                });
            pool.threads.push(thread.map_err(Error::Spawn)?);
        }
        Ok(pool)
    }

    pub fn workers(&self) -> usize {
        self.threads.len()
    }

    /// Lends the reserve of a consumer that loads. Of several at once, the others go without.
    pub fn with_consumers_reserve(&self, work: impl FnOnce(Option<&mut HeapReserve>)) {
        work(self.consumers_reserve.try_lock().as_deref_mut());
    }

    /// Asks one worker to run `work`, unless it has been dropped by then.
    pub fn call(&self, work: Weak<dyn Work>) {
        if let Some(calls) = &mut *self.queue.calls.lock() {
            calls.push_back(work);
        }
        self.queue.changed.notify_one();
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        *self.queue.calls.lock() = None;
        self.queue.changed.notify_all();
        let stalled =
            |patience| self.exited.recv_timeout(patience) == Err(RecvTimeoutError::Timeout);
        if !self.patience.is_some_and(stalled) {
            for thread in self.threads.drain(..) {
                let _ = thread.join();
            }
        }
    }
}

impl Queue {
    fn serve(&self) {
        let mut reserve = HeapReserve::default();
        let mut idle_since = Instant::now();
        let mut unfinished = None;
        while let Some(call) = self.next(unfinished.take()) {
            // Loading catches its own panics. This is for the `Drop` of a batch that nobody wants.
            let goes_on = guarded(|| {
                Ok((call.upgrade()).is_some_and(|work| work.run(idle_since, &mut reserve)))
            });
            unfinished = goes_on.unwrap_or(false).then_some(call);
            idle_since = Instant::now();
        }
    }

    /// Waits for a call. What is `unfinished` goes behind the others, so that iterators take turns.
    fn next(&self, unfinished: Option<Weak<dyn Work>>) -> Option<Weak<dyn Work>> {
        let mut calls = self.calls.lock();
        calls.as_mut()?.extend(unfinished);
        loop {
            match calls.as_mut()?.pop_front() {
                Some(call) => return Some(call),
                None => self.changed.wait(&mut calls),
            }
        }
    }
}

/// CubeCL gives each thread a stream with a memory pool that is never freed. It finds them by the
/// stream's id modulo its `max_streams`, while fusion keeps a queue for each id. So with ids a stride
/// apart, all workers share one pool, and their operations are still not mixed into one queue.
#[cfg(feature = "burn")]
fn on_worker_stream(work: impl FnOnce()) {
    use std::sync::atomic::{AtomicU64, Ordering};

    /// A multiple of every power of two up to 256, and of every number up to 16.
    const STRIDE: u64 = 256 * 45_045;
    // The last slot, because the program's own threads take theirs from the first on.
    static NEXT: AtomicU64 = AtomicU64::new(STRIDE - 1);
    let value = NEXT.fetch_add(STRIDE, Ordering::Relaxed);
    burn::tensor::StreamId { value }.executes(work);
}

#[cfg(not(feature = "burn"))]
fn on_worker_stream(work: impl FnOnce()) {
    work();
}
