//! Arrow's C data and C stream interfaces.

use std::mem::take;

use stridewise_core::error::bail;
use stridewise_table::column::{ArrowArray, ArrowArrayStream, ArrowData, ArrowSchema};
use sw::{Column, Dialect, Result, Table};

use crate::arguments::need;
use crate::column::{self, sw_column};
use crate::status::{create, guard, sw_status};
use crate::table::{self, sw_table};

/// How tensors are written in Arrow. Reading needs no such choice.
pub type sw_dialect = i32;

/// Arrow's canonical fixed- and variable-shape tensor types.
pub const SW_DIALECT_ARROW: sw_dialect = 0;
/// Ray Data's tensor types.
pub const SW_DIALECT_RAY: sw_dialect = 1;
/// A plain list for each axis.
pub const SW_DIALECT_LIST: sw_dialect = 2;
/// numbuf's `struct<dims, data>`, the one dialect whose rows may differ in rank.
pub const SW_DIALECT_NUMBUF: sw_dialect = 3;
/// For `sw_table_write` only: Arrow's types, but plain lists for rows of rank 1 and for Parquet
/// columns with null rows.
pub const SW_DIALECT_DEFAULT: sw_dialect = 4;

pub(crate) fn dialect_of(code: sw_dialect) -> Result<Dialect> {
    Ok(match code {
        SW_DIALECT_ARROW => Dialect::Arrow,
        SW_DIALECT_RAY => Dialect::Ray,
        SW_DIALECT_LIST => Dialect::List,
        SW_DIALECT_NUMBUF => Dialect::Numbuf,
        _ => bail!(Value, "unknown dialect {code}"),
    })
}

/// Room for a struct, which may be uninitialised and so must not be dropped.
fn room<T>(out: *mut T, name: &str) -> Result<*mut T> {
    need((!out.is_null()).then_some(out), name)
}

/// Views an array of any dialect. Unless an argument is NULL, the array is taken over and marked
/// released, on failure too. The schema stays the caller's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sw_column_import(
    schema: Option<&ArrowSchema>,
    array: Option<&mut ArrowArray>,
    out: Option<&mut *mut sw_column>,
) -> sw_status {
    create(out, || {
        let data = ArrowData::from_array(need(schema, "schema")?, take(need(array, "array")?))?;
        Column::from_arrow_data(&data).map(sw_column)
    })
}

/// Views a whole stream. Unless an argument is NULL, the stream is released, on failure too.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sw_column_import_stream(
    stream: Option<&mut ArrowArrayStream>,
    out: Option<&mut *mut sw_column>,
) -> sw_status {
    create(out, || {
        Column::from_arrow_data(&ArrowData::from_stream(take(need(stream, "stream")?))?)
            .map(sw_column)
    })
}

/// The column as one array, for the consumer to release. Values are copied only if they do not
/// lie in order. A column past 32-bit offsets needs `sw_column_export_stream`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sw_column_export(
    column: Option<&sw_column>,
    dialect: sw_dialect,
    out_schema: *mut ArrowSchema,
    out_array: *mut ArrowArray,
) -> sw_status {
    guard(|| {
        let (out_schema, out_array) =
            (room(out_schema, "out_schema")?, room(out_array, "out_array")?);
        let (schema, array) = column::unwrap(column)?.to_arrow_array(dialect_of(dialect)?)?;
        out_schema.write(schema);
        out_array.write(array);
        Ok(())
    })
}

unsafe fn export_stream(
    out: *mut ArrowArrayStream,
    data: impl FnOnce() -> Result<ArrowData>,
) -> sw_status {
    guard(|| {
        room(out, "out")?.write(data()?.into_stream()?);
        Ok(())
    })
}

/// The column as a stream of arrays that each fit 32-bit offsets.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sw_column_export_stream(
    column: Option<&sw_column>,
    dialect: sw_dialect,
    out: *mut ArrowArrayStream,
) -> sw_status {
    export_stream(out, || column::unwrap(column)?.to_arrow_data(dialect_of(dialect)?))
}

/// As `sw_column_import_stream`, for a stream of record batches.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sw_table_import_stream(
    stream: Option<&mut ArrowArrayStream>,
    out: Option<&mut *mut sw_table>,
) -> sw_status {
    create(out, || {
        Table::from_arrow_data(&ArrowData::from_stream(take(need(stream, "stream")?))?)
            .map(sw_table::new)
    })
}

/// The table as a stream of record batches.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sw_table_export_stream(
    table: Option<&sw_table>,
    dialect: sw_dialect,
    out: *mut ArrowArrayStream,
) -> sw_status {
    export_stream(out, || table::unwrap(table)?.to_arrow_data(dialect_of(dialect)?))
}
