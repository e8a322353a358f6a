//! Files of images, seen as a table's rows.

use std::ops::Range;

use stridewise::{ErrorKind, LazyTable, Result, Table};
use stridewise_core::warnings::warn;
use stridewise_store::file::StoredFile;
use stridewise_store::walk::Listed;
use stridewise_table::format::tables::Spelling;

use super::{Access, Scan, Selection};

/// The library calls the column `bytes`, which would be an odd name for a batch of pixels.
const IMAGE_COLUMN: &str = "image";
const BYTES_COLUMN: &str = "bytes";
const LABEL_COLUMN: &str = "label";
/// How many files are read at a time.
const STEP_ROWS: usize = 64;

#[derive(Clone)]
pub(super) struct PictureFiles(pub LazyTable);

impl PictureFiles {
    pub fn open(files: Vec<Listed>, access: &Access) -> Result<Self> {
        if !access.is_look {
            LazyTable::check_one_split(&files)?;
        }
        LazyTable::of_listed(files, access.classes.as_deref(), Spelling::Flags).map(Self)
    }

    /// The file of each row.
    pub fn files(&self) -> Vec<StoredFile> {
        self.0.row_files()
    }

    /// The chosen columns, without rows. Labels that would be wrong are an error if they are among
    /// them, but a mere look goes on without them.
    pub fn chosen_schema(&self, selection: &Selection, access: &Access) -> Result<Table> {
        let stored = self.0.column_names()?;
        let mut names: Vec<_> = stored
            .iter()
            .map(|name| if name == BYTES_COLUMN { IMAGE_COLUMN } else { name })
            .collect();
        match self.0.select([LABEL_COLUMN]) {
            Err(fault) if fault.kind() == ErrorKind::Value && access.is_look => {
                warn(fault.to_string())
            }
            // It is then chosen like any other, and reading it gives the error.
            Err(fault) if fault.kind() == ErrorKind::Value => names.push(LABEL_COLUMN),
            _ => {}
        }
        let chosen =
            names.iter().zip(selection.choose(&names)?).filter(|(_, is_chosen)| *is_chosen);
        self.read(0..0, &chosen.map(|(&name, _)| name.to_owned()).collect::<Vec<_>>())
    }

    pub fn scan(&self, rows: Range<usize>, columns: Vec<String>) -> Result<Scan> {
        let (files, end) = (self.clone(), rows.end);
        let read = move |start: usize| files.read(start..end.min(start + STEP_ROWS), &columns);
        let starts = rows.start..end.max(rows.start + 1);
        Ok(Box::new(starts.step_by(STEP_ROWS).map(read)))
    }

    fn read(&self, rows: Range<usize>, columns: &[String]) -> Result<Table> {
        let stored = columns.iter().map(|name| library_name(name));
        let mut table = self.0.select(stored)?.slice(rows)?;
        if columns.iter().any(|name| name == IMAGE_COLUMN) {
            let files = table.bytes(BYTES_COLUMN, None)?;
            table = table.with_bytes(IMAGE_COLUMN, files)?;
        }
        table.select(columns)
    }
}

/// What `open_files` calls a column.
pub(super) fn library_name(column: &str) -> &str {
    if column == IMAGE_COLUMN { BYTES_COLUMN } else { column }
}
