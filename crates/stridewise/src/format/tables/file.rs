//! What the readers and the writers of each format have in common.

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;

use crate::Result;
use crate::store::AtomicFile;

/// An open table file, to be either read or scanned, once. `columns` are ascending indices.
pub(super) trait TableFile: Send + Sync {
    fn schema(&self) -> &SchemaRef;

    /// How many rows it claims, before any is read.
    fn rows(&self) -> usize;

    fn read(&mut self, columns: &[usize]) -> Result<Vec<RecordBatch>>;

    /// The next rows: at least one, and about `nbytes` of them at most.
    fn next(&mut self, columns: &[usize], nbytes: usize) -> Result<Option<RecordBatch>>;
}

/// A table file in the making. After an error it can only be dropped.
pub(super) trait TableSink: Send {
    fn write(&mut self, batch: RecordBatch) -> Result<()>;

    /// Lets go of the memory of the batches written, which their owners may then change.
    fn detach(&mut self) -> Result<()> {
        Ok(())
    }

    fn finish(self: Box<Self>) -> Result<AtomicFile>;
}
