//! Turns files, folders and globs into the files of a table.

mod hive;
mod hugging_face;
mod shards;
mod splits;

use std::path::{Path, PathBuf};

use crate::format::Format;
use crate::internal::{ErrorMethods, warn};
use crate::store::{Found, Listed, Location, Storage, StoredFile};
use crate::{Error, Result, bail};
pub use hive::{HiveColumn, HiveValues};
use hugging_face::Described;
use shards::{is_hidden, shards};
use splits::Shard;

/// Which of a source's files are wanted.
#[derive(Clone, Debug, Default)]
pub struct Choice {
    /// Only the files of this split.
    pub split: Option<String>,
    /// Whether `key=value` folders become columns.
    pub hive: bool,
    /// Whether a folder of several splits is an error without `split`, or only a warning.
    pub refuse_mixed_splits: bool,
}

/// The files of a table.
#[derive(Clone, Debug)]
pub struct Listing {
    /// One at least, in the table's order.
    pub files: Vec<StoredFile>,
    /// The columns that their folders give, if those were asked for.
    pub hive: Vec<HiveColumn>,
}

/// The format that a name's extension asks for.
pub(super) fn format_by_name(path: &Path) -> Option<Format> {
    match path.extension()?.to_str()?.to_ascii_lowercase().as_str() {
        "arrow" | "feather" | "ipc" => Some(Format::ArrowFile),
        "arrows" => Some(Format::ArrowStream),
        "parquet" | "pq" | "parq" => Some(Format::Parquet),
        _ => None,
    }
}

/// The files of each source in turn. An error names its source.
pub fn table_files(sources: &[PathBuf], storage: &Storage, choice: &Choice) -> Result<Listing> {
    if sources.is_empty() {
        bail!(Value, "the list of files to read is empty");
    }
    let locations = sources.iter().map(|source| storage.locate(source));
    let locations = locations.collect::<Result<Vec<_>>>()?;
    let kinds = match &locations[..] {
        [only] if format_by_name(only.path()).is_none() => {
            vec![only.find_likely_folder(&is_partition).map_err(|error| error.within(only))?]
        }
        _ => Location::find_all(&locations)?.into_iter().map(|kind| (kind, None)).collect(),
    };
    let mut found = Vec::new();
    for (source, (kind, listed)) in locations.iter().zip(kinds) {
        let shards = match kind {
            Found::File(file) => Ok(vec![Shard::named_alone(file)]),
            Found::Folder => in_folder(source, listed, choice),
            Found::Matches(files) => matching(source, files, choice),
        };
        found.extend(shards.map_err(|error| error.within(source))?);
    }
    if let Some(split) = &choice.split {
        let others = if sources.len() > 1 { " and the other sources" } else { "" };
        let name_sources = |error: Error| error.within(format_args!("{}{others}", locations[0]));
        found = splits::pick(found, split).map_err(name_sources)?;
    }
    let files: Vec<_> = found.into_iter().map(|shard| shard.file).collect();
    let hive = if choice.hive { hive::columns(&files) } else { Vec::new() };
    Ok(Listing { files, hive })
}

/// Whether the files of a subfolder always belong to the folder's table.
fn is_partition(path: &Path) -> bool {
    hive::is_partition(path) && !is_hidden(path)
}

/// The shards of a folder, whose files may be `listed` already. With a split to pick, those of other
/// splits may be among them.
fn in_folder(
    folder: &Location,
    listed: Option<Vec<Listed>>,
    choice: &Choice,
) -> Result<Vec<Shard>> {
    let files = listed.map_or_else(|| folder.files_in(&is_partition), Ok)?;
    let loose = match hugging_face::described(folder, &files, choice.split.as_deref())? {
        Some(Described::Saved(shards)) => return Ok(shards),
        Some(Described::Cached(shards)) => {
            check_unmixed(folder, &shards, choice, choice.refuse_mixed_splits)?;
            return Ok(shards);
        }
        None => visible_shards(folder, files)?,
    };
    let shards = match &choice.split {
        Some(split) => of_split(folder, loose, split)?,
        None if loose.is_empty() => {
            let mut nested = in_split_folders(folder, None)?;
            nested.retain(|shard| shard.split.is_some());
            check_unmixed(folder, &nested, choice, true)?;
            nested
        }
        None => {
            check_unmixed(folder, &loose, choice, choice.refuse_mixed_splits)?;
            loose
        }
    };
    if shards.is_empty() {
        bail!(
            Format,
            "no Arrow or Parquet file is in this folder (a glob or a split can reach subfolders, \
             and open_files takes files of any kind)"
        );
    }
    Ok(shards)
}

/// Looks for a split among the `loose` files, then in the usual folders, and then everywhere.
fn of_split(folder: &Location, loose: Vec<Shard>, split: &str) -> Result<Vec<Shard>> {
    if splits::has(&loose, split) {
        return Ok(loose);
    }
    let near = in_split_folders(folder, Some(split))?;
    if splits::has(&near, split) || near.iter().any(|shard| shard.split.is_some()) {
        return Ok(near);
    }
    let all = visible_shards(folder, folder.files_in(&|path| !is_hidden(path))?)?;
    if !splits::has(&all, split) {
        // Files that belong to no split count only where they would without one.
        return Ok(if all.iter().any(|shard| shard.split.is_some()) { all } else { near });
    }
    let picked = splits::pick(all, split)?;
    let top = |shard: &Shard| shard.relative.iter().next().map(ToOwned::to_owned);
    if let Some(other) = picked.iter().find(|shard| top(shard) != top(&picked[0])) {
        warn(format!(
            "{folder}: split {split:?} is read from several folders, with files such as {:?} and \
             {:?}. Name one of the folders to read it alone",
            picked[0].relative, other.relative
        ));
    }
    Ok(picked)
}

fn in_split_folders(folder: &Location, split: Option<&str>) -> Result<Vec<Shard>> {
    let enters = |path: &Path| {
        !is_hidden(path) && (hive::is_partition(path) || splits::is_usual_folder(path, split))
    };
    visible_shards(folder, folder.files_in(&enters)?)
}

fn visible_shards(folder: &Location, mut files: Vec<Listed>) -> Result<Vec<Shard>> {
    files.retain(|listed| !is_hidden(&listed.relative));
    Ok(shards(files)?.into_iter().map(|listed| Shard::below(folder, listed)).collect())
}

fn matching(glob: &Location, mut files: Vec<Listed>, choice: &Choice) -> Result<Vec<Shard>> {
    // Spark's `_metadata` is a Parquet file, but no shard.
    files.retain(|Listed { relative, .. }| {
        !is_hidden(relative) || format_by_name(relative).is_some()
    });
    let found: Vec<_> = shards(files)?.into_iter().map(Shard::matched).collect();
    if found.is_empty() {
        return Err(Error::os(libc::ENOENT, "no Arrow or Parquet file matches"));
    }
    check_unmixed(glob, &found, choice, false)?;
    Ok(found)
}

/// Warns of shards of several splits, or refuses them, unless the user has seen to that.
fn check_unmixed(source: &Location, shards: &[Shard], choice: &Choice, refuse: bool) -> Result<()> {
    let is_column =
        |shard: &Shard| choice.hive && hive::value_of(&shard.relative, "split").is_some();
    let names = splits::names(shards);
    if names.len() < 2 || choice.split.is_some() || shards.iter().all(is_column) {
        return Ok(());
    }
    if refuse {
        bail!(Value, "this folder holds the splits {names:?}: pick one with the option `split`");
    }
    warn(format!(
        "{source}: the splits {names:?} are read as one table. Pick one with the option `split`, \
         or list the files to read them all"
    ));
    Ok(())
}

impl Location {
    /// The files in or below this folder that a reader of it takes for tables, of whatever split.
    /// A folder that does not exist has none.
    pub fn table_files(&self) -> Result<Vec<Listed>> {
        if !self.is_folder()? {
            return Ok(Vec::new());
        }
        let mut files = self.files_in(&|path| !is_hidden(path))?;
        files.retain(|listed| Self::is_table_name(&listed.relative));
        Ok(files)
    }

    /// Whether a file of this name is taken for a table when its folder is read.
    pub fn is_table_name(path: &Path) -> bool {
        !is_hidden(path) && format_by_name(path).is_some()
    }
}
