//! Reads the slices of a window side by side, with their fetches overlapped.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Mutex, PoisonError};
use std::thread::Builder;

use stridewise_core::internal::{ErrorMethods, checkpoint, lock};
use stridewise_core::{Error, Result, bail, get_num_threads};

use crate::loader::task::{StopSignal, THREAD_NAME};
use crate::order::{Slice, Window, portion};
use crate::source::Pieces;
use crate::{LazyTable, Table};

/// An object store is fast only in parallel, so this many slices are fetched ahead of their turn.
const SLICES_AHEAD: usize = 64;
/// Of the next window, only slices of this many bytes together are.
const NEXT_WINDOW_BYTES: usize = 32 << 20;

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
    /// No slice from this one on is begun.
    end: usize,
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
        let end = window.slices.len();
        let upcoming = window.slices.iter().chain(self.early_slices(next)).collect();
        let work = Mutex::new(Work { readers, upcoming, opened: 0, results: Vec::new(), end });
        std::thread::scope(|scope| {
            if let Some(signal) = signal {
                for _ in 1..get_num_threads().min(end) {
                    // A thread that cannot be had leaves more for the others.
                    let thread = Builder::new().name(THREAD_NAME.into());
                    _ = thread.spawn_scoped(scope, || signal.run(|| self.serve(&work)));
                }
            }
            self.serve(&work);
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
            let part = &self.table.parts()[slice.part];
            bytes += portion(part.bytes as usize, slice.run.len(), part.rows);
            early.push(slice);
        }
        early
    }

    fn serve(&self, shared: &Mutex<Work<'_>>) {
        let mut work = lock(shared);
        while work.results.len() < work.end {
            let number = work.results.len();
            work.results.push((Vec::new(), None));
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
            let slice = work.upcoming[number];
            let reader = work.readers.remove(&key(slice));
            drop(work);

            let mut stretches = Vec::new();
            let reader = reader.map_or_else(|| self.open(slice), Ok).and_then(|mut reader| {
                self.read(&mut reader, slice, &mut stretches)?;
                Ok((slice.rows.end < slice.run.end).then_some(reader))
            });

            work = lock(shared);
            work.results[number].0 = stretches;
            match reader {
                Ok(Some(reader)) => _ = work.readers.insert((slice.part, slice.rows.end), reader),
                Ok(None) => {}
                Err(error) => (work.results[number].1, work.end) = (Some(error), 0),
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

    fn read(&self, reader: &mut Reader, slice: &Slice, stretches: &mut Stretches) -> Result<()> {
        let (part, mut row) = (slice.part, slice.rows.start);
        while row < slice.rows.end {
            while reader.stored.end <= row {
                self.next_piece(reader, part)?;
            }
            let (stored, end) = (&reader.stored, reader.stored.end.min(slice.rows.end));
            // A stretch of a piece stands for the same portion of what a function made of it.
            let given = |row: usize| portion(reader.piece.len(), row - stored.start, stored.len());
            if given(row) < given(end) {
                let (stored_row, first_made) = match self.table.is_mapped() {
                    true => (stored.start, Some(given(row))),
                    false => (row, None),
                };
                let origin = Origin { first_held: 0, part, stored_row, first_made };
                stretches.push((reader.piece.slice(given(row)..given(end))?, origin));
            }
            row = end;
        }
        Ok(())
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
