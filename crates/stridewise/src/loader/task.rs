//! Work on a thread of the Loader's own, which stops when its owner loses interest.

use std::panic::resume_unwind;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::{Builder, JoinHandle};
use std::time::{Duration, Instant};

use stridewise_core::error::{Result, bail};
use stridewise_core::interrupt::{checkpoint, interruptible};
use stridewise_core::threads::lock;

/// The longest that a thread sleeps between checkpoints.
pub(super) const NAP: Duration = Duration::from_millis(20);
/// How long a stopped task is waited for. One that is stuck in a user's function is then left to
/// end by itself.
const PATIENCE: Duration = Duration::from_millis(500);

pub(super) const THREAD_NAME: &str = "stridewise-load";

/// Tells the checkpoints of any thread that runs under it to fail.
#[derive(Clone, Default)]
pub(super) struct StopSignal(Arc<AtomicBool>);

impl StopSignal {
    pub fn run<R>(&self, work: impl FnOnce() -> R) -> R {
        let is_stopped = self.0.clone();
        interruptible(move || is_stopped.load(Ordering::Relaxed), work)
    }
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
        Self::spawn_with(|_| work())
    }

    /// As [`Task::spawn`], for work that starts further threads, which need its signal.
    pub fn spawn_with(work: impl FnOnce(&StopSignal) -> T + Send + 'static) -> Option<Self> {
        let ((sender, result), signal) = (channel(), StopSignal::default());
        let own_signal = signal.clone();
        let run = move || _ = sender.send(own_signal.run(|| work(&own_signal)));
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
    /// What the work gave. If this is interrupted, the work goes on and can be waited for again.
    pub fn wait(&mut self) -> Result<T> {
        loop {
            match lock(&self.result).recv_timeout(NAP) {
                Ok(result) => return Ok(result),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }
            checkpoint()?;
        }
        match self.thread.take().map(JoinHandle::join) {
            Some(Err(payload)) => resume_unwind(payload),
            _ => bail!(Value, "a task of the loader was waited for twice"),
        }
    }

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
