//! A chunk's dictionary of numbers, and the pages of indices into it.

use stridewise_core::error::{Result, bail, error};
use stridewise_core::memory::Buffer;

use crate::format::tables::parquet::hybrid::{GROUP, Run, bits_at, fill_runs};
use crate::format::tables::parquet::thrift::take;

/// The bytes that are at hand for each group of indices: the widest group, and a word more.
const GROUP_REACH: usize = 32;

pub(super) struct Dictionary {
    /// Decoded.
    values: Buffer,
    /// Whether it holds every value of its width in order, as ours for narrow integers do.
    is_identity: bool,
    /// If the indices themselves are wanted, the count of values that they select among.
    keys_below: Option<usize>,
}

impl Dictionary {
    /// A dictionary of `values` that have `width` bytes each.
    pub fn new(values: Buffer, width: usize) -> Self {
        let is_own_index = |(index, value): (usize, &[u8])| *value == index.to_le_bytes()[..width];
        let is_identity = width <= size_of::<u16>()
            && values.len() == width << (8 * width)
            && values.as_slice().chunks_exact(width).enumerate().all(is_own_index);
        Self { values, is_identity, keys_below: None }
    }

    pub fn empty() -> Self {
        Self { values: Buffer::from_vec(Vec::<u8>::new()), is_identity: false, keys_below: None }
    }

    /// One that gives its indices as 32-bit keys into `count` values that are held elsewhere.
    pub fn of_keys(count: usize) -> Self {
        Self { keys_below: Some(count), ..Self::empty() }
    }

    /// Fills `out` with the values that a page's `indices` select. Those begin with their width.
    pub fn look_up<const WIDTH: usize>(
        &self,
        indices: &[u8],
        out: &mut [[u8; WIDTH]],
    ) -> Result<()> {
        if const { WIDTH == size_of::<u32>() }
            && let Some(count) = self.keys_below
        {
            let key = |index: usize| {
                (index < count).then(|| *index.to_le_bytes().first_chunk().expect("a key fits"))
            };
            return self.select(indices, out, count, key);
        }
        let (values, _) = self.values.as_slice().as_chunks::<WIDTH>();
        self.select(indices, out, values.len(), |index| values.get(index).copied())
    }

    fn select<const WIDTH: usize>(
        &self,
        mut indices: &[u8],
        out: &mut [[u8; WIDTH]],
        len: usize,
        value_at: impl Fn(usize) -> Option<[u8; WIDTH]> + Copy,
    ) -> Result<()> {
        let bits = usize::from(take(&mut indices, 1)?[0]);
        if bits > u32::BITS as usize {
            bail!(Format, "damaged page: dictionary indices of {bits} bits");
        }
        fill_runs(indices, bits, out, |run, out| {
            let found = match run {
                Run::Repeated { value: index, .. } => {
                    value_at(index as usize).map(|value| out.fill(value))
                }
                Run::Packed { bytes, .. } if self.is_identity && bits == 8 * WIDTH => {
                    let out = out.as_flattened_mut();
                    out.copy_from_slice(&bytes[..out.len()]);
                    Some(())
                }
                Run::Packed { bytes, .. } => look_up_packed(bytes, bits, value_at, out),
            };
            found.ok_or_else(|| {
                error!(Format, "damaged page: an index is outside its dictionary of {len}")
            })
        })
    }
}

/// Fills `out` from packed indices of `bits` bits. `None` if one has no value.
fn look_up_packed<T: Copy>(
    bytes: &[u8],
    bits: usize,
    value_at: impl Fn(usize) -> Option<T> + Copy,
    out: &mut [T],
) -> Option<()> {
    // With the width as a constant, so is every offset and shift. Writers give up on a dictionary
    // long before its indices are wider than these.
    macro_rules! whole_groups {
        ($($width:literal)*) => {
            match bits {
                $($width => look_up_groups::<T, $width>(bytes, value_at, out)?,)*
                _ => 0,
            }
        };
    }
    let done = whole_groups!(1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20);
    for (place, value) in out.iter_mut().enumerate().skip(done) {
        let index = bits_at(bytes, place * bits) & ((1 << bits) - 1);
        *value = value_at(index as usize)?;
    }
    Some(())
}

/// Fills `out` a group at a time until it, or `bytes`, nears its end. Returns how far it came.
#[inline(never)]
fn look_up_groups<T: Copy, const BITS: usize>(
    mut bytes: &[u8],
    value_at: impl Fn(usize) -> Option<T>,
    out: &mut [T],
) -> Option<usize> {
    let mut done = 0;
    for group in out.as_chunks_mut::<GROUP>().0 {
        let Some(packed) = bytes.first_chunk::<GROUP_REACH>() else { break };
        for (place, value) in group.iter_mut().enumerate() {
            let at = place * BITS;
            let word = u32::from_le_bytes(*packed[at / 8..].first_chunk()?);
            let index = word >> (at % 8) & ((1 << BITS) - 1);
            *value = value_at(index as usize)?;
        }
        bytes = &bytes[BITS..];
        done += GROUP;
    }
    Some(done)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn indices_of_every_width_select_their_values() {
        let values: Vec<u32> = (0..1 << 22).map(|index: u32| !index).collect();
        for bits in 1..=32 {
            let most = (1_usize << bits).min(values.len()) - 1;
            let indices: Vec<usize> = (0..403).map(|n| most - n * 7919 % (most + 1)).collect();
            let mut bytes = vec![0; (indices.len() * bits).div_ceil(8)];
            for at in 0..indices.len() * bits {
                bytes[at / 8] |= ((indices[at / bits] >> (at % bits) & 1) as u8) << (at % 8);
            }
            let mut out = vec![0; indices.len()];
            look_up_packed(&bytes, bits, |at| values.get(at).copied(), &mut out).unwrap();
            assert!(out.iter().zip(&indices).all(|(&value, &index)| value == values[index]));
            assert_eq!(
                look_up_packed(&bytes, bits, |at| values[..most].get(at).copied(), &mut out),
                None
            );
        }
    }
}
