//! Brings together the rows of each batch, in bounded memory.
//!
//! What a batch holds depends on the whole table: a column gets a mask if any of its rows is short,
//! and a shuffle covers all the rows. So a table is first surveyed, and then read again unless it
//! was small enough to keep.

use std::path::Path;

use stridewise::batch::Input as Collated;
use stridewise::{Batch, Collator, Result, Table};
use stridewise_core::error::error;

use super::column::Found;
use super::decoding::Decoding;
use super::order::Lengths;
use super::spill;
use crate::input::{Arranged, Images, Input, Survey, Tables, blame};
use crate::shapes::for_each_shape;
use crate::terminal::Progress;

/// About the most of a table that is kept in memory.
pub(super) const HELD_BYTES: usize = 64 << 20;
/// What a row of a column takes besides its values: its offset and its shape.
const CELL_BYTES: usize = 16;

pub(super) enum Rows<'a> {
    /// Arrays, which are read a batch at a time.
    Arrays(Arranged<'a>),
    /// A table that is all in memory.
    Held(Table),
    /// A larger one, with the columns that are needed and about their size.
    Stored { tables: &'a Tables, columns: Vec<String>, nbytes: usize },
}

/// The rows of one batch.
pub(super) struct Picked<'a> {
    /// The number of each in the input.
    pub numbers: &'a [i64],
    place: Place<'a>,
}

enum Place<'a> {
    Arrays(&'a Arranged<'a>),
    /// A table that has the rows, and where each is in it.
    Table(&'a Table, &'a [i64]),
}

pub(super) type EachBatch<'a> = dyn FnMut(Picked<'_>) -> Result<()> + 'a;

impl<'a> Rows<'a> {
    /// Surveys a table: gives its rows and the columns to be batched, and records their lengths.
    pub fn of_tables(
        tables: &'a Tables,
        decoding: &Decoding,
        lengths: &mut Lengths,
    ) -> Result<(Self, Vec<Found>)> {
        let decodes = decoding.is_wanted() || tables.are_image_files();
        let mut images = if decodes { Images::candidates(tables) } else { Vec::new() };
        let (tensor_names, binary_names) =
            (tables.tensor_names(), images.iter().map(|i| i.name.clone()).collect::<Vec<_>>());
        let mut read = tensor_names.clone();
        read.extend(binary_names.iter().map(String::as_str));

        let mut survey = Survey::new(tables, &tensor_names)?;
        let (mut held, mut nbytes) = (Vec::new(), 0);
        tables.for_each("reading", &read, |rows| {
            survey.add(&rows)?;
            images.iter_mut().try_for_each(|images| images.add(&rows).map(drop))?;
            for name in &tensor_names {
                if let Some(lengths) = lengths.of(name)
                    && let Some(column) = tables.tensors(&rows, name)?
                {
                    for_each_shape(&column, |shape| lengths.add(shape))?;
                }
            }
            nbytes += rows.approximate_bytes()? + rows.len() * read.len() * CELL_BYTES;
            if nbytes <= HELD_BYTES {
                held.push(rows)
            } else {
                held.clear()
            }
            Ok(())
        })?;

        images.retain(Images::are_images);
        decoding.require_images(&tables.label, &images)?;
        let mut found: Vec<_> =
            images.into_iter().map(|images| decoding.column(images)).collect::<Result<_>>()?;
        for column in survey.finish() {
            let column = Found::of_tensors(&column.name, column.dtype, column.shapes);
            let mut column = column.map_err(|error| blame(error, &tables.label))?;
            let typed = tables.model.column(&column.name).and_then(|rows| rows.shapes());
            column.holds_numbers &= !typed.is_ok_and(|shapes| shapes.shape()[1] > 0);
            found.push(column);
        }
        let columns = found.iter().map(|column| column.name.clone()).collect();
        let rows = match held.is_empty() {
            true => Self::Stored { tables, columns, nbytes },
            false => Self::Held(Table::concat(&held)?),
        };
        Ok((rows, found))
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Arrays(arranged) => arranged.rows,
            Self::Held(table) => table.len(),
            Self::Stored { tables, .. } => tables.rows,
        }
    }

    /// Passes the rows of each batch of `plan` to `each`, in order. Temporary files may go into the
    /// folder `scratch`.
    pub fn for_each_batch(
        &self,
        plan: &[Vec<i64>],
        scratch: &Path,
        each: &mut EachBatch<'_>,
    ) -> Result<()> {
        // The bar is not drawn before any dealing, which has its own, is done.
        let mut progress = None;
        let each = &mut |picked: Picked<'_>| {
            let start = || Progress::of_rows("batching", plan.iter().map(Vec::len).sum());
            let (progress, rows) = (progress.get_or_insert_with(start), picked.numbers.len());
            each(picked).and_then(|()| progress.advance(rows))
        };
        let mut from_whole =
            |table| plan.iter().try_for_each(|numbers| each(Picked::new(numbers, table, numbers)));
        match self {
            Self::Held(table) => from_whole(table),
            Self::Arrays(arranged) => plan
                .iter()
                .try_for_each(|numbers| each(Picked { numbers, place: Place::Arrays(arranged) })),
            Self::Stored { tables, columns, nbytes } => {
                let columns: Vec<_> = columns.iter().map(String::as_str).collect();
                if plan.iter().flatten().zip(0..).all(|(&row, place)| row == place) {
                    in_order(tables, &columns, plan, each)
                } else if let Some(table) = tables.mapped()? {
                    from_whole(&table)
                } else {
                    spill::for_each_batch(tables, &columns, *nbytes, plan, scratch, each)
                }
            }
        }
    }
}

/// The batches of a plan that takes the rows as they come.
fn in_order(
    tables: &Tables,
    columns: &[&str],
    plan: &[Vec<i64>],
    each: &mut EachBatch<'_>,
) -> Result<()> {
    let mut scan = tables.scan(columns)?;
    // The rows at hand, and how many of them have been used.
    let (mut window, mut used) = (tables.model.select(columns)?, 0);
    for numbers in plan {
        if window.len() - used < numbers.len() {
            let mut pieces = vec![window.slice(used..)?];
            let mut rows = pieces[0].len();
            while rows < numbers.len() {
                let short = || error!(Format, "{}: it has fewer rows than it claims", tables.label);
                let piece = scan.next().ok_or_else(short)??;
                rows += piece.len();
                pieces.push(piece);
            }
            (window, used) = (Table::concat(&pieces)?, 0);
        }
        let picks: Vec<_> = (used..used + numbers.len()).map(|row| row as i64).collect();
        each(Picked::new(numbers, &window, &picks))?;
        used += numbers.len();
    }
    Ok(())
}

impl<'a> Picked<'a> {
    /// The input's rows `numbers`, which are the rows `picks` of `table`.
    pub fn new(numbers: &'a [i64], table: &'a Table, picks: &'a [i64]) -> Self {
        Self { numbers, place: Place::Table(table, picks) }
    }

    /// The batch of the column at `index`, whose collator this is. An error names the row as the
    /// `input` has it.
    pub fn collate(&self, index: usize, collator: &Collator, input: &Input) -> Result<Batch> {
        match self.place {
            Place::Arrays(arranged) => arranged.columns[index].1.with_rows(self.numbers, |rows| {
                collator.run_inputs(std::iter::once(Ok(Collated::Rows(rows))))
            }),
            Place::Table(table, picks) => collator.run(table, Some(picks)).map_err(|error| {
                error.rename_row(|row| {
                    let at = picks.iter().position(|&pick| pick == row as i64);
                    input.name_of_row(at.map_or(row, |at| self.numbers[at] as usize))
                })
            }),
        }
    }
}
