//! Catches Ctrl-C and SIGTERM while a run lasts, and then gives them back to whoever had them. The
//! usual crates keep a signal for the rest of the process.
#![allow(unsafe_code, reason = "the standard library has no signal handlers")]

use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

/// The signal that has come, or 0.
static CAUGHT: AtomicI32 = AtomicI32::new(0);

/// While any of these lives, the signals are caught.
pub(crate) struct Signals {
    /// The run has ended for the signal, so that it need not end the process.
    #[cfg_attr(not(unix), allow(dead_code, reason = "nothing is caught there"))]
    is_answered: bool,
}

impl Signals {
    pub fn catch() -> Self {
        #[cfg(unix)]
        unix::enter();
        Self { is_answered: false }
    }

    pub fn have_come(&self) -> bool {
        CAUGHT.load(Relaxed) != 0
    }

    pub fn answer(&mut self) {
        self.is_answered = true;
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        #[cfg(unix)]
        unix::leave(self.is_answered);
    }
}

#[cfg(unix)]
mod unix {
    use std::{
        mem, ptr,
        sync::{
            Mutex, PoisonError,
            atomic::{AtomicU32, Ordering::Relaxed},
        },
    };

    use libc::{SIG_DFL, SIG_IGN, SIGINT, SIGTERM, c_int, sigaction};

    use super::CAUGHT;

    /// Launchers send a signal to a process and again to its group, which is no second Ctrl-C.
    const IMPATIENT_SECONDS: u32 = 2;

    static CAUGHT_AT: AtomicU32 = AtomicU32::new(0);
    static HOLDERS: Mutex<Holders> = Mutex::new(Holders {
        count: 0,
        has_answer: false,
        earlier: Vec::new(),
    });

    struct Holders {
        count: usize,
        has_answer: bool,
        earlier: Vec<(c_int, sigaction)>,
    }

    extern "C" fn note(signal: c_int) {
        // SAFETY: `time` takes a null pointer, and POSIX allows it in a handler.
        let now = unsafe { libc::time(ptr::null_mut()) } as u32;
        if CAUGHT.load(Relaxed) == 0 {
            CAUGHT_AT.store(now, Relaxed);
            CAUGHT.store(signal, Relaxed);
        } else if signal == SIGINT && now.wrapping_sub(CAUGHT_AT.load(Relaxed)) >= IMPATIENT_SECONDS
        {
            // SAFETY: neither call takes a pointer, and POSIX allows both in a handler.
            unsafe {
                libc::signal(SIGINT, SIG_DFL);
                libc::raise(SIGINT);
            }
        }
    }

    fn blank() -> sigaction {
        // SAFETY: it holds numbers and optional pointers, for all of which zero is valid.
        unsafe { mem::zeroed() }
    }

    /// Returns the action so far, and sets `next` if there is one.
    fn exchange(signal: c_int, next: Option<&sigaction>) -> sigaction {
        let mut earlier = blank();
        // SAFETY: the pointers are null or valid. `next` is an action that the system gave us, or
        // has `note`, which does only what a handler may.
        unsafe {
            sigaction(
                signal,
                next.map_or(ptr::null(), ptr::from_ref),
                &mut earlier,
            )
        };
        earlier
    }

    pub fn enter() {
        let mut holders = HOLDERS.lock().unwrap_or_else(PoisonError::into_inner);
        holders.count += 1;
        if holders.count > 1 {
            return;
        }
        let mut ours = blank();
        ours.sa_sigaction = note as extern "C" fn(c_int) as libc::sighandler_t;
        ours.sa_flags = libc::SA_RESTART;
        for signal in [SIGINT, SIGTERM] {
            // A shell has its background jobs ignore Ctrl-C.
            if exchange(signal, None).sa_sigaction != SIG_IGN {
                holders
                    .earlier
                    .push((signal, exchange(signal, Some(&ours))));
            }
        }
    }

    pub fn leave(is_answered: bool) {
        let mut holders = HOLDERS.lock().unwrap_or_else(PoisonError::into_inner);
        holders.count -= 1;
        holders.has_answer |= is_answered;
        if holders.count > 0 {
            return;
        }
        for (signal, earlier) in &holders.earlier {
            exchange(*signal, Some(earlier));
        }
        let (caught, has_answer) = (CAUGHT.swap(0, Relaxed), mem::take(&mut holders.has_answer));
        for (signal, earlier) in holders.earlier.drain(..) {
            // The program's own handler hears of it, and one that came too late for the run is not lost.
            if signal == caught && (earlier.sa_sigaction != SIG_DFL || !has_answer) {
                // SAFETY: it takes no pointer.
                unsafe { libc::raise(signal) };
            }
        }
    }
}
