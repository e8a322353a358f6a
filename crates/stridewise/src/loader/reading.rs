//! Reads the slices of a buffer side by side, with their fetches overlapped.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use stridewise_core::error::{Error, ErrorKind, Result};
use stridewise_core::interrupt::checkpoint;
use stridewise_core::threads::{lock, on_threads};
use stridewise_table::format::tables::Demand;
use stridewise_table::table::Table;

use super::chunk::BadStreak;
use super::held::Origin;
use super::pipeline::Pipeline;
use crate::expr::compute::{AheadPlan, KnownCodes, Slabs};
use crate::order::{Slice, portion};
use crate::source::{Piece, Scan, ScanReader};

/// An object store is fast only in parallel, so this many slices are fetched ahead of their turn.
const SLICES_AHEAD: usize = 64;
/// So many slices are read in turn, a piece of each, so that each one's next bytes have time to come.
const SLICES_IN_TURN: usize = 16;
/// Where fields are made ahead, a turn is this many pieces, so that the codes of a slice's dictionaries
/// stay in the cache.
const PIECES_MADE_IN_TURN: usize = 3;
/// Those pieces are let go at once, and cost time for each of many columns, so they may be this many
/// times larger.
const MADE_PIECE_GROWTH: usize = 4;
/// Of the next buffer, only slices of this many bytes together are.
const NEXT_BUFFER_BYTES: usize = 32 << 20;

/// An idle reader holds about one piece beside the buffer. So the pieces of a buffer's slices take
/// this many bytes together, unless they would be too small to be worth their cost.
const ALL_PIECES_BYTES: usize = 64 << 20;
const LEAST_PIECE_BYTES: usize = 256 << 10;

/// Readers that are open, by their part and the next unit that they give.
pub(super) type Readers = HashMap<(usize, usize), Reader>;

/// Goes through a segment, whose slices may lie in several buffers.
pub(super) struct Reader {
    pieces: ScanReader,
    /// The last that it read.
    piece: Piece,
    streak: BadStreak,
    codes: KnownCodes,
}

pub(super) type Ranges = Vec<(Table, Origin)>;

/// What some slices gave.
#[derive(Default)]
pub(super) struct Read {
    pub ranges: Ranges,
    /// A warning for each broken line that was left out.
    pub bad_rows: Vec<String>,
    pub failure: Option<Failure>,
}

impl Read {
    fn append(&mut self, mut later: Self) {
        self.ranges.append(&mut later.ranges);
        self.bad_rows.append(&mut later.bad_rows);
        self.failure = later.failure;
    }
}

/// What stopped a read, and at which unit of which of its slices.
pub(super) struct Failure {
    pub error: Error,
    pub slice: usize,
    pub unit: usize,
}

pub(super) struct Reading<'a> {
    pub pipeline: &'a Pipeline,
    pub scan: &'a Arc<Scan>,
    /// The units in a stored row.
    pub scale: usize,
    /// About what a stored row decodes to.
    pub row_bytes: f64,
}

/// What the threads that read one buffer share.
struct Work<'a> {
    readers: &'a mut Readers,
    /// The buffer's slices, and then those of the next that may be opened early.
    upcoming: Vec<&'a Slice>,
    opened: usize,
    /// The most rows in a piece, where the rows are counted.
    piece_rows: usize,
    /// What each slice that has been begun gave.
    results: Vec<Read>,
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
    ) -> Read {
        let end = slices.len();
        let piece_bytes = (ALL_PIECES_BYTES / end.max(1)).max(LEAST_PIECE_BYTES);
        let piece_rows = ((piece_bytes as f64 / self.row_bytes) as usize).max(1);
        let upcoming = slices.iter().chain(self.early_slices(next)).collect();
        let (results, turns) = Default::default();
        let work =
            Mutex::new(Work { readers, upcoming, opened: 0, piece_rows, results, turns, end });
        let memory = Slabs::expecting(self.bytes_made_ahead(slices));
        on_threads(threads.min(end), &|| self.serve(&work, &memory));
        let mut all = Read::default();
        let work = work.into_inner().unwrap_or_else(PoisonError::into_inner);
        for read in work.results {
            all.append(read);
            if all.failure.is_some() {
                work.readers.clear();
                break;
            }
        }
        all
    }

    /// What the fields that are made ahead take in `slices`, or 0 if that is not known.
    fn bytes_made_ahead(&self, slices: &[Slice]) -> usize {
        let rows: usize = slices.iter().map(|slice| slice.units.len()).sum();
        let ahead = self.pipeline.schema.ahead.as_ref().filter(|_| !self.reads_whole_pieces());
        ahead.map_or(0, |ahead| rows.saturating_mul(ahead.row_bytes))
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

    fn serve(&self, shared: &Mutex<Work<'_>>, memory: &Slabs) {
        let mut work = lock(shared);
        while let Some(Turn { number, mut unit, reader }) = self.next_turn(&mut work) {
            let slice = work.upcoming[number];
            let piece_rows = work.piece_rows;
            drop(work);

            let mut read = Read::default();
            let reader =
                reader.map_or_else(|| self.open(slice, piece_rows), Ok).and_then(|mut reader| {
                    let read_turn =
                        || self.read_turn(&mut reader, slice, &mut unit, memory, &mut read);
                    self.pipeline.meter.read(read_turn)?;
                    // A finished reader frees its memory here, outside the lock.
                    Ok((unit, (unit < slice.segment.end).then_some(reader)))
                });

            work = lock(shared);
            work.results[number].ranges.append(&mut read.ranges);
            work.results[number].bad_rows.append(&mut read.bad_rows);
            match reader {
                Ok((unit, reader)) if unit < slice.units.end => {
                    work.turns.push_back(Turn { number, unit, reader });
                }
                Ok((unit, Some(reader))) => _ = work.readers.insert((slice.part, unit), reader),
                Ok((_, None)) => {}
                Err(error) => {
                    // The slices before a failure are finished, but nothing outlasts an interruption.
                    let at = if error.kind() == ErrorKind::Interrupted { 0 } else { number };
                    work.results[at].failure = Some(Failure { error, slice: number, unit });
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
        work.results.push(Read::default());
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
                reader.pieces.expect(self.rows_of(slice, slice.units.end).end);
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

    /// Whether pieces are read whole. What comes of one is then the same, however it is shared out.
    fn reads_whole_pieces(&self) -> bool {
        self.scale > 1
    }

    /// The stored rows that must be read for the units from the start of `slice` to `end`.
    fn rows_of(&self, slice: &Slice, end: usize) -> Range<usize> {
        let part = &self.scan.table.parts()[slice.part];
        let mut rows = slice.units.start / self.scale..end.div_ceil(self.scale);
        if self.reads_whole_pieces() {
            rows.start -= rows.start % part.piece_rows;
            rows.end = rows.end.next_multiple_of(part.piece_rows).min(part.rows);
        }
        rows
    }

    fn open(&self, slice: &Slice, most_piece_rows: usize) -> Result<Reader> {
        let mut demand = Demand::all(&self.scan.table.parts()[slice.part]);
        demand.rows_due = self.rows_of(slice, slice.units.end).len();
        // Steps code each value of a dictionary once. A user's function might keep its pieces.
        demand.keeps_dictionaries = !self.scan.table.is_mapped();
        if !self.reads_whole_pieces() {
            let growth = if self.pipeline.schema.ahead.is_some() { MADE_PIECE_GROWTH } else { 1 };
            demand.piece_rows = demand.piece_rows.saturating_mul(growth).min(most_piece_rows);
        }
        let pieces = self.scan.open(slice.part, self.rows_of(slice, slice.segment.end), demand)?;
        let codes =
            self.pipeline.schema.ahead.as_ref().map(AheadPlan::no_codes).unwrap_or_default();
        Ok(Reader { pieces, piece: Piece::default(), streak: BadStreak::default(), codes })
    }

    /// Reads `slice` from `unit` on for one turn, and moves `unit` past what it has read.
    fn read_turn(
        &self,
        reader: &mut Reader,
        slice: &Slice,
        unit: &mut usize,
        memory: &Slabs,
        read: &mut Read,
    ) -> Result<()> {
        let pieces = if self.pipeline.schema.ahead.is_some() { PIECES_MADE_IN_TURN } else { 1 };
        for _ in 0..pieces {
            let start = *unit;
            *unit = self.read_piece(reader, slice, start, memory, read)?;
            if *unit == start || *unit == slice.units.end {
                break;
            }
        }
        Ok(())
    }

    /// Reads `slice` from `unit` to the end of that unit's piece, and gives the unit that it came to.
    /// That is `unit` itself if it has only asked for bytes, which come during the others' turns.
    fn read_piece(
        &self,
        reader: &mut Reader,
        slice: &Slice,
        unit: usize,
        memory: &Slabs,
        read: &mut Read,
    ) -> Result<usize> {
        while reader.piece.stored.end * self.scale <= unit {
            let Some(piece) = self.next_piece(reader, slice, memory)? else { return Ok(unit) };
            reader.piece = piece;
        }
        let Reader { piece, streak, .. } = reader;
        let stored = piece.stored.start * self.scale..piece.stored.end * self.scale;
        // Of the lanes that share a piece, the first reports its broken lines.
        for error in std::mem::take(&mut piece.bad_rows) {
            if !piece.is_all_bad {
                streak.end();
            }
            let warning = streak.add(error, &self.pipeline.options)?;
            read.bad_rows.extend((unit == stored.start).then_some(warning));
        }
        if !piece.is_all_bad {
            streak.end();
        }
        let end = stored.end.min(slice.units.end);
        // A range of a piece stands for the same portion of the rows that came of it.
        let given = |unit: usize| portion(piece.table.len(), unit - stored.start, stored.len());
        if given(unit) < given(end) {
            let part_start = self.scan.table.start_of(slice.part);
            let origin = Origin {
                unit: part_start * self.scale + unit,
                piece_start: part_start + piece.stored.start,
                first: given(unit),
                lineage: piece.lineage.clone(),
                has_stored_numbers: self.scan.table.has_stored_numbers(),
            };
            read.ranges.push((piece.table.slice(given(unit)..given(end))?, origin));
        }
        if end == stored.end {
            *piece = Piece { stored: piece.stored.clone(), ..Piece::default() };
        }
        Ok(end)
    }

    /// Reads no row past the end of `slice` that it can leave, so that an idle reader holds none.
    fn next_piece(
        &self,
        reader: &mut Reader,
        slice: &Slice,
        memory: &Slabs,
    ) -> Result<Option<Piece>> {
        checkpoint()?;
        let Pipeline { schema, meter, .. } = self.pipeline;
        let table = &self.scan.table;
        let Some(stored) = reader.pieces.read(self.rows_of(slice, slice.units.end).end)? else {
            return Ok(None);
        };
        let mut piece = match table.is_mapped() {
            true => meter.mapping.time(|| self.scan.apply(stored))?,
            false => self.scan.apply(stored)?,
        };
        let finish = || {
            let rows = schema.conform(&piece.table)?;
            match &schema.ahead {
                Some(ahead) => {
                    let program = schema.collator.program();
                    ahead.make(rows, piece.is_view(), program, &reader.codes, memory)
                }
                None if piece.is_view() => rows.compact(),
                None => Ok(rows),
            }
        };
        if !piece.table.is_empty() {
            piece.table = finish().map_err(|error| table.blame_piece(error, &piece))?;
        }
        Ok(Some(piece))
    }
}

fn key(slice: &Slice) -> (usize, usize) {
    (slice.part, slice.units.start)
}
