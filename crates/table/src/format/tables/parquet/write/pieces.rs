//! A chunk's bytes in the form that the parquet crate copies them from.

use std::collections::VecDeque;
use std::io::{self, Read};

use arrow_buffer::Buffer;
use parquet::errors::{ParquetError, Result as ParquetResult};
use parquet::file::reader::{ChunkReader, Length};

/// Bytes that lie in several places. No piece is empty.
#[derive(Clone)]
pub(super) struct Pieces(VecDeque<Buffer>);

impl Pieces {
    pub fn new(pieces: impl Iterator<Item = Buffer>) -> Self {
        Self(pieces.filter(|piece| !piece.is_empty()).collect())
    }
}

impl Read for Pieces {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let Some(piece) = self.0.front_mut() else { return Ok(0) };
        let count = piece.as_slice().read(out)?;
        piece.advance(count);
        self.0.pop_front_if(|piece| piece.is_empty());
        Ok(count)
    }
}

impl Length for Pieces {
    fn len(&self) -> u64 {
        self.0.iter().map(|piece| piece.len() as u64).sum()
    }
}

impl ChunkReader for Pieces {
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
