//! What JSON and CSV share: finding rows in a stream of text, and building columns of their values.

mod arrays;
mod builder;
mod cutter;
mod fault;
mod framing;
mod number;
mod rows;
mod sample;
mod time;

pub(super) use builder::{Builder, Children, Values};
pub(super) use cutter::{Grammar, Splitter, Text, TextCutter};
pub(super) use fault::{Fault, shown};
pub(super) use framing::Framing;
pub(super) use number::{Number, NumberKinds};
pub(super) use rows::{Rows, not_utf8};
pub(super) use sample::{Lesson, learn_from};

/// The most bytes in a line, or in a row that has several.
const MOST_ROW_BYTES: usize = 256 << 20;

pub(super) const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// Where the first byte from `at` on that `is_wanted` lies, or else the end of `bytes`.
///
/// It is made for the short runs between the marks of a row, where a call of memchr would cost more
/// than the search. `is_wanted` must not branch, so that 16 bytes are compared at once.
#[inline(always)]
pub(super) fn find(bytes: &[u8], mut at: usize, is_wanted: impl Fn(u8) -> bool) -> usize {
    while let Some(block) = bytes.get(at..).and_then(<[u8]>::first_chunk::<16>) {
        let mut marks = [0; 16];
        for (mark, &byte) in marks.iter_mut().zip(block) {
            *mark = if is_wanted(byte) { u8::MAX } else { 0 };
        }
        let marks = u128::from_le_bytes(marks);
        if marks != 0 {
            return at + marks.trailing_zeros() as usize / 8;
        }
        at += block.len();
    }
    (at..bytes.len()).find(|&at| is_wanted(bytes[at])).unwrap_or(bytes.len())
}
