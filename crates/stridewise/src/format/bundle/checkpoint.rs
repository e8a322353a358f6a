//! Which of a folder's files hold its checkpoint, when an earlier run may have left its own.

use std::collections::HashSet;
use std::path::Path;
use std::time::SystemTime;

use super::index::{self, SUFFIX};
use crate::internal::{ErrorMethods, warn};
use crate::store::walk::begins_with;
use crate::store::{Listed, Location, StoredFile};
use crate::{Result, bail};

const PLAIN_SUFFIX: &str = ".safetensors";

/// The file to open in a checkpoint's folder: its one index, or else its one safetensors file.
pub(super) fn checkpoint_in(folder: &Location) -> Result<Option<StoredFile>> {
    let mut files = folder.children()?;
    files.retain(|one| !begins_with(&one.relative, b"."));
    files.retain(|one| ends_with(one, SUFFIX) || ends_with(one, PLAIN_SUFFIX));
    let mut chosen = checkpoint_files(files)?;
    Ok(chosen.pop().filter(|_| chosen.is_empty()))
}

/// The indexes among `files`, which stand for their shards, or all of `files` if none is one.
///
/// Saving a checkpoint whole does not remove its earlier shards, nor the reverse. Where both forms
/// are there, the newer one is chosen with a warning.
pub fn checkpoint_files(files: Vec<Listed>) -> Result<Vec<StoredFile>> {
    let (indexes, others): (Vec<_>, Vec<_>) =
        files.into_iter().partition(|one| ends_with(one, SUFFIX));
    if indexes.is_empty() {
        return Ok(others.into_iter().map(|one| one.file).collect());
    }
    let mut shards = HashSet::new();
    for Listed { file, .. } in &indexes {
        shards.extend(index::shards_named_by(file).map_err(|error| error.within(file))?);
    }
    let is_stray =
        |one: &&Listed| ends_with(one, PLAIN_SUFFIX) && !shards.contains(one.file.location());
    let strays: Vec<_> = others.iter().filter(is_stray).map(|one| &one.file).collect();
    indexes.iter().map(|index| current(&index.file, &strays).cloned()).collect()
}

/// The index, unless one of the `strays`, which no index names, has replaced it.
fn current<'a>(index: &'a StoredFile, strays: &[&'a StoredFile]) -> Result<&'a StoredFile> {
    let path = index.location().path();
    let whole_path = path.with_extension("").with_extension("");
    let Some(&whole) = strays.iter().find(|stray| stray.location().path() == whole_path) else {
        let is_beside = |stray: &StoredFile| stray.location().path().parent() == path.parent();
        let is_newer = |stray: &StoredFile| modified(stray) > modified(index);
        if let Some(newer) = strays.iter().find(|stray| is_beside(stray) && is_newer(stray)) {
            warn(format!(
                "{index} is read, but it does not name {newer}, which is newer. If the index is \
                 stale, remove it or name the other file"
            ));
        }
        return Ok(index);
    };
    let (Some(whole_time), Some(index_time)) = (modified(whole), modified(index)) else {
        bail!(
            Value,
            "both {whole} and the index {index} are here, so one is stale: name the other"
        );
    };
    let (newer, older) = if whole_time >= index_time { (whole, index) } else { (index, whole) };
    warn(format!("{newer} is read, and not {older}, which is older: remove whichever is stale"));
    Ok(newer)
}

fn modified(file: &StoredFile) -> Option<SystemTime> {
    file.location().local_path().and_then(|path| Path::metadata(path).ok()?.modified().ok())
}

fn ends_with(file: &Listed, suffix: &str) -> bool {
    let name = file.relative.as_os_str().as_encoded_bytes();
    name.to_ascii_lowercase().ends_with(suffix.as_bytes())
}
