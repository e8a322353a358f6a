//! Files that appear whole or not at all.
#![allow(unsafe_code)]

use std::fs::{self, File, OpenOptions};
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};
use std::os::fd::IntoRawFd;
use std::path::{Path, PathBuf};

use stridewise_core::error::{Error, Result, bail, error};
use stridewise_core::interrupt::{checkpoint, interruptible};
use stridewise_core::process::process_id;
use tempfile::TempPath;

use crate::file::StoredFile;
use crate::local::require_regular;
use crate::location::{Location, Target};
use crate::system::{Upload, is_absent};

const BUFFER_BYTES: usize = 256 << 10;
/// The most that one call writes, so that an interruption is noticed soon.
const STEP_BYTES: usize = 16 << 20;

/// A file that nobody sees until [`commit`](Self::commit). Dropping it instead leaves whatever was
/// at the destination as it was.
pub struct AtomicFile {
    draft: Owned<Draft>,
    position: u64,
    size: u64,
}

enum Draft {
    /// Beside its destination, or a local copy of what is to be uploaded.
    OnDisk {
        file: BufWriter<File>,
        path: TempPath,
        then: Ending,
    },
    Uploading(Box<dyn Upload>),
}

/// What puts a draft on disk in its place.
pub(super) enum Ending {
    Rename(PathBuf),
    /// Takes the bytes as they come, so only a draft that is to be revised needs a local copy.
    #[cfg_attr(not(feature = "cloud"), expect(dead_code, reason = "only buckets take uploads"))]
    Upload(Box<dyn Upload>),
    Put(Put),
}

/// Sends the whole local copy at this path, which has this size, in one call.
type Put = Box<dyn Fn(&Path, usize) -> Result<()> + Send + Sync>;

/// A complete file that holds no descriptor, and that nobody sees yet.
pub struct ParkedFile {
    file: Owned<Parked>,
    size: usize,
}

enum Parked {
    OnDisk { path: TempPath, destination: PathBuf },
    Copied { path: TempPath, put: Put },
    Uploaded(Box<dyn Upload>),
}

impl AtomicFile {
    pub(super) fn start(location: &Location, is_revisable: bool) -> Result<Self> {
        let draft = match &location.target {
            Target::Local(path) => Draft::beside(path)?,
            Target::Remote { system, url } => match system.create(url)? {
                Ending::Upload(upload) if !is_revisable => Draft::Uploading(upload),
                then => {
                    let copy = tempfile::NamedTempFile::with_prefix("stridewise-");
                    let (file, path) = copy.map_err(in_temporary_folder)?.into_parts();
                    Draft::OnDisk { file: BufWriter::with_capacity(BUFFER_BYTES, file), path, then }
                }
            },
        };
        Ok(Self { draft: Owned::new(draft), position: 0, size: 0 })
    }

    /// How long the file is so far.
    pub fn written(&self) -> u64 {
        self.size
    }

    /// What has been written so far, which can be read for as long as this lives unchanged.
    pub fn read_back(&mut self) -> Result<StoredFile> {
        let Draft::OnDisk { file, path, .. } = self.draft.get()? else {
            bail!(Io, "an upload cannot be read back");
        };
        file.flush()?;
        Location::local(path).open()
    }

    /// Completes the file, without putting it in its place.
    pub fn park(self) -> Result<ParkedFile> {
        let mut parked = self.complete()?;
        if let Parked::Uploaded(upload) = parked.file.get()? {
            upload.seal()?;
        }
        Ok(parked)
    }

    /// Puts the file in its place.
    pub fn commit(self) -> Result<()> {
        self.complete()?.commit()
    }

    fn complete(mut self) -> Result<ParkedFile> {
        self.send_copy()?;
        let parked = match self.draft.take()? {
            Draft::OnDisk { file, path, then: Ending::Rename(destination) } => {
                close(file.into_inner().map_err(io::IntoInnerError::into_error)?)?;
                Parked::OnDisk { path, destination }
            }
            Draft::OnDisk { mut file, path, then: Ending::Put(put) } => {
                file.flush().map_err(in_temporary_folder)?;
                Parked::Copied { path, put }
            }
            Draft::OnDisk { then: Ending::Upload(upload), .. } | Draft::Uploading(upload) => {
                Parked::Uploaded(upload)
            }
        };
        Ok(ParkedFile { file: Owned::new(parked), size: self.size as usize })
    }

    /// Gives its upload the bytes of a draft that is a local copy.
    fn send_copy(&mut self) -> Result<()> {
        let Draft::OnDisk { file, then: Ending::Upload(_), .. } = self.draft.get()? else {
            return Ok(());
        };
        file.rewind().map_err(in_temporary_folder)?;
        let mut step = vec![0; BUFFER_BYTES];
        while let Draft::OnDisk { file, then: Ending::Upload(upload), .. } = self.draft.get()? {
            match file.get_mut().read(&mut step)? {
                0 => break,
                count => upload.write(&step[..count])?,
            }
            checkpoint()?;
        }
        Ok(())
    }
}

impl Draft {
    /// A hidden file in the folder of `path`. As with a plain `open`, a symbolic link is followed,
    /// an existing file must be writable and keeps its permissions, and a new one gets those of the
    /// umask.
    fn beside(path: &Path) -> Result<Self> {
        let permissions = match fs::metadata(path) {
            Ok(existing) => {
                require_regular(&existing)?;
                OpenOptions::new().write(true).open(path)?;
                Some(existing.permissions())
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            Err(error) => return Err(error.into()),
        };
        let mut destination = std::path::absolute(path)?;
        // `metadata` has ruled out a loop. Unlike `canonicalize`, this follows a dangling link.
        while let Ok(target) = fs::read_link(&destination) {
            destination.pop();
            destination.push(target);
        }
        let folder = destination.parent().unwrap_or(&destination);
        if folder.try_exists().is_ok_and(|exists| !exists) {
            return Err(Error::os(
                libc::ENOENT,
                "No such file or directory: make its folder first",
            ));
        }
        let (file, path) = tempfile::Builder::new()
            .prefix(".stridewise-")
            .suffix(".tmp")
            .make_in(folder, |name| File::create_new(name))?
            .into_parts();
        if let Some(permissions) = permissions {
            file.set_permissions(permissions)?;
        }
        let file = BufWriter::with_capacity(BUFFER_BYTES, file);
        Ok(Self::OnDisk { file, path, then: Ending::Rename(destination) })
    }
}

/// Dropping a file ignores the result of closing it, which is where NFS and FUSE report a full disk
/// or a failed upload.
fn close(file: File) -> io::Result<()> {
    // SAFETY: the descriptor is given up by its only owner, so nothing uses or closes it again.
    match unsafe { libc::close(file.into_raw_fd()) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Waits until what has been written to a file or a folder is on the disk.
fn sync(path: &Path) -> io::Result<()> {
    let file = File::open(path).or_else(|_| OpenOptions::new().write(true).open(path))?;
    match file.sync_all() {
        // Some file systems have no such call.
        Err(error) if matches!(error.raw_os_error(), Some(libc::EINVAL | libc::ENOTSUP)) => Ok(()),
        synced => synced,
    }
}

/// Says where an error with a local copy happened, since the user named only a URL.
pub(super) fn in_temporary_folder(error: io::Error) -> Error {
    let folder = std::env::temp_dir();
    Error::from(error).within(format_args!("its local copy in {} (set TMPDIR)", folder.display()))
}

impl ParkedFile {
    /// Its length in bytes.
    pub fn size(&self) -> usize {
        self.size
    }

    /// Takes over the complete file at `staged`, which is to be at `destination` on the same disk.
    /// It gets the permissions of a file that is there now.
    pub fn adopt(staged: PathBuf, destination: PathBuf) -> Result<Self> {
        let size = fs::metadata(&staged)?.len() as usize;
        let path = TempPath::try_from_path(staged)?;
        if let Ok(existing) = fs::metadata(&destination) {
            require_regular(&existing)?;
            fs::set_permissions(&path, existing.permissions())?;
        }
        Ok(Self { file: Owned::new(Parked::OnDisk { path, destination }), size })
    }

    /// Puts the file in its place.
    pub fn commit(self) -> Result<()> {
        Self::commit_all(vec![self], &[])
    }

    /// Puts the files in their places, in order, and then removes the `stale` ones, the last first.
    /// Once begun it is not interrupted, since that would leave a mix of old and new files.
    ///
    /// If any old file goes, the new ones are synced first. Otherwise a loss of power could keep the
    /// new names without their contents, and neither version would be left.
    pub fn commit_all(mut files: Vec<Self>, stale: &[Location]) -> Result<()> {
        let is_replacing = |file: &mut Self| matches!(file.file.get(), Ok(Parked::OnDisk { destination, .. }) if destination.exists());
        if !stale.is_empty() || files.iter_mut().any(is_replacing) {
            for file in &mut files {
                checkpoint()?;
                if let Parked::OnDisk { path, .. } = file.file.get()? {
                    sync(path)?;
                }
            }
        }
        checkpoint()?;
        let count = files.len();
        interruptible(
            || false,
            || {
                for (done, file) in files.into_iter().enumerate() {
                    file.put_in_place().map_err(|error| Self::halfway(error, done, count))?;
                }
                remove_stale(stale)
            },
        )
    }

    /// Says what an `error` has left behind, which came when `done` of `count` files were in place.
    pub fn halfway(error: Error, done: usize, count: usize) -> Error {
        if done == 0 {
            return error;
        }
        error.within(format_args!(
            "only {done} of the {count} new files are in place, mixed with any old ones, so write \
             them again before they are read"
        ))
    }

    fn put_in_place(mut self) -> Result<()> {
        match self.file.get()? {
            Parked::Uploaded(upload) => return upload.commit(),
            Parked::Copied { path, put } => return put(path, self.size),
            Parked::OnDisk { .. } => {}
        }
        if let Parked::OnDisk { path, destination } = self.file.take()? {
            path.persist(destination).map_err(|failure| failure.error)?;
        }
        Ok(())
    }
}

/// Removes old files of one folder, the last first, so that those which a failure leaves are still
/// numbered without a gap.
fn remove_stale(stale: &[Location]) -> Result<()> {
    // The new names must reach the disk before the old ones leave it.
    if let Some(folder) = stale.first().and_then(|file| file.local_path()?.parent()) {
        sync(folder)?;
    }
    for file in stale.iter().rev() {
        match file.remove() {
            Err(error) if !is_absent(&error) => {
                return Err(error.within(format_args!(
                    "the new files are in place, but the old {file} would be read with them, and \
                     must be removed"
                )));
            }
            _ => {}
        }
    }
    Ok(())
}

impl Write for AtomicFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let bytes = &bytes[..bytes.len().min(STEP_BYTES)];
        if self.position as usize % BUFFER_BYTES + bytes.len() >= BUFFER_BYTES {
            checkpoint().map_err(io::Error::other)?;
        }
        let count = match self.draft.get().map_err(io::Error::other)? {
            Draft::OnDisk { file, then: Ending::Rename(_), .. } => file.write(bytes)?,
            Draft::OnDisk { file, .. } => {
                file.write(bytes).map_err(|error| io::Error::other(in_temporary_folder(error)))?
            }
            Draft::Uploading(upload) => {
                upload.write(bytes).map_err(io::Error::other)?;
                bytes.len()
            }
        };
        self.position += count as u64;
        self.size = self.size.max(self.position);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        match self.draft.get().map_err(io::Error::other)? {
            Draft::OnDisk { file, .. } => file.flush(),
            Draft::Uploading(_) => Ok(()),
        }
    }
}

impl Seek for AtomicFile {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        match self.draft.get().map_err(io::Error::other)? {
            Draft::OnDisk { file, .. } => file.seek(position).inspect(|&now| self.position = now),
            Draft::Uploading(_) => Err(io::Error::from_raw_os_error(libc::ESPIPE)),
        }
    }
}

/// A draft that only the process which began it may touch. A forked child that dropped it would
/// write its copy of the buffer into the parent's file, and then remove that file.
///
/// A signal's handler may fork at any checkpoint, so the draft must stay in here across those.
struct Owned<T> {
    value: Option<T>,
    process: u32,
}

impl<T> Owned<T> {
    fn new(value: T) -> Self {
        Self { value: Some(value), process: process_id() }
    }

    fn get(&mut self) -> Result<&mut T> {
        self.value.as_mut().filter(|_| self.process == process_id()).ok_or_else(not_ours)
    }

    fn take(mut self) -> Result<T> {
        self.value.take_if(|_| self.process == process_id()).ok_or_else(not_ours)
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        if self.process != process_id() {
            std::mem::forget(self.value.take());
        }
    }
}

fn not_ours() -> Error {
    error!(Value, "the writer belongs to the process that this one was forked from: make another")
}

#[cfg(all(test, unix))]
mod tests {
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    fn write(path: &Path, text: &str) -> AtomicFile {
        let mut file = Location::local(path).create().unwrap();
        file.write_all(text.as_bytes()).unwrap();
        file
    }

    #[test]
    fn an_abandoned_file_leaves_the_old_one_and_nothing_else() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a");
        fs::write(&path, "old").unwrap();
        drop(write(&path, "new"));
        assert_eq!(fs::read_to_string(&path).unwrap(), "old");
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
    }

    #[test]
    fn permissions_are_those_of_a_plain_write() {
        let folder = tempfile::tempdir().unwrap();
        let (ours, plain) = (folder.path().join("ours"), folder.path().join("plain"));
        let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
        fs::write(&plain, "").unwrap();
        write(&ours, "").commit().unwrap();
        assert_eq!(mode(&ours), mode(&plain));
        fs::set_permissions(&ours, fs::Permissions::from_mode(0o640)).unwrap();
        write(&ours, "").commit().unwrap();
        assert_eq!(mode(&ours), 0o640);
    }

    #[test]
    fn links_are_followed_and_loops_refused() {
        let folder = tempfile::tempdir().unwrap();
        let at = |name| folder.path().join(name);
        symlink("target", at("link")).unwrap();
        for text in ["dangling", "existing"] {
            write(&at("link"), text).commit().unwrap();
            assert_eq!(fs::read_to_string(at("target")).unwrap(), text);
            assert!(at("link").is_symlink());
        }
        symlink("loop", at("loop")).unwrap();
        assert_eq!(
            Location::local(at("loop")).create().err().unwrap().raw_os_error(),
            Some(libc::ELOOP)
        );
    }
}
