//! The JSON index that says which safetensors shard holds each tensor.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt;
use std::io::Write;
use std::ops::Range;
use std::path::{Component, Path};

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};
use stridewise_core::error::{Error, ErrorKind, Result, bail, error};
use stridewise_core::interrupt::checkpoint;
use stridewise_store::atomic::{AtomicFile, ParkedFile};
use stridewise_store::file::StoredFile;
use stridewise_store::location::Location;
use stridewise_store::system::is_absent;

use super::entry::{Member, positions};
use super::range::FileRange;
use super::safetensors::{self, MAX_HEADER_BYTES};
use super::save::{BundlePlan, Fill};
use super::{Contents, Metadata, format_of};
use crate::format::Format;
use crate::format::bytes::unmarked;
use crate::format::tables::if_reachable;

pub(super) const SUFFIX: &str = ".safetensors.index.json";
pub(super) const PLAIN_SUFFIX: &str = ".safetensors";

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

fn parse(json: &FileRange) -> Result<Index> {
    if json.len() > MAX_HEADER_BYTES {
        let size = json.len();
        bail!(Format, "{size} bytes of JSON, and an index may have {MAX_HEADER_BYTES} at most");
    }
    serde_json::from_slice(unmarked(json.bytes()?.as_slice())).map_err(|cause| {
        error!(Format, "JSON, but not a valid safetensors index: {cause}").caused_by(cause)
    })
}

/// Where the shards of the index in `file` should be, some of them many times over.
pub(super) fn shards_named_by(file: &StoredFile) -> Result<Vec<Location>> {
    let index = parse(&FileRange::start(file)()?)?;
    index.weight_map.iter().map(|(_, shard)| shard_location(file.location(), shard)).collect()
}

/// Opens every shard that the index at `location` names, and adds them to `files`.
pub(super) fn read(
    json: &FileRange,
    location: &Location,
    files: &mut Vec<StoredFile>,
) -> Result<Contents> {
    let index = parse(json)?;
    positions(index.weight_map.iter().map(|(name, _)| name.as_str()))?;
    // The numbers there, such as total_size, only describe the shards.
    let text = |(key, value): (String, Value)| Some((key, value.as_str()?.to_owned()));
    let mut metadata: Metadata = index.metadata.into_iter().flatten().filter_map(text).collect();

    let (mut numbers, mut shard_of_each) = (HashMap::new(), Vec::new());
    let (mut locations, mut first_mentions) = (Vec::new(), Vec::new());
    for mention @ (_, shard) in &index.weight_map {
        let number = numbers.entry(shard_location(location, shard)?).or_insert_with_key(|new| {
            locations.push(new.clone());
            first_mentions.push(mention);
            locations.len() - 1
        });
        shard_of_each.push(*number);
    }
    let mut shards = Vec::new();
    for (file, contents) in open_shards(&locations, &first_mentions)? {
        for (key, value) in contents.metadata {
            metadata.entry(key).or_insert(value);
        }
        let named = contents.members.into_iter().map(|m| (m.entry.name.clone(), m));
        shards.push(named.collect::<HashMap<String, Member>>());
        files.push(file);
    }
    let members = index.weight_map.iter().zip(shard_of_each).map(|((name, shard), number)| {
        shards[number]
            .remove(name)
            .ok_or_else(|| error!(Format, "shard {shard:?} lacks tensor {name:?}"))
    });
    Ok(Contents { members: members.collect::<Result<_>>()?, metadata })
}

fn shard_location(index: &Location, shard: &str) -> Result<Location> {
    let parts = Path::new(shard).components().filter(|part| *part != Component::CurDir);
    let inside = parts.clone().all(|part| matches!(part, Component::Normal(_)));
    if !inside || shard.contains(['\\', '\0']) {
        bail!(Format, "shard {shard:?} is not a path inside the index's folder");
    }
    Ok(index.with_file_name(parts.collect::<std::path::PathBuf>()))
}

/// Reads the shards' headers, all at once. Each comes with a tensor's name and its own, for errors.
fn open_shards(
    locations: &[Location],
    mentions: &[&(String, String)],
) -> Result<Vec<(StoredFile, Contents)>> {
    let mut started = Vec::new();
    for (file, (name, shard)) in Location::open_each(locations).zip(mentions) {
        let file = file.map_err(|error| match error.raw_os_error() {
            Some(libc::EISDIR) => error!(Format, "shard {shard:?}: not a file"),
            _ if is_absent(&error) => {
                error!(Format, "missing shard {shard:?}, which should hold tensor {name:?}")
            }
            _ => error.within(format_args!("shard {shard:?}")),
        })?;
        started.push((FileRange::start(&file), file, shard));
    }
    let mut shards = Vec::new();
    for (finish, file, shard) in started {
        checkpoint()?;
        let contents = finish().and_then(|bytes| match format_of(&bytes)? {
            Format::Safetensors => safetensors::read(&bytes),
            other => bail!(Format, "it is {other}, and only safetensors shards are read"),
        });
        shards.push((file, contents.map_err(|e| e.within(format_args!("shard {shard:?}")))?));
    }
    Ok(shards)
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

/// What an earlier checkpoint has left beside `location`, which is an index or a whole safetensors
/// file, and the `plan` does not write anew.
///
/// The shards that the replaced index names may go. Its other form, and shards that no index vouches
/// for, are refused unless the plan replaces them: loaders would read them too, or instead.
pub(super) fn stale_files(location: &Location, plan: &BundlePlan<'_>) -> Result<Vec<Location>> {
    let name = location.path().file_name().unwrap_or_default().to_string_lossy();
    let is_index = name.to_ascii_lowercase().ends_with(SUFFIX);
    let stem = &name[..name.len() - if is_index { SUFFIX.len() } else { PLAIN_SUFFIX.len() }];
    let other_suffix = if is_index { PLAIN_SUFFIX } else { SUFFIX };
    let other_form = location.with_file_name(format!("{stem}{other_suffix}"));
    let mut rivals = Vec::from_iter(if_reachable(other_form.open())?.map(|_| other_form));
    let folder = location.parent();
    // A whole file costs one request and no listing, since a loop may fill a folder with them.
    if !is_index && rivals.is_empty() || folder.local_path().is_some_and(|path| !path.is_dir()) {
        return Ok(Vec::new());
    }
    let files = folder.children().map_err(|error| error.within("its folder cannot be listed"))?;
    let index = files.iter().find(|listed| is_index && listed.file.location() == location);
    let named = match index.map(|index| shards_named_by(&index.file)).transpose() {
        Err(broken) if broken.kind() == ErrorKind::Format => None,
        named => named?,
    };
    let named: HashSet<_> = named.into_iter().flatten().collect();
    let written = plan.locations(location);
    let mut replaced = Vec::new();
    for listed in &files {
        let file = listed.file.location();
        if is_shard_name(&listed.relative.to_string_lossy(), stem) && !written.contains(file) {
            let kind = if named.contains(file) { &mut replaced } else { &mut rivals };
            kind.push(file.clone());
        }
    }
    if let Some(rival) = rivals.first().filter(|_| !plan.replaces_other_form) {
        let message = format!(
            "{rival} is of an earlier checkpoint of this name, and loaders would read it: remove \
             that checkpoint's files, or save to another folder"
        );
        return Err(Error::os(libc::EEXIST, message));
    }
    Ok([replaced, rivals].concat())
}

/// Whether `name` is like `STEM-00001-of-00002.safetensors`.
fn is_shard_name(name: &str, stem: &str) -> bool {
    let numbers = || name.strip_prefix(stem)?.strip_prefix('-')?.strip_suffix(PLAIN_SUFFIX);
    let is_number = |text: &str| text.parse::<usize>().is_ok();
    numbers()
        .and_then(|numbers| numbers.split_once("-of-"))
        .is_some_and(|(number, count)| is_number(number) && is_number(count))
}

/// Writes the index to `file` and gives the shards that are to be beside `location`.
pub(super) fn write(
    file: &mut AtomicFile,
    location: &Location,
    plan: &BundlePlan<'_>,
    fill: &mut Fill<'_>,
) -> Result<Vec<ParkedFile>> {
    let codes = safetensors::codes(plan)?;
    let (mut written, mut lines) = (Vec::new(), Vec::new());
    for (name, range) in shards(location.path(), plan) {
        let line = |entry: &super::Entry| format!("\n    {}: {}", json!(entry.name), json!(name));
        lines.extend(plan.entries[range.clone()].iter().map(line));
        let mut shard = location.with_file_name(&name).create()?;
        safetensors::write(&mut shard, plan, &codes, range, fill)?;
        written.push(shard.park()?);
    }
    let mut metadata = json!(plan.metadata);
    metadata["total_size"] = plan.entries.iter().map(|entry| entry.nbytes).sum::<usize>().into();
    let weights = lines.join(",");
    writeln!(file, "{{\n  \"metadata\": {metadata},\n  \"weight_map\": {{{weights}\n  }}\n}}")?;
    Ok(written)
}
