//! The rows of all fields, made into one batch.

use stridewise_core::internal::ErrorMethods;
use stridewise_core::{Result, bail, error};

use super::collator::{Collator, in_field};
use super::form::Form;
use super::rows::{BatchRows, MadeRows};
use super::sequences::Sequences;
use super::{Batch, Input, Packs};
use crate::expr::{Evaluator, Value};

/// What the fields' expressions made of one batch's rows, in the order of the fields.
#[derive(Default)]
pub(super) struct Made {
    sources: Vec<MadeRows>,
    documents: Vec<Vec<Value>>,
}

/// One field's rows, and the sequences that they are cut into if it is packed.
type Gathered<'a> = (Input<'a>, Option<Sequences>);

impl Collator {
    /// Runs the expressions on `rows`, which are in range.
    pub(super) fn make_rows(
        &self,
        evaluator: &Evaluator,
        rows: Vec<usize>,
        draws: &[u64],
    ) -> Result<Made> {
        let sources = self.plans.iter().filter_map(|plan| plan.node);
        let documents = self.plans.iter().filter_map(|plan| plan.documents);
        let wanted: Vec<_> = sources.clone().chain(documents).collect();
        let mut made = evaluator.run(&wanted, &rows, draws)?.into_iter();
        let sources = sources.zip(&mut made).map(|(node, values)| MadeRows {
            values,
            numbers: rows.clone(),
            outline: evaluator.outline(node).clone(),
        });
        Ok(Made { sources: sources.collect(), documents: made.collect() })
    }

    /// The batch of `made`, and of one of `plain` for each field that has no expression.
    pub(super) fn assemble<'a>(
        &self,
        mut plain: impl Iterator<Item = Result<Input<'a>>>,
        made: Made,
        packs: Option<&Packs>,
    ) -> Result<Batch> {
        let (mut sources, mut documents) = (made.sources.into_iter(), made.documents.into_iter());
        let mut count = None;
        let mut gather = |field: usize| -> Result<Gathered<'a>> {
            let (plan, collate) = (&self.plans[field], &self.fields[field].1.collate);
            let input = match plan.node {
                Some(_) => sources.next().map(|made| Ok(Input::Made(Box::new(made)))),
                None => plain.next(),
            };
            let input = input.unwrap_or_else(|| bail!(Value, "it was given no rows"))?;
            if *count.get_or_insert(input.len()) != input.len() {
                let (found, first, expected) = (input.len(), &self.names[0], count.unwrap_or(0));
                bail!(Value, "{found} rows, but field {first:?} has {expected}");
            }
            let sequences = match plan.documents.and_then(|_| documents.next()) {
                Some(lengths) => {
                    Some(Sequences::of_documents(collate, &input.numbers()?, &lengths, packs)?)
                }
                None if matches!(plan.form, Form::Packed { .. }) => packs.map(Sequences::of_packs),
                None => None,
            };
            Ok((input, sequences))
        };
        let blame = |field: usize| move |error| in_field(error, &self.fields[field].0);
        let mut outputs = Vec::with_capacity(self.names.len());
        let mut run = |field: usize, (input, sequences): Gathered<'_>| {
            let collate = &self.fields[field].1.collate;
            self.plans[field].form.run(collate, input, sequences.as_ref(), &mut outputs)
        };
        let mut fields = 0..self.fields.len();
        if packs.is_none() {
            self.check_without_packs()?;
            fields.try_for_each(|field| {
                gather(field).and_then(|rows| run(field, rows)).map_err(blame(field))
            })?;
        } else {
            let all = fields
                .map(|field| gather(field).map_err(blame(field)))
                .collect::<Result<Vec<_>>>()?;
            self.check_equal_lengths(&all)?;
            // Other fields give an entry for each sequence, and so for each of a row's documents.
            let owners = all.iter().find_map(|(_, sequences)| sequences.as_ref()?.rows.clone());
            for (field, (input, sequences)) in all.into_iter().enumerate() {
                let input = match (&sequences, &owners) {
                    (None, Some(owners)) => input.select(owners)?,
                    _ => input,
                };
                run(field, (input, sequences)).map_err(blame(field))?;
            }
        }
        Ok(Batch { names: self.names.clone(), outputs })
    }

    /// Packs are planned from one field's lengths, so every packed field must have those.
    fn check_equal_lengths(&self, all: &[Gathered<'_>]) -> Result<()> {
        let packed = self.fields.iter().zip(all).filter(|(_, (_, sequences))| sequences.is_some());
        let mut first: Option<(&str, Vec<usize>)> = None;
        for ((name, field), (input, _)) in packed {
            let rows: BatchRows<'_> = input.numbers().map_err(|error| in_field(error, name))?;
            let lengths =
                field.collate.kept_lengths(&rows).map_err(|error| in_field(error, name))?;
            let Some((other, expected)) = &first else {
                first = Some((name, lengths));
                continue;
            };
            if let Some(row) = (0..lengths.len()).find(|&row| lengths[row] != expected[row]) {
                let (found, expected) = (lengths[row], expected[row]);
                let error = error!(
                    Value,
                    "its length is {found}, but {expected} in field {other:?}; packed fields must have equal lengths"
                );
                return Err(in_field(error.at_row(rows.number(row)), name));
            }
        }
        Ok(())
    }
}
