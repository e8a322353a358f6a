//! `pad_jagged`.

use stridewise_core::{Result, Scalar};

use crate::expr::{Call, Context, Expr, Nature, Outline, Step, Value};

impl Expr {
    /// The row with its inner lists padded with `value`, at their ends, to the longest among them.
    /// A null inner list counts as an empty one. The dtype is widened if `value` does not fit.
    pub fn pad_jagged(&self, value: impl Into<Scalar>) -> Self {
        let value = value.into();
        let given = (value != Scalar::Int(0)).then_some(value);
        self.then(given.into_iter().fold(Call::new("pad_jagged"), Call::argument), PadJagged(value))
    }
}

struct PadJagged(Scalar);

impl Step for PadJagged {
    fn nature(&self) -> Nature {
        Nature { mends: true, ..Nature::default() }
    }

    fn outline(&self, inputs: &[&Outline]) -> Result<Outline> {
        inputs[0].numbers()?.holding(self.0)
    }

    fn run(&self, row: &Context<'_>) -> Result<Value> {
        match row.input(0) {
            Value::Loose(loose) => loose.padded_with(self.0)?.into_value(),
            value => value.cast(row.dtype_holding(value.form()?.0, self.0)?),
        }
    }
}
