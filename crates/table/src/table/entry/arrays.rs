//! A column's rows as checked Arrow arrays of one type.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_schema::{DataType, Field, FieldRef};
use stridewise_core::error::Result;
use stridewise_core::interrupt::checkpoint;

use super::{Chunk, Entry, Leaf};
use crate::column::arrow::holds_tensors;
use crate::column::parts::{position, running_ends};
use crate::column::{ArrowData, Column};
use crate::table::arrays::{self, COPY_BYTES};
use crate::table::in_column;
use crate::table::value::is_plain_list;

/// The most rows that are copied into one array.
const GATHERED_ROWS: usize = 1 << 16;

impl Entry {
    /// The field that holds the rows as they came, or else as plain lists. If neither does, it is
    /// the first chunk's, and [`Entry::arrays`] says what does not suit it.
    pub(in crate::table) fn arrow_field(&self, name: &str) -> FieldRef {
        let row_type = &self.row_type;
        let lists = || arrays::lists_field(row_type.tensors?);
        match row_type.common.clone().or_else(lists).or_else(|| row_type.stored.clone()) {
            Some(field) => Arc::new(Field::clone(&field).with_name(name)),
            None => Arc::new(Field::new(name, DataType::Null, true)),
        }
    }

    /// Whether every row came in plain lists that differ from `field`'s by their names at most.
    pub(in crate::table) fn is_stored_as_lists(&self, field: &Field) -> bool {
        let is_alike =
            |own: &Field| is_plain_list(own) && own.data_type().equals_datatype(field.data_type());
        is_plain_list(field)
            && self
                .chunks
                .iter()
                .all(|chunk| matches!(chunk, Chunk::Stored(it) if is_alike(it.field())))
    }

    /// The rows in the type of [`Entry::arrow_field`].
    pub(in crate::table) fn to_arrays(&self, name: &str) -> Result<ArrowData> {
        let field = Arc::new(Field::clone(&self.arrow_field(name)).with_nullable(true));
        Ok(ArrowData::new(field.clone(), self.arrays(name, &field)?))
    }

    /// The rows in the type of `field`. Only picked rows, and those of another type, are copied.
    pub(in crate::table) fn arrays(&self, name: &str, field: &FieldRef) -> Result<Vec<ArrayRef>> {
        let mut arrays = Vec::new();
        for chunk in self.chunks.iter().filter(|chunk| chunk.len() > 0) {
            checkpoint()?;
            arrays.extend(match chunk {
                Chunk::Tensors(column) => {
                    from_tensors(column, field).map_err(|e| in_column(e, name))?
                }
                Chunk::Stored(stored) => {
                    let (array, rows) = stored.checked(name)?;
                    let array = array.slice(rows.start, rows.len());
                    converted(stored.field(), array, field).map_err(|e| stored.blame(name, e))?
                }
                Chunk::Picked(source, rows) => source.gather(name, rows, field)?,
            });
        }
        Ok(arrays)
    }

    /// A copy of the listed rows, which are in range, in the type of `field`.
    pub(in crate::table) fn gather(
        &self,
        name: &str,
        mut rows: &[usize],
        field: &FieldRef,
    ) -> Result<Vec<ArrayRef>> {
        let mut arrays = Vec::new();
        while !rows.is_empty() {
            checkpoint()?;
            let (mut count, mut nbytes) = (0, 0);
            while count < rows.len().min(GATHERED_ROWS) && nbytes < COPY_BYTES {
                nbytes += self.nbytes(rows[count]..rows[count] + 1);
                count += 1;
            }
            arrays::require_room(nbytes)?;
            let (sources, places) = self.sources_of(name, &rows[..count], field)?;
            interleave_into(&mut arrays, &sources, &places).map_err(|e| in_column(e, name))?;
            rows = &rows[count..];
        }
        Ok(arrays)
    }

    /// Arrays of the type of `field` that hold `rows`, and for each row its array and its place.
    /// Interleaving costs time for every array that it is given, so all of them are used.
    fn sources_of(&self, name: &str, rows: &[usize], field: &FieldRef) -> Result<Sources> {
        // For each chunk: which of `rows` lie in it, and where.
        let (mut groups, mut known) =
            (Vec::<(Leaf<'_>, Vec<usize>, Vec<usize>)>::new(), HashMap::new());
        for (turn, &row) in rows.iter().enumerate() {
            let (chunk, leaf, place) = self.locate(row);
            let group = *known.entry(std::ptr::from_ref(chunk)).or_insert_with(|| {
                groups.push((leaf, Vec::new(), Vec::new()));
                groups.len() - 1
            });
            groups[group].1.push(turn);
            groups[group].2.push(place);
        }
        let (mut sources, mut places) = (Vec::new(), vec![(0, 0); rows.len()]);
        for (leaf, turns, own_rows) in groups {
            let copies = match leaf {
                Leaf::Tensors(column) => from_tensors(&column.pick(own_rows.into())?, field)
                    .map_err(|e| in_column(e, name))?,
                Leaf::Stored(stored) => {
                    let (array, meant) = stored.checked(name)?;
                    let within = |at| own_rows.iter().map(move |row| (at, meant.start + row));
                    if is_of_type(stored.field(), array, field) {
                        turns.iter().zip(within(sources.len())).for_each(|(&t, at)| places[t] = at);
                        sources.push(array.clone());
                        continue;
                    }
                    let own: Vec<_> = within(0).collect();
                    let copy = arrays::interleave(std::slice::from_ref(array), &own);
                    let copies = copy.and_then(|copy| converted(stored.field(), copy, field));
                    copies.map_err(|error| stored.blame(name, error))?
                }
            };
            let ends = running_ends(copies.iter().map(|copy| copy.len()));
            for (row, &turn) in turns.iter().enumerate() {
                let (at, place) = position(&ends, row);
                places[turn] = (sources.len() + at, place);
            }
            sources.extend(copies);
        }
        Ok((sources, places))
    }
}

type Sources = (Vec<ArrayRef>, Vec<(usize, usize)>);

/// Adds copies of the rows at `places` to `out`. Together, several dictionaries may have more
/// entries than their keys can count, so what does not go into one array is halved.
fn interleave_into(
    out: &mut Vec<ArrayRef>,
    sources: &[ArrayRef],
    places: &[(usize, usize)],
) -> Result<()> {
    match (arrays::interleave(sources, places), places) {
        (Ok(array), _) => out.push(array),
        (Err(_), &[(at, row)]) => out.push(sources[at].slice(row, 1)),
        (Err(_), _) => {
            let (front, back) = places.split_at(places.len() / 2);
            interleave_into(out, sources, front)?;
            interleave_into(out, sources, back)?;
        }
    }
    Ok(())
}

/// Whether `array`, whose field is `own`, already has the type of `wanted` and means the same.
fn is_of_type(own: &FieldRef, array: &ArrayRef, wanted: &FieldRef) -> bool {
    array.data_type() == wanted.data_type() && arrays::common_field(wanted, own).is_some()
}

/// The rows of `array`, whose field is `own`, in the type of `wanted`.
fn converted(own: &FieldRef, array: ArrayRef, wanted: &FieldRef) -> Result<Vec<ArrayRef>> {
    if is_of_type(own, &array, wanted) {
        return Ok(vec![array]);
    }
    if arrays::common_field(wanted, own).is_some() {
        let slices = arrays::slices_to_copy(&array);
        return slices.iter().map(|slice| arrays::conform(slice, wanted.data_type())).collect();
    }
    if !holds_tensors(own) {
        return Err(arrays::refusal(own.data_type(), wanted.data_type()));
    }
    from_tensors(&Column::from_arrow_data(&ArrowData::new(own.clone(), vec![array]))?, wanted)
}

/// Tensors in the type of `wanted`, which must be plain lists unless all rows are null.
fn from_tensors(column: &Column, wanted: &FieldRef) -> Result<Vec<ArrayRef>> {
    let conformed = |lists: &ArrayRef| match lists.data_type() {
        own if !own.is_null() && arrays::has_tensor_extension(wanted) => {
            Err(arrays::refusal(own, wanted.data_type()))
        }
        _ => arrays::conform(lists, wanted.data_type()),
    };
    arrays::to_lists(column)?.iter().map(conformed).collect()
}
