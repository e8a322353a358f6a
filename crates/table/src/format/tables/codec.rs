//! Decompression to a size that is known, and checked, beforehand.

#[cfg(feature = "parquet")]
mod snappy;

use std::io::{self, Read, Write};

use stridewise_core::error::{Error, Result, bail, error};
use stridewise_core::interrupt::checkpoint;

use super::Compression;

/// How much a streaming decoder is asked for at a time.
const STEP_BYTES: usize = 256 << 10;

/// How a buffer or a page is compressed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(not(feature = "parquet"), allow(dead_code))]
pub(super) enum Codec {
    Zstd,
    Lz4Frame,
    Lz4Block,
    /// Blocks framed as Hadoop does, unless the writer took the name for one of the other two.
    Lz4Hadoop,
    Snappy,
    Gzip,
    Brotli,
}

impl Codec {
    /// Itself among the codecs that can be written, or else the nearest.
    pub fn for_writing(self) -> Compression {
        match self {
            Self::Zstd | Self::Brotli => Compression::Zstd,
            Self::Lz4Frame | Self::Lz4Block | Self::Lz4Hadoop => Compression::Lz4,
            Self::Snappy => Compression::Snappy,
            Self::Gzip => Compression::Gzip,
        }
    }

    /// The most that `stored` bytes of this codec can expand to.
    pub fn most_from(self, stored: usize) -> usize {
        stored.saturating_mul(match self {
            Self::Zstd => 1 << 15,
            Self::Lz4Frame | Self::Lz4Block | Self::Lz4Hadoop => 256,
            Self::Snappy => 22,
            Self::Gzip => 1032,
            // A block holds 16 MiB at most, and its header alone takes over 4 bytes.
            Self::Brotli => 1 << 22,
        })
    }

    /// Refuses a size that no `stored` bytes of this codec can expand to.
    pub fn check_claim(self, stored: usize, claimed: usize) -> Result<()> {
        if claimed > self.most_from(stored) {
            bail!(Format, "{stored} bytes of {self:?} data cannot hold the {claimed} they claim");
        }
        Ok(())
    }

    /// Fills `out`, which `input` must do exactly.
    pub fn decompress(self, input: &[u8], mut out: &mut [u8]) -> Result<()> {
        let len = out.len();
        let written = match self {
            _ if len == 0 => Ok(0),
            Self::Zstd => zstd::bulk::decompress_to_buffer(input, out),
            Self::Lz4Block => lz4_flex::decompress_into(input, out).map_err(io::Error::other),
            Self::Lz4Hadoop => {
                return hadoop_blocks(input, out)
                    .or_else(|_| Self::Lz4Frame.decompress(input, out))
                    .or_else(|_| Self::Lz4Block.decompress(input, out));
            }
            #[cfg(feature = "parquet")]
            Self::Snappy => snappy::decompress(input, out).map_err(io::Error::other),
            _ => return self.stream(input, len, &mut out),
        };
        self.check_written(written.map_err(|cause| self.damaged(cause))?, len)
    }

    /// Writes the `len` bytes that a framed `input` holds, in bounded memory.
    pub fn stream(self, input: &[u8], len: usize, out: &mut dyn Write) -> Result<()> {
        let mut decoder = self.decoder(input)?;
        let mut piece = vec![0; len.clamp(1, STEP_BYTES)];
        let mut written = 0;
        loop {
            checkpoint()?;
            let count = decoder.read(&mut piece).map_err(|cause| self.damaged(cause))?;
            written += count;
            if count == 0 || written > len {
                return self.check_written(written, len);
            }
            out.write_all(&piece[..count])?;
        }
    }

    /// A reader of what a framed `input` holds.
    pub fn decoder(self, input: &[u8]) -> Result<Box<dyn Read + '_>> {
        Ok(match self {
            Self::Zstd => Box::new(zstd::Decoder::with_buffer(input)?),
            Self::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(input)),
            #[cfg(feature = "parquet")]
            Self::Brotli => Box::new(brotli_decompressor::Decompressor::new(input, 32 << 10)),
            _ => Box::new(lz4_flex::frame::FrameDecoder::new(input)),
        })
    }

    fn check_written(self, written: usize, claimed: usize) -> Result<()> {
        if written != claimed {
            bail!(Format, "damaged {self:?} data: it does not hold the {claimed} bytes it claims");
        }
        Ok(())
    }

    fn damaged(self, cause: io::Error) -> Error {
        error!(Format, "damaged {self:?} data: {cause}").caused_by(cause)
    }
}

/// Each block stands after its plain and its stored size, both big-endian.
fn hadoop_blocks(mut input: &[u8], mut out: &mut [u8]) -> Result<()> {
    let not_a_frame = || error!(Format, "not a Hadoop frame");
    while !out.is_empty() {
        let (plain_len, rest) = input.split_first_chunk().ok_or_else(not_a_frame)?;
        let (stored_len, rest) = rest.split_first_chunk().ok_or_else(not_a_frame)?;
        input = rest;
        let stored = input.split_off(..u32::from_be_bytes(*stored_len) as usize);
        let plain = out.split_off_mut(..u32::from_be_bytes(*plain_len) as usize);
        let (stored, plain) = stored.zip(plain).ok_or_else(not_a_frame)?;
        Codec::Lz4Block.decompress(stored, plain)?;
    }
    Ok(())
}
