//! A table seen as named arrays.

use std::cell::RefCell;
use std::collections::HashSet;

use stridewise::{Collate, Result, Tensor};
use stridewise_core::error::{bail, error};
use stridewise_table::format::bundle::Entry;

use super::array_table::NAME_COLUMN;
use super::{Cursor, Named, RowsAre, Survey, Surveyed, Tables, blame};
use crate::shapes::for_each_shape;

/// A column whose rows all have one shape is one array. Any other gives an array for each row,
/// named like `column.07`, or by the column `name` if that names each tensor of the table.
pub(crate) struct Flattened<'a> {
    tables: &'a Tables,
    /// The columns that no array stands for.
    pub left_out: Vec<&'a str>,
    /// The null rows, which have no array.
    pub nulls: usize,
    columns: Vec<Surveyed>,
    entries: Vec<Entry>,
    /// For each entry its column, and its row unless it is the whole column.
    origins: Vec<(usize, Option<usize>)>,
    /// A column and how far it has been read, kept since its rows are asked for in order.
    cursor: RefCell<Option<(usize, Cursor<'a>)>>,
}

impl<'a> Flattened<'a> {
    pub fn new(tables: &'a Tables, rows: Option<RowsAre>) -> Result<Self> {
        if rows == Some(RowsAre::Files) {
            bail!(
                Value,
                "--rows files is for making a table; to take one apart, use --rows arrays"
            );
        }
        let columns = Survey::of(tables)?;
        let mut left_out = tables.other_names();
        let names =
            if rows == Some(RowsAre::FirstAxis) { None } else { row_names(tables, &columns)? };
        let (mut entries, mut origins, mut nulls) = (Vec::new(), Vec::new(), 0);
        let width = tables.rows.saturating_sub(1).to_string().len();
        for (at, Surveyed { name, dtype, shapes }) in columns.iter().enumerate() {
            let is_split = names.is_some() || rows == Some(RowsAre::Arrays);
            let shape = match shapes.common() {
                None if tables.rows == 0 => {
                    Some(tables.schema.column(name)?.row_shape().unwrap_or_default().to_vec())
                }
                shape => shape.filter(|_| !is_split),
            };
            if let Some(shape) = shape {
                entries.push(Entry::new(name, *dtype, &[&[tables.rows], &shape[..]].concat())?);
                origins.push((at, None));
                continue;
            }
            if rows == Some(RowsAre::FirstAxis) {
                let (label, nulls) = (&tables.label, shapes.nulls);
                bail!(
                    Value,
                    "{label}: column {name:?} has rows of {shapes} and {nulls} null ones, so it is not one array; leave out --rows, or pad it with `stridewise batch`"
                );
            }
            nulls += if names.is_some() { 0 } else { shapes.nulls };
            for (row, shape) in shapes_of(tables, name)? {
                let name = names
                    .as_ref()
                    .map_or_else(|| format!("{name}.{row:0width$}"), |n| n[row].clone());
                entries.push(Entry::new(name, *dtype, &shape)?);
                origins.push((at, Some(row)));
            }
        }
        left_out.retain(|&name| names.is_none() || name != NAME_COLUMN);
        Ok(Self { tables, left_out, nulls, columns, entries, origins, cursor: None.into() })
    }

    /// The name of the column that the array at `index` comes from.
    pub fn column_of(&self, index: usize) -> &str {
        &self.columns[self.origins[index].0].name
    }

    fn row(&self, column: usize, row: usize) -> Result<Tensor> {
        let name = self.columns[column].name.as_str();
        let mut slot = self.cursor.borrow_mut();
        let (_, cursor) = match slot.take().filter(|(own, at)| *own == column && at.row <= row) {
            Some(cursor) => slot.insert(cursor),
            None => slot.insert((column, Cursor::new(self.tables, &[name])?)),
        };
        while let held = cursor.peek()?.len()
            && row >= cursor.row + held
        {
            cursor.take(held)?;
        }
        let place = row - cursor.row;
        let tensor = cursor.peek()?.column(name)?.get(place)?;
        tensor.ok_or_else(|| {
            error!(Format, "{}: the file changed while it was read", self.tables.label)
        })
    }
}

impl Named for Flattened<'_> {
    fn entries(&self) -> &[Entry] {
        &self.entries
    }

    fn visit(&self, index: usize, each: &mut dyn FnMut(Tensor) -> Result<()>) -> Result<()> {
        if let (column, Some(row)) = self.origins[index] {
            return each(self.row(column, row)?);
        }
        let name = self.column_of(index);
        for table in self.tables.scan(&[name])? {
            let column = table?.column(name)?;
            if !column.is_empty() {
                each(Collate::new().run(&column).map_err(|e| blame(e, self.place(index)))?.values)?;
            }
        }
        Ok(())
    }

    fn are_rows(&self) -> bool {
        self.columns.len() == 1
            && self.origins.len() == self.tables.rows
            && self.origins.iter().all(|(_, row)| row.is_some())
    }

    fn place(&self, index: usize) -> String {
        let row = self.origins[index].1.map(|row| format!(": row {row}")).unwrap_or_default();
        format!("{}: column {:?}{row}", self.tables.label, self.column_of(index))
    }
}

/// The number and the shape of each row that is not null.
fn shapes_of(tables: &Tables, name: &str) -> Result<Vec<(usize, Vec<usize>)>> {
    let (mut shapes, mut row) = (Vec::new(), 0);
    for table in tables.scan(&[name])? {
        for_each_shape(&table?.column(name)?, |shape| {
            shapes.extend(shape.map(|shape| (row, shape.to_vec())));
            row += 1;
        })?;
    }
    Ok(shapes)
}

/// The column `name`, if there are as many tensors as rows and it gives each a name of its own.
fn row_names(tables: &Tables, columns: &[Surveyed]) -> Result<Option<Vec<String>>> {
    let tensors: usize =
        columns.iter().map(|column| column.shapes.rows - column.shapes.nulls).sum();
    if tensors != tables.rows || !tables.schema.holds_strings(NAME_COLUMN).unwrap_or(false) {
        return Ok(None);
    }
    let mut names = Vec::new();
    for table in tables.scan(&[NAME_COLUMN])? {
        names.extend(table?.strings(NAME_COLUMN, None)?.into_iter().flatten());
    }
    let are_unique = names.iter().collect::<HashSet<_>>().len() == tables.rows;
    Ok(are_unique.then_some(names))
}
