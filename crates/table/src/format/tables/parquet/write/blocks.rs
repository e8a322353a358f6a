//! A chunk's bytes in the form that the parquet crate copies them from.

use std::collections::VecDeque;
use std::io::{self, Read};

use arrow_buffer::Buffer;
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::{ParquetError, Result as ParquetResult};
use parquet::file::reader::{ChunkReader, Length};

/// A complete chunk. Offsets count from its start, and the crate moves them to where it lands.
pub(super) struct ClosedChunk {
    pub blocks: Blocks,
    pub summary: ColumnCloseResult,
}

/// Bytes that lie in several places. No block is empty.
#[derive(Clone)]
pub(super) struct Blocks(VecDeque<Buffer>);

impl Blocks {
    pub fn new(blocks: impl Iterator<Item = Buffer>) -> Self {
        Self(blocks.filter(|block| !block.is_empty()).collect())
    }
}

impl Read for Blocks {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let Some(block) = self.0.front_mut() else { return Ok(0) };
        let count = block.as_slice().read(out)?;
        block.advance(count);
        self.0.pop_front_if(|block| block.is_empty());
        Ok(count)
    }
}

impl Length for Blocks {
    fn len(&self) -> u64 {
        self.0.iter().map(|block| block.len() as u64).sum()
    }
}

impl ChunkReader for Blocks {
    type T = Self;

    fn get_read(&self, start: u64) -> ParquetResult<Self> {
        let mut rest = self.clone();
        io::copy(&mut rest.by_ref().take(start), &mut io::sink())?;
        Ok(rest)
    }

    fn get_bytes(&self, start: u64, len: usize) -> ParquetResult<bytes::Bytes> {
        let mut bytes = vec![0; len];
        self.get_read(start)?.read_exact(&mut bytes).map_err(ParquetError::from)?;
        Ok(bytes.into())
    }
}
