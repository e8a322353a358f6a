//! Parquet's DELTA_BINARY_PACKED encoding of integers.
//!
//! After a header and the first value come blocks of differences. A block gives its least
//! difference, a bit width for each of its miniblocks, and then what each difference adds to that.

use stridewise_core::error::{Result, bail};

use crate::format::tables::parquet::hybrid::{WORD_BITS, bits_at};
use crate::format::tables::parquet::thrift::{take, varint, zigzag};

/// Far more values than any writer puts in a block. It keeps a miniblock's bits from overflowing.
const MAX_BLOCK: usize = 1 << 24;

/// Passes the integers at the front of `bytes` to `emit`, and returns their number, which may not
/// be over `most`. Arithmetic wraps, so the low bytes are right for any narrower type.
pub(super) fn decode(bytes: &mut &[u8], most: usize, mut emit: impl FnMut(u64)) -> Result<usize> {
    let block = varint(bytes)? as usize;
    let miniblocks = varint(bytes)? as usize;
    let count = varint(bytes)? as usize;
    let per_miniblock = block.checked_div(miniblocks).unwrap_or(0);
    if count > most || block > MAX_BLOCK || per_miniblock == 0 || !per_miniblock.is_multiple_of(8) {
        bail!(Format, "damaged page: {count} of {most} deltas in blocks of {block}/{miniblocks}");
    }
    let mut value = zigzag(bytes)? as u64;
    if count > 0 {
        emit(value);
    }
    let mut left = count.saturating_sub(1);
    while left > 0 {
        let least = zigzag(bytes)? as u64;
        for &width in take(bytes, miniblocks)? {
            let (width, here, len) = (usize::from(width), per_miniblock.min(left), bytes.len());
            if here == 0 {
                break;
            }
            if width > u64::BITS as usize || here * width > len * 8 {
                bail!(Format, "damaged page: {here} deltas of {width} bits in {len} bytes");
            }
            for index in 0..here {
                value = value.wrapping_add(least).wrapping_add(packed(bytes, index, width));
                emit(value);
            }
            // The last miniblock may lack its padding.
            *bytes = bytes.get(per_miniblock * width / 8..).unwrap_or_default();
            left -= here;
        }
    }
    Ok(count)
}

/// The value at `index` among values of `width` bits, which is at most 64.
#[inline]
fn packed(bytes: &[u8], index: usize, width: usize) -> u64 {
    const HALF: usize = 32;
    let at = index * width;
    let mut word = bits_at(bytes, at);
    if width > WORD_BITS {
        word |= bits_at(bytes, at + HALF) << HALF;
    }
    word & ((1_u128 << width) - 1) as u64
}
