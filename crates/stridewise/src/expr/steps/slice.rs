//! `slice`.

use std::ops::Range;

use stridewise_core::error::{Result, bail};
use stridewise_core::layout::Dims;

use crate::expr::{Call, Context, Draws, Expr, Move, Outline, Placement, Properties, Step, Value};

impl Expr {
    /// A part of the first axis, as Python slices it: negative positions count from the end.
    pub fn slice(&self, start: isize, stop: Option<isize>) -> Self {
        let call = stop.into_iter().fold(Call::new("slice").argument(start), Call::argument);
        self.then(call, Slice { start, stop })
    }
}

struct Slice {
    start: isize,
    stop: Option<isize>,
}

const NO_AXIS: &str = "the rows are scalars, which have no axis to slice";

impl Slice {
    fn kept(&self, shape: &[usize]) -> Result<Range<usize>> {
        let Some(&length) = shape.first() else { bail!(Value, "{NO_AXIS}") };
        let place = |position: isize| match usize::try_from(position) {
            Ok(position) => position.min(length),
            Err(_) => length.saturating_sub(position.unsigned_abs()),
        };
        let start = place(self.start);
        Ok(start..self.stop.map_or(length, place).max(start))
    }
}

impl Step for Slice {
    fn properties(&self) -> Properties {
        Properties { placement: Placement::Picked, ..Properties::default() }
    }

    fn outline(&self, inputs: &[&Outline]) -> Result<Outline> {
        if inputs[0].rank == Some(0) {
            bail!(Value, "{NO_AXIS}");
        }
        inputs[0].numbers()
    }

    fn shape(&self, inputs: &[&[usize]]) -> Result<Dims> {
        let (length, mut shape) = (self.kept(inputs[0])?.len(), Dims::from_slice(inputs[0]));
        shape[0] = length;
        Ok(shape)
    }

    fn run(&self, row: &Context<'_>) -> Result<Value> {
        let value = row.input(0);
        let shape = value.shape().map_or_else(|| value.form().map(|(_, shape)| shape), Ok)?;
        value.narrowed(0, self.kept(shape)?)
    }

    fn moves(&self, before: &[usize], _: &[usize], _: Draws) -> Result<Vec<Move>> {
        Ok(vec![Move::Crop { axis: 0, kept: self.kept(before)? }])
    }
}
