//! Reads buffers ahead of their use, one after another, for all of a rank's lanes and sources.
//!
//! One buffer is read on every core, so a thread for each lane or source would only hold more memory.
//! The thread ends when the queue is empty, and the next job starts another.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::sync::{Arc, Mutex};

use stridewise_core::error::{Result, bail};
use stridewise_core::interrupt::checkpoint;
use stridewise_core::threads::lock;

use super::task::{NAP, Task};

type Job = Box<dyn FnOnce() + Send>;

#[derive(Default)]
pub(super) struct ReadQueue {
    waiting: Arc<Mutex<Waiting>>,
    thread: Mutex<Option<Task<()>>>,
}

#[derive(Default)]
struct Waiting {
    jobs: VecDeque<Job>,
    /// Whether a thread will come to them. It clears this, under the lock, when it finds none.
    is_served: bool,
}

/// The result of a job, to come. It is in a mutex only to be `Sync`.
pub(super) struct Ticket<T>(Mutex<Receiver<std::thread::Result<T>>>);

impl ReadQueue {
    pub fn submit<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Ticket<T> {
        let (sender, result) = channel();
        let mut waiting = lock(&self.waiting);
        waiting
            .jobs
            .push_back(Box::new(move || _ = sender.send(catch_unwind(AssertUnwindSafe(work)))));
        if !std::mem::replace(&mut waiting.is_served, true) {
            drop(waiting);
            let shared = self.waiting.clone();
            match Task::spawn(move || serve(&shared)) {
                Some(task) => *lock(&self.thread) = Some(task),
                None => serve(&self.waiting),
            }
        }
        Ticket(result.into())
    }
}

fn serve(waiting: &Mutex<Waiting>) {
    let next = || {
        let mut waiting = lock(waiting);
        let job = waiting.jobs.pop_front();
        waiting.is_served = job.is_some();
        job
    };
    while let Some(job) = next() {
        job();
    }
}

impl Drop for ReadQueue {
    /// Drops the jobs that have not begun. Dropping the thread's task then stops the one that has.
    fn drop(&mut self) {
        let jobs = std::mem::take(&mut lock(&self.waiting).jobs);
        drop(jobs);
    }
}

impl<T> Ticket<T> {
    /// What the job gave. If this is interrupted, the job goes on and can be waited for again.
    pub fn wait(&self) -> Result<T> {
        loop {
            match lock(&self.0).recv_timeout(NAP) {
                Ok(result) => return Ok(result.unwrap_or_else(|payload| resume_unwind(payload))),
                Err(RecvTimeoutError::Timeout) => checkpoint()?,
                Err(RecvTimeoutError::Disconnected) => {
                    bail!(Interrupted, "the reading was stopped")
                }
            }
        }
    }
}
