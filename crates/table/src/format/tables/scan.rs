//! Reads a table front to back, in bounded memory.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use stridewise_core::error::{Error, Result, bail};
use stridewise_store::in_flight::{InFlight, Limit};

use super::blocks::BlockScan;
use super::file::BatchReader;
use super::listing::Listing;
use super::measure::{batch_bytes, share};
use super::projection::Projection;
use super::read_ahead::ReadAhead;
use super::shards::Shards;
use crate::table::Table;

const LEAST_AHEAD_BYTES: usize = 8 << 20;
/// A scan for a few rows at a time still decodes this much, since each step has its cost.
const LEAST_STEP_BYTES: usize = 1 << 20;

/// How large the tables of a scan are.
#[derive(Clone, Copy, Debug)]
pub(super) struct ScanSizes {
    pub batch_bytes: usize,
    pub batch_rows: Option<usize>,
}

impl Default for ScanSizes {
    fn default() -> Self {
        Self { batch_bytes: 32 << 20, batch_rows: None }
    }
}

/// The tables of [`scan_table`](super::scan_table). It ends at its first error.
pub struct TableScan {
    shards: Shards,
    names: Option<Vec<String>>,
    schema: Table,
    sizes: ScanSizes,
    /// It gives all the rows, if they are not counted.
    blocks: Option<BlockScan>,
    /// The table's rows whose parts have yet to be opened.
    unopened: Range<usize>,
    /// The part that is being decoded, and those after it that are being fetched.
    current: Option<OpenPart>,
    next: InFlight<OpenPart>,
    /// The file of the part that was opened last.
    latest: Option<(usize, Arc<Projection>)>,
    /// What comes after the rows of the parts.
    fault: Option<Error>,
    /// Rows decoded but not yet yielded.
    held: Vec<Table>,
    has_yielded: bool,
}

struct OpenPart {
    file: usize,
    projection: Arc<Projection>,
    reader: Box<dyn BatchReader>,
    /// The file's rows that it has yet to give.
    rows: Range<usize>,
    row_bytes: usize,
}

impl TableScan {
    /// The columns `names`, or else those that the shards were opened for, of some `rows`.
    pub(super) fn new(
        shards: Shards,
        mut rows: Range<usize>,
        names: Option<&[String]>,
        sizes: ScanSizes,
    ) -> Result<Self> {
        let own_names = names.or(shards.names()).map(<[_]>::to_vec);
        let mut blocks = None;
        if !shards.is_counted() {
            blocks =
                Some(BlockScan::new(shards.clone(), rows, own_names.clone(), sizes.batch_bytes));
            rows = 0..0;
        }
        if rows.start > rows.end || rows.end > shards.rows() {
            bail!(Index, "rows {rows:?} are outside a table of {}", shards.rows());
        }
        let schema = match names {
            Some(names) => shards.schema().select(names)?,
            None => shards.schema().clone(),
        };
        Ok(Self {
            names: own_names,
            shards,
            schema,
            sizes,
            blocks,
            unopened: rows,
            current: None,
            next: InFlight::default(),
            latest: None,
            fault: None,
            held: Vec::new(),
            has_yielded: false,
        })
    }

    /// If the rows are not counted, it gives only those that begin in these `blocks` of each file.
    pub(super) fn within_blocks(mut self, blocks: Range<usize>) -> Self {
        if let Some(scan) = &mut self.blocks {
            scan.blocks = blocks;
        }
        self
    }

    /// All the rows of the listed files. The error of one that cannot be opened comes in its turn.
    pub(super) fn of_listing(
        listing: Listing,
        names: Option<&[String]>,
        sizes: ScanSizes,
    ) -> Result<Self> {
        let (shards, fault) = Shards::up_to_a_fault(listing, names)?;
        let rows = 0..if shards.is_counted() { shards.rows() } else { usize::MAX };
        let mut scan = Self { fault, ..Self::new(shards, rows, None, sizes)? };
        // From here on a local file is mapped, so it may be replaced or removed.
        scan.open_ahead();
        Ok(scan)
    }

    /// The columns and the metadata, without any row.
    #[doc(hidden)]
    pub fn schema(&self) -> Table {
        self.schema.clone()
    }

    /// The stored bytes to have fetched or on their way.
    fn bytes_ahead(&self) -> usize {
        self.sizes.batch_bytes.max(LEAST_AHEAD_BYTES)
    }

    /// Opens the next part if none is open, and then as many as may be fetched ahead of a remote one.
    fn open_ahead(&mut self) {
        let mut next = std::mem::take(&mut self.next);
        if let Err(failure) = self.open_into(&mut next) {
            (self.fault, self.unopened) = (Some(failure), 0..0);
        }
        self.next = next;
    }

    fn open_into(&mut self, next: &mut InFlight<OpenPart>) -> Result<()> {
        if self.current.is_none() {
            self.current = next.pop();
        }
        if self.current.is_none() && !self.unopened.is_empty() {
            self.current = Some(self.open_next_part()?.0);
        }
        next.fill(Limit { bytes: self.bytes_ahead(), ..Limit::DEFAULT }, || {
            let is_local = self.latest.as_ref().is_some_and(|(_, latest)| latest.is_local());
            (!is_local && !self.unopened.is_empty()).then(|| self.open_next_part())
        })
    }

    /// The part, and about how many bytes it has asked for.
    fn open_next_part(&mut self) -> Result<(OpenPart, usize)> {
        let (first, positions) = (self.unopened.start, self.shards.positions());
        // Of the parts that begin at one row, all but the last are empty.
        let number = positions.partition_point(|position| position.row_in_table <= first) - 1;
        let (position, part) = (positions[number], self.shards.parts()[number]);
        let rows =
            first - position.row_in_table..part.rows.min(self.unopened.end - position.row_in_table);
        self.unopened.start += rows.len();

        let projection = match self.latest.take() {
            Some((file, projection)) if file == position.file => projection,
            _ => Arc::new(self.shards.projection(
                position.file,
                self.names.as_deref(),
                Some(&self.schema),
            )?),
        };
        self.latest = Some((position.file, projection.clone()));
        let (cost, ahead) = (projection.cost(position.part_in_file)?, self.bytes_ahead());
        let read_ahead = ReadAhead::Scan(ahead);
        let open = OpenPart {
            file: position.file,
            reader: projection.open(position.part_in_file, rows.clone(), read_ahead, false)?,
            projection,
            row_bytes: cost.fetched.max(cost.allocated) / part.rows,
            rows: position.row_in_file + rows.start..position.row_in_file + rows.end,
        };
        Ok((open, share(cost.fetched, rows.len(), part.rows).min(ahead)))
    }

    /// The next rows of one file, from as many of its parts as it takes to fill half a step.
    fn decode_step(&mut self) -> Result<Option<Table>> {
        if let Some(blocks) = &mut self.blocks {
            return blocks.next();
        }
        self.open_ahead();
        let Some(first) = &self.current else { return self.fault.take().map_or(Ok(None), Err) };
        let (file, projection, first_row) =
            (first.file, first.projection.clone(), first.rows.start);
        let enough =
            self.sizes.batch_rows.map_or(usize::MAX, |rows| rows.saturating_mul(first.row_bytes));
        let step_bytes = self.sizes.batch_bytes.min(enough.max(LEAST_STEP_BYTES));

        let (mut batches, mut nbytes) = (Vec::new(), 0);
        while nbytes <= step_bytes / 2
            && let Some(part) = self.current.as_mut().filter(|part| part.file == file)
        {
            let batch = part.reader.next(usize::MAX, step_bytes - nbytes);
            let batch = batch.map_err(|failure| projection.blame(failure))?;
            part.rows.start += batch.as_ref().map_or(part.rows.len(), |batch| batch.num_rows());
            if part.rows.is_empty() {
                self.current = None;
                self.open_ahead();
            }
            nbytes += batch.as_ref().map_or(0, |batch| batch_bytes(batch, batch.num_rows()));
            batches.extend(batch);
        }
        projection.table(batches, first_row).map(Some)
    }

    fn advance(&mut self) -> Result<Option<Table>> {
        let wanted = self.sizes.batch_rows;
        let mut rows: usize = self.held.iter().map(Table::len).sum();
        while rows < wanted.unwrap_or(1)
            && let Some(table) = self.decode_step()?
        {
            rows += table.len();
            self.held.push(table);
        }
        let is_first = !std::mem::replace(&mut self.has_yielded, true);
        let Some(last) = self.held.pop() else { return Ok(is_first.then(|| self.schema())) };
        let excess = rows.saturating_sub(wanted.unwrap_or(rows));
        let end = last.len() - excess;
        self.held.push(last.slice(..end)?);
        let table = Table::concat(&std::mem::take(&mut self.held))?;
        if excess > 0 {
            self.held.push(last.slice(end..)?);
        }
        Ok(Some(table))
    }

    fn end(&mut self) {
        self.blocks = None;
        self.unopened = 0..0;
        self.current = None;
        self.next = InFlight::default();
        self.held.clear();
        self.fault = None;
        self.has_yielded = true;
    }
}

impl Iterator for TableScan {
    type Item = Result<Table>;

    fn next(&mut self) -> Option<Result<Table>> {
        self.advance().inspect_err(|_| self.end()).transpose()
    }
}

impl fmt::Debug for TableScan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TableScan").field("shards", &self.shards).finish_non_exhaustive()
    }
}
