//! `full_like`.

use stridewise_core::dtype::{DType, Scalar};
use stridewise_core::error::Result;

use crate::expr::value::filled_with;
use crate::expr::{Call, Context, Expr, Outline, Placement, Properties, Stack, Step, Value};

impl Expr {
    /// A row of the same shape, filled with `value`. Its dtype is widened if that does not fit.
    pub fn full_like(&self, value: impl Into<Scalar>) -> Self {
        let value = value.into();
        self.then(Call::new("full_like").argument(value), FullLike(value))
    }
}

struct FullLike(Scalar);

impl Step for FullLike {
    fn properties(&self) -> Properties {
        Properties { stacks: true, placement: Placement::Same, ..Properties::default() }
    }

    fn inserted(&self) -> &[Scalar] {
        std::slice::from_ref(&self.0)
    }

    fn outline(&self, inputs: &[&Outline]) -> Result<Outline> {
        inputs[0].tensors()?.holding(self.0)
    }

    fn run(&self, row: &Context<'_>) -> Result<Value> {
        if let Value::Loose(loose) = row.input(0) {
            return loose.filled_with(self.0)?.into_value();
        }
        row.input(0).map_items(&|item| {
            let (dtype, shape) = item.form()?;
            filled_with(self.0, shape, row.dtype_holding(dtype, self.0)?).map(Value::Tensor)
        })
    }

    fn run_stacked(&self, inputs: &[&Stack], dtype: DType) -> Result<Option<Stack>> {
        let values = filled_with(self.0, inputs[0].values.shape(), dtype)?.to_ref().to_tensor()?;
        Ok(Some(Stack { values, nulls: inputs[0].nulls.clone() }))
    }
}
