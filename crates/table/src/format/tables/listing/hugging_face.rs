//! The folders that Hugging Face's `datasets` writes, which say what their files are.

use std::collections::BTreeMap;
use std::path::{Component, Path};

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use stridewise_core::error::{Result, bail, error};
use stridewise_store::location::Location;
use stridewise_store::walk::Listed;

use super::splits::{self, Shard, before_shard_number};
use super::{Choice, Origin, Source, by_names};
use crate::format::bytes::unmarked;

/// The hexadecimal digits of a fingerprint, by which `map` and `filter` name their results.
const FINGERPRINT_DIGITS: usize = 16;

/// The `state.json` of `Dataset.save_to_disk`.
#[derive(Deserialize)]
struct SavedDataset {
    #[serde(rename = "_data_files")]
    files: Vec<SavedFile>,
    #[serde(rename = "_split")]
    split: Option<String>,
}

#[derive(Deserialize)]
struct SavedFile {
    filename: String,
}

/// The `dataset_dict.json` of `DatasetDict.save_to_disk`.
#[derive(Deserialize)]
struct SavedSplits {
    splits: Vec<String>,
}

/// The `dataset_info.json` that `load_dataset` leaves in its cache.
#[derive(Deserialize)]
struct CacheInfo {
    builder_name: String,
    dataset_name: Option<String>,
    splits: BTreeMap<String, IgnoredAny>,
}

/// The shards that the JSON among a folder's `files` names, if any does.
pub(super) fn described(
    folder: &Location,
    files: &[Listed],
    choice: &Choice,
) -> Result<Option<Source>> {
    if let Some(SavedSplits { splits }) = parsed(files, "dataset_dict.json")? {
        let shards = of_splits(folder, &splits, choice)?;
        return Ok(Some(Source { shards, origin: Origin::Index }));
    }
    // These may be of another split than the one that is asked for, so they are picked from.
    if let Some(shards) = saved(folder, files)? {
        return Ok(Some(Source { shards, origin: Origin::Saved }));
    }
    let cached = parsed(files, "dataset_info.json")?.map(|info| cached(&info, files));
    let cached = cached.filter(|shards| !shards.is_empty());
    Ok(cached.map(|shards| Source { shards, origin: Origin::Folder }))
}

fn of_splits(folder: &Location, names: &[String], choice: &Choice) -> Result<Vec<Shard>> {
    let chosen = match &choice.split {
        Some(wanted) => std::slice::from_ref(splits::resolve(names, wanted)?),
        None => splits::check_one(names, choice).map(|()| names)?,
    };
    let mut shards = Vec::new();
    for split in chosen {
        let folder = inside(folder, split)?;
        let own = match saved(&folder, &folder.children()?)? {
            Some(own) => own,
            None => by_names(&folder, None, choice)?.shards,
        };
        if own.is_empty() {
            bail!(Format, "no Arrow or Parquet file is in the folder of split {split:?}");
        }
        shards.extend(own);
    }
    Ok(shards)
}

/// A saved dataset lists its files, and may have caches of other rows beside them.
fn saved(folder: &Location, files: &[Listed]) -> Result<Option<Vec<Shard>>> {
    let Some(state) = parsed::<SavedDataset>(files, "state.json")? else { return Ok(None) };
    if state.files.is_empty() {
        bail!(Format, "its state.json lists no Arrow or Parquet file");
    }
    let present: BTreeMap<_, _> = files.iter().map(|one| (one.relative.as_path(), one)).collect();
    let mut shards = Vec::new();
    for SavedFile { filename } in &state.files {
        let location = inside(folder, filename)?;
        let file = match present.get(Path::new(filename)) {
            Some(listed) => listed.file.clone(),
            None => location.open().map_err(|error| error.within(filename))?,
        };
        let mut shard = Shard::below(folder, Listed { relative: filename.into(), file });
        shard.split = shard.split.or_else(|| state.split.clone());
        shards.push(shard);
    }
    Ok(Some(shards))
}

/// The files named `DATASET-SPLIT.arrow`, or that with a shard's number. The rest are caches.
fn cached(info: &CacheInfo, files: &[Listed]) -> Vec<Shard> {
    let shard = |Listed { relative, file }: &Listed| {
        let stem = relative.to_str()?.strip_suffix(".arrow").or_else(|| {
            // `download_and_prepare` can also be told to write Parquet.
            relative.to_str()?.strip_suffix(".parquet")
        })?;
        let stem = before_shard_number(stem).unwrap_or(stem);
        let (dataset, split) = stem.rsplit_once('-')?;
        let is_ours = info.dataset_name.as_deref() == Some(dataset) || info.builder_name == dataset;
        let listed = Listed { relative: relative.clone(), file: file.clone() };
        let is_shard = is_ours && info.splits.contains_key(split);
        is_shard.then(|| Shard::of_split(listed, Some(split.to_owned())))
    };
    files.iter().filter_map(shard).collect()
}

/// Whether a file is named as the result of a `map` or a `filter`.
pub(super) fn is_cache(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    let rest = name.strip_prefix(b"cache-").filter(|rest| rest.ends_with(b".arrow"));
    let fingerprint = rest.and_then(|rest| rest.get(..FINGERPRINT_DIGITS));
    fingerprint.is_some_and(|digits| digits.iter().all(u8::is_ascii_hexdigit))
}

/// What the JSON file of this name holds. One of another form belongs to some other program.
fn parsed<T: DeserializeOwned>(files: &[Listed], name: &str) -> Result<Option<T>> {
    let Some(Listed { file, .. }) = files.iter().find(|one| one.relative == Path::new(name)) else {
        return Ok(None);
    };
    let bytes = file.read(0..file.size()).map_err(|error| error.within(name))?;
    match serde_json::from_slice(unmarked(bytes.as_slice())) {
        Ok(value) => Ok(Some(value)),
        // JSON of another shape is not Hugging Face's, and dataset_info.json lists no files, so the
        // folder is read without them.
        Err(fault) if fault.is_data() || name == "dataset_info.json" => Ok(None),
        Err(fault) => Err(error!(Format, "damaged JSON: {fault}").within(file)),
    }
}

fn inside(folder: &Location, name: &str) -> Result<Location> {
    if name.is_empty() || !Path::new(name).components().all(|c| matches!(c, Component::Normal(_))) {
        bail!(Format, "its index names {name:?}, which is not inside the folder");
    }
    Ok(folder.join(name))
}
