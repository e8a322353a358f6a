//! Files in memory that are reached as a store's are: by listings and ranges.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::Path;
use std::sync::Arc;

use stridewise::{Result, Storage};
use stridewise_store::foreign::ForeignFileSystem;
use stridewise_store::system::{Contents, Stat};

/// The contents of files by their URLs.
struct Bucket(BTreeMap<String, Vec<u8>>);

/// A storage that has these files and no others. Whatever a name's scheme, it uses no network.
pub fn storage_of(files: impl IntoIterator<Item = (String, Vec<u8>)>) -> Storage {
    Storage::with_foreign(Vec::new(), Some(Arc::new(Bucket(files.into_iter().collect()))), true)
}

impl Bucket {
    /// The files at any depth below `folder`, by their names in it.
    fn below(&self, folder: &str) -> impl Iterator<Item = (&str, &[u8])> {
        let prefix = format!("{}/", folder.trim_end_matches('/'));
        self.0.iter().filter_map(move |(url, bytes)| Some((url.strip_prefix(&prefix)?, &bytes[..])))
    }
}

fn stat_of(bytes: &[u8]) -> Stat {
    Stat { size: bytes.len(), version: String::new() }
}

impl ForeignFileSystem for Bucket {
    fn stat(&self, name: &str) -> Result<Stat> {
        let absent = || io::Error::from_raw_os_error(libc::ENOENT).into();
        self.0.get(name).map(|bytes| stat_of(bytes)).ok_or_else(absent)
    }

    fn is_folder(&self, name: &str) -> Result<bool> {
        Ok(self.below(name).next().is_some())
    }

    fn list(&self, folder: &str, recursive: bool) -> Result<Contents> {
        let (mut files, mut folders) = (Vec::new(), BTreeSet::new());
        for (name, bytes) in self.below(folder) {
            match name.split_once('/') {
                Some((top, _)) if !recursive => _ = folders.insert(top.to_owned()),
                _ => files.push((name.to_owned(), stat_of(bytes))),
            }
        }
        Ok(Contents { files, folders: folders.into_iter().collect() })
    }

    /// Panics at a range outside the file, which no reader may ask for.
    fn read(&self, name: &str, _: &Stat, start: usize, out: &mut [u8]) -> Result<()> {
        out.copy_from_slice(&self.0[name][start..][..out.len()]);
        Ok(())
    }

    fn put(&self, _: &Path, name: &str) -> Result<()> {
        panic!("a reader wrote {name}")
    }

    fn remove(&self, name: &str) -> Result<()> {
        panic!("a reader removed {name}")
    }
}
