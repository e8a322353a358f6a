//! `random_flip`.

use stridewise_core::error::{Result, bail};
use stridewise_core::layout::wrap_axis;

use crate::expr::{Call, Context, Draws, Expr, Move, Outline, Placement, Properties, Step, Value};

impl Expr {
    /// The row reversed on `axis`, with probability `p`. Another `key` gives other draws.
    pub fn random_flip(&self, axis: isize, p: f64, key: u64) -> Self {
        let call = Call::new("random_flip").keyword("axis", axis, 1).keyword("p", p, 0.5);
        self.then(call.keyword("key", key, 0), Flip { axis, p, key })
    }
}

struct Flip {
    axis: isize,
    p: f64,
    key: u64,
}

impl Flip {
    /// The axis to reverse, if the draw says so.
    fn flipped(&self, shape: &[usize], draws: Draws) -> Result<Option<usize>> {
        let axis = wrap_axis(self.axis, shape.len())?;
        Ok((draws.uniform(0) < self.p).then_some(axis))
    }
}

impl Step for Flip {
    fn check(&self, _: &[Expr]) -> Result<()> {
        if !(0.0..=1.0).contains(&self.p) {
            bail!(Value, "p is a probability, from 0 to 1, not {}", self.p);
        }
        Ok(())
    }

    fn properties(&self) -> Properties {
        Properties {
            is_random: true,
            key: self.key,
            placement: Placement::Picked,
            ..Properties::default()
        }
    }

    fn outline(&self, inputs: &[&Outline]) -> Result<Outline> {
        inputs[0].rank.map(|rank| wrap_axis(self.axis, rank)).transpose()?;
        inputs[0].tensors()
    }

    fn run(&self, row: &Context<'_>) -> Result<Value> {
        let value = row.input(0);
        match self.flipped(value.form()?.1, row.draws())? {
            Some(axis) => value.reversed(axis),
            None => Ok(value.clone()),
        }
    }

    fn moves(&self, before: &[usize], _: &[usize], draws: Draws) -> Result<Vec<Move>> {
        Ok(Vec::from_iter(self.flipped(before, draws)?.map(|axis| Move::Flip { axis })))
    }
}
