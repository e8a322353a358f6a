//! The one place where threads are started, and the kinds that there are.

use std::thread::Builder;
use std::time::Duration;

/// What a thread is for.
#[derive(Clone, Copy, PartialEq)]
pub enum ThreadKind {
    /// Runs kernels for the pool.
    Kernel,
    /// Does work that may block or call a user's function, such as making a Loader's batches.
    Load,
    /// Waits for a store, in reads where each reply says what to ask for next.
    Read,
    /// Waits for the calls of another library's file system.
    Files,
}

impl ThreadKind {
    pub(super) fn builder(self) -> Builder {
        let named = |name: &str| Builder::new().name(name.into());
        match self {
            Self::Kernel => named("stridewise"),
            Self::Load => named("stridewise-load"),
            // Dozens run at once, and their stacks count against a limit on memory.
            Self::Read => named("stridewise-read").stack_size(512 << 10),
            Self::Files => named("stridewise-files"),
        }
    }

    /// How long one waits for more work before it ends. Another library may keep a connection for
    /// each thread, which is worth keeping.
    pub(super) fn linger(self) -> Duration {
        Duration::from_secs(if self == Self::Files { 10 } else { 0 })
    }
}
