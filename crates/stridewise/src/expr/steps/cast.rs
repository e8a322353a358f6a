//! `cast`.

use stridewise_core::convert::{Convert, Transform};
use stridewise_core::dtype::DType;
use stridewise_core::error::{Result, bail};

use crate::expr::{Call, Context, Expr, Holds, Outline, Placement, Properties, Stack, Step, Value};

impl Expr {
    /// The row as `dtype`, by the rules of [`Convert`](crate::Convert). Timestamps, dates and
    /// durations become integers in their own unit, and decimals become floats.
    pub fn cast(&self, dtype: DType) -> Self {
        self.then(Call::new("cast").argument(dtype.name()), Cast(dtype))
    }
}

struct Cast(DType);

impl Step for Cast {
    fn properties(&self) -> Properties {
        Properties { stacks: true, placement: Placement::Same, ..Properties::default() }
    }

    fn outline(&self, inputs: &[&Outline]) -> Result<Outline> {
        let (input, dtype) = (inputs[0].numbers()?, self.0);
        if input.holds == Holds::Decimals && !dtype.is_float() {
            bail!(Type, "decimals can be cast to floats, but not to {dtype}");
        }
        input.dtype.map(|from| Transform::cast(from, dtype)).transpose()?;
        Ok(Outline { holds: Holds::Tensors, dtype: Some(dtype), ..input })
    }

    fn run(&self, row: &Context<'_>) -> Result<Value> {
        match row.input(0) {
            Value::Loose(loose) => loose.cast(self.0)?.into_value(),
            value => value.cast(self.0),
        }
    }

    fn run_stacked(&self, inputs: &[&Stack], dtype: DType) -> Result<Option<Stack>> {
        let Stack { values, nulls } = inputs[0];
        Ok(Some(Stack { values: Convert::new().dtype(dtype).run(values)?, nulls: nulls.clone() }))
    }
}
