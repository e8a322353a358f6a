//! Maps over the thread pool.

use std::sync::Mutex;

use crate::internal::{checkpoint, lock, parallel_for};
use crate::{Result, get_num_threads};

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

/// [`parallel_map`] for tasks that can use the threads themselves, and do so if they are few.
pub(super) fn nested_map<T: Send, U: Send>(
    items: impl ExactSizeIterator<Item = T>,
    task: impl Fn(T) -> Result<U> + Sync,
) -> Result<Vec<U>> {
    if items.len() >= 4 * get_num_threads() {
        return parallel_map(items, task);
    }
    items.map(|item| checkpoint().and_then(|()| task(item))).collect()
}
