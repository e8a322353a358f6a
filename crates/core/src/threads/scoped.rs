//! Loops on threads that last for one call, for work that must stay off the kernels' pool: a user's
//! function, or anything that waits for a store.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{RecvTimeoutError, channel};

use super::job::Job;
use super::{CHECKPOINT_INTERVAL, ThreadKind, alone, cleaning_up, get_num_threads, map_by};
use crate::error::Result;
use crate::interrupt::{checkpoint, interruptible};

/// Runs `work` on the caller and on further threads, `threads` in all. An interruption of the caller
/// reaches the others.
pub fn on_threads(threads: usize, work: &(dyn Fn() + Sync)) {
    // If every core has work of its own, none should ask the pool for help.
    let is_alone = threads > 1 && threads >= get_num_threads();
    let work = || if is_alone { alone(work) } else { work() };
    let is_stopped = Arc::new(AtomicBool::new(false));
    let (running, all_done) = channel::<()>();
    std::thread::scope(|scope| {
        for _ in 1..threads {
            let (running, is_stopped) = (running.clone(), is_stopped.clone());
            // A thread that cannot be had leaves more for the others.
            _ = ThreadKind::Load.builder().spawn_scoped(scope, move || {
                cleaning_up(|| interruptible(move || is_stopped.load(Relaxed), work));
                drop(running);
            });
        }
        drop(running);
        work();
        let is_running =
            || all_done.recv_timeout(CHECKPOINT_INTERVAL) == Err(RecvTimeoutError::Timeout);
        while checkpoint().is_ok() && is_running() {}
        is_stopped.store(true, Relaxed);
    });
}

/// [`parallel_map`](super::parallel_map) on at most so many `threads` of [`on_threads`].
pub fn map_on_threads<T: Send, U: Send>(
    threads: usize,
    items: impl IntoIterator<Item = T>,
    task: impl Fn(T) -> Result<U> + Sync,
) -> Result<Vec<U>> {
    map_by(items, task, |count, task| {
        let job = Job::new(task, count, 1);
        on_threads(threads.min(count), &|| job.work_as_caller());
        job.into_result()
    })
}
