//! `pad_jagged`, and what tells its padding from real elements.

use stridewise_core::dtype::{DType, Scalar};
use stridewise_core::error::Result;

use crate::expr::rows::{padded, real_depths};
use crate::expr::value::filled_with;
use crate::expr::{
    Call, Context, Expr, Holds, ListItem, Outline, Placement, Properties, Step, Value, concat_list,
};

impl Expr {
    /// The row with its inner lists padded with `value`, at their ends, to the longest among them.
    /// A null inner list counts as an empty one. The dtype is widened if `value` does not fit.
    pub fn pad_jagged(&self, value: impl Into<Scalar>) -> Self {
        let value = value.into();
        let given = (value != Scalar::Int(0)).then_some(value);
        self.then(given.into_iter().fold(Call::new("pad_jagged"), Call::argument), PadJagged(value))
    }

    /// If these rows hold the padding of `pad_jagged`: rows of their shapes that say, for each
    /// element, how many of its leading indices name a real item. For a real element, that is all.
    pub(crate) fn real_depths(&self) -> Option<Self> {
        let measured = |rows: &Self| rows.then(Call::new("real_depths"), RealDepths);
        let step = self.step()?;
        let Some(input) = &self.call().receiver else {
            // The depths of a `concat_list` or a `stack` are those of its items, joined. If numbers
            // are among the items, its rows have rank 1 and so no padding.
            let found: Vec<_> = self.inputs().iter().map(Self::real_depths).collect();
            let is_jagged = found.iter().any(Option::is_some) && step.inserted().is_empty();
            let items = found.into_iter().zip(self.inputs());
            let items = items.map(|(found, item)| found.unwrap_or_else(|| measured(item)));
            return is_jagged.then(|| match self.call().name {
                "stack" => crate::expr::compute::stacked_depths(items),
                _ => concat_list(items.map(ListItem::Column)),
            });
        };
        match step.properties().placement {
            _ if self.step_as::<PadJagged>().is_some() => {
                input.real_depths().or_else(|| Some(measured(input)))
            }
            _ if step.properties().broadcasts => self.inputs().iter().find_map(Self::real_depths),
            Placement::Same => input.real_depths(),
            Placement::Picked => input.real_depths().map(|depths| self.replayed_on(depths)),
            Placement::Other => None,
        }
    }
}

struct PadJagged(Scalar);

impl Step for PadJagged {
    fn properties(&self) -> Properties {
        Properties { mends: true, ..Properties::default() }
    }

    fn inserted(&self) -> &[Scalar] {
        std::slice::from_ref(&self.0)
    }

    fn outline(&self, inputs: &[&Outline]) -> Result<Outline> {
        inputs[0].numbers()?.holding(self.0)
    }

    fn run(&self, row: &Context<'_>) -> Result<Value> {
        match row.input(0) {
            Value::Loose(loose) => loose.padded_with(self.0)?.into_value(),
            list @ Value::List(items) if !items.is_empty() => {
                padded(list, self.0, row.outline().dtype, row.outline().rank).map(Value::Tensor)
            }
            value => value.cast(row.dtype_holding(value.form()?.0, self.0)?),
        }
    }
}

/// The depths of a row that is yet to be padded.
struct RealDepths;

impl Step for RealDepths {
    fn outline(&self, inputs: &[&Outline]) -> Result<Outline> {
        Ok(Outline { holds: Holds::Tensors, dtype: Some(DType::UInt8), ..inputs[0].numbers()? })
    }

    fn run(&self, row: &Context<'_>) -> Result<Value> {
        let depths = match row.input(0) {
            Value::Loose(loose) => loose.real_depths(),
            list @ Value::List(items) if !items.is_empty() => real_depths(list, row.outline().rank),
            value => {
                let (_, shape) = value.form()?;
                filled_with(Scalar::Int(shape.len() as i128), shape, DType::UInt8)
            }
        };
        depths.map(Value::Tensor)
    }
}
