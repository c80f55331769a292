//! Leaves the job when the process exits. By then `main` has printed its error or its panic, which an
//! abort from a destructor would cut off.
#![allow(unsafe_code, reason = "the standard library has no exit handlers")]

use std::{ffi::c_int, sync::OnceLock};

type Leave = Box<dyn Fn(c_int) + Send + Sync>;

/// The process that is a rank, and what it does with its exit status.
static JOB: OnceLock<(u32, Leave)> = OnceLock::new();

pub(crate) fn leave_at_exit(leave: impl Fn(c_int) + Send + Sync + 'static) {
    if JOB.set((std::process::id(), Box::new(leave))).is_ok() {
        register();
    }
}

fn leave(status: c_int) {
    // A forked child inherits the handler, and is no rank.
    if let Some((process, leave)) = JOB.get()
        && *process == std::process::id()
    {
        leave(status);
    }
}

/// Only glibc tells a handler the status.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn register() {
    use std::ffi::c_void;

    unsafe extern "C" {
        fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    }
    extern "C" fn handler(status: c_int, _: *mut c_void) {
        leave(status);
    }
    // SAFETY: the declaration is glibc's, and the handler does not look at its argument.
    unsafe { on_exit(handler, std::ptr::null_mut()) };
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
fn register() {
    extern "C" fn handler() {
        leave(0);
    }
    // SAFETY: the handler is a plain function that lives as long as the process.
    unsafe { libc::atexit(handler) };
}

/// Ends the process without its handlers, which would wait for the other ranks.
pub(crate) fn at_once(status: c_int) -> ! {
    // SAFETY: it takes no pointer.
    unsafe { libc::_exit(status) }
}
