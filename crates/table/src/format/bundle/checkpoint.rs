//! Which of a folder's files hold its checkpoint, when an earlier run may have left its own.

use std::collections::HashSet;
use std::path::Path;
use std::time::SystemTime;

use stridewise_core::error::{Result, bail};
use stridewise_core::warnings::warn;
use stridewise_store::file::StoredFile;
use stridewise_store::location::Location;
use stridewise_store::system::is_absent;
use stridewise_store::walk::{Listed, begins_with};

use super::index::{self, PLAIN_SUFFIX, SUFFIX};
use crate::format::tables::check_numbers;

/// The file to open in a checkpoint's folder: its one index, or else its one safetensors file.
pub(super) fn checkpoint_in(folder: &Location) -> Result<Option<StoredFile>> {
    let mut files = folder.children()?;
    files.retain(|one| !begins_with(&one.relative, b"."));
    files.retain(|one| ends_with(one, SUFFIX) || ends_with(one, PLAIN_SUFFIX));
    let mut chosen = checkpoint_files(files, true)?;
    Ok(chosen.pop().filter(|_| chosen.is_empty()))
}

/// The indexes among `files`, which stand for their shards, or all of `files` if none is one.
///
/// Saving a checkpoint in one form may leave the other. Their times do not tell which is stale, as a
/// copy or a download sets them anew, so a checkpoint that is complete in both forms is refused.
pub fn checkpoint_files(files: Vec<Listed>, is_folder: bool) -> Result<Vec<StoredFile>> {
    let (indexes, others): (Vec<_>, Vec<_>) =
        files.into_iter().partition(|one| ends_with(one, SUFFIX));
    if indexes.is_empty() {
        // Without an index, only their numbers show that a folder lacks some shards.
        let shards = others.iter().filter(|one| is_folder && ends_with(one, PLAIN_SUFFIX));
        check_numbers(&shards.map(|one| one.relative.as_path()).collect::<Vec<_>>(), &|_| true)?;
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
    // transformers removes the shards of an earlier save, but not their index.
    let shards: HashSet<_> = index::shards_named_by(index)?.into_iter().collect();
    for shard in Location::open_each(&shards.into_iter().collect::<Vec<_>>()) {
        match shard {
            Err(error) if is_absent(&error) => return Ok(whole),
            shard => _ = shard?,
        }
    }
    bail!(
        Value,
        "both {whole} and the index {index} with its shards are here, so one is stale: remove it, \
         or name the other file"
    )
}

fn modified(file: &StoredFile) -> Option<SystemTime> {
    file.location().local_path().and_then(|path| Path::metadata(path).ok()?.modified().ok())
}

fn ends_with(file: &Listed, suffix: &str) -> bool {
    let name = file.relative.as_os_str().as_encoded_bytes();
    name.to_ascii_lowercase().ends_with(suffix.as_bytes())
}
