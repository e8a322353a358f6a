//! The values of a page of numbers.

use parquet::basic::Encoding;
use stridewise_core::convert::Convert;
use stridewise_core::error::{Result, bail};
use stridewise_core::tensor::{TensorMut, TensorRef};

use super::delta;
use super::dictionary::Dictionary;
use super::header::take_length;
use crate::column::arrow::unpack_bits;
use crate::format::tables::parquet::hybrid::{Run, fill_runs};
use crate::format::tables::parquet::nesting::Number;
use crate::format::tables::parquet::thrift::take;

/// Whether [`decode`] knows this encoding of these numbers.
pub(super) fn is_known(number: Number, encoding: Encoding) -> bool {
    match encoding {
        Encoding::PLAIN | Encoding::RLE_DICTIONARY | Encoding::PLAIN_DICTIONARY => true,
        Encoding::RLE => number == Number::Bool,
        Encoding::BYTE_STREAM_SPLIT => number != Number::Bool,
        Encoding::DELTA_BINARY_PACKED => matches!(number.stored_width(), 4 | 8),
        _ => false,
    }
}

/// Fills `out` from `bytes`, whose encoding [`is_known`].
pub(super) fn decode(
    number: Number,
    encoding: Encoding,
    bytes: &[u8],
    dictionary: &Dictionary,
    out: &mut [u8],
) -> Result<()> {
    let decode = match number.width() {
        _ if out.is_empty() => return Ok(()),
        1 => decode_as::<1>,
        2 => decode_as::<2>,
        4 => decode_as::<4>,
        8 => decode_as::<8>,
        _ => decode_as::<16>,
    };
    decode(number, encoding, bytes, dictionary, out)
}

fn decode_as<const WIDTH: usize>(
    number: Number,
    encoding: Encoding,
    mut bytes: &[u8],
    dictionary: &Dictionary,
    out: &mut [u8],
) -> Result<()> {
    let (count, stored) = (out.len() / WIDTH, number.stored_width());
    let values = out.as_chunks_mut::<WIDTH>().0;
    match (encoding, number) {
        (Encoding::PLAIN, Number::Exact { .. }) => {
            out.copy_from_slice(take(&mut bytes, count * WIDTH)?);
        }
        (Encoding::PLAIN, Number::Narrow { .. }) => {
            let (all_wide, _) = take(&mut bytes, count * stored)?.as_chunks();
            for (value, wide) in values.iter_mut().zip(all_wide) {
                *value = low_bytes(u32::from_le_bytes(*wide).into());
            }
        }
        (Encoding::PLAIN, Number::Bool) => unpack_bits(take(&mut bytes, count.div_ceil(8))?, out),
        (Encoding::RLE, _) => {
            let len = take_length(&mut bytes)?;
            fill_runs(take(&mut bytes, len)?, 1, out, |run, out| {
                match run {
                    Run::Repeated { value, .. } => out.fill(u8::from(value != 0)),
                    Run::Packed { bytes, .. } => unpack_bits(bytes, out),
                }
                Ok(())
            })?;
        }
        (Encoding::BYTE_STREAM_SPLIT, _) => {
            let len = bytes.len();
            if len != count * stored {
                bail!(Format, "damaged page: {len} bytes for {count} values of {stored}");
            }
            // Each stream holds one byte of every value. Narrow integers need only the first.
            let streams = TensorRef::from_slice(&bytes[..count * WIDTH], &[WIDTH, count])?;
            let mut out = TensorMut::from_slice(out, &[count, WIDTH])?;
            Convert::new().permute(&[1, 0]).run_into(streams, &mut out)?;
        }
        (Encoding::DELTA_BINARY_PACKED, _) => {
            let mut slots = values.iter_mut();
            let found = delta::decode(&mut bytes, count, |value| {
                if let Some(slot) = slots.next() {
                    *slot = low_bytes(value);
                }
            })?;
            if found < count {
                bail!(Format, "damaged page: it has {found} of its {count} values");
            }
        }
        _ => dictionary.look_up(bytes, values)?,
    }
    Ok(())
}

/// The first `WIDTH` bytes of a little-endian `value`.
#[inline]
fn low_bytes<const WIDTH: usize>(value: u64) -> [u8; WIDTH] {
    let bytes = u128::from(value).to_le_bytes();
    std::array::from_fn(|index| bytes[index])
}
