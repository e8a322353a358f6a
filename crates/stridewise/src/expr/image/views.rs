//! `views`.
//!
//! Each view is a copy of the steps from the first random one on, with draws of its own. The copies
//! are ordinary steps of the program, so what precedes them runs once, and is told what all of them read.

use std::collections::HashMap;

use stridewise_core::error::{Result, bail};
use stridewise_core::layout::Dims;

use crate::expr::{Call, Context, Draws, Expr, Outline, Step, Value};

/// The most steps that all views may have together.
const MOST_STEPS: usize = 1 << 14;

impl Expr {
    /// `count` independent draws of the random steps so far, along a new first axis. What comes before
    /// the first of those, such as decoding, is done once.
    ///
    /// Expressions get the same draws, as an image and its mask must, only if their counts and their
    /// keys are equal.
    pub fn views(&self, count: usize, key: u64) -> Self {
        let call = Call::new("views").argument(count).keyword("key", key, 0);
        let mut copies = HashMap::new();
        redrawn(self, 0, &mut copies);
        let steps = copies.values().flatten().count().max(1).saturating_mul(count);
        let views = self.then(call, Views { count, steps });
        if views.check().is_err() {
            return views;
        }
        let salts = Draws::new(count as u64, views.salt(key));
        let view = |index| redrawn(self, salts.bits(index), &mut HashMap::new());
        let inputs = (0..count as u64).map(|index| view(index).unwrap_or_else(|| self.clone()));
        views.with_inputs(inputs.collect(), 0)
    }
}

/// `expr` with the draws of another `view`, if it has any. `copies` has those that are made already.
fn redrawn(expr: &Expr, view: u64, copies: &mut HashMap<Expr, Option<Expr>>) -> Option<Expr> {
    if let Some(copy) = copies.get(expr) {
        return copy.clone();
    }
    let inputs: Vec<_> = expr.inputs().iter().map(|input| redrawn(input, view, copies)).collect();
    let is_random = expr.step().is_some_and(|step| step.properties().is_random);
    let copy = (is_random || inputs.iter().any(Option::is_some)).then(|| {
        let inputs = inputs.into_iter().zip(expr.inputs());
        let inputs = inputs.map(|(copy, original)| copy.unwrap_or_else(|| original.clone()));
        expr.with_inputs(inputs.collect(), view)
    });
    copies.insert(expr.clone(), copy.clone());
    copy
}

pub(super) struct Views {
    count: usize,
    /// How many steps the views have together.
    steps: usize,
}

impl Step for Views {
    fn check(&self, _: &[Expr]) -> Result<()> {
        if self.count == 0 {
            bail!(Value, "n must be at least 1");
        }
        if self.steps > MOST_STEPS {
            bail!(Value, "the views would take {} steps, and may take {MOST_STEPS}", self.steps);
        }
        Ok(())
    }

    fn outline(&self, inputs: &[&Outline]) -> Result<Outline> {
        Ok(Outline { is_measurable: inputs[0].is_measurable, ..Outline::list_of(inputs[0]) })
    }

    fn shape(&self, inputs: &[&[usize]]) -> Result<Dims> {
        Ok([self.count].iter().chain(inputs[0]).copied().collect())
    }

    fn run(&self, row: &Context<'_>) -> Result<Value> {
        Value::list(row.inputs().cloned().collect())
    }
}
