//! The folders around a source, and their names.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use stridewise_core::error::{ErrorKind, Result};
use stridewise_store::location::Location;
use stridewise_store::walk::Listed;

use super::splits::resolve;

/// Files, and every folder that was seen on the way to them, entered or not.
pub(super) struct Tree {
    pub files: Vec<Listed>,
    pub folders: BTreeSet<PathBuf>,
}

/// What `walk` gives when it enters the folders that `enters` accepts, and the folders that it saw.
pub(super) fn noting_folders<T>(
    enters: impl Fn(&Path) -> bool,
    walk: impl FnOnce(&dyn Fn(&Path) -> bool) -> Result<T>,
) -> Result<(T, BTreeSet<PathBuf>)> {
    let seen = RefCell::new(BTreeSet::new());
    let found = walk(&|folder| {
        if !seen.borrow().contains(folder) {
            seen.borrow_mut().insert(folder.to_owned());
        }
        enters(folder)
    })?;
    Ok((found, seen.into_inner()))
}

impl Tree {
    pub fn of(folder: &Location, enters: impl Fn(&Path) -> bool) -> Result<Self> {
        let (files, folders) = noting_folders(enters, |enters| folder.files_in(enters))?;
        Ok(Self { files, folders })
    }
}

/// The result of a look outside the source, where the user need not have any rights.
pub fn if_reachable<T>(look: Result<T>) -> Result<Option<T>> {
    match look {
        Err(stopped) if stopped.kind() == ErrorKind::Interrupted => Err(stopped),
        look => Ok(look.ok()),
    }
}

/// A name as text. A byte that is not UTF-8 becomes `\xNN`, so that different names stay apart.
pub fn spelled(name: &[u8]) -> String {
    let mut text = String::with_capacity(name.len());
    for chunk in name.utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    text
}

/// The names of the folders directly in `folder`, empty and hidden ones too.
pub fn subfolders(folder: &Location) -> Result<BTreeSet<PathBuf>> {
    Ok(Tree::of(folder, |_| false)?.folders)
}

/// The subfolder of `folder` that holds a split, under any of its names.
pub fn split_folder(folder: &Location, split: &str) -> Result<Location> {
    let folders = subfolders(folder)?;
    let names: Vec<_> = folders.iter().filter_map(|name| name.to_str()).map(String::from).collect();
    Ok(folder.join(resolve(&names, split)?))
}
