//! A collator with its columns found in one table, which makes batches of the rows that it is told.

use std::ops::Range;

use stridewise_core::error::{Result, bail, error};
use stridewise_table::column::Rows;
use stridewise_table::table::Table;

use super::assembly::Made;
use super::collator::in_field;
use super::form::Form;
use super::input::row_numbers;
use super::sequences::padded_documents;
use super::{Batch, Collator, Field, Input, Known, Side};
use crate::expr::compute::MadeAhead;
use crate::expr::rows::Fetched;
use crate::expr::{Evaluator, Holds, Leaf, StoredColumn};

/// A column of text that says where each row came from, for the warnings of steps. As a column it
/// stays with its rows when they are copied or joined with others. No user's column has this name.
pub(crate) const ROW_NAMES: &str = "\0row names";

/// A collator, and what it reads of one table.
pub(crate) struct Bound {
    pub(super) collator: Collator,
    pub(super) rows: usize,
    /// For each field, the column that it reads as it is, if it does.
    columns: Vec<Option<StoredColumn>>,
    pub evaluator: Evaluator,
}

/// The rows of one batch.
#[derive(Clone, Debug, Default)]
pub(crate) struct Picks {
    /// Rows of the bound table.
    pub rows: Vec<i64>,
    /// For each pick, the hash that its random steps draw from. Empty if there are none.
    pub draws: Vec<u64>,
    pub packs: Option<Packs>,
    pub known: Known,
}

/// How picks are laid into sequences of one length.
#[derive(Clone, Debug)]
pub(crate) struct Packs {
    pub pack_to: usize,
    /// The pick after each pack's last.
    pub ends: Vec<usize>,
    /// For each pick, the part of its truncated row that the pack holds.
    pub fragments: Vec<Range<usize>>,
}

impl Collator {
    /// Finds the columns in `table`, and checks all that their types can show.
    pub(crate) fn bind(&self, table: &Table) -> Result<Bound> {
        let bound = self.bind_scattered(table)?;
        bound.evaluator.check_order().map(|()| bound)
    }

    /// [`Collator::bind`] for rows that are not each other's neighbours. What is made from
    /// neighbours must then be [`Known`].
    pub(crate) fn bind_scattered(&self, table: &Table) -> Result<Bound> {
        let mut columns = Vec::with_capacity(self.fields.len());
        for (name, field) in self.fields.iter() {
            let find = |column| {
                let column = StoredColumn::find(table, column)?;
                field.check_rows(&column.outline()).map(|()| column)
            };
            let found = field.plain_column(name).map(find);
            columns.push(found.transpose().map_err(|error| in_field(error, name))?);
        }
        let ahead = MadeAhead::find(&self.program, table)?;
        let find = |Leaf { name, user, is_mended }| {
            let table = ahead.source_of(name, table);
            StoredColumn::find_for_steps(table, name, is_mended).map_err(|error| error.within(user))
        };
        let mut leaves = self.program.leaves().map(find).collect::<Result<Vec<_>>>()?;
        if self.uses_images() {
            leaves.extend(StoredColumn::find(table, ROW_NAMES).ok());
        }
        let mut evaluator = self.evaluator(leaves)?.of_table(table);
        evaluator.ahead = ahead;
        Ok(Bound { collator: self.clone(), rows: table.len(), columns, evaluator })
    }

    /// Refuses multiples that packs of this length cannot keep. A pack is planned once for all its
    /// fields, and a sequence that it cuts must end on a multiple too.
    pub(crate) fn check_multiples(&self, pack_to: usize) -> Result<()> {
        let mut packed = self.fields.iter().filter(|(_, field)| field.packed);
        let Some((first_name, first)) = packed.next() else { return Ok(()) };
        let multiple = first.sequence_multiple();
        for (name, field) in packed {
            let option = match field.sequence_multiple() {
                own if own != multiple => "multiple_of",
                2.. if field.documents != first.documents => "documents",
                _ => continue,
            };
            bail!(
                Value,
                "fields {first_name:?} and {name:?} would be padded in different places: under \
                 pack_to, give every packed field the same {option}"
            );
        }
        if !pack_to.is_multiple_of(multiple) {
            let error =
                error!(Value, "pack_to={pack_to} must be a multiple of multiple_of={multiple}");
            return Err(in_field(error, first_name));
        }
        Ok(())
    }

    /// Refuses fields that cannot be made under `pack_to`.
    pub(crate) fn check_packable(&self, bound: &Bound) -> Result<()> {
        for (number, (name, field)) in self.fields.iter().enumerate() {
            let check = || match field.form() {
                Form::Padded if bound.is_known_to_have_axis(number) => bail!(
                    Value,
                    "under pack_to, a field whose rows have an axis must say packed=True or as_list=True"
                ),
                Form::Packed if !bound.has_axis(number) => {
                    bail!(Value, "the rows have no axis to be packed along")
                }
                Form::Packed if field.collate.pad_side == Side::Left => {
                    bail!(
                        Value,
                        "pad_side does not apply under pack_to, which pads a pack at its end"
                    )
                }
                Form::Packed => {
                    field.collate.check_joinable()?;
                    if bound.computed_node(number).is_none() {
                        bound.lengths(number, Some(&[]))?;
                    }
                    Ok(())
                }
                Form::Padded | Form::List => Ok(()),
            };
            check().map_err(|error| in_field(error, name))?;
        }
        if !self.fields.iter().any(|(_, field)| field.packed) {
            bail!(Value, "pack_to needs a field that says packed=True");
        }
        Ok(())
    }
}

impl Bound {
    /// Whether a field's rows are tensors that are not known to be scalars.
    pub fn has_axis(&self, field: usize) -> bool {
        match (&self.columns[field], self.collator.plans[field].node) {
            (Some(StoredColumn::Tensors(column)), _) => !matches!(column.rank(), Ok(Some(0))),
            (_, Some(node)) => {
                let outline = self.evaluator.outline(node);
                outline.may_hold(Holds::Tensors) && outline.rank != Some(0)
            }
            _ => false,
        }
    }

    /// [`Bound::has_axis`], but for what a user's function makes, which may well be a scalar.
    fn is_known_to_have_axis(&self, field: usize) -> bool {
        let outline = self.collator.plans[field].node.map(|node| self.evaluator.outline(node));
        self.has_axis(field) && outline.is_none_or(|o| o.is_measurable || o.rank.is_some())
    }

    /// A field's length after truncation, in the listed rows or in all, from stored shapes. It counts
    /// the padding between a row's documents. Errors do not name the field.
    pub fn lengths(&self, field: usize, rows: Option<&[i64]>) -> Result<Vec<usize>> {
        let (_, own @ Field { collate, .. }) = &self.collator.fields[field];
        let mut lengths = self.whole_lengths(field, rows)?;
        let Some(node) = self.collator.plans[field].documents.filter(|_| own.pads_documents())
        else {
            lengths.iter_mut().for_each(|length| *length = collate.kept_range(*length).len());
            return Ok(lengths);
        };
        if self.collator.program.any_in(node, |step| step.is_random) {
            bail!(
                Value,
                "documents that multiple_of pads decide a row's length, so cannot be random"
            );
        }
        for (length, row) in lengths.iter_mut().zip(row_numbers(rows, self.rows)?) {
            let documents = self.evaluator.run(&[node], &[row], &[])?;
            *length =
                padded_documents(collate, &documents[0][0], *length).map_err(|e| e.at_row(row))?;
        }
        Ok(lengths)
    }

    fn whole_lengths(&self, field: usize, rows: Option<&[i64]>) -> Result<Vec<usize>> {
        let collate = &self.collator.fields[field].1.collate;
        let node = match (&self.columns[field], self.collator.plans[field].node) {
            (Some(column @ StoredColumn::Tensors(_)), _) => {
                let rows = Input::read(column, rows)?.into_numbers()?;
                return rows.map_shapes(|shape| collate.length_of(shape));
            }
            (_, Some(node)) => node,
            (column, None) => {
                let kind = column.as_ref().map_or("missing", |column| column.outline().kind());
                bail!(Type, "the rows are {kind}, not sequences of numbers")
            }
        };
        let rows = row_numbers(rows, self.rows)?;
        self.evaluator.map_shapes(node, &rows, |shape| collate.length_of(shape))
    }

    /// Reads together the files that `nodes` need in `rows`, which may then be made one by one.
    pub fn fetch(&self, nodes: &[usize], rows: &[usize], draws: &[u64]) -> Result<Fetched<'_>> {
        self.evaluator.fetch(nodes, rows, draws)
    }

    /// The batch of `picks`. Errors name rows of the bound table.
    pub fn batch(&self, picks: &Picks) -> Result<Batch> {
        if let Some(Packs { ends, fragments, .. }) = &picks.packs {
            let count = picks.rows.len();
            assert!(
                fragments.len() == count && ends.is_sorted() && ends.last().unwrap_or(&0) == &count
            );
        }
        let with_long_rows = self.make_long_rows(picks)?;
        let known = with_long_rows.as_ref().unwrap_or(&picks.known);
        self.make(Some(&picks.rows), &picks.draws, picks.packs.as_ref(), known)
    }

    pub(super) fn make(
        &self,
        rows: Option<&[i64]>,
        draws: &[u64],
        packs: Option<&Packs>,
        known: &Known,
    ) -> Result<Batch> {
        let numbers = row_numbers(rows, self.rows)?;
        let made = match self.collator.program.is_empty() {
            true => Made::default(),
            false => self.collator.make_rows(&self.evaluator, numbers.clone(), draws, known)?,
        };
        let mut first = None;
        let plain = self.columns.iter().flatten().map(|column| match column {
            StoredColumn::Tensors(column) => {
                let first =
                    first.get_or_insert_with(|| Rows::picked(column, &numbers).noting_run());
                Ok(Input::Rows(first.picked_alike(column)))
            }
            _ => Input::read(column, rows),
        });
        self.collator.assemble(plain, made, packs)
    }
}
