//! An input's axes, split into kept and reduced ones and put in memory order.

use std::cmp::Reverse;

use super::tiling::Axis;
use crate::dtype::DType;
use crate::kernels::reduce::LANES;
use crate::layout::{Dims, Layout};

/// A run of memory with this many elements is long enough to be folded by itself: starting its
/// lanes and combining them then costs little beside reading it.
pub(super) const LONG_RUN: usize = 256;
/// A row of this many channels fills vectors by itself. Narrower rows are read several at a time.
pub(super) const WIDE: usize = 16;

/// What the planner needs to know of a fold.
#[derive(Clone, Copy)]
pub(super) struct FoldNeeds {
    /// The dtype that it reads.
    pub dtype: DType,
    /// Whether it must meet the reduced positions in row-major order.
    pub ordered: bool,
    /// The most values that a lane can take before it must be added to a total.
    pub block: usize,
    /// The bytes of one output's total.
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
    pub needs: FoldNeeds,
}

impl Axes {
    /// `layout` must have elements. The output is row-major over the axes not in `axes`.
    pub fn new(layout: &Layout, axes: &[usize], needs: FoldNeeds) -> Self {
        let (mut kept, mut reduced) = (Dims::new(), Dims::new());
        let (mut origin, mut out_stride) = (0, 1);
        for (axis, (&extent, &stride)) in
            layout.shape().iter().zip(layout.strides()).enumerate().rev()
        {
            if extent == 1 {
                continue;
            }
            if !axes.contains(&axis) {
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
        coalesce(&mut kept);
        coalesce(&mut reduced);
        Self { kept, reduced, origin, dtype: layout.dtype(), needs }
    }

    pub fn innermost_run(&self) -> InnermostRun {
        let innermost_reduced = self.reduced.last().copied();
        let lies_inside_reduced = |axis: &&Axis| match &innermost_reduced {
            Some(reduced) => distance(axis) < distance(reduced),
            None => true,
        };
        let mut inner_kept = self.kept.iter().rev().take_while(lies_inside_reduced);
        let (channels, channel_stride) = match inner_kept.next() {
            Some(axis) => (axis.extent, axis.stride),
            None => (1, 1),
        };
        // A second kept axis parts the channels from the reduced axis, which only matters to rows
        // that are too short to be worth a visit each.
        let rows_follow = channels >= LONG_RUN || inner_kept.next().is_none();
        let rows = match innermost_reduced {
            Some(rows) if rows_follow => rows,
            _ => Axis { extent: 1, stride: channels as isize, out_stride: 0 },
        };
        InnermostRun { channels, channel_stride, rows }
    }
}

/// Merges neighbouring axes that step as one, in both the input and the output.
fn coalesce(axes: &mut Dims<Axis>) {
    axes.dedup_by(|inner, outer| {
        let spans = |step: isize, next| step.checked_mul(inner.extent as isize) == Some(next);
        let merges = spans(inner.stride, outer.stride) && spans(inner.out_stride, outer.out_stride);
        if merges {
            *outer = Axis { extent: outer.extent * inner.extent, ..*inner };
        }
        merges
    });
}

/// The values that lie closest together in memory, seen as a matrix: a column for each of a few
/// outputs, the *channels*, and a row for each position of one reduced axis.
pub(super) struct InnermostRun {
    /// The extent of the innermost axis if that is kept, or else 1.
    pub channels: usize,
    channel_stride: isize,
    /// The reduced axis that comes next in memory; of extent 1 if a kept one does.
    pub rows: Axis,
}

impl InnermostRun {
    /// Whether each row starts where the last ended, and fits the lanes.
    pub fn is_dense(&self) -> bool {
        self.rows.stride == self.channels as isize && self.channels <= LANES
    }

    /// Whether the kernels can fill their vectors from it without a copy.
    pub fn is_readable_in_place(&self) -> bool {
        self.channel_stride == 1 && (self.channels >= WIDE || self.is_dense())
    }
}

/// Orders axes by their step in memory. A broadcast axis has none, and goes outermost.
pub(super) fn distance(axis: &Axis) -> usize {
    if axis.stride == 0 { usize::MAX } else { axis.stride.unsigned_abs() }
}

/// The product of the extents.
pub(super) fn positions(axes: &[Axis]) -> usize {
    axes.iter().map(|axis| axis.extent).product()
}
