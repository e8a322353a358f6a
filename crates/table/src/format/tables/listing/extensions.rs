//! Tells the shards of a table from the other files around them, by their extensions.

use std::collections::HashMap;
use std::iter::once;
use std::path::Path;

use stridewise_core::error::{ErrorKind, Result, bail};
use stridewise_core::interrupt::checkpoint;
use stridewise_store::walk::{Listed, begins_with};

use super::choice::Choice;
use super::copies::is_backup_name;
use super::formats::{TableFormat, extension, format_by_name, without_codec};
use super::hugging_face::is_cache;
use super::tokens;
use crate::format::{SNIFFED_BYTES, sniff_head};

/// What lies beside tables, and is never one.
const OTHER_EXTENSIONS: [&str; 27] = [
    "bmp",
    "crc",
    "csv",
    "flac",
    "gif",
    "jpeg",
    "jpg",
    "json",
    "jsonl",
    "md",
    "mp3",
    "mp4",
    "npy",
    "npz",
    "pdf",
    "png",
    "py",
    "safetensors",
    "tar",
    "tif",
    "tiff",
    "tsv",
    "txt",
    "wav",
    "webp",
    "yaml",
    "yml",
];
/// What repositories hold without an extension.
const OTHER_NAMES: [&str; 9] = [
    "authors",
    "changelog",
    "citation",
    "copying",
    "licence",
    "license",
    "makefile",
    "notice",
    "readme",
];
/// How many files of one unknown extension, and how many in all, are checked to be no tables.
const CHECKED_OF_A_KIND: usize = 16;
const CHECKED_IN_ALL: usize = 256;

/// Hadoop and its heirs hide their own files behind an underscore, unless it begins a partition's
/// key. `lost+found` is at the top of a disk, and only root may list it.
pub(super) fn is_hidden(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default();
    let is_partition = begins_with(path, b"_") && name.as_encoded_bytes().contains(&b'=');
    begins_with(path, b"._") && !is_partition || name == "lost+found"
}

/// The shards among `files`. It fails if a table would be left out only for its name.
pub(super) fn shards_among(files: Vec<Listed>, choice: &Choice) -> Result<Vec<Listed>> {
    if choice.is_flat_tokens {
        return tokens::flat_among(files);
    }
    let wanted = choice.table_format()?;
    if wanted.is_none() && tokens::are_datasets(&files, choice)? {
        return tokens::datasets_among(files);
    }
    let names: Vec<_> = files.iter().map(|listed| listed.relative.as_path()).collect();
    let uncounted = match wanted {
        Some(wanted) => wanted.uncounted().map(|_| wanted),
        None if choice.is_only_columnar => None,
        None => TableFormat::of_folder(&names, choice.spelling)?,
    };
    let Some(format) = uncounted else { return columnar_shards_among(files, choice) };
    let is_shard = format.picker(&names);
    let is_shard =
        |listed: &Listed| is_shard(&listed.relative) && !is_backup_name(&listed.relative);
    let (shards, mut others): (Vec<_>, Vec<_>) = files.into_iter().partition(is_shard);
    if wanted.is_none() {
        others.retain(|listed| !is_other(&listed.relative) && listed.file.size() > 0);
        check_no_table(&others, choice)?;
        check_none_unreadable(&others)?;
    }
    Ok(shards)
}

/// Refuses a shard that would be left out only for its codec.
fn check_none_unreadable(others: &[Listed]) -> Result<()> {
    let is_unreadable = |path: &&Path| {
        ["br", "bz2", "lz4", "lzma", "snappy", "xz"].contains(&extension(path).as_str())
            && TableFormat::of_name(&path.with_extension("")).is_some()
    };
    match others.iter().map(|listed| listed.relative.as_path()).find(is_unreadable) {
        Some(file) => bail!(
            Format,
            "{file:?} has another codec than gzip and zstd: decompress it, or list the files to read"
        ),
        None => Ok(()),
    }
}

fn columnar_shards_among(files: Vec<Listed>, choice: &Choice) -> Result<Vec<Listed>> {
    let wanted = choice.table_format()?;
    let named =
        |listed: &Listed| format_by_name(&listed.relative).and_then(TableFormat::of_columnar);
    let has_named = files.iter().any(|listed| named(listed).is_some() && named(listed) == wanted);
    let mut shards = Vec::new();
    let mut unknown = Vec::new();
    for listed in files {
        let path = &listed.relative;
        match (named(&listed), wanted) {
            (Some(own), _) if wanted.is_none_or(|wanted| wanted == own) => shards.push(listed),
            (Some(_), _) => {}
            // Hive leaves empty files for the buckets that got no row.
            _ if is_other(path) || listed.file.size() == 0 => {}
            (None, Some(_)) if is_backup_name(path) => {}
            // Where some files have the format's extension, another one marks another kind of file.
            (None, Some(_)) if !has_named || has_no_own_extension(path) => shards.push(listed),
            (None, _) => unknown.push(listed),
        }
    }
    check_no_table(&unknown, choice)?;
    // Whoever asks for nothing but Hugging Face's caches means them.
    if !shards.iter().all(|listed| is_cache(&listed.relative)) {
        shards.retain(|listed| !is_cache(&listed.relative));
    }
    Ok(shards)
}

/// Whether a name is like `000000_0`, or like `part.parquet.gzip`, which only adds the codec.
fn has_no_own_extension(path: &Path) -> bool {
    let is_codec =
        ["br", "gz", "gzip", "lz4", "snappy", "zst", "zstd"].contains(&&*extension(path));
    path.extension().is_none() || is_codec && format_by_name(&path.with_extension("")).is_some()
}

pub(super) fn is_other(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default();
    let inner = extension(&without_codec(path));
    OTHER_EXTENSIONS.contains(&inner.as_str())
        || OTHER_NAMES.iter().any(|other| name.eq_ignore_ascii_case(other))
}

/// Looks into a few of the files that are left out. This only ever refuses: no file becomes a shard
/// by its contents.
fn check_no_table(unknown: &[Listed], choice: &Choice) -> Result<()> {
    let mut counts = HashMap::new();
    let is_sampled = |listed: &&Listed| {
        let count = counts.entry(extension(&listed.relative)).or_insert(0);
        *count += 1;
        *count <= CHECKED_OF_A_KIND
    };
    let sample: Vec<_> = unknown.iter().filter(is_sampled).take(CHECKED_IN_ALL).collect();
    let head = |one: &&Listed| one.file.fetch(once(0..one.file.size().min(SNIFFED_BYTES)));
    let heads: Vec<_> = sample.iter().map(head).collect();
    for (Listed { relative, file }, head) in sample.into_iter().zip(heads) {
        checkpoint()?;
        match head.wait().and_then(|head| sniff_head(head[0].as_slice(), file.size())) {
            Ok(format) => {
                TableFormat::of_columnar(format).map_or(Ok(()), |f| refuse(relative, f, choice))?
            }
            Err(error) if matches!(error.kind(), ErrorKind::Format | ErrorKind::Value) => {}
            Err(_) if file.is_local() => {}
            Err(error) => return Err(error.within(relative.display())),
        }
    }
    Ok(())
}

fn refuse(file: &Path, format: TableFormat, choice: &Choice) -> Result<()> {
    let name = format.name();
    if is_backup_name(file) {
        bail!(
            Value,
            "{file:?} is a backup copy of a table: move it away, or list the files to read"
        );
    }
    if choice.format.is_some() {
        bail!(
            Value,
            "{file:?} is a table, but not named like the others: give it the extension .{name}, \
             move it away, or list the files to read"
        );
    }
    bail!(
        Value,
        "{file:?} is a table, but has no table's extension: pass {} to read such files, or give \
         them the extension .{name}",
        choice.spelling.setting("format", name)
    )
}
