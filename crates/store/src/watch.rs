//! Notices that a mapped file has been written to.
//!
//! A read checks its file's version as it opens it, but a mapping goes on to show whatever is
//! written later. So whoever reads mappings checks afterwards, before passing on what was read.
//! A file that was replaced or removed has not changed: its mappings keep the old contents.

use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::Instant;

use stridewise_core::error::Result;

use crate::file::StoredFile;
use crate::system::changed;
use crate::{local, mappings};

/// Up to this many files are looked at in every check, which takes a system call for each.
const FEW_FILES: usize = 16;
/// Passing over this many files that are not mapped takes about as long as one system call.
const UNMAPPED_PER_CALL: usize = 128;
/// More files are looked at only so often that it takes one part in this many of the time.
const TIME_PARTS: u32 = 32;

/// What is known of the mappings of one [`StoredFile`].
#[derive(Default)]
pub(super) struct Usage {
    /// Tells the file that was read from one that takes its name.
    inode: AtomicU64,
    mappings: AtomicUsize,
    watchers: AtomicUsize,
    has_changed: AtomicBool,
}

impl Usage {
    pub fn set_inode(&self, inode: u64) {
        self.inode.store(inode, SeqCst);
    }

    pub fn add_mapping(&self) {
        self.mappings.fetch_add(1, SeqCst);
    }

    /// Marks the file as changed if someone will check it, and says whether it did.
    pub fn mark_if_watched(&self) -> bool {
        let is_watched = self.watchers.load(SeqCst) > 0;
        self.has_changed.fetch_or(is_watched, SeqCst);
        is_watched
    }

    fn verdict(&self) -> Result<()> {
        if self.has_changed.load(SeqCst) { Err(changed()) } else { Ok(()) }
    }
}

impl StoredFile {
    /// Fails if the local file that was read has been written to since it was opened.
    pub fn check(&self) -> Result<()> {
        self.look();
        self.usage().verdict()
    }

    /// What was decoded from a mapping outlives it, so a watched file gets a last look.
    pub(super) fn remove_mapping(&self) {
        if self.usage().watchers.load(SeqCst) > 0 {
            self.look();
        }
        self.usage().mappings.fetch_sub(1, SeqCst);
    }

    fn look(&self) {
        if let Some(Ok(now)) = self.location().local_path().map(std::fs::metadata)
            && now.ino() == self.usage().inode.load(SeqCst)
            && local::stat_of(&now) != *self.stat()
        {
            self.usage().has_changed.store(true, SeqCst);
        }
    }
}

/// Watches local files for as long as it lives. Meanwhile the pages that one of them loses read as
/// zeros, where they would have killed the process, and the next check fails.
pub struct Watch {
    files: Arc<[StoredFile]>,
    /// When the next check is due, if checks take long.
    due: Option<Instant>,
}

impl Watch {
    /// Starts to watch. It fails if a file has changed already.
    pub fn start(files: Arc<[StoredFile]>) -> Result<Self> {
        if !files.is_empty() {
            mappings::catch_truncation();
        }
        for file in files.iter() {
            file.usage().watchers.fetch_add(1, SeqCst);
        }
        let mut watch = Self { files, due: None };
        watch.check().map(|()| watch)
    }

    /// Fails, naming the file, if one has changed.
    pub fn check(&mut self) -> Result<()> {
        if self.files.len() <= FEW_FILES {
            return self.files.iter().try_for_each(|file| file.check().map_err(|e| e.within(file)));
        }
        // A file that is not mapped can do no harm before its next read, which fails.
        let start = Instant::now();
        let mut calls = self.files.len() / UNMAPPED_PER_CALL;
        for file in self.files.iter() {
            if file.usage().mappings.load(SeqCst) > 0 {
                calls += 1;
                file.look();
            }
            file.usage().verdict().map_err(|error| error.within(file))?;
        }
        self.due = (calls > FEW_FILES).then(|| start + start.elapsed() * TIME_PARTS);
        Ok(())
    }

    /// [`Watch::check`], unless the files are many and have just been checked.
    pub fn check_if_due(&mut self) -> Result<()> {
        if self.due.is_some_and(|due| Instant::now() < due) { Ok(()) } else { self.check() }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        for file in self.files.iter() {
            file.usage().watchers.fetch_sub(1, SeqCst);
        }
    }
}
