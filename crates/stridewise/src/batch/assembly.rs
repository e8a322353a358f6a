//! The rows of all fields, made into one batch.

use std::sync::OnceLock;

use stridewise_core::error::{Error, Result, bail, error};
use stridewise_core::threads::parallel_for;
use stridewise_table::column::Column;

use super::collator::{Collator, Plan, in_field};
use super::form::needs_numbers;
use super::rows::{BatchRows, MadeRows};
use super::sequences::Sequences;
use super::{Batch, Field, Input, Known, Output, Packs};
use crate::expr::{Evaluator, Value};

/// Small fields are divided among threads once they have this many rows between them.
const SHARED_ROWS: usize = 16 << 10;
/// The elements of the largest row of a small field.
const SMALL_FIELD_ROW: usize = 64;

/// What the fields' expressions made of one batch's rows.
#[derive(Default)]
pub(super) struct Made {
    /// The table's row at each place in the batch.
    rows: Vec<usize>,
    /// For each field, its rows if they were made all at once.
    stacks: Vec<Option<Column>>,
    /// The rows of the other fields that have an expression, in order.
    others: Vec<MadeRows>,
    /// The lengths of each row's documents, for each field that has them.
    documents: Vec<Vec<Value>>,
    /// How deep each element is real, for each field whose mask needs that.
    depths: Vec<MadeRows>,
}

/// One field's rows, and the sequences that they are cut into if it is packed.
type Gathered<'a> = (Input<'a>, Option<Sequences>);

impl Collator {
    /// Runs the expressions on `rows`, which are in range, but for those that are `known`.
    pub(super) fn make_rows(
        &self,
        evaluator: &Evaluator,
        rows: Vec<usize>,
        draws: &[u64],
        known: &Known,
    ) -> Result<Made> {
        let stack = |plan: &Plan| {
            let node = plan.node.filter(|&node| known.of(node).is_none())?;
            self.program.time(&plan.time, || evaluator.run_stacked(node, &rows))
        };
        let stacks: Vec<_> = self.plans.iter().map(stack).collect();
        let unstacked = self.plans.iter().zip(&stacks).filter(|(_, stack)| stack.is_none());
        let others = unstacked.filter_map(|(plan, _)| plan.node);
        let documents = self.plans.iter().filter_map(|plan| plan.documents);
        let depths = self.plans.iter().filter_map(|plan| plan.depths);
        let wanted = others.clone().chain(depths.clone()).chain(documents);
        let unknown: Vec<_> = wanted.clone().filter(|&node| known.of(node).is_none()).collect();
        let mut fresh = evaluator.run(&unknown, &rows, draws)?.into_iter();
        let mut made =
            wanted.filter_map(|node| known.of(node).map(<[_]>::to_vec).or_else(|| fresh.next()));
        let describe = |(node, values): (usize, Vec<Value>)| {
            let is_blank = |value: &Value| match value {
                Value::List(items) => items.iter().all(Value::is_null),
                _ => value.is_null(),
            };
            let outline = match values.iter().all(is_blank) {
                true => evaluator.outline_without_rows(node),
                false => evaluator.outline(node).clone(),
            };
            MadeRows { values, numbers: rows.clone(), outline }
        };
        let others = others.zip(&mut made).map(describe).collect();
        let depths = depths.zip(&mut made).map(describe).collect();
        Ok(Made { others, depths, documents: made.collect(), stacks, rows })
    }

    /// The batch of `made`, and of one of `plain` for each field that has no expression.
    pub(super) fn assemble<'a>(
        &self,
        mut plain: impl Iterator<Item = Result<Input<'a>>>,
        made: Made,
        packs: Option<&Packs>,
    ) -> Result<Batch> {
        let Made { rows, stacks, others, documents, depths } = made;
        let stack = |field: usize| stacks.get(field)?.as_ref();
        let blame = |field: usize, error: Error| {
            // A stack knows its rows only by their places in the batch.
            let error =
                if stack(field).is_some() { error.renumber_row(|at| rows[at]) } else { error };
            in_field(error, &self.fields[field].0)
        };
        let mut others = others.into_iter();
        let mut documents = documents.into_iter();
        let mut all: Vec<Gathered<'_>> = Vec::with_capacity(self.fields.len());
        for (field, plan) in self.plans.iter().enumerate() {
            let input = match (stack(field), plan.node) {
                (Some(stack), _) => Some(Ok(Input::Rows(stack.into()))),
                (None, Some(_)) => others.next().map(Input::made),
                (None, None) => plain.next(),
            };
            let input = input.unwrap_or_else(|| bail!(Value, "it was given no rows"));
            let documents = plan.documents.and_then(|_| documents.next());
            let gathered =
                input.and_then(|input| self.cut(field, input, documents, packs, all.first()));
            all.push(gathered.map_err(|error| blame(field, error))?);
        }
        if packs.is_none() {
            self.check_without_packs()?;
        } else {
            self.check_equal_lengths(&all, blame)?;
            // Other fields give an entry for each sequence, and so for each of a row's documents.
            if let Some(owners) =
                all.iter().find_map(|(_, sequences)| sequences.as_ref()?.rows.clone())
            {
                for (input, _) in all.iter_mut().filter(|(_, sequences)| sequences.is_none()) {
                    *input = input.select(&owners)?;
                }
            }
        }
        let mut early = self.run_small_fields(&all, blame)?.into_iter();
        let mut outputs = Vec::with_capacity(self.names.len());
        let mut depths = depths.into_iter();
        for (field, (input, sequences)) in all.into_iter().enumerate() {
            let first_extra = outputs.len() + 1;
            match early.next().and_then(OnceLock::into_inner) {
                Some(done) => outputs.extend(done),
                None => self
                    .run_field(field, input, sequences.as_ref(), &mut outputs)
                    .map_err(|e| blame(field, e))?,
            }
            if let Some(depths) = self.plans[field].depths.and_then(|_| depths.next()) {
                let masked =
                    self.fields[field].1.mask_inner_lists(depths, &mut outputs[first_extra..]);
                masked.map_err(|error| blame(field, error))?;
            }
        }
        Ok(Batch { names: self.names.clone(), outputs })
    }

    /// Checks that a field has as many rows as the `first`, and finds its sequences.
    fn cut<'a>(
        &self,
        field: usize,
        input: Input<'a>,
        documents: Option<Vec<Value>>,
        packs: Option<&Packs>,
        first: Option<&Gathered<'_>>,
    ) -> Result<Gathered<'a>> {
        if let Some(expected) = first.map(|(first, _)| first.len()).filter(|&n| n != input.len()) {
            bail!(Value, "{} rows, but field {:?} has {expected}", input.len(), self.names[0]);
        }
        let (_, Field { collate, packed, .. }) = &self.fields[field];
        if let Some(option) = collate.option_for_numbers()
            && let Some(rows) = input.outline_of_objects()
        {
            return Err(needs_numbers(option, &rows));
        }
        let sequences = match documents {
            Some(lengths) => {
                Some(Sequences::of_documents(collate, &input.numbers()?, &lengths, packs)?)
            }
            None => packs.filter(|_| *packed).map(Sequences::of_packs),
        };
        Ok((input, sequences))
    }

    fn run_field(
        &self,
        field: usize,
        input: Input<'_>,
        sequences: Option<&Sequences>,
        outputs: &mut Vec<Output>,
    ) -> Result<()> {
        let Plan { refuses_padding, time, .. } = &self.plans[field];
        let run = || self.fields[field].1.run(input, sequences, *refuses_padding, outputs);
        self.program.time(time, run)
    }

    /// Makes the fields of small rows side by side, if there are enough: each is too quick to be
    /// split between threads. It gives a place for each field's outputs, or nothing.
    fn run_small_fields(
        &self,
        all: &[Gathered<'_>],
        blame: impl Fn(usize, Error) -> Error + Sync,
    ) -> Result<Vec<OnceLock<Vec<Output>>>> {
        let rows = all[0].0.len();
        if rows.saturating_mul(all.len()) < SHARED_ROWS {
            return Ok(Vec::new());
        }
        let is_small = |&field: &usize| {
            let Input::Rows(input) = &all[field].0 else { return false };
            let size = |row| input.peek(row).map_or(0, |found| found.shape.iter().product());
            // A workspace or pinned memory is set for the calling thread alone, so a worker would
            // put the field in the pool instead.
            self.fields[field].1.collate.convert.batch_allocator().is_pool()
                && [0, rows / 2, rows - 1].into_iter().all(|row| size(row) <= SMALL_FIELD_ROW)
        };
        let small: Vec<_> = (0..all.len()).filter(is_small).collect();
        let done: Vec<_> = all.iter().map(|_| OnceLock::new()).collect();
        if small.len() > 1 && rows * small.len() >= SHARED_ROWS {
            parallel_for(small.len(), &|task| {
                let (field, mut outputs) = (small[task], Vec::new());
                let (input, sequences) = &all[field];
                let ran = self.run_field(field, input.clone(), sequences.as_ref(), &mut outputs);
                _ = done[field].set(outputs);
                ran.map_err(|error| blame(field, error))
            })?;
        }
        Ok(done)
    }

    /// Packs are planned from one field's lengths, so every packed field must have those.
    fn check_equal_lengths(
        &self,
        all: &[Gathered<'_>],
        blame: impl Fn(usize, Error) -> Error,
    ) -> Result<()> {
        let measure = |field: usize| {
            let rows: BatchRows<'_> = all[field].0.numbers()?;
            Ok((self.fields[field].1.collate.kept_lengths(&rows)?, rows))
        };
        let mut packed = (0..all.len()).filter(|&field| all[field].1.is_some());
        let Some(first) = packed.next() else { return Ok(()) };
        let (expected, _) = measure(first).map_err(|error| blame(first, error))?;
        for field in packed {
            let (found, rows) = measure(field).map_err(|error| blame(field, error))?;
            if let Some(row) = (0..found.len()).find(|&row| found[row] != expected[row]) {
                let (found, expected, other) = (found[row], expected[row], &self.fields[first].0);
                let error = error!(
                    Value,
                    "its length is {found}, but that of field {other:?} is {expected}; under \
                     pack_to, packed fields must have equal lengths"
                );
                return Err(blame(field, error.at_row(rows.number(row))));
            }
        }
        Ok(())
    }
}
