//! `fill_null`, from another column.

use stridewise_core::convert::Convert;
use stridewise_core::dtype::DType;
use stridewise_core::error::{Result, bail};
use stridewise_core::layout::Dims;

use crate::expr::compute::Operand;
use crate::expr::dtypes::common_dtype;
use crate::expr::value::edit_bytes;
use crate::expr::{Call, Context, Expr, Holds, Outline, Properties, Stack, Step, Value};

impl Expr {
    /// The row, or if that is null, the row of `other`, which must be of the same kind.
    pub fn fill_null_from(&self, other: impl Into<Self>) -> Self {
        self.then(Call::new("fill_null").argument(Operand::Expr(other.into())), FillNullFrom)
    }
}

struct FillNullFrom;

impl Step for FillNullFrom {
    fn properties(&self) -> Properties {
        Properties { takes_null: true, stacks: true, ..Properties::default() }
    }

    fn outline(&self, inputs: &[&Outline]) -> Result<Outline> {
        let [own, other] = [inputs[0], inputs[1]];
        if own.holds == Holds::Unknown || other.holds == Holds::Unknown {
            return Ok(Outline::opaque(Holds::Unknown));
        }
        if !own.holds.is_object() && !other.holds.is_object() {
            let [own, other] = [own.tensors()?, other.tensors()?];
            let dtypes = own.dtype.zip(other.dtype);
            let dtype = dtypes.map(|(own, other)| common_dtype(own, other)).transpose()?;
            let rank = own.rank.filter(|_| own.rank == other.rank);
            return Ok(Outline::unmeasurable(dtype, rank));
        }
        if own.holds != other.holds || own.nested != other.nested {
            bail!(
                Type,
                "the rows are {}, but the others are {} of another type",
                own.kind(),
                other.kind()
            );
        }
        Ok(Outline { is_measurable: false, ..own.clone() })
    }

    fn shape(&self, inputs: &[&[usize]]) -> Result<Dims> {
        if inputs[0] != inputs[1] {
            bail!(Value, "the rows have shape {:?}, but the others {:?}", inputs[0], inputs[1]);
        }
        Ok(inputs[0].into())
    }

    fn run(&self, row: &Context<'_>) -> Result<Value> {
        match (row.inputs().find(|input| !input.is_null()), row.outline().dtype) {
            (Some(found), Some(dtype)) => found.cast(dtype),
            (found, _) => Ok(found.cloned().unwrap_or(Value::Null)),
        }
    }

    fn run_stacked(&self, inputs: &[&Stack], dtype: DType) -> Result<Option<Stack>> {
        let [own, other] = [inputs[0], inputs[1]];
        self.shape(&[own.values.shape(), other.values.shape()])?;
        let mut values = Convert::new().dtype(dtype).run(&own.values)?;
        let spares = Convert::new().dtype(dtype).run(&other.values)?;
        let spares = spares.to_ref().as_bytes().expect("a new tensor is row-major");
        let width = spares.len() / own.values.shape()[0];
        let bytes = edit_bytes(&mut values)?;
        for start in own.nulls.iter().map(|row| row * width) {
            bytes[start..][..width].copy_from_slice(&spares[start..][..width]);
        }
        let nulls = own.nulls.iter().filter(|row| other.nulls.binary_search(row).is_ok());
        Ok(Some(Stack { values, nulls: nulls.copied().collect() }))
    }
}
