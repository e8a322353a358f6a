//! Decompression to a size that is known, and checked, beforehand.

use std::io::{self, Read, Write};

use crate::{Result, bail, error};

/// How a buffer or a page is compressed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(not(feature = "parquet"), allow(dead_code))]
pub(super) enum Codec {
    Zstd,
    Lz4Frame,
    Lz4Block,
    /// Blocks framed as Hadoop does, unless the writer took the name for one of the other two.
    Lz4Hadoop,
    #[cfg(feature = "parquet")]
    Snappy,
    #[cfg(feature = "parquet")]
    Gzip,
}

impl Codec {
    /// Refuses a size that no `stored` bytes of this codec can expand to.
    pub fn check_claim(self, stored: usize, claimed: usize) -> Result<()> {
        let best_ratio = match self {
            Self::Zstd => 1 << 15,
            Self::Lz4Frame | Self::Lz4Block | Self::Lz4Hadoop => 256,
            #[cfg(feature = "parquet")]
            Self::Snappy => 22,
            #[cfg(feature = "parquet")]
            Self::Gzip => 1032,
        };
        if claimed > stored.saturating_mul(best_ratio) {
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
            Self::Snappy => snap::raw::Decoder::new().decompress(input, out).map_err(Into::into),
            _ => return self.stream(input, len, &mut out),
        };
        self.check_written(written.map_err(|cause| self.damaged(cause))?, len)
    }

    /// Writes the `len` bytes that a framed `input` holds, in bounded memory.
    pub fn stream(self, input: &[u8], len: usize, out: &mut dyn Write) -> Result<()> {
        let mut decoder: Box<dyn Read> = match self {
            Self::Zstd => Box::new(zstd::Decoder::with_buffer(input)?),
            #[cfg(feature = "parquet")]
            Self::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(input)),
            _ => Box::new(lz4_flex::frame::FrameDecoder::new(input)),
        };
        let mut piece = vec![0; len.clamp(1, 256 << 10)];
        let mut written = 0;
        loop {
            crate::internal::checkpoint()?;
            let count = decoder.read(&mut piece).map_err(|cause| self.damaged(cause))?;
            written += count;
            if count == 0 || written > len {
                return self.check_written(written, len);
            }
            out.write_all(&piece[..count])?;
        }
    }

    fn check_written(self, written: usize, claimed: usize) -> Result<()> {
        if written != claimed {
            return Err(self.damaged(format!("it does not hold the {claimed} bytes it claims")));
        }
        Ok(())
    }

    fn damaged(self, cause: impl std::fmt::Display) -> crate::Error {
        error!(Format, "damaged {self:?} data: {cause}")
    }
}

fn hadoop_blocks(mut input: &[u8], mut out: &mut [u8]) -> Result<()> {
    while !out.is_empty() {
        let mut size = || Some(u32::from_be_bytes(input.split_off(..4)?.try_into().ok()?) as usize);
        let block = size().zip(size()).and_then(|(plain, stored)| {
            Some((input.split_off(..stored)?, out.split_off_mut(..plain)?))
        });
        let Some((stored, plain)) = block else { bail!(Format, "not a Hadoop frame") };
        Codec::Lz4Block.decompress(stored, plain)?;
    }
    Ok(())
}
