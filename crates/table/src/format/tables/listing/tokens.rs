//! Tells files of tokens by their names. A Megatron dataset is listed as its `.bin`.

use std::collections::HashSet;
use std::path::Path;

use stridewise_core::error::{Result, bail};
use stridewise_store::file::StoredFile;
use stridewise_store::location::Location;
use stridewise_store::system::is_absent;
use stridewise_store::walk::{Found, Listed};

use super::choice::Choice;
use super::extensions::is_other;
use super::formats::{TableFormat, extension, is_description};

const DATA: &str = "bin";
const INDEX: &str = "idx";

/// Whether a file of this name may be half of a Megatron dataset.
pub fn is_megatron_name(path: &Path) -> bool {
    [DATA, INDEX].contains(&extension(path).as_str())
}

/// The `.idx` of a `.bin` and the reverse, in the same case.
fn other_half(path: &Path) -> std::path::PathBuf {
    let other = if extension(path) == DATA { INDEX } else { DATA };
    let is_upper = path.extension().is_some_and(|own| own == own.to_ascii_uppercase());
    path.with_extension(if is_upper { other.to_ascii_uppercase() } else { other.into() })
}

/// The file at a place that the user has not named. Whoever may not list a bucket is told that what
/// is absent is forbidden.
fn if_present(location: &Location) -> Result<Option<StoredFile>> {
    match location.open() {
        Ok(file) => Ok(Some(file)),
        Err(error) if is_absent(&error) || error.raw_os_error() == Some(libc::EACCES) => Ok(None),
        Err(error) => Err(error.within(location)),
    }
}

/// The `.idx` beside `file`, if that is a `.bin`.
pub(in crate::format::tables) fn index_of(file: &StoredFile) -> Result<Option<StoredFile>> {
    match extension(file.location().path()) == DATA {
        true => if_present(&file.location().renamed(other_half)),
        false => Ok(None),
    }
}

/// The `.bin` of the Megatron dataset that has this `prefix`, if there is one.
pub fn dataset_at(prefix: &Location) -> Result<Option<StoredFile>> {
    let index = prefix.renamed(|path| path.with_added_extension(INDEX));
    if index == *prefix {
        return Ok(None);
    }
    if_present(&index)?.as_ref().map(data_of).transpose()
}

fn data_of(index: &StoredFile) -> Result<StoredFile> {
    let data = index.location().renamed(other_half);
    data.open().map_err(|error| error.within(format_args!("{data}, beside the index")))
}

/// Puts the `.bin` in place of each `.idx` that the user named, unless that is named too.
pub(super) fn without_indexes<T>(
    sources: Vec<(&Location, (Found, T))>,
) -> Result<Vec<(&Location, (Found, T))>> {
    let named: HashSet<_> = sources.iter().map(|&(source, _)| source).collect();
    let mut kept = Vec::new();
    for (source, (found, rest)) in sources {
        match found {
            Found::File(file) if extension(file.location().path()) == INDEX => {
                if !named.contains(&source.renamed(other_half)) {
                    kept.push((source, (Found::File(data_of(&file)?), rest)));
                }
            }
            other => kept.push((source, (other, rest))),
        }
    }
    Ok(kept)
}

/// Whether `files` are read as Megatron datasets. Arrow and Parquet go before those, and plain
/// `.json` is taken to describe them.
pub(super) fn are_datasets(files: &[Listed], choice: &Choice) -> Result<bool> {
    let mut halves = files.iter().filter(|listed| is_megatron_name(&listed.relative)).peekable();
    let Some(&first) = halves.peek() else { return Ok(false) };
    let paths = files.iter().map(|listed| listed.relative.as_path());
    let tables = paths.filter(|path| !is_description(path));
    let tables: Vec<_> = tables.filter_map(|p| Some((p, TableFormat::of_name(p)?))).collect();
    if tables.iter().any(|(_, format)| format.uncounted().is_none()) {
        return Ok(false);
    }
    let names: HashSet<_> = halves.clone().map(|listed| listed.relative.as_path()).collect();
    let Some(half) = halves.find(|listed| names.contains(&*other_half(&listed.relative))) else {
        // A glob may match only one half of each.
        let other = first.file.location().renamed(other_half);
        return Ok(tables.is_empty() && if_present(&other)?.is_some());
    };
    match tables.iter().find(|(_, format)| *format != TableFormat::Json) {
        None => Ok(true),
        Some((other, format)) => bail!(
            Value,
            "{:?} and {other:?} are of two formats, and a table has one: pass {}, or for the \
             Megatron datasets add \"/*.{INDEX}\" to the folder",
            half.relative,
            choice.spelling.setting("format", format.name())
        ),
    }
}

/// The `.bin` of each dataset of which `files` have a half.
pub(super) fn datasets_among(mut files: Vec<Listed>) -> Result<Vec<Listed>> {
    files.retain(|listed| is_megatron_name(&listed.relative));
    let names: HashSet<_> = files.iter().map(|listed| listed.relative.clone()).collect();
    let mut datasets = Vec::new();
    for listed in files {
        let relative = other_half(&listed.relative);
        if extension(&listed.relative) == DATA {
            datasets.push(listed);
        } else if !names.contains(&relative) {
            datasets.push(Listed { relative, file: data_of(&listed.file)? });
        }
    }
    Ok(datasets)
}

/// The flat files of tokens among `files`: `.bin` or `.npy`, or else all if they have one unknown
/// extension.
pub(super) fn flat_among(mut files: Vec<Listed>) -> Result<Vec<Listed>> {
    let first_with = |wanted| files.iter().find(|listed| extension(&listed.relative) == wanted);
    let wanted = match (first_with(DATA), first_with("npy")) {
        (Some(one), Some(other)) => bail!(
            Value,
            "{:?} and {:?} are of two formats: pick one with a glob such as \"*.{DATA}\"",
            one.relative,
            other.relative
        ),
        (Some(one), None) | (None, Some(one)) => extension(&one.relative),
        (None, None) if are_datasets(&files, &Choice::default())? => return datasets_among(files),
        (None, None) => {
            let extensions: HashSet<_> = files.iter().map(|one| extension(&one.relative)).collect();
            files.retain(|listed| extensions.len() == 1 && !is_other(&listed.relative));
            return Ok(files);
        }
    };
    files.retain(|listed| extension(&listed.relative) == wanted);
    Ok(files)
}
