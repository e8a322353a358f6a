//! Tokens end to end, cut into runs of one length: bare files, llm.c's and npy.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, FixedSizeListArray};
use arrow_schema::DataType;
use serde::{Deserialize, Serialize};
use stridewise_core::dtype::DType;
use stridewise_core::error::{Result, bail, error};
use stridewise_core::guard::guarded;
use stridewise_store::file::StoredFile;
use twox_hash::XxHash3_128;

use super::file::{Outline, ReadData, Rows, TokenFile, item_of, tokens_in};
use super::header::Header;
use super::megatron;
use crate::format::SNIFFED_BYTES;
use crate::format::bytes::joined;
use crate::format::tables::file::{SAMPLE_BYTES, TableFile};
use crate::format::tables::listing::index_of;

/// The parts of all the files of a table together, unless the files are more. Every rank lists them.
const MOST_PARTS: usize = 1 << 16;
/// A gzip file begins so, but so do one in 16 million files of tokens.
const GZIP_MAGIC: &[u8] = b"\x1f\x8b\x08";

/// Which runs of tokens are rows. Pickles hold it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Runs {
    length: usize,
    stride: usize,
    /// Its name.
    dtype: Option<String>,
}

impl Runs {
    /// Every whole run of `length` tokens that starts at a multiple of `stride`. Files without a
    /// header need the `dtype`.
    pub fn new(length: usize, stride: usize, dtype: Option<DType>) -> Result<Self> {
        let runs = Self { length, stride, dtype: dtype.map(|dtype| dtype.name().to_owned()) };
        runs.check().map(|_| runs)
    }

    /// The dtype, if all is sound.
    fn check(&self) -> Result<Option<DType>> {
        let Self { length, stride, dtype } = self;
        if !(1..=i32::MAX as usize).contains(length) {
            bail!(Value, "length must be from 1 to {}, not {length}", i32::MAX);
        }
        if *stride == 0 {
            bail!(Value, "stride must be at least 1, not 0");
        }
        match dtype.as_deref().map(str::parse::<DType>).transpose()? {
            Some(dtype) if !dtype.is_integer() => bail!(Value, "tokens are integers, not {dtype}"),
            dtype => Ok(dtype),
        }
    }
}

/// Reads the header of one of a table's `file_count` files.
pub(super) fn open_flat(
    file: &StoredFile,
    runs: &Runs,
    file_count: usize,
) -> Result<Arc<dyn TableFile>> {
    let size = file.size();
    let ends = file.fetch([0..size.min(SNIFFED_BYTES), size.saturating_sub(SAMPLE_BYTES)..size]);
    let ends = ends.wait()?;
    let header = header_of(file, ends[0].as_slice(), runs.check()?)?;
    let Runs { length, stride, .. } = *runs;
    let rows = header.count.checked_sub(length).map_or(0, |spare| spare / stride + 1);
    let width = header.dtype.size();
    let decoded_bytes = rows.checked_mul(length * width).filter(|&n| n <= isize::MAX as usize);
    let decoded_bytes = decoded_bytes.ok_or_else(|| {
        error!(Overflow, "its {rows} runs have more bytes than can be counted: use a larger stride")
    })?;

    let mut hasher = XxHash3_128::new();
    hasher.write(format!("{length} {stride} {}", header.dtype.name()).as_bytes());
    ends.iter().for_each(|bytes| hasher.write(bytes.as_slice()));
    let outline = Outline {
        data_type: DataType::FixedSizeList(item_of(header.dtype), length as i32),
        rows,
        stored_bytes: header.count * width,
        decoded_bytes,
        is_copied: stride != length,
        digest: hasher.finish_128(),
    };
    let flat = Flat { header, length, stride };
    Ok(Arc::new(TokenFile::new(file, flat, outline, MOST_PARTS / file_count)))
}

/// What the file says of itself, or else what its Megatron index or the user does.
fn header_of(file: &StoredFile, head: &[u8], given: Option<DType>) -> Result<Header> {
    let extension = file.location().path().extension().unwrap_or_default();
    if head.starts_with(GZIP_MAGIC) && extension.eq_ignore_ascii_case("gz") {
        bail!(Format, "a gzip file can be read only from its start: decompress it first");
    }
    let header = match Header::parse(head, file.size())? {
        Some(header) => header,
        None => {
            let indexed = index_of(file)?.map(|index| megatron::dtype_in(&index, file));
            let Some(dtype) = indexed.transpose()?.flatten().or(given) else {
                bail!(
                    Value,
                    "it has no header that tells the type of its tokens: pass dtype, which is \
                     \"uint16\" for nanoGPT's files"
                );
            };
            Header::bare(dtype, file.size())?
        }
    };
    if let Some(given) = given.filter(|&given| given != header.dtype) {
        bail!(
            Value,
            "it holds {}, and not {given}: leave dtype out, and give a Field the dtype that batches \
             should have",
            header.dtype
        );
    }
    Ok(header)
}

struct Flat {
    header: Header,
    length: usize,
    stride: usize,
}

impl Rows for Flat {
    fn read(&self, rows: Range<usize>, data: &ReadData<'_>) -> Result<ArrayRef> {
        let Header { dtype, start, .. } = self.header;
        let byte_of = |token: usize| start + token * dtype.size();
        let tokens = rows.start * self.stride..(rows.end - 1) * self.stride + self.length;
        let mut bytes = data(byte_of(tokens.start)..byte_of(tokens.end))?;
        if self.stride != self.length {
            let span = bytes.as_slice();
            let run = |row| &span[row * self.stride * dtype.size()..][..self.length * dtype.size()];
            bytes = joined((0..rows.len()).map(run))?;
        }
        let values = tokens_in(&bytes, dtype)?;
        let length = self.length as i32;
        Ok(Arc::new(guarded(|| FixedSizeListArray::try_new(item_of(dtype), length, values, None))?))
    }
}
