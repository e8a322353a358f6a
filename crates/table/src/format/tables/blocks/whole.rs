//! Reads all the rows of a table's files.

use stridewise_core::error::Result;
use stridewise_core::threads::{get_num_threads, map_on_threads};

use super::BlockReader;
use crate::format::tables::Shards;
use crate::format::tables::file::PIECE_BYTES;
use crate::table::Table;

/// With this many tasks for each thread, the longest leaves the others idle only briefly.
const TASKS_PER_THREAD: usize = 4;
const LEAST_PIECE_BYTES: usize = 128 << 10;
/// A store is fast only in parallel.
const REMOTE_FILES_AT_ONCE: usize = 16;

impl Shards {
    /// [`Shards::read`] of a table that is not counted.
    pub(in crate::format::tables) fn read_blocks(&self) -> Result<Table> {
        let tables = self.for_each_file(self.names(), |reader| {
            let batches = std::iter::from_fn(|| reader.next_batch(usize::MAX));
            let batches = batches.collect::<Result<_>>()?;
            reader.projection.table(batches, 0)
        })?;
        Table::concat(&tables)
    }

    /// The rows of each file. If they are not counted, this goes through all of them.
    pub fn count_rows(&self) -> Result<Vec<usize>> {
        if self.is_counted() {
            return Ok(self.files().iter().map(|shard| shard.rows).collect());
        }
        self.for_each_file(Some(&[]), |reader| {
            std::iter::from_fn(|| reader.next_batch(usize::MAX))
                .map(|batch| Ok(batch?.num_rows()))
                .sum()
        })
    }

    /// What `read` makes of a reader of each file, for the columns `names` or else for all.
    fn for_each_file<T: Send>(
        &self,
        names: Option<&[String]>,
        read: impl Fn(&mut BlockReader) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let threads = get_num_threads();
        let files = self.files();
        let at_once = match files.len() {
            _ if !files[0].file.is_local() => threads.max(REMOTE_FILES_AT_ONCE),
            count if self.is_sequential(0) || count >= TASKS_PER_THREAD * threads => threads,
            _ => 1,
        };
        let all_bytes: u64 = self.parts().iter().map(|part| part.bytes).sum();
        let piece_bytes = all_bytes as usize / (TASKS_PER_THREAD * threads);
        let piece_bytes = piece_bytes.clamp(LEAST_PIECE_BYTES, PIECE_BYTES);
        map_on_threads(at_once, 0..files.len(), |part| {
            let piece = self.files()[part].contents.uncounted()?.blocks_for(piece_bytes);
            read(&mut BlockReader::new(self, part, 0..files[part].rows, names, piece)?)
        })
    }
}
