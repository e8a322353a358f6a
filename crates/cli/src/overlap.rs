//! Many small requests at once, since a bucket answers each of them slowly.

use std::thread;

use stridewise::Result;
use stridewise_store::location::Location;

use crate::signals;

const REQUESTS_AT_ONCE: usize = 16;

/// How many of the files at `location` to work on at once.
pub(crate) fn at_once(location: &Location) -> usize {
    if location.local_path().is_some() { 1 } else { REQUESTS_AT_ONCE }
}

/// What `work` makes of each item, in order, on at most so many threads.
pub(crate) fn map<T: Sync, R: Send>(
    items: &[T],
    threads: usize,
    work: impl Fn(&T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let in_turn = |items: &[T]| items.iter().map(&work).collect::<Result<Vec<R>>>();
    if threads == 1 || items.len() <= 1 {
        return in_turn(items);
    }
    thread::scope(|scope| {
        let mut workers = Vec::new();
        for share in items.chunks(items.len().div_ceil(threads)) {
            let work = move || signals::heeding(|| in_turn(share));
            workers.push(thread::Builder::new().spawn_scoped(scope, work)?);
        }
        let mut results = Vec::with_capacity(items.len());
        for worker in workers {
            results.extend(worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?);
        }
        Ok(results)
    })
}
