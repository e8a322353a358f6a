//! Finds files that hold the rows of other files again.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use stridewise_core::error::{Result, bail};

use super::choice::Choice;
use super::formats::{TableFormat, without_codec};
use super::hive::is_partition;

/// What people and file managers add to the name of a copy.
const COPY_WORDS: [&str; 6] = ["backup", "bak", "copy", "old", "orig", "original"];
const BACKUP_FOLDERS: [&str; 3] = ["backup", "backups", "bak"];
const SEPARATORS: [char; 4] = [' ', '-', '.', '_'];

/// Whether a name is like `part.parquet.bak` or `part.parquet~`.
pub(super) fn is_backup_name(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    let word = extension.trim_end_matches(|letter: char| letter.is_ascii_digit());
    COPY_WORDS.contains(&word) || path.as_os_str().as_encoded_bytes().ends_with(b"~")
}

/// Refuses one stem in two formats, and a copy beside its original.
pub(super) fn check_no_copies(files: &[&Path], choice: &Choice) -> Result<()> {
    let mut by_stem = HashMap::new();
    for &file in files {
        if let Some(other) = by_stem.insert(stem(file), file) {
            bail!(
                Value,
                "{other:?} and {file:?} look like the same rows in two formats: pick one with {}, \
                 or with a glob such as \"*.{}\"",
                choice.spelling.option("format"),
                file.extension().unwrap_or_default().display()
            );
        }
    }
    let refuse = |copy: &Path, original: &Path| {
        bail!(
            Value,
            "{copy:?} looks like a backup copy of {original:?}: move it away, or list the files to \
             read"
        )
    };
    for &file in files {
        if let Some(original) = originals(&stem(file)).iter().find_map(|path| by_stem.get(path)) {
            return refuse(file, original);
        }
    }
    let (backups, others): (Vec<&Path>, Vec<&Path>) =
        files.iter().partition(|file| is_in_backup_folder(file));
    // Of several backups with one name, the first is shown.
    let backups: HashMap<_, _> =
        backups.iter().rev().map(|file| (file.file_name(), file)).collect();
    let pair = others.iter().find_map(|one| Some((backups.get(&one.file_name())?, one)));
    pair.map_or(Ok(()), |(copy, original)| refuse(copy, original))
}

fn stem(file: &Path) -> PathBuf {
    match TableFormat::of_name(file) {
        Some(_) if file.extension().is_some_and(|end| end == "tgz") => file.with_extension(""),
        Some(_) => without_codec(file).with_extension(""),
        None => file.to_owned(),
    }
}

fn is_in_backup_folder(file: &Path) -> bool {
    let mut folders = file.parent().into_iter().flatten();
    folders.any(|folder| BACKUP_FOLDERS.iter().any(|name| folder.eq_ignore_ascii_case(name)))
}

/// The paths that `path` would be a copy of, or be in a copy of.
fn originals(path: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for (place, name) in path.iter().enumerate().filter(|(_, name)| !is_partition(name.as_ref())) {
        if let Some(original) = name.to_str().and_then(original_name) {
            let mut names: Vec<_> = path.iter().collect();
            names[place] = original.as_ref();
            found.push(names.into_iter().collect());
        }
    }
    found
}

/// `a` for `a (1)`, `a copy 2`, `a - Copy`, `a_old`, `a.bak` and `Copy of a`.
fn original_name(name: &str) -> Option<&str> {
    let is_digit = |letter: char| letter.is_ascii_digit();
    if let Some(rest) = name.strip_prefix("Copy of ") {
        return Some(rest);
    }
    if let Some((start, inside)) = name.strip_suffix(')').and_then(|rest| rest.rsplit_once('(')) {
        let is_mark = inside.chars().all(is_digit) || inside.to_lowercase().contains("copy");
        return is_mark.then(|| start.trim_end());
    }
    // `000000_0_copy_1` is no copy: Hive names the rows of a later INSERT so.
    let unnumbered = name.trim_end_matches(is_digit).trim_end_matches(' ');
    if let Some((start, word)) = unnumbered.rsplit_once(SEPARATORS)
        && is_copy_word(word)
    {
        return Some(start.trim_end_matches(SEPARATORS));
    }
    name.split_once(SEPARATORS).filter(|(word, _)| is_copy_word(word)).map(|(_, rest)| rest)
}

fn is_copy_word(word: &str) -> bool {
    COPY_WORDS.iter().any(|known| word.eq_ignore_ascii_case(known))
}
