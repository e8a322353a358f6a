//! The sizes of rows, and what a batch of them takes of a budget.

use stridewise_core::error::{Result, error};

use super::{LoaderOptions, TooLong};
use crate::Field;

/// One field's size in each row: a length after truncation, or a number such as a duration.
pub(crate) struct Measure {
    /// What errors call it, such as `field "ids"`.
    pub label: String,
    /// Tells it from the same batch's other measures.
    pub slot: usize,
    pub cost: Cost,
    pub sizes: Vec<f64>,
}

/// How the sizes of a batch's rows add up.
#[derive(Clone)]
pub(crate) enum Cost {
    /// The rows times the length that this field pads them to.
    Padded(Box<Field>),
    /// The rows times the largest size.
    Largest,
    /// The sum of the sizes, each padded to a multiple of this.
    Sum(usize),
}

impl Measure {
    /// The `lengths` of a field's rows, after truncation.
    pub fn of_field(name: &str, field: &Field, slot: usize, lengths: Vec<usize>) -> Self {
        // Both are eight bytes, so the vector's memory is used again.
        let sizes = lengths.into_iter().map(|length| length as f64).collect();
        let cost = match field.is_packed() {
            true => Cost::Sum(field.sequence_multiple()),
            false => Cost::Padded(field.clone().into()),
        };
        Self { label: format!("field {name:?}"), slot, cost, sizes }
    }

    /// The same measure of the rows at `places`.
    pub fn select(&self, places: &[usize]) -> Self {
        let sizes = places.iter().map(|&place| self.sizes[place]).collect();
        Self { label: self.label.clone(), slot: self.slot, cost: self.cost.clone(), sizes }
    }

    /// The room that a sequence of `length` takes in a pack.
    pub fn padded(&self, length: usize) -> usize {
        match self.cost {
            Cost::Sum(multiple) => length.next_multiple_of(multiple),
            _ => length,
        }
    }

    /// What a row adds to the sum of a batch's sizes. Sizes that are no lengths are not padded.
    fn summand(&self, size: f64) -> f64 {
        match self.cost {
            Cost::Sum(2..) => self.padded(size as usize) as f64,
            _ => size,
        }
    }

    /// What a batch of `rows` takes, whose sizes have this maximum and this sum.
    pub fn cost_of(&self, rows: usize, largest: f64, sum: f64) -> Result<f64> {
        Ok(match &self.cost {
            Cost::Padded(field) => field.padded_length(largest as usize)? as f64 * rows as f64,
            Cost::Largest => largest * rows as f64,
            Cost::Sum(_) => sum,
        })
    }

    /// Refuses an `entry` that no batch or pack could hold. The error names it as `row`.
    pub fn check_fits(&self, entry: usize, row: usize, options: &LoaderOptions) -> Result<()> {
        let size = self.sizes[entry];
        let may_cut = options.is_wrapped() || options.too_long == TooLong::Split;
        let check = || match (options.max_tokens, options.pack_to) {
            (Some(budget), _) => match self.cost_of(1, size, self.summand(size))? {
                tokens if tokens > budget => {
                    Err(error!(Value, "it takes {tokens} tokens, more than max_tokens={budget}"))
                }
                _ => Ok(()),
            },
            (_, Some(room)) if size > room as f64 && !may_cut => Err(error!(
                Value,
                "its length {size} is more than pack_to={room}: give the field truncate_to={room}, \
                 or use too_long=\"split\" or packing=\"wrapped\""
            )),
            _ => Ok(()),
        };
        check().map_err(|error| error.at_row(row).within(&self.label))
    }
}

/// What the rows of one batch have taken of a budget so far.
#[derive(Default)]
pub(crate) struct Fill {
    rows: usize,
    /// The largest size and the sum of sizes, by [`Measure::slot`].
    totals: Vec<(f64, f64)>,
}

impl Fill {
    /// Adds `entry`, if the batch can hold it. After a refusal it must be cleared.
    pub fn admits(&mut self, measures: &[Measure], entry: usize, budget: f64) -> Result<bool> {
        self.rows += 1;
        for measure in measures {
            if self.totals.len() <= measure.slot {
                self.totals.resize(measure.slot + 1, (0.0, 0.0));
            }
            let (largest, sum) = &mut self.totals[measure.slot];
            *largest = largest.max(measure.sizes[entry]);
            *sum += measure.summand(measure.sizes[entry]);
            // A batch always takes its first row, which `check_fits` has seen.
            if self.rows > 1 && measure.cost_of(self.rows, *largest, *sum)? > budget {
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub fn clear(&mut self) {
        self.rows = 0;
        self.totals.clear();
    }
}
