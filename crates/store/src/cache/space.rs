//! Keeps the cache within its size.
//!
//! A training job goes through its data again and again, so evicting the oldest entry would always
//! evict the next one needed. A full cache therefore admits nothing more, unless it holds entries
//! that other jobs have left behind.
//!
//! The file `usage` holds an upper bound of the bytes in use, which a writer raises before it writes.
//! A crash can only leave it too high. It is never believed when it says that the cache is full, or
//! is damaged: the entries are then measured, while the lock on the file `writers` keeps those out.
//! Both locks are `flock`'s, which end with their process, and nobody waits long for one.
#![allow(unsafe_code)]

use std::collections::HashSet;
use std::fs::{self, File, TryLockError};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use stridewise_core::interrupt::checkpoint;
use stridewise_core::process::PerProcess;
use stridewise_core::threads::lock;

use super::create_private_folder;
use super::entry::open_options;

/// The holder of a lock may have been stopped, so after this long the pages are not kept.
const LOCK_PATIENCE: Duration = Duration::from_secs(1);
/// How long nothing is admitted after a failure, and at least how long after finding no room.
const PAUSE: Duration = Duration::from_secs(5);
/// Measuring a full cache takes at most one part in this many of the time.
const PAUSE_PER_MEASURING: u32 = 100;
/// Evicting frees one part in this many of the limit, so that it is seldom needed.
const PARTS_FREED: u64 = 8;
/// An entry that nobody has used for this long may go, whatever its group: its file may be gone.
const ABANDONED_AFTER: Duration = Duration::from_secs(30 * 24 * 3600);
/// An entry's time of change tells its latest use, to within this.
const USE_INTERVAL: Duration = Duration::from_secs(3600);

static JOB: PerProcess<Job> =
    PerProcess::with(|| Job { began: SystemTime::now(), groups: Mutex::default() });

/// What this process has to do with any cache.
struct Job {
    began: SystemTime,
    groups: Mutex<HashSet<u64>>,
}

/// Keeps this process from evicting the entries of a group.
pub(super) fn keep_group(group: u64) {
    lock(&JOB.get().groups).insert(group);
}

/// Keeps the jobs that are running from evicting an entry.
pub(super) fn note_use(entry: &File) {
    let now = SystemTime::now();
    let recently = JOB.get().began.max(now - USE_INTERVAL);
    if entry.metadata().and_then(|metadata| metadata.modified()).is_ok_and(|used| used < recently) {
        _ = entry.set_modified(now);
    }
}

/// The room in one cache's folder.
pub(super) struct Space {
    folder: PathBuf,
    limit: Option<u64>,
    /// Nothing is admitted before this time, in milliseconds since 1970.
    paused_until: AtomicU64,
}

impl Space {
    pub fn new(folder: PathBuf, limit: Option<u64>) -> Self {
        Self { folder, limit, paused_until: AtomicU64::new(0) }
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Where the entries of a group are, which this process then never evicts.
    pub fn folder_of_group(&self, group: u64) -> PathBuf {
        keep_group(group);
        self.folder.join(format!("{group:016x}"))
    }

    /// Calls `write` if there is room for `nbytes` more.
    pub fn admit(&self, nbytes: u64, write: impl FnOnce() -> io::Result<()>) {
        let is_paused = milliseconds(SystemTime::now()) < self.paused_until.load(Relaxed);
        if is_paused || self.limit.is_some_and(|limit| nbytes > limit) {
            return;
        }
        let start = Instant::now();
        let pause = match self.reserve(nbytes) {
            Ok(Some(_writers)) if write().is_ok() => return,
            Ok(None) => PAUSE.max(start.elapsed() * PAUSE_PER_MEASURING),
            Ok(Some(_)) | Err(_) => PAUSE,
        };
        self.paused_until.store(milliseconds(SystemTime::now() + pause), Relaxed);
    }

    /// Counts `nbytes` more if they fit, and gives the lock to hold while they are written.
    fn reserve(&self, nbytes: u64) -> io::Result<Option<Locked>> {
        create_private_folder(&self.folder)?;
        let writers = Locked::new(&self.folder.join("writers"), File::try_lock_shared)?;
        if self.count(nbytes)? {
            return Ok(Some(writers));
        }
        drop(writers);
        let alone = Locked::new(&self.folder.join("writers"), File::try_lock)?;
        // Another writer may have made room meanwhile.
        let fits =
            self.count(nbytes)? || self.make_room(nbytes).and_then(|()| self.count(nbytes))?;
        Ok(fits.then_some(alone))
    }

    /// Adds `nbytes` to the usage, if that is known and they fit.
    fn count(&self, nbytes: u64) -> io::Result<bool> {
        let usage = Usage::lock(&self.folder)?;
        let Some(used) = usage.get() else { return Ok(false) };
        let fits = used.saturating_add(nbytes) <= self.limit(&usage, used)?;
        if fits {
            usage.set(used + nbytes)?;
        }
        Ok(fits)
    }

    /// By default, half of what would be free without the cache.
    fn limit(&self, usage: &Usage, used: u64) -> io::Result<u64> {
        self.limit.map_or_else(|| Ok(free_bytes(&usage.0.0)?.saturating_add(used) / 2), Ok)
    }

    /// Measures the entries. If `nbytes` do not fit, it evicts those that may go, the oldest first.
    fn make_room(&self, nbytes: u64) -> io::Result<()> {
        let (mut used, mut evictable) = self.measure()?;
        let usage = Usage::lock(&self.folder)?;
        let limit = self.limit(&usage, used)?;
        if used + nbytes > limit {
            let wanted = limit.saturating_sub(nbytes.max(limit / PARTS_FREED));
            evictable.sort_unstable_by_key(|entry| entry.latest_use);
            for Evictable { size, path, .. } in evictable {
                if used > wanted && fs::remove_file(&path).is_ok() {
                    used -= size;
                    _ = path.parent().map(fs::remove_dir);
                }
            }
        }
        usage.set(used)
    }

    /// The bytes of all entries, and those that may go: nobody has used them since this process began,
    /// and they are of groups that this one has not opened.
    fn measure(&self) -> io::Result<(u64, Vec<Evictable>)> {
        let job = JOB.get();
        let mut used = 0;
        let mut evictable = Vec::new();
        for folder in fs::read_dir(&self.folder)? {
            let folder = folder?;
            let group = u64::from_str_radix(&folder.file_name().to_string_lossy(), 16);
            let (Ok(group), true) = (group, folder.file_type()?.is_dir()) else { continue };
            let is_kept = lock(&job.groups).contains(&group);
            let unused_since = if is_kept { job.began - ABANDONED_AFTER } else { job.began };
            checkpoint().map_err(io::Error::other)?;
            for entry in fs::read_dir(folder.path())?.flatten() {
                let Ok(metadata) = entry.metadata() else { continue };
                let size = metadata.blocks() * 512;
                used += size;
                let latest_use = metadata.modified()?;
                if latest_use < unused_since {
                    evictable.push(Evictable { latest_use, size, path: entry.path() });
                }
            }
        }
        Ok((used, evictable))
    }
}

struct Evictable {
    latest_use: SystemTime,
    size: u64,
    path: PathBuf,
}

/// The file with the count of bytes, and then its complement, by which damage shows.
struct Usage(Locked);

impl Usage {
    fn lock(folder: &Path) -> io::Result<Self> {
        Locked::new(&folder.join("usage"), File::try_lock).map(Self)
    }

    fn get(&self) -> Option<u64> {
        let mut words = [[0; 8]; 2];
        self.0.0.read_exact_at(words.as_flattened_mut(), 0).ok()?;
        let [used, complement] = words.map(u64::from_le_bytes);
        (used == !complement).then_some(used)
    }

    fn set(&self, used: u64) -> io::Result<()> {
        self.0.0.write_all_at([used, !used].map(u64::to_le_bytes).as_flattened(), 0)
    }
}

/// A file whose lock is held.
struct Locked(File);

impl Locked {
    fn new(path: &Path, try_lock: fn(&File) -> Result<(), TryLockError>) -> io::Result<Self> {
        let file = open_options().read(true).write(true).create(true).open(path)?;
        let start = Instant::now();
        loop {
            match try_lock(&file) {
                Err(TryLockError::WouldBlock) if start.elapsed() < LOCK_PATIENCE => {
                    std::thread::sleep(Duration::from_micros(200));
                }
                outcome => return Ok(outcome.map(|()| Self(file))?),
            }
        }
    }
}

impl Drop for Locked {
    /// Closing would not be enough, since a child that was forked meanwhile has the file open too.
    fn drop(&mut self) {
        _ = self.0.unlock();
    }
}

fn milliseconds(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64
}

/// The number of the user that the process acts for.
pub(super) fn user() -> u32 {
    // SAFETY: the call has no arguments, and cannot fail.
    unsafe { libc::geteuid() }
}

/// What this user can still write to the disk that holds `file`.
fn free_bytes(file: &File) -> io::Result<u64> {
    // SAFETY: zeros are valid for this struct of integers, which is all that the call writes.
    let (status, disk) = unsafe {
        let mut disk: libc::statvfs = std::mem::zeroed();
        (libc::fstatvfs(file.as_raw_fd(), &raw mut disk), disk)
    };
    if status != 0 {
        return Err(io::Error::last_os_error());
    }
    // The fields are narrower on other systems.
    #[allow(clippy::unnecessary_cast)]
    Ok((disk.f_bavail as u64).saturating_mul(disk.f_frsize as u64))
}
