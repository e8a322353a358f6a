//! Reads the slices of a buffer side by side, with their fetches overlapped.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use stridewise_core::error::{Error, ErrorKind, Result, bail};
use stridewise_core::interrupt::checkpoint;
use stridewise_core::threads::{lock, on_threads};
use stridewise_table::format::tables::Demand;
use stridewise_table::table::Table;

use super::meter::Meter;
use crate::order::{Slice, portion};
use crate::source::LazyTable;
use crate::source::Pieces;

/// An object store is fast only in parallel, so this many slices are fetched ahead of their turn.
const SLICES_AHEAD: usize = 64;
/// So many slices are read in turn, a piece of each, so that each one's next bytes have time to come.
const SLICES_IN_TURN: usize = 16;
/// Of the next buffer, only slices of this many bytes together are.
const NEXT_BUFFER_BYTES: usize = 32 << 20;

/// An idle reader holds about one piece beside the buffer. So the pieces of a buffer's slices take
/// this many bytes together, unless they would be too small to be worth their cost.
const ALL_PIECES_BYTES: usize = 64 << 20;
const LEAST_PIECE_BYTES: usize = 256 << 10;

/// Where a range of a buffer's rows came from.
#[derive(Clone, Copy)]
pub(super) struct Origin {
    pub part: usize,
    /// Its first row in the part, or if a function made it, the first row of the piece.
    pub stored_row: usize,
    /// If a function made it, its first row in what that gave.
    pub first_made: Option<usize>,
}

/// Readers that are open, by their part and the next unit that they give.
pub(super) type Readers = HashMap<(usize, usize), Reader>;

/// Goes through a segment, whose slices may lie in several buffers.
pub(super) struct Reader {
    pieces: Pieces,
    /// The stored rows of the last piece, and what it gave.
    stored: Range<usize>,
    piece: Table,
}

pub(super) type Ranges = Vec<(Table, Origin)>;

/// What stopped a read, and at which unit of which of its slices.
pub(super) struct Failure {
    pub error: Error,
    pub slice: usize,
    pub unit: usize,
}

pub(super) struct Reading<'a> {
    pub table: &'a LazyTable,
    pub columns: &'a [String],
    /// The units in a stored row.
    pub scale: usize,
    /// About what a stored row decodes to.
    pub row_bytes: f64,
    pub meter: &'a Meter,
    /// What is done to each piece that has rows.
    pub shape: &'a (dyn Fn(Table) -> Result<Table> + Sync),
}

/// What the threads that read one buffer share.
struct Work<'a> {
    readers: &'a mut Readers,
    /// The buffer's slices, and then those of the next that may be opened early.
    upcoming: Vec<&'a Slice>,
    opened: usize,
    /// The most rows in a piece, unless a function is given them.
    piece_rows: usize,
    /// What each slice that has been begun gave.
    results: Vec<(Ranges, Option<Failure>)>,
    /// The slices that have been begun, and wait for a thread.
    turns: VecDeque<Turn>,
    /// No slice from this one on is read.
    end: usize,
}

/// A slice of the buffer, and the unit at which it goes on.
struct Turn {
    number: usize,
    unit: usize,
    reader: Option<Reader>,
}

impl Reading<'_> {
    /// The rows of `slices` in order, up to the first failure. It also begins to fetch the `next`.
    pub fn read(
        &self,
        slices: &[Slice],
        next: &[Slice],
        readers: &mut Readers,
        threads: usize,
    ) -> (Ranges, Option<Failure>) {
        let end = slices.len();
        let piece_bytes = (ALL_PIECES_BYTES / end.max(1)).max(LEAST_PIECE_BYTES);
        let piece_rows = ((piece_bytes as f64 / self.row_bytes) as usize).max(1);
        let upcoming = slices.iter().chain(self.early_slices(next)).collect();
        let (results, turns) = Default::default();
        let work =
            Mutex::new(Work { readers, upcoming, opened: 0, piece_rows, results, turns, end });
        on_threads(threads.min(end), &|| self.serve(&work));
        let mut all = Vec::new();
        let work = work.into_inner().unwrap_or_else(PoisonError::into_inner);
        for (ranges, failure) in work.results {
            all.extend(ranges);
            if failure.is_some() {
                work.readers.clear();
                return (all, failure);
            }
        }
        (all, None)
    }

    /// The first slices of the next buffer that no open reader will come to.
    fn early_slices<'w>(&self, next: &'w [Slice]) -> Vec<&'w Slice> {
        let (mut early, mut bytes) = (Vec::new(), 0);
        for slice in
            next.iter().filter(|slice| slice.units.start == slice.segment.start).take(SLICES_AHEAD)
        {
            if bytes >= NEXT_BUFFER_BYTES {
                break;
            }
            bytes += (self.row_bytes * slice.units.len() as f64 / self.scale as f64) as usize;
            early.push(slice);
        }
        early
    }

    fn serve(&self, shared: &Mutex<Work<'_>>) {
        let mut work = lock(shared);
        while let Some(Turn { number, unit, reader }) = self.next_turn(&mut work) {
            let slice = work.upcoming[number];
            let piece_rows = work.piece_rows;
            drop(work);

            let mut ranges = Vec::new();
            let reader =
                reader.map_or_else(|| self.open(slice, piece_rows), Ok).and_then(|mut reader| {
                    let read = || self.read_piece(&mut reader, slice, unit, &mut ranges);
                    let unit = self.meter.read(read)?;
                    // A finished reader frees its memory here, outside the lock.
                    Ok((unit, (unit < slice.segment.end).then_some(reader)))
                });

            work = lock(shared);
            work.results[number].0.append(&mut ranges);
            match reader {
                Ok((unit, reader)) if unit < slice.units.end => {
                    work.turns.push_back(Turn { number, unit, reader });
                }
                Ok((unit, Some(reader))) => _ = work.readers.insert((slice.part, unit), reader),
                Ok((_, None)) => {}
                Err(error) => {
                    // The slices before a failure are finished, but nothing outlasts an interruption.
                    let at = if error.kind() == ErrorKind::Interrupted { 0 } else { number };
                    work.results[at].1 = Some(Failure { error, slice: number, unit });
                    work.end = at.min(work.end);
                }
            }
        }
    }

    /// Begins a slice if few are under way, and otherwise goes on with the one that has waited longest.
    fn next_turn(&self, work: &mut Work<'_>) -> Option<Turn> {
        let (number, end) = (work.results.len(), work.end);
        work.turns.retain(|turn| turn.number < end);
        if number >= end || work.turns.len() >= SLICES_IN_TURN {
            return work.turns.pop_front();
        }
        work.results.push((Vec::new(), None));
        self.open_ahead(work, number);
        let slice = work.upcoming[number];
        Some(Turn { number, unit: slice.units.start, reader: work.readers.remove(&key(slice)) })
    }

    /// Starts to fetch the slices from the one with this `number` on.
    fn open_ahead(&self, work: &mut Work<'_>, number: usize) {
        let first_new = work.opened;
        while work.opened < work.upcoming.len().min(number + SLICES_AHEAD) {
            let slice = work.upcoming[work.opened];
            work.opened += 1;
            if let Some(reader) = work.readers.get_mut(&key(slice)) {
                let due_end = self.rows_of(slice, slice.units.end).end;
                reader.pieces.expect(due_end.saturating_sub(reader.stored.end));
            } else if let Ok(reader) = self.open(slice, work.piece_rows) {
                // A slice that cannot be opened is tried again in its turn, and fails then.
                work.readers.insert(key(slice), reader);
            }
        }
        // A reader that asked for its next bytes only in its turn would keep a thread waiting for
        // them, and then each of the others would do the same.
        for slice in &work.upcoming[first_new..work.opened] {
            if let Some(reader) = work.readers.get_mut(&key(slice)) {
                reader.pieces.fetch_ahead();
            }
        }
    }

    /// The stored rows that must be read for the units from the start of `slice` to `end`.
    fn rows_of(&self, slice: &Slice, end: usize) -> Range<usize> {
        let part = &self.table.parts()[slice.part];
        let mut rows = slice.units.start / self.scale..end.div_ceil(self.scale);
        // A function must see the same pieces however the rows are shared out.
        if self.table.is_mapped() {
            rows.start -= rows.start % part.piece_rows;
            rows.end = rows.end.next_multiple_of(part.piece_rows).min(part.rows);
        }
        rows
    }

    fn open(&self, slice: &Slice, most_piece_rows: usize) -> Result<Reader> {
        let mut demand = Demand::all(&self.table.parts()[slice.part]);
        demand.rows_due = self.rows_of(slice, slice.units.end).len();
        if !self.table.is_mapped() {
            demand.piece_rows = demand.piece_rows.min(most_piece_rows);
        }
        let rows = self.rows_of(slice, slice.segment.end);
        let pieces = self.table.open(slice.part, rows.clone(), self.columns, demand)?;
        Ok(Reader { pieces, stored: rows.start..rows.start, piece: Table::default() })
    }

    /// Reads `slice` from `unit` to the end of that unit's piece, and gives the unit that it came to.
    fn read_piece(
        &self,
        reader: &mut Reader,
        slice: &Slice,
        unit: usize,
        ranges: &mut Ranges,
    ) -> Result<usize> {
        while reader.stored.end * self.scale <= unit {
            self.next_piece(reader, slice)?;
        }
        let stored = reader.stored.start * self.scale..reader.stored.end * self.scale;
        let end = stored.end.min(slice.units.end);
        // A range of a piece stands for the same portion of what a function made of it.
        let given = |unit: usize| portion(reader.piece.len(), unit - stored.start, stored.len());
        if given(unit) < given(end) {
            let (stored_row, first_made) = match self.table.is_mapped() {
                true => (reader.stored.start, Some(given(unit))),
                false => (unit, None),
            };
            let origin = Origin { part: slice.part, stored_row, first_made };
            ranges.push((reader.piece.slice(given(unit)..given(end))?, origin));
        }
        if end == stored.end {
            reader.piece = Table::default();
        }
        Ok(end)
    }

    /// Reads no row past the end of `slice` that it can leave, so that an idle reader holds none.
    fn next_piece(&self, reader: &mut Reader, slice: &Slice) -> Result<()> {
        checkpoint()?;
        let part = slice.part;
        let start = reader.stored.end;
        let rows_due = self.rows_of(slice, slice.units.end).end - start;
        let Some(stored) = reader.pieces.next_rows(rows_due).transpose()? else {
            bail!(
                Format,
                "{}: the file has fewer rows than it says",
                self.table.place(part, start)
            );
        };
        reader.stored = start..start + stored.len();
        let shaped = |piece: Table| if piece.is_empty() { Ok(piece) } else { (self.shape)(piece) };
        let made = match self.table.is_mapped() {
            true => self.meter.mapping.time(|| self.table.apply_maps(stored)),
            false => self.table.apply_maps(stored),
        };
        reader.piece = made.and_then(shaped).map_err(|error| {
            error.within(format_args!("the piece at {}", self.table.place(part, start)))
        })?;
        Ok(())
    }
}

fn key(slice: &Slice) -> (usize, usize) {
    (slice.part, slice.units.start)
}
