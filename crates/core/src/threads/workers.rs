//! Threads for work that may block: they come as tasks do, and go when there are none.

use std::collections::VecDeque;
use std::mem::take;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use super::{Task, ThreadKind, lock};
use crate::error::Result;
use crate::interrupt::interruptible;
use crate::process::process_id;

/// How long stopped workers are waited for. One that is stuck in a user's function is then left to
/// end by itself.
const PATIENCE: Duration = Duration::from_millis(500);

/// Does tasks in the order in which they were started. Dropping it [closes](Self::close) it.
pub struct Workers {
    shared: Arc<Shared>,
    kind: ThreadKind,
    most: usize,
    process: u32,
}

#[derive(Default)]
struct Shared {
    queue: Mutex<Queue>,
    /// Signalled when a job comes, and when a thread ends.
    changed: Condvar,
    is_stopped: AtomicBool,
}

#[derive(Default)]
struct Queue {
    jobs: VecDeque<Box<dyn FnOnce() + Send>>,
    /// The threads that will come back for another job, and those of them that wait for one.
    threads: usize,
    idle_threads: usize,
    handles: Vec<JoinHandle<()>>,
}

impl Workers {
    /// No thread yet, and never more than `most`.
    pub fn new(kind: ThreadKind, most: usize) -> Self {
        Self { shared: Arc::default(), kind, most, process: process_id() }
    }

    /// Begins `work`, whose checkpoints fail once the task is dropped. If no thread can be had, the
    /// caller does it now.
    pub fn start<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Task<T> {
        self.try_start(work).unwrap_or_else(|work| Task::ready(work()))
    }

    /// [`start`](Self::start) that gives `work` back if no thread can be had.
    pub fn try_start<T: Send + 'static, F: FnOnce() -> Result<T> + Send + 'static>(
        &self,
        work: F,
    ) -> Result<Task<T>, F> {
        let mut queue = lock(&self.shared.queue);
        if queue.jobs.len() >= queue.idle_threads && queue.threads < self.most {
            let (shared, linger) = (self.shared.clone(), self.kind.linger());
            if let Ok(handle) = self.kind.builder().spawn(move || shared.serve(linger)) {
                queue.threads += 1;
                queue.handles.push(handle);
            }
        }
        if queue.threads == 0 {
            return Err(work);
        }
        Ok(Task::start(|reply| {
            let interest = Arc::new(());
            let (wanted, shared) = (Arc::downgrade(&interest), self.shared.clone());
            let is_cancelled =
                move || wanted.strong_count() == 0 || shared.is_stopped.load(Relaxed);
            queue.jobs.push_back(Box::new(move || {
                if !is_cancelled() {
                    let run = AssertUnwindSafe(|| interruptible(is_cancelled, work));
                    _ = reply.0.send(catch_unwind(run));
                }
            }));
            self.shared.changed.notify_one();
            interest
        }))
    }

    /// Makes the next checkpoint of every task fail.
    pub fn stop(&self) {
        self.shared.is_stopped.store(true, Relaxed);
    }

    /// Stops the tasks and waits a little for the threads. Those that have not begun are dropped
    /// here, since dropping a foreign owner on another thread could need a lock that this one has.
    pub fn close(&mut self) {
        // After a fork there are no threads, and one of the parent's may have left the lock held.
        if self.process != process_id() {
            return std::mem::forget(take(&mut self.shared));
        }
        self.stop();
        let shared = take(&mut self.shared);
        let jobs = take(&mut lock(&shared.queue).jobs);
        drop(jobs);
        let waited = shared
            .changed
            .wait_timeout_while(lock(&shared.queue), PATIENCE, |queue| queue.threads > 0);
        let mut queue = waited.unwrap_or_else(PoisonError::into_inner).0;
        if queue.threads == 0 {
            queue.handles.drain(..).for_each(|handle| _ = handle.join());
        }
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.close();
    }
}

impl Shared {
    /// A worker's whole life.
    fn serve(&self, linger: Duration) {
        let mut queue = lock(&self.queue);
        loop {
            queue.idle_threads += 1;
            let waited = self.changed.wait_timeout_while(queue, linger, |q| q.jobs.is_empty());
            queue = waited.unwrap_or_else(PoisonError::into_inner).0;
            queue.idle_threads -= 1;
            let Some(job) = queue.jobs.pop_front() else { break };
            drop(queue);
            job();
            queue = lock(&self.queue);
        }
        queue.threads -= 1;
        // A thread that has ended keeps its stack for as long as its handle lives.
        queue.handles.retain(|handle| !handle.is_finished());
        self.changed.notify_all();
    }
}
