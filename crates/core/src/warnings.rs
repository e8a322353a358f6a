//! Warnings, which wait in a queue until a front shows them to its user.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::process::PerProcess;
use crate::threads::lock;

/// Bounds the queue of a program that never takes its warnings.
const MOST_WAITING: usize = 100;

static QUEUE: PerProcess<Queue> = PerProcess::new();

#[derive(Default)]
struct Queue {
    /// Spares the lock to the many calls that find nothing. Changed only under that lock.
    has_any: AtomicBool,
    waiting: Mutex<Waiting>,
}

#[derive(Default)]
struct Waiting {
    messages: Vec<String>,
    left_out: usize,
}

/// Queues a warning, from any thread, unless the same text is waiting already.
pub fn warn(message: impl Into<String>) {
    let message = message.into();
    let queue = QUEUE.get();
    let mut waiting = lock(&queue.waiting);
    if waiting.messages.contains(&message) {
        return;
    }
    if waiting.messages.len() < MOST_WAITING {
        waiting.messages.push(message);
    } else {
        waiting.left_out += 1;
    }
    queue.has_any.store(true, Ordering::Relaxed);
}

/// Takes the warnings of all threads since the last call, oldest first.
///
/// A warning tells of work that succeeded but may not be what was meant, such as reading a stream
/// that has no end marker. Up to 100 are kept, and one more then counts the rest.
pub fn take_warnings() -> Vec<String> {
    let queue = QUEUE.get();
    if !queue.has_any.load(Ordering::Relaxed) {
        return Vec::new();
    }
    let mut waiting = lock(&queue.waiting);
    queue.has_any.store(false, Ordering::Relaxed);
    let Waiting { mut messages, left_out } = std::mem::take(&mut *waiting);
    if left_out > 0 {
        messages.push(format!("{left_out} more warnings were left out"));
    }
    messages
}
