//! How a reduction walks its input. It depends on the layout alone, never on threads or the
//! instruction set, so neither do results.
//!
//! The kernels fold a matrix whose rows are reduced positions and whose columns, the channels, are
//! outputs. The matrix is the input's own memory where that has long, dense runs, and otherwise a
//! small copy that the copy engine has gathered, transposed and cast. Narrow rows are read several
//! to a row of lanes, which makes three channels as fast as thousands. A long matrix of one dense
//! column is cut into four streams instead. A reduced axis that lies innermost and is not too long
//! needs no matrix: see [`Gathering`].

use super::axes::{Axes, LONG_RUN, Needs, WIDE, distance, positions};
use super::tiling::{Axis, Tiling};
use crate::DType;
use crate::dtype::Kind;
use crate::kernels::reduce::{GROUP, LANE_DEPTH, LANES, STREAMS};
use crate::kernels::transpose::smallest_side;
use crate::layout::Dims;

/// The size of a staged matrix.
const STAGE_BYTES: usize = 64 << 10;
/// Up to this many elements, a run is cheaper to gather than its lanes are to combine.
const SHORT_RUN: usize = 400;
/// From this many, a run of adjacent integers is cheaper to stream than to gather.
const STREAMED_RUN: usize = 32;
/// A run that repays being cut into streams.
const CUT_BYTES: usize = 8 << 10;
/// The input that is worth a task.
const TASK_BYTES: usize = 256 << 10;
/// The tasks that a reduction with few outputs is cut into, at most.
const MOST_TASKS: usize = 128;
/// The rows of lanes that repay merging a task's totals.
const PART_DEPTH: usize = 128;
/// The memory for the totals that wait to be merged.
const TOTALS_BYTES: usize = 512 << 10;

/// A reduction of one axis, whose runs are read in place, several outputs at a time.
pub(super) struct Gathering {
    pub origin: isize,
    pub kept: Tiling,
    pub reduced: Axis,
    /// Where each output's values begin, from those of its tile's first.
    pub offsets: Vec<isize>,
    /// Whether each run is a stream, or else is read a value at a time.
    pub streams: bool,
    pub tiles_per_task: usize,
}

impl Gathering {
    /// The plan, where it beats folding matrices.
    pub fn new(axes: &Axes) -> Option<Self> {
        let ([reduced], run) = (&axes.reduced[..], axes.innermost_run()) else { return None };
        let (size, is_adjacent) = (axes.dtype.size(), reduced.stride == 1);
        // Gathering is at a greater loss where a vector holds many values, or a lane many numbers.
        let longest = match size {
            1 if is_adjacent => smallest_side(size) - 1,
            _ if size == 1 || axes.needs.total_size > 16 => SHORT_RUN / 2,
            _ => SHORT_RUN,
        };
        let is_short = run.channels < WIDE && reduced.extent * run.channels <= longest;
        let streams = is_adjacent && is_streamed(positions(&axes.kept), reduced.extent, axes.needs);
        let is_direct = axes.dtype == axes.needs.dtype && (is_short || streams);
        if !is_direct || positions(&axes.kept) < GROUP / 2 {
            return None;
        }
        let outputs = TASK_BYTES / size / reduced.extent;
        let kept = Tiling::new(&axes.kept, outputs.next_multiple_of(GROUP).min(LANES / 2));
        let offsets = (0..kept.tile_size()).map(|at| kept.offset_within(at)).collect();
        let tiles_per_task = outputs.div_ceil(kept.tile_size());
        Some(Self {
            origin: axes.origin,
            kept,
            reduced: *reduced,
            offsets,
            streams,
            tiles_per_task,
        })
    }
}

/// Whether `runs` of `count` adjacent values are best taken as one stream each.
fn is_streamed(runs: usize, count: usize, needs: Needs) -> bool {
    // Floats have lanes to combine, a position takes a second look, and a ragged end slows both.
    let costs = u32::from(needs.dtype.kind() == Kind::Float) + u32::from(needs.ordered);
    let is_ragged = costs > 0 && !count.is_multiple_of(STREAMED_RUN);
    let shortest = STREAMED_RUN << (costs + u32::from(is_ragged));
    // A few runs may leave streams idle, so long ones are cut instead.
    let most_bytes = if runs < 4 * STREAMS { CUT_BYTES } else { TASK_BYTES / STREAMS };
    (shortest..=most_bytes / needs.dtype.size()).contains(&count)
}

/// A reduction by matrices.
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
    /// Whether each matrix is a run that is cut into streams, and needs no lanes.
    pub streams: bool,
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
    pub fn new(axes: &Axes) -> Self {
        let Axes { ref kept, ref reduced, origin, dtype, needs } = *axes;
        let (outputs, count) = (positions(kept), positions(reduced));
        let stage = STAGE_BYTES / needs.dtype.size();
        let task = TASK_BYTES / dtype.size();

        let run = axes.innermost_run();
        let is_long = run.channels * run.rows.extent >= LONG_RUN.min(outputs * count);
        let in_place = is_long && dtype == needs.dtype && run.is_readable();
        let width =
            if is_long { run.channels.min(LANES) } else { staged_width(kept, reduced, stage) };
        // A tile of whole runs is as large as a task, so that its outputs are written together.
        let has_groups = is_long && run.channels <= LANES;
        let groups = if has_groups { (task / (width * count)).clamp(1, LANES / width) } else { 1 };
        let kept = Tiling::new(kept, width * groups);
        let channels = if is_long { width } else { kept.tile_size() };

        let (tile_rows, is_dense) = match in_place {
            true => (run.rows.extent.min((task / channels).max(8)), run.is_dense()),
            false => (count.min((stage / channels).max(1)), true),
        };
        let streams = is_dense && channels == 1 && tile_rows * needs.dtype.size() >= CUT_BYTES;
        let copies =
            if is_dense && !streams { copies(channels, tile_rows, needs.dtype) } else { 1 };
        let block = if streams { tile_rows } else { needs.block.min(LANE_DEPTH * copies) };
        let tile_rows = match tile_rows.min(block) {
            rows if rows == count || (in_place && rows == run.rows.extent) => rows,
            rows => whole_visits(rows, copies),
        };
        let reduced = Tiling::new(reduced, tile_rows);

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
            streams,
            copies,
            block,
        }
    }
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
    // The compiler's loops take four vectors a turn. Narrow types need two turns to hide the rest.
    let grain = 32.max(128 / dtype.size());
    let enough = if dtype.size() < 4 { 2 * grain } else { grain };
    let fills =
        |lanes: usize| lanes >= 16 * grain || lanes >= enough && lanes.is_multiple_of(grain);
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
