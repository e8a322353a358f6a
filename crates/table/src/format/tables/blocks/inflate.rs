//! Undoes gzip and zstd, a chunk at a time.

use flate2::{Decompress, FlushDecompress, Status};
use stridewise_core::error::{Error, Result, bail, error};
use stridewise_core::interrupt::checkpoint;
use stridewise_core::memory::{Buffer, PooledBytes};
use zstd::stream::raw::{DParameter, Decoder as ZstdDecoder, Operation};

use super::stored::Stored;
use super::stream::Borders;
use crate::format::tables::Compression::{self, Gzip, Zstd};

/// It stays in the cache while its rows are looked for.
const CHUNK_BYTES: usize = 256 << 10;
const GZIP_WINDOW_BITS: u8 = 15;
/// What `zstd --long=31` writes, as for the dumps of Reddit.
const MOST_ZSTD_WINDOW_BITS: u32 = 31;

/// The codec that a file's first bytes show: gzip or zstd.
pub(super) fn codec_of(head: &[u8]) -> Result<Option<Compression>> {
    let other = match head {
        [0x1f, 0x8b, ..] => return Ok(Some(Gzip)),
        // pzstd begins with a frame that is to be skipped.
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            return Ok(Some(Zstd));
        }
        [b'B', b'Z', b'h', b'1'..=b'9', b'1', b'A', b'Y', ..] => "bzip2",
        [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => "xz",
        [0x04, 0x22, 0x4d, 0x18, ..] => "LZ4",
        [b'P', b'K', 3, 4, ..] => "ZIP, as an Excel workbook is,",
        _ => return Ok(None),
    };
    bail!(Format, "this is compressed with {other} and only gzip and zstd are undone")
}

/// A file may be many gzip members or zstd frames, one after another.
enum Decoder {
    /// None between two members.
    Gzip(Option<Decompress>),
    Zstd {
        decoder: ZstdDecoder<'static>,
        is_in_frame: bool,
    },
}

impl Decoder {
    /// How many bytes it has read, and how many it has written.
    fn run(&mut self, input: &[u8], output: &mut [u8]) -> Result<(usize, usize)> {
        match self {
            Self::Gzip(member) => {
                // Tapes and some writers of tar fill the last block with zeros.
                if member.is_none() && input.first().is_none_or(|&byte| byte == 0) {
                    return Ok((input.iter().take_while(|&&byte| byte == 0).count(), 0));
                }
                let decoder = member.get_or_insert_with(|| Decompress::new_gzip(GZIP_WINDOW_BITS));
                let before = (decoder.total_in(), decoder.total_out());
                let status = decoder.decompress(input, output, FlushDecompress::None);
                let counts = (decoder.total_in() - before.0, decoder.total_out() - before.1);
                if status.map_err(|cause| damaged(Gzip, cause))? == Status::StreamEnd {
                    *member = None;
                }
                Ok((counts.0 as usize, counts.1 as usize))
            }
            Self::Zstd { decoder, is_in_frame } => {
                let status = decoder.run_on_buffers(input, output);
                let status = status.map_err(|cause| damaged(Zstd, cause))?;
                if status.bytes_read + status.bytes_written > 0 {
                    *is_in_frame = status.remaining > 0;
                }
                Ok((status.bytes_read, status.bytes_written))
            }
        }
    }

    fn check_ended(&self) -> Result<()> {
        let codec = match self {
            Self::Gzip(Some(_)) => Gzip,
            Self::Zstd { is_in_frame: true, .. } => Zstd,
            _ => return Ok(()),
        };
        bail!(Format, "truncated file: its {codec} data is cut short")
    }
}

fn damaged(codec: Compression, cause: impl std::error::Error + Send + Sync + 'static) -> Error {
    error!(Format, "damaged {codec} data, here or before: {cause}").caused_by(cause)
}

/// It gives all that the bytes before a border yield before it reads a byte after it. That amount
/// depends on the file alone, so readers with different borders agree on those that they share.
pub(super) struct Inflater {
    decoder: Decoder,
    input: Buffer,
    /// The stored offsets of `input`, and of the next border.
    offset: usize,
    border: usize,
    /// Whether the decoder has given all that its input so far yields.
    is_drained: bool,
    /// What comes after the last chunk.
    fault: Option<Error>,
}

impl Inflater {
    /// `head` is what `Stored` has given of the file.
    pub fn new(codec: Compression, head: Buffer) -> Result<Self> {
        let decoder = if codec == Gzip {
            Decoder::Gzip(None)
        } else {
            let mut decoder = ZstdDecoder::new()?;
            decoder.set_parameter(DParameter::WindowLogMax(MOST_ZSTD_WINDOW_BITS))?;
            Decoder::Zstd { decoder, is_in_frame: false }
        };
        Ok(Self { decoder, input: head, offset: 0, border: 0, is_drained: true, fault: None })
    }

    /// The border that the last chunk lies before.
    pub fn border(&self) -> usize {
        self.border
    }

    /// The next chunk, which is empty at the end of the file.
    pub fn next(&mut self, stored: &mut Stored, borders: Borders) -> Result<Buffer> {
        checkpoint()?;
        let mut chunk = PooledBytes::new(CHUNK_BYTES)?;
        let mut len = 0;
        if self.fault.is_none() {
            // The bytes before a fault come first, so that its message can name the line.
            self.fault = self.fill(&mut chunk, &mut len, stored, borders).err();
        }
        match &self.fault {
            Some(fault) if len == 0 => Err(fault.clone()),
            _ => chunk.freeze(0..len),
        }
    }

    fn fill(
        &mut self,
        chunk: &mut [u8],
        len: &mut usize,
        stored: &mut Stored,
        borders: Borders,
    ) -> Result<()> {
        while *len < chunk.len() {
            if self.is_drained && self.offset == self.border && *len > 0 {
                break;
            }
            if self.is_drained && self.input.is_empty() {
                let Some(input) = stored.next()? else { return self.decoder.check_ended() };
                self.input = input;
            }
            if self.is_drained && self.offset == self.border {
                self.border = borders.after(self.offset).min(stored.size());
            }
            let allowed = self.input.len().min(self.border - self.offset);
            let input = &self.input.as_slice()[..allowed];
            let (read, written) = self.decoder.run(input, &mut chunk[*len..])?;
            if read + written == 0 && allowed > 0 {
                bail!(Format, "damaged compressed data at byte {}", self.offset);
            }
            *len += written;
            self.offset += read;
            self.input = self.input.slice(read..self.input.len())?;
            self.is_drained = read == allowed && *len < chunk.len();
        }
        Ok(())
    }
}
