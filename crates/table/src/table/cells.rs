//! One column a row at a time, whatever its type, without a copy.

use std::sync::Arc;

use arrow_array::Array;
use arrow_schema::FieldRef;
use stridewise_core::error::{Result, bail};
use stridewise_core::memory::{try_reserve, try_vec};
use stridewise_core::tensor::Tensor;

use super::entry::{Entry, Leaf};
use super::{Table, arrays};
use crate::column::ArrowData;
use crate::column::parts::wrap_indices;

/// The rows of a column or of a struct's child.
#[derive(Clone)]
pub struct Cells {
    pub(super) name: Arc<str>,
    pub(super) entry: Arc<Entry>,
}

/// Where one row lies.
pub enum Cell<'a> {
    /// At this index of an array that has been checked.
    Arrow(&'a dyn Array, usize),
    /// In a [`Column`](crate::column::Column), where it may be null.
    Tensor(Option<Tensor>),
}

impl Table {
    /// The rows of the column or the child called `name`.
    #[doc(hidden)]
    pub fn cells(&self, name: &str) -> Result<Cells> {
        Ok(Cells { name: name.into(), entry: self.entry(name)? })
    }

    /// The table with these rows added as a column, or put in the place of the column of that name.
    #[doc(hidden)]
    pub fn with_cells(self, name: &str, cells: &Cells) -> Result<Self> {
        self.with_entry(name, cells.entry.slice(0..cells.len())?)
    }

    /// The table with a column of nulls that take no memory. In the place of a column of that name,
    /// they keep its type.
    #[doc(hidden)]
    pub fn with_nulls(self, name: &str) -> Result<Self> {
        let mut nulls = Entry::nulls(self.len);
        if let Some(place) = self.names.find(name)? {
            nulls.row_type = self.entries[place].row_type.clone();
        }
        self.with_entry(name, nulls)
    }

    /// A column as checked Arrow arrays of one type. Only picked rows are copied, and tensors that
    /// did not come from Arrow become nested lists.
    pub(crate) fn arrow(&self, name: &str) -> Result<ArrowData> {
        self.entry(name)?.to_arrays(name)
    }

    /// Whether `name` is a column of strings.
    #[doc(hidden)]
    pub fn holds_strings(&self, name: &str) -> Result<bool> {
        let entry = self.entry(name)?;
        Ok(entry.row_type.field().is_some_and(|field| arrays::is_text(field.data_type())))
    }

    /// Whether `name` is a column of byte strings.
    #[doc(hidden)]
    pub fn holds_bytes(&self, name: &str) -> Result<bool> {
        let row_type = &self.entry(name)?.row_type;
        let is_binary = row_type.field().is_some_and(|field| arrays::is_binary(field.data_type()));
        Ok(is_binary && !row_type.holds_tensors)
    }

    /// The strings of a column or of a struct's child: all of them, or those at `indices`.
    pub fn strings(&self, name: &str, indices: Option<&[i64]>) -> Result<Vec<Option<String>>> {
        let cells = self.cells(name)?;
        self.copy_rows(indices, |row| {
            let Some(text) = cells.text(row)? else { return Ok(None) };
            let mut copy = String::new();
            if copy.try_reserve_exact(text.len()).is_err() {
                bail!(Memory, "cannot allocate {} bytes", text.len());
            }
            copy.push_str(text);
            Ok(Some(copy))
        })
    }

    /// As [`Table::strings`], for a column of byte strings.
    pub fn bytes(&self, name: &str, indices: Option<&[i64]>) -> Result<Vec<Option<Vec<u8>>>> {
        let cells = self.cells(name)?;
        self.copy_rows(indices, |row| {
            let Some(bytes) = cells.bytes(row)? else { return Ok(None) };
            let mut copy = try_vec(bytes.len())?;
            copy.extend_from_slice(bytes);
            Ok(Some(copy))
        })
    }

    fn copy_rows<T>(
        &self,
        indices: Option<&[i64]>,
        copy: impl Fn(usize) -> Result<T>,
    ) -> Result<Vec<T>> {
        let listed = indices.map(|indices| wrap_indices(indices, self.len)).transpose()?;
        let (count, mut copies) = (listed.as_ref().map_or(self.len, Vec::len), Vec::new());
        try_reserve(&mut copies, count)?;
        for turn in 0..count {
            copies.push(copy(listed.as_ref().map_or(turn, |rows| rows[turn]))?);
        }
        Ok(copies)
    }
}

impl Cells {
    /// The number of rows.
    pub fn len(&self) -> usize {
        self.entry.len()
    }

    /// Whether there are no rows.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The Arrow field that holds all the rows, or else the first that any came in.
    pub fn field(&self) -> Option<&FieldRef> {
        self.entry.row_type.field()
    }

    /// The text in a row.
    pub fn text(&self, row: usize) -> Result<Option<&str>> {
        self.string(row, "strings", arrays::text)
    }

    /// The bytes in a row.
    pub fn bytes(&self, row: usize) -> Result<Option<&[u8]>> {
        self.string(row, "bytes", arrays::bytes)
    }

    /// The bytes of a row of text or of bytes, which are not looked at.
    pub fn stored_bytes(&self, row: usize) -> Result<Option<&[u8]>> {
        self.string(row, "bytes", arrays::stored_bytes)
    }

    /// Where a row lies. The arrays of different rows may differ in type, as shards do.
    pub fn get(&self, row: usize) -> Result<Cell<'_>> {
        Ok(match self.locate(row)? {
            (Leaf::Tensors(column), row) => Cell::Tensor(column.get(row)?),
            (Leaf::Stored(stored), row) => {
                let (array, rows) = stored.checked(&self.name)?;
                Cell::Arrow(array, rows.start + row)
            }
        })
    }

    fn string<'a, T>(
        &'a self,
        row: usize,
        wanted: &str,
        read: impl Fn(&'a dyn Array, usize) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        let name = &*self.name;
        match self.locate(row)? {
            (Leaf::Stored(stored), row) => stored.string(name, row, read),
            (Leaf::Tensors(column), row) if column.get(row)?.is_none() => Ok(None),
            _ => bail!(Type, "column {name:?} holds tensors, not {wanted}"),
        }
    }

    /// The file that a row was read from and its number there, for a message.
    pub fn place(&self, row: usize) -> Option<String> {
        let (Leaf::Stored(stored), row) = self.locate(row).ok()? else { return None };
        Some(format!("{}: row {}", stored.file()?, stored.row_number(row)))
    }

    pub(super) fn locate(&self, row: usize) -> Result<(Leaf<'_>, usize)> {
        if row >= self.len() {
            bail!(Index, "index {row} is out of range for length {}", self.len());
        }
        let (_, leaf, row) = self.entry.locate(row);
        Ok((leaf, row))
    }
}
