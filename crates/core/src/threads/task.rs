//! The result of work that another thread is doing.

use std::any::Any;
use std::panic::resume_unwind;
use std::sync::Mutex;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::thread;

use super::{CHECKPOINT_INTERVAL, lock};
use crate::error::{Result, bail};
use crate::interrupt::checkpoint;
use crate::process::process_id;

/// A result to come. Dropping it cancels the work.
pub struct Task<T> {
    /// Taken only to be dropped.
    link: Option<Link<T>>,
    process: u32,
}

struct Link<T> {
    /// In a mutex only to be `Sync`.
    receiver: Mutex<Receiver<thread::Result<Result<T>>>>,
    _canceller: Box<dyn Any + Send + Sync>,
}

/// Where the work puts a [`Task`]'s result.
pub struct Reply<T>(pub(super) SyncSender<thread::Result<Result<T>>>);

impl<T> Reply<T> {
    /// Ends the task, whether or not anyone still waits for it.
    pub fn send(self, result: Result<T>) {
        _ = self.0.send(Ok(result));
    }
}

impl<T> Task<T> {
    /// Has `start` begin the work. Dropping what it gives must cancel that.
    pub fn start<C: Any + Send + Sync>(start: impl FnOnce(Reply<T>) -> C) -> Self {
        let (sender, receiver) = sync_channel(1);
        let link = Link { receiver: receiver.into(), _canceller: Box::new(start(Reply(sender))) };
        Self { link: Some(link), process: process_id() }
    }

    /// A result that is known already.
    pub fn ready(result: Result<T>) -> Self {
        Self::start(|reply| reply.send(result))
    }

    /// Whether the work was started before a fork, by threads that this process does not have.
    pub fn is_orphaned(&self) -> bool {
        self.process != process_id()
    }

    /// Waits for the result, which is given once. A panic of the work resumes here. After an
    /// interruption the work goes on, and can be waited for again.
    pub fn wait(&self) -> Result<T> {
        let Some(link) = self.link.as_ref().filter(|_| !self.is_orphaned()) else {
            bail!(Io, "the request belongs to the process that this one was forked from");
        };
        let receiver = lock(&link.receiver);
        loop {
            match receiver.recv_timeout(CHECKPOINT_INTERVAL) {
                Ok(outcome) => return outcome.unwrap_or_else(|payload| resume_unwind(payload)),
                Err(RecvTimeoutError::Timeout) => checkpoint()?,
                Err(RecvTimeoutError::Disconnected) => bail!(Io, "the request was abandoned"),
            }
        }
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        // The parent's threads may have held the locks that cancelling takes.
        if self.is_orphaned() {
            std::mem::forget(self.link.take());
        }
    }
}
