//! A table with a row for each file under a folder.

use std::collections::{BTreeSet, HashMap};
use std::ffi::{OsStr, OsString};
use std::iter::once;
use std::path::PathBuf;
use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array, LargeBinaryArray};
use arrow_buffer::OffsetBuffer;
use arrow_schema::Field;
use serde::{Deserialize, Serialize};
use stridewise_core::error::{Result, bail, error};
use stridewise_core::memory::{Buffer, try_vec};
use stridewise_store::fetch::Fetch;
use stridewise_store::file::{SavedFile, StoredFile};
use stridewise_store::in_flight::overlap;
use stridewise_store::location::Location;
use stridewise_store::storage::Storage;
use stridewise_store::walk::Listed;
use stridewise_table::column::ArrowData;
use stridewise_table::column::arrow::arrow_buffer_of;
use stridewise_table::format::tables::{Part, Spelling, spelled};
use stridewise_table::table::{Labels, Origin, Table};
use twox_hash::XxHash3_128;

use super::classes::{Classes, distinct_names, is_special};

const PATH: &str = "path";
const BYTES: &str = "bytes";
pub(super) const LABEL: &str = "label";

/// The files of [`open_files`](super::open_files), in the order of their rows.
pub(super) struct Files {
    /// Each file, with its path below the folder.
    files: Vec<(String, StoredFile)>,
    parts: Vec<Part>,
    /// If every file is in a subfolder.
    classes: Option<Classes>,
    /// The number of each class, if `label` can be used.
    numbers: Option<HashMap<String, i64>>,
    labels: Labels,
}

/// The files in a pickle of [`Files`].
#[derive(Serialize, Deserialize)]
pub(super) struct SavedFiles(Vec<(String, SavedFile)>);

impl Files {
    /// `given` are the classes, if the user has numbered them.
    pub fn of_listed(
        mut listed: Vec<Listed>,
        given: Option<&[OsString]>,
        spelling: Spelling,
    ) -> Result<Self> {
        drop_special(&mut listed, given);
        let given = given.map(|names| distinct_names(names, spelling)).transpose()?;
        let used: Option<BTreeSet<_>> =
            listed.iter().map(|one| one.relative.parent()?.iter().next()).collect();
        let classes = match (used.zip(listed.first()), given) {
            (None, _) => None,
            (Some((used, _)), Some(names)) => Some(Classes::given(names, &used, spelling)),
            (Some((used, first)), None) => {
                Some(Classes::of_folder(&first.base(), &used, spelling)?)
            }
        };
        Ok(Self::new(named(listed), classes))
    }

    /// The files of several sources, with their paths below the deepest folder that holds them all.
    pub fn of_several(mut listed: Vec<Listed>, given: Option<&[OsString]>) -> Result<Self> {
        let spelling = Spelling::Keywords;
        let given = given.map(|names| distinct_names(names, spelling)).transpose()?;
        let places: Vec<_> = listed.iter().map(|one| one.file.location()).collect();
        let Some((base, paths)) = Location::below_common_folder(&places) else {
            for one in &mut listed {
                one.relative = one.file.location().path().to_owned();
            }
            let fault = "the files are in several stores, and so in no one folder of classes";
            return Ok(Self::new(named(listed), Some(Classes::unknown(fault))));
        };
        // In `a/cat/1.jpg`, the class could be `a` or `cat`, unless the source began above `a`.
        let is_unclear =
            |(one, path): &(&Listed, &PathBuf)| one.relative != **path && path.iter().count() > 2;
        let unclear = listed.iter().zip(&paths).find(is_unclear).map(|(_, path)| path);
        let used: Option<BTreeSet<_>> =
            paths.iter().map(|path| path.parent()?.iter().next()).collect();
        let classes = used.map(|used| match (given, unclear) {
            (Some(names), _) => Ok(Classes::given(names, &used, spelling)),
            (None, Some(path)) => Ok(Classes::unknown(&format!(
                "it is not clear which folder of {path:?} is its class"
            ))),
            (None, None) => Classes::of_folder_if_listable(&base, &used, spelling),
        });
        let classes = classes.transpose()?;
        for (one, path) in listed.iter_mut().zip(paths) {
            one.relative = path;
        }
        Ok(Self::new(named(listed), classes))
    }

    fn new(files: Vec<(String, StoredFile)>, classes: Option<Classes>) -> Self {
        let part = |(_, file): &(_, StoredFile)| Part {
            rows: 1,
            bytes: file.size() as u64,
            piece_rows: 1,
            is_seekable: true,
        };
        let labels = match &classes {
            Some(Classes { names, fault: None }) => Labels::numbering(LABEL, names),
            Some(Classes { fault: Some(fault), .. }) => {
                Labels::withholding(LABEL, error!(Value, "column {LABEL:?}: {fault}"))
            }
            None => {
                let mut paths = files.iter().map(|(path, _)| path.as_str());
                let path = paths.find(|path| top_folder(path).is_none()).unwrap_or_default();
                let reason = error!(
                    Key,
                    "no column {LABEL:?}, since {path:?} is in no subfolder: open the folder that \
                     holds the classes, or leave other files out with a glob such as \"train/*/*\""
                );
                Labels::withholding(LABEL, reason)
            }
        };
        let sound = classes.as_ref().filter(|classes| classes.fault.is_none());
        let numbers = sound.map(|classes| classes.names.iter().cloned().zip(0..).collect());
        Self { parts: files.iter().map(part).collect(), files, classes, numbers, labels }
    }

    pub fn saved(&self) -> (SavedFiles, Option<Classes>) {
        let files = self.files.iter().map(|(path, file)| (path.clone(), file.saved()));
        (SavedFiles(files.collect()), self.classes.clone())
    }

    /// Where a pickle holds no `classes`, they are the top folders of its files, sorted.
    pub fn restore(
        SavedFiles(saved): SavedFiles,
        classes: Option<Classes>,
        storage: &Storage,
    ) -> Result<Self> {
        let restore = |(path, file)| Ok((path, storage.restore(&file)?));
        let files: Vec<(String, _)> = saved.into_iter().map(restore).collect::<Result<_>>()?;
        let classes =
            classes.or_else(|| Some(Classes { names: top_folders(&files)?, fault: None }));
        Ok(Self::new(files, classes))
    }

    pub fn parts(&self) -> &[Part] {
        &self.parts
    }

    pub fn classes(&self) -> Option<&[String]> {
        let known = self.classes.as_ref().filter(|classes| !classes.is_unknown());
        known.map(|classes| classes.names.as_slice())
    }

    /// The classes that have any of the files, sorted.
    pub fn listed_classes(&self) -> Option<Vec<String>> {
        top_folders(&self.files)
    }

    pub fn file(&self, row: usize) -> &StoredFile {
        &self.files[row].1
    }

    /// The mean bytes of a row in these `columns`.
    pub fn row_bytes(&self, columns: &[String]) -> f64 {
        let has = |name| usize::from(columns.iter().any(|column| column == name));
        let (has_path, has_bytes) = (has(PATH), has(BYTES));
        let own =
            self.files.iter().map(|(path, file)| has_path * path.len() + has_bytes * file.size());
        // Each column has an offset or a number for each row.
        let fixed = columns.len() * size_of::<i64>();
        fixed as f64 + own.map(|bytes| bytes as f64).sum::<f64>() / self.files.len().max(1) as f64
    }

    /// A digest of the relative paths and the sizes. States hold it, so it must never change.
    pub fn fingerprint(&self) -> String {
        let mut hasher = XxHash3_128::new();
        for (path, file) in &self.files {
            // What is hashed has U+FFFD where `path` has escapes for bytes that are not UTF-8.
            let unescaped = path.contains("\\x").then(|| {
                let names: Vec<_> = file.location().path().iter().collect();
                let below = &names[names.len().saturating_sub(path.split('/').count())..];
                below.iter().collect::<PathBuf>().to_string_lossy().into_owned()
            });
            let path = unescaped.as_ref().unwrap_or(path);
            hasher.write(&(path.len() as u64).to_le_bytes());
            hasher.write(path.as_bytes());
            hasher.write(&(file.size() as u64).to_le_bytes());
        }
        format!("{:032x}", hasher.finish_128())
    }

    /// The columns, without any row.
    pub fn schema(&self) -> Result<Table> {
        let label = self.numbers.is_some().then_some(LABEL);
        let columns: Vec<_> = [PATH, BYTES].into_iter().chain(label).map(String::from).collect();
        self.read(&[], &columns)
    }

    /// The listed rows, which are in range. No file is read unless `columns` names its bytes.
    pub fn read(&self, rows: &[usize], columns: &[String]) -> Result<Table> {
        let mut contents = Vec::new();
        if wants_bytes(columns) {
            let sizes = rows.iter().map(|&row| self.file(row).size());
            contents = try_vec(sizes.fold(0, usize::saturating_add))?;
            let files = rows.iter().map(|&row| self.file(row));
            let append = |read: FileRead| {
                contents.extend_from_slice(read.wait()?.as_slice());
                Ok(())
            };
            overlap(files.map(|file| Ok((FileRead::start(file), file.size()))), append)?;
        }
        self.table(rows, columns, &Buffer::from_vec(contents))
    }

    /// Starts to read one row.
    pub fn open(self: &Arc<Self>, row: usize, columns: &[String]) -> OpenRow {
        let read = wants_bytes(columns).then(|| FileRead::start(self.file(row)));
        OpenRow { files: self.clone(), row, columns: columns.to_vec(), read }
    }

    /// `contents` are the files of `rows` end to end, if `columns` names their bytes.
    fn table(&self, rows: &[usize], columns: &[String], contents: &Buffer) -> Result<Table> {
        let origin = match *rows {
            [only] => Origin::new(self.file(only).to_string(), only),
            _ => Origin::default(),
        };
        let with_array = |table: Table, name, array: ArrayRef| {
            let field = Field::new("", array.data_type().clone(), true);
            table.with_stored(name, &ArrowData::new(field, vec![array]), &origin)
        };
        let paths = || rows.iter().map(|&row| self.files[row].0.as_str());
        // A table without columns still has a length, which it takes from the paths.
        let mut table = Table::default().with_strings(PATH, paths().map(Some))?;
        for name in columns {
            table = match (name.as_str(), &self.numbers) {
                (PATH, _) => table,
                (BYTES, _) => {
                    let sizes = rows.iter().map(|&row| self.file(row).size());
                    let (ends, values) =
                        (OffsetBuffer::from_lengths(sizes), arrow_buffer_of(contents));
                    with_array(table, BYTES, Arc::new(LargeBinaryArray::new(ends, values, None)))?
                }
                (LABEL, Some(numbers)) => {
                    let label = |path| numbers.get(top_folder(path)?).copied();
                    let labels: Int64Array = paths().map(label).collect();
                    with_array(table, LABEL, Arc::new(labels))?
                }
                _ => bail!(Key, "no column {name:?} among those of a table of files"),
            };
        }
        let home = rows.first().map(|&row| self.file(row).location().clone().into());
        table.with_labels(self.labels.clone()).with_home(home).select(columns)
    }
}

/// Leaves out the files in folders that are some program's own, unless those are `given` classes.
pub(super) fn drop_special(listed: &mut Vec<Listed>, given: Option<&[OsString]>) {
    let is_given = |folder: &OsStr| given.is_some_and(|names| names.iter().any(|n| n == folder));
    let is_left_out = |folder: &OsStr| is_special(folder) && !is_given(folder);
    let is_data = |one: &Listed| !one.relative.parent().into_iter().flatten().any(is_left_out);
    // A glob that matches nothing else has asked for them.
    if listed.iter().any(is_data) {
        listed.retain(is_data);
    }
}

fn named(listed: Vec<Listed>) -> Vec<(String, StoredFile)> {
    let name = |one: Listed| (spelled(one.relative.as_os_str().as_encoded_bytes()), one.file);
    listed.into_iter().map(name).collect()
}

/// The top folders of `files`, sorted, if each is in one.
fn top_folders(files: &[(String, StoredFile)]) -> Option<Vec<String>> {
    let folders: BTreeSet<_> =
        files.iter().map(|(path, _)| top_folder(path)).collect::<Option<_>>()?;
    Some(folders.into_iter().map(String::from).collect())
}

fn top_folder(path: &str) -> Option<&str> {
    path.split_once('/').map(|(folder, _)| folder)
}

fn wants_bytes(columns: &[String]) -> bool {
    columns.iter().any(|name| name == BYTES)
}

/// A row of [`Files`] whose bytes, if they are wanted, are on their way.
pub(super) struct OpenRow {
    files: Arc<Files>,
    row: usize,
    columns: Vec<String>,
    read: Option<FileRead>,
}

impl OpenRow {
    pub fn wait(self) -> Result<Table> {
        let contents = match self.read {
            Some(read) => read.wait()?,
            None => Buffer::from_vec(Vec::<u8>::new()),
        };
        self.files.table(&[self.row], &self.columns, &contents)
    }
}

/// A whole file on its way.
struct FileRead {
    file: StoredFile,
    fetch: Fetch,
}

impl FileRead {
    fn start(file: &StoredFile) -> Self {
        Self { fetch: file.fetch(once(0..file.size())), file: file.clone() }
    }

    fn wait(self) -> Result<Buffer> {
        let mut buffers = self.fetch.wait().map_err(|failure| failure.within(&self.file))?;
        Ok(buffers.remove(0))
    }
}
