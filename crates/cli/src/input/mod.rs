//! What the command reads: tables or named arrays, and each of them seen as the other.

mod access;
mod array_column;
mod array_table;
mod arrays;
mod clips;
mod cursor;
mod encoded;
mod flattened;
pub(crate) mod images;
mod listing;
mod pictures;
mod selection;
pub(crate) mod stored;
mod survey;
mod tables;
mod tokenizing;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub(crate) use access::Access;
pub(crate) use array_column::ArrayColumn;
pub(crate) use array_table::ArrayTable;
pub(crate) use arrays::Arrays;
pub(crate) use clips::{Clips, merged};
pub(crate) use cursor::Cursor;
pub(crate) use flattened::Flattened;
pub(crate) use images::Images;
pub(crate) use listing::is_hidden;
use listing::{bundles_of, is_picture, pictures_of};
pub(crate) use selection::{Pattern, Selection, matching};
use stridewise::{Error, ErrorKind, Result, Tensor};
use stridewise_core::error::bail;
use stridewise_store::file::StoredFile;
use stridewise_store::url::shown;
use stridewise_table::format::Format;
use stridewise_table::format::bundle::{BundlePlan, Entry};
pub(crate) use survey::{Findings, Survey, Surveyed};
pub(crate) use tables::{Scan, Tables};
pub(crate) use tokenizing::{Tokenizing, Tokens};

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
    Tables(Box<Tables>),
    Arrays(Arc<Arrays>),
}

impl Input {
    /// Opens files, folders and globs, which must all hold tables or all hold arrays.
    pub fn open(sources: &[PathBuf], selection: &Selection, access: &Access) -> Result<Self> {
        let label = match sources {
            [first, _, ..] => format!("{} and {} more", shown(first), sources.len() - 1),
            _ => shown(&sources[0]),
        };
        let (mut bundles, mut are_listed, mut table) = (Vec::new(), false, None);
        for source in sources {
            match bundles_of(&access.locate(source)?, access)? {
                Some(found) => {
                    bundles.extend(found.files);
                    are_listed |= found.are_listed;
                }
                None => table = table.or(Some(source)),
            }
        }
        let Some(first) = bundles.first() else {
            return open_tables(label, sources, selection, access).map(Box::new).map(Self::Tables);
        };
        if let Some(table) = table {
            open_tables(label, std::slice::from_ref(table), &Selection::default(), access)?;
            let table = shown(table);
            bail!(Value, "{table}: a table cannot be joined with the arrays of {first}");
        }
        if let Some(flag) = access.flag_for_tables().filter(|_| !selection.lenient) {
            bail!(Value, "{label}: {flag} is for tables; pick arrays with a glob");
        }
        let format = BundlePlan::format_for(first.location().path());
        let is_checkpoint = format == Some(Format::SafetensorsIndex);
        let is_collection = bundles.len() > 1 || (are_listed && !is_checkpoint);
        Arrays::open(label, bundles, is_collection, selection).map(Arc::new).map(Self::Arrays)
    }

    pub fn open_one(source: &Path, selection: &Selection, access: &Access) -> Result<Self> {
        Self::open(&[source.to_owned()], selection, access)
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
    pub fn files(&self) -> &[StoredFile] {
        match self {
            Self::Tables(tables) => &tables.files,
            Self::Arrays(arrays) => &arrays.files,
        }
    }

    pub fn protected(&self) -> Protected {
        Protected::new(self.files().iter().map(StoredFile::location))
    }

    /// The size of the files.
    pub fn file_bytes(&self) -> usize {
        self.files().iter().map(StoredFile::size).sum()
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

/// Opens tables, or the images of a source that holds no table.
fn open_tables(
    label: String,
    sources: &[PathBuf],
    selection: &Selection,
    access: &Access,
) -> Result<Tables> {
    let source = access.locate(&sources[0])?;
    let is_alone = sources.len() == 1;
    if is_alone && is_picture(&source) {
        return Tables::of_pictures(label, source.files_under()?, selection, access);
    }
    let reader = access.reader(sources)?;
    // A folder of images often has a CSV or JSON file of labels, which is not what it is for.
    if is_alone && access.format().is_none() {
        if let Ok(tables) =
            Tables::open(label.clone(), reader.clone().only_columnar(), selection, access)?
        {
            return Ok(tables);
        }
        let pictures = match pictures_of(&source, access) {
            Err(error) if error.kind() == ErrorKind::Interrupted => return Err(error),
            // The split that has no folder of images may be one of text.
            Err(error) => return Tables::open(label, reader, selection, access)?.or(Err(error)),
            Ok(pictures) => pictures,
        };
        if !pictures.is_empty() {
            return Tables::of_pictures(label, pictures, selection, access);
        }
    }
    Tables::open(label, reader, selection, access)?
}
