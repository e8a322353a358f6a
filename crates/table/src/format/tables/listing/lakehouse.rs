//! Delta, Iceberg and Hudi tables. Their folders keep the files of deleted and replaced rows, and
//! only a log says which files are current.

use std::path::Path;

use stridewise_core::error::{Result, bail};
use stridewise_store::location::Location;
use stridewise_store::walk::Listed;

use super::hive::is_partition;
use super::tree::{Tree, if_reachable};

const DELTA_LOG: &str = "_delta_log";
const HUDI_LOG: &str = ".hoodie";
const ICEBERG_LOG: &str = "metadata";
const ICEBERG_DATA: &str = "data";
/// How many of the folders of a glob's matches are searched for a log, at a request each.
const CHECKED_FOLDERS: usize = 8;

/// Refuses a folder that is such a table, holds one, or is a part of one.
pub(super) fn check_folder(folder: &Location, tree: &Tree) -> Result<()> {
    for (log, kind) in [(DELTA_LOG, "a Delta"), (HUDI_LOG, "a Hudi")] {
        if let Some(found) = tree.folders.iter().find(|path| path.ends_with(log)) {
            return refuse(kind, &folder.join(found));
        }
    }
    let is_in_log = |path: &Path| path.parent().is_some_and(|above| above.ends_with(ICEBERG_LOG));
    if let Some(log) = tree.files.iter().find(|one| is_in_log(&one.relative) && is_iceberg(one)) {
        return refuse("an Iceberg", log.file.location());
    }
    let root = above_partitions(folder);
    if root != *folder {
        check_delta(&root)?;
    }
    check_iceberg(&root)
}

/// Refuses the matches of a glob if they are the files of such a table.
pub(super) fn check_matches(files: &[Listed]) -> Result<()> {
    let mut roots = Vec::new();
    for files in files.chunk_by(|a, b| a.relative.parent() == b.relative.parent()) {
        let root = above_partitions(&files[0].file.location().parent());
        if !roots.contains(&root) && roots.len() < CHECKED_FOLDERS {
            check_delta(&root)?;
            check_iceberg(&root)?;
            roots.push(root);
        }
    }
    Ok(())
}

fn above_partitions(folder: &Location) -> Location {
    let mut root = folder.clone();
    while let Some((above, _)) = root.split_name().filter(|(_, name)| is_partition(name)) {
        root = above;
    }
    root
}

fn check_delta(root: &Location) -> Result<()> {
    let log = root.join(DELTA_LOG);
    if if_reachable(log.is_folder())? == Some(true) { refuse("a Delta", &log) } else { Ok(()) }
}

fn check_iceberg(data: &Location) -> Result<()> {
    let Some((root, _)) = data.split_name().filter(|(_, name)| name == Path::new(ICEBERG_DATA))
    else {
        return Ok(());
    };
    let files = if_reachable(root.join(ICEBERG_LOG).children())?.unwrap_or_default();
    let log = files.iter().find(|listed| is_iceberg(listed));
    log.map_or(Ok(()), |log| refuse("an Iceberg", log.file.location()))
}

fn is_iceberg(listed: &Listed) -> bool {
    let name = listed.relative.as_os_str().as_encoded_bytes();
    name.ends_with(b".metadata.json") || name.ends_with(b".metadata.json.gz")
}

fn refuse(kind: &str, log: &Location) -> Result<()> {
    bail!(
        Value,
        "{log} shows {kind} table, whose files also hold deleted and replaced rows: export it to \
         plain Parquet with its own library, or list its current files, with the option hive \
         for their partitions"
    )
}
