//! A scan's coded data, as a stream of bits.

use std::ops::Range;

use stridewise_core::error::Result;
use stridewise_core::memory::try_vec;

use super::{broken, cut_short};

const FIRST_RESTART: u8 = 0xd0;
/// The numbers of restart markers go round after this many.
const RESTART_NUMBERS: usize = 8;
/// Bits are loaded this many bytes at a time.
const WORD: usize = 8;

/// Coded data without its markers, and without the zero that follows each byte of ones.
pub(super) struct Unstuffed {
    bytes: Vec<u8>,
    /// The bytes from each restart to the next.
    pub intervals: Vec<Range<usize>>,
    /// How many of the file's bytes it took up.
    pub stored_len: usize,
}

impl Unstuffed {
    /// Reads `count` intervals from the start of `stored`, up to the marker that ends the last.
    pub fn new(stored: &[u8], count: usize) -> Result<Self> {
        let (mut bytes, mut intervals) = (try_vec(stored.len() + WORD)?, try_vec(count)?);
        let (mut start, mut rest) = (0, stored);
        loop {
            let len = memchr::memchr(0xff, rest).ok_or_else(cut_short)?;
            bytes.extend_from_slice(&rest[..len]);
            rest = &rest[len..];
            while rest.get(1) == Some(&0xff) {
                rest = &rest[1..];
            }
            let marker = *rest.get(1).ok_or_else(cut_short)?;
            if marker == 0 {
                bytes.push(0xff);
            } else {
                let restart = FIRST_RESTART + (intervals.len() % RESTART_NUMBERS) as u8;
                intervals.push(start..bytes.len());
                start = bytes.len();
                if intervals.len() == count {
                    bytes.extend([0; WORD]);
                    return Ok(Self { bytes, intervals, stored_len: stored.len() - rest.len() });
                } else if marker != restart {
                    return Err(broken("a restart marker is missing"));
                }
            }
            rest = &rest[2..];
        }
    }

    /// The bits from the byte `start` on.
    pub fn bits_from(&self, start: usize) -> Bits<'_> {
        let mut bits = Bits { bytes: &self.bytes, loaded: start, buffer: 0, count: 0 };
        bits.refill();
        bits
    }
}

/// A place in coded data. Past the end there are zeros, so its user must look at
/// [`Bits::bytes_read`] from time to time.
#[derive(Clone, Copy)]
pub(super) struct Bits<'a> {
    bytes: &'a [u8],
    loaded: usize,
    /// The next bits, from the top.
    buffer: u64,
    /// How many of them come before the byte `loaded`.
    count: u32,
}

impl Bits<'_> {
    /// The next `count` bits. If no more than 31 are dropped between refills, 25 are always there,
    /// so a table can be looked up without waiting for the next refill.
    #[inline(always)]
    pub fn peek(&self, count: u32) -> usize {
        (self.buffer >> (u64::BITS - count)) as usize
    }

    #[inline(always)]
    pub fn drop(&mut self, count: u32) {
        self.buffer <<= count;
        self.count -= count;
    }

    /// Brings the buffer to 56 bits or more.
    #[inline(always)]
    pub fn refill(&mut self) {
        let at = self.loaded.min(self.bytes.len() - WORD);
        let word = self.bytes[at..].first_chunk().copied().unwrap_or_default();
        self.buffer |= u64::from_be_bytes(word) >> self.count;
        self.loaded += (63 - self.count as usize) / 8;
        self.count |= 56;
    }

    /// Takes a number of `size` bits.
    #[inline(always)]
    pub fn take_number(&mut self, size: u32) -> i16 {
        let number = number_at_top(self.buffer, size);
        self.drop(size);
        number
    }

    /// The number of bytes from the start of the data that any dropped bit is in.
    pub fn bytes_read(&self) -> usize {
        self.loaded - self.count as usize / 8
    }
}

/// The number that the top `size` bits stand for. A negative one has its magnitude inverted.
#[inline(always)]
pub(super) fn number_at_top(buffer: u64, size: u32) -> i16 {
    let digits = (buffer >> 1 >> (63 - size)) as i64;
    let if_negative = !(buffer as i64 >> 63);
    (digits - (((1 << size) - 1) & if_negative)) as i16
}
