//! The planner: from merged axes to tiles and the kernel that moves them. It sees no data.
//!
//! A tile is a few *rows*, each a dense run of the destination. Its *columns* span the
//! destination's finest axes and its rows the source's, so it uses whole cache lines on both
//! sides. Either side may span several short axes, hence the tables of offsets.

use smallvec::SmallVec;

use super::axes::{self, Axes, Axis, Offset, same_channel};
use crate::kernels::gather::{self, Row};
use crate::kernels::shuffle::Shuffle;
use crate::kernels::store::Pattern;
use crate::kernels::{Isa, LINE, transpose};

/// A run that both sides share is read in place from this many bytes. Shorter ones move as units.
const DIRECT_RUN: usize = 512;
/// A row of this many bytes makes the calls for it negligible.
const LONG_ROW: usize = 256;
/// The source bytes of a tile that is read several times, and so must stay in the first-level cache.
const GATHER_TILE: usize = 8 << 10;
/// The bytes that a transposing tile reads, and writes, in one run. Memory is near its best from
/// these lengths, and the tile still fits the second-level cache.
const TRANSPOSED_READ: usize = 512;
const TRANSPOSED_WRITE: usize = 1024;
/// A job with less traffic than this stays in the caches closest to the core.
const CACHED_JOB: usize = 64 << 10;
/// Addresses that differ by a multiple of this compete for one set of the first-level cache.
const CACHE_PERIOD: isize = 4096;
const DIRECT_TILE: usize = 32 << 10;
/// The most bytes of any tile that passes through scratch memory.
const LARGEST_TILE: usize = 256 << 10;
const MOST_ROWS: usize = 1024;
const LONGEST_PERIOD: usize = 1024;

type Table<T> = SmallVec<[T; 8]>;

/// What the planner needs to know beside the axes.
#[derive(Clone, Copy)]
pub(super) struct Job {
    pub isa: Isa,
    pub src_size: usize,
    pub dst_size: usize,
    /// The period of the tables of constants.
    pub period: usize,
    /// Whether values need more than moving.
    pub computes: bool,
    pub streams: bool,
}

pub(super) enum Mover {
    /// The rows are dense in the source already.
    None,
    /// Each row repeats one unit.
    Fill,
    /// One unit at a time, in strips of so many columns.
    Gather { kernel: gather::Mover, strip: usize },
    /// `edge` takes the tiles that are too small for `kernel`.
    Transpose { kernel: gather::Mover, edge: gather::Mover },
    /// A period spans `steps` indices of the columns' blocked axis, which lie `step` bytes apart.
    Shuffle { kernel: Shuffle, steps: usize, step: isize, edge: gather::Mover },
}

/// One side of a tile: some whole axes, and a block of one more.
#[derive(Clone, Copy)]
pub(super) struct Side {
    /// The positions of the whole axes.
    pub inner: usize,
    block: usize,
    extent: usize,
    /// Which loop counts the blocks, if there are several.
    counter: Option<usize>,
}

impl Side {
    /// The indices of the blocked axis in the tile at `position` of the loops, and in that tile
    /// and all that follow it.
    #[inline]
    pub fn steps(&self, position: &[usize]) -> (usize, usize) {
        let left = self.extent - self.counter.map_or(0, |i| position[i] * self.block);
        (self.block.min(left), left)
    }

    #[inline]
    pub fn is_first(&self, position: &[usize]) -> bool {
        self.counter.is_none_or(|i| position[i] == 0)
    }
}

pub(super) struct Plan {
    pub origin: Offset,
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
    /// The scratch bytes of a tile, or 0 if the mover writes the destination.
    pub scratch: usize,
    /// The offsets of each row, for writing it out of scratch memory or the source.
    pub places: Table<Offset>,
    /// So many rows at a time lie end to end, in scratch memory and in the destination.
    pub joined: usize,
    /// How many indices past its own block a tile may move, to end its rows on cache lines.
    pub overlap: usize,
    /// The union of the bits of the offsets at which a tile's rows start and end.
    pub border_bits: usize,
    /// Whether to fetch the next tile's source while writing this one out.
    pub fetches_ahead: bool,
    pub total_bytes: usize,
}

/// The axes of one side of a tile, finest first, and how many indices of the last it takes.
#[derive(Default)]
struct Group {
    axes: SmallVec<[Axis; 4]>,
    block: usize,
}

impl Group {
    fn count(&self) -> usize {
        axes::count(&self.axes)
    }

    fn inner(&self) -> usize {
        self.axes.split_last().map_or(1, |(_, whole)| axes::count(whole))
    }

    fn len(&self) -> usize {
        self.inner() * self.block
    }

    /// Cuts the last axis into even blocks of about `wanted` positions, in multiples of `grain`
    /// indices. An axis that is only a little longer stays whole.
    fn cut(&mut self, wanted: usize, grain: usize) {
        let extent = self.axes.last().map_or(1, |axis| axis.extent);
        if self.count() <= wanted + wanted / 2 {
            self.block = extent;
            return;
        }
        let block = extent.div_ceil(extent.div_ceil((wanted / self.inner()).max(1)));
        self.block = if block >= grain { block.next_multiple_of(grain).min(extent) } else { block };
    }

    /// One entry for each position in the first `steps` indices of the last axis.
    fn table<T: Copy>(&self, steps: usize, zero: T, add: impl Fn(T, Offset) -> T) -> Table<T> {
        let mut table = Table::from_elem(zero, self.inner() * steps);
        let (entries, mut filled) = (table.as_mut_slice(), 1);
        for axis in &self.axes {
            let end = (filled * axis.extent).min(entries.len());
            if filled == 1 {
                (0..end).for_each(|i| entries[i] = add(zero, axis.step * i as isize));
            } else {
                (filled..end).for_each(|i| entries[i] = add(entries[i - filled], axis.step));
            }
            filled = end;
        }
        table
    }

    /// Adds the loop over the blocks, if there are several.
    fn side(&self, loops: &mut Axes) -> Side {
        let (extent, block) = (self.axes.last().map_or(1, |axis| axis.extent), self.block);
        let counter = self.axes.last().filter(|_| extent > block).map(|axis| {
            let blocks = Axis { extent: extent.div_ceil(block), step: axis.step * block as isize };
            let at = loops.iter().take_while(|other| reach(other) < reach(&blocks)).count();
            loops.insert(at, blocks);
            at
        });
        Side { inner: self.inner(), block, extent, counter }
    }
}

/// Loops that move less in the source go further in, so that reads form long streams. Writes
/// need that less, since nothing waits for them.
fn reach(axis: &Axis) -> usize {
    match axis.step {
        Offset { src: 0, dst, .. } => dst.unsigned_abs(),
        Offset { src, dst, .. } => (src.unsigned_abs() / 16).min(dst.unsigned_abs()),
    }
}

/// The axes that no side of the tile has taken yet, and what the tile is so far.
struct Planner {
    job: Job,
    rest: Axes,
    origin: Offset,
    step: Offset,
    unit_elements: usize,
    along: Group,
    across: Group,
}

impl Plan {
    /// Plans a copy over `axes`, which are ordered, merged, and of extent 2 or more.
    pub fn new(axes: Axes, origin: Offset, job: Job) -> Self {
        let total_bytes = axes::count(&axes).saturating_mul(job.src_size + job.dst_size);
        let single = Offset { src: job.src_size as isize, dst: job.dst_size as isize, channel: 0 };
        let step = axes.first().map_or(single, |axis| axis.step);
        let (along, across) = Default::default();
        let mut planner =
            Planner { job, rest: axes, origin, step, unit_elements: 1, along, across };
        let mover = planner.choose();
        planner.finish(mover, total_bytes)
    }
}

impl Planner {
    fn unit(&self) -> usize {
        self.unit_elements * self.job.src_size
    }

    fn choose(&mut self) -> Mover {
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
        self.transposing().unwrap_or_else(|| self.gathering())
    }

    /// Which axis carries on where the tile's rows now end, in the destination and the tables.
    fn next_along(&self) -> Option<usize> {
        let end = self.step * (self.unit_elements * self.along.count()) as isize;
        let period = self.job.period;
        let follows =
            |a: &Axis| a.step.dst == end.dst && same_channel(a.step.channel, end.channel, period);
        self.rest.iter().position(follows)
    }

    /// Which axis moves least in the source, among those that move at all.
    fn finest_in_source(&self) -> Option<usize> {
        let moving = (0..self.rest.len()).filter(|&i| self.rest[i].step.src != 0);
        moving.min_by_key(|&i| self.rest[i].step.src.unsigned_abs())
    }

    /// A tile that is long on both sides, if the two sides' finest axes differ and allow one.
    fn transposing(&mut self) -> Option<Mover> {
        let (unit, first, finest) = (self.unit(), self.next_along()?, self.finest_in_source()?);
        if first == finest || self.rest[first].step.src == 0 {
            return None;
        }
        let before = (self.rest.clone(), self.origin);
        let wanted_along = (TRANSPOSED_WRITE / unit).clamp(16, 512);
        let wanted_across = (TRANSPOSED_READ / unit).clamp(16, 256);
        loop {
            let along = self.next_along().filter(|_| self.along.count() < wanted_along);
            let end = self.across.axes.last().map(|axis| axis.end().src);
            let adjoins = |&i: &usize| end.is_none_or(|end| self.rest[i].step.src.abs() == end);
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
        if self.along.count().min(self.across.count()) < transpose::smallest_side(unit) {
            (self.rest, self.origin) = before;
            (self.along, self.across) = Default::default();
            return None;
        }
        // A short side leaves room for the other to be longer.
        let area = GATHER_TILE * 2 / unit;
        let grain = LINE.div_ceil(self.unit_elements * self.job.dst_size.min(self.job.src_size));
        let (columns, rows) = (self.along.count(), self.across.count());
        self.along.cut(wanted_along.max(area / rows), grain);
        self.across.cut(wanted_across.max(area / columns).min(MOST_ROWS), grain);

        let edge = gather::mover(self.job.isa, unit);
        let dense = self.across.axes[0].step.src == unit as isize;
        Some(match transpose::mover(self.job.isa, unit).filter(|_| dense) {
            Some(kernel) => Mover::Transpose { kernel, edge },
            // Columns a power of two apart share a cache set, which holds eight lines.
            None if self.along.axes[0].step.src % (CACHE_PERIOD / 4) == 0 && unit < LINE => {
                Mover::Gather { kernel: edge, strip: 8 }
            }
            None => Mover::Gather { kernel: edge, strip: 32 },
        })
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
        self.along.cut(inner * (GATHER_TILE / touched).max(32), LINE);
        self.add_rows();

        let edge = gather::mover(self.job.isa, unit);
        if inner == 1 && last.step.src == 0 && Pattern::fits(unit) {
            return Mover::Fill;
        }
        match self.shuffle() {
            Some((kernel, steps)) => Mover::Shuffle { kernel, steps, step: last.step.src, edge },
            None => Mover::Gather { kernel: edge, strip: usize::MAX },
        }
    }

    /// A shuffle for the shortest period of a row that has one, and that period's steps.
    fn shuffle(&self) -> Option<(Shuffle, usize)> {
        let (unit, register) = (self.unit(), Shuffle::register_bytes(self.job.isa)?);
        let bytes = self.along.inner() * unit;
        // A whole number of registers wastes no work, unless that makes the period too long.
        let exact = register >> bytes.trailing_zeros().min(register.ilog2());
        let shortest = if exact <= self.along.block && exact * bytes <= LONGEST_PERIOD {
            exact
        } else {
            register.div_ceil(bytes)
        };
        let total = self.along.count() * self.across.count() * axes::count(&self.rest) * unit;
        // A source that repeats itself needs a longer period to span a whole window.
        let repeats = self.along.axes.iter().any(|axis| axis.step.src == 0);
        let candidates = [shortest, 16].into_iter().take(if repeats { 2 } else { 1 });
        let mut worthwhile = candidates
            .filter(|steps| unit < 16 && *steps <= self.along.block && total >= 32 * steps * bytes);
        worthwhile.find_map(|steps| {
            let period = self.along.table(steps, 0, |at, step| at + step.src);
            Some((Shuffle::new(self.job.isa, unit, &period)?, steps))
        })
    }

    /// Gives the tile the rows that share its source's cache lines, and enough to be worth a call.
    fn add_rows(&mut self) {
        let row_bytes = self.along.len() * self.unit();
        let most = (LARGEST_TILE / 2 / row_bytes).clamp(1, MOST_ROWS);
        let mut wanted = 1;
        while self.across.count() <= wanted && !self.rest.is_empty() {
            let rows = self.across.count();
            let near = self.finest_in_source().map(|i| (i, self.rest[i].step.src.unsigned_abs()));
            let (next, more) = match near {
                Some((i, distance)) if distance < LINE => (i, rows * (4 * LINE / distance)),
                _ => (0, GATHER_TILE / row_bytes),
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

    fn finish(mut self, mover: Mover, total_bytes: usize) -> Plan {
        let unit = self.unit();
        self.rest.sort_unstable_by_key(reach);
        let mut along = self.along.side(&mut self.rest);
        let across = self.across.side(&mut self.rest);
        if let (Some(first), Some(second)) = (&mut along.counter, across.counter) {
            *first += usize::from(second <= *first);
        }

        let end = self.step * (self.along.len() * self.unit_elements) as isize;
        let joins = |axis: &&Axis| {
            let follows = axis.step.dst == end.dst
                && same_channel(axis.step.channel, end.channel, self.job.period);
            follows && along.counter.is_none() && !matches!(mover, Mover::None)
        };
        let joined = self.across.axes.first().filter(joins).map_or(1, |axis| axis.extent);
        // Strips come back to each line of the destination, which is cheap only while it is cached.
        let in_strips =
            matches!(mover, Mover::Transpose { .. } | Mover::Gather { strip: ..=32, .. });
        let scattered = in_strips && joined == 1 && total_bytes > CACHED_JOB;
        let dense = self.step.dst == self.job.dst_size as isize;
        let streams = self.job.streams && dense && !matches!(mover, Mover::None | Mover::Fill);
        let staged = self.job.computes || !dense || streams || scattered;
        let block_bytes = end.dst.unsigned_abs();
        let overlaps = streams && along.counter.is_some() && block_bytes >= 2 * LINE;
        let overlap = if overlaps { LINE.div_ceil(block_bytes / self.along.block) } else { 0 };
        let steps = along.extent.min(self.along.block + overlap);
        let row_bytes = along.inner * steps * unit;

        let places = self.across.table(self.across.block, Offset::default(), |at, step| at + step);
        // An odd number of lines spreads the rows over all cache sets.
        let pitch = if joined > 1 { row_bytes } else { (row_bytes.div_ceil(LINE) | 1) * LINE };
        let (rows, scratch) = match mover {
            Mover::None => (Table::new(), 0),
            _ if staged => {
                let row = |(i, place): (usize, &Offset)| Row {
                    src: place.src,
                    dst: (i * pitch) as isize,
                };
                (places.iter().enumerate().map(row).collect(), places.len() * pitch)
            }
            _ => (places.iter().map(|place| Row { src: place.src, dst: place.dst }).collect(), 0),
        };
        let columns = match mover {
            Mover::None | Mover::Fill => Table::new(),
            Mover::Shuffle { steps, .. } => self.along.table(steps, 0, |at, step| at + step.src),
            _ => self.along.table(steps, 0, |at, step| at + step.src),
        };
        // Columns that share cache sets would evict each other before their turn.
        let fetches_ahead = streams
            && matches!(mover, Mover::Transpose { .. })
            && self.along.axes[0].step.src % CACHE_PERIOD != 0;
        let border_bits = places.iter().fold(block_bytes, |bits, place| bits | place.dst as usize);
        let Self { origin, rest: loops, step, unit_elements, .. } = self;
        Plan {
            origin,
            loops,
            along,
            across,
            mover,
            unit,
            unit_elements,
            step,
            columns,
            rows,
            scratch,
            places,
            joined,
            overlap,
            fetches_ahead,
            border_bits,
            total_bytes,
        }
    }
}
