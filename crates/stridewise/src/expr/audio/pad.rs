//! `pad_to`.

use stridewise_core::dtype::Scalar;
use stridewise_core::error::{Result, bail};
use stridewise_core::layout::Dims;

use super::clips::each_clip;
use crate::expr::value::filled_with;
use crate::expr::{Call, Context, Expr, Outline, Step, Value};

impl Expr {
    /// The row, with `value` after it until its first axis has `length`. A longer row stays whole.
    pub fn pad_to(&self, length: usize, value: impl Into<Scalar>) -> Self {
        let value = value.into();
        let call = Call::new("pad_to").argument(length).keyword("value", value, Scalar::Int(0));
        self.then(call, PadTo { length, value })
    }
}

struct PadTo {
    length: usize,
    value: Scalar,
}

const NO_AXIS: &str = "the rows are scalars, which have no axis to pad";

impl Step for PadTo {
    fn inserted(&self) -> &[Scalar] {
        std::slice::from_ref(&self.value)
    }

    fn outline(&self, inputs: &[&Outline]) -> Result<Outline> {
        if inputs[0].rank == Some(0) {
            bail!(Value, "{NO_AXIS}");
        }
        inputs[0].tensors()?.holding(self.value)
    }

    fn shape(&self, inputs: &[&[usize]]) -> Result<Dims> {
        let mut shape = Dims::from_slice(inputs[0]);
        let Some(length) = shape.first_mut() else { bail!(Value, "{NO_AXIS}") };
        *length = self.length.max(*length);
        Ok(shape)
    }

    fn run(&self, row: &Context<'_>) -> Result<Value> {
        each_clip(row, |clip| {
            let (dtype, own) = clip.form()?;
            let dtype = row.dtype_holding(dtype, self.value)?;
            let shape = self.shape(&[own])?;
            let mut missing = shape.clone();
            missing[0] -= own[0];
            let mut pieces = clip.pieces().to_vec();
            pieces.push(filled_with(self.value, &missing, dtype)?);
            Ok(Value::joined(pieces, shape, dtype))
        })
    }
}
