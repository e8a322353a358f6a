//! Cuts a tensor into views small enough to copy.

use stridewise::{Index, Result, Tensor};

const PIECE_ELEMENTS: usize = 1 << 21;

/// Passes the elements to `each` in row-major order. Tensors of one shape are cut alike, so the
/// views that `each` gets together match element for element.
pub(crate) fn for_each_piece<const N: usize>(
    tensors: [&Tensor; N],
    each: &mut dyn FnMut([&Tensor; N]) -> Result<()>,
) -> Result<()> {
    let size = tensors[0].layout().size();
    if size <= PIECE_ELEMENTS {
        return each(tensors);
    }
    let extent = tensors[0].shape()[0];
    let rows = (PIECE_ELEMENTS / (size / extent)) as isize;
    (0..extent as isize).step_by(rows.max(1) as usize).try_for_each(|start| {
        let index = if rows == 0 { Index::At(start) } else { (start..start + rows).into() };
        let parts = tensors.iter().map(|t| t.index(&[index])).collect::<Result<Vec<_>>>()?;
        for_each_piece(std::array::from_fn(|i| &parts[i]), each)
    })
}
