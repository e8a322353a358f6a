//! What the first bytes of a flat file say of its tokens.

use stridewise_core::dtype::DType;
use stridewise_core::error::{Result, bail};

use crate::format::bundle::npy;

/// llm.c's header is 256 int32: a magic, a version, the count of tokens, and zeros.
const LLM_C_BYTES: usize = 1024;
const LLM_C_KINDS: [(i32, i32, DType); 2] =
    [(20240520, 1, DType::UInt16), (20240801, 7, DType::UInt32)];

/// What would pass for bare tokens, since any bytes do. Each start is too long to come by chance.
const STRANGERS: [(&[u8], &str); 8] = [
    (b"version https://git-lfs", "a Git LFS pointer, not the data: run `git lfs pull` to fetch it"),
    (b"MMIDIDX\0\0", "a Megatron index: open_table reads it, and open_tokens its .bin"),
    (b"PAR1\x15", "a Parquet file: open_table reads it"),
    (b"ARROW1", "an Arrow file: open_table reads it"),
    (b"PK\x03\x04", "a ZIP archive, such as npz or torch.save writes: save the tokens as npy"),
    (
        b"\x28\xb5\x2f\xfd",
        "a zstd file, which can be read only from its start: decompress it first",
    ),
    (b"<!DOCTYPE", "an HTML page, not the data: the download probably failed"),
    (b"<html", "an HTML page, not the data: the download probably failed"),
];

/// Where a file's tokens are.
#[derive(Clone, Copy, Debug)]
pub(super) struct Header {
    pub dtype: DType,
    /// The byte at which they begin.
    pub start: usize,
    pub count: usize,
}

impl Header {
    /// The header at the `head` of a file of `size` bytes, if it has one.
    pub fn parse(head: &[u8], size: usize) -> Result<Option<Self>> {
        if let Some((_, what)) = STRANGERS.iter().find(|(start, _)| head.starts_with(start)) {
            bail!(Format, "this is {what}");
        }
        if head.starts_with(npy::MAGIC) {
            return Self::of_npy(head, size).map(Some);
        }
        let mut words = head.as_chunks().0.iter().map(|&word| i32::from_le_bytes(word));
        let magic = words.next();
        let Some(&(_, version, dtype)) = LLM_C_KINDS.iter().find(|kind| Some(kind.0) == magic)
        else {
            return Ok(None);
        };
        let (Some(stated), Some(count)) = (words.next(), words.next()) else {
            bail!(Format, "truncated file: it ends within llm.c's header");
        };
        if stated != version {
            bail!(Format, "unknown version {stated} of llm.c's header, where {version} is known");
        }
        let needed = LLM_C_BYTES as i64 + i64::from(count) * dtype.size() as i64;
        if count < 0 || needed != size as i64 {
            bail!(
                Format,
                "truncated or damaged file: llm.c's header counts {count} tokens of {dtype}, which \
                 makes {needed} bytes, and the file has {size}"
            );
        }
        Ok(Some(Self { dtype, start: LLM_C_BYTES, count: count as usize }))
    }

    /// A file of `size` bytes that holds nothing but tokens.
    pub fn bare(dtype: DType, size: usize) -> Result<Self> {
        if !size.is_multiple_of(dtype.size()) {
            bail!(
                Format,
                "its {size} bytes are no whole number of {dtype}: the file is truncated, or of \
                 another dtype"
            );
        }
        Ok(Self { dtype, start: 0, count: size / dtype.size() })
    }

    fn of_npy(mut head: &[u8], size: usize) -> Result<Self> {
        let header = npy::Header::read(&mut head, "array", size)?;
        let dtype = header.entry.stored.dtype()?;
        if !dtype.is_integer() {
            bail!(Format, "it holds {dtype}, and tokens are integers");
        }
        if !header.is_native() {
            bail!(
                Format,
                "its array is big-endian or in Fortran order: save \
                 numpy.ascontiguousarray(array, \"{dtype}\") instead"
            );
        }
        // NumPy would pass over arrays that were saved after the first, and their tokens be lost.
        let extra = size - header.len - header.entry.nbytes;
        if extra > 0 {
            bail!(Format, "{extra} bytes follow its array: save one array in each file");
        }
        Ok(Self { dtype, start: header.len, count: header.entry.nbytes / dtype.size() })
    }
}
