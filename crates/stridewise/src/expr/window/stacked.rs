//! The windows of many rows as one tensor, where the rows are small.

use stridewise_core::convert::Convert;
use stridewise_core::error::Result;
use stridewise_core::layout::Layout;
use stridewise_core::memory::try_vec;
use stridewise_core::tensor::Tensor;

use super::{BoundWindow, Edge, neighbour};
use crate::expr::SMALL_ROW;
use crate::expr::value::edit_bytes;

impl BoundWindow<'_> {
    /// `[rows, offsets, ...]`, unless the rows are large or any is null.
    pub(super) fn stacked(&self, rows: &[usize]) -> Result<Option<Tensor>> {
        match self.even()? {
            Some(even) if even.width > SMALL_ROW => Ok(None),
            Some(even) if let Some(stack) = self.copies(even, rows)? => Ok(Some(stack)),
            _ if self.evaluator.program.nodes[self.input].can_stack => self.gathered(rows),
            _ => Ok(None),
        }
    }

    /// Makes the input in every neighbour of `rows` at once.
    fn gathered(&self, rows: &[usize]) -> Result<Option<Tensor>> {
        let Self { window, evaluator, .. } = *self;
        let Some(dtype) = evaluator.outline(self.node).dtype else { return Ok(None) };
        let count = rows.len() * window.offsets.len();
        let mut neighbours = try_vec(count + rows.len())?;
        let mut outside = Vec::new();
        for &row in rows {
            let episode = self.episode(row);
            for &offset in &window.offsets {
                let found = neighbour(row, offset, &episode);
                outside.extend(found.is_err().then_some(neighbours.len()));
                neighbours.push(found.unwrap_or_else(|nearest| nearest));
            }
        }
        // A row that is null has no window, whatever its neighbours are.
        neighbours.extend_from_slice(rows);
        let is_dropped = window.edge == Edge::Drop && !outside.is_empty();
        let made = evaluator.run_block(self.input, &neighbours).filter(|_| !is_dropped);
        let Some(values) = made.as_ref().and_then(|made| made.whole()) else { return Ok(None) };
        let mut values =
            Convert::new().dtype(dtype).run(&values.index(&[(0..count as isize).into()])?)?;
        let shape = [&[rows.len(), window.offsets.len()], &values.shape()[1..]].concat();
        if let Some(fill) = window.fill() {
            let fill = &fill.encode(dtype)?[..dtype.size()];
            let bytes = edit_bytes(&mut values)?;
            let width = bytes.len() / count;
            for place in outside {
                let elements = bytes[place * width..][..width].chunks_mut(fill.len());
                elements.for_each(|element| element.copy_from_slice(fill));
            }
        }
        Tensor::from_buffer(values.to_buffer(), 0, Layout::new(&shape, dtype)?).map(Some)
    }
}
