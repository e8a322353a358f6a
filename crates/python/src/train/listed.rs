//! A Python list of rows, as a column that expressions read.

use pyo3::prelude::*;
use pyo3::types::PyString;
use stridewise::expr::{LooseBuilder, StoredColumn};
use stridewise::{Column, Row};

use crate::column::{are_objects, cells_of};
use crate::glue::{Object, OrRaise, detached};
use crate::tensor::{Number, RowList, is_refusal, read_items};

/// If a later step `mends` the rows, they may be jagged or hold None.
pub(super) fn column(values: &Object<'_>, mends: bool) -> PyResult<StoredColumn> {
    if are_objects(values)? {
        return StoredColumn::from_cells(cells_of(values)?).or_raise();
    }
    match tensors(values) {
        Err(error) if mends && is_refusal(values.py(), &error) => {
            let mut builder = LooseBuilder::default();
            read_items(values, "row", |row| tell(&mut builder, &row, 0))?;
            builder.finish().or_raise()
        }
        found => found,
    }
}

fn tensors(values: &Object<'_>) -> PyResult<StoredColumn> {
    let list = RowList::extract(values, None)?;
    let rows = list.rows();
    detached(values.py(), || {
        let column = Column::from_rows(rows, None)?;
        match rows.iter().any(|row| matches!(row, Row::Tensor(_))) {
            true => Ok(StoredColumn::Tensors(column)),
            false => StoredColumn::from_untyped(&column),
        }
    })
}

/// Tells `builder` a list, a number or None, which lies at `depth` in its row.
fn tell(builder: &mut LooseBuilder, item: &Object<'_>, depth: usize) -> PyResult<()> {
    if item.is_none() {
        builder.number(depth, None);
    } else if item.len().is_ok() && !item.is_instance_of::<PyString>() {
        let items = item.try_iter()?.collect::<PyResult<Vec<_>>>()?;
        builder.list(depth, items.len()).or_raise()?;
        items.iter().try_for_each(|item| tell(builder, item, depth + 1))?;
    } else {
        builder.number(depth, Some(item.extract::<Number>()?.0));
    }
    Ok(())
}
