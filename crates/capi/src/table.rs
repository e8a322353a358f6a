//! Tables and their files.

use std::ffi::{CString, c_char};

use stridewise_core::memory::try_vec;
use sw::{Result, Table, WriteOptions};

use crate::arguments::{self, c_string, entry, items, need, text};
use crate::arrow::{SW_DIALECT_DEFAULT, dialect_of, sw_dialect};
use crate::column::{self, sw_column};
use crate::status::{answer, create, free, guard, sw_status};

/// Named columns of one length. Columns that hold no tensors stay as Arrow has them.
pub struct sw_table {
    table: Table,
    names: Vec<CString>,
}

impl sw_table {
    pub(crate) fn new(table: Table) -> Self {
        Self { names: table.column_names().into_iter().map(c_string).collect(), table }
    }
}

/// The table of the argument called `table`.
pub(crate) fn unwrap(table: Option<&sw_table>) -> Result<&Table> {
    need(table, "table").map(|handle| &handle.table)
}

/// A table of `count` columns, whose handles stay the caller's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sw_table_create(
    names: *const *const c_char,
    columns: *const *const sw_column,
    count: usize,
    out: Option<&mut *mut sw_table>,
) -> sw_status {
    create(out, || {
        let (names, columns) = (items(names, count, "names")?, items(columns, count, "columns")?);
        let mut named = try_vec(count)?;
        for (&name, column) in names.iter().zip(columns) {
            named.push((text(name, "a name")?, column::unwrap(column.as_ref())?.clone()));
        }
        Table::from_columns(named).map(sw_table::new)
    })
}

/// Reads Arrow IPC or Parquet: a file, a folder or a glob. Uncompressed IPC is mapped.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sw_table_read(
    path: *const c_char,
    out: Option<&mut *mut sw_table>,
) -> sw_status {
    create(out, || sw::read_table(arguments::path(path)?).map(sw_table::new))
}

#[unsafe(no_mangle)]
pub extern "C" fn sw_table_free(table: Option<Box<sw_table>>) {
    free(table);
}

/// Start from `sw_write_defaults()`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct sw_write_options {
    pub struct_size: usize,
    pub dialect: sw_dialect,
    /// A codec's name, such as "zstd", or NULL for none.
    pub compression: *const c_char,
}

/// Writes the format that the path's extension names. A failure leaves an old file whole.
/// `options` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sw_table_write(
    table: Option<&sw_table>,
    path: *const c_char,
    options: *const sw_write_options,
) -> sw_status {
    guard(|| {
        let mut chosen = WriteOptions::new();
        if let Some(sw_write_options { dialect, compression, .. }) = arguments::options(options)? {
            if dialect != SW_DIALECT_DEFAULT {
                chosen = chosen.dialect(dialect_of(dialect)?);
            }
            if !compression.is_null() {
                chosen = chosen.compression(Some(text(compression, "compression")?.parse()?));
            }
        }
        sw::write_table(unwrap(table)?, arguments::path(path)?, &chosen)
    })
}

/// The number of rows.
#[unsafe(no_mangle)]
pub extern "C" fn sw_table_length(table: Option<&sw_table>, out: Option<&mut usize>) -> sw_status {
    answer(out, || unwrap(table).map(Table::len))
}

/// The number of columns.
#[unsafe(no_mangle)]
pub extern "C" fn sw_table_width(table: Option<&sw_table>, out: Option<&mut usize>) -> sw_status {
    answer(out, || Ok(need(table, "table")?.names.len()))
}

/// The name of a column. It lasts as long as the handle.
#[unsafe(no_mangle)]
pub extern "C" fn sw_table_name(
    table: Option<&sw_table>,
    index: usize,
    out: Option<&mut *const c_char>,
) -> sw_status {
    answer(out, || Ok(entry(&need(table, "table")?.names, index, "columns")?.as_ptr()))
}

/// The tensors of a column, or of a struct's child if `name` is like "struct.child".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sw_table_column(
    table: Option<&sw_table>,
    name: *const c_char,
    out: Option<&mut *mut sw_column>,
) -> sw_status {
    create(out, || unwrap(table)?.column(text(name, "name")?).map(sw_column))
}
