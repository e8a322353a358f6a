//! The result of work that another thread is doing.

use std::any::Any;
use std::sync::Mutex;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::time::Duration;

use stridewise_core::error::{Result, bail};
use stridewise_core::interrupt::checkpoint;
use stridewise_core::process::process_id;
use stridewise_core::threads::lock;

/// How often a waiting thread looks for an interruption.
const PATIENCE: Duration = Duration::from_millis(20);

/// A result to come. Dropping it cancels the work.
pub(crate) struct Pending<T> {
    /// Taken only to be dropped.
    link: Option<Link<T>>,
    process: u32,
}

struct Link<T> {
    receiver: Mutex<Receiver<Result<T>>>,
    _canceller: Box<dyn Any + Send + Sync>,
}

impl<T> Pending<T> {
    /// Calls `start` with the sender of the result. Dropping what it gives must cancel the work.
    pub fn start<C: Any + Send + Sync>(start: impl FnOnce(SyncSender<Result<T>>) -> C) -> Self {
        let (sender, receiver) = sync_channel(1);
        let link = Link { receiver: Mutex::new(receiver), _canceller: Box::new(start(sender)) };
        Self { link: Some(link), process: process_id() }
    }

    /// A result that is known already.
    pub fn ready(result: Result<T>) -> Self {
        Self::start(|sender| _ = sender.send(result))
    }

    /// Whether the work was started before a fork, by threads that this process does not have.
    pub fn is_orphaned(&self) -> bool {
        self.process != process_id()
    }

    /// Waits for the result, or for an interruption.
    pub fn wait(self) -> Result<T> {
        let Some(link) = self.link.as_ref().filter(|_| !self.is_orphaned()) else {
            bail!(Io, "the request belongs to the process that this one was forked from");
        };
        let receiver = lock(&link.receiver);
        loop {
            match receiver.recv_timeout(PATIENCE) {
                Ok(result) => return result,
                Err(RecvTimeoutError::Timeout) => checkpoint()?,
                Err(RecvTimeoutError::Disconnected) => bail!(Io, "the request was abandoned"),
            }
        }
    }
}

impl<T> Drop for Pending<T> {
    fn drop(&mut self) {
        // The parent's threads may have held the locks that cancelling takes.
        if self.is_orphaned() {
            std::mem::forget(self.link.take());
        }
    }
}
