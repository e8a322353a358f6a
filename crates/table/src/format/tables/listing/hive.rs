//! Columns whose values are in the names of folders, as in `year=2024/`.

use std::ffi::OsStr;
use std::path::Path;

use percent_encoding::percent_decode;
use serde::{Deserialize, Serialize};

use super::tree::spelled;

/// What Hive, Spark and pyarrow write for a null.
const NULL: &str = "__HIVE_DEFAULT_PARTITION__";

/// A column that has one value for all the rows of a file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HiveColumn {
    /// The folders' key.
    pub name: String,
    /// The value of each file.
    pub values: HiveValues,
    /// Whether it is there by default. Then it is no part of the table's fingerprint, so that a
    /// Loader's state fits the same files with and without it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_implied: bool,
}

impl HiveColumn {
    /// The column with the value of one `file` alone.
    pub fn of_file(&self, file: usize) -> Self {
        let values = match &self.values {
            HiveValues::Integers(values) => HiveValues::Integers(vec![values[file]]),
            HiveValues::Texts(values) => HiveValues::Texts(vec![values[file].clone()]),
        };
        Self { name: self.name.clone(), values, is_implied: self.is_implied }
    }
}

/// A value for each file. It is null where the folder says so, or where no folder has the key.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum HiveValues {
    /// Every value is an integer that prints back as it was written.
    Integers(Vec<Option<i64>>),
    /// Some value is not.
    Texts(Vec<Option<String>>),
}

pub(super) fn is_partition(folder: &Path) -> bool {
    folder.file_name().is_some_and(|name| name.as_encoded_bytes().contains(&b'='))
}

/// A column for each key in the paths of `files`, in the order in which they first come.
/// `is_wanted` is the option `hive`.
pub(super) fn columns(files: &[&Path], is_wanted: Option<bool>) -> Vec<HiveColumn> {
    if is_wanted == Some(false) {
        return Vec::new();
    }
    let mut columns: Vec<(String, Vec<Option<String>>)> = Vec::new();
    for (index, file) in files.iter().enumerate() {
        for (key, value) in file.parent().into_iter().flatten().filter_map(pair) {
            let place = columns.iter().position(|(name, _)| *name == key).unwrap_or_else(|| {
                columns.push((key, vec![None; files.len()]));
                columns.len() - 1
            });
            columns[place].1[index] = (value != NULL).then_some(value);
        }
    }
    let is_implied = is_wanted.is_none();
    let column = |(name, texts)| HiveColumn { name, values: typed(texts), is_implied };
    columns.into_iter().map(column).collect()
}

/// The key and the value in a folder's name, unescaped.
pub(super) fn pair(folder: &OsStr) -> Option<(String, String)> {
    let name = folder.as_encoded_bytes();
    let equals = name.iter().position(|&byte| byte == b'=').filter(|&place| place > 0)?;
    let text = |bytes: &[u8]| spelled(&percent_decode(bytes).collect::<Vec<_>>());
    Some((text(&name[..equals]), text(&name[equals + 1..])))
}

/// `007` and `+1` stay text, since as numbers they would be `7` and `1` too.
fn typed(texts: Vec<Option<String>>) -> HiveValues {
    let integer = |text: &str| text.parse::<i64>().ok().filter(|value| value.to_string() == text);
    let value = |text: &Option<String>| match text {
        Some(text) => integer(text).map(Some),
        None => Some(None),
    };
    match texts.iter().map(value).collect() {
        Some(integers) => HiveValues::Integers(integers),
        None => HiveValues::Texts(texts),
    }
}
