//! A plan: the loops over the tiles, and the tables that describe one. It sees no data.

use super::axes::{Axes, Offset};
use super::group::{Group, Side, Table, reach};
use super::tiling::{CACHE_PERIOD, Job, LONG_ROW, Mover, Tiling};
use crate::kernels::LINE;
use crate::kernels::gather::Row;
use crate::kernels::transpose::{self, GAP};

pub(super) struct Plan {
    pub origin: Offset,
    /// Where the source's highest element ends. Nothing may be read from there on.
    pub src_end: isize,
    /// One position for each tile, the innermost loop first.
    pub loops: Axes,
    pub along: Side,
    pub across: Side,
    pub mover: Mover,
    /// The bytes that move as one, and the elements in them.
    pub unit: usize,
    pub unit_elements: usize,
    /// The destination's finest step.
    pub step: Offset,
    pub columns: Table<isize>,
    /// Where the mover reads and writes each row: in the destination, or else in scratch memory.
    pub rows: Table<Row>,
    /// For a transposing mover: the rows, gaps included, in one step of their blocked axis.
    pub rows_per_step: usize,
    /// How a tile gets to the destination, unless the mover writes it there.
    pub staging: Option<Staging>,
    pub overlap: Overlap,
    /// Whether the source is likely to be out of cache, so that prefetching pays.
    pub prefetches: bool,
    /// The traffic of a plain copy that would take as long.
    pub work: usize,
}

/// A tile as dense runs, in scratch memory or else in the source. A run is one row, or several
/// that follow each other in the destination.
pub(super) struct Staging {
    /// The scratch bytes of a tile, or 0 if the runs are read from the source.
    pub scratch: usize,
    /// The scratch bytes from one run to the next.
    pub pitch: usize,
    /// Where each run starts.
    pub runs: Table<Offset>,
    /// The rows in a run.
    pub joined: usize,
    /// If runs span the rows' blocked axis, so that a smaller tile has shorter runs and not fewer:
    /// whether they span it backwards.
    pub shortens: Option<bool>,
    /// Whether to fetch the next tile's source while writing this one out.
    pub fetches_ahead: bool,
}

/// How far a tile may move past its own block, to end its runs on cache lines.
#[derive(Clone, Copy, Default)]
pub(super) struct Overlap {
    /// The indices of the columns' blocked axis.
    steps: usize,
    /// The union of the bits of the steps between the places where a tile's rows start and end.
    border_bits: usize,
}

impl Overlap {
    /// For a tile whose rows are streamed.
    fn new(tiling: &Tiling, along: &Side) -> Self {
        let row_bytes = tiling.along.len() * tiling.unit_elements * tiling.job.dst_size;
        if along.counter.is_none() || row_bytes < 2 * LINE {
            return Self::default();
        }
        let steps = tiling.across.axes.iter().map(|axis| axis.step.dst as usize);
        let border_bits = steps.fold(row_bytes, |bits, step| bits | step);
        Self { steps: LINE.div_ceil(row_bytes / along.block), border_bits }
    }

    /// The indices that a tile needs if its destination starts at `address`.
    #[inline]
    pub fn at(&self, address: usize) -> usize {
        if (address | self.border_bits).is_multiple_of(LINE) { 0 } else { self.steps }
    }
}

impl Plan {
    /// Plans a copy over `axes`, which are ordered, merged, and of extent 2 or more.
    pub fn new(axes: Axes, origin: Offset, job: Job) -> Self {
        let forwards = axes.iter().map(|axis| axis.step.src.max(0) * (axis.extent as isize - 1));
        let src_end = origin.src + forwards.sum::<isize>() + job.src_size as isize;
        let mut tiling = Tiling::new(axes, origin, job);
        let mover = tiling.choose();
        tiling.rest.sort_unstable_by_key(reach);
        let mut along = tiling.along.side(&mut tiling.rest);
        let across = tiling.across.side(&mut tiling.rest);
        if let (Some(first), Some(second)) = (&mut along.counter, across.counter) {
            *first += usize::from(second <= *first);
        }
        let is_staged = is_staged(&tiling, &mover);
        let streams_runs = match mover {
            Mover::None => false,
            Mover::Bands(_) => true,
            _ => is_staged && job.streams && tiling.step.dst == job.dst_size as isize,
        };
        let overlap = if streams_runs { Overlap::new(&tiling, &along) } else { Overlap::default() };
        let (rows, staging) = match is_staged {
            true => stage(&tiling, &mover, &along, overlap),
            false => (row_table(&tiling.across, 0), None),
        };
        let rows = match mover {
            Mover::Transpose { has_gaps: true, .. } => with_gaps(&rows, &tiling),
            _ => rows,
        };
        let steps = match mover {
            Mover::None | Mover::Fill => 0,
            Mover::Shuffle { steps, .. } => steps,
            _ => along.extent.min(along.block + overlap.steps),
        };
        let unit = tiling.unit();
        let blocked_step = tiling.across.axes.last().map_or(0, |axis| axis.step.src);
        Self {
            columns: tiling.along.table(steps, 0, |at, step| at + step.src),
            unit,
            unit_elements: tiling.unit_elements,
            origin: tiling.origin,
            src_end,
            step: tiling.step,
            loops: tiling.rest,
            prefetches: !job.is_cached(),
            rows_per_step: blocked_step.unsigned_abs() / unit,
            along,
            across,
            work: job.work(&mover),
            mover,
            rows,
            staging,
            overlap,
        }
    }

    /// The scratch bytes that a thread needs for a tile.
    #[inline]
    pub fn scratch_bytes(&self) -> usize {
        match (&self.staging, &self.mover) {
            (Some(staging), _) => staging.scratch,
            (None, Mover::Bands(bands)) => bands.scratch_bytes(self.rows.len()),
            (None, _) => 0,
        }
    }
}

fn row_table(across: &Group, first_dst: isize) -> Table<Row> {
    let add = |row: Row, step: Offset| Row { src: row.src + step.src, dst: row.dst + step.dst };
    across.table(across.block, Row { src: 0, dst: first_dst }, add)
}

/// A row for every unit of the source that the `rows` span, and as many as the kernel needs.
fn with_gaps(rows: &[Row], tiling: &Tiling) -> Table<Row> {
    let (span, unit) = (tiling.across.span(tiling.across.block), tiling.unit());
    let gap = |src: usize| Row { src: src as isize, dst: GAP };
    let end = (span + unit).max(transpose::smallest_side(unit) * unit);
    let mut all: Table<Row> = (0..end).step_by(unit).map(gap).collect();
    for &row in rows {
        all[row.src as usize / unit] = row;
    }
    all
}

fn is_staged(tiling: &Tiling, mover: &Mover) -> bool {
    let Tiling { job, along, across, .. } = tiling;
    // Strips come back to each line of the destination, which is cheap only while it is cached.
    let strips_miss = || {
        let (row_bytes, step) = (along.len() * tiling.unit(), across.axes[0].step.dst);
        let collides = step % (CACHE_PERIOD / 8) == 0 && across.len() > 8;
        row_bytes >= LONG_ROW && (collides || !job.is_cached())
    };
    let needs_more = job.computes || tiling.step.dst != job.dst_size as isize;
    match *mover {
        Mover::None => true,
        Mover::Bands(_) => false,
        Mover::Fill => needs_more,
        Mover::Gather(_) | Mover::Shuffle { .. } => needs_more || job.streams,
        Mover::Strips(_) | Mover::Transpose { .. } => needs_more || job.streams || strips_miss(),
    }
}

/// Lays a tile out in scratch memory, in the destination's order as far as that is dense.
fn stage(
    tiling: &Tiling,
    mover: &Mover,
    along: &Side,
    overlap: Overlap,
) -> (Table<Row>, Option<Staging>) {
    let Tiling { job, across, .. } = tiling;
    let uses_scratch = !matches!(mover, Mover::None);
    let streams = job.streams && uses_scratch && tiling.step.dst == job.dst_size as isize;
    let mut end = tiling.step * (tiling.along.len() * tiling.unit_elements) as isize;

    // `packed` is `across` with its steps in scratch memory; `apart` keeps the axes between runs.
    let (mut packed, mut apart) = (across.clone(), across.clone());
    let mut run_bytes = along.inner * (along.block + overlap.steps) * tiling.unit();
    let (mut first_row, mut first_run, mut joined, mut shortens) = (0, Offset::default(), 1, None);
    let carries_on = |step: Offset, end| job.follows(step, end) || job.follows(step * -1, end);
    while uses_scratch
        && along.counter.is_none()
        && shortens.is_none()
        && let Some(i) = apart.axes.iter().position(|a| a.extent > 1 && carries_on(a.step, end))
    {
        let (step, is_blocked) = (across.axes[i].step, i + 1 == across.axes.len());
        let extent = if is_blocked { across.block } else { across.axes[i].extent };
        let backwards = step.dst != end.dst;
        if backwards {
            first_row += (extent - 1) * run_bytes;
            first_run += step * (extent as isize - 1);
        }
        packed.axes[i].step.dst = if backwards { -1 } else { 1 } * run_bytes as isize;
        apart.axes[i].extent = 1;
        if is_blocked {
            (apart.block, shortens) = (1, Some(backwards));
        }
        (run_bytes, joined, end) = (run_bytes * extent, joined * extent, end * extent as isize);
    }
    // A cache has a power of two of sets, so runs that lie an odd number of lines apart are spread
    // over all of them.
    let pitch = (run_bytes.div_ceil(LINE) | 1) * LINE;
    let mut step = pitch;
    for (axis, outer) in packed.axes.iter_mut().zip(&apart.axes).filter(|(_, a)| a.extent > 1) {
        axis.step.dst = step as isize;
        step = step.saturating_mul(outer.extent);
    }

    let runs = apart.table(apart.block, first_run, |at, step| at + step);
    let rows = if uses_scratch { row_table(&packed, first_row as isize) } else { Table::new() };
    let scratch = if uses_scratch { runs.len() * pitch } else { 0 };
    // Columns that fall in one cache set are not fetched ahead, since they would evict each other
    // before they were used.
    let fetches_ahead = streams
        && matches!(mover, Mover::Transpose { .. } | Mover::Strips(_))
        && !tiling.columns_clash()
        // Columns that share their lines are one stream, which the processor finds by itself.
        && tiling.along.axes[0].step.src.unsigned_abs() >= LINE;
    let staging = Staging { scratch, pitch, runs, joined, shortens, fetches_ahead };
    (rows, Some(staging))
}
