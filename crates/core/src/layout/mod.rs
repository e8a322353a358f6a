//! Where a tensor's elements lie, apart from the memory that holds them.
//!
//! Invariants, each checked in one place:
//!
//! 1. The rank is at most [`MAX_RANK`] ([`Layout::with_strides`]).
//! 2. The product of the non-zero extents, in bytes, fits `isize` (the same).
//! 3. Each stride, and the distance between any two elements, in bytes, fits `isize` (the same).
//! 4. A tensor reaches no byte outside its buffer ([`Tensor::from_buffer`](crate::tensor::Tensor::from_buffer)).
//! 5. No two elements of a destination share an address (`Layout::check_distinct`).

mod views;

use std::ops::Range;

use smallvec::SmallVec;

use crate::dtype::DType;
use crate::error::{Result, bail};
pub(crate) use views::distinct_axes;
pub use views::{Index, permutation, resolve_shape, wrap_axis, wrap_index};

/// The most axes that a tensor can have.
pub const MAX_RANK: usize = 32;

/// One value per axis, inline for the usual ranks.
pub type Dims<T = usize> = SmallVec<[T; 6]>;

/// The order of a dense layout.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Order {
    /// Row-major: the last axis is contiguous.
    #[default]
    C,
    /// Column-major: the first axis is contiguous.
    F,
}

/// A dtype, extents, and signed strides in elements.
///
/// ```
/// # use stridewise_core::dtype::DType;
/// # use stridewise_core::layout::Layout;
/// let layout = Layout::new(&[2, 3, 4], DType::Float32)?;
/// assert_eq!(layout.strides(), [12, 4, 1]);
/// assert_eq!(layout.permute(&[2, 0, 1])?.strides(), [1, 12, 4]);
/// # Ok::<(), stridewise_core::error::Error>(())
/// ```
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Layout {
    dtype: DType,
    shape: Dims,
    strides: Dims<isize>,
}

// The derived clone would copy the vectors an element at a time.
impl Clone for Layout {
    #[inline]
    fn clone(&self) -> Self {
        Self::from_checked(self.dtype, dims(&self.shape), dims(&self.strides))
    }
}

impl Layout {
    /// A row-major layout.
    pub fn new(shape: &[usize], dtype: DType) -> Result<Self> {
        check_shape(shape, dtype)?;
        Ok(Self::dense(shape, dtype, Order::C))
    }

    /// A layout with the given strides, in elements.
    #[inline(always)]
    pub fn with_strides(shape: &[usize], strides: &[isize], dtype: DType) -> Result<Self> {
        if shape.len() != strides.len() {
            bail!(Value, "shape {shape:?} and strides {strides:?} differ in length");
        }
        check_shape(shape, dtype)?;
        let fits = |elements: usize| {
            elements.checked_mul(dtype.size()).is_some_and(|n| n <= isize::MAX as usize)
        };
        let span = shape.iter().zip(strides).try_fold(1usize, |span, (&extent, stride)| {
            let step = Some(stride.unsigned_abs()).filter(|&step| fits(step))?;
            span.checked_add(extent.saturating_sub(1).checked_mul(step)?)
        });
        if !span.is_some_and(fits) {
            bail!(Overflow, "strides {strides:?} over shape {shape:?} overflow the address space");
        }
        Ok(Self::from_checked(dtype, dims(shape), dims(strides)))
    }

    /// For parts that meet invariants 1 to 3 because they come from a layout that does.
    #[inline]
    pub(crate) fn from_checked(dtype: DType, shape: Dims, strides: Dims<isize>) -> Self {
        Self { dtype, shape, strides }
    }

    #[inline]
    fn dense(shape: &[usize], dtype: DType, order: Order) -> Self {
        let mut strides = Dims::from_elem(0, shape.len());
        let mut step = 1;
        let place = |(stride, &extent): (&mut isize, &usize)| {
            *stride = step;
            step *= extent.max(1) as isize;
        };
        match order {
            Order::C => strides.iter_mut().zip(shape).rev().for_each(place),
            Order::F => strides.iter_mut().zip(shape).for_each(place),
        }
        Self::from_checked(dtype, dims(shape), strides)
    }

    /// The element type.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The extent of each axis.
    #[inline]
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The step of each axis, in elements.
    #[inline]
    pub fn strides(&self) -> &[isize] {
        &self.strides
    }

    /// The number of axes.
    #[inline]
    pub fn ndim(&self) -> usize {
        self.shape.len()
    }

    /// The number of elements.
    #[inline]
    pub fn size(&self) -> usize {
        self.shape.iter().product()
    }

    /// The bytes that the elements take when packed densely.
    #[inline]
    pub fn nbytes(&self) -> usize {
        self.size() * self.dtype.size()
    }

    /// The same extents and element strides with another dtype.
    pub fn with_dtype(&self, dtype: DType) -> Result<Self> {
        Self::with_strides(&self.shape, &self.strides, dtype)
    }

    /// The dense layout of the same shape and dtype.
    pub fn contiguous(&self, order: Order) -> Self {
        Self::dense(&self.shape, self.dtype, order)
    }

    /// Whether the elements lie densely in `order`. Axes of extent 1 may have any stride.
    #[inline]
    pub fn is_contiguous(&self, order: Order) -> bool {
        let mut step = 1;
        let follows = |(&extent, &stride): (&usize, &isize)| {
            let expected = step;
            step *= extent as isize;
            extent == 1 || stride == expected
        };
        let mut axes = self.shape.iter().zip(&self.strides);
        let dense = match order {
            Order::C => axes.rev().all(follows),
            Order::F => axes.all(follows),
        };
        dense || self.shape.contains(&0)
    }

    /// The bytes that the elements reach, counted from the first element.
    #[doc(hidden)]
    pub fn reach(&self) -> Range<isize> {
        if self.shape.contains(&0) {
            return 0..0;
        }
        let (mut low, mut high) = (0, 1);
        for (&extent, &stride) in self.shape.iter().zip(&self.strides) {
            *(if stride < 0 { &mut low } else { &mut high }) += (extent as isize - 1) * stride;
        }
        let size = self.dtype.size() as isize;
        low * size..high * size
    }

    /// Invariant 5: each axis must step past everything that the finer ones reach.
    pub(crate) fn check_distinct(&self) -> Result<()> {
        if self.is_contiguous(Order::C) {
            return Ok(());
        }
        let steps = self.strides.iter().map(|stride| stride.unsigned_abs());
        let mut axes: Dims<_> = steps.zip(self.shape.iter().copied()).filter(|a| a.1 > 1).collect();
        axes.sort_unstable();
        let mut reach = 0;
        for (step, extent) in axes {
            if step <= reach {
                let Self { shape, strides, .. } = self;
                bail!(
                    Value,
                    "cannot write to shape {shape:?} with strides {strides:?}: it overlaps itself"
                );
            }
            reach += step * (extent - 1);
        }
        Ok(())
    }
}

/// `Dims::from_slice` without its call to `memcpy`, which costs more than the rest of a layout.
#[inline(always)]
pub(crate) fn dims<T: Copy + Default>(values: &[T]) -> Dims<T> {
    let inline = std::array::from_fn(|axis| values.get(axis).copied().unwrap_or_default());
    match values.len() {
        rank @ ..=6 => Dims::from_buf_and_len(inline, rank),
        _ => Dims::from_slice(values),
    }
}

#[inline]
fn check_shape(shape: &[usize], dtype: DType) -> Result<()> {
    check_rank(shape.len())?;
    let bytes = shape.iter().try_fold(dtype.size(), |n, &extent| n.checked_mul(extent.max(1)));
    if bytes.is_none_or(|n| n > isize::MAX as usize) {
        bail!(Overflow, "shape {shape:?} of {dtype} overflows the address space");
    }
    Ok(())
}

/// Refuses a rank above [`MAX_RANK`].
#[inline]
pub fn check_rank(rank: usize) -> Result<()> {
    if rank > MAX_RANK {
        bail!(Value, "rank {rank} is above the limit of {MAX_RANK}");
    }
    Ok(())
}
