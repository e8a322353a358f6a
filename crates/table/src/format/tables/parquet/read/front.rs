//! The first bytes of a compressed page, from only the first of its stored bytes.

use std::io::Read;

use crate::format::tables::codec::Codec;
use crate::format::tables::measure::share;
use crate::format::tables::parquet::hybrid::little_endian;
use crate::format::tables::parquet::thrift::varint;

/// zstd gives nothing until it has a whole block, which holds this much.
const ZSTD_BLOCK_BYTES: usize = 128 << 10;

impl Codec {
    /// Whether [`decompress_front`](Self::decompress_front) can work.
    pub(super) fn has_readable_front(self) -> bool {
        !matches!(self, Self::Lz4Hadoop | Self::Lz4Frame)
    }

    /// About how many of the `stored` bytes of a page of `len` it takes to get its first.
    pub(super) fn least_for_front(self, stored: usize, len: usize) -> usize {
        if self == Self::Zstd { share(stored, ZSTD_BLOCK_BYTES, len).min(stored) } else { 0 }
    }

    /// The first `len` bytes, unless `input` is too short for them or is damaged.
    pub(super) fn decompress_front(self, input: &[u8], len: usize) -> Option<Vec<u8>> {
        let mut front = Front { input, out: Vec::new(), len };
        match self {
            // Their crates decode only whole blocks.
            Self::Snappy => front.snappy(),
            Self::Lz4Block => front.lz4(),
            _ => self
                .decoder(input)
                .ok()?
                .take(len as u64)
                .read_to_end(&mut front.out)
                .ok()
                .map(drop),
        };
        (front.out.len() == len).then_some(front.out)
    }
}

/// Both snappy and lz4 are a series of literal bytes, and of copies from what came before.
struct Front<'a> {
    input: &'a [u8],
    out: Vec<u8>,
    /// Where `out` stops.
    len: usize,
}

impl Front<'_> {
    /// After the total length, the low two bits of a tag give each element's kind.
    fn snappy(&mut self) -> Option<()> {
        const LITERAL: usize = 0;
        const NEAR_COPY: usize = 1;
        const COPY: usize = 2;
        /// A literal's size from here up stands for a length in the next 1 to 4 bytes.
        const LONG_LITERAL: usize = 60;
        varint(&mut self.input).ok()?;
        while self.out.len() < self.len {
            let tag = self.number(1)?;
            let (kind, size) = (tag & 3, tag >> 2);
            match kind {
                LITERAL if size < LONG_LITERAL => self.literal(size + 1)?,
                LITERAL => {
                    let size = self.number(size - LONG_LITERAL + 1)?;
                    self.literal(size + 1)?;
                }
                NEAR_COPY => {
                    let distance = (size >> 3) << 8 | self.number(1)?;
                    self.copy(distance, 4 + (size & 7))?;
                }
                _ => {
                    let distance = self.number(if kind == COPY { 2 } else { 4 })?;
                    self.copy(distance, size + 1)?;
                }
            }
        }
        Some(())
    }

    /// The halves of a token give the lengths of a literal and of the copy after it.
    fn lz4(&mut self) -> Option<()> {
        const SHORTEST_COPY: usize = 4;
        while self.out.len() < self.len {
            let token = self.number(1)?;
            let size = self.lz4_length(token >> 4)?;
            self.literal(size)?;
            let distance = self.number(2)?;
            let size = self.lz4_length(token & 0x0f)?;
            self.copy(distance, SHORTEST_COPY + size)?;
        }
        Some(())
    }

    /// A length that fills its half of the token goes on in bytes, up to one that is not full.
    fn lz4_length(&mut self, mut length: usize) -> Option<usize> {
        let mut goes_on = length == 0x0f;
        while goes_on {
            let more = self.number(1)?;
            length += more;
            goes_on = more == 0xff;
        }
        Some(length)
    }

    /// Takes a little-endian number of `width` bytes.
    fn number(&mut self, width: usize) -> Option<usize> {
        Some(little_endian(self.input.split_off(..width)?) as usize)
    }

    fn literal(&mut self, size: usize) -> Option<()> {
        let wanted = size.min(self.len - self.out.len());
        self.out.extend(self.input.split_off(..wanted)?);
        Some(())
    }

    /// A copy may overlap what it writes.
    fn copy(&mut self, distance: usize, size: usize) -> Option<()> {
        let start = self.out.len().checked_sub(distance)?;
        for at in start..start + size.min(self.len - self.out.len()) {
            self.out.push(*self.out.get(at)?);
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_front_of_the_stored_bytes_gives_a_front_of_the_plain_ones_or_nothing() {
        let noise =
            (0..3000_u32).map(|n| (n.wrapping_mul(n).wrapping_mul(2_654_435_761) >> 24) as u8);
        let noise: Vec<u8> = noise.collect();
        let plain = [&noise[..7], &[5; 600], &noise, &noise[..9], &noise[..300]].concat();
        let snappy = snap::raw::Encoder::new().compress_vec(&plain).unwrap();
        for (codec, stored) in
            [(Codec::Snappy, snappy), (Codec::Lz4Block, lz4_flex::compress(&plain))]
        {
            for len in (0..=plain.len()).step_by(89).chain([plain.len()]) {
                assert_eq!(codec.decompress_front(&stored, len).unwrap(), plain[..len]);
                let short = codec.decompress_front(&stored[..100], len);
                assert!(short.as_ref().is_none_or(|front| *front == plain[..len]));
                assert!(short.is_some() || len > 600);
            }
        }
    }
}
