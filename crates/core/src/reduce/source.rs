//! A reduction's two ends: tiles of the input as matrices, and tiles of the output.
#![allow(unsafe_code)]

use std::ops::Range;

use super::plan::Plan;
use super::tiling::{Axis, Tile, Tiling};
use crate::convert::{Operands, Transform};
use crate::kernels::reduce::Matrix;
use crate::layout::Dims;
use crate::memory::{Allocator, Pool};
use crate::{Buffer, DType, Result, Tensor, TensorRef};

/// Lends tiles of the input as matrices of one dtype.
pub(super) struct Source<'a> {
    input: &'a TensorRef<'a>,
    plan: &'a Plan,
    reading: Reading,
}

#[expect(clippy::large_enum_variant, reason = "a task has one, on its stack")]
enum Reading {
    InPlace { row_stride: isize },
    Staged { cast: Transform, stage: Buffer },
}

impl<'a> Source<'a> {
    /// `plan` must be for the layout of `input` and for `dtype`.
    pub fn new(input: &'a TensorRef<'a>, dtype: DType, plan: &'a Plan) -> Result<Self> {
        let nbytes = plan.channels * plan.reduced.tile_size() * dtype.size();
        let reading = match plan.row_stride {
            Some(row_stride) => Reading::InPlace { row_stride },
            None => Reading::Staged {
                cast: Transform::cast(input.dtype(), dtype)?,
                // SAFETY: a matrix covers only what was just copied in.
                stage: unsafe { Pool.allocate(nbytes)? },
            },
        };
        Ok(Self { input, plan, reading })
    }

    /// The `rows` for some `channels` of a tile of outputs, valid until the next call.
    #[inline]
    pub fn matrix(
        &mut self,
        outputs: &Tile,
        channels: Range<usize>,
        rows: &Tile,
    ) -> Result<Matrix> {
        let plan = self.plan;
        let offset = outputs.offset + plan.kept.offset_within(channels.start) + rows.offset;
        let size = self.input.dtype().size() as isize;
        let first = self.input.as_ptr().wrapping_offset((plan.origin + offset) * size);
        let width = channels.len();
        let (first, stride) = match &self.reading {
            Reading::InPlace { row_stride } => (first, *row_stride),
            Reading::Staged { cast, stage } => {
                let Sides { shape, strided, dense } = self.sides(outputs, width, rows);
                let (src_strides, dst_strides, dst) = (&strided, &dense, stage.as_ptr().cast_mut());
                // SAFETY: the plan's tiles lie within the input, and the largest fits the stage.
                unsafe {
                    cast.copy(&Operands {
                        shape: &shape,
                        src: first,
                        src_strides,
                        dst,
                        dst_strides,
                    })?
                };
                (stage.as_ptr(), width as isize)
            }
        };
        Ok(Matrix { first, rows: rows.size, width, stride })
    }

    fn sides(&self, outputs: &Tile, width: usize, rows: &Tile) -> Sides {
        let (reduced, kept) = (self.plan.reduced.axes(rows), self.plan.kept.axes(outputs));
        if width == outputs.size {
            return Sides::new(reduced.chain(kept), |axis| axis.stride);
        }
        // Less than a whole tile is one position, or the whole, of its innermost axis.
        let channels = kept.last().map(|axis| Axis { extent: width, ..axis });
        Sides::new(reduced.chain(channels), |axis| axis.stride)
    }
}

/// Casts `values`, the outputs of `tile`, into their places in `output`.
///
/// # Safety
///
/// `kept` must be planned for `output`, and nothing else may use the tile's elements meanwhile.
/// `values` must point to one element for each, and `cast` lead from their dtype to the output's.
pub(super) unsafe fn deliver(
    values: *const u8,
    cast: &Transform,
    kept: &Tiling,
    tile: &Tile,
    output: &Tensor,
) -> Result<()> {
    let Sides { shape, strided, dense } = Sides::new(kept.axes(tile), |axis| axis.out_stride);
    let offset = tile.out_offset * output.dtype().size() as isize;
    let (src_strides, dst_strides, dst) =
        (&dense, &strided, output.as_ptr().wrapping_offset(offset).cast_mut());
    // SAFETY: the caller vouches for both sides.
    unsafe { cast.copy(&Operands { shape: &shape, src: values, src_strides, dst, dst_strides }) }
}

/// A copy between a strided tile and a row-major one.
#[derive(Default)]
struct Sides {
    shape: Dims,
    strided: Dims<isize>,
    dense: Dims<isize>,
}

impl Sides {
    fn new(axes: impl Iterator<Item = Axis>, stride: impl Fn(Axis) -> isize) -> Self {
        let mut sides = Self::default();
        for axis in axes {
            sides.shape.push(axis.extent);
            sides.strided.push(stride(axis));
            sides.dense.iter_mut().for_each(|outer| *outer *= axis.extent as isize);
            sides.dense.push(1);
        }
        sides
    }
}
