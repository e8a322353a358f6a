//! What a step sees while it makes one row.

use std::ops::Range;

use stridewise_core::dtype::{DType, Scalar};
use stridewise_core::error::{Result, bail};
use stridewise_table::column::Column;

use super::dtypes::dtype_with;
use super::program::Node;
use super::{Draws, Evaluator, Expr, Geometry, Move, Outline, Placement, Value};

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

    /// The number of rows in the table.
    pub fn table_len(&self) -> usize {
        self.evaluator.len()
    }

    /// The expression that ends in this step.
    pub fn expr(&self) -> &'a Expr {
        &self.node().expr
    }

    /// What the step that made an input saw.
    pub fn of_input(&self, index: usize) -> Self {
        Self { node: self.node().inputs[index], ..*self }
    }

    /// The stored tensors that an input is, if it is no more than that.
    pub fn stored_input(&self, index: usize) -> Option<&'a Column> {
        self.evaluator.stored_tensors(self.node().inputs[index])
    }

    /// Where in its file an input is, if it is stored text or bytes that were read from one.
    #[cfg(feature = "image")]
    pub fn stored_place(&self, index: usize) -> Option<String> {
        self.evaluator.columns[self.of_input(index).node().column?].place(self.row)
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
        if let Some(column) = evaluator.program.nodes[input].column {
            return evaluator.columns[column].get(row);
        }
        let mut values = vec![Value::Null; input + 1];
        for node in evaluator.program.needed_for(&[input]) {
            values[node] = evaluator.run_node(node, row, self.draw, &values)?;
        }
        Ok(values.swap_remove(input))
    }

    /// Rows and columns that hold all that is ever read of this step's picture, of `shape`, if
    /// only crops read it, perhaps after flips.
    #[cfg_attr(not(feature = "image"), allow(dead_code))]
    pub fn part_read(&self, shape: &[usize]) -> Option<[Range<usize>; 2]> {
        if self.node().is_result {
            return None;
        }
        let mut all: Option<[Range<usize>; 2]> = None;
        for (node, reader) in self.evaluator.program.nodes.iter().enumerate() {
            if reader.inputs.contains(&self.node) {
                let part = Self { node, ..*self }.part_of_input_read(shape)?;
                let known = all.unwrap_or(part.clone());
                all = Some([0, 1].map(|axis| {
                    part[axis].start.min(known[axis].start)..part[axis].end.max(known[axis].end)
                }));
            }
        }
        all
    }

    /// [`Context::part_read`] of this step's input, as far as this step reads it.
    #[cfg_attr(not(feature = "image"), allow(dead_code))]
    fn part_of_input_read(&self, shape: &[usize]) -> Option<[Range<usize>; 2]> {
        let step = self.expr().step()?;
        if let Some(part) = step.part_read(shape, self.draws()) {
            return Some(part);
        }
        // A decoder gives only the height and the width, from which a negative axis cannot be told.
        if !matches!(step.properties().placement, Placement::Picked)
            || self.outline().rank != Some(shape.len())
        {
            return None;
        }
        let mut part = self.part_read(shape)?;
        for moved in step.moves(shape, shape, self.draws()).ok()? {
            let Move::Flip { axis } = moved else { return None };
            if let Some(range) = part.get_mut(axis) {
                *range = shape[axis] - range.end..shape[axis] - range.start;
            }
        }
        Some(part)
    }

    /// How the pixels of an input have moved since they were read or decoded.
    #[cfg_attr(not(feature = "image"), allow(dead_code))]
    pub fn geometry(&self, index: usize) -> Result<Geometry> {
        let picture = |value: &'a Value| value.shape().filter(|shape| shape.len() >= 2);
        let Some(mut after) = picture(self.input(index)) else {
            bail!(Value, "the image has no height and width");
        };
        let (mut made, mut moves) = (self.of_input(index), Vec::new());
        while let Some(step) = made.node().expr.step()
            && let Some(before) = picture(made.input(0))
        {
            let name = made.node().expr.call().name;
            let own =
                step.moves(before, after, made.draws()).map_err(|error| error.within(name))?;
            moves.extend(own.into_iter().rev());
            (made, after) = (made.of_input(0), before);
        }
        moves.reverse();
        Ok(Geometry { original: after.into(), moves })
    }
}
