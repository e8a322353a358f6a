//! Columns whose values are in the names of folders, as in `year=2024/`.

use std::path::Path;

use percent_encoding::percent_decode;
use serde::{Deserialize, Serialize};

use crate::store::StoredFile;

/// What Hive, Spark and pyarrow write for a null.
const NULL: &str = "__HIVE_DEFAULT_PARTITION__";

/// A column that has one value for all the rows of a file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HiveColumn {
    /// The folders' key.
    pub name: String,
    /// The value of each file.
    pub values: HiveValues,
}

/// A value for each file. It is null where the folder says so, or where no folder has the key.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum HiveValues {
    /// Every value is an integer.
    Integers(Vec<Option<i64>>),
    /// Some value is not.
    Texts(Vec<Option<String>>),
}

pub(super) fn is_partition(folder: &Path) -> bool {
    folder.file_name().is_some_and(|name| name.as_encoded_bytes().contains(&b'='))
}

/// A column for each key in the files' paths, in the order in which they first come.
pub(super) fn columns(files: &[StoredFile]) -> Vec<HiveColumn> {
    let mut columns: Vec<(String, Vec<Option<String>>)> = Vec::new();
    for (index, file) in files.iter().enumerate() {
        for (key, value) in pairs(file.location().path()) {
            let place = columns.iter().position(|(name, _)| *name == key).unwrap_or_else(|| {
                columns.push((key, vec![None; files.len()]));
                columns.len() - 1
            });
            columns[place].1[index] = (value != NULL).then_some(value);
        }
    }
    columns.into_iter().map(|(name, texts)| HiveColumn { name, values: typed(texts) }).collect()
}

/// The value that the folders of the file at `path` give to `key`.
pub(super) fn value_of(path: &Path, key: &str) -> Option<String> {
    pairs(path).filter(|(name, _)| name == key).last().map(|(_, value)| value)
}

/// The key and the value of each folder above the file at `path` that has them, unescaped.
fn pairs(path: &Path) -> impl Iterator<Item = (String, String)> {
    path.parent().into_iter().flatten().filter_map(|folder| {
        let name = folder.as_encoded_bytes();
        let equals = name.iter().position(|&byte| byte == b'=').filter(|&place| place > 0)?;
        let text = |bytes| percent_decode(bytes).decode_utf8_lossy().into_owned();
        Some((text(&name[..equals]), text(&name[equals + 1..])))
    })
}

fn typed(texts: Vec<Option<String>>) -> HiveValues {
    let integers = texts.iter().map(|text| text.as_deref().map(str::parse).transpose());
    match integers.collect() {
        Ok(integers) => HiveValues::Integers(integers),
        Err(_) => HiveValues::Texts(texts),
    }
}
