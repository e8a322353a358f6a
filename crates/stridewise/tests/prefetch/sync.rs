//! The Loader's `sync` module, made of loom's types. No wait here ever times out, so a lost wake-up
//! is a deadlock, which loom reports.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use loom::sync::atomic::AtomicBool;
pub use loom::sync::atomic::AtomicUsize;
pub use loom::sync::{Condvar, Mutex, MutexGuard};
use loom::thread::JoinHandle;
use stridewise_core::error::{Error, ErrorKind, Result};
use stridewise_core::threads::ThreadKind;

loom::thread_local! {
    /// Whether this thread's workers have been stopped. The consumer has none.
    static IS_STOPPED: RefCell<Option<Arc<AtomicBool>>> = RefCell::new(None);
}

pub fn is_consumer() -> bool {
    IS_STOPPED.with(|signal| signal.borrow().is_none())
}

pub fn interrupted() -> Error {
    Error::new(ErrorKind::Interrupted, "interrupted")
}

pub fn checkpoint() -> Result<()> {
    let signal = IS_STOPPED.with(|signal| signal.borrow().clone());
    match signal.is_some_and(|is_stopped| is_stopped.load(Ordering::Relaxed)) {
        true => Err(interrupted()),
        false => Ok(()),
    }
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap()
}

pub fn spin_while(condition: impl Fn() -> bool) -> bool {
    condition()
}

pub fn sleep_while<'a, T>(
    changed: &Condvar,
    mut guard: MutexGuard<'a, T>,
    _longest: Duration,
    condition: impl Fn() -> bool,
) -> MutexGuard<'a, T> {
    while condition() {
        guard = changed.wait(guard).unwrap();
    }
    guard
}

pub struct Task<T>(PhantomData<T>);

pub struct Workers {
    is_stopped: Arc<AtomicBool>,
    threads: RefCell<Vec<JoinHandle<()>>>,
}

impl Workers {
    pub fn new(_kind: ThreadKind, _most: usize) -> Self {
        Self { is_stopped: Arc::new(AtomicBool::new(false)), threads: RefCell::default() }
    }

    pub fn try_start(&self, work: impl FnOnce() -> Result<()> + 'static) -> Result<Task<()>> {
        let is_stopped = self.is_stopped.clone();
        self.threads.borrow_mut().push(loom::thread::spawn(move || {
            IS_STOPPED.with(|signal| signal.replace(Some(is_stopped)));
            work().unwrap();
        }));
        Ok(Task(PhantomData))
    }

    pub fn stop(&self) {
        self.is_stopped.store(true, Ordering::Relaxed);
    }

    /// Waits for ever for a thread that does not end.
    pub fn close(&mut self) {
        self.threads.take().into_iter().for_each(|thread| thread.join().unwrap());
    }
}
