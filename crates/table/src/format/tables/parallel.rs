//! Maps over the thread pool.

use std::sync::Mutex;

use stridewise_core::error::Result;
use stridewise_core::interrupt::checkpoint;
use stridewise_core::threads::{get_num_threads, lock, parallel_for};

/// `task` of each item, in order, computed in parallel.
pub(super) fn parallel_map<T: Send, U: Send>(
    items: impl IntoIterator<Item = T>,
    task: impl Fn(T) -> Result<U> + Sync,
) -> Result<Vec<U>> {
    let slots: Vec<_> = items.into_iter().map(|item| Mutex::new((Some(item), None))).collect();
    parallel_for(slots.len(), &|index| {
        let (item, result) = &mut *lock(&slots[index]);
        *result = item.take().map(&task).transpose()?;
        Ok(())
    })?;
    Ok(slots.iter().filter_map(|slot| lock(slot).1.take()).collect())
}

/// With fewer tasks than this for each thread, the longest would leave the other threads idle.
const TASKS_PER_THREAD: usize = 4;

/// [`parallel_map`] for tasks that can use the threads themselves. If they are few they run in
/// turn, each with all the threads.
pub(super) fn nested_map<T: Send, U: Send>(
    items: impl ExactSizeIterator<Item = T>,
    task: impl Fn(T) -> Result<U> + Sync,
) -> Result<Vec<U>> {
    if items.len() >= TASKS_PER_THREAD * get_num_threads() {
        return parallel_map(items, task);
    }
    items.map(|item| checkpoint().and_then(|()| task(item))).collect()
}
