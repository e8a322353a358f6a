//! The fork-safe thread pool.
//!
//! The caller works too, and waits only for tasks that a worker has begun, never for a worker to
//! wake. A job that finds the pool busy runs on its caller alone, so jobs can nest.
#![allow(unsafe_code)]

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crate::interrupt::checkpoint;
use crate::process::{PerProcess, Setting, count_from_env};
use crate::{Error, Result, bail};

const MAX_THREADS: usize = 1024;
/// Waking a sleeping thread costs about this much, so a thread spins that long before it sleeps.
const SPIN: Duration = Duration::from_micros(50);

static THREADS: Setting = Setting::new();
static POOL: PerProcess<Pool> = PerProcess::new();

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

/// Runs `task(0)` to `task(count - 1)`, in parallel, with a checkpoint between the caller's tasks.
///
/// After a failure no more tasks start, and the error is that of the lowest failing index, as in
/// a plain loop. A task's panic resumes on the caller.
pub fn parallel_for(count: usize, task: &(dyn Fn(usize) -> Result<()> + Sync)) -> Result<()> {
    if count == 1 {
        return task(0);
    }
    let job = Job { task, count, next: AtomicUsize::new(0), failure: Mutex::new(None) };
    let helpers = get_num_threads().min(count).saturating_sub(1);
    let pool = (helpers > 0).then(|| POOL.get());
    match pool.filter(|pool| !pool.busy.swap(true, Ordering::Acquire)) {
        Some(pool) => pool.share(&job, helpers),
        None => job.work(),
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

struct Job<'a> {
    task: &'a (dyn Fn(usize) -> Result<()> + Sync),
    count: usize,
    next: AtomicUsize,
    failure: Mutex<Option<(usize, Failure)>>,
}

impl Job<'_> {
    /// Claims and runs tasks until none is left. Never unwinds.
    fn work(&self) {
        loop {
            let index = self.next.fetch_add(1, Ordering::Relaxed);
            if index >= self.count {
                return;
            }
            let run = || checkpoint().and_then(|()| (self.task)(index));
            let failure = match catch_unwind(AssertUnwindSafe(run)) {
                Ok(Ok(())) => continue,
                Ok(Err(error)) => Failure::Error(error),
                Err(payload) => Failure::Panic(payload),
            };
            self.next.fetch_max(self.count, Ordering::Relaxed);
            let mut first = lock(&self.failure);
            if first.as_ref().is_none_or(|(earlier, _)| index < *earlier) {
                *first = Some((index, failure));
            }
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
    spawned: usize,
}

impl Pool {
    fn share(&'static self, job: &Job<'_>, helpers: usize) {
        let mut offer = lock(&self.offer);
        // A worker that cannot be spawned leaves more for the others.
        while offer.spawned < helpers {
            let worker = std::thread::Builder::new().name("stridewise".into());
            if worker.spawn(|| self.serve()).is_err() {
                break;
            }
            offer.spawned += 1;
        }
        // SAFETY: nothing below unwinds, and before this function returns it withdraws the offer
        // and waits for every worker that took it, so no use outlives the borrow.
        offer.job = Some(unsafe { std::mem::transmute::<&Job<'_>, &'static Job<'static>>(job) });
        self.seats.store(helpers, Ordering::Relaxed);
        drop(offer);
        (0..helpers).for_each(|_| self.offered.notify_one());

        job.work();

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
            self.seats.fetch_sub(1, Ordering::Relaxed);
            self.working.fetch_add(1, Ordering::Relaxed);
            drop(offer);

            job.work();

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
