//! Tells the shards of a table from the other files around them.

use std::collections::HashSet;
use std::path::Path;

use super::format_by_name;
use super::hugging_face::is_cache;
use crate::format::{Format, SNIFFED_BYTES, sniff_head};
use crate::internal::{ErrorMethods, checkpoint};
use crate::store::Listed;
use crate::store::walk::begins_with;
use crate::{ErrorKind, Result};

/// How many files have their first bytes fetched at once.
const SNIFFED_AT_ONCE: usize = 256;
/// What lies beside tables. At a URL, where a look costs a request, such a name is believed.
const OTHER_EXTENSIONS: [&str; 14] = [
    "crc", "csv", "gz", "jpeg", "jpg", "json", "jsonl", "md", "npy", "png", "py", "txt", "wav",
    "yaml",
];

/// The tables among `files`. What is only named like one is kept too, so that a broken shard is
/// reported and not passed over.
pub(super) fn shards(mut files: Vec<Listed>) -> Result<Vec<Listed>> {
    let is_named_so = |listed: &&Listed| format_by_name(&listed.relative).is_some();
    let mut tables: HashSet<_> = files.iter().filter(is_named_so).map(family).collect();
    for group in files.chunks(SNIFFED_AT_ONCE) {
        let is_open = |listed: &&Listed| !tables.contains(&family(listed)) && may_be_table(listed);
        let head = |Listed { file, .. }: &Listed| {
            file.fetch(std::iter::once(0..file.size().min(SNIFFED_BYTES)))
        };
        let heads: Vec<_> = group.iter().filter(is_open).map(|one| (one, head(one))).collect();
        for (listed, head) in heads {
            checkpoint()?;
            let size = listed.file.size();
            match head.wait().and_then(|head| sniff_head(head[0].as_slice(), size)) {
                Ok(format) if Format::is_table(format) => _ = tables.insert(family(listed)),
                Err(error) if error.kind() != ErrorKind::Format && !listed.file.is_local() => {
                    return Err(error.within(listed.relative.display()));
                }
                _ => {}
            }
        }
    }
    files.retain(|listed| tables.contains(&family(listed)));
    // Whoever asks for nothing but Hugging Face's caches means them.
    if !files.iter().all(|listed| is_cache(&listed.relative)) {
        files.retain(|listed| !is_cache(&listed.relative));
    }
    Ok(files)
}

fn may_be_table(Listed { relative, file }: &Listed) -> bool {
    let extension = relative.extension().unwrap_or_default();
    file.is_local() || !OTHER_EXTENSIONS.iter().any(|other| extension.eq_ignore_ascii_case(other))
}

/// A file's name without its digits, which the shards of one table share.
fn family(listed: &Listed) -> Vec<u8> {
    let name = listed.relative.file_name().unwrap_or_default().as_encoded_bytes();
    name.iter().copied().filter(|byte| !byte.is_ascii_digit()).collect()
}

/// Hadoop and its heirs hide their own files behind an underscore.
pub(super) fn is_hidden(path: &Path) -> bool {
    begins_with(path, b"._")
}
