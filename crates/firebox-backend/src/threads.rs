//! Spreads a kernel's tasks over rayon's threads.
//!
//! A step has hundreds of kernels that each take about as long as waking a thread. So the caller
//! works too, never waits for a helper to arrive, and a helper stays for a moment after a kernel in
//! case another follows. Rayon's own scopes do none of that.
#![allow(unsafe_code)]

use std::any::Any;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};
use std::{hint, iter, mem, thread};

use parking_lot::Mutex;

/// With fewer processor cycles than this for each, another thread costs more than it saves.
const CYCLES_PER_THREAD: usize = 40_000;
/// How long a helper looks for the next kernel, before its thread is rayon's again.
const LINGER: Duration = Duration::from_micros(150);

/// How often it meanwhile looks for other work of rayon's, such as one of Burn's products.
const LOOK_AROUND: Duration = Duration::from_micros(10);

/// The threads that are worth using for work of about so many processor cycles.
pub fn threads_for(cycles: usize) -> usize {
    match cycles / CYCLES_PER_THREAD {
        0 | 1 => 1,
        useful => useful.min(rayon::current_num_threads()),
    }
}

/// Calls `work` on each item, on this thread and at most `threads - 1` others. Items are handed out
/// in order, as threads come free.
pub fn share<T>(threads: usize, items: impl Iterator<Item = T> + Send, work: impl Fn(T) + Sync) {
    thread_local!(static TEAM: Arc<Team> = Arc::default());

    let threads = threads.min(items.size_hint().1.unwrap_or(usize::MAX));
    if threads <= 1 {
        return items.for_each(work);
    }
    let queue = Mutex::new(items);
    let next = || queue.lock().next();
    TEAM.with(|team| team.run(threads - 1, &|| iter::from_fn(&next).for_each(&work)));
}

type Job<'a> = &'a (dyn Fn() + Sync);

/// The helpers of one calling thread.
#[derive(Default)]
struct Team {
    state: Mutex<State>,
    /// Counts the jobs posted, so that helpers can watch for one without the lock.
    posted: AtomicUsize,
    /// The helpers that are inside the job.
    working: AtomicUsize,
}

#[derive(Default)]
struct State {
    job: Option<Job<'static>>,
    /// From posting a job until its last helper has left.
    is_busy: bool,
    /// How many more helpers may join the job.
    vacancies: usize,
    /// Those spawned that have not gone back to rayon.
    helpers: usize,
    panic: Option<Box<dyn Any + Send>>,
}

impl Team {
    fn run(self: &Arc<Self>, helpers: usize, job: Job<'_>) {
        let mut state = self.state.lock();
        if mem::replace(&mut state.is_busy, true) {
            // Called from within a job, whose helpers are taken.
            drop(state);
            return job();
        }
        // SAFETY: helpers take the job only under the lock, and count themselves as working before
        // they release it. Nothing below unwinds or returns before the job has been withdrawn and
        // that count is zero, so no use outlives the borrow.
        state.job = Some(unsafe { mem::transmute::<Job<'_>, Job<'static>>(job) });
        state.vacancies = helpers;
        let missing = helpers.saturating_sub(state.helpers);
        state.helpers += missing;
        drop(state);
        self.posted.fetch_add(1, Ordering::Release);

        let own = panic::catch_unwind(AssertUnwindSafe(|| {
            for _ in 0..missing {
                let team = Arc::clone(self);
                rayon::spawn(move || team.help());
            }
            job();
        }));
        self.state.lock().job = None;
        while self.working.load(Ordering::Acquire) > 0 {
            pause();
        }
        let mut state = self.state.lock();
        state.is_busy = false;
        if let Some(panic) = own.err().or(state.panic.take()) {
            drop(state);
            panic::resume_unwind(panic);
        }
    }

    fn help(&self) {
        loop {
            let seen = self.posted.load(Ordering::Acquire);
            if let Some(job) = self.join() {
                if let Err(panic) = panic::catch_unwind(AssertUnwindSafe(job)) {
                    self.state.lock().panic = Some(panic);
                }
                self.working.fetch_sub(1, Ordering::Release);
            }
            let (idle_since, mut next_look) = (Instant::now(), LOOK_AROUND);
            while self.posted.load(Ordering::Acquire) == seen {
                let idle = idle_since.elapsed();
                if idle > next_look {
                    // Not counted meanwhile, since rayon may have work of any length for this thread.
                    self.state.lock().helpers -= 1;
                    if idle > LINGER || rayon::yield_now() == Some(rayon::Yield::Executed) {
                        return;
                    }
                    self.state.lock().helpers += 1;
                    next_look = idle + LOOK_AROUND;
                }
                pause();
            }
        }
    }

    fn join(&self) -> Option<Job<'static>> {
        let mut state = self.state.lock();
        let job = state.job?;
        state.vacancies = state.vacancies.checked_sub(1)?;
        self.working.fetch_add(1, Ordering::Relaxed);
        Some(job)
    }
}

/// Yields, because the thread that is waited for may need this core.
fn pause() {
    for _ in 0..16 {
        hint::spin_loop();
    }
    thread::yield_now();
}
