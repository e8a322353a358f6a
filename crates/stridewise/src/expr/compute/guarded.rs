//! `&` and `|` beside a test for nulls.
//!
//! A null operand gives a null, so `x.is_null() | (x > 0)` would never be true of the very rows that it
//! asks for. Here the side that tests for nulls decides, where it can alone.

use stridewise_core::dtype::DType;
use stridewise_core::error::Result;
use stridewise_core::layout::Dims;

use super::Operand;
use super::elementwise::Elementwise;
use super::function::{Binary, dense};
use crate::expr::{Context, Expr, Outline, Properties, Stack, Step, Value};

pub(super) struct Guarded {
    plain: Elementwise,
    /// The input that tests for nulls, and the value of it that is the result whatever the other is.
    guard: usize,
    decisive: bool,
}

impl Guarded {
    /// The step for `left function right`, if it is such a one.
    pub fn new(function: Binary, left: &Expr, right: &Operand) -> Option<Self> {
        let (Binary::And | Binary::Or, Operand::Expr(other)) = (function, right) else {
            return None;
        };
        let guard = [left, other].into_iter().position(tests_for_nulls)?;
        let plain = Elementwise::binary(function, right);
        Some(Self { plain, guard, decisive: function == Binary::Or })
    }
}

/// Whether it is made only of `is_null`, `&`, `|` and `~`, and so is never null itself.
fn tests_for_nulls(expr: &Expr) -> bool {
    let is_logic = |expr: &Expr| {
        matches!(
            (expr.call().name, expr.inputs()),
            ("__invert__", _) | ("__and__" | "__or__", [_, _])
        )
    };
    let parts = expr.walk(|expr| if is_logic(expr) { expr.inputs() } else { &[] });
    parts.into_iter().all(|part| is_logic(part) || part.call().name == "is_null")
}

impl Step for Guarded {
    fn properties(&self) -> Properties {
        Properties { takes_null: true, ..self.plain.properties() }
    }

    fn outline(&self, inputs: &[&Outline]) -> Result<Outline> {
        self.plain.outline(inputs)
    }

    fn shape(&self, inputs: &[&[usize]]) -> Result<Dims> {
        self.plain.shape(inputs)
    }

    fn run(&self, row: &Context<'_>) -> Result<Value> {
        let Outline { dtype, rank, .. } = *row.outline();
        let may_be_condition =
            dtype.is_none_or(|dtype| dtype == DType::Bool) && rank.unwrap_or(0) == 0;
        let guard = row.input(self.guard);
        if may_be_condition
            && row.input(1 - self.guard).is_null()
            && guard.tensor()?.to_vec::<bool>()? == [self.decisive]
        {
            return Ok(guard.clone());
        }
        self.plain.run(row)
    }

    fn run_stacked(&self, inputs: &[&Stack], dtype: DType) -> Result<Option<Stack>> {
        let Some(mut made) = self.plain.run_stacked(inputs, dtype)? else { return Ok(None) };
        if dtype == DType::Bool && made.values.shape().len() == 1 {
            let guard = dense(inputs[self.guard].values.clone(), DType::UInt8)?;
            let guard = guard.as_slice::<u8>()?;
            made.nulls.retain(|&row| (guard[row] != 0) != self.decisive);
        }
        Ok(Some(made))
    }
}
