//! `where`.

use stridewise_core::dtype::{DType, Scalar};
use stridewise_core::error::{Result, bail};
use stridewise_core::tensor::Tensor;

use crate::expr::value::edit_bytes;
use crate::expr::{Call, Context, Expr, Outline, Placement, Properties, Stack, Step, Value};

impl Expr {
    /// The row where `condition`, which has its shape, is not zero, and `other` elsewhere. The dtype
    /// is widened if `other` does not fit. In Python this is `where`.
    pub fn where_(&self, condition: impl Into<Self>, other: impl Into<Scalar>) -> Self {
        let other = other.into();
        self.then(Call::new("where").argument(condition.into()).argument(other), Where(other))
    }
}

struct Where(Scalar);

fn check_shapes(row: &[usize], condition: &[usize]) -> Result<()> {
    // Two empty rows agree whatever their other extents are, since a bare `[]` does not state them.
    if row != condition && (row.first(), condition.first()) != (Some(&0), Some(&0)) {
        bail!(Value, "the condition has shape {condition:?}, but the row has shape {row:?}");
    }
    Ok(())
}

impl Step for Where {
    fn properties(&self) -> Properties {
        Properties { stacks: true, placement: Placement::Same, ..Properties::default() }
    }

    fn inserted(&self) -> &[Scalar] {
        std::slice::from_ref(&self.0)
    }

    fn outline(&self, inputs: &[&Outline]) -> Result<Outline> {
        let (row, condition) = (inputs[0].tensors()?, inputs[1].tensors()?);
        if let (Some(row), Some(condition)) = (&row.shape, &condition.shape) {
            check_shapes(row, condition)?;
        }
        if let (Some(rank), Some(other)) = (row.rank, condition.rank)
            && rank != other
        {
            bail!(
                Value,
                "the condition has {other} axes, but the rows have {rank}: their shapes must agree"
            );
        }
        row.holding(self.0)
    }

    fn run(&self, row: &Context<'_>) -> Result<Value> {
        let (value, condition) = (row.input(0), row.input(1));
        if condition.is_null() {
            return Ok(Value::Null);
        }
        self.select(value, condition, row.dtype_holding(value.form()?.0, self.0)?)
            .map(Value::Tensor)
    }

    fn run_stacked(&self, inputs: &[&Stack], dtype: DType) -> Result<Option<Stack>> {
        let [values, condition] = [0, 1].map(|input| Value::Tensor(inputs[input].values.clone()));
        let values = self.select(&values, &condition, dtype)?;
        Ok(Some(Stack { values, nulls: Stack::nulls_of_any(inputs) }))
    }
}

impl Where {
    fn select(&self, value: &Value, condition: &Value, dtype: DType) -> Result<Tensor> {
        check_shapes(value.form()?.1, condition.form()?.1)?;
        let mut result = value.copied_as(dtype)?;
        let other = self.0.encode(dtype)?;
        let condition = condition.cast(DType::Bool)?.tensor()?.to_contiguous()?;
        let keeps = condition.to_ref().as_bytes().expect("it is contiguous");
        let bytes = edit_bytes(&mut result)?;
        match dtype.size() {
            1 => replace::<1>(bytes, keeps, &other),
            2 => replace::<2>(bytes, keeps, &other),
            4 => replace::<4>(bytes, keeps, &other),
            8 => replace::<8>(bytes, keeps, &other),
            _ => replace::<16>(bytes, keeps, &other),
        }
        Ok(result)
    }
}

/// Writes `other` over each element of `SIZE` bytes whose entry in `keeps` is zero.
fn replace<const SIZE: usize>(bytes: &mut [u8], keeps: &[u8], other: &[u8; 16]) {
    let other: [u8; SIZE] = std::array::from_fn(|at| other[at]);
    for (element, &keep) in bytes.as_chunks_mut().0.iter_mut().zip(keeps) {
        *element = if keep == 0 { other } else { *element };
    }
}
