//! The choice of a tile's shape, and of the kernel that moves it.
//!
//! A tile is a few *rows*, each a dense run of the destination. Its *columns* span the
//! destination's finest axes and its rows the source's, so it uses whole cache lines on both
//! sides. Either side may span several short axes.

use super::axes::{self, Axes, Axis, Offset, same_channel};
use super::group::Group;
use crate::kernels::bands::Bands;
use crate::kernels::shuffle::{Registers, Shuffle};
use crate::kernels::store::Pattern;
use crate::kernels::{Caches, Isa, LINE, gather, transpose};

/// A run that both sides share is read in place from this many bytes. Shorter ones move as units.
const DIRECT_RUN: usize = 512;
const DIRECT_TILE: usize = 128 << 10;
/// A row of this many bytes makes the calls for it negligible.
pub(super) const LONG_ROW: usize = 256;
/// The bytes that a transposing tile reads in one run, if they come from a cache.
const CACHED_READ: usize = 512;
/// The bytes that it writes in one run: the most that help, and the fewest that it may be cut to.
const LONGEST_WRITE: usize = 1024;
const SHORTEST_WRITE: usize = 256;
/// The bytes that a banded tile reads in one run, and the fewest that are worth one.
const BANDED_READ: usize = 4096;
const SHORTEST_BANDED_READ: usize = 256;
/// The fewest bytes that it must write in one run.
const SHORTEST_BANDED_WRITE: usize = 512;
/// Its bytes and its columns. The first and last bands of a tile are the slowest, so it has many.
const SMALLEST_BANDED_TILE: usize = 512 << 10;
const FEWEST_BANDED_COLUMNS: usize = 256;
const MOST_BANDED_COLUMNS: usize = 1024;
/// A job is cut into this many parts for each thread, so that none waits long for the last.
pub(super) const TASKS_PER_THREAD: usize = 8;
/// Addresses that differ by a multiple of this compete for one set of the first-level cache.
pub(super) const CACHE_PERIOD: isize = 4096;
/// Bounds the scratch memory of a tile that is gathered.
const LARGEST_TILE: usize = 128 << 10;
const MOST_ROWS: usize = 1024;
const LONGEST_PERIOD: usize = 1024;
/// A transposing tile of fewer units than this takes longer to set up than to gather.
const FEWEST_TRANSPOSED_UNITS: usize = 384;
/// The same for each run of the destination, in elements, if runs are written one by one.
const SHORTEST_STAGED_RUN: usize = 96;
/// Rearranging or computing an element takes about as long as copying this many bytes in cache.
pub(super) const ELEMENT_COST: usize = 8;
/// Transposing gaps along with the data pays while no more than this many bytes hold one unit.
const SPARSEST: usize = 8;
/// The most units from one row to the next that are transposed along with their gaps.
const MOST_SPACING: usize = 4;
/// Units of this many bytes gain little from moving in registers.
const WIDE_UNIT: usize = 8;

/// What the planner needs to know beside the axes.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Job {
    pub isa: Isa,
    pub caches: Caches,
    pub threads: usize,
    pub src_size: usize,
    pub dst_size: usize,
    /// The period of the tables of constants.
    pub period: usize,
    /// Whether values need more than moving.
    pub computes: bool,
    pub streams: bool,
    /// Whether a mover may load the bytes between the source's elements.
    pub reads_gaps: bool,
    /// The bytes that it reads and writes.
    pub traffic: usize,
}

pub(super) enum Mover {
    /// The rows are dense in the source already.
    None,
    /// Each row repeats one unit.
    Fill,
    /// One unit at a time, row by row.
    Gather(gather::Mover),
    /// One unit at a time, down a few columns at once.
    Strips(gather::Mover),
    /// If the source `has_gaps` between the rows, those are read as rows too. So is what follows
    /// them, if they are too few for `kernel`.
    /// `edge` takes the tiles that are too small for `kernel`. If the columns `clash` in the cache,
    /// they are copied aside first.
    Transpose { kernel: gather::Mover, has_gaps: bool, edge: gather::Mover, clash: bool },
    /// A transpose that streams its rows itself.
    Bands(Bands),
    /// A period spans `steps` indices of the columns' blocked axis, which lie `step` bytes apart.
    Shuffle { kernel: Shuffle, steps: usize, step: isize, edge: gather::Mover },
}

/// What the tile is so far, and the axes that neither of its sides has taken.
#[derive(Clone)]
pub(super) struct Tiling {
    pub job: Job,
    pub rest: Axes,
    pub origin: Offset,
    /// The destination's finest step.
    pub step: Offset,
    /// The elements that move as one.
    pub unit_elements: usize,
    pub along: Group,
    pub across: Group,
}

impl Job {
    /// Whether its data is likely to be in a cache already: a core's own, or the nearest part of
    /// the shared one.
    pub fn is_cached(&self) -> bool {
        !self.streams && self.traffic <= 2 * self.caches.second
    }

    /// The source bytes of a tile that is read several times, and so must stay in the first-level
    /// cache, beside its output and its tables.
    fn gather_tile(&self) -> usize {
        self.caches.first / 4
    }

    /// The rows that a transposing tile should have. They are what it reads in one run.
    fn transposed_rows(&self, unit: usize) -> usize {
        match (self.is_cached(), self.computes) {
            // Each run of the source begins with a wait for memory, so the runs are made as long as
            // the second-level cache has room for.
            (false, _) => (self.caches.second / 1024 / unit).clamp(16, MOST_ROWS),
            (true, false) => (CACHED_READ / unit).clamp(16, 256),
            // From a cache, short reads are as good, and keep scratch memory in the first level.
            (true, true) => (LINE / unit).max(16),
        }
    }

    /// The columns that a transposing tile of `rows` should have. They are what it writes in one run.
    fn transposed_columns(&self, unit: usize, rows: usize) -> usize {
        // The tile, its copy in scratch memory and the next tile share the second-level cache.
        let row_bytes = (self.caches.second / 8 / rows).clamp(SHORTEST_WRITE, LONGEST_WRITE);
        (row_bytes / unit).clamp(16, 512)
    }

    /// The columns and the rows that a banded tile should have. Wider ones overlap less, but each
    /// thread needs several.
    fn banded_tile(&self, unit: usize) -> (usize, usize) {
        let columns = self.traffic / 2 / (TASKS_PER_THREAD * self.threads) / BANDED_READ;
        let fewest = FEWEST_BANDED_COLUMNS.max(SHORTEST_BANDED_WRITE / unit);
        (columns.clamp(fewest, MOST_BANDED_COLUMNS), BANDED_READ.div_ceil(unit))
    }

    /// The traffic of a plain copy that would take about as long.
    pub fn work(&self, mover: &Mover) -> usize {
        let is_plain = matches!(mover, Mover::None) && !self.computes;
        let elements = if is_plain { 0 } else { self.traffic / (self.src_size + self.dst_size) };
        self.traffic.saturating_add(elements.saturating_mul(ELEMENT_COST))
    }

    /// Whether `step` leads to where a run ends, in the destination and in the tables.
    pub fn follows(&self, step: Offset, end: Offset) -> bool {
        step.dst == end.dst && same_channel(step.channel, end.channel, self.period)
    }
}

impl Tiling {
    /// Starts with `axes`, which are ordered, merged, and of extent 2 or more.
    pub fn new(axes: Axes, origin: Offset, job: Job) -> Self {
        let single = Offset { src: job.src_size as isize, dst: job.dst_size as isize, channel: 0 };
        let step = axes.first().map_or(single, |axis| axis.step);
        let (along, across) = Default::default();
        Self { job, rest: axes, origin, step, unit_elements: 1, along, across }
    }

    pub fn unit(&self) -> usize {
        self.unit_elements * self.job.src_size
    }

    /// Shapes the tile, and gives its mover.
    pub fn choose(&mut self) -> Mover {
        if self.step.src == self.job.src_size as isize {
            self.unit_elements = self.rest.first().map_or(1, |run| run.extent);
            let run = (!self.rest.is_empty()).then(|| self.rest.remove(0));
            if self.unit() >= DIRECT_RUN || self.next_along().is_none() {
                self.unit_elements = 1;
                self.along.axes.extend(run);
                self.along.cut(DIRECT_TILE / self.job.src_size, LINE);
                self.add_rows();
                return Mover::None;
            }
        }
        if let Some((tiling, mover)) = self.banded() {
            *self = tiling;
            return mover;
        }
        let mut transposed = self.clone();
        let mover = match transposed.transposing() {
            None => return self.gathering(),
            // These move a unit at a time, so a shuffle is better if there is one.
            Some(scalar @ (Mover::Strips(_) | Mover::Gather(_))) => match self.gathering() {
                shuffle @ Mover::Shuffle { .. } => return shuffle,
                _ => scalar,
            },
            Some(mover) => mover,
        };
        *self = transposed;
        mover
    }

    /// Which axis carries on where the tile's rows now end, in the destination and the tables.
    fn next_along(&self) -> Option<usize> {
        let end = self.step * (self.unit_elements * self.along.count()) as isize;
        self.rest.iter().position(|axis| self.job.follows(axis.step, end))
    }

    /// Which axis moves least in the source, among those that move at all.
    fn finest_in_source(&self) -> Option<usize> {
        let moving = (0..self.rest.len()).filter(|&i| self.rest[i].step.src != 0);
        moving.min_by_key(|&i| self.rest[i].step.src.unsigned_abs())
    }

    /// A large tile for the banded mover, if the job only moves, is streamed, and has long dense runs
    /// on both sides.
    fn banded(&self) -> Option<(Self, Mover)> {
        let (job, unit) = (self.job, self.unit());
        if !job.streams || job.computes || self.step.dst != job.dst_size as isize {
            return None;
        }
        let (columns, rows) = job.banded_tile(unit);
        let mut tiling = self.clone();
        tiling.take_axes(columns, rows);
        let Self { rest, along, across, .. } = &mut tiling;
        rest.extend(across.axes.drain(across.dense_axes(unit)..));
        if across.count() * unit < SHORTEST_BANDED_READ
            || along.count() * unit < SHORTEST_BANDED_WRITE
        {
            return None;
        }
        across.cut(rows, LINE.div_ceil(unit));
        // Short columns leave room for more.
        let fewest_columns = SMALLEST_BANDED_TILE / (across.len() * unit);
        along.cut(columns.max(fewest_columns), LINE.div_ceil(unit));
        let bands = Bands::new(job.isa, unit, tiling.columns_clash())?;
        Some((tiling, Mover::Bands(bands)))
    }

    /// A tile that is long on both sides, if the two sides' finest axes differ and allow one.
    fn transposing(&mut self) -> Option<Mover> {
        let (unit, first, finest) = (self.unit(), self.next_along()?, self.finest_in_source()?);
        if first == finest || self.rest[first].step.src == 0 {
            return None;
        }
        let wanted_rows = self.job.transposed_rows(unit);
        self.take_axes(self.job.transposed_columns(unit, wanted_rows), wanted_rows);
        let side = transpose::smallest_side(unit);
        if self.along.count() < side || (self.across.count() < side && !self.pads_rows()) {
            return None;
        }
        // Rows that break the kernel's stride are left to an outer loop, if enough remain.
        let (kernel, transposable) =
            (transpose::mover(self.job.isa, unit), self.transposable_axes());
        let rows = axes::count(&self.across.axes[..transposable]);
        if kernel.is_some() && rows >= side {
            self.rest.extend(self.across.axes.drain(transposable..));
        }
        let kernel = kernel.filter(|_| transposable == self.across.axes.len());

        // A short side leaves room for the other to be longer.
        let area = self.job.gather_tile() * 2 / unit;
        let grain = LINE.div_ceil(self.unit_elements * self.job.dst_size.min(self.job.src_size));
        self.across.cut(wanted_rows.max(area / self.along.count()).min(MOST_ROWS), grain);
        let wanted_columns = self.job.transposed_columns(unit, self.across.len());
        self.along.cut(wanted_columns.max(area / self.across.count()), grain);
        self.transposing_mover(kernel)
    }

    /// Whether rows that are too few for the transposing kernel are worth reading past, as if there
    /// were more. It beats a shuffle from about 5 channels of 2 bytes, or 9 of 1.
    fn pads_rows(&self) -> bool {
        let (job, unit) = (self.job, self.unit());
        job.reads_gaps
            && unit <= 2
            && 2 * self.across.count() > transpose::smallest_side(unit)
            && self.transposable_axes() == self.across.axes.len()
            && transpose::mover(job.isa, unit).is_some()
    }

    /// Gives each side the axes that carry it on, the shorter side first, until it is long enough.
    fn take_axes(&mut self, wanted_along: usize, wanted_across: usize) {
        loop {
            let along = self.next_along().filter(|_| self.along.count() < wanted_along);
            let end = self.across.axes.last().map(|axis| axis.end().src);
            let near = |i: usize, end: isize| self.rest[i].step.src.abs() <= end.max(LINE as isize);
            let adjoins = |&i: &usize| end.is_none_or(|end| near(i, end));
            let across = self
                .finest_in_source()
                .filter(adjoins)
                .filter(|_| self.across.count() < wanted_across);
            match (along, across) {
                (Some(i), across)
                    if across.is_none() || self.along.count() <= self.across.count() =>
                {
                    self.along.axes.push(self.rest.remove(i));
                }
                (_, Some(i)) => {
                    let mut axis = self.rest.remove(i);
                    if axis.step.src < 0 {
                        self.origin += axis.flip();
                    }
                    self.across.axes.push(axis);
                }
                _ => break,
            }
        }
    }

    /// The mover of a tile that has been shaped for transposing, unless it is better gathered.
    fn transposing_mover(&self, kernel: Option<gather::Mover>) -> Option<Mover> {
        let unit = self.unit();
        let span = self.across.span(self.across.block) + unit;
        let read_rows = (span / unit).max(transpose::smallest_side(unit));
        let has_gaps = kernel.is_some() && read_rows > self.across.len();
        let is_tiny = self.along.len() * self.across.len() < FEWEST_TRANSPOSED_UNITS;
        let has_short_runs = self.job.computes && self.run_elements() < SHORTEST_STAGED_RUN;
        if unit < LINE && (is_tiny || has_short_runs) {
            return None;
        }
        // A register holds so few wide units that writing each row in order counts for more. But
        // once a dense source outgrows the first-level cache, the kernel's wider reads do.
        let is_small = self.job.traffic <= 2 * self.job.caches.first;
        let kernel_pays = kernel.is_some() && !has_gaps && !is_small;
        if unit >= WIDE_UNIT && self.job.is_cached() && !self.columns_clash() && !kernel_pays {
            return Some(Mover::Gather(gather::mover(self.job.isa, unit)));
        }
        let Some(kernel) = kernel else {
            return Some(Mover::Strips(gather::strip_mover(self.job.isa, unit)));
        };
        // A strip of wider units has no more columns than a cache set has lines.
        let clash = unit <= 2
            && !self.job.is_cached()
            && self.columns_clash()
            && span / unit <= transpose::MOST_COPIED_ROWS;
        let edge = gather::mover(self.job.isa, unit);
        Some(Mover::Transpose { kernel, has_gaps, edge, clash })
    }

    /// Whether neighbouring columns compete for a few sets of the caches.
    pub fn columns_clash(&self) -> bool {
        self.along.axes[0].step.src % (CACHE_PERIOD / 2) == 0
    }

    /// The elements of the tile that follow each other in the destination: a row, or several.
    fn run_elements(&self) -> usize {
        let mut run = self.along.len() * self.unit_elements;
        let carries_on =
            |axis: &&Axis, run: usize| axis.step.dst.abs() == self.step.dst * run as isize;
        while let Some(axis) = self.across.axes.iter().find(|axis| carries_on(axis, run)) {
            run *= axis.extent;
        }
        run
    }

    /// How many of the rows' axes the transposing kernel can take. It needs the rows to be in the
    /// source's order, whole units apart, and with few gaps between them.
    fn transposable_axes(&self) -> usize {
        let unit = self.unit();
        let most_bytes_per_row = match self.job.reads_gaps {
            true => (MOST_SPACING * unit).min(SPARSEST).max(unit),
            false => unit,
        };
        let (mut rows, mut span) = (1, unit);
        for (taken, axis) in self.across.axes.iter().enumerate() {
            let step = axis.step.src as usize;
            let is_possible = step >= span && step.is_multiple_of(unit);
            // A wide gap is only worth moving while the rows are too few for the kernel.
            let is_wanted = rows < transpose::smallest_side(unit) || step <= span + span / 4;
            if !is_possible || !is_wanted || step > rows * most_bytes_per_row {
                return taken;
            }
            (rows, span) = (rows * axis.extent, span + step * (axis.extent - 1));
        }
        self.across.axes.len()
    }

    /// A tile whose rows are gathered one by one, from a source small enough to stay in cache.
    fn gathering(&mut self) -> Mover {
        let unit = self.unit();
        while self.along.count() * unit < LONG_ROW || self.along.axes.is_empty() {
            let Some(next) = self.next_along() else { break };
            self.along.axes.push(self.rest.remove(next));
            if self.along.axes[0].step.src == 0 && self.along.count() * unit >= LONG_ROW / 2 {
                break;
            }
        }
        let (inner, last) = (self.along.inner(), self.along.axes[self.along.axes.len() - 1]);
        let touched = last.step.src.unsigned_abs().clamp(inner * unit, inner * unit.max(LINE));
        self.along.cut(inner * (self.job.gather_tile() / touched).max(32), LINE);
        self.add_rows();

        let edge = gather::mover(self.job.isa, unit);
        if inner == 1 && last.step.src == 0 && Pattern::fits(unit) {
            return Mover::Fill;
        }
        let registers = if self.job.reads_gaps { Registers::of(self.job.isa) } else { &[] };
        match registers.iter().find_map(|&registers| self.shuffle(registers)) {
            Some((kernel, steps)) => Mover::Shuffle { kernel, steps, step: last.step.src, edge },
            None => Mover::Gather(edge),
        }
    }

    /// A shuffle for the shortest period of a row that has one, and that period's steps.
    fn shuffle(&self, registers: Registers) -> Option<(Shuffle, usize)> {
        let (unit, register) = (self.unit(), registers.bytes);
        let bytes = self.along.inner() * unit;
        // A whole number of registers wastes no work, unless that makes the period too long.
        let exact = register >> bytes.trailing_zeros().min(register.ilog2());
        let shortest = if exact <= self.along.block && exact * bytes <= LONGEST_PERIOD {
            exact
        } else {
            register.div_ceil(bytes)
        };
        let total = self.along.count() * self.across.count() * axes::count(&self.rest) * unit;
        // A source that repeats itself needs a longer period to span a whole load.
        let repeats = self.along.axes.iter().any(|axis| axis.step.src == 0);
        let candidates = [shortest, 16].into_iter().take(if repeats { 2 } else { 1 });
        let mut worthwhile = candidates
            .filter(|steps| unit < 16 && *steps <= self.along.block && total >= 32 * steps * bytes);
        worthwhile.find_map(|steps| {
            let period = self.along.table(steps, 0, |at, step| at + step.src);
            Some((Shuffle::new(registers, unit, &period)?, steps))
        })
    }

    /// Gives the tile the rows that share its source's cache lines, and enough to be worth a call.
    fn add_rows(&mut self) {
        let row_bytes = self.along.len() * self.unit();
        let most = (LARGEST_TILE / row_bytes).clamp(1, MOST_ROWS);
        let mut wanted = 1;
        while self.across.count() <= wanted && !self.rest.is_empty() {
            let rows = self.across.count();
            let near = self.finest_in_source().map(|i| (i, self.rest[i].step.src.unsigned_abs()));
            let (next, more) = match near {
                Some((i, distance)) if distance < LINE => (i, rows * (4 * LINE / distance)),
                _ => (0, self.job.gather_tile() / row_bytes),
            };
            if more.min(most) < 2 * rows {
                wanted = rows;
                break;
            }
            wanted = more.min(most);
            self.across.axes.push(self.rest.remove(next));
        }
        self.across.cut(wanted, 1);
    }
}
