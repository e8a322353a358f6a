//! Files that appear whole or not at all.

use std::fs::{self, File, OpenOptions};
use std::io::{self, BufWriter, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use tempfile::TempPath;

use super::map::require_regular;
use crate::Result;
use crate::internal::checkpoint;

const BUFFER_BYTES: usize = 256 << 10;
/// The most that one system call writes, so that an interruption is noticed soon.
const STEP_BYTES: usize = 16 << 20;

/// A buffered file under a hidden temporary name, which [`commit`](Self::commit) renames.
/// Dropping it instead removes it, and leaves whatever was at the destination as it was.
#[derive(Debug)]
pub struct AtomicFile {
    file: BufWriter<File>,
    temporary: TempPath,
    destination: PathBuf,
}

impl AtomicFile {
    /// Starts the file that is to be at `path`. As with a plain `open`, a symbolic link is
    /// followed, an existing file must be writable and keeps its permissions, and a new one gets
    /// those of the umask.
    pub fn create(path: &Path) -> Result<Self> {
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
        let (file, temporary) = tempfile::Builder::new()
            .prefix(".stridewise-")
            .suffix(".tmp")
            .make_in(folder, |name| File::create_new(name))?
            .into_parts();
        if let Some(permissions) = permissions {
            file.set_permissions(permissions)?;
        }
        Ok(Self { file: BufWriter::with_capacity(BUFFER_BYTES, file), temporary, destination })
    }

    /// Where what has been written so far can be read.
    pub(crate) fn draft(&mut self) -> Result<&Path> {
        self.file.flush()?;
        Ok(&self.temporary)
    }

    /// Puts the file in its place.
    pub fn commit(mut self) -> Result<()> {
        self.file.flush()?;
        checkpoint()?;
        Ok(self.temporary.persist(&self.destination).map_err(|failure| failure.error)?)
    }
}

impl Write for AtomicFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.file.buffer().len() + bytes.len() >= BUFFER_BYTES {
            checkpoint().map_err(io::Error::other)?;
        }
        self.file.write(&bytes[..bytes.len().min(STEP_BYTES)])
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

impl Seek for AtomicFile {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.file.seek(position)
    }
}

#[cfg(all(test, unix))]
mod tests {
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    fn write(path: &Path, text: &str) -> AtomicFile {
        let mut file = AtomicFile::create(path).unwrap();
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
        assert_eq!(AtomicFile::create(&at("loop")).unwrap_err().raw_os_error(), Some(libc::ELOOP));
    }
}
