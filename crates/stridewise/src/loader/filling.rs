//! Reads the next buffer of a lazy source.

use std::ops::Range;
use std::sync::Arc;

use stridewise_core::error::{Error, ErrorKind, Result};
use stridewise_table::table::Table;

use super::buffer::{Buffer, check_rows};
use super::held::{Held, Ids, RowId};
use super::pipeline::Pipeline;
use super::reading::{Origin, Ranges, Readers, Reading};
use super::source::{Lazy, Source, SourceRows};
use crate::order::{BufferSize, Kind, Plan, Rows, Run, Sequence, Slice};

/// An uncounted buffer is full once it has this part of its rows or bytes.
const FULL: f64 = 0.9;
/// It is filled in steps. The first takes this part of one piece from each strand.
const FIRST_STEP_FRACTION: usize = 64;
/// A step is at most this many times all the steps before it, since those may not be typical.
const GROWTH: usize = 3;
/// Until a step ends, each piece is a table of its own, which takes some kilobytes however small.
const MOST_PIECES_IN_A_STEP: usize = 1024;
/// The pieces of a step are copied into one table if they average fewer bytes than this.
const SMALL_PIECE_BYTES: usize = 64 << 10;

/// The reading of the first buffer of `run`.
pub(super) struct Filling {
    pub pipeline: Arc<Pipeline>,
    pub plan: Arc<Plan>,
    pub source: usize,
    pub run: Run,
    pub sequence: Arc<Sequence>,
    pub threads: usize,
}

pub(super) struct Filled {
    /// The units of the run that it took.
    pub units: Range<usize>,
    /// None if they gave no row.
    pub buffer: Option<Buffer>,
    /// All its rows, if they will be needed again at once.
    pub kept: Option<Arc<Held>>,
    /// What kept the units after those from being read.
    pub failure: Option<Error>,
}

/// The rows that have been read so far.
#[derive(Default)]
struct Gathered {
    tables: Vec<Table>,
    /// Where each run of them came from, and how long it is.
    runs: Vec<(Origin, usize)>,
    rows: usize,
    bytes: usize,
    /// The unit that the reading came to.
    end: usize,
    failure: Option<Error>,
}

impl Filling {
    fn owner(&self) -> (&Source, &Lazy) {
        let source = &self.pipeline.sources[self.source];
        let SourceRows::Lazy(rows) = &source.rows else { unreachable!("only lazy rows are read") };
        (source, rows)
    }

    /// `is_needed_again` says that the next run is more of the same buffer.
    pub fn fill(&self, readers: &mut Readers, is_needed_again: bool) -> Result<Filled> {
        let Self { pipeline, plan, run, .. } = self;
        let (source, rows) = self.owner();
        let start = run.units.start;
        let end = match run.due {
            None if source.is_counted() => {
                start + plan.next_buffer_rows(self.source, run.units.len())
            }
            _ => run.units.end,
        };
        let (held, end, failure, has_room) =
            if rows.selection.is_some() || pipeline.schema.collator.uses_windows() {
                (Some(self.take(start..end).map_err(|e| source.blame(e))?), end, None, true)
            } else {
                let mut gathered = self.gather(start..end, readers).map_err(|e| source.blame(e))?;
                let has_room = source.is_counted() || self.fullness(&gathered) < FULL;
                let (end, failure) = (gathered.end, gathered.failure.take());
                (self.hold(gathered)?, end, failure.map(|e| source.blame(e)), has_room)
            };
        let is_whole_share = has_room
            && matches!(run.layout.rows, Rows::Share(first, last) if last - first == end - start);
        let held = held.map(Arc::new);
        let kept = held.clone().filter(|_| is_needed_again || (is_whole_share && plan.goes_on()));
        let opened = Run { units: start..end, ..run.clone() };
        let buffer = match held {
            Some(held) => Buffer::new(pipeline, plan, self.source, opened, held, None).map(Some),
            None => check_rows(run, 0).map(|()| None),
        };
        Ok(Filled {
            units: start..end,
            buffer: buffer.map_err(|e| source.blame(e))?,
            kept,
            failure,
        })
    }

    /// Whether the rows are shuffled from the order in which they are stored. That makes the buffer of
    /// a whole share the same in every sweep, and however many steps it was read in.
    fn is_sorted(&self) -> bool {
        let has_own_order =
            matches!(&self.run.layout.rows, Rows::Listed(listed) if listed.shuffle.is_some());
        self.plan.options.shuffle && !has_own_order
    }

    fn slices(&self, units: Range<usize>) -> Vec<Slice> {
        let mut slices = self.sequence.slices(units);
        if self.is_sorted() {
            slices.sort_by_key(|slice| (slice.part, slice.units.start));
        }
        slices
    }

    /// Reads `units`, or if they are more than a buffer of an uncounted source, enough of them.
    fn gather(&self, units: Range<usize>, readers: &mut Readers) -> Result<Gathered> {
        let extent = &self.plan.extents[self.source];
        let mut gathered = Gathered { end: units.start, ..Gathered::default() };
        let is_open_ended = extent.kind == Kind::Uncounted && self.run.due.is_none();
        let piece = extent.piece_units();
        let mut step = match is_open_ended {
            true => (self.sequence.strands() * piece / FIRST_STEP_FRACTION).max(1),
            false => units.len(),
        };
        while gathered.end < units.end && gathered.failure.is_none() {
            if extent.kind == Kind::Uncounted {
                step = step.min(piece.saturating_mul(MOST_PIECES_IN_A_STEP));
            }
            let end = units.end.min(gathered.end.saturating_add(step));
            self.read_step(end, readers, &mut gathered)?;
            if is_open_ended {
                let fullness = self.fullness(&gathered);
                if fullness >= FULL {
                    break;
                }
                let done = gathered.end - units.start;
                let missing = (done as f64 * (1.0 / fullness - 1.0)) as usize;
                step = missing.clamp(1, done.max(1).saturating_mul(GROWTH));
            }
        }
        Ok(gathered)
    }

    /// The part of an uncounted buffer that `gathered` fills.
    fn fullness(&self, gathered: &Gathered) -> f64 {
        let BufferSize { rows, bytes, .. } = self.plan.buffer(self.source);
        let part =
            |has: usize, most: Option<usize>| most.map_or(0.0, |most| has as f64 / most as f64);
        let held_bytes = gathered.bytes + gathered.rows * size_of::<usize>();
        part(gathered.rows, rows).max(part(held_bytes, bytes))
    }

    fn read_step(&self, end: usize, readers: &mut Readers, gathered: &mut Gathered) -> Result<()> {
        let (source, Lazy { table, .. }) = self.owner();
        let schema = &self.pipeline.schema;
        let shape = |piece: Table| match source.is_counted() {
            true => schema.conform(&piece),
            // What a function keeps of a piece is often a view of all of it.
            false => schema.conform(&piece)?.compact(),
        };
        let extent = &self.plan.extents[self.source];
        let (scale, row_bytes) = (extent.scale(), extent.row_bytes);
        let (columns, meter) = (&schema.columns, &self.pipeline.meter);
        let reading = Reading { table, columns, scale, row_bytes, meter, shape: &shape };
        let slices = self.slices(gathered.end..end);
        let next_end = self.run.units.end.min(end + (end - gathered.end));
        let next = if source.is_counted() { self.slices(end..next_end) } else { Vec::new() };
        let (ranges, failure) = reading.read(&slices, &next, readers, self.threads);
        if let Some(failure) = failure {
            // The rows before a failure can be given, unless they are to be shuffled with the others.
            let can_end_early = !self.plan.options.shuffle && self.run.due.is_none();
            if !can_end_early || failure.error.kind() == ErrorKind::Interrupted {
                return Err(failure.error);
            }
            let before: usize = slices[..failure.slice].iter().map(|slice| slice.units.len()).sum();
            gathered.end += before + (failure.unit - slices[failure.slice].units.start);
            gathered.failure = Some(failure.error);
        } else {
            gathered.end = end;
        }
        gathered.add(ranges, !source.is_counted())
    }

    fn hold(&self, gathered: Gathered) -> Result<Option<Held>> {
        let (source, rows) = self.owner();
        if gathered.rows == 0 {
            return Ok(None);
        }
        let mut runs = Vec::new();
        let mut first = 0;
        for &(Origin { part, stored_row, first_made }, count) in &gathered.runs {
            runs.push((
                first,
                RowId { row: rows.starts[part] + stored_row, made: first_made, copy: 0 },
            ));
            first += count;
        }
        let stored_order = |&run: &usize| (runs[run].1.row, runs[run].1.made);
        let mut order: Vec<_> = (0..runs.len()).collect();
        let samples = (self.is_sorted() && !order.is_sorted_by_key(stored_order)).then(|| {
            order.sort_by_key(stored_order);
            let rows_of = |&run: &usize| runs[run].0..runs[run].0 + gathered.runs[run].1;
            Arc::new(order.iter().flat_map(rows_of).map(|row| row as i64).collect())
        });
        let table = Table::concat(&gathered.tables).map_err(|error| source.blame(error))?;
        let ids = Ids::Runs(runs.clone());
        let held = self.pipeline.schema.hold(table, self.source, samples, Ids::Runs(runs));
        held.map(Some).map_err(|error| match error.row() {
            Some(row) => source.blame_row(error, ids.get(0, row)),
            None => source.blame(error),
        })
    }

    /// Reads rows by their numbers: those that `indices` chose, or with their neighbours for windows.
    fn take(&self, units: Range<usize>) -> Result<Held> {
        let (_, rows) = self.owner();
        let schema = &self.pipeline.schema;
        let samples =
            |Slice { part, units, .. }: Slice| units.map(move |unit| rows.starts[part] + unit);
        let id = |sample: usize| match &rows.selection {
            Some(selection) => selection[sample],
            None => RowId { row: sample, ..RowId::default() },
        };
        let ids: Vec<_> = self.slices(units).into_iter().flat_map(samples).map(id).collect();
        // The rows are held in their stored order, so each has its own neighbours beside it, and
        // only the source's first and last row are at an edge.
        let (back, ahead) = schema.collator.program().reach();
        let last = rows.table.len()? as i64 - 1;
        let mut wanted: Vec<_> = ids.iter().map(|id| id.row as i64).collect();
        wanted.sort_unstable();
        let mut stored: Vec<i64> = Vec::new();
        for row in wanted {
            let first = row.saturating_add(back).max(stored.last().map_or(0, |held| held + 1));
            stored.extend(first..=row.saturating_add(ahead).min(last));
        }
        let read = || rows.table.select(&schema.columns)?.take(&stored);
        let table = schema.conform(&self.pipeline.meter.read(read)?)?;
        let place = |id: &RowId| stored.partition_point(|&row| row < id.row as i64) as i64;
        let places = Arc::new(ids.iter().map(place).collect());
        let held = schema.hold(table, self.source, Some(places), Ids::Listed(ids));
        let describe =
            |row: usize| rows.describe(RowId { row: stored[row] as usize, ..RowId::default() });
        held.map_err(|error| error.rename_row(describe))
    }
}

impl Gathered {
    fn add(&mut self, ranges: Ranges, are_made: bool) -> Result<()> {
        let mut tables = Vec::new();
        let mut bytes = 0;
        for (table, origin) in ranges {
            self.runs.push((origin, table.len()));
            self.rows += table.len();
            bytes += if are_made { table.approximate_bytes()? } else { 0 };
            tables.push(table);
        }
        self.bytes += bytes;
        if are_made && tables.len() > 1 && bytes / tables.len() < SMALL_PIECE_BYTES {
            tables = vec![Table::concat(&tables)?.compact()?];
        }
        self.tables.append(&mut tables);
        Ok(())
    }
}
