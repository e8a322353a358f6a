//! A share of a stream as windows: the rows that were held and shuffled together.

use std::ops::Range;

use stridewise_core::error::Result;

use crate::order::{Random, portion};

/// A shuffled window had rows from this many places in its share.
const STRANDS: usize = 16;

/// A part, and neighbouring stored rows of it.
pub(super) type Slice = (usize, Range<usize>);

/// Slices one after another, whose rows are numbered through.
#[derive(Default)]
pub(super) struct Line {
    slices: Vec<Slice>,
    ends: Vec<usize>,
}

impl FromIterator<Slice> for Line {
    fn from_iter<I: IntoIterator<Item = Slice>>(slices: I) -> Self {
        let mut line = Self::default();
        for (part, rows) in slices.into_iter().filter(|(_, rows)| !rows.is_empty()) {
            line.ends.push(line.rows().saturating_add(rows.len()));
            line.slices.push((part, rows));
        }
        line
    }
}

impl Line {
    pub fn rows(&self) -> usize {
        self.ends.last().copied().unwrap_or(0)
    }

    /// The slices of a range of the rows.
    pub fn cut(&self, rows: Range<usize>) -> Vec<Slice> {
        let first = self.ends.partition_point(|&end| end <= rows.start);
        let mut cut = Vec::new();
        let mut row = rows.start;
        for ((part, whole), &end) in self.slices.iter().zip(&self.ends).skip(first) {
            if row >= rows.end {
                break;
            }
            let start = whole.end - (end - row);
            let count = end.min(rows.end) - row;
            cut.push((*part, start..start + count));
            row += count;
        }
        cut
    }

    /// Divides the rows between slices into `count` strands of like size, or one for each slice.
    fn strands(&self, count: usize) -> Vec<Range<usize>> {
        let mut strands = Vec::new();
        let mut slices_used = 0;
        let mut start = 0;
        for left in (1..=count.min(self.slices.len())).rev() {
            let wanted = start + (self.rows() - start) / left;
            let reaching = self.ends.partition_point(|&end| end < wanted) + 1;
            slices_used = reaching.clamp(slices_used + 1, self.slices.len() - (left - 1));
            strands.push(start..self.ends[slices_used - 1]);
            start = self.ends[slices_used - 1];
        }
        strands
    }

    /// Windows of at most about `window_rows`. `random` gives the draws of each, if it has any. Each
    /// shuffled window has its portion of several strands.
    pub fn windows(
        &self,
        window_rows: usize,
        random: impl Fn(usize) -> Option<Random>,
    ) -> Vec<Window> {
        let count = self.rows().div_ceil(window_rows);
        let strands = self.strands(if random(0).is_some() { STRANDS } else { 1 });
        let window = |number: usize| {
            let mut slices = Vec::new();
            for (place, strand) in strands.iter().enumerate() {
                let phase = portion(count, place, strands.len()) as u128;
                let before = |window: usize| {
                    let rows = (strand.len() as u128 * window as u128 + phase) / count as u128;
                    strand.start + rows as usize
                };
                slices.extend(self.cut(before(number)..before(number + 1)));
            }
            Window { slices, random: random(number), open: None }
        };
        (0..count).map(window).collect()
    }
}

/// Stored rows that were read together, and the order in which what they gave was used.
#[derive(Clone)]
pub(super) struct Window {
    pub slices: Vec<Slice>,
    pub random: Option<Random>,
    /// What is left of it, if a rank has stopped in it.
    pub open: Option<Open>,
}

#[derive(Clone)]
pub(super) struct Open {
    /// The rows that the whole window gives.
    pub rows: usize,
    /// The places in their shuffled order that are still due.
    pub places: Vec<Range<usize>>,
    /// The elements of the first of those that wrapped packing has given already.
    pub cut: usize,
}

impl Window {
    /// The rows that it gives, if that is known without reading it.
    pub fn known_len(&self, is_mapped: bool) -> Option<usize> {
        match &self.open {
            Some(open) => Some(open.places.iter().map(Range::len).sum()),
            None => (!is_mapped).then(|| self.slices.iter().map(|(_, rows)| rows.len()).sum()),
        }
    }

    /// The window that gives only these ascending `ranges` of the `len` rows that this one gives, and
    /// of the first of them only the elements from `cut` on.
    pub fn keeping(&self, len: usize, ranges: &[Range<usize>], cut: usize) -> Self {
        let whole = Open { rows: len, places: std::iter::once(0..len).collect(), cut: 0 };
        let open = self.open.as_ref().unwrap_or(&whole);
        let line: Line = open.places.iter().map(|places| (0, places.clone())).collect();
        let kept = ranges.iter().flat_map(|range| line.cut(range.clone()));
        let keeps_first_row = ranges.first().is_some_and(|range| range.start == 0);
        let open = Open {
            rows: open.rows,
            places: kept.map(|(_, places)| places).collect(),
            cut: if keeps_first_row { cut.max(open.cut) } else { cut },
        };
        Self { slices: self.slices.clone(), random: self.random.clone(), open: Some(open) }
    }
}

/// `slices` in their stored order, with neighbours joined, and then shuffled if there are draws.
pub(super) fn joined(mut slices: Vec<Slice>, random: Option<Random>) -> Result<Vec<Slice>> {
    slices.sort_by_key(|(part, rows)| (*part, rows.start));
    slices.dedup_by(|(part, rows), (last_part, last_rows)| {
        let touches = (*last_part, last_rows.end) == (*part, rows.start);
        if touches {
            last_rows.end = rows.end;
        }
        touches
    });
    random.map_or(Ok(()), |mut random| random.shuffle(&mut slices)).map(|()| slices)
}
