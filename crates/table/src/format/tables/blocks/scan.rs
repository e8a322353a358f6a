//! Reads the blocks of a table's files in order.

use std::collections::VecDeque;
use std::ops::Range;

use stridewise_core::error::Result;

use super::BlockReader;
use crate::format::tables::Shards;
use crate::format::tables::file::PIECE_BYTES;
use crate::table::Table;

/// So many remote files are being fetched after the current one.
const FILES_AHEAD: usize = 8;
/// A scan for the first few rows should parse little more, so each step is twice the one before.
const FIRST_STEP_BYTES: usize = 256 << 10;

pub(in crate::format::tables) struct BlockScan {
    shards: Shards,
    names: Option<Vec<String>>,
    /// The parts that have yet to be opened, and the blocks that are wanted of each.
    unopened: Range<usize>,
    pub blocks: Range<usize>,
    readers: VecDeque<BlockReader>,
    /// How many rows the current file has given, and the whole table.
    row_in_file: usize,
    row: usize,
    rows: Range<usize>,
    step_bytes: usize,
    batch_bytes: usize,
}

impl BlockScan {
    /// Without `names`, a column that the schema lacks is an error.
    pub fn new(
        shards: Shards,
        rows: Range<usize>,
        names: Option<Vec<String>>,
        batch_bytes: usize,
    ) -> Self {
        Self {
            unopened: 0..shards.parts().len(),
            shards,
            names,
            blocks: 0..usize::MAX,
            readers: VecDeque::new(),
            row_in_file: 0,
            row: 0,
            rows,
            step_bytes: batch_bytes.min(FIRST_STEP_BYTES),
            batch_bytes,
        }
    }

    /// The rows of the next piece that has any.
    pub fn next(&mut self) -> Result<Option<Table>> {
        while self.row < self.rows.end {
            self.open_ahead()?;
            let Some(reader) = self.readers.front_mut() else { break };
            let due = reader.file.blocks_for(self.step_bytes);
            self.step_bytes = self.batch_bytes.min(self.step_bytes.saturating_mul(2));
            let offset = reader.next_offset();
            let Some(batch) = reader.next_batch(due).transpose()? else {
                self.readers.pop_front();
                self.row_in_file = 0;
                continue;
            };
            let table = match self.blocks.start {
                0 => reader.projection.table(vec![batch], self.row_in_file)?,
                _ => reader.projection.piece_table(batch, offset)?,
            };
            let within = |row: usize| row.saturating_sub(self.row).min(table.len());
            let wanted = within(self.rows.start)..within(self.rows.end);
            self.row_in_file += table.len();
            self.row += table.len();
            if !wanted.is_empty() {
                return table.slice(wanted).map(Some);
            }
        }
        Ok(None)
    }

    fn open_ahead(&mut self) -> Result<()> {
        while let Some(part) = self.unopened.clone().next() {
            let is_local = self.shards.files()[part].file.is_local();
            if self.readers.len() > if is_local { 0 } else { FILES_AHEAD } {
                break;
            }
            self.unopened.start += 1;
            let end = self.shards.parts()[part].rows.min(self.blocks.end);
            let file = self.shards.files()[part].contents.uncounted()?;
            let piece = file.blocks_for(self.batch_bytes.min(PIECE_BYTES));
            let blocks = self.blocks.start.min(end)..end;
            let names = self.names.as_deref();
            let mut reader = BlockReader::new(&self.shards, part, blocks, names, piece)?;
            reader.expect(0);
            reader.fetch_ahead();
            self.readers.push_back(reader);
        }
        Ok(())
    }
}
