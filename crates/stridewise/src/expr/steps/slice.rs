//! `slice`.

use std::ops::Range;

use stridewise_core::dtype::DType;
use stridewise_core::error::{Result, bail};
use stridewise_core::layout::Dims;

use crate::expr::{
    Call, Context, Draws, Expr, Holds, Move, Outline, Properties, Stack, Step, Value,
};

impl Expr {
    /// A part of the first axis, as Python slices it: negative positions count from the end. Text
    /// is sliced by its characters.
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
        Properties { stacks: true, ..Properties::picking(None) }
    }

    fn outline(&self, inputs: &[&Outline]) -> Result<Outline> {
        if inputs[0].rank == Some(0) {
            bail!(Value, "{NO_AXIS}");
        }
        if inputs[0].holds == Holds::Structs {
            bail!(
                Type,
                "the rows are structs, which have no axis: slice a child, as \"column.child\""
            );
        }
        Ok(inputs[0].clone())
    }

    fn shape(&self, inputs: &[&[usize]]) -> Result<Dims> {
        let (length, mut shape) = (self.kept(inputs[0])?.len(), Dims::from_slice(inputs[0]));
        shape[0] = length;
        Ok(shape)
    }

    fn run(&self, row: &Context<'_>) -> Result<Value> {
        match row.input(0) {
            Value::Text(_) if row.outline().holds == Holds::Bytes => {
                bail!(
                    Type,
                    "the file has a path in the place of its bytes: add .read_bytes() first"
                )
            }
            Value::Text(text) => {
                let kept = self.kept(&[text.chars().count()])?;
                let byte = |place| text.char_indices().nth(place).map_or(text.len(), |(at, _)| at);
                Ok(Value::Text(text.part(byte(kept.start)..byte(kept.end))))
            }
            Value::Bytes(bytes) => bytes.slice(self.kept(&[bytes.len()])?).map(Value::Bytes),
            list @ Value::List(items) => list.narrowed(0, self.kept(&[items.len()])?),
            value => match value.shape() {
                Some(shape) => value.narrowed(0, self.kept(shape)?),
                None => bail!(Type, "the row is {}, which has no axis to slice", value.kind()),
            },
        }
    }

    fn run_stacked(&self, inputs: &[&Stack], _dtype: DType) -> Result<Option<Stack>> {
        let Stack { values, nulls } = inputs[0];
        let part = Value::Tensor(values.clone()).narrowed(1, self.kept(&values.shape()[1..])?)?;
        Ok(Some(Stack { values: part.tensor()?.to_contiguous()?, nulls: nulls.clone() }))
    }

    fn moves(&self, before: &[usize], _: &[usize], _: Draws) -> Result<Vec<Move>> {
        Ok(vec![Move::Crop { axis: 0, kept: self.kept(before)? }])
    }
}
