//! Surveys the input, and makes it a Loader's source.
//!
//! What a batch holds depends on the whole input: a column gets a mask if any of its rows is short.
//! So a table is first surveyed, and then read again unless it was small enough to keep.

use std::ops::Range;
use std::sync::Arc;

use stridewise::{Error, LazyTable, Mix, PartSource, PieceReader, Result, Table, with_row_index};
use stridewise_table::column::parts::running_ends;
use stridewise_table::format::tables::Part;

use super::column::Found;
use super::decoding::Decoding;
use crate::input::{ArrayColumn, ArrayTable, Findings, Named, Survey, Tables, blame};

/// About the most of an input that is kept whole.
const HELD_BYTES: usize = 128 << 20;
/// About how much a stream shuffles among. It holds two such buffers, and a page of the file for each
/// of the places that it draws them from, which together can take ten times as much.
const BUFFER_BYTES: usize = 32 << 20;
/// What a row of a column takes besides its values: its offset and its shape.
const CELL_BYTES: usize = 16;
/// A bucket answers each request slowly, so this many rows of arrays are asked for together.
const FETCHED_ROWS: usize = 64;

/// The surveyed rows of the input.
pub(super) struct Rows<'a> {
    input: Input<'a>,
    /// All of them, if they are few or mapped. Otherwise they are streamed.
    whole: Option<Table>,
    pub len: usize,
    nbytes: usize,
}

enum Input<'a> {
    Tables(&'a Tables),
    Arrays(Arc<ArrayTable>),
}

impl<'a> Rows<'a> {
    /// The rows of a table, and the columns to be batched.
    pub fn of_tables(
        tables: &'a Tables,
        decoding: &Decoding,
        must_stream: bool,
    ) -> Result<(Self, Vec<Found>)> {
        let mut survey = Survey::new(tables, &tables.tensor_names())?;
        if decoding.is_wanted() || tables.are_image_files() {
            survey = survey.with_images();
        }
        let read = survey.names();
        let mut held = Vec::new();
        let mut nbytes = 0;
        tables.for_each("reading", &read, |rows| {
            survey.add(&rows)?;
            nbytes += rows.approximate_bytes()? + rows.len() * read.len() * CELL_BYTES;
            held.push(rows);
            if must_stream || nbytes > HELD_BYTES {
                held.clear();
            }
            Ok(())
        })?;
        let whole = match held[..] {
            _ if must_stream => None,
            [] => tables.mapped()?,
            _ => Some(Table::concat(&held)?),
        };

        let Findings { tensors, images, .. } = survey.finish();
        decoding.require_images(&tables.label, &images)?;
        let mut found = Vec::new();
        for images in images {
            let stored =
                if whole.is_some() { &images.name } else { tables.lazy_name(&images.name) };
            found.push(decoding.column(stored.to_owned(), images)?);
        }
        for column in tensors {
            let column = Found::of_tensors(&column.name, column.dtype, column.shapes);
            let mut column = column.map_err(|error| blame(error, &tables.label))?;
            let typed = tables.schema.column(&column.name).and_then(|rows| rows.shapes());
            column.holds_numbers &= !typed.is_ok_and(|shapes| shapes.shape()[1] > 0);
            found.push(column);
        }
        Ok((Self { input: Input::Tables(tables), whole, len: tables.rows, nbytes }, found))
    }

    /// The rows of arrays, whose headers tell all that a survey needs, and their columns.
    pub fn of_arrays(table: ArrayTable, must_stream: bool) -> Result<(Self, Vec<Found>)> {
        table.require_whole_rows()?;
        let mut found = Vec::new();
        for (name, column) in &table.columns {
            let column = Found::of_tensors(name, column.dtype(), column.shapes()?);
            found.push(column.map_err(|error| blame(error, &table.arrays.label))?);
        }
        let nbytes = table.arrays.nbytes();
        let is_open = |(_, column): &(_, ArrayColumn)| matches!(column, ArrayColumn::Stacked(..));
        let whole = if must_stream {
            None
        } else if table.columns.iter().all(is_open) {
            Some(table.slice(0..table.rows)?)
        } else if nbytes <= HELD_BYTES {
            Some(Table::concat(&table.scan().collect::<Result<Vec<_>>>()?)?)
        } else {
            None
        };
        Ok((Self { len: table.rows, input: Input::Arrays(table.into()), whole, nbytes }, found))
    }

    /// The rows, with their numbers in a column called `row_index`.
    pub fn source(&self, row_index: &str) -> Result<Mix> {
        let lazy = match (&self.whole, &self.input) {
            (Some(table), _) => return Ok((&with_row_index(table.clone(), row_index, 0)?).into()),
            (None, Input::Tables(tables)) => tables.lazy()?,
            (None, Input::Arrays(table)) => LazyTable::of_parts(ArrayParts::new(table))?,
        };
        Ok((&lazy.with_row_index(row_index)?).into())
    }

    /// How many of them a stream may hold.
    pub fn buffer(&self) -> usize {
        (BUFFER_BYTES / self.nbytes.div_ceil(self.len.max(1)).max(1)).max(1)
    }

    /// Names the file of the row in a Loader's error. Over a stream, the Loader has done so itself.
    pub fn blame(&self, error: Error) -> Error {
        error.rename_row(|row| match &self.input {
            Input::Tables(tables) => tables.name_of_row(row),
            Input::Arrays(table) => table.name_of_row(row),
        })
    }
}

/// Arrays as the parts of a stream.
struct ArrayParts {
    table: Arc<ArrayTable>,
    parts: Vec<Part>,
    /// The row at which each part ends.
    ends: Arc<[usize]>,
}

impl ArrayParts {
    fn new(table: &Arc<ArrayTable>) -> Self {
        // Parts are shuffled before they are read, so parts of one row give a whole shuffle.
        let is_local = table.arrays.files.iter().all(|file| file.is_local());
        let parts = table.parts(if is_local { 1 } else { FETCHED_ROWS });
        let ends = running_ends(parts.iter().map(|part| part.rows));
        Self { table: table.clone(), parts, ends }
    }

    fn start(&self, part: usize) -> usize {
        self.ends[part] - self.parts[part].rows
    }
}

impl PartSource for ArrayParts {
    fn schema(&self) -> Result<Table> {
        self.table.slice(0..self.table.rows.min(1))?.slice(..0)
    }

    fn parts(&self) -> &[Part] {
        &self.parts
    }

    fn open(&self, part: usize, rows: Range<usize>, _: &[String]) -> Result<Box<dyn PieceReader>> {
        let table = self.table.clone();
        let start = self.start(part);
        Ok(Box::new(std::iter::once_with(move || {
            table.slice(start + rows.start..start + rows.end)
        })))
    }

    fn place(&self, part: usize, row: usize) -> String {
        self.table.name_of_row(self.start(part) + row)
    }
}
