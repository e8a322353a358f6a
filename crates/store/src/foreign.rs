//! The file systems of another library, such as Python's fsspec.
//!
//! Their calls block, so they run on threads of their own. There they overlap, and whoever waits for
//! one that has stalled can still be interrupted.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use stridewise_core::error::Result;
use stridewise_core::memory::Buffer;
use stridewise_core::process::PerProcess;
use stridewise_core::threads::{Task, ThreadKind, Workers};

use crate::atomic::Ending;
use crate::fetch::AlignedBlock;
use crate::retry::{RETRY_OPTIONS, RetryLimits, Stage};
use crate::system::{Contents, FileSystem, Stat};
use crate::traffic::{BYTES_READ, BYTES_WRITTEN};

const MOST_THREADS: usize = 16;
/// The most that one call reads, since the other library holds a copy of it.
const STEP_BYTES: usize = 32 << 20;

/// The threads that make the calls.
static CALLERS: PerProcess<Workers> =
    PerProcess::with(|| Workers::new(ThreadKind::Files, MOST_THREADS));

/// Files that another library reaches. Names are whole URLs, and errors do not repeat them.
///
/// Each call is one try. It is made again if its error is marked as one that may pass.
pub trait ForeignFileSystem: Send + Sync {
    /// Fails with `ENOENT` or `EISDIR` if `name` is no file.
    fn stat(&self, name: &str) -> Result<Stat>;

    /// Whether `name` is a folder.
    fn is_folder(&self, name: &str) -> Result<bool>;

    /// What is directly in a folder, or every file below it. One that does not exist is empty.
    fn list(&self, folder: &str, recursive: bool) -> Result<Contents>;

    /// Fills `out` from the byte at `start`, and fails if the file is not what `stat` describes.
    fn read(&self, name: &str, stat: &Stat, start: usize, out: &mut [u8]) -> Result<()>;

    /// Copies a local file to `name`, where it appears whole or not at all.
    fn put(&self, local: &Path, name: &str) -> Result<()>;

    /// Removes a file.
    fn remove(&self, name: &str) -> Result<()>;
}

/// Clones share it.
#[derive(Clone)]
pub(super) struct Foreign {
    system: Arc<dyn ForeignFileSystem>,
    /// Bad options are refused when they are first needed.
    limits: Result<RetryLimits>,
    /// Whether a call has succeeded, which shows the address to be right.
    has_worked: Arc<AtomicBool>,
    /// The options as text, since any of them may say which store a name is in.
    store: Arc<str>,
}

impl Foreign {
    pub fn new(system: Arc<dyn ForeignFileSystem>, options: &[(String, String)]) -> Self {
        let theirs = options.iter().filter(|(name, _)| !RETRY_OPTIONS.contains(&name.as_str()));
        let store = format!("{:?}", Vec::from_iter(theirs)).into();
        Self { system, limits: RetryLimits::new(options), has_worked: Arc::default(), store }
    }

    /// Makes a call on this thread, as often as the limits allow.
    fn retry<T>(&self, mut call: impl FnMut(&dyn ForeignFileSystem) -> Result<T>) -> Result<T> {
        let has_worked = self.has_worked.load(Ordering::Relaxed);
        let stage = if has_worked { Stage::Open } else { Stage::Opening };
        let result = self.limits.clone()?.run(stage, || call(self.system.as_ref()));
        self.has_worked.fetch_or(result.is_ok(), Ordering::Relaxed);
        result
    }

    /// Makes a call about `name` on another thread, until it is cancelled.
    fn call<T: Send + 'static>(
        &self,
        name: &str,
        call: impl FnOnce(&Self, &str) -> Result<T> + Send + 'static,
    ) -> Task<T> {
        let this = self.clone();
        let name = name.to_owned();
        CALLERS.get().start(move || call(&this, &name))
    }
}

impl FileSystem for Foreign {
    fn stat(&self, name: &str) -> Task<Stat> {
        self.call(name, |this, name| this.retry(|system| system.stat(name)))
    }

    fn is_folder(&self, name: &str) -> Result<bool> {
        self.call(name, |this, name| this.retry(|system| system.is_folder(name))).wait()
    }

    fn list(&self, folder: &str, recursive: bool) -> Task<Contents> {
        self.call(folder, move |this, folder| this.retry(|system| system.list(folder, recursive)))
    }

    fn read(&self, name: &str, stat: &Stat, range: Range<usize>) -> Task<Buffer> {
        // The file was opened, if only by the process that sent it here.
        self.has_worked.store(true, Ordering::Relaxed);
        let stat = stat.clone();
        self.call(name, move |this, name| {
            let mut block = AlignedBlock::new(range.clone())?;
            let steps = block.room().chunks_mut(STEP_BYTES);
            for (start, step) in range.step_by(STEP_BYTES).zip(steps) {
                this.retry(|system| system.read(name, &stat, start, step))?;
                BYTES_READ.add(step.len());
            }
            block.finish()
        })
    }

    fn store_of(&self, _name: &str) -> Option<String> {
        Some(self.store.to_string())
    }

    /// The file is put in one call once it is whole, since not every library can abandon a write.
    fn create(&self, name: &str) -> Result<Ending> {
        let this = self.clone();
        let name = name.to_owned();
        Ok(Ending::Put(Box::new(move |copy, size| {
            // On this thread, so that an interruption reaches the library, which can then clean up.
            this.retry(|system| system.put(copy, &name))?;
            BYTES_WRITTEN.add(size);
            Ok(())
        })))
    }

    fn remove(&self, name: &str) -> Result<()> {
        self.call(name, |this, name| this.retry(|system| system.remove(name))).wait()
    }
}
