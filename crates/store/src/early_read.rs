//! Reads in which each reply says what to ask for next, begun before they are due.
//!
//! A single round of requests needs no thread, since a [`Fetch`](crate::fetch::Fetch) runs in the
//! background by itself.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use stridewise_core::error::Result;
use stridewise_core::process::PerProcess;
use stridewise_core::threads::{Task, ThreadKind, Workers};

use crate::file::StoredFile;
use crate::retry::gave_up_before;

/// Each has a request under way, and a store is sent only half as many at once.
const MOST_THREADS: usize = 128;

static READERS: PerProcess<Workers> =
    PerProcess::with(|| Workers::new(ThreadKind::Read, MOST_THREADS));

/// A read that has begun on another thread if its file is remote. Dropping it stops the read.
pub struct EarlyRead<T> {
    /// The read, and whether a thread or the owner has taken it on.
    shared: Arc<(Read<T>, AtomicBool)>,
    task: Option<Task<Option<T>>>,
}

type Read<T> = Box<dyn Fn() -> Result<T> + Send + Sync>;

impl<T: Send + 'static> EarlyRead<T> {
    /// `read` may be called twice.
    pub fn start(file: &StoredFile, read: impl Fn() -> Result<T> + Send + Sync + 'static) -> Self {
        let shared = Arc::new((Box::new(read) as Read<T>, AtomicBool::new(false)));
        let own = shared.clone();
        let run = move || (!own.1.swap(true, Relaxed)).then(&own.0).transpose();
        let task = if file.is_local() { None } else { READERS.get().try_start(run).ok() };
        Self { shared, task }
    }

    /// The result. The caller reads it itself if no thread has come to it, since they may all be
    /// waiting for another store, or if a thread gave up on this store before now.
    pub fn wait(self) -> Result<T> {
        let due = Instant::now();
        let (read, is_taken) = &*self.shared;
        let task = self.task.filter(|task| !task.is_orphaned() && is_taken.swap(true, Relaxed));
        match task.map_or(Ok(None), |task| task.wait()) {
            Ok(Some(result)) => Ok(result),
            Err(error) if !gave_up_before(&error, due) => Err(error),
            _ => read(),
        }
    }
}
