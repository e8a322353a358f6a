//! Which split a file belongs to, by the conventions of the Hugging Face hub.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::hive;
use crate::store::{Listed, Location, StoredFile};
use crate::{Result, bail};

/// The usual splits, each with the other words for it.
const KEYWORDS: [&[&str]; 3] = [
    &["train", "training"],
    &["validation", "valid", "dev", "val"],
    &["test", "testing", "eval", "evaluation"],
];
/// What programs call their shards when those are of no split.
const PLAIN_PREFIXES: [&str; 3] = ["data", "part", "shard"];
/// `-00000-of-00000`, with a zero for any digit.
const SHARD_NUMBER: &[u8] = b"-00000-of-00000";

/// A file of a table, with the split that its path shows.
pub(super) struct Shard {
    pub file: StoredFile,
    /// The part of its path that was searched for a split.
    pub relative: PathBuf,
    pub split: Option<String>,
}

impl Shard {
    /// A file in or below `folder`.
    pub fn below(folder: &Location, Listed { relative, file }: Listed) -> Self {
        let split = split_of(&relative).or_else(|| own_split(folder.path()));
        Self { file, relative, split }
    }

    /// A match of a glob.
    pub fn matched(Listed { relative, file }: Listed) -> Self {
        let folder = file.location().path().ancestors().nth(relative.iter().count());
        let split = split_of(&relative).or_else(|| own_split(folder?));
        Self { file, relative, split }
    }

    /// A file that the user named.
    pub fn named_alone(file: StoredFile) -> Self {
        let relative = file.location().path().file_name().unwrap_or_default().into();
        Self::matched(Listed { relative, file })
    }

    /// Whether a folder or the start of the file's name is `name`, which is no usual split's.
    fn is_named(&self, name: &str) -> bool {
        let file_name = self.relative.file_name().unwrap_or_default().to_string_lossy();
        file_name.strip_prefix(name).is_some_and(|rest| rest.starts_with(['-', '.']))
            || self.relative.parent().into_iter().flatten().any(|folder| folder == name)
    }
}

/// The split that the path of a file shows. The surest signs come first.
fn split_of(path: &Path) -> Option<String> {
    if let Some(value) = hive::value_of(path, "split") {
        return Some(value);
    }
    let name = path.file_name()?.to_string_lossy();
    let is_word = |prefix: &&str| prefix.chars().all(|c| c.is_alphanumeric() || "_.".contains(c));
    let prefix = split_shard_number(&name).filter(is_word);
    let prefix = prefix.filter(|prefix| !prefix.is_empty() && !PLAIN_PREFIXES.contains(prefix));
    let mut folders = path.parent()?.iter().rev().filter(|name| !hive::is_partition(name.as_ref()));
    let of_folder = folders.find_map(|folder| keyword_in(&folder.to_string_lossy()));
    let stem = name.rsplit_once('.').map_or(&*name, |(stem, _)| stem);
    let with_keyword = prefix.filter(|prefix| keyword_in(prefix).is_some());
    with_keyword.or(of_folder).or(prefix).or(keyword_in(stem)).map(str::to_owned)
}

/// The split of a folder that the user named. Only a bare keyword counts: `test_run` may hold any.
fn own_split(folder: &Path) -> Option<String> {
    let name = folder.file_name()?.to_str()?;
    name.strip_prefix("split=").or(keyword_in(name).filter(|word| *word == name)).map(str::to_owned)
}

/// What comes before `-00000-of-00000` in a name.
pub(super) fn split_shard_number(name: &str) -> Option<&str> {
    let fits = |(&byte, &form): (&u8, &u8)| byte == form || form == b'0' && byte.is_ascii_digit();
    let mut windows = name.as_bytes().windows(SHARD_NUMBER.len());
    windows.position(|window| window.iter().zip(SHARD_NUMBER).all(fits)).map(|start| &name[..start])
}

/// The last word of `name` that is a usual split's.
fn keyword_in(name: &str) -> Option<&'static str> {
    let mut words = name.rsplit(|letter: char| letter.is_ascii_digit() || "-._ ".contains(letter));
    words.find_map(|word| KEYWORDS.into_iter().flatten().copied().find(|keyword| *keyword == word))
}

/// Which of the usual splits a name means.
fn meaning(name: &str) -> Option<usize> {
    let word = keyword_in(name)?;
    KEYWORDS.iter().position(|words| words.contains(&word))
}

/// Whether this is `data`, a split's folder, or inside one of those.
pub(super) fn is_usual_folder(folder: &Path, split: Option<&str>) -> bool {
    let is_split = |name: &str| keyword_in(name).is_some() || Some(name) == split;
    folder == Path::new("data") || folder.iter().any(|name| is_split(&name.to_string_lossy()))
}

/// The splits that the shards belong to.
pub(super) fn names(shards: &[Shard]) -> Vec<String> {
    let names: BTreeSet<_> = shards.iter().filter_map(|shard| shard.split.as_ref()).collect();
    names.into_iter().cloned().collect()
}

/// The one of `names` that is `wanted`, or else the only one that means the same.
pub(super) fn resolve<'a>(names: &'a [String], wanted: &str) -> Result<&'a String> {
    let is_usual = keyword_in(wanted) == Some(wanted);
    let alike: Vec<_> =
        names.iter().filter(|name| is_usual && meaning(name) == meaning(wanted)).collect();
    match (names.iter().find(|name| *name == wanted), alike.as_slice()) {
        (Some(name), _) | (None, &[name]) => Ok(name),
        _ if names.is_empty() => bail!(Value, "no split {wanted:?}: no file is named for a split"),
        _ => bail!(Value, "no split {wanted:?} among {names:?}"),
    }
}

/// Whether some shard is of this split.
pub(super) fn has(shards: &[Shard], wanted: &str) -> bool {
    resolve(&names(shards), wanted).is_ok() || shards.iter().any(|shard| shard.is_named(wanted))
}

/// The shards of one split. As on the hub, files that show no split at all are for training.
pub(super) fn pick(mut shards: Vec<Shard>, wanted: &str) -> Result<Vec<Shard>> {
    let names = names(&shards);
    let is_unsplit = names.len() < 2 && names.iter().all(|name| meaning(name).is_none());
    match resolve(&names, wanted) {
        Ok(name) => shards.retain(|shard| shard.split.as_ref() == Some(name)),
        Err(_) if has(&shards, wanted) => shards.retain(|shard| shard.is_named(wanted)),
        Err(_) if is_unsplit && wanted == "train" => {}
        Err(error) => return Err(error),
    }
    Ok(shards)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_show_their_splits() {
        for (path, expected) in [
            ("data/train-00000-of-00002-a1b2.parquet", Some("train")),
            ("test_sft-00001-of-00002.parquet", Some("test_sft")),
            ("unsupervised-00000-of-00001.parquet", Some("unsupervised")),
            ("eval/train-00000-of-00001.parquet", Some("train")),
            ("val/data-00000-of-00001.arrow", Some("val")),
            ("c4-train.00000-of-01024.parquet", Some("train")),
            ("split=extra/day=test/0.parquet", Some("extra")),
            ("data-00000-of-00001.arrow", None),
            ("contest/latest.parquet", None),
        ] {
            assert_eq!(split_of(path.as_ref()).as_deref(), expected, "{path}");
        }
    }
}
