//! Work that is mostly waiting for a store, done on a thread of its own.
//!
//! A single round of requests needs no thread, since a fetch runs in the background. An errand is
//! for work in which each reply says what to ask for next.

use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use stridewise_core::error::Result;
use stridewise_core::interrupt::{checkpoint, interruptible};
use stridewise_core::threads::lock;
use stridewise_store::file::StoredFile;
use stridewise_store::retry::gave_up_before;

/// Dozens of errands run at once, and their stacks count against a limit on memory.
const STACK_BYTES: usize = 512 << 10;
const CHECKPOINT_INTERVAL: Duration = Duration::from_millis(20);

/// Work on a file that has begun if the file is remote. Dropping it stops the work.
pub(super) struct Errand<T> {
    work: Arc<dyn Fn() -> Result<T> + Send + Sync>,
    runner: Option<Runner<T>>,
}

struct Runner<T> {
    /// A forked child has no such thread.
    process: u32,
    /// The mutex only makes it `Sync`.
    outcome: Mutex<Receiver<Result<T>>>,
    /// The thread goes on while this lives.
    _interest: Arc<()>,
}

impl<T: Send + 'static> Errand<T> {
    pub fn start(file: &StoredFile, work: impl Fn() -> Result<T> + Send + Sync + 'static) -> Self {
        let mut errand = Self { work: Arc::new(work), runner: None };
        if !file.is_local() {
            errand.runner = errand.spawn();
        }
        errand
    }

    fn spawn(&self) -> Option<Runner<T>> {
        let (sender, outcome) = channel();
        let interest = Arc::new(());
        let (work, watched) = (self.work.clone(), Arc::downgrade(&interest));
        let run = move || {
            let is_abandoned = move || watched.strong_count() == 0;
            _ = sender.send(interruptible(is_abandoned, || work()));
        };
        let thread = std::thread::Builder::new().name("stridewise-read".into());
        thread.stack_size(STACK_BYTES).spawn(run).ok()?;
        Some(Runner { process: std::process::id(), outcome: outcome.into(), _interest: interest })
    }

    /// The work's result. If no thread is doing it, or that has given up already, the caller does it.
    pub fn wait(self) -> Result<T> {
        let due = Instant::now();
        if let Some(runner) = self.runner.filter(|runner| runner.process == std::process::id()) {
            loop {
                let outcome = lock(&runner.outcome).recv_timeout(CHECKPOINT_INTERVAL);
                match outcome {
                    Ok(Err(error)) if gave_up_before(&error, due) => break,
                    Ok(result) => return result,
                    Err(RecvTimeoutError::Timeout) => checkpoint()?,
                    Err(RecvTimeoutError::Disconnected) => break,
                }
            }
        }
        (self.work)()
    }
}
