//! How a reduction walks its input. It depends on the layout alone, never on threads or the
//! instruction set, so neither do results.
//!
//! The kernels fold a matrix whose rows are reduced positions and whose columns, the channels, are
//! outputs. The matrix is the input's own memory where that has long, dense runs, and otherwise a
//! small copy that the copy engine has gathered, transposed and cast. Narrow rows are read several
//! to a row of lanes, which makes three channels as fast as thousands. A long matrix of one dense
//! column is cut into four streams instead. A reduced axis that lies innermost and is not too long
//! needs no matrix: see [`Gathering`].

use super::axes::{Axes, FoldNeeds, LONG_RUN, WIDE, distance, positions};
use super::tiling::{Axis, Tiling};
use crate::dtype::{DType, Kind};
use crate::kernels::reduce::{GROUP, LANE_DEPTH, LANES, ROWS_PER_VISIT, STREAMS};
use crate::kernels::transpose::smallest_side;
use crate::layout::Dims;

/// The size of a staged matrix, which stays in the second-level cache.
const STAGE_BYTES: usize = 64 << 10;
/// Up to this many elements, picking a run's values one by one is cheaper than spreading them over
/// lanes and combining those.
const SHORT_RUN: usize = 400;
/// From this many elements, a run of adjacent integers is cheaper to stream than to gather.
const STREAMED_RUN: usize = 32;
/// From this many bytes, one run is worth cutting into several streams.
const CUT_BYTES: usize = 8 << 10;
/// With fewer runs than this, giving each a stream would often leave streams idle.
const FEW_RUNS: usize = 4 * STREAMS;
/// The input that is worth a task.
const TASK_BYTES: usize = 256 << 10;
/// The fewest rows of a tile that is read in place, however wide they are.
const FEWEST_TILE_ROWS: usize = 8;
/// The tasks that a reduction with few outputs is cut into, at most.
const MOST_TASKS: usize = 128;
/// A task of such a reduction folds at least this many rows of lanes, so that merging its totals
/// costs little beside making them.
const PART_DEPTH: usize = 128;
/// The memory for the totals that wait to be merged.
const TOTALS_BYTES: usize = 512 << 10;

/// A reduction of one axis. Each output's values are a *run*, and several are read side by side.
pub(super) struct Gathering {
    /// From the input's first element to the first that the walk visits.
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
        let [reduced] = axes.reduced[..] else { return None };
        let (size, runs) = (axes.dtype.size(), positions(&axes.kept));
        let streams = reduced.stride == 1 && is_streamed(runs, reduced.extent, axes.needs);
        let needs_cast = axes.dtype != axes.needs.dtype;
        if needs_cast || runs < GROUP / 2 || !(streams || is_short(axes, reduced)) {
            return None;
        }
        let outputs = TASK_BYTES / size / reduced.extent;
        let kept = Tiling::new(&axes.kept, outputs.next_multiple_of(GROUP).min(LANES / 2));
        let offsets = (0..kept.tile_size()).map(|at| kept.offset_within(at)).collect();
        let tiles_per_task = outputs.div_ceil(kept.tile_size());
        Some(Self { origin: axes.origin, kept, reduced, offsets, streams, tiles_per_task })
    }
}

/// Whether the runs along `reduced` are so short that they are best read a value at a time.
fn is_short(axes: &Axes, reduced: Axis) -> bool {
    let size = axes.dtype.size();
    // Lanes catch up sooner where a vector holds many values, or a fold does much with each.
    let is_costly = axes.needs.total_size > 2 * size_of::<f64>();
    let longest = if size == 1 && reduced.stride == 1 {
        // From here up, the copy engine transposes bytes in registers.
        smallest_side(size) - 1
    } else if size == 1 || is_costly {
        SHORT_RUN / 2
    } else {
        SHORT_RUN
    };
    let channels = axes.innermost_run().channels;
    channels < WIDE && reduced.extent * channels <= longest
}

/// Whether `runs` of `count` adjacent values are best taken as one stream each.
///
/// A stream has a fixed cost, so its run must be long enough. Each thing below adds to that cost,
/// and doubles the length that is needed.
fn is_streamed(runs: usize, count: usize, needs: FoldNeeds) -> bool {
    let mut shortest = STREAMED_RUN;
    // Floats are spread over lanes, which must be combined at the run's end.
    if needs.dtype.kind() == Kind::Float {
        shortest *= 2;
    }
    // `argmin` and `argmax` find the extreme first, and then read part of the run again.
    if needs.ordered {
        shortest *= 2;
    }
    // Both of those take the values after the last whole vectors in a slower loop.
    if shortest > STREAMED_RUN && !count.is_multiple_of(STREAMED_RUN) {
        shortest *= 2;
    }
    // A longer run goes to the other plan, which cuts it into streams and tasks of its own.
    let longest_bytes = if runs < FEW_RUNS { CUT_BYTES } else { TASK_BYTES / STREAMS };
    (shortest..=longest_bytes / needs.dtype.size()).contains(&count)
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
    /// How many lanes each channel has, a power of two. That many dense rows are read as one.
    pub copies: usize,
    /// The most rows that the lanes take before they are added to the totals and started afresh.
    pub block: usize,
    /// The ranges of `reduced` tiles that are folded apart and then merged.
    pub parts: usize,
    /// The `kept` tiles of one task, if there is one part.
    pub tiles_per_task: usize,
}

impl Plan {
    pub fn new(axes: &Axes) -> Self {
        let needs = axes.needs;
        let (outputs, values_per_output) = (positions(&axes.kept), positions(&axes.reduced));
        let stage_elements = STAGE_BYTES / needs.dtype.size();
        let task_elements = TASK_BYTES / axes.dtype.size();

        // The columns. A long innermost run is a matrix as it lies. Short ones are staged together.
        let run = axes.innermost_run();
        let is_long = run.channels * run.rows.extent >= LONG_RUN.min(outputs * values_per_output);
        let in_place = is_long && axes.dtype == needs.dtype && run.is_readable_in_place();
        let (kept, channels) = if is_long {
            // A tile takes as many matrices as make a task, to write their outputs together.
            let channels = run.channels.min(LANES);
            let matrices = task_elements / (channels * values_per_output);
            (Tiling::new(&axes.kept, channels * matrices.clamp(1, LANES / channels)), channels)
        } else {
            let kept = Tiling::new(&axes.kept, staged_width(axes, stage_elements));
            let channels = kept.tile_size();
            (kept, channels)
        };

        // The rows: as many as make a task, or as the stage holds.
        let most_rows = if in_place {
            run.rows.extent.min((task_elements / channels).max(FEWEST_TILE_ROWS))
        } else {
            values_per_output.min((stage_elements / channels).max(1))
        };
        let is_dense = !in_place || run.is_dense();
        let streams = is_dense && channels == 1 && most_rows * needs.dtype.size() >= CUT_BYTES;
        let copies =
            if is_dense && !streams { copies(channels, most_rows, needs.dtype) } else { 1 };
        let block = if streams { most_rows } else { needs.block.min(LANE_DEPTH * copies) };
        let rows = most_rows.min(block);
        let is_uncut = rows == values_per_output || (in_place && rows == run.rows.extent);
        let reduced =
            Tiling::new(&axes.reduced, if is_uncut { rows } else { whole_visits(rows, copies) });

        // The tasks. Few outputs are too few tasks, so their values are cut into parts as well.
        let tile_elements = kept.tile_size() * values_per_output;
        let parts = reduced
            .len()
            .min(tile_elements / task_elements)
            .min(values_per_output / (PART_DEPTH * copies).min(block))
            .min(MOST_TASKS / kept.len())
            .min(TOTALS_BYTES / outputs.saturating_mul(needs.total_size));
        Self {
            origin: axes.origin,
            kept,
            reduced,
            channels,
            row_stride: in_place.then_some(run.rows.stride),
            streams,
            copies,
            block,
            parts: parts.max(1),
            tiles_per_task: task_elements.div_ceil(tile_elements),
        }
    }
}

/// The columns of a staged matrix: the number of outputs among the `stage_elements` values that lie
/// closest together in memory.
fn staged_width(axes: &Axes, stage_elements: usize) -> usize {
    let mut innermost_first: Dims<_> = axes.kept.iter().chain(&axes.reduced).collect();
    innermost_first.sort_by_key(|axis| distance(axis));
    let (mut width, mut elements) = (1, 1);
    for axis in innermost_first {
        let mut taken = axis.extent.min(stage_elements / elements);
        if axis.is_kept() {
            taken = taken.min(LANES / width);
            width *= taken;
        }
        elements *= taken;
    }
    // Whole vectors leave the kernels and the copy engine no ragged edge.
    if width > WIDE && width < positions(&axes.kept) { width - width % WIDE } else { width }
}

/// How many dense rows to lay side by side, so that the lanes keep the vectorised loop busy.
fn copies(channels: usize, rows: usize, dtype: DType) -> usize {
    /// The compiler's loops take four vectors a turn, and leave the rest to a slow tail.
    const TURN_BYTES: usize = 128;
    const FEWEST_TURN_LANES: usize = 32;
    /// After this many turns the tail no longer matters.
    const MANY_TURNS: usize = 16;
    let turn = FEWEST_TURN_LANES.max(TURN_BYTES / dtype.size());
    // A turn over narrow values is so quick that it takes two to outweigh entering the loop.
    let fewest_turns = if dtype.size() < 4 { 2 } else { 1 };
    let is_enough = |lanes: usize| {
        lanes >= MANY_TURNS * turn || (lanes >= fewest_turns * turn && lanes.is_multiple_of(turn))
    };
    let can_have = |copies: usize| channels * copies <= LANES && copies * ROWS_PER_VISIT <= rows;
    let mut copies = 1;
    while !is_enough(channels * copies) && can_have(2 * copies) {
        copies *= 2;
    }
    copies
}

/// `rows`, rounded down so that only a reduction's last tile has a partial row of lanes.
fn whole_visits(rows: usize, copies: usize) -> usize {
    let visit = ROWS_PER_VISIT * copies;
    if rows >= visit { rows - rows % visit } else { rows }
}
