//! The shapes of an expression's rows, from stored shapes alone.

use smallvec::SmallVec;
use stridewise_core::internal::{Dims, ErrorMethods, checkpoint};
use stridewise_core::{Result, bail};

use super::evaluator::{CHECKPOINT_ROWS, Evaluator};
use super::program::Node;

impl Evaluator {
    /// Passes the shape of `node` in each of `rows` to `visit`, without making the rows.
    pub fn for_each_shape(
        &self,
        node: usize,
        rows: impl Iterator<Item = usize>,
        mut visit: impl FnMut(Option<&[usize]>) -> Result<()>,
    ) -> Result<()> {
        if !self.outlines[node].is_measurable {
            bail!(
                Value,
                "the length of a row is not known until decode_image or apply has made it. Use \
                 batch_size, or store the lengths in a column of numbers and name it in bucket_by"
            );
        }
        let mut needed = self.program.needed_for(&[node]);
        needed.retain(|&node| self.outlines[node].is_measurable);
        let mut shapes = vec![Some(Dims::new()); node + 1];
        for (count, row) in rows.enumerate() {
            if (count + 1).is_multiple_of(CHECKPOINT_ROWS) {
                checkpoint()?;
            }
            for &node in &needed {
                shapes[node] = self.shape(node, row, &shapes).map_err(|error| error.at_row(row))?;
            }
            visit(shapes[node].as_deref()).map_err(|error| error.at_row(row))?;
        }
        Ok(())
    }

    fn shape(&self, node: usize, row: usize, shapes: &[Option<Dims>]) -> Result<Option<Dims>> {
        let Node { expr, inputs, nature, column, .. } = &self.program.nodes[node];
        let Some(step) = expr.step() else {
            return self.columns[column.expect("a leaf has a column")].shape(row);
        };
        let known = inputs.iter().map(|&input| {
            let counts_as_scalar = nature.takes_null && self.outlines[input].rank == Some(0);
            shapes[input].as_deref().or(counts_as_scalar.then_some(&[]))
        });
        match known.collect::<Option<SmallVec<[_; 4]>>>() {
            Some(known) => step.shape(&known).map(Some).map_err(|e| e.within(expr.call().name)),
            None => Ok(None),
        }
    }
}
