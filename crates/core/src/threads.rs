//! The fork-safe thread pool.
//!
//! The caller works too, and waits only for tasks that a worker has begun, never for a worker to
//! wake. A job that finds the pool busy runs on its caller alone, so jobs can nest.
#![allow(unsafe_code)]

use std::any::Any;
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::Builder;
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use crate::interrupt::checkpoint;
use crate::placement::Placement;
use crate::process::{PerProcess, Setting, count_from_env};
use crate::{Error, ErrorKind, Result, bail};

const MAX_THREADS: usize = 1024;
/// Waking a sleeping thread costs about this much, so a thread spins that long before it sleeps.
const SPIN: Duration = Duration::from_micros(50);

static THREADS: Setting = Setting::new();
static POOL: PerProcess<Pool> = PerProcess::new();

thread_local! {
    static IS_ALONE: Cell<bool> = const { Cell::new(false) };
}

/// How many threads an operation may use, its caller included.
///
/// At first that is `STRIDEWISE_NUM_THREADS`, or else the cores that the process may use.
pub fn get_num_threads() -> usize {
    THREADS.get(|| {
        let cores = || std::thread::available_parallelism().map_or(1, usize::from);
        let asked = count_from_env("STRIDEWISE_NUM_THREADS").filter(|&count| count > 0);
        asked.unwrap_or_else(cores).min(MAX_THREADS)
    })
}

/// Sets how many threads an operation may use, from 1 to 1024. Results never depend on it.
pub fn set_num_threads(count: usize) -> Result<()> {
    if !(1..=MAX_THREADS).contains(&count) {
        bail!(Value, "the thread count must be from 1 to {MAX_THREADS}, not {count}");
    }
    THREADS.set(count);
    Ok(())
}

/// Runs `work` without the pool, for a caller whose own threads keep the cores busy.
pub fn alone<R>(work: impl FnOnce() -> R) -> R {
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            IS_ALONE.set(self.0);
        }
    }
    let _restore = Restore(IS_ALONE.replace(true));
    work()
}

/// Runs `task(0)` to `task(count - 1)`, in parallel, with a checkpoint between the caller's tasks.
///
/// After a failure no later task starts, and the error is that of the lowest failing index, as in
/// a plain loop. A task's panic resumes on the caller.
pub fn parallel_for(count: usize, task: &(dyn Fn(usize) -> Result<()> + Sync)) -> Result<()> {
    if count == 1 {
        return task(0);
    }
    let threads = if IS_ALONE.get() { 1 } else { get_num_threads() };
    let helpers = threads.min(count).saturating_sub(1);
    let pool = (helpers > 0).then(|| POOL.get());
    let pool = pool.filter(|pool| !pool.busy.swap(true, Ordering::Acquire));
    let job = Job::new(task, count, pool.map_or(1, |_| helpers + 1));
    match pool {
        Some(pool) => pool.share(&job, helpers),
        None => job.work(0),
    }
    match job.failure.into_inner().unwrap_or_else(PoisonError::into_inner) {
        None => Ok(()),
        Some((_, Failure::Error(error))) => Err(error),
        Some((_, Failure::Panic(payload))) => resume_unwind(payload),
    }
}

/// Locks a mutex whose contents stay valid even if a holder panicked.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

enum Failure {
    Error(Error),
    Panic(Box<dyn Any + Send>),
}

/// Each thread starts on a stretch of tasks of its own, so that it reads and writes long runs, and
/// finds in its cache what it touched in the last such job. Then it helps with the others'.
struct Job<'a> {
    task: &'a (dyn Fn(usize) -> Result<()> + Sync),
    /// The next task of each stretch, and where the stretch ends.
    stretches: SmallVec<[(AtomicUsize, usize); 4]>,
    /// No task from this one on starts.
    end: AtomicUsize,
    failure: Mutex<Option<(usize, Failure)>>,
}

impl<'a> Job<'a> {
    fn new(task: &'a (dyn Fn(usize) -> Result<()> + Sync), count: usize, threads: usize) -> Self {
        let start = |thread: usize| count / threads * thread + thread.min(count % threads);
        let stretches =
            (0..threads).map(|thread| (start(thread).into(), start(thread + 1))).collect();
        Self { task, stretches, end: count.into(), failure: Mutex::new(None) }
    }

    /// Claims and runs tasks until none is left. Never unwinds.
    fn work(&self, seat: usize) {
        let (before, after) = self.stretches.split_at(seat);
        for (next, end) in after.iter().chain(before) {
            let claims = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
            let is_due = |&index: &usize| index < self.end.load(Ordering::Relaxed).min(*end);
            claims.take_while(is_due).for_each(|index| self.run(index));
        }
    }

    fn run(&self, index: usize) {
        let run = || checkpoint().and_then(|()| (self.task)(index));
        let (failure, end) = match catch_unwind(AssertUnwindSafe(run)) {
            Ok(Ok(())) => return,
            Ok(Err(error)) if error.kind() != ErrorKind::Interrupted => {
                (Failure::Error(error), index)
            }
            Ok(Err(error)) => (Failure::Error(error), 0),
            Err(payload) => (Failure::Panic(payload), 0),
        };
        self.end.fetch_min(end, Ordering::Relaxed);
        let mut first = lock(&self.failure);
        if first.as_ref().is_none_or(|(earlier, _)| end < *earlier) {
            *first = Some((end, failure));
        }
    }
}

#[derive(Default)]
struct Pool {
    busy: AtomicBool,
    offer: Mutex<Offer>,
    /// How many more workers the job on offer can use. Changed only under `offer`'s lock.
    seats: AtomicUsize,
    /// Workers inside the job. Changed only under `offer`'s lock.
    working: AtomicUsize,
    offered: Condvar,
    finished: Condvar,
}

#[derive(Default)]
struct Offer {
    job: Option<&'static Job<'static>>,
    workers: Placement,
}

impl Pool {
    fn share(&'static self, job: &Job<'_>, helpers: usize) {
        let mut offer = lock(&self.offer);
        // A worker that cannot be spawned leaves more for the others.
        while offer.workers.len() < helpers
            && let Ok(worker) = Builder::new().name("stridewise".into()).spawn(|| self.serve())
        {
            offer.workers.add(worker);
        }
        offer.workers.avoid_this_core();
        // SAFETY: nothing below unwinds, and before this function returns it withdraws the offer
        // and waits for every worker that took it, so no use outlives the borrow.
        offer.job = Some(unsafe { std::mem::transmute::<&Job<'_>, &'static Job<'static>>(job) });
        self.seats.store(helpers, Ordering::Relaxed);
        drop(offer);
        (0..helpers).for_each(|_| self.offered.notify_one());

        job.work(0);

        let mut offer = lock(&self.offer);
        offer.job = None;
        self.seats.store(0, Ordering::Relaxed);
        drop(offer);
        drop(self.wait(&self.finished, || self.working.load(Ordering::Relaxed) == 0));
        self.busy.store(false, Ordering::Release);
    }

    fn serve(&self) {
        loop {
            let offer = self.wait(&self.offered, || self.seats.load(Ordering::Relaxed) > 0);
            let Some(job) = offer.job else { continue };
            let seat = self.seats.fetch_sub(1, Ordering::Relaxed);
            self.working.fetch_add(1, Ordering::Relaxed);
            drop(offer);

            job.work(seat);

            let _offer = lock(&self.offer);
            self.seats.store(0, Ordering::Relaxed);
            if self.working.fetch_sub(1, Ordering::Relaxed) == 1 {
                self.finished.notify_one();
            }
        }
    }

    /// Spins and then sleeps on `signal` until `ready`, which holds under the returned lock.
    fn wait(&self, signal: &Condvar, ready: impl Fn() -> bool) -> MutexGuard<'_, Offer> {
        let start = Instant::now();
        while !ready() && start.elapsed() < SPIN {
            std::hint::spin_loop();
        }
        signal.wait_while(lock(&self.offer), |_| !ready()).unwrap_or_else(PoisonError::into_inner)
    }
}
