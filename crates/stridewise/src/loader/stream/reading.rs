//! Reads the slices of a window side by side, with their fetches overlapped.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::sync::{Mutex, PoisonError};
use std::thread::Builder;

use stridewise_core::error::{Error, ErrorKind, Result, bail};
use stridewise_core::interrupt::checkpoint;
use stridewise_core::threads::{alone, get_num_threads, lock};
use stridewise_table::format::tables::Allowance;
use stridewise_table::table::Table;

use crate::loader::task::{StopSignal, THREAD_NAME};
use crate::order::{Slice, Window, portion};
use crate::source::{LazyTable, Pieces};

/// An object store is fast only in parallel, so this many slices are fetched ahead of their turn.
const SLICES_AHEAD: usize = 64;
/// So many slices are read in turn, a piece of each, so that each one's next bytes have time to come.
const SLICES_IN_TURN: usize = 16;
/// Of the next window, only slices of this many bytes together are.
const NEXT_WINDOW_BYTES: usize = 32 << 20;

/// A large window has up to half its bytes on their way, and at most this many more than a small one.
const MOST_ALLOWED_BYTES: usize = 128 << 20;

/// Where a stretch of a window's rows came from.
#[derive(Clone, Copy)]
pub(super) struct Origin {
    /// Its first row among those of the window.
    pub first_held: usize,
    pub part: usize,
    /// Its first row in the part, or if a function made it, the first row of the piece.
    pub stored_row: usize,
    /// If a function made it, its first row in what that gave.
    pub first_made: Option<usize>,
}

/// Readers that are open, by their part and the next row that they give.
pub(super) type Readers = HashMap<(usize, usize), Reader>;

/// Goes through a run of a part, whose slices may lie in several windows.
pub(super) struct Reader {
    pieces: Pieces,
    /// The stored rows of the last piece, and what it gave.
    stored: Range<usize>,
    piece: Table,
}

type Stretches = Vec<(Table, Origin)>;

pub(super) struct Reading<'a> {
    pub table: &'a LazyTable,
    pub columns: &'a [String],
    /// What is done to each piece that has rows.
    pub shape: &'a (dyn Fn(Table) -> Result<Table> + Sync),
}

/// What the threads that read one window share.
struct Work<'a> {
    readers: &'a mut Readers,
    /// The window's slices, and then those of the next that may be opened early.
    upcoming: Vec<&'a Slice>,
    opened: usize,
    /// What each slice that has been begun gave.
    results: Vec<(Stretches, Option<Error>)>,
    /// The slices that have been begun, and wait for a thread.
    turns: VecDeque<Turn>,
    /// No slice from this one on is read.
    end: usize,
}

/// A slice of the window, and the row at which it goes on.
struct Turn {
    number: usize,
    row: usize,
    reader: Option<Reader>,
}

impl Reading<'_> {
    /// The rows of `window` in order, up to the first failure.
    pub fn window(
        &self,
        window: &Window,
        next: Option<&Window>,
        readers: &mut Readers,
        signal: Option<&StopSignal>,
    ) -> (Stretches, Option<Error>) {
        let bytes = window.slices.iter().map(|slice| self.bytes_of(slice.part, slice.rows.len()));
        let _allowance =
            Allowance::new((bytes.fold(0, usize::saturating_add) / 2).min(MOST_ALLOWED_BYTES));
        let end = window.slices.len();
        let upcoming = window.slices.iter().chain(self.early_slices(next)).collect();
        let (results, turns) = Default::default();
        let work = Mutex::new(Work { readers, upcoming, opened: 0, results, turns, end });
        // If every core has a slice of its own, none should ask the pool for help.
        let is_alone = signal.is_some() && end >= get_num_threads();
        let serve = || if is_alone { alone(|| self.serve(&work)) } else { self.serve(&work) };
        std::thread::scope(|scope| {
            if let Some(signal) = signal {
                for _ in 1..get_num_threads().min(end) {
                    // A thread that cannot be had leaves more for the others.
                    let thread = Builder::new().name(THREAD_NAME.into());
                    _ = thread.spawn_scoped(scope, || signal.run(serve));
                }
            }
            serve();
        });
        let mut all = Vec::new();
        let work = work.into_inner().unwrap_or_else(PoisonError::into_inner);
        for (stretches, failure) in work.results {
            all.extend(stretches);
            if failure.is_some() {
                work.readers.clear();
                return (all, failure);
            }
        }
        (all, None)
    }

    /// The first slices of the next window that no open reader will come to.
    fn early_slices<'w>(&self, next: Option<&'w Window>) -> Vec<&'w Slice> {
        let (mut early, mut bytes) = (Vec::new(), 0);
        let slices = next.into_iter().flat_map(|window| &window.slices);
        for slice in slices.filter(|slice| slice.rows.start == slice.run.start).take(SLICES_AHEAD) {
            if bytes >= NEXT_WINDOW_BYTES {
                break;
            }
            bytes += self.bytes_of(slice.part, slice.run.len());
            early.push(slice);
        }
        early
    }

    /// About what so many rows of a part decode to.
    fn bytes_of(&self, part: usize, rows: usize) -> usize {
        let part = &self.table.parts()[part];
        portion(part.bytes as usize, rows, part.rows)
    }

    fn serve(&self, shared: &Mutex<Work<'_>>) {
        let mut work = lock(shared);
        while let Some(Turn { number, row, reader }) = self.next_turn(&mut work) {
            let slice = work.upcoming[number];
            drop(work);

            let mut stretches = Vec::new();
            let reader = reader.map_or_else(|| self.open(slice), Ok).and_then(|mut reader| {
                let row = self.read_piece(&mut reader, slice, row, &mut stretches)?;
                // A finished reader frees its memory here, outside the lock.
                Ok((row, (row < slice.run.end).then_some(reader)))
            });

            work = lock(shared);
            work.results[number].0.append(&mut stretches);
            match reader {
                Ok((row, reader)) if row < slice.rows.end => {
                    work.turns.push_back(Turn { number, row, reader });
                }
                Ok((row, Some(reader))) => _ = work.readers.insert((slice.part, row), reader),
                Ok((_, None)) => {}
                Err(error) => {
                    // The slices before a failure are finished, but nothing outlasts an interruption.
                    let at = if error.kind() == ErrorKind::Interrupted { 0 } else { number };
                    (work.results[at].1, work.end) = (Some(error), at.min(work.end));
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
        Some(Turn { number, row: slice.rows.start, reader: work.readers.remove(&key(slice)) })
    }

    /// Starts to fetch the slices from the one with this `number` on.
    fn open_ahead(&self, work: &mut Work<'_>, number: usize) {
        let first_new = work.opened;
        while work.opened < work.upcoming.len().min(number + SLICES_AHEAD) {
            let slice = work.upcoming[work.opened];
            work.opened += 1;
            // A slice that cannot be opened is tried again in its turn, and fails then.
            if !work.readers.contains_key(&key(slice))
                && let Ok(reader) = self.open(slice)
            {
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

    fn open(&self, slice: &Slice) -> Result<Reader> {
        let (part, mut rows) = (&self.table.parts()[slice.part], slice.rows.start..slice.run.end);
        // A function must see the same pieces however the rows are shared out.
        if self.table.is_mapped() {
            rows.start -= rows.start % part.piece_rows;
            rows.end = rows.end.next_multiple_of(part.piece_rows).min(part.rows);
        }
        let pieces = self.table.open(slice.part, rows.clone(), self.columns)?;
        Ok(Reader { pieces, stored: rows.start..rows.start, piece: Table::default() })
    }

    /// Reads `slice` from `row` to the end of that row's piece, and gives the row that it came to.
    fn read_piece(
        &self,
        reader: &mut Reader,
        slice: &Slice,
        row: usize,
        stretches: &mut Stretches,
    ) -> Result<usize> {
        while reader.stored.end <= row {
            self.next_piece(reader, slice.part)?;
        }
        let (stored, end) = (&reader.stored, reader.stored.end.min(slice.rows.end));
        // A stretch of a piece stands for the same portion of what a function made of it.
        let given = |row: usize| portion(reader.piece.len(), row - stored.start, stored.len());
        if given(row) < given(end) {
            let (stored_row, first_made) = match self.table.is_mapped() {
                true => (stored.start, Some(given(row))),
                false => (row, None),
            };
            let origin = Origin { first_held: 0, part: slice.part, stored_row, first_made };
            stretches.push((reader.piece.slice(given(row)..given(end))?, origin));
        }
        Ok(end)
    }

    fn next_piece(&self, reader: &mut Reader, part: usize) -> Result<()> {
        checkpoint()?;
        let start = reader.stored.end;
        reader.piece = Table::default();
        let Some(stored) = reader.pieces.next().transpose()? else {
            bail!(
                Format,
                "{}: the file has fewer rows than it says",
                self.table.place(part, start)
            );
        };
        reader.stored = start..start + stored.len();
        let shaped = |piece: Table| if piece.is_empty() { Ok(piece) } else { (self.shape)(piece) };
        reader.piece = self.table.apply_maps(stored).and_then(shaped).map_err(|error| {
            error.within(format_args!("the piece at {}", self.table.place(part, start)))
        })?;
        Ok(())
    }
}

fn key(slice: &Slice) -> (usize, usize) {
    (slice.part, slice.rows.start)
}
