//! Reads a range of a file's blocks, a piece at a time.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Mutex;

use arrow_array::RecordBatch;
use stridewise_core::error::{Error, Result, bail};
use stridewise_core::threads::{get_num_threads, lock, parallel_map};

use super::{BLOCK_BYTES, Borders, ByteStream, Cutter, Parse, Parsed, UncountedFile, Wanted};
use crate::format::tables::Shards;
use crate::format::tables::file::PIECE_BYTES;
use crate::format::tables::projection::Projection;
use crate::table::Table;

/// So many pieces are parsed in one round for each thread, within a limit for all.
const PIECES_PER_THREAD: usize = 8;
const MOST_PIECES_AT_ONCE: usize = 64;
/// So many stored bytes after those that are due are fetched too, which hides the next request.
const SPARE_BYTES: usize = 2 * PIECE_BYTES;

/// The rows that some stored ones, or some blocks, have given.
#[derive(Debug)]
pub struct Piece {
    /// It may have no row.
    pub table: Table,
    /// How many stored rows or blocks those were.
    pub stored: usize,
    /// The rows that are left out because they alone are broken. Each error names its file and line.
    pub bad: Vec<Error>,
}

impl Piece {
    /// The rows, if none is broken.
    pub fn whole(self) -> Result<Table> {
        self.bad.into_iter().next().map_or(Ok(self.table), Err)
    }
}

/// Gives the rows that begin in a range of blocks. It ends at its first error.
pub struct BlockReader {
    pub(super) projection: Projection,
    pub(super) file: UncountedFile,
    refuses_new_columns: bool,
    borders: Borders,
    stream: ByteStream,
    /// Made for the first piece.
    cutter: Option<Box<dyn Cutter>>,
    /// The stored offset of the first piece that has not been cut.
    offset: usize,
    /// Pieces that have been parsed, with their stored bytes.
    ready: VecDeque<(Range<usize>, Result<Parsed>)>,
}

impl Shards {
    /// Reads these `columns` of the rows that begin in some `blocks` of a part, if the table
    /// [is not counted](Self::is_counted).
    pub fn open_blocks(
        &self,
        part: usize,
        blocks: Range<usize>,
        columns: &[String],
    ) -> Result<BlockReader> {
        let Some(own) = self.parts().get(part).filter(|own| blocks.end <= own.rows) else {
            bail!(Index, "the table has no blocks {blocks:?} in a part {part}");
        };
        BlockReader::new(self, part, blocks, Some(columns), own.piece_rows)
    }
}

impl BlockReader {
    /// Without `columns`, one that the schema lacks is an error.
    pub(super) fn new(
        shards: &Shards,
        part: usize,
        blocks: Range<usize>,
        columns: Option<&[String]>,
        piece_blocks: usize,
    ) -> Result<Self> {
        let file = shards.files()[part].contents.uncounted()?.clone();
        let [start, step, end] = [blocks.start, piece_blocks, blocks.end].map(|n| n * BLOCK_BYTES);
        let borders = Borders { start, step, end };
        Ok(Self {
            projection: shards.projection(part, columns, None)?,
            stream: ByteStream::new(&file.file, borders),
            refuses_new_columns: columns.is_none() && file.is_learnt,
            file,
            borders,
            cutter: None,
            offset: start,
            ready: VecDeque::new(),
        })
    }

    /// Says that all columns are meant, so that one which a learnt schema lacks is an error. Call it
    /// before the first piece.
    pub fn refuse_new_columns(&mut self) {
        self.refuses_new_columns = self.file.is_learnt && self.projection.is_whole();
    }

    /// The stored offset of the next piece.
    pub(super) fn next_offset(&self) -> usize {
        self.ready.front().map_or(self.offset, |(stored, _)| stored.start)
    }

    /// Notes that the next `blocks` will be read without a break.
    pub fn expect(&mut self, blocks: usize) {
        let due = blocks.saturating_mul(BLOCK_BYTES);
        self.stream.expect(self.next_offset().saturating_add(due).saturating_add(SPARE_BYTES));
    }

    /// Starts to fetch what is due, and does not wait.
    pub fn fetch_ahead(&mut self) {
        // Elsewhere it is for the format to say where reading begins. A failure comes again in its turn.
        if self.cutter.is_some() || self.borders.start == 0 || self.file.file.is_compressed {
            _ = self.stream.stored.fetch_ahead();
        }
    }

    /// The next piece. Those among the next `blocks_due` are parsed with it, on all cores.
    pub fn next_piece(&mut self, blocks_due: usize) -> Option<Result<Piece>> {
        let (stored, parsed) = self.next_parsed(blocks_due)?;
        Some(parsed.and_then(|Parsed { batch, bad }| {
            let table = self.projection.piece_table(batch, stored.start)?;
            Ok(Piece { table, stored: stored.len() / BLOCK_BYTES, bad })
        }))
    }

    /// The rows of the next piece, none of which may be broken.
    pub(super) fn next_batch(&mut self, blocks_due: usize) -> Option<Result<RecordBatch>> {
        let (_, parsed) = self.next_parsed(blocks_due)?;
        Some(parsed.and_then(|Parsed { batch, bad }| bad.into_iter().next().map_or(Ok(batch), Err)))
    }

    fn next_parsed(&mut self, blocks_due: usize) -> Option<(Range<usize>, Result<Parsed>)> {
        if self.ready.is_empty()
            && self.offset < self.borders.end
            && let Err(failure) = self.parse_round(blocks_due)
        {
            self.ready.push_back((self.offset..self.offset, Err(failure)));
        }
        let (stored, parsed) = self.ready.pop_front()?;
        if parsed.is_err() {
            self.ready.clear();
            self.offset = self.borders.end;
        }
        let blame = |failure| self.projection.blame(failure);
        let parsed = parsed.map_err(blame).map(|Parsed { batch, bad }| Parsed {
            batch,
            bad: bad.into_iter().map(blame).collect(),
        });
        Some((stored, parsed))
    }

    /// Each task cuts whichever piece is next, and parses it while another task cuts.
    fn parse_round(&mut self, blocks_due: usize) -> Result<()> {
        self.expect(blocks_due);
        let borders = self.borders;
        let due_end = self.offset.saturating_add(blocks_due.max(1).saturating_mul(BLOCK_BYTES));
        let starts = std::iter::successors(Some(self.offset), |&at| Some(borders.after(at)));
        let most = (PIECES_PER_THREAD * get_num_threads()).min(MOST_PIECES_AT_ONCE);
        let starts = starts.take_while(|&start| start < due_end.min(borders.end)).take(most);
        let pieces: Vec<_> = starts.map(|start| start..borders.after(start)).collect();
        let end = pieces.last().expect("a block is due").end;

        let mut cutter = self.cutter.take().map_or_else(|| self.enter(), Ok)?;
        self.stream.stored.arrive(end + 1)?;
        let uncut = Mutex::new((pieces.iter(), &mut cutter, &mut self.stream));
        let cut = || -> Option<(Range<usize>, Result<Parse>)> {
            let (pieces, cutter, stream) = &mut *lock(&uncut);
            let piece = pieces.next()?;
            stream.begin_piece();
            let parse = cutter.cut(stream, piece.end).inspect_err(|_| *pieces = [].iter());
            Some((piece.clone(), parse))
        };
        let parse = |_| Ok(cut().map(|(piece, parse)| (piece, parse.and_then(|parse| parse()))));
        let mut parsed: Vec<_> = parallel_map(&pieces, parse)?.into_iter().flatten().collect();
        parsed.sort_by_key(|(piece, _)| piece.start);
        self.ready.extend(parsed);
        self.cutter = Some(cutter);
        self.offset = end;
        Ok(())
    }

    fn enter(&mut self) -> Result<Box<dyn Cutter>> {
        let schema = self.projection.stored_schema().clone();
        let wanted = Wanted { schema, refuses_new_columns: self.refuses_new_columns };
        let mut cutter = (self.file.format.cutter)(self.file.file.clone(), wanted);
        cutter.skip(&mut self.stream, self.borders.start)?;
        Ok(cutter)
    }
}
