//! Turns a file, a folder or a glob into the files of a table.

use std::collections::HashSet;
use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::format::Format;
use crate::internal::{ErrorMethods, checkpoint};
use crate::store::{map, natural_order};
use crate::{Error, Result, bail, error};

/// The `state.json` that Hugging Face's `Dataset.save_to_disk` writes.
#[derive(Deserialize)]
struct SavedDataset {
    #[serde(rename = "_data_files")]
    files: Vec<SavedFile>,
}

#[derive(Deserialize)]
struct SavedFile {
    filename: String,
}

/// The `dataset_dict.json` of `DatasetDict.save_to_disk`.
#[derive(Deserialize)]
struct SavedSplits {
    splits: Vec<String>,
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

/// One file at least. A name that exists is never taken for a glob.
pub(super) fn files_of(source: &Path) -> Result<Vec<PathBuf>> {
    let pattern = source.to_str().filter(|name| name.contains(['*', '?', '[']));
    let files = match (fs::metadata(source), pattern) {
        (Ok(found), _) if found.is_dir() => in_folder(source),
        (Ok(_), _) => Ok(vec![source.to_owned()]),
        (Err(_), Some(pattern)) => matching(pattern),
        (Err(failure), None) => Err(failure.into()),
    };
    files.map_err(|failure| failure.within(source.display()))
}

fn in_folder(folder: &Path) -> Result<Vec<PathBuf>> {
    let files = if let Some(SavedSplits { splits }) = parsed(&folder.join("dataset_dict.json"))? {
        let [only] = splits.as_slice() else {
            bail!(Value, "this folder holds the splits {splits:?}: name the folder of one");
        };
        saved_or_loose(&inside(folder, only)?)?
    } else {
        saved_or_loose(folder)?
    };
    if files.is_empty() {
        bail!(Format, "no Arrow or Parquet file is in this folder (a glob can reach subfolders)");
    }
    Ok(files)
}

fn saved_or_loose(folder: &Path) -> Result<Vec<PathBuf>> {
    // A saved dataset lists its files, and may have caches of other rows beside them.
    if let Some(SavedDataset { files }) = parsed(&folder.join("state.json"))? {
        return files.iter().map(|file| inside(folder, &file.filename)).collect();
    }
    let (mut files, mut folders) = (Vec::new(), vec![folder.to_owned()]);
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            let is_partition = entry.file_name().as_encoded_bytes().contains(&b'=');
            match entry.file_type()?.is_dir() {
                true if is_partition && !is_hidden(&entry.path()) => folders.push(entry.path()),
                _ => files.push(entry.path()),
            }
        }
    }
    files.retain(|file| !is_hidden(file));
    shards(files)
}

fn matching(pattern: &str) -> Result<Vec<PathBuf>> {
    let options =
        glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    let not_found = || Error::from(io::Error::from_raw_os_error(libc::ENOENT));
    let matches = glob::glob_with(pattern, options)
        .map_err(|fault| not_found().within(format_args!("not a valid glob ({})", fault.msg)))?;
    let mut found = Vec::new();
    for path in matches {
        checkpoint()?;
        found.push(path.map_err(io::Error::from)?);
    }
    // Spark's `_metadata` is a Parquet file, but no shard.
    found.retain(|path| !is_hidden(path) || format_by_name(path).is_some());
    let files = shards(found)?;
    if files.is_empty() {
        return Err(not_found().within("no Arrow or Parquet file matches"));
    }
    Ok(files)
}

/// The tables among `paths`, in natural order. What is only named like one is kept too, so that a
/// broken shard is reported and not passed over.
fn shards(mut paths: Vec<PathBuf>) -> Result<Vec<PathBuf>> {
    paths.retain(|path| !path.is_dir());
    let mut tables = HashSet::new();
    for path in &paths {
        checkpoint()?;
        if format_by_name(path).is_some() || Format::of_file(path).is_ok_and(Format::is_table) {
            tables.insert(family(path));
        }
    }
    paths.retain(|path| tables.contains(&family(path)));
    paths.sort_by(|a, b| natural_order(a, b));
    Ok(paths)
}

/// A file's name without its digits, which the shards of one table share.
fn family(path: &Path) -> Vec<u8> {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    name.iter().copied().filter(|byte| !byte.is_ascii_digit()).collect()
}

fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| matches!(name.as_encoded_bytes(), [b'.' | b'_', ..]))
}

/// What the JSON file at `path` holds. One of another form belongs to some other program.
fn parsed<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    if !path.is_file() {
        return Ok(None);
    }
    match serde_json::from_slice(map(path)?.as_slice()) {
        Ok(value) => Ok(Some(value)),
        Err(fault) if fault.is_data() => Ok(None),
        Err(fault) => Err(error!(Format, "damaged JSON: {fault}").within(path.display())),
    }
}

fn inside(folder: &Path, name: &str) -> Result<PathBuf> {
    if name.is_empty() || !Path::new(name).components().all(|c| matches!(c, Component::Normal(_))) {
        bail!(Format, "its index names {name:?}, which is not inside the folder");
    }
    Ok(folder.join(name))
}
