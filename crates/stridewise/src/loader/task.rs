//! Work on a thread of the Loader's own, which stops when its owner loses interest.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::{Builder, JoinHandle};
use std::time::{Duration, Instant};

use stridewise_core::error::Result;
use stridewise_core::interrupt::{checkpoint, interruptible};
use stridewise_core::threads::{alone, get_num_threads, lock};

/// The longest that a thread sleeps between checkpoints.
pub(super) const NAP: Duration = Duration::from_millis(20);
/// How long a stopped task is waited for. One that is stuck in a user's function is then left to
/// end by itself.
const PATIENCE: Duration = Duration::from_millis(500);

const THREAD_NAME: &str = "stridewise-load";

/// Tells the checkpoints of any thread that runs under it to fail.
#[derive(Clone, Default)]
struct StopSignal(Arc<AtomicBool>);

impl StopSignal {
    fn run<R>(&self, work: impl FnOnce() -> R) -> R {
        let is_stopped = self.0.clone();
        interruptible(move || is_stopped.load(Ordering::Relaxed), work)
    }
}

/// Runs `work` on the caller and on further threads, `threads` in all. The work may call a user's
/// function, which must stay off the kernels' pool. An interruption of the caller reaches the others.
pub(super) fn on_threads(threads: usize, work: &(dyn Fn() + Sync)) {
    // If every core has work of its own, none should ask the pool for help.
    let is_alone = threads > 1 && threads >= get_num_threads();
    let work = || if is_alone { alone(work) } else { work() };
    let signal = StopSignal::default();
    let (running, all_done) = channel::<()>();
    std::thread::scope(|scope| {
        for _ in 1..threads {
            let (running, signal) = (running.clone(), &signal);
            let run = move || {
                signal.run(work);
                drop(running);
            };
            // A thread that cannot be had leaves more for the others.
            _ = Builder::new().name(THREAD_NAME.into()).spawn_scoped(scope, run);
        }
        drop(running);
        work();
        while checkpoint().is_ok() && all_done.recv_timeout(NAP) == Err(RecvTimeoutError::Timeout) {
        }
        signal.0.store(true, Ordering::Relaxed);
    });
}

/// Runs `task` for each number below `count`, on so many `threads`, until one fails.
pub(super) fn side_by_side(
    threads: usize,
    count: usize,
    task: &(dyn Fn(usize) -> Result<()> + Sync),
) -> Result<()> {
    let next = AtomicUsize::new(0);
    let failure = OnceLock::new();
    on_threads(threads.min(count), &|| {
        while let number = next.fetch_add(1, Ordering::Relaxed)
            && number < count
            && failure.get().is_none()
        {
            if let Err(error) = checkpoint().and_then(|()| task(number)) {
                _ = failure.set(error);
            }
        }
    });
    failure.into_inner().map_or(Ok(()), Err)
}

pub(super) struct Task<T> {
    thread: Option<JoinHandle<()>>,
    /// In a mutex only to be `Sync`.
    result: Mutex<Receiver<T>>,
    signal: StopSignal,
    stopped_at: OnceLock<Instant>,
}

impl<T: Send + 'static> Task<T> {
    /// Begins `work`, if a thread can be had.
    pub fn spawn(work: impl FnOnce() -> T + Send + 'static) -> Option<Self> {
        let ((sender, result), signal) = (channel(), StopSignal::default());
        let own_signal = signal.clone();
        let run = move || _ = sender.send(own_signal.run(work));
        let thread = Builder::new().name(THREAD_NAME.into()).spawn(run).ok()?;
        Some(Self {
            thread: Some(thread),
            result: result.into(),
            signal,
            stopped_at: OnceLock::new(),
        })
    }
}

impl<T> Task<T> {
    /// Makes the work's next checkpoint fail.
    pub fn stop(&self) {
        self.signal.0.store(true, Ordering::Relaxed);
        self.stopped_at.get_or_init(Instant::now);
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        self.stop();
        let waited = self.stopped_at.get().map_or(Duration::ZERO, Instant::elapsed);
        let ending = lock(&self.result).recv_timeout(PATIENCE.saturating_sub(waited));
        if !matches!(ending, Err(RecvTimeoutError::Timeout)) {
            _ = self.thread.take().map(JoinHandle::join);
        }
    }
}
