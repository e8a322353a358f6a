//! The masks of rows that `pad_jagged` has padded already, whose shapes do not tell what is real.

use stridewise_core::convert::Convert;
use stridewise_core::error::Result;
use stridewise_core::layout::Dims;
use stridewise_core::tensor::Tensor;

use super::field::{Extra, Field};
use super::rows::{BatchRows, MadeRows};
use super::{Collate, Output};

impl Field {
    /// The axes of its mask if they are several, which is where inner lists show their lengths.
    pub(super) fn inner_mask_axes(&self) -> Option<&[isize]> {
        self.mask_axes.as_deref().filter(|axes| axes.len() > 1)
    }

    /// Clears the padding of inner lists in the masks among the field's extra `outputs`. `depths`
    /// are the rows of [`Expr::real_depths`](crate::Expr::real_depths).
    pub(super) fn mask_inner_lists(&self, depths: MadeRows, outputs: &mut [Output]) -> Result<()> {
        // Cut and padded as the rows are, each depth lies where its element does.
        let alike = Collate { pad_value: None, convert: Convert::new(), ..self.collate.clone() };
        let depths = alike.pad_rows(BatchRows::Made(Box::new(depths)))?;
        let Some(axes) = self.inner_mask_axes().filter(|_| depths.values.layout().size() > 0)
        else {
            return Ok(());
        };
        let mask = mask_over(&depths.values, &depths.padding.mask_axes(axes)?)?;
        for ((_, extra), output) in self.extras.iter().zip(outputs) {
            if *extra == Extra::Mask {
                *output = Output::Tensor(self.as_mask(&mask)?);
            }
        }
        Ok(())
    }
}

/// For the batch axis and the listed `axes` of a row, whether the lists reach that place: whether
/// some element there is real as deep as the last of those axes. `depths` is not empty.
pub(super) fn mask_over(depths: &Tensor, axes: &[usize]) -> Result<Tensor> {
    let kept: Dims = [0].into_iter().chain(axes.iter().map(|axis| axis + 1)).collect();
    let others = (0..depths.shape().len()).filter(|axis| !kept.contains(axis));
    let order: Vec<_> = kept.iter().copied().chain(others).map(|axis| axis as isize).collect();
    let shape: Dims = kept.iter().map(|&axis| depths.shape()[axis]).collect();
    let needed = kept.iter().copied().max().unwrap_or(0);
    let grouped = depths.permute(&order)?.to_contiguous()?;
    let group = depths.layout().size() / shape.iter().product::<usize>();
    let is_reached = |group: &[u8]| group.iter().any(|&depth| usize::from(depth) >= needed);
    Tensor::from_vec(grouped.as_slice::<u8>()?.chunks(group).map(is_reached).collect(), &shape)
}
