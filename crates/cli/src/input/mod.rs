//! What the command reads: tables or named arrays, and each of them seen as the other.

mod arranged;
mod arrays;
mod cells;
mod flattened;
mod selection;
mod tables;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};

pub(crate) use arranged::Arranged;
pub(crate) use arrays::Arrays;
pub(crate) use cells::Cells;
pub(crate) use flattened::Flattened;
pub(crate) use selection::{Pattern, Selection, matching};
use stridewise::internal::{
    BundlePlan, Entry, ErrorMethods, Format, WriteOptionsMethods, bail, natural_order,
};
use stridewise::{Error, ErrorKind, Result, Tensor, WriteOptions};
pub(crate) use tables::{Surveyed, Tables};

use crate::output::Protected;

pub(crate) type Metadata = BTreeMap<String, String>;

/// What a table's rows stand for among arrays: each array; each file, whose arrays are the columns;
/// or each index of the first axis of arrays that are the columns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum RowsAre {
    Arrays,
    Files,
    FirstAxis,
}

/// Named arrays, wherever they come from.
pub(crate) trait Named {
    fn entries(&self) -> &[Entry];

    /// Passes the array at `index` to `each`: whole, or in parts along its first axis. An array of
    /// a foreign type comes as its bytes.
    fn visit(&self, index: usize, each: &mut dyn FnMut(Tensor) -> Result<()>) -> Result<()>;

    /// Whether the arrays are samples of one thing, which makes stacking them sensible.
    fn are_rows(&self) -> bool;

    /// How an error refers to the array at `index`.
    fn place(&self, index: usize) -> String;

    /// The size of all the values.
    fn nbytes(&self) -> usize {
        self.entries().iter().fold(0, |sum, entry| sum.saturating_add(entry.nbytes))
    }
}

pub(crate) enum Input {
    Tables(Tables),
    Arrays(Arrays),
}

impl Input {
    /// Opens files, folders and globs, which must all hold tables or all hold arrays.
    pub fn open(sources: &[PathBuf], selection: &Selection) -> Result<Self> {
        let label = match sources {
            [first, _, ..] => format!("{} and {} more", first.display(), sources.len() - 1),
            _ => sources[0].display().to_string(),
        };
        let (mut bundles, mut tables) = (Vec::new(), Vec::new());
        for source in sources {
            match bundles_of(source)? {
                Some(files) => bundles.extend(files),
                None => tables.push(source),
            }
        }
        match (bundles.first(), tables.first()) {
            (None, _) => Tables::open(label, sources, selection).map(Self::Tables),
            (Some(first), None) => {
                let is_index = BundlePlan::format_for(first) == Some(Format::SafetensorsIndex);
                let is_collection = bundles.len() > 1 || (*first != sources[0] && !is_index);
                Arrays::open(label, bundles, is_collection, selection).map(Self::Arrays)
            }
            (Some(arrays), Some(table)) => {
                Tables::open(label, &[table.to_path_buf()], &Selection::default())?;
                let [table, arrays] = [*table, arrays].map(|path| path.display());
                bail!(Value, "{table}: a table cannot be joined with the arrays of {arrays}")
            }
        }
    }

    pub fn open_one(source: &Path, selection: &Selection) -> Result<Self> {
        Self::open(&[source.to_owned()], selection)
    }

    /// The sources, as the user named them.
    pub fn label(&self) -> &str {
        match self {
            Self::Tables(tables) => &tables.label,
            Self::Arrays(arrays) => &arrays.label,
        }
    }

    pub fn metadata(&self) -> &Metadata {
        match self {
            Self::Tables(tables) => &tables.metadata,
            Self::Arrays(arrays) => &arrays.metadata,
        }
    }

    /// Every file that is read.
    pub fn files(&self) -> &[PathBuf] {
        match self {
            Self::Tables(tables) => &tables.files,
            Self::Arrays(arrays) => &arrays.files,
        }
    }

    pub fn protected(&self) -> Protected {
        Protected::new(self.files())
    }
}

/// Names the `place` of an error about an input, unless a reader has named the file already.
pub(crate) fn blame(error: Error, place: impl Display) -> Error {
    if matches!(error.kind(), ErrorKind::Format | ErrorKind::Io) {
        error
    } else {
        error.within(place)
    }
}

/// The files of arrays that `source` names, in natural order; `None` if it is for the reader of
/// tables to open or to refuse.
fn bundles_of(source: &Path) -> Result<Option<Vec<PathBuf>>> {
    let pattern = source.to_str().filter(|name| name.contains(['*', '?', '[']) && !source.exists());
    let mut files: Vec<_> = if source.is_dir() {
        let listing = source.read_dir().and_then(|files| files.map(|f| Ok(f?.path())).collect());
        listing.map_err(|error| Error::from(error).within(source.display()))?
    } else if let Some(pattern) = pattern {
        glob::glob(pattern).into_iter().flatten().flatten().collect()
    } else {
        return Ok((!Format::of_file(source)?.is_table()).then(|| vec![source.to_owned()]));
    };
    let is_hidden = |file: &Path| file.file_name().is_some_and(|n| n.as_encoded_bytes()[0] == b'.');
    files.retain(|file| !is_hidden(file) && !file.is_dir());
    let tables = files.iter().filter(|file| WriteOptions::format_for(file).is_some()).count();
    files.retain(|file| BundlePlan::format_for(file).is_some());
    if files.len() <= tables {
        return Ok(None);
    }
    let is_index = |file: &PathBuf| BundlePlan::format_for(file) == Some(Format::SafetensorsIndex);
    if files.iter().any(is_index) {
        files.retain(is_index);
    }
    files.sort_by(|a, b| natural_order(a, b));
    Ok(Some(files))
}
