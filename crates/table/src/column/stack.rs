//! All the rows of a column at once.

use arrow_buffer::{BooleanBufferBuilder, NullBuffer};
use stridewise_core::error::Result;
use stridewise_core::layout::{Dims, Layout};
use stridewise_core::tensor::Tensor;

use super::Column;
use super::chunk::Chunk;

impl Column {
    /// [`Column::from_tensor`], but that the rows listed in `nulls` are null.
    #[doc(hidden)]
    pub fn from_stack(tensor: Tensor, nulls: &[usize]) -> Result<Self> {
        let whole = Self::from_tensor(tensor.clone())?;
        if nulls.is_empty() {
            return Ok(whole);
        }
        let mut valid = BooleanBufferBuilder::new(whole.len());
        valid.append_n(whole.len(), true);
        nulls.iter().for_each(|&row| valid.set_bit(row, false));
        let chunk = Chunk::stacked(&tensor, Some(NullBuffer::new(valid.finish())));
        Ok(whole.with_chunks(whole.dtype, [chunk]))
    }

    /// All rows as one tensor, if they have one shape and none is null, and whether that took a
    /// copy. Without rows, the shape must be known from the column's type.
    #[doc(hidden)]
    pub fn to_stack(&self) -> Result<Option<(Tensor, bool)>> {
        if let Some(stack) = self.as_stack() {
            return Ok(Some((stack, false)));
        }
        let mut scratch = Dims::new();
        let first = if self.is_empty() { self.row_shape() } else { self.shape(0, &mut scratch) };
        let Some(shape) = first.map(Dims::from) else { return Ok(None) };
        if (0..self.len()).any(|row| self.shape(row, &mut scratch) != Some(&shape)) {
            return Ok(None);
        }
        let in_order = match &*self.chunks {
            [chunk] => chunk.ragged_values(),
            _ => None,
        };
        let is_copy = in_order.is_none();
        let values = in_order.map_or_else(|| self.flat_values(), Ok)?;
        let layout = Layout::new(&[&[self.len()], &*shape].concat(), self.dtype)?;
        Ok(Some((Tensor::from_buffer(values, 0, layout)?, is_copy)))
    }

    /// The bytes of the values of a range of rows.
    pub(crate) fn nbytes(&self, rows: std::ops::Range<usize>) -> usize {
        let size = |shape: &[usize]| shape.iter().product::<usize>();
        let elements = match self.row_shape() {
            Some(shape) => size(shape).saturating_mul(rows.len()),
            None => {
                let mut scratch = Dims::new();
                let sizes = rows.map(|row| self.shape(row, &mut scratch).map_or(0, size));
                sizes.fold(0, usize::saturating_add)
            }
        };
        elements.saturating_mul(self.dtype.size())
    }
}
