//! The file systems of another library, such as Python's fsspec.
//!
//! Their calls block, so they run on threads of their own. There they overlap, and whoever waits for
//! one that has stalled can still be interrupted.

use std::collections::VecDeque;
use std::io::{BufWriter, Write};
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use tempfile::{NamedTempFile, TempPath};

use super::atomic::in_temporary_folder;
use super::fetch::Landing;
use super::pending::Pending;
use super::system::{Contents, FileSystem, Stat, Upload};
use super::traffic::{BYTES_READ, BYTES_WRITTEN, REQUESTS};
use crate::internal::{PerProcess, lock};
use crate::{Buffer, Result, bail};

const MOST_THREADS: usize = 16;
/// How long a thread waits for more work before it ends.
const LINGER: Duration = Duration::from_secs(10);
/// The most that one call reads, since the other library holds a copy of it.
const STEP_BYTES: usize = 32 << 20;

/// Files that another library reaches. Names are whole URLs, and errors do not repeat them.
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

pub(super) struct Foreign(pub Arc<dyn ForeignFileSystem>);

impl Foreign {
    /// Makes a call about `name` on another thread, unless it is cancelled before its turn.
    fn call<T: Send + 'static>(
        &self,
        name: &str,
        call: impl FnOnce(&dyn ForeignFileSystem, &str) -> Result<T> + Send + 'static,
    ) -> Pending<T> {
        let (system, name) = (self.0.clone(), name.to_owned());
        Pending::start(|sender| {
            let interest = Arc::new(());
            let is_wanted = Arc::downgrade(&interest);
            THREADS.get().run(Box::new(move || {
                if is_wanted.strong_count() > 0 {
                    REQUESTS.add(1);
                    _ = sender.send(call(system.as_ref(), &name));
                }
            }));
            interest
        })
    }
}

impl FileSystem for Foreign {
    fn stat(&self, name: &str) -> Pending<Stat> {
        self.call(name, |system, name| system.stat(name))
    }

    fn is_folder(&self, name: &str) -> Result<bool> {
        self.call(name, |system, name| system.is_folder(name)).wait()
    }

    fn list(&self, folder: &str, recursive: bool) -> Pending<Contents> {
        self.call(folder, move |system, folder| system.list(folder, recursive))
    }

    fn read(&self, name: &str, stat: &Stat, range: Range<usize>) -> Pending<Buffer> {
        let stat = stat.clone();
        self.call(name, move |system, name| {
            let mut landing = Landing::new(range.clone())?;
            let steps = landing.room().chunks_mut(STEP_BYTES);
            for (start, step) in range.step_by(STEP_BYTES).zip(steps) {
                system.read(name, &stat, start, step)?;
                BYTES_READ.add(step.len());
            }
            landing.finish()
        })
    }

    fn create(&self, name: &str) -> Result<Box<dyn Upload>> {
        let copy = NamedTempFile::with_prefix("stridewise-").map_err(in_temporary_folder)?;
        let (file, path) = copy.into_parts();
        let (system, name) = (self.0.clone(), name.to_owned());
        Ok(Box::new(LocalCopy { system, name, file: Some(BufWriter::new(file)), path, size: 0 }))
    }

    fn remove(&self, name: &str) -> Result<()> {
        self.call(name, |system, name| system.remove(name)).wait()
    }
}

/// A file that is put in one call once it is whole, since not every library can abandon a write.
struct LocalCopy {
    system: Arc<dyn ForeignFileSystem>,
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
        REQUESTS.add(1);
        self.system.put(&self.path, &self.name)?;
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
