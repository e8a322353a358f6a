//! Makes items ahead of their use, on background threads, and hands them over in order.
//!
//! Items are planned one after another, and made side by side. A consumer whose item is not ready
//! may make another in the meantime, so a loop that does little else gets one more thread's speed.
//!
//! # States
//!
//! Each item under way has a [`Slot`], and only these moves:
//!
//! ```text
//! Planned -> Claimed    a thread takes its job, or has just planned it
//! Claimed -> Done       the job gave an item, an error or a panic
//! Claimed -> Planned    the consumer was making it, and was interrupted
//! Claimed -> Outage     a store was away
//! Outage  -> Planned    at its turn, if the store was given up on before that
//! Outage  -> Done       at its turn, otherwise
//! ```
//!
//! Planning that ends or fails leaves a slot that is `Done`, or an `Outage` that holds the planner.
//!
//! # Invariants
//!
//! 1. **Order.** `slots[i]` is item `taken + i`. Slots are added only at the back, and taken only from
//!    the front, when they are `Done`. So a claimed slot is still there when its maker comes back.
//! 2. **One planner.** It is moved out of the queue while it plans, so its holder alone adds a slot.
//! 3. **Once.** A job is moved out of its slot while it runs. It goes back only by the two moves
//!    to `Planned`, so nothing else makes an item twice.
//! 4. **Depth.** The slots and the item being planned are at most `depth`, and none is past `end`.
//! 5. **No lost wake-up.** Every change that may give another thread work ends in `announce`, which
//!    counts it under the lock. A thread reads that count before it looks for work, and sleeps only
//!    if the count is still the same under the lock.
//! 6. **Drop ends the threads.** It stops them and then announces, so by 5 each comes to its checkpoint.
//! 7. **No work under the lock.** Neither a job nor the planner runs while it is held.
//!
//! `tests/prefetch` checks these with loom, which it puts in the place of `super::sync`.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use stridewise_core::error::{Error, ErrorKind, Result};
use stridewise_core::process::process_id;
use stridewise_core::threads::{CHECKPOINT_INTERVAL, ThreadKind, cleaning_up};
use stridewise_store::retry::{gave_up_before, is_transient};

use super::sync::{
    AtomicUsize, Condvar, Mutex, MutexGuard, Task, Workers, checkpoint, lock, sleep_while,
    spin_while,
};

/// Makes one item. It is run again if it was interrupted, or met an outage before its turn.
pub(super) type Job<T> = Box<dyn Fn() -> Result<T> + Send>;

pub(super) trait Planner<T>: Send {
    /// The next item's job. After an interruption or an outage, the same one is asked for again.
    fn plan(&mut self) -> Result<Option<Job<T>>>;
}

/// Who does the work.
#[derive(Clone, Copy)]
pub(super) struct Threading {
    pub threads: usize,
    /// How many items may be under way or waiting.
    pub depth: usize,
    /// Without a thread, the consumer does everything.
    pub help: Help,
}

/// What a consumer does while its item is not ready.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Help {
    Waits,
    /// Only items that the threads have planned, since planning may wait for a file.
    Makes,
    PlansAndMakes,
}

pub(super) struct Prefetcher<T> {
    shared: Arc<Shared<T>>,
    workers: Workers,
    /// One for each thread, which serves until its task is dropped or stopped.
    _tasks: Vec<Task<()>>,
    help: Help,
    process: u32,
}

struct Shared<T> {
    queue: Mutex<Queue<T>>,
    depth: usize,
    /// Whether the threads plan all that there is room for before they make any.
    plans_first: bool,
    /// Counts the queue's changes, so that a thread can watch for one without the lock.
    changes: AtomicUsize,
    changed: Condvar,
}

struct Queue<T> {
    /// The items under way. The first is the next to be taken, and `taken` came before it.
    slots: VecDeque<Slot<T>>,
    taken: usize,
    /// Away while a thread plans, and gone once there is nothing more to plan.
    planner: Option<Box<dyn Planner<T>>>,
    /// No item from this one on is planned.
    end: usize,
    sleepers: usize,
}

enum Slot<T> {
    Planned(Job<T>),
    Claimed,
    /// A store was away. If that was before the item's turn, its work is done again.
    Outage(Error, Unfinished<T>),
    Done(Outcome<T>),
}

enum Unfinished<T> {
    Planning(Box<dyn Planner<T>>),
    Making(Job<T>),
}

/// An item, the end of the items, a failure or a panic.
type Outcome<T> = std::thread::Result<Result<Option<T>>>;

/// Whether an interruption is the caller's own affair, or an item's failure like any other.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Consumer,
    Background,
}

impl<T: Send + 'static> Prefetcher<T> {
    /// Begins on at most `count` items.
    pub fn new(planner: Box<dyn Planner<T>>, count: usize, threading: Threading) -> Self {
        let slots = VecDeque::new();
        let planner = Some(planner);
        let shared = Arc::new(Shared {
            queue: Mutex::new(Queue { slots, taken: 0, planner, end: count, sleepers: 0 }),
            depth: threading.depth.max(1),
            plans_first: threading.help == Help::Makes,
            changes: AtomicUsize::new(0),
            changed: Condvar::new(),
        });
        let workers = Workers::new(ThreadKind::Load, threading.threads);
        let start = |_| {
            let shared = shared.clone();
            let serve = move || {
                cleaning_up(|| shared.serve());
                Ok(())
            };
            workers.try_start(serve).ok()
        };
        let tasks: Vec<_> = (0..threading.threads).map_while(start).collect();
        let help = if tasks.is_empty() { Help::PlansAndMakes } else { threading.help };
        Self { shared, workers, _tasks: tasks, help, process: process_id() }
    }

    /// Whether a fork has left this without its threads, and perhaps with its lock held. It can
    /// then only be dropped.
    pub fn is_inherited(&self) -> bool {
        self.process != process_id()
    }

    /// The next item or the end, if that is known. Nothing follows an error or the end.
    pub fn try_take(&self) -> Option<Result<Option<T>>> {
        let mut queue = lock(&self.shared.queue);
        if queue.taken == queue.end {
            return Some(Ok(None));
        }
        let is_done = |slot: &mut Slot<T>| matches!(slot, Slot::Done(_));
        let Some(Slot::Done(outcome)) = queue.slots.pop_front_if(is_done) else { return None };
        queue.taken += 1;
        self.shared.announce(queue);
        Some(outcome.unwrap_or_else(|payload| resume_unwind(payload)))
    }

    /// Waits for [`Prefetcher::try_take`]. If this is interrupted, the same item is still the next.
    pub fn take(&self) -> Result<Result<Option<T>>> {
        // Taken by the one retry that an item gets.
        let mut due = Some(Instant::now());
        loop {
            let seen = self.shared.changes.load(Ordering::Acquire);
            if let Some(item) = self.try_take() {
                return Ok(item);
            }
            if self.shared.settle_outage(&mut due) {
                continue;
            }
            checkpoint()?;
            let has_worked = match self.help {
                Help::Waits => false,
                Help::Makes => self.shared.make_planned(Role::Consumer)?,
                Help::PlansAndMakes => self.shared.work(Role::Consumer)?,
            };
            if !has_worked {
                self.shared.await_change(seen, CHECKPOINT_INTERVAL);
            }
        }
    }
}

impl<T> Shared<T> {
    fn serve(&self) {
        loop {
            let seen = self.changes.load(Ordering::Acquire);
            if checkpoint().is_err() {
                return;
            }
            if !matches!(self.work(Role::Background), Ok(true)) {
                self.await_change(seen, Duration::MAX);
            }
        }
    }

    /// If the item that was `due` then has met an outage, has it tried again or makes that its
    /// result. Says whether it had.
    fn settle_outage(&self, due: &mut Option<Instant>) -> bool {
        let mut queue = lock(&self.queue);
        let is_outage = |slot: &mut Slot<T>| matches!(slot, Slot::Outage(..));
        let Some(Slot::Outage(error, unfinished)) = queue.slots.pop_front_if(is_outage) else {
            return false;
        };
        if !due.take().is_some_and(|due| gave_up_before(&error, due)) {
            queue.slots.push_front(Slot::Done(Ok(Err(error))));
            // What is unfinished may take a while to drop, so the lock goes first.
            self.announce(queue);
            return true;
        }
        match unfinished {
            Unfinished::Making(job) => queue.slots.push_front(Slot::Planned(job)),
            // Nothing was planned after it, so its slot was the only one.
            Unfinished::Planning(planner) => queue.planner = Some(planner),
        }
        self.announce(queue);
        true
    }

    /// Plans or makes one item, and says whether there was one.
    fn work(&self, role: Role) -> Result<bool> {
        match self.plans_first {
            true => Ok(self.plan(role)? || self.make_planned(role)?),
            false => Ok(self.make_planned(role)? || self.plan(role)?),
        }
    }

    fn make_planned(&self, role: Role) -> Result<bool> {
        let mut queue = lock(&self.queue);
        let planned = queue.slots.iter().position(|slot| matches!(slot, Slot::Planned(_)));
        if let Some(place) = planned
            && let Slot::Planned(job) = std::mem::replace(&mut queue.slots[place], Slot::Claimed)
        {
            let number = queue.taken + place;
            drop(queue);
            return self.make(number, job, role).map(|()| true);
        }
        Ok(false)
    }

    /// Plans the next item if there is room, and makes it unless all planning comes first.
    fn plan(&self, role: Role) -> Result<bool> {
        let mut queue = lock(&self.queue);
        let number = queue.taken + queue.slots.len();
        let has_room = queue.slots.len() < self.depth && number < queue.end;
        let Some(mut planner) = queue.planner.take_if(|_| has_room) else { return Ok(false) };
        drop(queue);

        let planned = catch_unwind(AssertUnwindSafe(|| planner.plan()));
        let mut queue = lock(&self.queue);
        let slot = match planned {
            Ok(Ok(Some(job))) if self.plans_first => {
                queue.planner = Some(planner);
                Slot::Planned(job)
            }
            Ok(Ok(Some(job))) => {
                queue.planner = Some(planner);
                queue.slots.push_back(Slot::Claimed);
                self.announce(queue);
                return self.make(number, job, role).map(|()| true);
            }
            Ok(Err(error)) if role.is_stopped_by(&error) => {
                queue.planner = Some(planner);
                self.announce(queue);
                return Err(error);
            }
            Ok(Err(error)) if is_transient(&error) => {
                Slot::Outage(error, Unfinished::Planning(planner))
            }
            ended => Slot::Done(ended.map(|planned| planned.map(|_| None))),
        };
        queue.slots.push_back(slot);
        self.announce(queue);
        Ok(true)
    }

    fn make(&self, number: usize, job: Job<T>, role: Role) -> Result<()> {
        let (slot, result) = match catch_unwind(AssertUnwindSafe(&job)) {
            Ok(Err(error)) if role.is_stopped_by(&error) => (Slot::Planned(job), Err(error)),
            Ok(Err(error)) if is_transient(&error) => {
                (Slot::Outage(error, Unfinished::Making(job)), Ok(()))
            }
            made => (Slot::Done(made.map(|item| item.map(Some))), Ok(())),
        };
        let mut queue = lock(&self.queue);
        let place = number - queue.taken;
        queue.slots[place] = slot;
        self.announce(queue);
        result
    }

    fn announce(&self, queue: MutexGuard<'_, Queue<T>>) {
        self.changes.fetch_add(1, Ordering::Release);
        let has_sleepers = queue.sleepers > 0;
        drop(queue);
        if has_sleepers {
            self.changed.notify_all();
        }
    }

    fn await_change(&self, seen: usize, longest: Duration) {
        let unchanged = || self.changes.load(Ordering::Relaxed) == seen;
        if spin_while(unchanged) {
            let mut queue = lock(&self.queue);
            queue.sleepers += 1;
            sleep_while(&self.changed, queue, longest, unchanged).sleepers -= 1;
        }
    }
}

impl Role {
    fn is_stopped_by(self, error: &Error) -> bool {
        self == Self::Consumer && error.kind() == ErrorKind::Interrupted
    }
}

impl<T> Drop for Prefetcher<T> {
    /// Stops the threads first, so that what the jobs hold is dropped here: a foreign owner dropped
    /// on another thread could need a lock that this one has.
    fn drop(&mut self) {
        if self.process != process_id() {
            // The parent's threads may have been in the middle of changing any of it.
            std::mem::forget(self.shared.clone());
            return;
        }
        self.workers.stop();
        self.shared.announce(lock(&self.shared.queue));
        self.workers.close();
    }
}
