//! Megatron's indexed dataset: the tokens end to end in a `.bin`, and an `.idx` that says where each
//! sequence lies and which sequences make each document.
//!
//! After its header, the index has three arrays: each sequence's length in tokens (int32), each one's
//! start in bytes (int64), and the sequence at which each document begins, and the last ends (int64).
//! It may be gigabytes long, so only the entries of the rows that are wanted are read, and checked.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, LargeListArray};
use arrow_buffer::OffsetBuffer;
use arrow_schema::DataType;
use stridewise_core::dtype::DType;
use stridewise_core::error::{Error, Result, bail, error};
use stridewise_core::guard::guarded;
use stridewise_core::memory::{Buffer, try_vec};
use stridewise_store::file::StoredFile;
use twox_hash::XxHash3_128;

use super::file::{Outline, ReadData, Rows, TokenFile, item_of, tokens_in};
use crate::format::tables::file::{SAMPLE_BYTES, TableFile};

const MAGIC: &[u8] = b"MMIDIDX\0\0";
const HEADER_BYTES: usize = 34;
/// By their codes, from 1 on.
const DTYPES: [DType; 8] = [
    DType::UInt8,
    DType::Int8,
    DType::Int16,
    DType::Int32,
    DType::Int64,
    DType::Float64,
    DType::Float32,
    DType::UInt16,
];
/// A dataset is mostly a few large files. This many parts of each shuffle well.
const MOST_PARTS: usize = 4096;

/// Reads the header of `index`, and checks that it describes `data`.
pub(super) fn open_megatron(index: &StoredFile, data: &StoredFile) -> Result<Arc<dyn TableFile>> {
    let sample = data.fetch([0..data.size().min(SAMPLE_BYTES), last_bytes(data)]);
    let index_sample = index.fetch([last_bytes(index)]);
    let index = Index::open(index, data)?;
    let mut hasher = XxHash3_128::new();
    hasher.write(format!("{} {} {}", index.dtype.name(), index.sequences, index.bounds).as_bytes());
    let sample = sample.wait()?;
    for bytes in sample.iter().chain(&index_sample.wait().map_err(|e| name_index(e, &index.file))?)
    {
        hasher.write(bytes.as_slice());
    }
    let outline = Outline {
        data_type: DataType::LargeList(item_of(index.dtype)),
        rows: index.documents(),
        stored_bytes: data.size() + index.file.size(),
        decoded_bytes: data.size() + index.documents() * size_of::<i64>(),
        is_copied: false,
        digest: hasher.finish_128(),
    };
    Ok(Arc::new(TokenFile::new(data, index, outline, MOST_PARTS)))
}

/// The dtype of the tokens in `data`, unless `index` is some other program's.
pub(super) fn dtype_in(index: &StoredFile, data: &StoredFile) -> Result<Option<DType>> {
    let start = index.read(0..index.size().min(MAGIC.len())).map_err(|e| e.within(index))?;
    (start.as_slice() == MAGIC).then(|| Ok(Index::open(index, data)?.dtype)).transpose()
}

fn last_bytes(file: &StoredFile) -> Range<usize> {
    file.size().saturating_sub(SAMPLE_BYTES)..file.size()
}

struct Index {
    file: StoredFile,
    /// The bytes of the `.bin`.
    data_size: usize,
    dtype: DType,
    sequences: usize,
    /// The entries in the list of documents.
    bounds: usize,
}

impl Index {
    fn open(file: &StoredFile, data: &StoredFile) -> Result<Self> {
        let index = Self::of_header(file, data.size());
        let checked = index.and_then(|index| index.check_ends().map(|()| index));
        checked.map_err(|error| name_index(error, file))
    }

    fn of_header(file: &StoredFile, data_size: usize) -> Result<Self> {
        let size = file.size();
        let header = file.read(0..size.min(HEADER_BYTES))?;
        let header = header.as_slice();
        if !header.starts_with(MAGIC) {
            let start = header[..header.len().min(MAGIC.len())].escape_ascii();
            bail!(Format, "wrong magic \"{start}\": not an index of Megatron's mmap format");
        }
        if header.len() < HEADER_BYTES {
            bail!(Format, "truncated file: only {size} bytes");
        }
        let number = |at: usize| header[at..].first_chunk().map_or(0, |&b| u64::from_le_bytes(b));
        if number(9) != 1 {
            bail!(Format, "unknown version {}", number(9));
        }
        let Some(&dtype) = DTYPES.get(usize::from(header[17]).wrapping_sub(1)) else {
            bail!(Format, "unknown code {} for the dtype", header[17]);
        };
        let sequences = u128::from(number(18));
        let bounds = u128::from(number(26));
        let needed = HEADER_BYTES as u128 + 12 * sequences + 8 * bounds;
        // A multimodal dataset adds a byte for each sequence.
        if ![needed, needed + sequences].contains(&(size as u128)) {
            bail!(
                Format,
                "truncated or damaged file: its {sequences} sequences and {bounds} bounds of \
                 documents need {needed} bytes, and it has {size}"
            );
        }
        let file = file.clone();
        Ok(Self { file, data_size, dtype, sequences: sequences as usize, bounds: bounds as usize })
    }

    /// Checks that the documents cover all the sequences, and the sequences all of the `.bin`.
    fn check_ends(&self) -> Result<()> {
        let data_size = self.data_size;
        let last = self.documents();
        let ends = [self.first_sequences(0, 0)?[0], self.first_sequences(last, last)?[0]];
        if ends != [0, self.sequences] {
            let ([first, end], all) = (ends, self.sequences);
            bail!(Format, "its documents cover sequences {first} to {end}, but there are {all}");
        }
        let first = self.starts(0..self.sequences.min(1))?[0];
        let end = self.starts(self.sequences.saturating_sub(1)..self.sequences)?.pop();
        if let Some(end) = end.filter(|&end| first != 0 || end != data_size) {
            bail!(
                Format,
                "its tokens lie in bytes {first} to {end}, but the .bin has {data_size}: that is \
                 truncated, or belongs to another index"
            );
        }
        Ok(())
    }

    /// A writer that never ends a document leaves the list at its first entry. Then each sequence is
    /// a document.
    fn lists_documents(&self) -> bool {
        self.bounds > 1
    }

    fn documents(&self) -> usize {
        if self.lists_documents() { self.bounds - 1 } else { self.sequences }
    }

    /// The sequence at which each document from `first` to `last` begins.
    fn first_sequences(&self, first: usize, last: usize) -> Result<Vec<usize>> {
        let mut sequences = try_vec(last - first + 1)?;
        if !self.lists_documents() {
            sequences.extend(first..=last);
            return Ok(sequences);
        }
        let list = HEADER_BYTES + 12 * self.sequences;
        let bytes = self.file.read(list + 8 * first..list + 8 * (last + 1))?;
        for (document, sequence) in (first..).zip(words(&bytes, u64::from_le_bytes)) {
            let least = sequences.last().map_or(0, |&before| before as u64);
            if !(least..=self.sequences as u64).contains(&sequence) {
                bail!(Format, "damaged file: document {document} begins at sequence {sequence}");
            }
            sequences.push(sequence as usize);
        }
        Ok(sequences)
    }

    /// The byte at which each of `sequences` begins, and that at which the last ends. The index tells
    /// both starts and lengths, so damage to either shows.
    fn starts(&self, sequences: Range<usize>) -> Result<Vec<usize>> {
        let Range { start: first, end } = sequences;
        let list = HEADER_BYTES + 4 * self.sequences;
        // The sequence after them vouches for the last one's length.
        let stated_end = self.sequences.min(end + 1);
        let ranges = [
            HEADER_BYTES + 4 * first..HEADER_BYTES + 4 * end,
            list + 8 * first..list + 8 * stated_end,
        ];
        let bytes = self.file.fetch(ranges).wait()?;
        let mut stated = words(&bytes[1], u64::from_le_bytes);
        let mut next = stated.next().unwrap_or(0);
        let mut starts = try_vec(sequences.len() + 1)?;
        starts.push(next as usize);
        for (sequence, length) in sequences.zip(words(&bytes[0], i32::from_le_bytes)) {
            let nbytes = u64::try_from(length).ok().map(|length| length * self.dtype.size() as u64);
            let end = nbytes.and_then(|nbytes| next.checked_add(nbytes));
            next = end.filter(|&end| stated.next().is_none_or(|start| start == end)).ok_or_else(|| {
                error!(
                    Format,
                    "damaged file: sequence {sequence} has {length} tokens from byte {next} on, \
                     which is not where the next begins"
                )
            })?;
            starts.push(next as usize);
        }
        Ok(starts)
    }

    /// Where the bytes of these documents lie, and each one's tokens among them.
    fn locate(&self, rows: Range<usize>) -> Result<(Range<usize>, Vec<i64>)> {
        let sequences = self.first_sequences(rows.start, rows.end)?;
        let first = sequences[0];
        let starts = self.starts(first..sequences[rows.len()])?;
        let bytes = starts[0]..starts[starts.len() - 1];
        if bytes.end > self.data_size || !bytes.start.is_multiple_of(self.dtype.size()) {
            bail!(Format, "damaged file: documents {rows:?} cannot lie in bytes {bytes:?}");
        }
        let offset =
            |sequence| ((starts[sequence - first] - bytes.start) / self.dtype.size()) as i64;
        let offsets = sequences.iter().map(|&sequence| offset(sequence)).collect();
        Ok((bytes, offsets))
    }
}

impl Rows for Index {
    fn read(&self, rows: Range<usize>, data: &ReadData<'_>) -> Result<ArrayRef> {
        let (bytes, offsets) = self.locate(rows).map_err(|error| name_index(error, &self.file))?;
        let values = tokens_in(&data(bytes)?, self.dtype)?;
        let offsets = OffsetBuffer::new(offsets.into());
        Ok(Arc::new(guarded(|| {
            LargeListArray::try_new(item_of(self.dtype), offsets, values, None)
        })?))
    }
}

/// The caller goes on to name the `.bin`, with its folder.
fn name_index(error: Error, index: &StoredFile) -> Error {
    let name = index.location().path().file_name().unwrap_or_default();
    error.within(format_args!("its index {}", name.display()))
}

/// No array of the index is aligned.
fn words<const N: usize, T>(bytes: &Buffer, parse: fn([u8; N]) -> T) -> impl Iterator<Item = T> {
    bytes.as_slice().as_chunks().0.iter().map(move |&word| parse(word))
}
