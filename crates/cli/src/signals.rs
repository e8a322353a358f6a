//! Turns Ctrl-C and its kin into an error, on whose way out temporary files are removed.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::sync::atomic::{AtomicU8, Ordering};

use stridewise_core::interrupt::interruptible;

static CAUGHT: AtomicU8 = AtomicU8::new(0);

extern "C" fn catch(signal: c_int) {
    CAUGHT.store(signal as u8, Ordering::Relaxed);
    // The next one ends the process at once.
    handle(signal, libc::SIG_DFL);
}

/// Sets a signal's handler, and gives the one before.
fn handle(signal: c_int, handler: libc::sighandler_t) -> libc::sighandler_t {
    // SAFETY: each handler is a constant of libc, one that was there before, or `catch`, which
    // does only what a signal handler may.
    unsafe { libc::signal(signal, handler) }
}

/// Runs `work`, whose checkpoints fail once a signal has come, and gives that signal too.
pub(crate) fn catching<T>(work: impl FnOnce() -> T) -> (T, Option<u8>) {
    let catch = catch as extern "C" fn(c_int) as libc::sighandler_t;
    let handlers = [
        (libc::SIGINT, catch),
        (libc::SIGTERM, catch),
        (libc::SIGHUP, catch),
        // A limit on the size of files is then an error, like a full disk.
        (libc::SIGXFSZ, libc::SIG_IGN),
    ];
    let before = handlers.map(|(signal, handler)| {
        let before = handle(signal, handler);
        // What nohup, or a shell for its background job, has turned off stays off.
        if before == libc::SIG_IGN {
            handle(signal, before);
        }
        (signal, before)
    });
    let result = interruptible(|| CAUGHT.load(Ordering::Relaxed) != 0, work);
    for (signal, handler) in before {
        handle(signal, handler);
    }
    (result, Some(CAUGHT.swap(0, Ordering::Relaxed)).filter(|&signal| signal != 0))
}
