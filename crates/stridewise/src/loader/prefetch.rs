//! Makes numbered items ahead of their use, on one background thread.
//!
//! A consumer whose item is not ready makes another in the meantime, so a loop that does little
//! else gets two threads' speed, and never depends on the background thread for progress.

use std::collections::VecDeque;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use stridewise_core::internal::{checkpoint, interruptible, lock};
use stridewise_core::{ErrorKind, Result};

/// Waking a sleeping thread costs about this much, so a thread spins that long before it sleeps.
const SPIN: Duration = Duration::from_micros(50);
/// The longest that the consumer sleeps between checkpoints.
const NAP: Duration = Duration::from_millis(20);

pub(crate) struct Prefetcher<T> {
    shared: Arc<Shared<T>>,
    thread: Option<JoinHandle<()>>,
    process: u32,
}

struct Shared<T> {
    make: Box<dyn Fn(usize) -> Result<T> + Send + Sync>,
    window: Mutex<Window<T>>,
    /// Counts the window's changes, so that a thread can watch for one without the lock.
    changes: AtomicUsize,
    changed: Condvar,
    stopped: AtomicBool,
}

/// The items that may be made now. The first is the next to be taken.
struct Window<T> {
    left: Range<usize>,
    slots: VecDeque<Slot<T>>,
    sleepers: usize,
}

enum Slot<T> {
    Open,
    Claimed,
    Made(Result<T>),
}

impl<T: Send + 'static> Prefetcher<T> {
    /// With a `depth` of 0, or if no thread can be had, the consumer makes every item.
    pub fn new(
        numbers: Range<usize>,
        depth: usize,
        make: impl Fn(usize) -> Result<T> + Send + Sync + 'static,
    ) -> Self {
        let slots = numbers.clone().take(depth.max(1)).map(|_| Slot::Open).collect();
        let shared = Arc::new(Shared {
            make: Box::new(make),
            window: Mutex::new(Window { left: numbers, slots, sleepers: 0 }),
            changes: AtomicUsize::new(0),
            changed: Condvar::new(),
            stopped: AtomicBool::new(false),
        });
        let (worker, watcher) = (shared.clone(), shared.clone());
        let work = move || {
            interruptible(move || watcher.stopped.load(Ordering::Relaxed), || worker.serve());
        };
        let builder = std::thread::Builder::new().name("stridewise-load".into());
        let thread = (depth > 0).then(|| builder.spawn(work).ok()).flatten();
        Self { shared, thread, process: std::process::id() }
    }

    /// Whether a fork has left this without its thread, and perhaps with its lock held. It can
    /// then only be dropped.
    pub fn is_inherited(&self) -> bool {
        self.process != std::process::id()
    }

    /// The next item, if it is made.
    pub fn try_take(&self) -> Option<Result<T>> {
        let mut window = lock(&self.shared.window);
        let Some(Slot::Made(item)) =
            window.slots.pop_front_if(|slot| matches!(slot, Slot::Made(_)))
        else {
            return None;
        };
        window.left.start += 1;
        if window.slots.len() < window.left.len() {
            window.slots.push_back(Slot::Open);
        }
        self.shared.announce(window);
        Some(item)
    }

    /// The next item, of which there must be one. If this is interrupted, that is still the next.
    pub fn take(&self) -> Result<T> {
        loop {
            let seen = self.shared.changes.load(Ordering::Relaxed);
            if let Some(item) = self.try_take() {
                return item;
            }
            checkpoint()?;
            if !self.shared.make_one()? {
                self.shared.await_change(seen, NAP);
            }
        }
    }
}

impl<T> Shared<T> {
    fn serve(&self) {
        loop {
            let seen = self.changes.load(Ordering::Acquire);
            if self.stopped.load(Ordering::Relaxed) {
                return;
            }
            // After a panic here the consumer makes the same item, and meets the panic itself.
            match catch_unwind(AssertUnwindSafe(|| self.make_one())) {
                Ok(Ok(true)) => {}
                Ok(Ok(false)) => self.await_change(seen, Duration::MAX),
                _ => return,
            }
        }
    }

    /// Makes the first open item, if there is one. An interruption leaves it open.
    fn make_one(&self) -> Result<bool> {
        let mut window = lock(&self.window);
        let Some(place) = window.slots.iter().position(|slot| matches!(slot, Slot::Open)) else {
            return Ok(false);
        };
        window.slots[place] = Slot::Claimed;
        let mut claim = Claim { shared: self, number: window.left.start + place, item: None };
        drop(window);
        match (self.make)(claim.number) {
            Err(error) if error.kind() == ErrorKind::Interrupted => return Err(error),
            item => claim.item = Some(item),
        }
        Ok(true)
    }

    fn announce(&self, window: MutexGuard<'_, Window<T>>) {
        self.changes.fetch_add(1, Ordering::Release);
        let has_sleepers = window.sleepers > 0;
        drop(window);
        if has_sleepers {
            self.changed.notify_all();
        }
    }

    fn await_change(&self, seen: usize, longest: Duration) {
        let (unchanged, start) = (|| self.changes.load(Ordering::Relaxed) == seen, Instant::now());
        while unchanged() {
            if start.elapsed() > SPIN {
                let mut window = lock(&self.window);
                window.sleepers += 1;
                let woken = self.changed.wait_timeout_while(window, longest, |_| unchanged());
                woken.unwrap_or_else(PoisonError::into_inner).0.sleepers -= 1;
                return;
            }
            std::hint::spin_loop();
        }
    }
}

/// Fills a claimed slot, or opens it again, however its maker ends.
struct Claim<'a, T> {
    shared: &'a Shared<T>,
    number: usize,
    item: Option<Result<T>>,
}

impl<T> Drop for Claim<'_, T> {
    fn drop(&mut self) {
        let mut window = lock(&self.shared.window);
        let place = self.number - window.left.start;
        window.slots[place] = self.item.take().map_or(Slot::Open, Slot::Made);
        self.shared.announce(window);
    }
}

impl<T> Drop for Prefetcher<T> {
    /// Waits for the thread's next checkpoint. Whatever `make` holds is then dropped here, since
    /// a foreign owner dropped on that thread could need a lock that this one has.
    fn drop(&mut self) {
        let Some(thread) = self.thread.take() else { return };
        if self.process != std::process::id() {
            return std::mem::forget(thread);
        }
        self.shared.stopped.store(true, Ordering::Relaxed);
        self.shared.announce(lock(&self.shared.window));
        _ = thread.join();
    }
}
