//! One parallel loop: which thread takes which task, and how the loop ends.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

use smallvec::SmallVec;

use super::lock;
use crate::error::{Error, ErrorKind, Result};
use crate::interrupt::checkpoint;

type Task<'a> = &'a (dyn Fn(usize) -> Result<()> + Sync);

/// Each thread starts on a range of tasks of its own, so that it reads and writes long runs, and
/// finds in its cache what it touched in the last such job. Then it helps with the others'.
pub(super) struct Job<'a> {
    task: Task<'a>,
    /// One for each thread that the job can use. The first is the caller's.
    ranges: SmallVec<[TaskRange; 4]>,
    /// No task from this one on starts.
    end: AtomicUsize,
    /// Whether every task has been taken.
    is_drained: AtomicBool,
    /// The workers that are inside the job. Changed only under the pool's lock.
    pub helpers: AtomicUsize,
    /// How often a worker has come in, which gives the next one its range.
    arrivals: AtomicUsize,
    /// Every failure, with the task from which it stopped the job. None is dropped while the job
    /// runs, since dropping a panic's payload or an error's cause runs foreign code, which may panic.
    failures: Mutex<Vec<(usize, Failure)>>,
}

struct TaskRange {
    next: AtomicUsize,
    end: usize,
}

enum Failure {
    Error(Error),
    Panic(Box<dyn Any + Send>),
}

impl<'a> Job<'a> {
    pub fn new(task: Task<'a>, count: usize, threads: usize) -> Self {
        let start = |thread: usize| count / threads * thread + thread.min(count % threads);
        let range = |thread| TaskRange { next: start(thread).into(), end: start(thread + 1) };
        Self {
            task,
            ranges: (0..threads).map(range).collect(),
            end: count.into(),
            is_drained: false.into(),
            helpers: 0.into(),
            arrivals: 0.into(),
            failures: Mutex::default(),
        }
    }

    /// How many more workers would find a task.
    pub fn room(&self) -> usize {
        let most = self.ranges.len() - 1;
        if self.is_drained.load(Relaxed) { 0 } else { most - self.helpers.load(Relaxed) }
    }

    /// Runs tasks until none is left. Never unwinds.
    pub fn work_as_caller(&self) {
        self.work_from(0, &|| false);
    }

    /// Runs tasks until none is left, or until `should_leave` says so after one. Never unwinds.
    pub fn work_as_helper(&self, should_leave: &dyn Fn() -> bool) {
        let arrival = self.arrivals.fetch_add(1, Relaxed);
        self.work_from(1 + arrival % (self.ranges.len() - 1), should_leave);
    }

    fn work_from(&self, first_range: usize, should_leave: &dyn Fn() -> bool) {
        let (before, after) = self.ranges.split_at(first_range);
        for range in after.iter().chain(before) {
            loop {
                let index = range.next.fetch_add(1, Relaxed);
                if index >= range.end.min(self.end.load(Relaxed)) {
                    break;
                }
                self.run(index);
                if should_leave() {
                    return;
                }
            }
        }
        self.is_drained.store(true, Relaxed);
    }

    fn run(&self, index: usize) {
        let run = || checkpoint().and_then(|()| (self.task)(index));
        // After an error the earlier tasks still run, since one of them may fail too.
        let (end, failure) = match catch_unwind(AssertUnwindSafe(run)) {
            Ok(Ok(())) => return,
            Ok(Err(error)) if error.kind() == ErrorKind::Interrupted => (0, Failure::Error(error)),
            Ok(Err(error)) => (index, Failure::Error(error)),
            Err(payload) => (0, Failure::Panic(payload)),
        };
        self.end.fetch_min(end, Relaxed);
        lock(&self.failures).push((end, failure));
    }

    /// The first failure, as an error or a panic.
    pub fn into_result(self) -> Result<()> {
        let mut failures = self.failures.into_inner().unwrap_or_else(PoisonError::into_inner);
        let Some(first) = (0..failures.len()).min_by_key(|&at| failures[at].0) else {
            return Ok(());
        };
        let (_, first) = failures.swap_remove(first);
        for other in failures {
            // A panic here would hide the first failure, and its own payload could panic in turn.
            if let Err(payload) = catch_unwind(AssertUnwindSafe(|| drop(other))) {
                std::mem::forget(payload);
            }
        }
        match first {
            Failure::Error(error) => Err(error),
            Failure::Panic(payload) => resume_unwind(payload),
        }
    }
}
