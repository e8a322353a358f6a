//! The threads that talk to the network.

use std::sync::OnceLock;

use stridewise_core::error::{Error, Result};
use stridewise_core::process::PerProcess;
use stridewise_core::threads::{Task, get_num_threads};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::task::AbortHandle;

/// A store answers in tens of milliseconds, and is fast only with this many requests under way.
const MOST_REQUESTS: usize = 64;
/// They only decrypt and copy, a gigabyte or so a second each.
const MOST_THREADS: usize = 8;

static RUNTIME: PerProcess<OnceLock<Result<Runtime>>> = PerProcess::new();
static TURNS: PerProcess<Semaphore> = PerProcess::with(|| Semaphore::new(MOST_REQUESTS));

fn runtime() -> Result<&'static Runtime> {
    let build = || {
        let threads = (get_num_threads() / 2).clamp(1, MOST_THREADS);
        let mut builder = Builder::new_multi_thread();
        builder.worker_threads(threads).thread_name("stridewise-net").enable_io().enable_time();
        builder.build().map_err(Error::from)
    };
    RUNTIME.get().get_or_init(build).as_ref().map_err(Error::clone)
}

/// Starts `work`, which is cancelled if the result is dropped.
pub(super) fn start<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Task<T> {
    match runtime() {
        Ok(runtime) => Task::start(|reply| {
            Canceller(runtime.spawn(async move { reply.send(work.await) }).abort_handle())
        }),
        Err(error) => Task::ready(Err(error)),
    }
}

/// Starts `work`, which goes on to its end whether or not anyone waits for it.
pub(super) fn start_for_good<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Task<T> {
    match runtime() {
        Ok(runtime) => {
            Task::start(|reply| drop(runtime.spawn(async move { reply.send(work.await) })))
        }
        Err(error) => Task::ready(Err(error)),
    }
}

struct Canceller(AbortHandle);

impl Drop for Canceller {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// The right to have a request under way.
pub(super) type Turn = Option<SemaphorePermit<'static>>;

/// Waits for a turn. They are given in the order in which they were asked for.
pub(super) async fn turn() -> Turn {
    TURNS.get().acquire().await.ok()
}
