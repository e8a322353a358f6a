//! `+`, which joins text as well as adding numbers.

use stridewise_core::dtype::DType;
use stridewise_core::error::{Result, bail};
use stridewise_core::layout::Dims;

use super::elementwise::Elementwise;
use crate::expr::{Context, Holds, Outline, Properties, Stack, Step, Value};

/// The sum with another column, or with constant text.
pub(super) struct Sum {
    pub numbers: Elementwise,
    pub constant: Option<String>,
    /// Whether the other side comes first.
    pub is_reflected: bool,
}

/// Whether the rows are text, or lists of it.
fn has_text(rows: &Outline) -> bool {
    rows.holds == Holds::Text
        || (rows.holds == Holds::Lists && rows.item().is_some_and(|i| has_text(&i)))
}

fn refuse<T>(kind: &str) -> Result<T> {
    bail!(
        Type,
        "text can be joined only with text, not with {kind}: make text of them with apply, or for a column write col(name)"
    )
}

impl Step for Sum {
    fn properties(&self) -> Properties {
        self.numbers.properties()
    }

    fn outline(&self, inputs: &[&Outline]) -> Result<Outline> {
        if self.constant.is_none() && !inputs.iter().any(|input| has_text(input)) {
            return self.numbers.outline(inputs);
        }
        inputs[0].each_item(|item| {
            let mut sides = [item].into_iter().chain(inputs.get(1).copied());
            match sides.find(|side| !side.may_hold(Holds::Text)) {
                Some(side) => refuse(side.kind()),
                None => Ok(Outline::opaque(Holds::Text)),
            }
        })
    }

    fn shape(&self, inputs: &[&[usize]]) -> Result<Dims> {
        self.numbers.shape(inputs)
    }

    fn run(&self, row: &Context<'_>) -> Result<Value> {
        if row.outline().holds == Holds::Tensors || row.inputs().any(Value::is_null) {
            return self.numbers.run(row);
        }
        fn text(side: &Value) -> Result<&str> {
            if let Value::Text(text) = side { Ok(text) } else { refuse(side.kind()) }
        }
        let other = self.constant.as_deref().map_or_else(|| text(row.input(1)), Ok)?;
        row.each_item(&|row| {
            let own = text(row.input(0))?;
            let sides = if self.is_reflected { [other, own] } else { [own, other] };
            Ok(Value::Text(sides.concat().into()))
        })
    }

    fn run_stacked(&self, inputs: &[&Stack], dtype: DType) -> Result<Option<Stack>> {
        self.numbers.run_stacked(inputs, dtype)
    }
}
