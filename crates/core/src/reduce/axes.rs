//! An input's axes, split into kept and reduced ones and put in memory order.

use std::cmp::Reverse;

use super::tiling::Axis;
use crate::kernels::reduce::LANES;
use crate::layout::Dims;
use crate::{DType, Layout};

/// The elements in a run of memory that repay starting and combining lanes for it alone.
pub(super) const LONG_RUN: usize = 256;
/// The channels that fill vectors without help from the next row.
pub(super) const WIDE: usize = 16;

/// What the planner needs to know of a fold.
#[derive(Clone, Copy)]
pub(super) struct Needs {
    /// The dtype that it reads.
    pub dtype: DType,
    /// Whether it must meet the reduced positions in row-major order.
    pub ordered: bool,
    pub block: usize,
    pub total_size: usize,
}

/// The axes of extent 2 or more, outermost first and merged. Unless the fold is ordered, the reduced
/// ones are sorted like the kept, and made to ascend.
pub(super) struct Axes {
    pub kept: Dims<Axis>,
    pub reduced: Dims<Axis>,
    /// From the input's first element to the first position of these axes.
    pub origin: isize,
    /// The input's dtype.
    pub dtype: DType,
    pub needs: Needs,
}

impl Axes {
    /// `layout` must have elements. The output is row-major over the axes not in `axes`.
    pub fn new(layout: &Layout, axes: &[usize], needs: Needs) -> Self {
        let (mut kept, mut reduced) = (Dims::new(), Dims::new());
        let (mut origin, mut out_stride) = (0, 1);
        for (axis, (&extent, &stride)) in
            layout.shape().iter().zip(layout.strides()).enumerate().rev()
        {
            if extent == 1 {
            } else if !axes.contains(&axis) {
                kept.insert(0, Axis { extent, stride, out_stride });
                out_stride *= extent as isize;
            } else if stride < 0 && !needs.ordered {
                origin += (extent as isize - 1) * stride;
                reduced.insert(0, Axis { extent, stride: -stride, out_stride: 0 });
            } else {
                reduced.insert(0, Axis { extent, stride, out_stride: 0 });
            }
        }
        kept.sort_by_key(|axis| Reverse(distance(axis)));
        if !needs.ordered {
            reduced.sort_by_key(|axis| Reverse(distance(axis)));
        }
        for axes in [&mut kept, &mut reduced] {
            axes.dedup_by(|inner, outer| {
                let spans =
                    |step: isize, next| step.checked_mul(inner.extent as isize) == Some(next);
                let merges =
                    spans(inner.stride, outer.stride) && spans(inner.out_stride, outer.out_stride);
                if merges {
                    *outer = Axis { extent: outer.extent * inner.extent, ..*inner };
                }
                merges
            });
        }
        Self { kept, reduced, origin, dtype: layout.dtype(), needs }
    }

    pub fn innermost_run(&self) -> Run {
        let rows = self.reduced.last();
        let is_inside = |axis: &&Axis| rows.is_none_or(|rows| distance(axis) < distance(rows));
        let mut inside = self.kept.iter().rev().take_while(is_inside);
        let (channels, channel_stride) = inside.next().map_or((1, 1), |a| (a.extent, a.stride));
        // A wide row is long enough alone, wherever the next lies.
        let rows = rows.copied().filter(|_| channels >= LONG_RUN || inside.next().is_none());
        let single = Axis { extent: 1, stride: channels as isize, out_stride: 0 };
        Run { channels, channel_stride, rows: rows.unwrap_or(single) }
    }
}

/// The innermost stretch of memory that holds all the reduced positions it can for few outputs.
pub(super) struct Run {
    /// The extent and the stride of the innermost axis if that is kept, else 1 and 1.
    pub channels: usize,
    channel_stride: isize,
    /// The reduced axis that comes next in memory; of extent 1 if a kept one does.
    pub rows: Axis,
}

impl Run {
    pub fn is_dense(&self) -> bool {
        self.rows.stride == self.channels as isize && self.channels <= LANES
    }

    pub fn is_readable(&self) -> bool {
        self.channel_stride == 1 && (self.channels >= WIDE || self.is_dense())
    }
}

/// The step of an axis in memory. A broadcast axis has no place there, and goes outermost.
pub(super) fn distance(axis: &Axis) -> usize {
    axis.stride.unsigned_abs().wrapping_sub(1)
}

pub(super) fn positions(axes: &[Axis]) -> usize {
    axes.iter().map(|axis| axis.extent).product()
}
