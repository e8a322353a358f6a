//! Work on several threads: how many there may be, and the loops and tasks that use them.
//!
//! Kernels run on the `pool`. The caller works too, and waits only for tasks that a worker has begun,
//! never for a worker to wake. Callers on several threads share the workers evenly. Work that may
//! block would hold the pool up, so it has [`on_threads`] or [`Workers`] instead.

mod clean_up;
mod cores;
mod job;
mod kind;
mod placement;
mod pool;
mod scoped;
mod task;
mod workers;

use std::cell::Cell;
use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

pub use self::clean_up::{clean_up_later, cleaning_up};
use self::job::Job;
pub use self::kind::ThreadKind;
pub use self::scoped::{map_on_threads, on_threads};
pub use self::task::{Reply, Task};
pub use self::workers::Workers;
use crate::error::{Result, bail};
use crate::interrupt::checkpoint;
use crate::process::{Setting, count_from_env};
use scopeguard::defer;

const MAX_THREADS: usize = 1024;
/// With fewer tasks than this for each thread, the longest would leave the other threads idle.
const TASKS_PER_THREAD: usize = 4;
/// The longest that a waiting thread sleeps before it looks for an interruption.
pub const CHECKPOINT_INTERVAL: Duration = Duration::from_millis(20);

/// The count that the user gave, or 0 if there is none.
static CHOSEN_THREADS: Setting = Setting::new();
static DEFAULT_THREADS: Setting = Setting::new();

thread_local! {
    static IS_ALONE: Cell<bool> = const { Cell::new(false) };
}

/// How many threads an operation may use, its caller included.
///
/// At first that is `STRIDEWISE_NUM_THREADS`, or else the cores that the process may use, within
/// its container's CPU quota. If `LOCAL_WORLD_SIZE` ranks share the machine, each takes its share.
pub fn get_num_threads() -> usize {
    let count = match CHOSEN_THREADS.get(|| count_from_env("STRIDEWISE_NUM_THREADS").unwrap_or(0)) {
        0 => DEFAULT_THREADS.get(cores::own_cores),
        chosen => chosen,
    };
    count.min(MAX_THREADS)
}

/// Sets how many threads an operation may use, from 1 to 1024. Results never depend on it.
pub fn set_num_threads(count: usize) -> Result<()> {
    if !(1..=MAX_THREADS).contains(&count) {
        bail!(Value, "the thread count must be from 1 to {MAX_THREADS}, not {count}");
    }
    CHOSEN_THREADS.set(count);
    Ok(())
}

/// Makes one thread the default, for a process that is itself one of many workers. A count that
/// the user gives, before or after, still holds.
pub fn default_to_one_thread() {
    DEFAULT_THREADS.set(1);
}

/// Runs `work` without the pool, for a caller whose own threads keep the cores busy.
pub fn alone<R>(work: impl FnOnce() -> R) -> R {
    let was_alone = IS_ALONE.replace(true);
    defer! { IS_ALONE.set(was_alone); }
    work()
}

/// Runs `task(0)` to `task(count - 1)`, in parallel, with a checkpoint between the caller's tasks.
///
/// After a failure no later task starts, and the error is that of the lowest failing index, as in
/// a plain loop. A task's panic resumes on the caller. A task may call this again, and that inner
/// loop stays on the task's thread.
pub fn parallel_for(count: usize, task: &(dyn Fn(usize) -> Result<()> + Sync)) -> Result<()> {
    if count == 1 {
        return task(0);
    }
    let threads = if IS_ALONE.get() { 1 } else { get_num_threads().min(count).max(1) };
    let job = Job::new(task, count, threads);
    if threads == 1 {
        job.work_as_caller();
    } else {
        alone(|| pool::share(&job));
    }
    job.into_result()
}

/// [`parallel_for`] over `0..len`, cut into ranges of `step`.
pub(crate) fn parallel_ranges(
    len: usize,
    step: usize,
    task: &(dyn Fn(Range<usize>) -> Result<()> + Sync),
) -> Result<()> {
    parallel_for(len.div_ceil(step), &|at| task(at * step..len.min((at + 1) * step)))
}

/// `task` of each item, in order, by [`parallel_for`].
pub fn parallel_map<T: Send, U: Send>(
    items: impl IntoIterator<Item = T>,
    task: impl Fn(T) -> Result<U> + Sync,
) -> Result<Vec<U>> {
    map_by(items, task, parallel_for)
}

/// [`parallel_map`] for tasks that can use the threads themselves. If they are few they run in
/// turn, each with all the threads.
pub fn nested_map<T: Send, U: Send>(
    items: impl ExactSizeIterator<Item = T>,
    task: impl Fn(T) -> Result<U> + Sync,
) -> Result<Vec<U>> {
    if items.len() >= TASKS_PER_THREAD * get_num_threads() {
        return parallel_map(items, task);
    }
    items.map(|item| checkpoint().and_then(|()| task(item))).collect()
}

/// A map, made of a loop over numbers.
fn map_by<T: Send, U: Send>(
    items: impl IntoIterator<Item = T>,
    task: impl Fn(T) -> Result<U> + Sync,
    run_loop: impl FnOnce(usize, &(dyn Fn(usize) -> Result<()> + Sync)) -> Result<()>,
) -> Result<Vec<U>> {
    let slots: Vec<_> = items.into_iter().map(|item| Mutex::new((Some(item), None))).collect();
    run_loop(slots.len(), &|index| {
        let (item, result) = &mut *lock(&slots[index]);
        *result = item.take().map(&task).transpose()?;
        Ok(())
    })?;
    Ok(slots.iter().filter_map(|slot| lock(slot).1.take()).collect())
}

/// Locks a mutex whose contents stay valid even if a holder panicked.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
