//! `take`: the engine with one axis read through a list of indices.

use std::ops::Range;

use super::axes::{self, Axes, Axis, Odometer, Offset};
use super::options::check_out_shape;
use super::transform::{Operands, Transform};
use crate::error::Result;
use crate::kernels::gather::{self, Row, Tile};
use crate::kernels::{Isa, LINE, prefetch};
use crate::layout::{Dims, Layout, Order, wrap_axis, wrap_index};
use crate::memory::{SharedAllocator, Workspace};
use crate::tensor::{Tensor, TensorMut, TensorRef};

/// Dense slices shorter than this are gathered many to a call.
const SHORT_SLICE: usize = 2048;
const TILE_COLUMNS: usize = 256;
const TILE_ROWS: usize = 64;

/// Gathers slices along an axis, as NumPy's `take` does. Negative indices count from the end.
///
/// ```
/// # use stridewise_core::convert::Take;
/// # use stridewise_core::tensor::Tensor;
/// let x = Tensor::from_vec(vec![1, 2, 3, 4, 5, 6], &[2, 3])?;
/// assert_eq!(Take::new().axis(1).run(&x, &[-1, 0])?.as_slice::<i32>()?, [3, 1, 6, 4]);
/// # Ok::<(), stridewise_core::error::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Take {
    axis: isize,
    allocator: SharedAllocator,
}

impl Take {
    /// Gathers along the first axis.
    pub fn new() -> Self {
        Self::default()
    }

    /// The axis that the indices refer to.
    pub fn axis(mut self, axis: isize) -> Self {
        self.axis = axis;
        self
    }

    /// Takes the result's memory from `workspace`.
    pub fn workspace(mut self, workspace: &Workspace) -> Self {
        self.allocator = workspace.into();
        self
    }

    /// Gathers into a new row-major tensor.
    pub fn run<'a>(&self, x: impl Into<TensorRef<'a>>, indices: &[i64]) -> Result<Tensor> {
        let x = x.into();
        let (axis, shape) = self.check(&x, indices)?;
        // SAFETY: the result is new and has the checked shape, so `gather` fills it. It is dropped
        // unread if that fails.
        unsafe {
            let mut result = Tensor::uninit(&shape, x.dtype(), &self.allocator)?;
            gather(&x, axis, indices, &mut result.to_mut()?)?;
            Ok(result)
        }
    }

    /// Gathers into `out`, which has the result's shape and any strides, and sets the dtype.
    pub fn run_into<'a>(
        &self,
        x: impl Into<TensorRef<'a>>,
        indices: &[i64],
        out: &mut TensorMut<'_>,
    ) -> Result<()> {
        let x = x.into();
        let (axis, shape) = self.check(&x, indices)?;
        check_out_shape(out, &shape)?;
        if x.may_overlap(&out.to_ref()) {
            return super::Convert::new().run_into(&self.run(x, indices)?, out);
        }
        // SAFETY: the indices and the shape are checked, and the two are apart.
        unsafe { gather(&x, axis, indices, out) }
    }

    /// The axis and the result's shape, if every index is in range.
    fn check(&self, x: &TensorRef<'_>, indices: &[i64]) -> Result<(usize, Dims)> {
        let axis = wrap_axis(self.axis, x.shape().len())?;
        let mut shape = Dims::from_slice(x.shape());
        // An index out of range makes one of the two terms negative. This loop has no branch, and
        // so is much faster than the one that finds the index to blame.
        let extent = shape[axis] as i64;
        let margins = |index: i64| index.wrapping_add(extent) | (extent - 1).wrapping_sub(index);
        if indices.iter().fold(0, |signs, &index| signs | margins(index)) < 0 {
            for &index in indices {
                wrap_index(index, shape[axis])
                    .map_err(|error| error.within(format_args!("axis {axis}")))?;
            }
        }
        shape[axis] = indices.len();
        Ok((axis, shape))
    }
}

/// The indices must be in range, and `out` of the result's shape and apart from `x`.
unsafe fn gather(
    x: &TensorRef<'_>,
    axis: usize,
    indices: &[i64],
    out: &mut TensorMut<'_>,
) -> Result<()> {
    let dst = out.as_mut_ptr();
    let (from, to) = (x.layout(), out.layout());
    let transform = Transform::cast(from.dtype(), to.dtype())?;
    if to.size() == 0 {
        return Ok(());
    }
    let (src_strides, dst_strides) = (from.strides(), to.strides());
    let operands = Operands { shape: to.shape(), src: x.as_ptr(), src_strides, dst, dst_strides };
    let src_step = src_strides[axis] * from.dtype().size() as isize;
    let job = Gather {
        operands,
        axis,
        indices,
        extent: from.shape()[axis],
        src_step,
        nbytes: 2 * to.nbytes(),
    };

    let tail = |layout: &Layout, start| layout.pick(&(start..layout.ndim()).collect::<Dims>());
    let slice = tail(from, axis + 1);
    let dense = slice.is_contiguous(Order::C) && tail(to, axis).is_contiguous(Order::C);
    let is_short = dense && slice.nbytes() < SHORT_SLICE;
    let is_outermost = to.shape()[..axis].iter().all(|&extent| extent == 1);
    // SAFETY: this function's contract, and the slices are dense where the method needs that.
    unsafe {
        if is_short && is_outermost {
            job.rows(&transform, slice.size())
        } else if is_short && transform.values.only_moves() {
            job.units(&transform, slice.nbytes())
        } else {
            job.slices(transform)
        }
    }
}

/// Checked operands, whose shape is the result's.
struct Gather<'a> {
    operands: Operands<'a>,
    axis: usize,
    indices: &'a [i64],
    /// The source's extent on the axis, and its step there in bytes.
    extent: usize,
    src_step: isize,
    nbytes: usize,
}

impl Gather<'_> {
    fn pointers(&self) -> (*const u8, *mut u8) {
        (self.operands.src, self.operands.dst)
    }

    #[inline]
    fn source_offset(&self, index: i64) -> isize {
        (index as isize + if index < 0 { self.extent as isize } else { 0 }) * self.src_step
    }

    /// Runs one plan, for everything but the axis, at each index.
    unsafe fn slices(&self, mut transform: Transform) -> Result<()> {
        let mut shape = Dims::from_slice(self.operands.shape);
        shape[self.axis] = 1;
        transform.expect_output(self.nbytes / 2);
        let (request, _) = transform.request(&Operands { shape: &shape, ..self.operands })?;
        let plan = request.plan();
        let dst_step = self.operands.dst_strides[self.axis] * transform.values.to.size() as isize;
        transform.share(self.indices.len(), self.nbytes, &|range| {
            let (src, dst) = self.pointers();
            range.into_iter().try_for_each(|i| {
                let src = src.wrapping_offset(self.source_offset(self.indices[i]));
                // SAFETY: these are the slices at a checked index and at this task's own position.
                unsafe { transform.execute(&plan, None, src, dst.offset(i as isize * dst_step)) }
            })
        })
    }

    /// Converts the dense slice of `len` elements at each index, where no axis lies outside ours.
    unsafe fn rows(&self, transform: &Transform, len: usize) -> Result<()> {
        let row_bytes = len * transform.values.to.size();
        // However short a row is, fetching it takes a whole cache line.
        let work = self.nbytes.max(self.indices.len().saturating_mul(LINE));
        transform.share(self.indices.len(), work, &|range| {
            let (src, dst) = self.pointers();
            let indices = &self.indices[range.clone()];
            let source = |i: usize| src.wrapping_offset(self.source_offset(indices[i]));
            // SAFETY: the indices are checked, and these rows of the destination are this task's.
            unsafe {
                transform.gather_rows(range.len(), len, source, dst.add(range.start * row_bytes))
            }
        })
    }

    /// Moves each dense slice of `unit` bytes as one, with the indices as a tile's columns.
    unsafe fn units(&self, transform: &Transform, unit: usize) -> Result<()> {
        let Operands { shape, src_strides, dst_strides, .. } = self.operands;
        let size = transform.values.to.size() as isize;
        let step = |a: usize| Offset {
            src: src_strides[a] * size,
            dst: dst_strides[a] * size,
            channel: 0,
        };
        let outer: Axes =
            (0..self.axis).rev().map(|a| Axis { extent: shape[a], step: step(a) }).collect();
        let (strips, row_count) = (self.indices.len().div_ceil(TILE_COLUMNS), axes::count(&outer));
        // Long rows go one to a tile, so that each stays in cache while all indices visit it.
        let height = if strips > 1 { 1 } else { TILE_ROWS };
        let kernel = gather::mover(Isa::current(), unit);
        let task = |tiles: Range<usize>| {
            let (src, dst) = self.pointers();
            let (mut columns, mut rows) = ([0; TILE_COLUMNS], [Row { src: 0, dst: 0 }; TILE_ROWS]);
            for tile in tiles {
                let (top, left) = (tile / strips * height, tile % strips * TILE_COLUMNS);
                let rows = &mut rows[..height.min(row_count - top)];
                let mut odometer = Odometer::new(&outer, top);
                for row in rows.iter_mut() {
                    *row = Row { src: odometer.offset.src, dst: odometer.offset.dst };
                    odometer.advance();
                }
                let columns = &mut columns[..TILE_COLUMNS.min(self.indices.len() - left)];
                for (column, &index) in columns.iter_mut().zip(&self.indices[left..]) {
                    *column = self.source_offset(index);
                    if unit > 8 {
                        prefetch(src.wrapping_offset(rows[0].src + *column));
                    }
                }
                // SAFETY: the columns are checked indices, and the destination is this tile's own.
                unsafe {
                    kernel(&Tile {
                        src,
                        dst: dst.add(left * unit),
                        unit,
                        columns,
                        rows,
                        next: None,
                    })
                };
            }
            Ok(())
        };
        transform.share(strips * row_count.div_ceil(height), self.nbytes, &task)
    }
}
