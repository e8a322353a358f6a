//! Where one rank is in a stream, and which rows it has therefore not given.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use stridewise_core::error::{Result, bail, error};

use super::{Share, Slice, Window};

/// The rows that one hexadecimal digit of [`Seen::rows`] stands for.
const DIGIT_BITS: usize = 4;

/// Where a rank goes on from. It is part of saved states.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Bookmark {
    /// The rows that it drew before `places`.
    pub drawn: usize,
    /// The next row of each source. Within a pool, these are the pool's first rows.
    pub places: Vec<Place>,
    /// How many units of that pool it has given, and their rows.
    pub units: usize,
    pub seen: Vec<Seen>,
}

/// One row in a rank's sequence of windows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Place {
    pub sweep: u64,
    pub window: usize,
    pub index: usize,
    /// The elements of the row that wrapped packing has given already.
    pub cut: usize,
    /// The rows that the window gives, once it has been read whole.
    pub len: Option<usize>,
}

/// The rows of one window that a pool has given.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Seen {
    pub source: usize,
    pub sweep: u64,
    pub window: usize,
    pub len: Option<usize>,
    /// A bit for each row from `first` on, in hexadecimal digits, lowest bit first.
    first: usize,
    rows: String,
}

impl Seen {
    /// The rows at these ascending `indices`, one at least, of the window that `place` is in.
    pub fn new(source: usize, place: Place, indices: &[usize]) -> Self {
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
            let bits = digit.to_digit(16).ok_or_else(damaged)?;
            let set = (0..DIGIT_BITS).filter(|bit| bits >> bit & 1 == 1);
            indices.extend(set.map(|bit| self.first.saturating_add(number * DIGIT_BITS + bit)));
        }
        Ok(indices)
    }
}

/// What ranks have not given of one sweep of one source.
#[derive(Default)]
pub(crate) struct Unseen {
    pub(super) sweep: u64,
    /// What is left of the windows that they had begun.
    pub(super) windows: Vec<Window>,
    /// The stored rows that they had not come to.
    pub(super) slices: Vec<Slice>,
}

impl Bookmark {
    /// The rows that the rank has given whole.
    pub(super) fn given_rows(&self) -> Result<usize> {
        let mut rows = self.drawn;
        for seen in &self.seen {
            rows = rows.saturating_add(seen.indices()?.len());
        }
        Ok(rows)
    }

    /// What the rank has not given of its earliest sweep of `source` that has anything left.
    pub(super) fn unseen(&self, source: usize, share: &Share) -> Result<Option<Unseen>> {
        let Some(place) = self.places.get(source) else { return Err(damaged()) };
        let seen = self.seen.iter().filter(|seen| seen.source == source);
        let last_touched = seen.map(|seen| seen.sweep).fold(place.sweep, u64::max);
        if last_touched - place.sweep > self.given_rows()? as u64 + 1 {
            return Err(damaged());
        }
        let last = if share.repeats { last_touched.saturating_add(1) } else { place.sweep };
        for sweep in place.sweep..=last {
            let unseen = self.unseen_of_sweep(source, share, sweep)?;
            if !unseen.windows.is_empty() || !unseen.slices.is_empty() {
                return Ok(Some(unseen));
            }
        }
        Ok(None)
    }

    fn unseen_of_sweep(&self, source: usize, share: &Share, sweep: u64) -> Result<Unseen> {
        let place = self.places[source];
        let mut unseen = Unseen { sweep, ..Unseen::default() };
        let passed = if sweep == place.sweep { place.window } else { 0 };
        for (number, window) in share.windows(sweep)?.into_iter().enumerate().skip(passed) {
            let here = Some(place).filter(|p| (p.sweep, p.window) == (sweep, number));
            let here = here.filter(|place| place.index > 0 || place.cut > 0);
            let address = (source, sweep, number);
            let seen = self.seen.iter().find(|s| (s.source, s.sweep, s.window) == address);
            if here.is_none() && seen.is_none() {
                match window.kept {
                    Some(_) => unseen.windows.push(window),
                    None => unseen.slices.extend(window.slices),
                }
                continue;
            }
            let saved_len = here.and_then(|place| place.len).or(seen.and_then(|seen| seen.len));
            let Some(len) = window.known_len(share.is_mapped()).or(saved_len) else {
                bail!(
                    Value,
                    "the state was saved shortly before rows that could not be read: go on from it \
                     with its own world_size and batches, and reshard a later state"
                );
            };
            let start = here.map_or(0, |place| place.index);
            let left = gaps(start..len, &seen.map_or(Ok(Vec::new()), Seen::indices)?)?;
            if !left.is_empty() {
                let mut window = window.keeping(&left);
                window.cut = window.cut.max(here.map_or(0, |place| place.cut));
                unseen.windows.push(window);
            }
        }
        Ok(unseen)
    }
}

/// The ranges of `all` that lie between the ascending `taken`.
fn gaps(all: Range<usize>, taken: &[usize]) -> Result<Vec<Range<usize>>> {
    let (mut gaps, mut start) = (Vec::new(), all.start);
    for &index in taken.iter().chain([&all.end]) {
        if index < start {
            return Err(damaged());
        }
        if index > start {
            gaps.push(start..index);
        }
        start = index.saturating_add(1);
    }
    Ok(gaps)
}

fn damaged() -> stridewise_core::error::Error {
    error!(Value, "the state's bookmark is damaged")
}
