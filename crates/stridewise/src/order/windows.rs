//! A share of a lazy table, as windows: the rows that are held and shuffled together.

use std::ops::Range;

use stridewise_core::error::Result;
use stridewise_core::memory::try_vec;

use super::{Random, portion};

/// A shuffled window has rows from this many places in its share.
const LANES: usize = 16;

/// Neighbouring stored rows of one part.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Slice {
    pub part: usize,
    pub rows: Range<usize>,
    /// The rows around them that the same reader goes through, over several windows.
    pub run: Range<usize>,
}

impl Slice {
    pub(super) fn new(part: usize, rows: Range<usize>) -> Self {
        Self { part, run: rows.clone(), rows }
    }
}

/// Slices one after another, whose rows are numbered through.
#[derive(Default)]
pub(super) struct Slices {
    slices: Vec<Slice>,
    ends: Vec<usize>,
}

impl Slices {
    pub fn new(mut slices: Vec<Slice>) -> Self {
        slices.retain(|slice| !slice.rows.is_empty());
        let (mut ends, mut rows) = (Vec::with_capacity(slices.len()), 0);
        for slice in &slices {
            rows += slice.rows.len();
            ends.push(rows);
        }
        Self { slices, ends }
    }

    pub fn rows(&self) -> usize {
        self.ends.last().copied().unwrap_or(0)
    }

    /// The slices of a range of the rows. Each keeps its run.
    pub fn cut(&self, rows: Range<usize>) -> Vec<Slice> {
        let (mut cut, mut row) = (Vec::new(), rows.start);
        let mut place = self.ends.partition_point(|&end| end <= row);
        while row < rows.end {
            let (slice, end) = (&self.slices[place], self.ends[place]);
            let start = slice.rows.end - (end - row);
            let count = end.min(rows.end) - row;
            cut.push(Slice { rows: start..start + count, ..slice.clone() });
            row += count;
            place += 1;
        }
        cut
    }

    /// Divides the rows between slices into `count` lanes of similar size, or one for each slice.
    fn lanes(&self, count: usize) -> Vec<Range<usize>> {
        let count = count.min(self.slices.len());
        let (mut lanes, mut slices_used, mut start) = (Vec::new(), 0, 0);
        for lanes_left in (1..=count).rev() {
            let wanted = start + (self.rows() - start) / lanes_left;
            let reaching = self.ends.partition_point(|&end| end < wanted) + 1;
            slices_used = reaching.clamp(slices_used + 1, self.slices.len() - (lanes_left - 1));
            lanes.push(start..self.ends[slices_used - 1]);
            start = self.ends[slices_used - 1];
        }
        lanes
    }
}

/// Stored rows that are read together, and the order in which what they give is used.
#[derive(Clone, Debug)]
pub(crate) struct Window {
    pub slices: Vec<Slice>,
    /// The draws that shuffle it.
    pub(super) random: Option<Random>,
    /// Of a window that other ranks left open, the places in its shuffled order that are still due.
    pub(super) kept: Option<Vec<Range<usize>>>,
    /// The elements of its first row that wrapped packing has given already.
    pub cut: usize,
}

impl Window {
    /// Divides a share into windows of at most about `window_rows`.
    ///
    /// If there are draws for each window, the share is read in lanes, side by side, and each
    /// window has its portion of every lane.
    pub(super) fn all_of(
        share: &[Slice],
        window_rows: usize,
        random: Option<impl Fn(usize) -> Random>,
    ) -> Vec<Self> {
        let share = share.iter().map(|slice| Slice::new(slice.part, slice.rows.clone()));
        let share = Slices::new(share.collect());
        let count = share.rows().div_ceil(window_rows);
        let lanes = share.lanes(if random.is_some() { LANES } else { 1 });
        let window = |number: usize| {
            let mut slices = Vec::new();
            for (place, lane) in lanes.iter().enumerate() {
                // Lanes round at different moments, or short ones would all add a row at once.
                let phase = portion(count, place, lanes.len()) as u128;
                let before = |window: usize| {
                    let rows = (lane.len() as u128 * window as u128 + phase) / count as u128;
                    lane.start + rows as usize
                };
                slices.extend(share.cut(before(number)..before(number + 1)));
            }
            let random = random.as_ref().map(|random| random(number));
            Self { slices, random, kept: None, cut: 0 }
        };
        (0..count).map(window).collect()
    }

    pub fn stored_rows(&self) -> usize {
        self.slices.iter().map(|slice| slice.rows.len()).sum()
    }

    /// The rows that it gives, if that is known without reading it.
    pub fn known_len(&self, is_mapped: bool) -> Option<usize> {
        match &self.kept {
            Some(kept) => Some(kept.iter().map(Range::len).sum()),
            None => (!is_mapped).then(|| self.stored_rows()),
        }
    }

    pub fn is_shuffled(&self) -> bool {
        self.random.is_some()
    }

    /// The order in which it gives the `rows` that were read.
    pub fn order(&self, rows: usize) -> Result<Vec<usize>> {
        let mut order = try_vec(rows)?;
        order.extend(0..rows);
        if let Some(random) = &self.random {
            random.clone().shuffle(&mut order)?;
        }
        let Some(kept) = &self.kept else { return Ok(order) };
        let places = kept.iter().flat_map(|range| range.start..range.end.min(rows));
        Ok(places.map(|place| order[place]).collect())
    }

    /// The window that gives only these ascending ranges of what this one gives.
    pub(super) fn keeping(&self, ranges: &[Range<usize>]) -> Self {
        let kept = match &self.kept {
            None => ranges.to_vec(),
            Some(earlier) => {
                let as_slices = earlier.iter().map(|range| Slice::new(0, range.clone()));
                let earlier = Slices::new(as_slices.collect());
                let cuts = ranges.iter().flat_map(|range| earlier.cut(range.clone()));
                cuts.map(|slice| slice.rows).collect()
            }
        };
        let keeps_first_row = ranges.first().is_some_and(|range| range.start == 0);
        Self {
            slices: self.slices.iter().map(|s| Slice::new(s.part, s.rows.clone())).collect(),
            random: self.random.clone(),
            kept: Some(kept),
            cut: if keeps_first_row { self.cut } else { 0 },
        }
    }
}
