//! How a reduction walks its input. It depends on the layout alone, never on threads or the
//! instruction set, so neither do results.
//!
//! The kernels fold a matrix whose rows are reduced positions and whose columns, the channels, are
//! outputs. The matrix is the input's own memory where that has long, dense runs, and otherwise a
//! small copy that the copy engine has gathered, transposed and cast. Narrow rows are read several
//! to a row of lanes, which makes three channels, or one, as fast as thousands.

use std::cmp::Reverse;

use super::tiling::{Axis, Tiling};
use crate::kernels::reduce::LANES;
use crate::layout::Dims;
use crate::{DType, Layout};

/// The size of a staged matrix.
const STAGE_BYTES: usize = 64 << 10;
/// The elements in a run of memory that repay starting and combining lanes for it alone.
const LONG_RUN: usize = 256;
/// The channels that fill vectors without help from the next row.
const WIDE: usize = 16;
/// The most values that one lane adds up in turn, which bounds the rounding error.
const LANE_DEPTH: usize = 512;
/// The input that is worth a task.
const TASK_BYTES: usize = 256 << 10;
/// The tasks that a reduction with few outputs is cut into, at most.
const MOST_TASKS: usize = 128;
/// The rows of lanes that repay merging a task's totals.
const PART_DEPTH: usize = 128;
/// The memory for the totals that wait to be merged.
const TOTALS_BYTES: usize = 512 << 10;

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

#[derive(Debug)]
pub(super) struct Plan {
    /// From the input's first element to the first that the walk visits.
    pub origin: isize,
    pub kept: Tiling,
    pub reduced: Tiling,
    /// The most channels of a matrix. A tile of `kept` is taken this many outputs at a time.
    pub channels: usize,
    /// The step between rows where the input is read in place.
    pub row_stride: Option<isize>,
    /// The rows that lie side by side in the lanes: a power of two.
    pub copies: usize,
    /// The most rows between two flushes of the lanes.
    pub block: usize,
    /// The ranges of `reduced` tiles that are folded apart and then merged.
    pub parts: usize,
    /// The `kept` tiles of one task, if there is one part.
    pub tiles_per_task: usize,
}

impl Plan {
    /// `layout` must have elements. The output is row-major over the axes not in `axes`.
    pub fn new(layout: &Layout, axes: &[usize], needs: Needs) -> Self {
        let (kept, reduced, origin) = arrange(layout, axes, needs.ordered);
        let (outputs, count) = (positions(&kept), positions(&reduced));
        let stage = STAGE_BYTES / needs.dtype.size();
        let task = TASK_BYTES / layout.dtype().size();

        let run = Run::innermost(&kept, &reduced);
        let is_long = run.channels * run.rows.extent >= LONG_RUN.min(layout.size());
        let in_place = is_long && layout.dtype() == needs.dtype && run.is_readable();
        let width =
            if is_long { run.channels.min(LANES) } else { staged_width(&kept, &reduced, stage) };
        // A tile of whole runs is as large as a task, so that its outputs are written together.
        let has_groups = is_long && run.channels <= LANES;
        let groups = if has_groups { (task / (width * count)).clamp(1, LANES / width) } else { 1 };
        let kept = Tiling::new(&kept, width * groups);
        let channels = if is_long { width } else { kept.tile_size() };

        let (tile_rows, is_dense) = match in_place {
            true => (run.rows.extent.min((task / channels).max(8)), run.is_dense()),
            false => (count.min((stage / channels).max(1)), true),
        };
        let copies = if is_dense { copies(channels, tile_rows, needs.dtype) } else { 1 };
        let block = needs.block.min(LANE_DEPTH * copies);
        let tile_rows = match tile_rows.min(block) {
            rows if rows == count || (in_place && rows == run.rows.extent) => rows,
            rows => whole_visits(rows, copies),
        };
        let reduced = Tiling::new(&reduced, tile_rows);

        let work = kept.tile_size() * count;
        let limits = [
            work / task,
            count / (PART_DEPTH * copies).min(block),
            MOST_TASKS / kept.len(),
            TOTALS_BYTES / outputs.saturating_mul(needs.total_size),
        ];
        Self {
            parts: limits.into_iter().fold(reduced.len(), usize::min).max(1),
            tiles_per_task: task.div_ceil(work),
            row_stride: in_place.then_some(run.rows.stride),
            origin,
            kept,
            reduced,
            channels,
            copies,
            block,
        }
    }
}

/// The innermost stretch of memory that holds all the reduced positions it can for few outputs.
struct Run {
    /// The extent and the stride of the innermost axis if that is kept, else 1 and 1.
    channels: usize,
    channel_stride: isize,
    /// The reduced axis that comes next in memory; of extent 1 if a kept one does.
    rows: Axis,
}

impl Run {
    fn innermost(kept: &[Axis], reduced: &[Axis]) -> Self {
        let rows = reduced.last();
        let is_inside = |axis: &&Axis| rows.is_none_or(|rows| distance(axis) < distance(rows));
        let mut inside = kept.iter().rev().take_while(is_inside);
        let (channels, channel_stride) = inside.next().map_or((1, 1), |a| (a.extent, a.stride));
        // A wide row is long enough alone, wherever the next lies.
        let rows = rows.copied().filter(|_| channels >= LONG_RUN || inside.next().is_none());
        let single = Axis { extent: 1, stride: channels as isize, out_stride: 0 };
        Self { channels, channel_stride, rows: rows.unwrap_or(single) }
    }

    fn is_dense(&self) -> bool {
        self.rows.stride == self.channels as isize && self.channels <= LANES
    }

    fn is_readable(&self) -> bool {
        self.channel_stride == 1 && (self.channels >= WIDE || self.is_dense())
    }
}

/// The step of an axis in memory. A broadcast axis has no place there, and goes outermost.
fn distance(axis: &Axis) -> usize {
    axis.stride.unsigned_abs().wrapping_sub(1)
}

fn positions(axes: &[Axis]) -> usize {
    axes.iter().map(|axis| axis.extent).product()
}

/// The kept and the reduced axes, outermost first and merged, and the offset of their first
/// position. Unless `ordered`, the reduced axes are sorted like the kept, and made to ascend.
fn arrange(layout: &Layout, axes: &[usize], ordered: bool) -> (Dims<Axis>, Dims<Axis>, isize) {
    let (mut kept, mut reduced) = (Dims::new(), Dims::new());
    let (mut origin, mut out_stride) = (0, 1);
    for (axis, (&extent, &stride)) in layout.shape().iter().zip(layout.strides()).enumerate().rev()
    {
        if extent == 1 {
        } else if !axes.contains(&axis) {
            kept.insert(0, Axis { extent, stride, out_stride });
            out_stride *= extent as isize;
        } else if stride < 0 && !ordered {
            origin += (extent as isize - 1) * stride;
            reduced.insert(0, Axis { extent, stride: -stride, out_stride: 0 });
        } else {
            reduced.insert(0, Axis { extent, stride, out_stride: 0 });
        }
    }
    kept.sort_by_key(|axis| Reverse(distance(axis)));
    if !ordered {
        reduced.sort_by_key(|axis| Reverse(distance(axis)));
    }
    for axes in [&mut kept, &mut reduced] {
        axes.dedup_by(|inner, outer| {
            let spans = |step: isize, next| step.checked_mul(inner.extent as isize) == Some(next);
            let merges =
                spans(inner.stride, outer.stride) && spans(inner.out_stride, outer.out_stride);
            if merges {
                *outer = Axis { extent: outer.extent * inner.extent, ..*inner };
            }
            merges
        });
    }
    (kept, reduced, origin)
}

/// The outputs among the `stage` elements that lie closest together in memory.
fn staged_width(kept: &[Axis], reduced: &[Axis], stage: usize) -> usize {
    let mut axes: Dims<_> = kept.iter().chain(reduced).collect();
    axes.sort_by_key(|axis| distance(axis));
    let (mut width, mut size) = (1, 1);
    for axis in axes {
        let mut taken = axis.extent.min(stage / size);
        if axis.out_stride != 0 {
            taken = taken.min(LANES / width);
            width *= taken;
        }
        size *= taken;
    }
    // Whole vectors leave the kernels and the copy engine no ragged edge.
    if width > WIDE && width < positions(kept) { width - width % WIDE } else { width }
}

/// How many dense rows to lay side by side, so that the lanes are enough whole vectors.
fn copies(channels: usize, rows: usize, dtype: DType) -> usize {
    let (enough, grain) = (64.max(256 / dtype.size()), 32.max(128 / dtype.size()));
    let fills =
        |lanes: usize| lanes >= 8 * enough || lanes >= enough && lanes.is_multiple_of(grain);
    let mut copies = 1;
    while !fills(channels * copies) && channels * copies * 2 <= LANES && copies * 8 <= rows {
        copies *= 2;
    }
    copies
}

/// `rows`, rounded down so that only a reduction's last tile has a partial row of lanes.
fn whole_visits(rows: usize, copies: usize) -> usize {
    if rows >= 4 * copies { rows - rows % (4 * copies) } else { rows }
}
