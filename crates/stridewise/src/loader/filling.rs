//! Reads the next buffer of a lazy source.

use std::ops::Range;
use std::sync::Arc;

use stridewise_core::error::{Error, ErrorKind, Result};
use stridewise_table::table::Table;

use super::buffer::{Buffer, check_rows};
use super::held::{Held, Ids, Origin};
use super::lazy_rows::Lazy;
use super::pipeline::Pipeline;
use super::reading::{Ranges, Read, Readers, Reading};
use super::source::{Source, SourceRows};
use crate::order::{BufferSize, Kind, Plan, Rows, Run, Sequence, Slice};

/// An uncounted buffer is full once it has this part of its rows or bytes.
const FULL: f64 = 0.9;
/// It is filled in steps. The first takes this part of one piece from each strand.
const FIRST_STEP_FRACTION: usize = 64;
/// A step is at most this many times all the steps before it, since those may not be typical.
const GROWTH: usize = 3;
/// Until a step ends, each piece is a table of its own, which takes some kilobytes however small.
const MOST_PIECES_IN_A_STEP: usize = 1024;
/// A step decodes no more than the buffer has room for, or else this. What the rows before gave says
/// little, since a filter may drop all of those and keep all of these.
const SAFE_STEP_BYTES: usize = 32 << 20;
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
    /// A warning for each broken line that was left out.
    pub bad_rows: Vec<String>,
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
    bad_rows: Vec<String>,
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
        let mut bad_rows = Vec::new();
        let (held, end, failure, has_room) = if rows.selection.is_some() {
            (Some(self.take(start..end).map_err(|e| source.blame(e))?), end, None, true)
        } else {
            let mut gathered = self.gather(start..end, readers).map_err(|e| source.blame(e))?;
            let has_room = source.is_counted() || self.fullness(&gathered) < FULL;
            let (end, failure) = (gathered.end, gathered.failure.take());
            bad_rows.append(&mut gathered.bad_rows);
            (self.hold(gathered, start)?, end, failure.map(|e| source.blame(e)), has_room)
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
            bad_rows,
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
            if is_open_ended {
                step = step.min(self.safe_step(&gathered));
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

    /// The most units that can be read next without much overfilling an uncounted buffer.
    fn safe_step(&self, gathered: &Gathered) -> usize {
        // Stored bytes tell nothing of what a function makes.
        if self.owner().1.table.is_mapped() {
            return usize::MAX;
        }
        let extent = &self.plan.extents[self.source];
        let room = self.plan.buffer(self.source).bytes.unwrap_or(0).saturating_sub(gathered.bytes);
        let row_bytes = extent.row_bytes + (2 * size_of::<usize>()) as f64;
        let rows = (room.max(SAFE_STEP_BYTES) as f64 / row_bytes) as usize;
        rows.max(1).saturating_mul(extent.scale())
    }

    /// The part of an uncounted buffer that `gathered` fills.
    fn fullness(&self, gathered: &Gathered) -> f64 {
        let BufferSize { rows, bytes, .. } = self.plan.buffer(self.source);
        let part =
            |has: usize, most: Option<usize>| most.map_or(0.0, |most| has as f64 / most as f64);
        let held_bytes = gathered.bytes + gathered.rows * size_of::<usize>();
        part(gathered.rows, rows).max(part(held_bytes, bytes))
    }

    fn reading(&self) -> Reading<'_> {
        let extent = &self.plan.extents[self.source];
        let scan = &self.owner().1.scan;
        Reading {
            pipeline: &self.pipeline,
            scan,
            scale: extent.scale(),
            row_bytes: extent.row_bytes,
        }
    }

    fn read_step(&self, end: usize, readers: &mut Readers, gathered: &mut Gathered) -> Result<()> {
        let (source, _) = self.owner();
        let slices = self.slices(gathered.end..end);
        let next_end = self.run.units.end.min(end + (end - gathered.end));
        let next = if source.is_counted() { self.slices(end..next_end) } else { Vec::new() };
        let Read { ranges, bad_rows, failure } =
            self.reading().read(&slices, &next, readers, self.threads);
        gathered.bad_rows.extend(bad_rows);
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

    /// The rows that were `gathered` from the unit `start` on.
    fn hold(&self, gathered: Gathered, start: usize) -> Result<Option<Held>> {
        let (source, _) = self.owner();
        if gathered.rows == 0 {
            return Ok(None);
        }
        let Gathered { tables, mut runs, end, .. } = gathered;
        let schema = &self.pipeline.schema;

        let mut table = Table::concat(&tables).map_err(|error| source.blame(error))?;
        // The rows of each run in the table, in the order in which they are samples.
        let mut order: Vec<_> =
            rows_of_runs(&runs).zip(runs.iter().map(|run| run.0.unit)).collect();
        if self.is_sorted() {
            order.sort_by_key(|(_, unit)| *unit);
        }
        if schema.collator.uses_windows() {
            let wider = self.with_neighbours(&table, &runs, start..end);
            (table, runs) = wider.map_err(|error| source.blame(error))?;
            let places: Vec<_> = rows_of_runs(&runs).collect();
            for (rows, unit) in &mut order {
                *rows = places[runs.partition_point(|run| run.0.unit < *unit)].clone();
            }
        }
        let count: usize = order.iter().map(|(rows, _)| rows.len()).sum();
        let are_all = count == table.len() && order.is_sorted_by_key(|(rows, _)| rows.start);
        let rows = order.into_iter().flat_map(|(rows, _)| rows).map(|row| row as i64);
        let samples = (!are_all).then(|| Arc::new(rows.collect()));
        let starts: Vec<_> = rows_of_runs(&runs).map(|rows| rows.start).collect();
        let runs: Arc<[_]> = starts.into_iter().zip(runs.into_iter().map(|run| run.0)).collect();
        let ids = Ids::Runs(runs.clone());
        let held = schema.hold(table, self.source, samples, Ids::Runs(runs));
        held.map(|held| (held.len() > 0).then_some(held)).map_err(|error| match error.row() {
            Some(row) => source.blame_row(error, ids.get(0, row)),
            None => source.blame(error),
        })
    }

    /// The `runs` of `table`, which are these `units`, and their neighbours, all in their stored order.
    fn with_neighbours(
        &self,
        table: &Table,
        runs: &[(Origin, usize)],
        units: Range<usize>,
    ) -> Result<(Table, Vec<(Origin, usize)>)> {
        let slices = self.slices(units);
        self.owner()
            .1
            .check_episodes(slices.iter().map(|slice| slice.part), &self.pipeline.schema)?;
        let mut ranges = self.reading().neighbours(&slices, self.threads)?;
        for (rows, (origin, _)) in rows_of_runs(runs).zip(runs) {
            ranges.push((table.slice(rows)?, origin.clone()));
        }
        ranges.sort_by_key(|(_, origin)| (origin.unit, origin.first));
        let runs = ranges.iter().map(|(table, origin)| (origin.clone(), table.len())).collect();
        let tables: Vec<_> = ranges.into_iter().map(|(table, _)| table).collect();
        Ok((Table::concat(&tables)?, runs))
    }

    /// Reads rows that `indices` chose.
    fn take(&self, units: Range<usize>) -> Result<Held> {
        let (_, rows) = self.owner();
        let selection = rows.selection.as_deref().unwrap_or_default();
        let ids = |Slice { part, units, .. }: Slice| &selection[rows.starts[part]..][units];
        let ids = self.slices(units).into_iter().flat_map(ids).copied().collect();
        self.pipeline.meter.read(|| rows.hold_listed(ids, self.source, &self.pipeline.schema))
    }
}

/// The rows that each of `runs` has in a table of them all.
fn rows_of_runs(runs: &[(Origin, usize)]) -> impl Iterator<Item = Range<usize>> {
    runs.iter().scan(0, |end, (_, count)| {
        *end += count;
        Some(*end - count..*end)
    })
}

impl Gathered {
    fn add(&mut self, ranges: Ranges, are_made: bool) -> Result<()> {
        let mut tables = Vec::new();
        let mut bytes = 0;
        for (table, origin) in ranges {
            let numbers = origin.lineage.kept.as_ref().map_or(0, |_| table.len());
            self.bytes += numbers * size_of::<usize>();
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
