//! The files that are in a folder before shards are written to it.
//!
//! A folder is read as one table. So the shards replace those of an earlier run, and are refused
//! where any other file would be taken for more of their rows.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use stridewise_core::error::{Error, Result};
use stridewise_store::location::Location;
use stridewise_store::storage::Storage;
use stridewise_store::walk::Listed;

use super::pattern::Pattern;
use crate::format::tables::TableReader;
use crate::format::tables::listing::{format_by_name, if_reachable, is_table_name, split_of};

/// What a folder holds, from the point of view of one pattern of names.
#[derive(Default)]
pub(super) struct Earlier {
    /// The shards of an earlier run: named by the pattern, and numbered from 0 without a gap.
    pub shards: Vec<Location>,
    /// One file for each other table that is read along with the shards.
    others: Vec<Location>,
}

impl Earlier {
    /// Looks into the folder of `location`, whose name is `pattern`.
    pub fn find(location: &Location, pattern: &Pattern) -> Result<Self> {
        let own_name = pattern.name(0);
        let own_split = split_of(Path::new(&own_name));
        let mut numbered = BTreeMap::new();
        let mut others = BTreeMap::new();
        for Listed { relative, file } in tables_beside(location)? {
            let name = relative.to_string_lossy();
            let file = file.location().clone();
            if let Some(number) = pattern.number_in(&name) {
                numbered.insert(number, file);
            } else if pattern.resembles(&name) {
                return Err(in_the_way(&file));
            } else if without_digits(&name) == without_digits(&own_name) {
                // Writers that share a folder differ in a number, as rank0-* and rank1-* do.
            } else if split_of(&relative) == own_split {
                // A reader never joins different splits in silence.
                others.entry(without_digits(&name)).or_insert(file);
            }
        }
        if let Some(((_, stray), _)) = numbered.iter().zip(0..).find(|&((&found, _), n)| found != n)
        {
            return Err(in_the_way(stray));
        }
        Ok(Self {
            shards: numbered.into_values().collect(),
            others: others.into_values().collect(),
        })
    }

    /// Fails if another table has the shards' `columns`. One with other columns is never joined to
    /// them: a reader of both raises.
    pub fn check_columns(&self, columns: &[&str], storage: &Storage) -> Result<()> {
        let columns = BTreeSet::from_iter(columns.iter().copied());
        for other in &self.others {
            // A file that cannot be opened makes a reader of the folder fail, so it adds no rows unseen.
            let reader = TableReader::new([other.given()]).storage(storage.clone());
            let Some(table) = if_reachable(reader.shards())? else { continue };
            if BTreeSet::from_iter(table.schema().column_names()) == columns {
                return Err(in_the_way(other));
            }
        }
        Ok(())
    }
}

/// Fails if the table at `location` is there already as shards.
///
/// Listing a folder for each file would slow a loop that fills it. Such a loop's names have digits,
/// so for those, and at a URL, only the name that the manual gives a first shard is looked for.
pub(super) fn check_not_sharded(location: &Location) -> Result<()> {
    let path = location.path();
    let (Some(stem), Some(extension)) = (path.file_stem(), path.extension()) else { return Ok(()) };
    let stem_text = stem.to_string_lossy();
    if let Some(folder) = location.local_path().and_then(Path::parent)
        && without_digits(&stem_text) == stem_text
    {
        let mut names =
            fs::read_dir(folder).into_iter().flatten().flatten().map(|it| it.file_name());
        let shard = names.find(|name| is_first_shard(Path::new(name), &stem_text));
        return shard.map_or(Ok(()), |name| Err(in_the_way(&location.with_file_name(name))));
    }
    let first =
        location.with_file_name(format!("{}-00000.{}", stem.display(), extension.display()));
    if_reachable(first.open())?.map_or(Ok(()), |_| Err(in_the_way(&first)))
}

/// Whether `name` is like `STEM-000.arrow` or `STEM-00000-of-00004.parquet`.
fn is_first_shard(name: &Path, stem: &str) -> bool {
    let own = name.file_stem().unwrap_or_default().to_string_lossy();
    let Some(number) = own.strip_prefix(stem).and_then(|rest| rest.strip_prefix(['-', '_'])) else {
        return false;
    };
    let number = number.split_once("-of-").map_or(number, |(number, _)| number);
    is_table_name(name) && number.len() > 1 && number.bytes().all(|digit| digit == b'0')
}

/// The tables directly in the folder of `location`.
fn tables_beside(location: &Location) -> Result<Vec<Listed>> {
    let folder = location.parent();
    let mut files = match folder.local_path() {
        Some(path) if !path.exists() => Vec::new(),
        _ => folder.children().map_err(|error| error.within("its folder cannot be listed"))?,
    };
    // Shards with a hidden name have earlier ones too.
    files.retain(|file| format_by_name(&file.relative).is_some());
    let is_shown = is_table_name(location.path());
    files.retain(|file| is_table_name(&file.relative) == is_shown);
    Ok(files)
}

fn without_digits(name: &str) -> String {
    name.replace(|letter: char| letter.is_ascii_digit(), "")
}

fn in_the_way(file: &Location) -> Error {
    let remedy = "remove it and any other shards of its table, or write to another folder";
    Error::os(libc::EEXIST, format!("{file} would be read along with the new rows: {remedy}"))
}
