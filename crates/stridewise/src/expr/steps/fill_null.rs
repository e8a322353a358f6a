//! `fill_null`.

use stridewise_core::convert::Convert;
use stridewise_core::dtype::{DType, Scalar};
use stridewise_core::error::Result;

use super::fill_null_with::FillNullWith;
use crate::expr::dtypes::own_dtype;
use crate::expr::value::{edit_bytes, filled_with};
use crate::expr::{Call, Context, Expr, Holds, Outline, Placement, Properties, Stack, Step, Value};

impl Expr {
    /// The row with `value` in the place of null elements, or of a null scalar. A null list stays
    /// null. The dtype is widened if `value` does not fit.
    pub fn fill_null(&self, value: impl Into<Scalar>) -> Self {
        let value = value.into();
        self.then(Call::new("fill_null").argument(value), FillNull(value))
    }
}

struct FillNull(Scalar);

impl FillNull {
    /// The step for numbers that lie in lists or structs, as `dtype` or else with all their digits.
    fn within_lists(&self, dtype: Option<DType>) -> Result<FillNullWith> {
        let widest = if matches!(self.0, Scalar::Int(_)) { DType::Int64 } else { DType::Float64 };
        Ok(FillNullWith(filled_with(self.0, &[], dtype.unwrap_or(widest))?.into()))
    }
}

impl Step for FillNull {
    fn properties(&self) -> Properties {
        Properties {
            mends: true,
            takes_null: true,
            stacks: true,
            placement: Placement::Same,
            ..Properties::default()
        }
    }

    fn inserted(&self) -> &[Scalar] {
        std::slice::from_ref(&self.0)
    }

    fn outline(&self, inputs: &[&Outline]) -> Result<Outline> {
        match inputs[0].holds {
            holds if holds.is_object() => self.within_lists(None)?.outline(inputs),
            Holds::Unknown => Ok(inputs[0].clone()),
            _ => inputs[0].numbers()?.holding(self.0),
        }
    }

    fn run(&self, row: &Context<'_>) -> Result<Value> {
        let Outline { dtype, rank, .. } = *row.outline();
        match row.input(0) {
            value if row.outline().nested.is_some() => {
                self.within_lists(None)?.filled(value, row.outline())
            }
            // Where no row tells the rank, all are null, and they are taken for scalars.
            Value::Null if rank.unwrap_or(0) == 0 => {
                filled_with(self.0, &[], dtype.unwrap_or(own_dtype(&[self.0]))).map(Value::Tensor)
            }
            Value::Null => Ok(Value::Null),
            Value::Loose(loose) => loose.with_nulls_as(self.0)?.into_value(),
            list @ Value::List(_) => {
                let rank = rank.map_or_else(|| list.extents().map(|shape| shape.len()), Ok)?;
                let list = dtype.map_or(Ok(list.clone()), |dtype| list.cast(dtype))?;
                let own = list.first_tensor().and_then(Value::tensor_form).map(|(own, _)| own);
                let dtype = own.map(|own| row.dtype_holding(own, self.0)).transpose()?.or(dtype);
                self.within_lists(dtype)?.filled(&list, &Outline::unmeasurable(None, Some(rank)))
            }
            value => value.cast(row.dtype_holding(value.form()?.0, self.0)?),
        }
    }

    fn run_stacked(&self, inputs: &[&Stack], dtype: DType) -> Result<Option<Stack>> {
        let Stack { values, nulls } = inputs[0];
        if nulls.is_empty() && values.dtype() == dtype {
            return Ok(Some(inputs[0].clone()));
        }
        let mut filled = Convert::new().dtype(dtype).run(values)?;
        if filled.shape().len() > 1 {
            return Ok(Some(Stack { values: filled, nulls: nulls.clone() }));
        }
        let (size, element, bytes) =
            (dtype.size(), self.0.encode(dtype)?, edit_bytes(&mut filled)?);

        // With a constant size, each copy is one instruction.
        match size {
            4 => fill(bytes, nulls, &element[..4]),
            8 => fill(bytes, nulls, &element[..8]),
            _ => fill(bytes, nulls, &element[..size]),
        }
        Ok(Some(filled.into()))
    }
}

#[inline(always)]
fn fill(bytes: &mut [u8], places: &[usize], element: &[u8]) {
    for place in places {
        bytes[place * element.len()..][..element.len()].copy_from_slice(element);
    }
}
