//! What a place that is not the local disk has to offer.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use stridewise_core::error::{Error, Result};
use stridewise_core::memory::Buffer;
use stridewise_core::threads::Task;

use crate::atomic::Ending;

/// Files behind a network or another library. Names are whole URLs, and errors do not repeat them.
///
/// A method that gives a [`Task`] starts its work and returns, so that many can overlap.
pub(crate) trait FileSystem: Send + Sync {
    /// Fails with `ENOENT` or `EISDIR` if `name` is no file.
    fn stat(&self, name: &str) -> Task<Stat>;

    /// Whether any name begins with this one and a slash.
    fn is_folder(&self, name: &str) -> Result<bool>;

    /// What is directly in a folder, or with `recursive` every file below it. A folder that does
    /// not exist is empty.
    fn list(&self, folder: &str, recursive: bool) -> Task<Contents>;

    /// Starts to list a name that may be no folder, where that can do no harm and costs little.
    fn list_on_a_guess(&self, _name: &str) -> Option<Task<Contents>> {
        None
    }

    /// These bytes of the version that `stat` describes, at an address that equals their offset
    /// modulo the alignment.
    fn read(&self, name: &str, stat: &Stat, range: Range<usize>) -> Task<Buffer>;

    /// What tells the store that has `name` from others that may have the same name.
    fn store_of(&self, name: &str) -> Option<String>;

    /// How a new file comes to be at `name`.
    fn create(&self, name: &str) -> Result<Ending>;

    fn remove(&self, name: &str) -> Result<()>;
}

/// What tells one version of a file from another.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stat {
    /// Its length in bytes.
    pub size: usize,
    /// An ETag or a time of change. It is empty if the store has neither.
    pub version: String,
}

/// The contents of a folder, by names relative to it.
#[derive(Debug, Default)]
pub struct Contents {
    /// The files.
    pub files: Vec<(String, Stat)>,
    /// The folders directly in it, which a recursive listing leaves out.
    pub folders: Vec<String>,
}

/// A file in the making, which nobody sees before `commit`. Dropping it removes every trace.
pub(crate) trait Upload: Send + Sync {
    /// Appends bytes.
    fn write(&mut self, bytes: &[u8]) -> Result<()>;

    /// Lets go of memory and descriptors, for a file that is complete but must wait.
    fn seal(&mut self) -> Result<()>;

    /// Makes the file appear, sealed or not. After that it may only be dropped.
    fn commit(&mut self) -> Result<()>;
}

/// The error of reading a file that is no longer the version that was opened.
pub(super) fn changed() -> Error {
    Error::os(libc::ESTALE, "the file has changed since it was opened: open it again")
}

/// Whether an error says that no file has the name.
pub fn is_absent(error: &Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ENOTDIR | libc::EISDIR))
}
