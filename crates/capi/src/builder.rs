//! The column builder.

use sw::ColumnBuilder;

use crate::arguments::need;
use crate::column::sw_column;
use crate::dtype::{from_code, sw_dtype};
use crate::layout::sw_view;
use crate::status::{create, free, guard, sw_status};
use crate::workspace::sw_workspace;

/// Builds a column a row at a time. Rows may differ in rank.
pub struct sw_builder(ColumnBuilder);

/// A builder of rows of `dtype`. With a `workspace`, which may be NULL, its values lie there.
#[unsafe(no_mangle)]
pub extern "C" fn sw_builder_create(
    dtype: sw_dtype,
    workspace: Option<&sw_workspace>,
    out: Option<&mut *mut sw_builder>,
) -> sw_status {
    create(out, || {
        let mut builder = ColumnBuilder::new(from_code(dtype)?);
        builder.set_workspace(workspace.map(|handle| handle.workspace.clone()));
        Ok(sw_builder(builder))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn sw_builder_free(builder: Option<Box<sw_builder>>) {
    free(builder);
}

/// Adds a copy of `row`, cast to the builder's dtype. A failure changes nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sw_builder_append(
    builder: Option<&mut sw_builder>,
    row: Option<&sw_view>,
) -> sw_status {
    guard(|| {
        let sw_builder(builder) = need(builder, "builder")?;
        match need(row, "row")?.borrow().map_err(|error| error.at_row(builder.len()))? {
            Some(row) => builder.append(row),
            None => builder.append_null(),
        }
    })
}

/// The column of the rows so far, without a copy. The builder starts afresh.
#[unsafe(no_mangle)]
pub extern "C" fn sw_builder_finish(
    builder: Option<&mut sw_builder>,
    out: Option<&mut *mut sw_column>,
) -> sw_status {
    create(out, || need(builder, "builder")?.0.finish().map(sw_column))
}
