//! Layouts that see the same memory another way.

use std::ops::{Range, RangeFrom, RangeFull, RangeTo};

use super::{Dims, Layout};
use crate::dtype::DType;
use crate::error::{Result, bail, error};

/// One entry of a NumPy-style basic index. Negative positions count from the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Index {
    /// One position; the axis goes away.
    At(isize),
    /// `start:stop:step`, clipped to the axis.
    Slice {
        /// The first position; by default the end that `step` leaves from.
        start: Option<isize>,
        /// The position to stop before; by default past the other end.
        stop: Option<isize>,
        /// The distance between positions, not zero.
        step: isize,
    },
    /// A new axis of extent 1.
    NewAxis,
    /// All the axes that the other entries leave.
    Ellipsis,
}

macro_rules! index_from {
    ($($value:pat in $rust:ty => $index:expr;)*) => {$(
        impl From<$rust> for Index {
            fn from($value: $rust) -> Self {
                $index
            }
        }
    )*};
}

index_from! {
    position in isize => Self::At(position);
    r in Range<isize> => Self::Slice { start: Some(r.start), stop: Some(r.end), step: 1 };
    r in RangeFrom<isize> => Self::Slice { start: Some(r.start), stop: None, step: 1 };
    r in RangeTo<isize> => Self::Slice { start: None, stop: Some(r.end), step: 1 };
    _ in RangeFull => Self::Slice { start: None, stop: None, step: 1 };
}

/// A position in `0..len`, where negative ones count from the end.
#[inline]
pub fn wrap_index(index: i64, len: usize) -> Result<usize> {
    let wrapped = if index < 0 { index.wrapping_add(len as i64) } else { index } as usize;
    if wrapped >= len {
        bail!(Index, "index {index} is out of range for length {len}");
    }
    Ok(wrapped)
}

/// An axis in `0..rank`, where negative ones count from the end.
#[inline]
pub fn wrap_axis(axis: isize, rank: usize) -> Result<usize> {
    wrap_index(axis as i64, rank)
        .map_err(|_| error!(Value, "axis {axis} is out of range for rank {rank}"))
}

/// `axes` wrapped, if they name every axis of `rank` once.
#[inline]
pub fn permutation(axes: &[isize], rank: usize) -> Result<Dims> {
    match distinct_axes(axes, rank) {
        Ok(wrapped) if wrapped.len() == rank => Ok(wrapped),
        _ => bail!(Value, "{axes:?} is not a permutation of {rank} axes"),
    }
}

/// `axes` wrapped, unless one is repeated.
#[inline]
pub(crate) fn distinct_axes(axes: &[isize], rank: usize) -> Result<Dims> {
    let mut wrapped = Dims::from_elem(0, axes.len());
    let places = &mut wrapped[..];
    for (at, &axis) in axes.iter().enumerate() {
        let axis = wrap_axis(axis, rank)?;
        if places[..at].contains(&axis) {
            bail!(Value, "axis {axis} is repeated in {axes:?}");
        }
        places[at] = axis;
    }
    Ok(wrapped)
}

/// `shape` with its one `-1`, if any, worked out so that it holds `size` elements.
pub fn resolve_shape(shape: &[isize], size: usize) -> Result<Dims> {
    let mut resolved: Dims = shape.iter().map(|&n| n.unsigned_abs()).collect();
    let count = |shape: &[usize]| shape.iter().try_fold(1usize, |n, &extent| n.checked_mul(extent));
    let mut unknown = (0..shape.len()).filter(|&axis| shape[axis] < 0);
    match (unknown.next(), unknown.next(), count(&resolved)) {
        (None, _, Some(count)) if count == size => {}
        (Some(axis), None, Some(rest @ 1..)) if shape[axis] == -1 && size.is_multiple_of(rest) => {
            resolved[axis] = size / rest;
        }
        _ => bail!(Value, "cannot reshape {size} elements to shape {shape:?}"),
    }
    Ok(resolved)
}

impl Layout {
    /// The layout whose axis `i` is this one's axis `axes[i]`.
    pub fn permute(&self, axes: &[isize]) -> Result<Self> {
        Ok(self.pick(&permutation(axes, self.ndim())?))
    }

    /// The layout of the listed axes alone, in the listed order.
    pub fn select(&self, axes: &[isize]) -> Result<Self> {
        Ok(self.pick(&distinct_axes(axes, self.ndim())?))
    }

    /// [`Layout::select`] for axes known to be distinct and in range.
    #[inline]
    #[doc(hidden)]
    pub fn pick(&self, axes: &[usize]) -> Self {
        let shape = axes.iter().map(|&axis| self.shape[axis]).collect();
        Self::from_checked(self.dtype, shape, axes.iter().map(|&axis| self.strides[axis]).collect())
    }

    /// The layout that a basic index selects, and its first element's offset in elements.
    pub(crate) fn index(&self, index: &[Index]) -> Result<(Self, isize)> {
        let used = index.iter().filter(|i| matches!(i, Index::At(_) | Index::Slice { .. })).count();
        if used > self.ndim() {
            bail!(Index, "{used} indices are too many for shape {:?}", self.shape);
        }
        if index.iter().filter(|&&entry| entry == Index::Ellipsis).count() > 1 {
            bail!(Index, "an index can have only one ellipsis");
        }
        let (mut shape, mut strides) = (Dims::new(), Dims::new());
        let (mut axis, mut offset) = (0, 0);
        for &entry in index {
            match entry {
                Index::At(position) => {
                    let position = wrap_index(position as i64, self.shape[axis])
                        .map_err(|error| error.within(format_args!("axis {axis}")))?;
                    offset += position as isize * self.strides[axis];
                    axis += 1;
                }
                Index::Slice { start, stop, step } => {
                    let (first, count) = clip(start, stop, step, self.shape[axis])?;
                    offset += first * self.strides[axis];
                    shape.push(count);
                    strides.push(self.strides[axis] * if count > 1 { step } else { 1 });
                    axis += 1;
                }
                Index::NewAxis => {
                    shape.push(1);
                    strides.push(0);
                }
                Index::Ellipsis => {
                    let end = axis + self.ndim() - used;
                    shape.extend_from_slice(&self.shape[axis..end]);
                    strides.extend_from_slice(&self.strides[axis..end]);
                    axis = end;
                }
            }
        }
        shape.extend_from_slice(&self.shape[axis..]);
        strides.extend_from_slice(&self.strides[axis..]);
        let layout = Self::with_strides(&shape, &strides, self.dtype)?;
        Ok((layout, if shape.contains(&0) { 0 } else { offset }))
    }

    /// The layout that repeats this one to fill `shape`, by NumPy's rules.
    pub(crate) fn broadcast_to(&self, shape: &[usize]) -> Result<Self> {
        let mismatch = || error!(Value, "cannot broadcast shape {:?} to {shape:?}", self.shape);
        let added = shape.len().checked_sub(self.ndim()).ok_or_else(mismatch)?;
        let mut strides = Dims::from_elem(0, shape.len());
        for (axis, &extent) in self.shape.iter().enumerate() {
            if extent == shape[added + axis] {
                strides[added + axis] = self.strides[axis];
            } else if extent != 1 {
                return Err(mismatch());
            }
        }
        Self::with_strides(shape, &strides, self.dtype)
    }

    /// The same elements in row-major order under `shape`, if strides can express that.
    /// `shape` must hold as many elements as this layout.
    pub(crate) fn reshape(&self, shape: &[usize]) -> Result<Option<Self>> {
        let mut layout = Self::new(shape, self.dtype)?;
        if self.is_contiguous(super::Order::C) {
            return Ok(Some(layout));
        }
        let mut old = self.shape.iter().zip(&self.strides).rev().filter(|axis| *axis.0 != 1);
        // What is left of the evenly stepping run of old axes that new axes are being cut from.
        let (mut left, mut step) = (1usize, 1isize);
        for (&extent, stride) in shape.iter().zip(&mut layout.strides).rev() {
            while !left.is_multiple_of(extent) {
                match old.next() {
                    Some((&n, &next)) if left == 1 => (left, step) = (n, next),
                    Some((&n, &next)) if step.checked_mul(left as isize) == Some(next) => left *= n,
                    _ => return Ok(None),
                }
            }
            *stride = step;
            left /= extent;
            step = if left > 1 { step * extent as isize } else { 1 };
        }
        Ok(Some(layout))
    }

    /// The same bytes as another dtype. A change of size falls on the last axis.
    pub(crate) fn reinterpret(&self, dtype: DType) -> Result<Self> {
        let (old, new) = (self.dtype.size(), dtype.size());
        if old == new {
            return self.with_dtype(dtype);
        }
        let refusal = |why: &str| {
            let Self { shape, strides, dtype: from } = self;
            error!(
                Value,
                "cannot view {from} of shape {shape:?} and strides {strides:?} as {dtype}: {why}"
            )
        };
        let last = self.ndim().checked_sub(1).ok_or_else(|| refusal("it has no axis to resize"))?;
        let matters = |axis: usize| self.shape[axis] > 1 && self.size() > 0;
        if matters(last) && self.strides[last] != 1 {
            return Err(refusal("the last axis is not contiguous"));
        }
        let whole = |elements: usize| (elements * old).is_multiple_of(new);
        let steps_fit = (0..last).all(|a| !matters(a) || whole(self.strides[a].unsigned_abs()));
        if !whole(self.shape[last]) || !steps_fit {
            return Err(refusal("its rows do not divide into whole elements"));
        }
        let mut shape = self.shape.clone();
        let mut strides: Dims<_> =
            self.strides.iter().map(|stride| stride * old as isize / new as isize).collect();
        (shape[last], strides[last]) = (shape[last] * old / new, 1);
        Self::with_strides(&shape, &strides, dtype)
    }
}

/// The first position and the count of a slice, by Python's rules.
fn clip(
    start: Option<isize>,
    stop: Option<isize>,
    step: isize,
    len: usize,
) -> Result<(isize, usize)> {
    if step == 0 {
        bail!(Value, "a slice's step cannot be zero");
    }
    let len = len as isize;
    let (low, high) = if step > 0 { (0, len) } else { (-1, len - 1) };
    let place = |at: isize| (if at < 0 { at + len } else { at }).clamp(low, high);
    let first = start.map_or(if step > 0 { low } else { high }, place);
    let end = stop.map_or(if step > 0 { high } else { low }, place);
    let count = (((end - first) * step.signum()).max(0) as usize).div_ceil(step.unsigned_abs());
    Ok((if count == 0 { 0 } else { first }, count))
}
