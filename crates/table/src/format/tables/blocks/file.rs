//! One file whose rows are not counted.

use std::sync::Arc;

use arrow_schema::SchemaRef;
use stridewise_core::error::{Result, bail};
use stridewise_store::file::StoredFile;

use super::marks::Marks;
use super::{Access, BLOCK_BYTES, Borders, ByteStream, RowFormat, Wanted};
use crate::format::tables::file::{
    BatchReader, ColumnSize, Cost, PIECE_BYTES, Part, Request, Selection, TableFile,
};
use crate::format::tables::measure::{batch_bytes, share};

/// About the contents that tell what a file's columns decode to.
const SAMPLED_BYTES: usize = 512 << 10;

/// A file, and what its readers share.
pub(in crate::format::tables) struct BlockFile {
    pub file: StoredFile,
    pub marks: Marks,
    pub is_compressed: bool,
}

impl BlockFile {
    pub(super) fn new(file: StoredFile, is_compressed: bool) -> Self {
        Self { file, marks: Marks::default(), is_compressed }
    }
}

/// A file as one of a table's.
#[derive(Clone)]
pub(in crate::format::tables) struct UncountedFile {
    pub(super) file: Arc<BlockFile>,
    pub(super) format: Arc<RowFormat>,
    /// About how many bytes a stored one yields.
    pub(super) inflation: usize,
    pub(super) digest: u128,
    /// Whether the schema is from a sample, and not from the user.
    pub(super) is_learnt: bool,
}

impl UncountedFile {
    pub fn access(&self) -> Access {
        if self.file.is_compressed { Access::Sequential } else { self.format.access }
    }

    /// Where a user would find a `row` of the piece that begins at `block`.
    pub fn place(&self, block: usize, row: usize) -> String {
        let BlockFile { file, marks, .. } = &*self.file;
        format!("{file}: {}", marks.place(file, block * BLOCK_BYTES, row))
    }

    /// The blocks that yield about `nbytes`, and at least one.
    pub(super) fn blocks_for(&self, nbytes: usize) -> usize {
        (nbytes / self.inflation / BLOCK_BYTES).max(1)
    }

    fn inflated_bytes(&self) -> usize {
        self.file.file.size().saturating_mul(self.inflation)
    }
}

impl TableFile for UncountedFile {
    fn schema(&self) -> &SchemaRef {
        &self.format.schema
    }

    fn parts(&self) -> Vec<Part> {
        vec![Part {
            rows: self.file.file.size().div_ceil(BLOCK_BYTES),
            bytes: self.inflated_bytes() as u64,
            piece_rows: self.blocks_for(PIECE_BYTES),
            is_seekable: self.access() == Access::Seek,
        }]
    }

    fn digest(&self) -> u128 {
        self.digest
    }

    fn cost(&self, _part: usize, _columns: &[usize]) -> Result<Cost> {
        let fetched = self.file.file.size();
        Ok(Cost { fetched, allocated: self.inflated_bytes(), held: fetched.min(PIECE_BYTES) })
    }

    fn sizes(&self, _part: usize, columns: &[usize]) -> Result<Vec<ColumnSize>> {
        let bytes = self.inflated_bytes() / self.schema().fields().len().max(1);
        Ok(vec![ColumnSize { bytes, is_guess: true }; columns.len()])
    }

    fn sampled_size(self: Arc<Self>, _part: usize, selection: Arc<Selection>) -> Result<usize> {
        // A file of its own, whose marks are not mistaken for those of the table's pieces.
        let file = Arc::new(BlockFile::new(self.file.file.clone(), self.file.is_compressed));
        let size = file.file.size();
        let end = size.min(self.blocks_for(SAMPLED_BYTES) * BLOCK_BYTES);
        let mut stream = ByteStream::new(&file, Borders { start: 0, step: PIECE_BYTES, end });
        let wanted = Wanted { schema: selection.schema.clone(), refuses_new_columns: false };
        let mut cutter = (self.format.cutter)(file, wanted);
        cutter.skip(&mut stream, 0)?;
        stream.begin_piece();
        let batch = cutter.cut(&mut stream, end)?()?.batch;
        // The last row may reach far beyond the sample, and zstd yields nothing before a block ends.
        let read = end.max(stream.position() / self.inflation);
        Ok(match batch.num_rows() {
            0 => self.inflated_bytes(),
            rows => share(batch_bytes(&batch, rows), size, read),
        })
    }

    fn open(self: Arc<Self>, _request: Request) -> Result<Box<dyn BatchReader>> {
        bail!(Type, "its rows are not counted, so they cannot be read by their numbers")
    }

    fn uncounted(&self) -> Result<&UncountedFile> {
        Ok(self)
    }
}
