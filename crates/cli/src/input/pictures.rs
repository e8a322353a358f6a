//! Files of images, seen as a table's rows.

use std::ops::Range;

use stridewise::{ErrorKind, LazyTable, Result, Table};
use stridewise_core::warnings::warn;
use stridewise_store::walk::Listed;
use stridewise_table::format::tables::Spelling;

use super::{Access, Scan, Selection};

/// The library calls the column `bytes`, which would be an odd name for a batch of pixels.
const IMAGE_COLUMN: &str = "image";
const BYTES_COLUMN: &str = "bytes";
const LABEL_COLUMN: &str = "label";
/// How many files are read at a time.
const STEP_ROWS: usize = 64;

/// A row for each file, and the chosen columns without rows. Labels that would be wrong are an error
/// if they are among them, but a mere look goes on without them.
pub(super) fn open(
    listed: Vec<Listed>,
    selection: &Selection,
    access: &Access,
) -> Result<(LazyTable, Table)> {
    if !access.is_look {
        LazyTable::check_one_split(&listed)?;
    }
    let files = LazyTable::of_listed(listed, access.classes.as_deref(), Spelling::Flags)?;
    let stored = files.column_names()?;
    let mut names: Vec<_> =
        stored.iter().map(|name| if name == BYTES_COLUMN { IMAGE_COLUMN } else { name }).collect();
    match files.select([LABEL_COLUMN]) {
        Err(fault) if fault.kind() == ErrorKind::Value && access.is_look => warn(fault.to_string()),
        // It is then chosen like any other, and reading it gives the error.
        Err(fault) if fault.kind() == ErrorKind::Value => names.push(LABEL_COLUMN),
        _ => {}
    }
    let schema = read(&files, 0..0, &selection.chosen(&names)?)?;
    Ok((files, schema))
}

pub(super) fn scan(files: LazyTable, rows: Range<usize>, columns: Vec<String>) -> Scan {
    let starts = (rows.start..rows.end.max(rows.start + 1)).step_by(STEP_ROWS);
    Box::new(
        starts.map(move |start| read(&files, start..rows.end.min(start + STEP_ROWS), &columns)),
    )
}

fn read(files: &LazyTable, rows: Range<usize>, columns: &[String]) -> Result<Table> {
    let mut table = files.select(columns.iter().map(|name| library_name(name)))?.slice(rows)?;
    if columns.iter().any(|name| name == IMAGE_COLUMN) {
        let contents = table.bytes(BYTES_COLUMN, None)?;
        table = table.with_bytes(IMAGE_COLUMN, contents)?;
    }
    table.select(columns)
}

/// What `open_files` calls a column.
pub(super) fn library_name(column: &str) -> &str {
    if column == IMAGE_COLUMN { BYTES_COLUMN } else { column }
}
