//! Which split and configuration a file belongs to, by the conventions of the Hugging Face hub.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use stridewise_core::error::{Result, bail};
use stridewise_store::file::StoredFile;
use stridewise_store::location::Location;
use stridewise_store::walk::Listed;

use super::choice::{Choice, some_of};
use super::numbered::Numbered;
use super::split_words::SplitWord;
use super::{hive, refuse_mixing};

/// What programs call their shards when those are of no split.
const PLAIN_PREFIXES: [&str; 3] = ["data", "part", "shard"];

/// A file of a table, with the split that its path shows.
pub(super) struct Shard {
    pub file: StoredFile,
    /// Its path below the source.
    pub relative: PathBuf,
    pub split: Option<String>,
    /// Whether the source's own name is a split's, so that its subfolders are no configurations.
    is_below_split: bool,
}

impl Shard {
    /// A file in or below `folder`.
    pub fn below(folder: &Location, Listed { relative, file }: Listed) -> Self {
        let own = own_split(folder.path());
        let is_below_split = own.is_some();
        Self { split: split_of(&relative).or(own), file, relative, is_below_split }
    }

    /// A file whose split is known, or does not matter.
    pub fn of_split(Listed { relative, file }: Listed, split: Option<String>) -> Self {
        Self { file, relative, split, is_below_split: false }
    }

    /// A file that the user named.
    pub fn named_alone(file: StoredFile) -> Self {
        let relative = file.location().path().file_name().unwrap_or_default().into();
        Self::below(&file.location().parent(), Listed { relative, file })
    }

    fn folders(&self) -> impl Iterator<Item = &Path> {
        self.relative.parent().into_iter().flatten().map(Path::new)
    }

    /// Whether a folder or the start of the file's name is `name`, which is no usual split's.
    fn is_named(&self, name: &str) -> bool {
        let file_name = self.relative.file_name().unwrap_or_default().to_string_lossy();
        let rest = file_name.to_lowercase().strip_prefix(&name.to_lowercase()).map(String::from);
        rest.is_some_and(|rest| rest.starts_with(['-', '.']))
            || self.folders().any(|folder| folder.as_os_str().eq_ignore_ascii_case(name))
    }

    /// Its folders above the split's own, which tell one configuration from another.
    fn config(&self, split: Option<&str>) -> PathBuf {
        let is_above_split = |folder: &&Path| {
            let name = folder.to_string_lossy();
            let is_split = !hive::is_partition(folder) && SplitWord::find(&name).is_some();
            let is_wanted = split.is_some_and(|split| name.eq_ignore_ascii_case(split));
            !(self.is_below_split || is_split || is_wanted || partition_split(&name).is_some())
        };
        self.folders().take_while(is_above_split).filter(|name| !hive::is_partition(name)).collect()
    }
}

/// The split that the path of a file shows, in lower case. The surest signs come first.
pub(crate) fn split_of(path: &Path) -> Option<String> {
    if let Some(value) = partition_of(path) {
        return Some(value);
    }
    let word_in = |name: &str| SplitWord::find(name).map(|found| found.word);
    let name = path.file_name()?.to_string_lossy().to_lowercase();
    let is_word = |prefix: &&str| prefix.chars().all(|c| c.is_alphanumeric() || "_.".contains(c));
    let prefix = before_shard_number(&name).filter(is_word);
    let prefix = prefix.filter(|prefix| !prefix.is_empty() && !PLAIN_PREFIXES.contains(prefix));
    let mut folders = path.parent()?.iter().rev().filter(|name| !hive::is_partition(name.as_ref()));
    let of_folder = folders.find_map(|folder| word_in(&folder.to_string_lossy()));
    let stem = name.rsplit_once('.').map_or(&*name, |(stem, _)| stem);
    let with_word = prefix.filter(|prefix| word_in(prefix).is_some());
    with_word.or(of_folder).or(prefix).or(word_in(stem)).map(str::to_owned)
}

/// The value of the last folder such as `split=train` above a file.
fn partition_of(file: &Path) -> Option<String> {
    file.parent()?.iter().rev().find_map(|folder| partition_split(&folder.to_string_lossy()))
}

/// The split that a partition names: any under the key `split`, or a usual one under a key such as
/// `set` or `data_split`.
fn partition_split(folder: &str) -> Option<String> {
    let (key, value) = hive::pair(folder.as_ref())?;
    let key = key.to_lowercase();
    let is_alike = key.contains("split") || ["set", "subset", "dataset"].contains(&key.as_str());
    let is_usual = SplitWord::find(&value).is_some_and(|found| found.is_bare());
    (key == "split" || is_alike && is_usual).then(|| value.to_lowercase())
}

/// The split of a folder that the user named. Only a bare keyword counts: `test_run` may hold any.
fn own_split(folder: &Path) -> Option<String> {
    let name = folder.file_name()?.to_str()?;
    let bare = SplitWord::find(name).filter(SplitWord::is_bare);
    partition_split(name).or(bare.map(|found| found.word.to_owned()))
}

/// What comes before `-00000-of-00000` in a name.
pub(super) fn before_shard_number(name: &str) -> Option<&str> {
    Numbered::parse(name).filter(|found| found.digits.len() == 5)?.prefix.strip_suffix('-')
}

/// The splits that the shards belong to.
fn names<'a>(shards: impl Iterator<Item = &'a Shard>) -> Vec<String> {
    let names: BTreeSet<_> = shards.filter_map(|shard| shard.split.as_ref()).collect();
    names.into_iter().cloned().collect()
}

fn is_training(name: &str) -> bool {
    SplitWord::find(name).is_some_and(|found| found.is_training())
}

/// The one of `names` that is `wanted`, in any case, or else the only one that means the same.
pub(super) fn resolve<'a>(names: &'a [String], wanted: &str) -> Result<&'a String> {
    let meaning = SplitWord::find(wanted).filter(SplitWord::is_bare).map(|found| found.meaning);
    let is_alike =
        |name: &&String| SplitWord::find(name).is_some_and(|f| Some(f.meaning) == meaning);
    let alike: Vec<_> = names.iter().filter(is_alike).collect();
    let in_any_case = || names.iter().find(|name| name.to_lowercase() == wanted.to_lowercase());
    match (names.iter().find(|name| *name == wanted).or_else(in_any_case), alike.as_slice()) {
        (Some(name), _) | (None, &[name]) => Ok(name),
        _ if names.is_empty() => bail!(Value, "no split {wanted:?}: no file is named for a split"),
        _ => bail!(Value, "no split {wanted:?} among {}", some_of(names)),
    }
}

type ShardFilter<'a> = Box<dyn Fn(&Shard) -> bool + 'a>;

/// Tells the shards of the split `wanted` from the others among `shards`.
pub(super) fn picker<'a>(shards: &[&Shard], wanted: &'a str) -> Result<ShardFilter<'a>> {
    let names = names(shards.iter().copied());
    let has_unnamed = shards.iter().any(|shard| shard.split.is_none());
    let is_usual = |name: &String| SplitWord::find(name).is_some();
    let is_held_out = |name: &String| is_usual(name) && !is_training(name);
    let wants_training = SplitWord::find(wanted).is_some_and(|f| f.is_bare() && f.is_training());
    Ok(match resolve(&names, wanted) {
        Ok(name) => {
            let name = name.clone();
            Box::new(move |shard| shard.split.as_ref() == Some(&name))
        }
        Err(_) if shards.iter().any(|shard| shard.is_named(wanted)) => {
            Box::new(move |shard| shard.is_named(wanted))
        }
        // As on the hub, files that show no split at all are for training.
        Err(_) if wants_training && has_unnamed && names.iter().all(is_held_out) => {
            Box::new(|shard| shard.split.is_none())
        }
        // `corpus-00000-of-00002` alone is the name of the dataset, and not of a split.
        Err(_) if wants_training && !has_unnamed && names.len() == 1 && !is_usual(&names[0]) => {
            Box::new(|_| true)
        }
        Err(error) => return Err(error),
    })
}

/// Keeps the shards that are in a folder named `config`.
pub(super) fn keep_config(shards: &mut Vec<Shard>, config: &str) -> Result<()> {
    let is_named = |shard: &Shard| shard.folders().any(|folder| folder == Path::new(config));
    shards.retain(|shard| is_named(shard) || shard.relative.starts_with(config));
    if shards.is_empty() {
        bail!(Value, "no config {config:?}: no README.md names it, and no subfolder has that name");
    }
    Ok(())
}

/// Refuses several splits.
pub(super) fn check_one(names: &[String], choice: &Choice) -> Result<()> {
    if names.len() < 2 {
        return Ok(());
    }
    refuse_splits(&format!("the files are of the splits {}", some_of(names)), choice)
}

fn refuse_splits(found: &str, choice: &Choice) -> Result<()> {
    let option = choice.spelling.option("split");
    refuse_mixing(found, &format!("pick one with {option} or a glob, or list the files"), choice)
}

/// Refuses shards of several splits or configurations. Where the choice allows that, it says whether
/// there are several.
pub(super) fn check_unmixed(shards: &[Shard], choice: &Choice) -> Result<bool> {
    let names = names(shards.iter());
    // Whoever asks for the partitions' columns can tell the rows of the splits apart.
    let is_column = |shard: &Shard| partition_of(&shard.relative).is_some();
    if choice.split.is_none() && !(choice.hive == Some(true) && shards.iter().all(is_column)) {
        if names.len() > 1 {
            return check_one(&names, choice).map(|()| true);
        }
        let unnamed = shards.iter().find(|shard| shard.split.is_none());
        if let Some((name, unnamed)) = names.first().filter(|name| !is_training(name)).zip(unnamed)
        {
            let found = format!("{:?} is of another split than {name:?}", unnamed.relative);
            return refuse_splits(&found, choice).map(|()| true);
        }
    }
    let split = choice.split.as_deref();
    // Subfolders are configurations only if they hold splits. Otherwise they just spread the shards.
    let has_usual = names.iter().any(|name| SplitWord::find(name).is_some());
    if !has_usual && !split.is_some_and(|split| shards.iter().all(|s| s.is_named(split))) {
        return Ok(false);
    }
    let configs: BTreeSet<_> = shards.iter().map(|shard| shard.config(split)).collect();
    if configs.len() < 2 {
        return Ok(false);
    }
    let shown = |folder: PathBuf| if folder.as_os_str().is_empty() { ".".into() } else { folder };
    let configs: Vec<_> = configs.into_iter().map(shown).collect();
    let found = format!("the folders {} are several configurations or splits", some_of(&configs));
    let [config, split] = ["config", "split"].map(|name| choice.spelling.option(name));
    let remedy = format!("pick one with {config} and {split} or a glob, or list them");
    refuse_mixing(&found, &remedy, choice).map(|()| true)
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
            ("TEST/0.parquet", Some("test")),
            ("data-00000-of-00001.arrow", None),
            ("contest/latest.parquet", None),
        ] {
            assert_eq!(split_of(path.as_ref()).as_deref(), expected, "{path}");
        }
    }
}
