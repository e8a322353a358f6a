//! The prefetcher's invariants, which its module lists, under the schedules that loom finds.
//!
//! Its source is compiled here once more, beside a `sync` module of loom's types.
//! `LOOM_MAX_PREEMPTIONS=3` tries more schedules.

#[path = "../../src/loader/prefetch.rs"]
mod prefetch;
mod sync;

use std::sync::{Arc, Mutex};

use stridewise_core::error::{Error, ErrorKind, Result};
use stridewise_store::retry::transient;

use crate::prefetch::{Help, Job, Planner, Prefetcher, Threading};
use crate::sync::{interrupted, is_consumer};

const ITEMS: usize = 3;
const DEPTH: usize = 2;
const HELPS: [Help; 3] = [Help::Waits, Help::Makes, Help::PlansAndMakes];
/// The item that meets a fault.
const UNLUCKY: usize = 1;

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Planning,
    Making,
}

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    /// The consumer is interrupted once, if the work falls to it.
    Interruption,
    /// The store has been given up on before the prefetcher began, and is back after one try.
    EarlyOutage,
    LastingOutage,
    Failure,
}

/// What has happened. Its lock is not loom's, so it adds no schedules, and hides no race.
#[derive(Default)]
struct Log {
    fault: Option<(Phase, Fault, Error)>,
    planned: usize,
    made: [usize; ITEMS],
    /// The items that the consumer has asked for, of which all but the last have been taken.
    asked: usize,
}

impl Log {
    fn try_work(&mut self, phase: Phase, item: usize) -> Result<()> {
        let Some((at, fault, error)) = self.fault.clone() else { return Ok(()) };
        match fault {
            _ if (at, item) != (phase, UNLUCKY) => Ok(()),
            Fault::Interruption if !is_consumer() => Ok(()),
            Fault::Interruption | Fault::EarlyOutage => {
                self.fault = None;
                Err(error)
            }
            Fault::LastingOutage | Fault::Failure => Err(error),
        }
    }
}

struct Numbers(Arc<Mutex<Log>>);

impl Planner<usize> for Numbers {
    fn plan(&mut self) -> Result<Option<Job<usize>>> {
        let mut log = self.0.lock().unwrap();
        let item = log.planned;
        assert!(item < log.asked + DEPTH, "no more than `depth` items are under way");
        if item == ITEMS {
            return Ok(None);
        }
        log.try_work(Phase::Planning, item)?;
        log.planned += 1;
        let log = self.0.clone();
        Ok(Some(Box::new(move || {
            let mut log = log.lock().unwrap();
            log.try_work(Phase::Making, item)?;
            log.made[item] += 1;
            assert_eq!(log.made[item], 1, "an item is made once");
            Ok(item)
        })))
    }
}

struct Consumer {
    prefetcher: Prefetcher<usize>,
    log: Arc<Mutex<Log>>,
}

impl Consumer {
    fn new(threads: usize, help: Help, count: usize, fault: Option<(Phase, Fault)>) -> Self {
        let error = |fault| match fault {
            Fault::Interruption => interrupted(),
            Fault::EarlyOutage | Fault::LastingOutage => transient(Error::os(104, "away")),
            Fault::Failure => Error::new(ErrorKind::Format, "broken"),
        };
        let fault = fault.map(|(phase, fault)| (phase, fault, error(fault)));
        let log = Arc::new(Mutex::new(Log { fault, ..Log::default() }));
        let threading = Threading { threads, depth: DEPTH, help };
        let prefetcher = Prefetcher::new(Box::new(Numbers(log.clone())), count, threading);
        assert!(!prefetcher.is_inherited());
        Self { prefetcher, log }
    }

    /// It asks again after an interruption.
    fn take(&self) -> Result<Option<usize>> {
        self.log.lock().unwrap().asked += 1;
        self.prefetcher.take().or_else(|_| self.prefetcher.take()).unwrap()
    }

    fn take_all(&self) -> Vec<usize> {
        std::iter::from_fn(|| self.take().unwrap()).collect()
    }

    /// Gives the count of items that were planned.
    fn finish(self) -> usize {
        drop(self.prefetcher);
        let log = Arc::into_inner(self.log).expect("no thread, job or planner is left");
        log.into_inner().unwrap().planned
    }
}

/// Runs `test` under every schedule that preempts threads at most so many times.
fn check(preemptions: usize, test: impl Fn(Help) + Copy + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(preemptions);
    for help in HELPS {
        builder.check(move || test(help));
    }
}

#[test]
fn items_come_once_and_in_order() {
    for (threads, preemptions) in [(0, 0), (1, 2), (2, 1)] {
        check(preemptions, move |help| {
            let consumer = Consumer::new(threads, help, usize::MAX, None);
            assert_eq!(consumer.take_all(), [0, 1, 2]);
            consumer.finish();
        });
    }
}

#[test]
fn nothing_is_planned_past_the_count() {
    check(2, |help| {
        let consumer = Consumer::new(1, help, 2, None);
        assert_eq!(consumer.take_all(), [0, 1]);
        assert_eq!(consumer.finish(), 2);
    });
}

#[test]
fn dropping_ends_the_threads_wherever_they_are() {
    for (threads, taken, preemptions) in [(1, 0, 3), (1, 1, 2), (2, 0, 1)] {
        check(preemptions, move |help| {
            let consumer = Consumer::new(threads, help, usize::MAX, None);
            (0..taken).for_each(|item| assert_eq!(consumer.take().unwrap(), Some(item)));
            assert!(consumer.finish() <= taken + DEPTH);
        });
    }
}

#[test]
fn work_is_done_again_after_an_interruption_or_an_early_outage() {
    for phase in [Phase::Planning, Phase::Making] {
        for fault in [Fault::Interruption, Fault::EarlyOutage] {
            check(1, move |help| {
                let consumer = Consumer::new(1, help, ITEMS, Some((phase, fault)));
                assert_eq!(consumer.take_all(), [0, 1, 2]);
                consumer.finish();
            });
        }
    }
}

#[test]
fn a_failure_or_a_lasting_outage_comes_in_its_turn() {
    for phase in [Phase::Planning, Phase::Making] {
        for fault in [Fault::Failure, Fault::LastingOutage] {
            check(1, move |help| {
                let consumer = Consumer::new(1, help, ITEMS, Some((phase, fault)));
                assert_eq!(consumer.take().unwrap(), Some(0));
                assert!(consumer.take().is_err());
                consumer.finish();
            });
        }
    }
}
