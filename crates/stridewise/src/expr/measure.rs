//! The shapes of an expression's rows, from stored shapes alone.

use smallvec::SmallVec;
use stridewise_core::error::{Result, bail};
use stridewise_core::interrupt::checkpoint_every;
use stridewise_core::layout::Dims;
use stridewise_core::memory::try_vec;

use super::Outline;
use super::evaluator::{CHECKPOINT_ROWS, Evaluator};
use super::program::Node;

/// Stands for an extent that only a row could tell. It is past any size that a step is given.
const UNKNOWN: usize = 1 << 24;

impl Evaluator {
    /// The outline of `node` for a batch whose rows are all null. Pictures get the extents that
    /// their steps ask for, so that such a batch has the shape of the others.
    pub fn outline_without_rows(&self, node: usize) -> Outline {
        let outline = self.outlines[node].clone();
        let is_picture = self.program.nodes[node].expr.is_image();
        let Some(shape) = is_picture.then(|| self.usual_shape(node)).flatten() else {
            return outline;
        };
        // A slice takes a little off an unknown extent, which leaves it large. So any extent above
        // half of `UNKNOWN` counts as unknown, and is given as 0.
        let known = shape.iter().map(|&extent| if extent > UNKNOWN / 2 { 0 } else { extent });
        Outline { rank: Some(shape.len()), shape: Some(known.collect()), ..outline }
    }

    /// The shape that the steps up to `node` give a large square picture.
    fn usual_shape(&self, node: usize) -> Option<Dims> {
        let Node { expr, inputs, .. } = &self.program.nodes[node];
        #[cfg(feature = "image")]
        if let Some(mode) = super::image::decoded_mode(expr) {
            // A list of files has more axes than a height and a width before its channels.
            let mut shape = Dims::from_elem(UNKNOWN, self.outlines[node].rank.unwrap_or(3) - 1);
            shape.push(mode.channels().unwrap_or(UNKNOWN));
            return Some(shape);
        }
        let Outline { shape, rank, .. } = &self.outlines[node];
        let made = || expr.step()?.shape(&[&self.usual_shape(*inputs.first()?)?]).ok();
        shape.clone().or_else(made).or(rank.map(|rank| Dims::from_elem(UNKNOWN, rank)))
    }

    /// What `tell` makes of the shape of `node` in each of `rows`, without making the rows.
    pub fn map_shapes<T>(
        &self,
        node: usize,
        rows: &[usize],
        tell: impl Fn(Option<&[usize]>) -> Result<T>,
    ) -> Result<Vec<T>> {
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
        let mut told = try_vec(rows.len())?;
        for (count, &row) in rows.iter().enumerate() {
            checkpoint_every(CHECKPOINT_ROWS, count + 1)?;
            for &node in &needed {
                shapes[node] = self.shape(node, row, &shapes).map_err(|error| error.at_row(row))?;
            }
            told.push(tell(shapes[node].as_deref()).map_err(|error| error.at_row(row))?);
        }
        Ok(told)
    }

    fn shape(&self, node: usize, row: usize, shapes: &[Option<Dims>]) -> Result<Option<Dims>> {
        let Node { expr, inputs, properties, column, .. } = &self.program.nodes[node];
        let Some(step) = expr.step() else {
            return self.columns[column.expect("a leaf has a column")].shape(row);
        };
        let known = inputs.iter().map(|&input| {
            let counts_as_scalar = properties.takes_null && self.outlines[input].rank == Some(0);
            shapes[input].as_deref().or(counts_as_scalar.then_some(&[]))
        });
        match known.collect::<Option<SmallVec<[_; 4]>>>() {
            Some(known) => step.shape(&known).map(Some).map_err(|e| e.within(expr.call().label())),
            None => Ok(None),
        }
    }
}
