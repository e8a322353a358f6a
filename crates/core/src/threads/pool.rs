//! The workers, and how they divide themselves among the jobs on offer.
//!
//! Callers and workers together stay within the thread count. A free worker joins the job that has
//! the fewest. When a new job comes, every worker chooses again after the task that it is on.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use scopeguard::defer;

use super::job::Job;
use super::placement::{Placement, current_core};
use super::{ThreadKind, alone, get_num_threads, lock};
use crate::process::PerProcess;

/// Waking a sleeping thread costs about this much, so a thread spins that long before it sleeps.
const SPIN: Duration = Duration::from_micros(50);

static POOL: PerProcess<Pool> = PerProcess::new();

/// The counters change only under the lock. They stand outside it so that threads can watch them.
#[derive(Default)]
struct Pool {
    state: Mutex<State>,
    /// How many more workers the jobs on offer can have.
    vacancies: AtomicUsize,
    /// The jobs that have been offered so far.
    jobs_offered: AtomicUsize,
    vacancy_opened: Condvar,
    job_emptied: Condvar,
}

#[derive(Default)]
struct State {
    /// The jobs whose callers are working on them.
    offers: Vec<Offer>,
    /// The workers that are inside any job.
    helping: usize,
    workers: Placement,
}

struct Offer {
    job: &'static Job<'static>,
    callers_core: Option<usize>,
}

/// Runs `job` on this thread and on any workers that are free, and returns when it is done.
pub(super) fn share(job: &Job<'_>) {
    let pool = POOL.get();
    defer! { pool.withdraw(job); }
    // SAFETY: however this function ends, the guard first withdraws the offer and waits for every
    // worker that took it, so no use outlives the borrow.
    pool.offer(unsafe { std::mem::transmute::<&Job<'_>, &'static Job<'static>>(job) });
    job.work_as_caller();
}

impl State {
    fn vacancies(&self) -> usize {
        let spare_threads = get_num_threads().saturating_sub(self.offers.len() + self.helping);
        spare_threads.min(self.offers.iter().map(|offer| offer.job.room()).sum())
    }

    /// The job that one more worker should join, if any.
    fn neediest_job(&self) -> Option<&'static Job<'static>> {
        let open = self.offers.iter().map(|offer| offer.job).filter(|job| job.room() > 0);
        open.min_by_key(|job| job.helpers.load(Relaxed)).filter(|_| self.vacancies() > 0)
    }
}

impl Pool {
    fn offer(&'static self, job: &'static Job<'static>) {
        let mut state = lock(&self.state);
        state.offers.push(Offer { job, callers_core: current_core() });
        self.jobs_offered.fetch_add(1, Relaxed);
        self.fill_vacancies(state);
    }

    fn withdraw(&'static self, job: &Job<'_>) {
        let mut state = lock(&self.state);
        state.offers.retain(|offer| !std::ptr::addr_eq(offer.job, job));
        self.fill_vacancies(state);
        drop(self.wait(&self.job_emptied, || job.helpers.load(Relaxed) == 0));
    }

    /// Wakes a worker for each vacancy, and starts those that are missing.
    fn fill_vacancies(&'static self, mut state: MutexGuard<'_, State>) {
        let vacancies = state.vacancies();
        let serve = || alone(|| self.serve());
        // A worker that cannot be started leaves more for the others.
        while state.workers.len() < state.helping + vacancies
            && let Ok(worker) = ThreadKind::Kernel.builder().spawn(serve)
        {
            state.workers.add(worker);
        }
        // Following several callers around would cost more system calls than it saves.
        if let [Offer { callers_core: Some(core), .. }] = state.offers[..] {
            state.workers.avoid(core);
        }
        self.vacancies.store(vacancies, Relaxed);
        drop(state);
        (0..vacancies).for_each(|_| self.vacancy_opened.notify_one());
    }

    /// A worker's whole life.
    fn serve(&self) {
        loop {
            let mut state = self.wait(&self.vacancy_opened, || self.vacancies.load(Relaxed) > 0);
            let Some(job) = state.neediest_job() else {
                self.vacancies.store(0, Relaxed);
                continue;
            };
            job.helpers.fetch_add(1, Relaxed);
            state.helping += 1;
            self.vacancies.store(state.vacancies(), Relaxed);
            let jobs_seen = self.jobs_offered.load(Relaxed);
            drop(state);

            job.work_as_helper(&|| self.jobs_offered.load(Relaxed) != jobs_seen);

            // The caller frees the job only once it has seen no helpers under this lock.
            let mut state = lock(&self.state);
            state.helping -= 1;
            if job.helpers.fetch_sub(1, Relaxed) == 1 {
                self.job_emptied.notify_all();
            }
            self.vacancies.store(state.vacancies(), Relaxed);
        }
    }

    /// Spins and then sleeps on `signal` until `ready`, which holds under the returned lock.
    fn wait(&self, signal: &Condvar, ready: impl Fn() -> bool) -> MutexGuard<'_, State> {
        let start = Instant::now();
        while !ready() && start.elapsed() < SPIN {
            std::hint::spin_loop();
        }
        signal.wait_while(lock(&self.state), |_| !ready()).unwrap_or_else(PoisonError::into_inner)
    }
}
