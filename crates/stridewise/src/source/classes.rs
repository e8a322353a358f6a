//! The classes of a folder of files, and whether their numbers can be trusted as labels.

use std::collections::{BTreeSet, HashSet};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use stridewise_core::error::{Result, bail};
use stridewise_store::location::Location;
use stridewise_store::walk::Listed;
use stridewise_table::format::tables::listing::subfolders;
use stridewise_table::format::tables::{Spelling, SplitWord, if_reachable, some_of, spelled};

use super::files::LABEL;
use super::lazy::LazyTable;
use super::origin::Origin;

/// How far above the class folders a split's folder is looked for, as in `val/images/cat`.
const SPLIT_LEVELS: usize = 2;

/// The classes of files that are all in subfolders. Pickles hold it.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Classes {
    /// The name of each number.
    pub names: Vec<String>,
    /// Why the numbers would be wrong as labels, if they would.
    pub fault: Option<String>,
}

impl Classes {
    /// Every subfolder of `base`, whether or not it holds any of the files, which are in `used`.
    pub fn of_folder(base: &Location, used: &BTreeSet<&OsStr>, spelling: Spelling) -> Result<Self> {
        let mut folders = class_folders(base)?;
        folders.extend(used.iter().map(PathBuf::from));
        let names = sorted(folders);
        let fault = match split_fault(&names, spelling) {
            Some(fault) => Some(fault),
            None => sibling_fault(base, &names, spelling)?,
        };
        Ok(Self { names, fault })
    }

    /// As [`of_folder`](Self::of_folder), for a folder that the user did not name, and so may have no
    /// right to list.
    pub fn of_folder_if_listable(
        base: &Location,
        used: &BTreeSet<&OsStr>,
        spelling: Spelling,
    ) -> Result<Self> {
        let classes = if_reachable(Self::of_folder(base, used, spelling))?;
        Ok(classes.unwrap_or_else(|| Self::unknown(&format!("{base} cannot be listed"))))
    }

    /// For the files of several sources, whose classes cannot be told for this `reason`.
    pub fn unknown(reason: &str) -> Self {
        let fault = format!(
            "{reason}: list the top folders in classes= if they are the classes, or open each \
             source alone, with the same classes=, and put them in a Mix"
        );
        Self { names: Vec::new(), fault: Some(fault) }
    }

    pub fn is_unknown(&self) -> bool {
        self.names.is_empty() && self.fault.is_some()
    }

    /// The user's numbering.
    pub fn given(names: Vec<String>, used: &BTreeSet<&OsStr>, spelling: Spelling) -> Self {
        let known: HashSet<_> = names.iter().collect();
        let mut folders = used.iter().map(|folder| spelled(folder.as_encoded_bytes()));
        let fault = folders.find(|folder| !known.contains(folder)).map(|folder| {
            format!(
                "the folder {folder:?} is not among the classes: add it to {}, or leave its files \
                 out with a glob",
                spelling.option("classes")
            )
        });
        Self { names, fault }
    }
}

impl LazyTable {
    /// Its [`classes`](Self::classes), if its `columns` may hold their numbers. A function may have
    /// put those in any column.
    pub(crate) fn used_classes(&self, columns: &[String]) -> Option<&[String]> {
        let is_stored = self.stored().column_names().contains(&LABEL);
        let is_used = self.is_mapped() || columns.iter().any(|name| name == LABEL);
        self.classes().filter(|_| is_stored && is_used)
    }

    /// The classes that have any of its files, sorted.
    pub(crate) fn listed_classes(&self) -> Option<Vec<String>> {
        let Origin::Files(files) = &self.origin else { return None };
        files.listed_classes()
    }
}

/// The names that the user gave, as text.
pub(super) fn distinct_names(names: &[OsString], spelling: Spelling) -> Result<Vec<String>> {
    let names: Vec<_> = names.iter().map(|name| spelled(name.as_encoded_bytes())).collect();
    let mut seen = HashSet::new();
    if let Some(name) = names.iter().find(|&name| !seen.insert(name)) {
        bail!(Value, "{} has {name:?} twice", spelling.option("classes"));
    }
    Ok(names)
}

/// Whether a folder is some program's own, as `.ipynb_checkpoints` and `__MACOSX` are.
pub(super) fn is_special(folder: &OsStr) -> bool {
    let name = folder.as_encoded_bytes();
    name.starts_with(b".") || name.starts_with(b"__") || name == b"lost+found"
}

fn class_folders(folder: &Location) -> Result<BTreeSet<PathBuf>> {
    let mut folders = subfolders(folder)?;
    folders.retain(|name| !is_special(name.as_os_str()));
    Ok(folders)
}

/// In torchvision's order: by code point, with U+DC00 added to a byte that is not UTF-8.
fn sorted(folders: BTreeSet<PathBuf>) -> Vec<String> {
    let mut names: Vec<_> =
        folders.iter().map(|name| name.as_os_str().as_encoded_bytes()).collect();
    names.sort_by_cached_key(|name| {
        let mut points = Vec::new();
        for chunk in name.utf8_chunks() {
            points.extend(chunk.valid().chars().map(u32::from));
            points.extend(chunk.invalid().iter().map(|&byte| 0xdc00 + u32::from(byte)));
        }
        points
    });
    names.into_iter().map(spelled).collect()
}

/// A `train` among other classes is a vehicle. Alone, or beside a `test`, it is a split.
fn split_fault(names: &[String], spelling: Spelling) -> Option<String> {
    let words: Vec<_> = names.iter().filter_map(|name| SplitWord::find(name)).collect();
    let has_sibling = |word: &SplitWord| words.iter().any(|other| word.is_sibling_of(other));
    let is_alone = names.len() == 1 && words.iter().any(SplitWord::is_bare);
    (is_alone || words.iter().any(has_sibling)).then(|| {
        let remedy = match spelling {
            Spelling::Keywords => "open one of them",
            Spelling::Flags => "pick one with --split",
        };
        format!(
            "the folders {} are splits, and not classes: {remedy}, or if they are classes, list \
             them in {}",
            some_of(names),
            spelling.option("classes")
        )
    })
}

/// Compares the classes with those of the other splits of the same dataset.
fn sibling_fault(base: &Location, names: &[String], spelling: Spelling) -> Result<Option<String>> {
    let ours: BTreeSet<_> = names.iter().collect();
    for sibling in siblings(base)? {
        let theirs = sorted(if_reachable(class_folders(&sibling))?.unwrap_or_default());
        let theirs: BTreeSet<_> = theirs.iter().collect();
        if theirs != ours && !theirs.is_disjoint(&ours) {
            let odd: Vec<_> = ours.symmetric_difference(&theirs).collect();
            return Ok(Some(format!(
                "{base} and {sibling} would number their classes differently, since only one of \
                 them has {}: give both the same list in {}",
                some_of(&odd),
                spelling.option("classes")
            )));
        }
    }
    Ok(None)
}

/// The places that are to the other splits what `base` is to its own.
fn siblings(base: &Location) -> Result<Vec<Location>> {
    let mut found = Vec::new();
    let mut folder = base.clone();
    let mut below: Option<PathBuf> = None;
    for _ in 0..SPLIT_LEVELS {
        let Some((above, name)) = folder.split_name() else { break };
        if let Some(own) = split_word(&name) {
            for other in if_reachable(subfolders(&above))?.unwrap_or_default() {
                if split_word(&other).is_some_and(|word| word.is_sibling_of(&own)) {
                    // Archives often repeat the name, as in `seg_train/seg_train`.
                    let inner =
                        below.as_ref().map(|inner| if *inner == name { &other } else { inner });
                    let sibling = above.join(&other);
                    found.push(inner.map_or(sibling.clone(), |inner| sibling.join(inner)));
                }
            }
        }
        below = Some(name);
        folder = above;
    }
    Ok(found)
}

/// The split in a folder's name, which may be a partition's, as `split=train` is.
fn split_word(name: &Path) -> Option<SplitWord> {
    SplitWord::find(&name.to_string_lossy().replace('=', "_"))
}

/// Refuses files of which most are named for a split, some for training and some not. A few such
/// names, as `train_station.jpg` and `test_tube.jpg`, mean nothing.
pub(super) fn check_one_split(files: &[Listed]) -> Result<()> {
    let mut training = None;
    let mut held_out = None;
    let mut unnamed = 0;
    for Listed { relative, .. } in files {
        match SplitWord::find(&relative.file_stem().unwrap_or_default().to_string_lossy()) {
            Some(word) if word.is_training() => training = training.or(Some(relative)),
            Some(_) => held_out = held_out.or(Some(relative)),
            None => unnamed += 1,
        }
        if 2 * unnamed >= files.len() {
            return Ok(());
        }
    }
    match training.zip(held_out) {
        // Files in a folder for each split still show that in their paths, and get no label.
        Some((one, other)) if one.parent() == other.parent() => bail!(
            Value,
            "{one:?} and {other:?} are of different splits: pick one split's files with a glob, \
             such as \"*train*\""
        ),
        _ => Ok(()),
    }
}
