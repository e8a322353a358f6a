//! Reads all of a lazy table in order: to keep it, to write it, or to learn its columns.

use std::collections::VecDeque;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use stridewise_core::error::Result;
use stridewise_core::interrupt::checkpoint;
use stridewise_core::threads::{get_num_threads, map_on_threads};
use stridewise_store::in_flight::{InFlight, Limit};
use stridewise_table::format::tables::{Demand, TableWriter, WriteOptions};
use stridewise_table::table::Table;

use super::{LazyTable, Piece, Scan, ScanReader};

/// How many pieces are tried for one that keeps a row, before an empty result has to do.
const MOST_PIECES_TRIED: usize = 64;
/// Pieces are joined until they have this many bytes or are this many, so that what a filter leaves
/// of each does not become a record batch of its own.
const JOINED_BYTES: usize = 8 << 20;
const MOST_JOINED_PIECES: usize = 1024;
/// `collect` divides the parts into so many ranges. Fewer would leave threads idle at the end.
const FEWEST_RANGES: usize = 4;
const MOST_RANGES: usize = 32;

impl LazyTable {
    /// Reads all its rows.
    pub fn collect(&self) -> Result<Table> {
        // A reader decodes a column of text on one thread, so several ranges of parts are read at once.
        // From a store, one range is quicker, since it fetches ahead across all its parts.
        let scan = Arc::new(self.settled()?.scan(None));
        let count = scan.table.parts().len();
        let is_divided = count >= FEWEST_RANGES && self.files().iter().all(|file| file.is_local());
        let each = if is_divided { count.div_ceil(MOST_RANGES) } else { count.max(1) };
        let threads = get_num_threads().min(count.div_ceil(each)).max(1);
        let ranges = map_on_threads(threads, (0..count).step_by(each), |start| {
            let mut pieces = InOrder::new(scan.clone(), start..count.min(start + each));
            pieces.threads /= threads;
            std::iter::from_fn(|| next_joined(&mut pieces).transpose()).collect::<Result<Vec<_>>>()
        })?;
        match &ranges.concat()[..] {
            [] => self.schema(),
            tables => Table::concat(tables),
        }
    }

    /// Writes all its rows as [`write_table`](crate::write_table) does, but holds only a few pieces.
    pub fn write(&self, path: impl AsRef<Path>, options: &WriteOptions) -> Result<()> {
        let mut writer = TableWriter::create(path, options)?.quiet_if_dropped();
        let mut has_rows = false;
        for table in self.tables()? {
            writer.write(&table?)?;
            has_rows = true;
        }
        if !has_rows {
            writer.write(&self.schema()?)?;
        }
        writer.finish()
    }

    /// Its rows in order, as tables of a few megabytes. A broken line is an error.
    #[doc(hidden)]
    pub fn tables(&self) -> Result<impl Iterator<Item = Result<Table>> + Send + use<>> {
        let mut pieces = self.settled()?.scan(None).in_order();
        Ok(std::iter::from_fn(move || next_joined(&mut pieces).transpose()))
    }

    /// The columns of the first result that has rows, without any row.
    pub(super) fn find_schema(&self) -> Result<Table> {
        let mut scan = self.settled()?.scan(None);
        scan.wants_every_column = false;
        let pieces = InOrder { threads: 1, ..scan.in_order() };
        for piece in pieces.take(MOST_PIECES_TRIED) {
            let table = piece?.table;
            if !table.is_empty() {
                return table.slice(..0)?.compact();
            }
        }
        let mut operations = self.operations.iter();
        let empty = operations.try_fold(self.stored.clone(), |t, one| one.apply_to_schema(t))?;
        empty.slice(..0)?.compact()
    }
}

impl Scan {
    /// Every piece.
    pub fn in_order(self) -> InOrder {
        let parts = 0..self.table.parts().len();
        InOrder::new(self.into(), parts)
    }
}

fn next_joined(pieces: &mut InOrder) -> Result<Option<Table>> {
    let mut tables = Vec::new();
    let mut bytes = 0;
    while bytes < JOINED_BYTES
        && tables.len() < MOST_JOINED_PIECES
        && let Some(Piece { table, bad_rows, .. }) = pieces.next().transpose()?
    {
        bad_rows.into_iter().next().map_or(Ok(()), Err)?;
        if !table.is_empty() {
            bytes += table.approximate_bytes()?;
            tables.push(table);
        }
    }
    match tables.len() {
        0 => Ok(None),
        MOST_JOINED_PIECES => Table::concat(&tables)?.compact().map(Some),
        _ => Table::concat(&tables).map(Some),
    }
}

/// It works no further ahead than it has come, since its user may want only the first rows. After an
/// error it can only be dropped.
pub(crate) struct InOrder {
    scan: Arc<Scan>,
    /// Those that are yet to be opened.
    parts: Range<usize>,
    ahead: InFlight<ScanReader>,
    reader: Option<ScanReader>,
    ready: VecDeque<Result<Piece>>,
    /// The count of pieces so far.
    given: usize,
    threads: usize,
}

impl InOrder {
    fn new(scan: Arc<Scan>, parts: Range<usize>) -> Self {
        Self {
            scan,
            parts,
            ahead: InFlight::default(),
            reader: None,
            ready: VecDeque::new(),
            given: 0,
            threads: get_num_threads(),
        }
    }

    fn read(&mut self) -> Result<Option<Piece>> {
        loop {
            checkpoint()?;
            if let Some(reader) = self.reader.as_mut().filter(|reader| !reader.has_ended()) {
                match reader.read(usize::MAX)? {
                    Some(piece) => return Ok(Some(piece)),
                    None => continue,
                }
            }
            let limit = Limit { reads: Limit::DEFAULT.reads.min(self.given + 1), ..Limit::DEFAULT };
            self.ahead.fill(limit, || {
                let number = self.parts.next()?;
                let part = self.scan.table.parts().get(number)?;
                // However long a part is, its reader holds only a piece or two.
                let bytes = part.bytes as usize / part.rows.div_ceil(part.piece_rows).max(1);
                Some(self.scan.open(number, 0..part.rows, Demand::all(part)).map(|r| (r, bytes)))
            })?;
            self.reader = self.ahead.pop();
            if self.reader.is_none() {
                return Ok(None);
            }
        }
    }

    /// Reads a few pieces in turn, and takes them through the operations side by side.
    fn make_ready(&mut self) -> Result<()> {
        let count = if self.threads > 1 { (2 * self.threads).min(self.given + 1) } else { 1 };
        let mut pieces = Vec::new();
        while pieces.len() < count
            && pieces.last().is_none_or(Result::is_ok)
            && let Some(piece) = self.read().transpose()
        {
            pieces.push(piece);
        }
        let scan = &self.scan;
        let threads = if scan.table.operations.is_empty() { 1 } else { self.threads.min(count) };
        let finish = |piece: Result<Piece>| Ok(piece.and_then(|piece| scan.finish(piece)));
        self.ready = map_on_threads(threads, pieces, finish)?.into();
        Ok(())
    }
}

impl Iterator for InOrder {
    type Item = Result<Piece>;

    fn next(&mut self) -> Option<Result<Piece>> {
        if self.ready.is_empty()
            && let Err(error) = self.make_ready()
        {
            return Some(Err(error));
        }
        self.given += 1;
        self.ready.pop_front()
    }
}
