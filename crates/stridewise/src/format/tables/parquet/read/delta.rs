//! Parquet's DELTA_BINARY_PACKED encoding of integers.

use crate::format::tables::parquet::hybrid::bits_at;
use crate::format::tables::parquet::thrift::{take, varint, zigzag};
use crate::{Result, bail};

/// Passes the integers at the front of `bytes` to `emit`, and returns their number, which may not
/// be over `most`. Arithmetic wraps, so the low bytes are right for any narrower type.
pub(super) fn decode(bytes: &mut &[u8], most: usize, mut emit: impl FnMut(u64)) -> Result<usize> {
    let mut size = || varint(bytes).map(|size| size as usize);
    let (block, miniblocks, count) = (size()?, size()?, size()?);
    let step = block.checked_div(miniblocks).filter(|step| *step > 0 && step % 8 == 0);
    let Some(step) = step.filter(|_| count <= most && block <= 1 << 24) else {
        bail!(Format, "damaged page: {count} of {most} deltas in blocks of {block}/{miniblocks}");
    };
    let mut value = zigzag(bytes)? as u64;
    if count > 0 {
        emit(value);
    }
    let mut left = count.saturating_sub(1);
    while left > 0 {
        let least = zigzag(bytes)? as u64;
        for &width in take(bytes, miniblocks)? {
            let (width, here) = (usize::from(width), step.min(left));
            if here == 0 {
                break;
            }
            if width > 64 || here * width > bytes.len() * 8 {
                bail!(
                    Format,
                    "damaged page: {here} deltas of {width} bits in {} bytes",
                    bytes.len()
                );
            }
            let mask = ((1_u128 << width) - 1) as u64;
            for at in (0..here).map(|index| index * width) {
                let high = if width > 56 { bits_at(bytes, at + 32) << 32 } else { 0 };
                value = value.wrapping_add(least).wrapping_add((bits_at(bytes, at) | high) & mask);
                emit(value);
            }
            *bytes = bytes.get(step * width / 8..).unwrap_or_default();
            left -= here;
        }
    }
    Ok(count)
}
