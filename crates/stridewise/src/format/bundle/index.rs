//! The JSON index that says which safetensors shard holds each tensor.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::io::Write;
use std::ops::Range;
use std::path::{Component, Path, PathBuf};

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

use super::entry::{Member, positions};
use super::safetensors::{self, MAX_HEADER_BYTES};
use super::save::{BundlePlan, Fill};
use super::{Contents, Metadata};
use crate::format::{Format, sniff};
use crate::internal::{ErrorMethods, checkpoint};
use crate::store::{AtomicFile, map};
use crate::{Result, bail, error};

pub(super) const SUFFIX: &str = ".safetensors.index.json";

/// The file to open in a checkpoint's folder: its one index, or else its one safetensors file.
pub(super) fn checkpoint_in(folder: &Path) -> Option<PathBuf> {
    let names = folder.read_dir().ok()?.flatten().filter_map(|e| e.file_name().into_string().ok());
    let names: Vec<_> = names.filter(|name| !name.starts_with('.')).collect();
    [SUFFIX, ".safetensors"].iter().find_map(|suffix| {
        let mut matches = names.iter().filter(|name| name.ends_with(suffix));
        matches.next().filter(|_| matches.next().is_none()).map(|name| folder.join(name))
    })
}

#[derive(Deserialize)]
struct Index {
    metadata: Option<BTreeMap<String, Value>>,
    #[serde(deserialize_with = "pairs")]
    weight_map: Vec<(String, String)>,
}

/// An object in its own order and with any repeated key, both of which a map would lose.
fn pairs<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<(String, String)>, D::Error> {
    struct Pairs;
    impl<'de> Visitor<'de> for Pairs {
        type Value = Vec<(String, String)>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("an object of tensor names and file names")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
            std::iter::from_fn(|| map.next_entry().transpose()).collect()
        }
    }
    deserializer.deserialize_map(Pairs)
}

/// Opens every shard that the index at `path` names, and adds them to `files`.
pub(super) fn read(json: &[u8], path: &Path, files: &mut Vec<PathBuf>) -> Result<Contents> {
    if json.len() > MAX_HEADER_BYTES {
        let size = json.len();
        bail!(Format, "{size} bytes of JSON, and an index may have {MAX_HEADER_BYTES} at most");
    }
    let index: Index =
        serde_json::from_slice(json.strip_prefix(b"\xef\xbb\xbf").unwrap_or(json))
            .map_err(|cause| error!(Format, "JSON, but not a valid safetensors index: {cause}"))?;
    positions(index.weight_map.iter().map(|(name, _)| name.as_str()))?;
    // The numbers there, such as total_size, only describe the shards.
    let text = |(key, value): (String, Value)| Some((key, value.as_str()?.to_owned()));
    let mut metadata: Metadata = index.metadata.into_iter().flatten().filter_map(text).collect();
    let mut shards: HashMap<PathBuf, HashMap<String, Member>> = HashMap::new();
    let mut members = Vec::new();
    for (name, shard) in &index.weight_map {
        let file = shard_path(path, shard)?;
        if !shards.contains_key(&file) {
            checkpoint()?;
            if !file.exists() {
                bail!(Format, "missing shard {shard:?}, which should hold tensor {name:?}");
            }
            let contents = open(&file).map_err(|e| e.within(format_args!("shard {shard:?}")))?;
            for (key, value) in contents.metadata {
                metadata.entry(key).or_insert(value);
            }
            let named = contents.members.into_iter().map(|m| (m.entry.name.clone(), m));
            shards.insert(file.clone(), named.collect());
            files.push(file.clone());
        }
        let member = shards.get_mut(&file).and_then(|members| members.remove(name));
        members
            .push(member.ok_or_else(|| error!(Format, "shard {shard:?} lacks tensor {name:?}"))?);
    }
    Ok(Contents { members, metadata })
}

fn shard_path(index: &Path, shard: &str) -> Result<PathBuf> {
    let mut parts = Path::new(shard).components().filter(|part| *part != Component::CurDir);
    let inside = parts.all(|part| matches!(part, Component::Normal(_)));
    if !inside || shard.contains(['\\', '\0']) {
        bail!(Format, "shard {shard:?} is not a path inside the index's folder");
    }
    Ok(index.with_file_name(shard))
}

fn open(shard: &Path) -> Result<Contents> {
    if !shard.is_file() {
        bail!(Format, "not a file");
    }
    let bytes = map(shard)?;
    match sniff(bytes.as_slice())? {
        Format::Safetensors => safetensors::read(bytes),
        other => bail!(Format, "it is {other}, and only safetensors shards are read"),
    }
}

/// The file name and the entries of each shard of the index at `path`. No tensor is split.
pub(super) fn shards(path: &Path, plan: &BundlePlan<'_>) -> Vec<(String, Range<usize>)> {
    let mut ranges: Vec<Range<usize>> = Vec::new();
    let mut filled = 0_usize;
    for (index, entry) in plan.entries.iter().enumerate() {
        filled = filled.saturating_add(entry.nbytes);
        match ranges.last_mut() {
            Some(range) if filled <= plan.shard_bytes => range.end += 1,
            _ => {
                ranges.push(index..index + 1);
                filled = entry.nbytes;
            }
        }
    }
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let (stem, count) = (&name[..name.len() - SUFFIX.len()], ranges.len());
    let name = |number| format!("{stem}-{number:05}-of-{count:05}.safetensors");
    (1..).map(name).zip(ranges).collect()
}

/// Writes the index to `file`, and the shards beside `path` once all of them are whole.
pub(super) fn write(
    file: &mut AtomicFile,
    path: &Path,
    plan: &BundlePlan<'_>,
    fill: &mut Fill<'_>,
) -> Result<()> {
    let codes = safetensors::codes(plan)?;
    let (mut written, mut lines) = (Vec::new(), Vec::new());
    for (name, range) in shards(path, plan) {
        let line = |entry: &super::Entry| format!("\n    {}: {}", json!(entry.name), json!(name));
        lines.extend(plan.entries[range.clone()].iter().map(line));
        let mut shard = AtomicFile::create(&path.with_file_name(&name))?;
        safetensors::write(&mut shard, plan, &codes, range, fill)?;
        shard.flush()?;
        written.push(shard);
    }
    let mut metadata = json!(plan.metadata);
    metadata["total_size"] = plan.entries.iter().map(|entry| entry.nbytes).sum::<usize>().into();
    let weights = lines.join(",");
    writeln!(file, "{{\n  \"metadata\": {metadata},\n  \"weight_map\": {{{weights}\n  }}\n}}")?;
    file.flush()?;
    // Stopping between two renames would leave a mix of old and new shards.
    checkpoint()?;
    crate::internal::interruptible(
        || false,
        || written.into_iter().try_for_each(AtomicFile::commit),
    )
}
