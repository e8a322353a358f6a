//! The end of a file, where Parquet and Arrow IPC files keep their footers.

use stridewise_core::error::{Result, bail};
use stridewise_core::memory::Buffer;
use stridewise_store::file::StoredFile;
use twox_hash::XxHash3_128;

use super::file::SAMPLE_BYTES;
use super::schema::MAX_METADATA_BYTES;

/// The last bytes of a file.
pub(super) struct Tail {
    pub file: StoredFile,
    /// At least [`SAMPLE_BYTES`], or all of a smaller file.
    pub bytes: Buffer,
}

/// A footer's bytes, and where they lie.
pub(super) struct RawFooter {
    pub start: usize,
    pub bytes: Buffer,
    /// A hash of the footer and of the [`SAMPLE_BYTES`] before it.
    pub digest: u128,
}

impl Tail {
    /// Reads about `guess` bytes.
    pub fn read(file: &StoredFile, guess: usize) -> Result<Self> {
        let start = file.size().saturating_sub(guess.max(SAMPLE_BYTES));
        Ok(Self { file: file.clone(), bytes: file.read(start..file.size())? })
    }

    /// The footer of a file that ends in it, its 32-bit length and `magic`. `owner` names the format.
    pub fn footer(&self, magic: &[u8], owner: &str) -> Result<RawFooter> {
        let size = self.file.size();
        let ending = self.bytes.as_slice().strip_suffix(magic).and_then(<[u8]>::last_chunk);
        let Some(&len) = ending else {
            bail!(Format, "truncated file: its {size} bytes do not end in {owner}'s footer");
        };
        let len = u32::from_le_bytes(len) as usize;
        let end = size - magic.len() - size_of::<u32>();
        let Some(start) = end.checked_sub(len) else {
            bail!(Format, "the footer claims {len} bytes, but the file has {size}");
        };
        if len > MAX_METADATA_BYTES {
            bail!(Format, "a footer of {len} bytes is over the limit of {MAX_METADATA_BYTES}");
        }
        let sample_start = start.saturating_sub(SAMPLE_BYTES);
        let held_from = size - self.bytes.len();
        let sampled = match sample_start.checked_sub(held_from) {
            Some(offset) => self.bytes.slice(offset..end - held_from)?,
            None => self.file.read(sample_start..end)?,
        };
        Ok(RawFooter {
            start,
            digest: XxHash3_128::oneshot(sampled.as_slice()),
            bytes: sampled.slice(start - sample_start..sampled.len())?,
        })
    }

    /// A hash of the last [`SAMPLE_BYTES`], for a file without a footer.
    pub fn digest(&self) -> u128 {
        XxHash3_128::oneshot(
            &self.bytes.as_slice()[self.bytes.len().saturating_sub(SAMPLE_BYTES)..],
        )
    }
}
