//! Stored text, bytes, lists and structs as rows, which view the column's memory.
#![allow(unsafe_code)]

use std::sync::Arc;

use stridewise_core::error::Result;
use stridewise_core::memory::Buffer;
use stridewise_table::table::{Cells, Value as Stored};

use super::{Cell, Text};
use crate::expr::Value;

/// A row of a column of text.
pub(in crate::expr) fn text_in(cells: &Arc<Cells>, row: usize) -> Result<Value> {
    // SAFETY: the row is borrowed from `cells`.
    Ok(unsafe { view(cells.text(row)?.map_or(Stored::Null, Stored::Text), cells, false) })
}

/// A row of a binary column.
pub(in crate::expr) fn bytes_in(cells: &Arc<Cells>, row: usize) -> Result<Value> {
    // SAFETY: the row is borrowed from `cells`.
    Ok(unsafe { view(cells.bytes(row)?.map_or(Stored::Null, Stored::Bytes), cells, false) })
}

/// A row of a column of lists or structs.
pub(in crate::expr) fn nested_in(cells: &Cells, row: usize) -> Result<Value> {
    // With an owner for each row, threads do not contend for one count of references at each item.
    let owner = Arc::new(cells.clone());
    // SAFETY: the row is borrowed from `owner`.
    Ok(unsafe { view(owner.value(row)?, &owner, cells.is_remote(row)) })
}

/// If the row `is_remote`, so is the path in each struct of `bytes` and `path`.
///
/// # Safety
///
/// `stored` must be borrowed from the value that `owner` points to.
unsafe fn view(stored: Stored<'_>, owner: &Arc<Cells>, is_remote: bool) -> Value {
    // SAFETY: every text in `stored` is borrowed as it is.
    let text = |text: &str| unsafe { Text::view(text, owner.clone()) };
    // SAFETY: every part of `stored` is borrowed as it is.
    let part = |part| unsafe { view(part, owner, is_remote) };
    let opaque = |cell| Value::Opaque(Arc::new(cell));
    match stored {
        Stored::Null => Value::Null,
        Stored::Tensor(tensor) => Value::Tensor(tensor),
        Stored::Text(found) => Value::Text(text(found)),
        // SAFETY: the owner keeps the bytes alive, and nothing writes to a table's memory.
        Stored::Bytes(bytes) => Value::Bytes(unsafe {
            Buffer::from_raw_parts(bytes.as_ptr().cast_mut(), bytes.len(), false, owner.clone())
        }),
        Stored::List(items) => Value::List(items.into_iter().map(part).collect()),
        Stored::Struct(children) => {
            let is_remote_file = is_remote && children.iter().any(|(name, _)| *name == "bytes");
            let child = |(name, child)| match part(child) {
                Value::Text(path) if is_remote_file && name == "path" => {
                    (text(name), Value::Text(path.into_remote()))
                }
                child => (text(name), child),
            };
            Value::Struct(children.into_iter().map(child).collect())
        }
        Stored::Instant(count, unit) => opaque(Cell::Instant(count, unit)),
        Stored::Duration(count, unit) => opaque(Cell::Duration(count, unit)),
        Stored::Decimal(digits) => opaque(Cell::Decimal(digits)),
    }
}
