//! Compares the columns that hold no tensors.

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use stridewise_core::error::Result;
use stridewise_core::interrupt::checkpoint;

use super::{Table, arrays};
use crate::column::arrow::Lists;

impl Table {
    /// The rows in which the column `name`, which holds no tensors, differs from that of `other`.
    /// How a writer spells a type does not count.
    #[doc(hidden)]
    pub fn differing_rows(&self, other: &Self, name: &str) -> Result<Vec<usize>> {
        let (ours, theirs) = (self.arrow(name)?, other.arrow(name)?);
        let mut differing = Vec::new();
        for (row, (a, b)) in cells(&ours.arrays).zip(cells(&theirs.arrays)).enumerate() {
            checkpoint()?;
            if !is_same(a, b) {
                differing.push(row);
            }
        }
        Ok(differing)
    }
}

/// A row of an array.
type Cell<'a> = (&'a dyn Array, usize);

fn cells(arrays: &[ArrayRef]) -> impl Iterator<Item = Cell<'_>> {
    arrays.iter().flat_map(|array| (0..array.len()).map(move |row| (array.as_ref(), row)))
}

fn is_same((a, i): Cell<'_>, (b, j): Cell<'_>) -> bool {
    if arrays::is_text(a.data_type()) && arrays::is_text(b.data_type()) {
        return arrays::text(a, i).ok() == arrays::text(b, j).ok();
    }
    let is_null = |array: &dyn Array, row| array.is_null(row) || array.data_type().is_null();
    if is_null(a, i) || is_null(b, j) {
        return is_null(a, i) == is_null(b, j);
    }
    if let Some((a, b)) = a.as_struct_opt().zip(b.as_struct_opt()) {
        let same_child = |(name, child): (&&str, &ArrayRef)| {
            b.column_by_name(name).is_some_and(|other| is_same((child, i), (other, j)))
        };
        return a.num_columns() == b.num_columns()
            && a.column_names().iter().zip(a.columns()).all(same_child);
    }
    if let Some((a, b)) = items(a, i).zip(items(b, j)) {
        return a.len() == b.len() && (0..a.len()).all(|at| is_same((&a, at), (&b, at)));
    }
    if arrays::is_binary(a.data_type()) && arrays::is_binary(b.data_type()) {
        return arrays::bytes(a, i).ok() == arrays::bytes(b, j).ok();
    }
    a.slice(i, 1).to_data() == b.slice(j, 1).to_data()
}

fn items(array: &dyn Array, row: usize) -> Option<ArrayRef> {
    let lists = Lists::new(array)?;
    let items = lists.range(row).ok()?;
    Some(lists.items.slice(items.start, items.len()))
}
