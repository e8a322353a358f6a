//! The file systems of another library, such as Python's fsspec.
//!
//! Their calls block, so they run on threads of their own. There they overlap, and whoever waits for
//! one that has stalled can still be interrupted.

use std::collections::VecDeque;
use std::io::{BufWriter, Write};
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use stridewise_core::error::{Result, bail};
use stridewise_core::interrupt::interruptible;
use stridewise_core::memory::Buffer;
use stridewise_core::process::PerProcess;
use stridewise_core::threads::lock;
use tempfile::{NamedTempFile, TempPath};

use crate::atomic::in_temporary_folder;
use crate::fetch::Landing;
use crate::pending::Pending;
use crate::retry::{RetryLimits, Stage};
use crate::system::{Contents, FileSystem, Stat, Upload};
use crate::traffic::{BYTES_READ, BYTES_WRITTEN, REQUESTS};

const MOST_THREADS: usize = 16;
/// How long a thread waits for more work before it ends.
const LINGER: Duration = Duration::from_secs(10);
/// The most that one call reads, since the other library holds a copy of it.
const STEP_BYTES: usize = 32 << 20;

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
}

impl Foreign {
    pub fn new(system: Arc<dyn ForeignFileSystem>, options: &[(String, String)]) -> Self {
        Self { system, limits: RetryLimits::new(options), has_worked: Arc::default() }
    }

    /// Makes a call on this thread, as often as the limits allow.
    fn retry<T>(&self, mut call: impl FnMut(&dyn ForeignFileSystem) -> Result<T>) -> Result<T> {
        let has_worked = self.has_worked.load(Ordering::Relaxed);
        let stage = if has_worked { Stage::Open } else { Stage::Opening };
        let result = self.limits.clone()?.run(stage, || {
            REQUESTS.add(1);
            call(self.system.as_ref())
        });
        self.has_worked.fetch_or(result.is_ok(), Ordering::Relaxed);
        result
    }

    /// Makes a call about `name` on another thread, until it is cancelled.
    fn call<T: Send + 'static>(
        &self,
        name: &str,
        call: impl FnOnce(&Self, &str) -> Result<T> + Send + 'static,
    ) -> Pending<T> {
        let this = self.clone();
        let name = name.to_owned();
        Pending::start(|sender| {
            let interest = Arc::new(());
            let is_wanted = Arc::downgrade(&interest);
            THREADS.get().run(Box::new(move || {
                if is_wanted.strong_count() > 0 {
                    let is_cancelled = move || is_wanted.strong_count() == 0;
                    _ = sender.send(interruptible(is_cancelled, || call(&this, &name)));
                }
            }));
            interest
        })
    }
}

impl FileSystem for Foreign {
    fn stat(&self, name: &str) -> Pending<Stat> {
        self.call(name, |this, name| this.retry(|system| system.stat(name)))
    }

    fn is_folder(&self, name: &str) -> Result<bool> {
        self.call(name, |this, name| this.retry(|system| system.is_folder(name))).wait()
    }

    fn list(&self, folder: &str, recursive: bool) -> Pending<Contents> {
        self.call(folder, move |this, folder| this.retry(|system| system.list(folder, recursive)))
    }

    fn read(&self, name: &str, stat: &Stat, range: Range<usize>) -> Pending<Buffer> {
        // The file was opened, if only by the process that sent it here.
        self.has_worked.store(true, Ordering::Relaxed);
        let stat = stat.clone();
        self.call(name, move |this, name| {
            let mut landing = Landing::new(range.clone())?;
            let steps = landing.room().chunks_mut(STEP_BYTES);
            for (start, step) in range.step_by(STEP_BYTES).zip(steps) {
                this.retry(|system| system.read(name, &stat, start, step))?;
                BYTES_READ.add(step.len());
            }
            landing.finish()
        })
    }

    fn create(&self, name: &str) -> Result<Box<dyn Upload>> {
        let copy = NamedTempFile::with_prefix("stridewise-").map_err(in_temporary_folder)?;
        let (file, path) = copy.into_parts();
        let (system, name) = (self.clone(), name.to_owned());
        Ok(Box::new(LocalCopy { system, name, file: Some(BufWriter::new(file)), path, size: 0 }))
    }

    fn remove(&self, name: &str) -> Result<()> {
        self.call(name, |this, name| this.retry(|system| system.remove(name))).wait()
    }
}

/// A file that is put in one call once it is whole, since not every library can abandon a write.
struct LocalCopy {
    system: Foreign,
    name: String,
    file: Option<BufWriter<std::fs::File>>,
    path: TempPath,
    size: usize,
}

impl Upload for LocalCopy {
    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        let Some(file) = &mut self.file else { bail!(Io, "the file is closed") };
        self.size += bytes.len();
        file.write_all(bytes).map_err(in_temporary_folder)
    }

    fn seal(&mut self) -> Result<()> {
        self.file.take().map_or(Ok(()), |mut file| file.flush()).map_err(in_temporary_folder)
    }

    fn commit(&mut self) -> Result<()> {
        self.seal()?;
        // On this thread, so that an interruption reaches the library, which can then clean up.
        self.system.retry(|system| system.put(&self.path, &self.name))?;
        BYTES_WRITTEN.add(self.size);
        Ok(())
    }
}

static THREADS: PerProcess<Threads> = PerProcess::new();

type Job = Box<dyn FnOnce() + Send>;

/// Threads that come as jobs do, and go when there are none.
#[derive(Default)]
struct Threads {
    queue: Mutex<Queue>,
    has_job: Condvar,
}

#[derive(Default)]
struct Queue {
    jobs: VecDeque<Job>,
    threads: usize,
    idle_threads: usize,
}

impl Threads {
    fn run(&'static self, job: Job) {
        let mut queue = lock(&self.queue);
        queue.jobs.push_back(job);
        self.has_job.notify_one();
        if queue.jobs.len() > queue.idle_threads && queue.threads < MOST_THREADS {
            let builder = std::thread::Builder::new().name("stridewise-files".into());
            match builder.spawn(|| self.work()) {
                Ok(_) => queue.threads += 1,
                // Nobody would ever do the job, and dropping it says so.
                Err(_) if queue.threads == 0 => queue.jobs.clear(),
                Err(_) => {}
            }
        }
    }

    fn work(&self) {
        let mut queue = lock(&self.queue);
        loop {
            queue.idle_threads += 1;
            let waited = self.has_job.wait_timeout_while(queue, LINGER, |q| q.jobs.is_empty());
            queue = waited.unwrap_or_else(PoisonError::into_inner).0;
            queue.idle_threads -= 1;
            let Some(job) = queue.jobs.pop_front() else { break };
            drop(queue);
            job();
            queue = lock(&self.queue);
        }
        queue.threads -= 1;
    }
}
