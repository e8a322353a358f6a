//! Where one rank was in a stream, and which rows it had therefore not given.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use stridewise_core::error::Result;

use super::damaged;
use super::runs::Reader;
use super::shares::Share;
use super::windows::{Slice, Window};

/// The rows that one hexadecimal digit of [`Seen::rows`] stands for.
const DIGIT_BITS: usize = 4;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct OldBookmark {
    /// The rows that the rank drew before `places`.
    pub drawn: usize,
    /// The next row of each source. Within a pool, these are the pool's first rows.
    pub places: Vec<OldPosition>,
    /// The rows that it had given of that pool.
    pub seen: Vec<Seen>,
}

/// One row in a rank's sequence of windows.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct OldPosition {
    pub sweep: u64,
    pub window: usize,
    pub index: usize,
    /// The elements of the row that wrapped packing has given already.
    pub cut: usize,
    /// The rows that the window gives, once it has been read whole.
    pub len: Option<usize>,
}

/// The rows of one window that a pool has given.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Seen {
    source: usize,
    sweep: u64,
    window: usize,
    len: Option<usize>,
    /// A bit for each row from `first` on, in hexadecimal digits, lowest bit first.
    first: usize,
    rows: String,
}

impl Seen {
    /// The rows at these ascending `indices`, one at least, of the window that `place` is in.
    pub fn new(source: usize, place: OldPosition, indices: &[usize]) -> Self {
        let first = indices[0];
        let mut digits = vec![0; (indices[indices.len() - 1] - first) / DIGIT_BITS + 1];
        for index in indices {
            digits[(index - first) / DIGIT_BITS] |= 1 << ((index - first) % DIGIT_BITS);
        }
        let rows = digits.into_iter().filter_map(|digit| char::from_digit(digit, 16)).collect();
        Self { source, sweep: place.sweep, window: place.window, len: place.len, first, rows }
    }

    fn indices(&self) -> Result<Vec<usize>> {
        let mut indices = Vec::new();
        for (number, digit) in self.rows.chars().enumerate() {
            let bits = digit.to_digit(16).ok_or_else(|| damaged("bookmark"))?;
            let set = (0..DIGIT_BITS).filter(|bit| bits >> bit & 1 == 1);
            indices.extend(set.map(|bit| self.first + number * DIGIT_BITS + bit));
        }
        Ok(indices)
    }
}

/// What ranks have not given of one sweep of one source.
#[derive(Default)]
pub(super) struct Unseen {
    pub sweep: u64,
    /// What is left of the windows that they had begun.
    pub windows: Vec<Window>,
    /// The stored rows that they had not come to.
    pub slices: Vec<Slice>,
}

impl OldBookmark {
    /// The rows that the rank has given whole.
    pub fn given_rows(&self) -> Result<usize> {
        self.seen.iter().try_fold(self.drawn, |rows, seen| Ok(rows + seen.indices()?.len()))
    }

    /// What the rank has not given of its earliest sweep of `share` that has anything left.
    pub fn unseen(&self, share: &Share<'_>, reader: &Reader<'_>) -> Result<Option<Unseen>> {
        let place = *self.places.get(share.number).ok_or_else(|| damaged("bookmark"))?;
        // A later sweep can be used up only by the pool, which then lists rows of it.
        let later = if share.repeats() { self.seen.len() as u64 + 1 } else { 0 };
        for sweep in place.sweep..=place.sweep + later {
            let start = if sweep == place.sweep {
                place
            } else {
                OldPosition { sweep, ..OldPosition::default() }
            };
            let unseen = self.unseen_from(start, share, reader)?;
            if !unseen.windows.is_empty() || !unseen.slices.is_empty() {
                return Ok(Some(unseen));
            }
        }
        Ok(None)
    }

    /// What it has not given from `start` to the end of that sweep.
    fn unseen_from(
        &self,
        start: OldPosition,
        share: &Share<'_>,
        reader: &Reader<'_>,
    ) -> Result<Unseen> {
        let sweep = start.sweep;
        let windows = share.windows(sweep)?;
        if start.window > windows.len() || (!share.repeats() && sweep > 0) {
            return Err(damaged("bookmark"));
        }
        let mut unseen = Unseen { sweep, ..Unseen::default() };
        for (number, window) in windows.into_iter().enumerate().skip(start.window) {
            let here = if number == start.window { start } else { OldPosition::default() };
            let address = (share.number, sweep, number);
            let seen = self.seen.iter().find(|s| (s.source, s.sweep, s.window) == address);
            if (here.index, here.cut) == (0, 0) && seen.is_none() {
                match window.open {
                    Some(_) => unseen.windows.push(window),
                    None => unseen.slices.extend(window.slices),
                }
                continue;
            }
            let saved_len = here.len.or(seen.and_then(|seen| seen.len));
            let len = match window.known_len(share.source.is_mapped).or(saved_len) {
                Some(len) => len,
                // The state was saved shortly before rows that could not be read.
                None => reader.read(share, &window)?.map_or(0, |buffer| buffer.samples.len()),
            };
            let left = gaps(here.index..len, &seen.map_or(Ok(Vec::new()), Seen::indices)?)?;
            if !left.is_empty() {
                unseen.windows.push(window.keeping(len, &left, here.cut));
            }
        }
        Ok(unseen)
    }
}

/// The ranges of `all` that lie between the ascending `taken`.
fn gaps(all: Range<usize>, taken: &[usize]) -> Result<Vec<Range<usize>>> {
    let mut gaps = Vec::new();
    let mut start = all.start;
    for &index in taken.iter().chain([&all.end]) {
        if index < start {
            return Err(damaged("bookmark"));
        }
        if index > start {
            gaps.push(start..index);
        }
        start = index + 1;
    }
    Ok(gaps)
}
