//! What several formats do to plain bytes.

use stridewise_core::error::Result;
use stridewise_core::memory::{Buffer, PooledBytes};

/// What editors on Windows put before text.
pub(super) const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// `text` without any [`BYTE_ORDER_MARK`].
pub(super) fn unmarked(text: &[u8]) -> &[u8] {
    text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(text)
}

/// A copy of `blocks`, one after another.
pub(super) fn joined<'a>(blocks: impl Iterator<Item = &'a [u8]> + Clone) -> Result<Buffer> {
    let mut bytes = PooledBytes::new(blocks.clone().map(<[u8]>::len).sum())?;
    let mut len = 0;
    for block in blocks {
        bytes[len..len + block.len()].copy_from_slice(block);
        len += block.len();
    }
    bytes.freeze(0..len)
}
