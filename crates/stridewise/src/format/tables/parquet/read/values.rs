//! The values of a page of numbers.

use parquet::basic::Encoding;

use super::delta;
use super::header::take_length;
use crate::column::arrow::unpack_bits;
use crate::format::tables::parquet::hybrid::{Run, bits_at, next_run};
use crate::format::tables::parquet::nesting::Number;
use crate::format::tables::parquet::thrift::take;
use crate::{Convert, Result, TensorMut, TensorRef, bail, error};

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

/// Fills `out` from `bytes`. `dictionary` holds decoded values.
pub(super) fn decode(
    number: Number,
    encoding: Encoding,
    bytes: &[u8],
    dictionary: &[u8],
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
    dictionary: &[u8],
    out: &mut [u8],
) -> Result<()> {
    let (count, stored) = (out.len() / WIDTH, number.stored_width());
    let values = out.as_chunks_mut::<WIDTH>().0;
    match (encoding, number) {
        (Encoding::PLAIN, Number::Exact { .. }) => {
            out.copy_from_slice(take(&mut bytes, count * WIDTH)?);
        }
        (Encoding::PLAIN, Number::Narrow { .. }) => {
            for (value, wide) in values.iter_mut().zip(take(&mut bytes, count * 4)?.as_chunks().0) {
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
            let streams = TensorRef::from_slice(&bytes[..count * WIDTH], &[WIDTH, count])?;
            let mut out = TensorMut::from_slice(out, &[count, WIDTH])?;
            Convert::new().permute(&[1, 0]).run_into(streams, &mut out)?;
        }
        (Encoding::DELTA_BINARY_PACKED, _) => {
            let mut next = values.iter_mut();
            let emit = |value| next.next().into_iter().for_each(|slot| *slot = low_bytes(value));
            let found = delta::decode(&mut bytes, count, emit)?;
            if found < count {
                bail!(Format, "damaged page: it has {found} of its {count} values");
            }
        }
        _ => {
            let bits = usize::from(take(&mut bytes, 1)?[0]);
            if bits > 32 {
                bail!(Format, "damaged page: dictionary indices of {bits} bits");
            }
            look_up(bytes, bits, dictionary.as_chunks().0, values)?;
        }
    }
    Ok(())
}

#[inline]
fn low_bytes<const WIDTH: usize>(value: u64) -> [u8; WIDTH] {
    let bytes = u128::from(value).to_le_bytes();
    std::array::from_fn(|index| bytes[index])
}

/// Passes each run in `bytes` to `fill`, with its part of `out`.
fn fill_runs<T>(
    mut bytes: &[u8],
    bits: usize,
    mut out: &mut [T],
    fill: impl Fn(Run<'_>, &mut [T]) -> Result<()>,
) -> Result<()> {
    while !out.is_empty() {
        let run = next_run(&mut bytes, bits)?;
        let (Run::Repeated { count, .. } | Run::Packed { count, .. }) = run;
        let here;
        (here, out) = out.split_at_mut(count.min(out.len()));
        fill(run, here)?;
    }
    Ok(())
}

/// Fills `out` with the entries that the indices in `bytes` select.
fn look_up<T: Copy>(bytes: &[u8], bits: usize, entries: &[T], out: &mut [T]) -> Result<()> {
    fill_runs(bytes, bits, out, |run, out| {
        let found = match run {
            Run::Repeated { value, .. } => entries.get(value as usize).map(|&e| out.fill(e)),
            Run::Packed { bytes, .. } => unpack(bytes, bits, entries, out),
        };
        let len = entries.len();
        found.ok_or_else(|| {
            error!(Format, "damaged page: an index is outside its dictionary of {len}")
        })
    })
}

fn unpack<T: Copy>(bytes: &[u8], bits: usize, entries: &[T], out: &mut [T]) -> Option<()> {
    if bits == 8 {
        for (value, &index) in out.iter_mut().zip(bytes) {
            *value = *entries.get(usize::from(index))?;
        }
        return Some(());
    }
    // One load serves as many indices as it is sure to hold.
    match bits {
        ..=14 => unpack_by::<T, 4>(bytes, bits, entries, out),
        15..=28 => unpack_by::<T, 2>(bytes, bits, entries, out),
        _ => unpack_by::<T, 1>(bytes, bits, entries, out),
    }
}

fn unpack_by<T: Copy, const STEP: usize>(
    bytes: &[u8],
    bits: usize,
    entries: &[T],
    out: &mut [T],
) -> Option<()> {
    let mask = (1 << bits) - 1;
    let fill = |values: &mut [T], first: usize| {
        let mut word = bits_at(bytes, first * bits);
        values.iter_mut().try_for_each(|value| {
            *value = *entries.get((word & mask) as usize)?;
            word >>= bits;
            Some(())
        })
    };
    let (groups, rest) = out.as_chunks_mut::<STEP>();
    for (index, group) in groups.iter_mut().enumerate() {
        fill(group, index * STEP)?;
    }
    fill(rest, groups.len() * STEP)
}
