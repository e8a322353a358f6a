//! A reduction's copies: tiles of the input into matrices, and results into tiles of the output.
#![allow(unsafe_code)]

use std::ops::Range;

use super::plan::Plan;
use super::tiling::{Axis, Tile, Tiling};
use crate::convert::{Operands, Transform};
use crate::dtype::DType;
use crate::error::Result;
use crate::kernels::reduce::Matrix;
use crate::layout::Dims;
use crate::memory::{Allocator, Buffer, Pool};
use crate::tensor::{Tensor, TensorRef};

/// Lends tiles of the input as matrices of one dtype.
pub(super) struct MatrixReader<'a> {
    input: &'a TensorRef<'a>,
    plan: &'a Plan,
    reading: Reading,
}

enum Reading {
    InPlace { row_stride: isize },
    Staged { cast: Transform, stage: Buffer },
}

impl<'a> MatrixReader<'a> {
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
                let copy = self.staging_copy(outputs, width, rows);
                let operands = Operands {
                    shape: &copy.shape,
                    src: first,
                    src_strides: &copy.tile_strides,
                    dst: stage.as_ptr().cast_mut(),
                    dst_strides: &copy.dense_strides,
                };
                // SAFETY: the plan's tiles lie within the input, and the largest fits the stage.
                unsafe { cast.copy(&operands)? };
                (stage.as_ptr(), width as isize)
            }
        };
        Ok(Matrix { first, rows: rows.size, width, stride })
    }

    /// The copy that lays `width` channels of `outputs` side by side, for each of `rows`.
    fn staging_copy(&self, outputs: &Tile, width: usize, rows: &Tile) -> TileCopy {
        let (reduced, kept) = (self.plan.reduced.axes(rows), self.plan.kept.axes(outputs));
        if width == outputs.size {
            return TileCopy::new(reduced.chain(kept), |axis| axis.stride);
        }
        // The plan takes part of a tile only where that part lies along its innermost axis.
        let channels = kept.last().map(|axis| Axis { extent: width, ..axis });
        TileCopy::new(reduced.chain(channels), |axis| axis.stride)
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
    let copy = TileCopy::new(kept.axes(tile), |axis| axis.out_stride);
    let offset = tile.out_offset * output.dtype().size() as isize;
    let operands = Operands {
        shape: &copy.shape,
        src: values,
        src_strides: &copy.dense_strides,
        dst: output.as_ptr().wrapping_offset(offset).cast_mut(),
        dst_strides: &copy.tile_strides,
    };
    // SAFETY: the caller vouches for both sides.
    unsafe { cast.copy(&operands) }
}

/// The shape and strides of a copy between a tile and a row-major block, in either direction.
#[derive(Default)]
struct TileCopy {
    shape: Dims,
    tile_strides: Dims<isize>,
    dense_strides: Dims<isize>,
}

impl TileCopy {
    fn new(axes: impl Iterator<Item = Axis>, stride: impl Fn(Axis) -> isize) -> Self {
        let mut copy = Self::default();
        for axis in axes {
            copy.shape.push(axis.extent);
            copy.tile_strides.push(stride(axis));
            for outer in &mut copy.dense_strides {
                *outer *= axis.extent as isize;
            }
            copy.dense_strides.push(1);
        }
        copy
    }
}
