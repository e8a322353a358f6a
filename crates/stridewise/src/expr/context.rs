//! What a step sees while it makes one row.

use stridewise_core::dtype::{DType, Scalar};
use stridewise_core::error::Result;

use super::dtypes::dtype_with;
use super::program::Node;
use super::{Draws, Evaluator, Expr, Outline, Value};

/// One step at one row.
#[derive(Clone, Copy)]
pub(crate) struct Context<'a> {
    pub(super) evaluator: &'a Evaluator,
    pub(super) node: usize,
    pub(super) row: usize,
    pub(super) draw: u64,
    /// The row's value at each node so far.
    pub(super) values: &'a [Value],
}

impl<'a> Context<'a> {
    fn node(&self) -> &'a Node {
        &self.evaluator.program.nodes[self.node]
    }

    pub fn input(&self, index: usize) -> &'a Value {
        &self.values[self.node().inputs[index]]
    }

    /// The step's own row, once it has run.
    #[cfg(feature = "image")]
    pub fn value(&self) -> &'a Value {
        &self.values[self.node]
    }

    pub fn inputs(&self) -> impl Iterator<Item = &'a Value> + Clone + use<'a> {
        let values = self.values;
        self.node().inputs.iter().map(move |&input| &values[input])
    }

    /// That of the step's own rows.
    pub fn outline(&self) -> &'a Outline {
        self.evaluator.outline(self.node)
    }

    /// The dtype of a step that puts `number` among elements of `dtype`.
    pub fn dtype_holding(&self, dtype: DType, number: Scalar) -> Result<DType> {
        self.outline().dtype.map_or_else(|| dtype_with(dtype, &[number]), Ok)
    }

    pub fn draws(&self) -> Draws {
        Draws::new(self.draw, self.node().salt)
    }

    /// The row's number in the table.
    pub fn number(&self) -> usize {
        self.row
    }

    /// The expression that ends in this step.
    pub fn expr(&self) -> &'a Expr {
        &self.node().expr
    }

    /// What the step that made an input saw.
    pub fn of_input(&self, index: usize) -> Self {
        Self { node: self.node().inputs[index], ..*self }
    }

    /// Where in its file an input is, if it is stored text or bytes that were read from one.
    #[cfg(any(feature = "audio", feature = "image"))]
    pub fn stored_place(&self, index: usize) -> Option<String> {
        self.evaluator.stored(self.of_input(index).node)?.cells()?.place(self.row)
    }

    /// What messages call the row, if the evaluator has a column of such names after its leaves'.
    #[cfg(feature = "image")]
    pub fn row_name(&self) -> Option<String> {
        match self.evaluator.columns.get(self.evaluator.program.leaves.len())?.get(self.row) {
            Ok(Value::Text(name)) => Some(name.to_string()),
            _ => None,
        }
    }

    /// The value of an input in another row of the table.
    pub fn input_at(&self, index: usize, row: usize) -> Result<Value> {
        let (evaluator, input) = (self.evaluator, self.node().inputs[index]);
        if let Some(column) = evaluator.stored(input) {
            return column.get(row);
        }
        let mut values = vec![Value::Null; input + 1];
        for node in evaluator.program.needed_for(&[input]) {
            values[node] = evaluator.run_node(node, row, self.draw, &values)?;
        }
        Ok(values.swap_remove(input))
    }
}
