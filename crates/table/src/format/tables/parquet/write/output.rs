//! The file that the parquet crate writes to, whose footer is mended on the way.
//!
//! The crate says that floats are in IEEE 754's total order, which came to the format only lately,
//! and has no setting for that. Polars 1.38 and DataFusion 50 refuse the whole file for an order that
//! they do not know. The statistics hold in the older order too, in which readers pass over NaN.

use std::io::{self, Write};

use stridewise_core::error::{Result, bail};
use stridewise_store::atomic::AtomicFile;

use crate::format::tables::parquet::ids::column_order;
use crate::format::tables::parquet::thrift::{field_header, kind};

/// What follows the footer's last field: the end of its struct, its length, and the magic.
const ENDING_BYTES: usize = 1 + 4 + 4;

pub(super) struct Output {
    file: AtomicFile,
    /// What has come since [`hold_back`](Self::hold_back).
    held: Option<Vec<u8>>,
}

impl Output {
    pub fn new(file: AtomicFile) -> Self {
        Self { file, held: None }
    }

    /// Keeps all that follows in memory, since the footer is among it.
    pub fn hold_back(&mut self) {
        self.held = Some(Vec::new());
    }

    /// Writes the footer, whose last field lists an order for each of the `leaves`.
    pub fn finish(mut self, leaves: usize) -> Result<AtomicFile> {
        let mut held = self.held.take().unwrap_or_default();
        let end = held.len().saturating_sub(ENDING_BYTES);
        let start = end.saturating_sub(leaves * size_of::<Order>());
        for order in held[start..end].as_chunks_mut().0 {
            let known =
                [column_order::TYPE_ORDER, column_order::IEEE_754_TOTAL_ORDER].map(order_of);
            if !known.contains(order) {
                bail!(
                    Value,
                    "the parquet crate wrote a footer that does not end in its column orders"
                );
            }
            *order = order_of(column_order::TYPE_ORDER);
        }
        self.file.write_all(&held)?;
        Ok(self.file)
    }
}

/// A union whose one field is an empty struct.
type Order = [u8; 3];

fn order_of(id: usize) -> Order {
    [field_header(id, kind::STRUCT), kind::STOP, kind::STOP]
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match &mut self.held {
            Some(held) => held.write(bytes),
            None => self.file.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}
