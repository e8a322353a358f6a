//! Listed rows, sorted into the chunks that hold them, so that each chunk's type is looked at once.

use std::ops::Range;

use stridewise_core::error::Result;
use stridewise_core::memory::try_collect;

use super::{Chunk, Entry, Leaf};

use crate::column::parts::{overlaps, position};

/// Some of a list of rows, which lie in one chunk. A row's *turn* is its place in the list.
#[derive(Clone)]
pub(in crate::table) enum Group<'a> {
    /// Neighbours, whose turns follow one another too.
    Run { rows: Range<usize>, first_turn: usize },
    /// `first` is added to each of `rows`.
    Listed { rows: &'a [usize], turns: &'a [usize], first: usize },
}

impl Group<'_> {
    pub fn len(&self) -> usize {
        match self {
            Self::Run { rows, .. } => rows.len(),
            Self::Listed { rows, .. } => rows.len(),
        }
    }

    /// The same rows in an array that has so many more before them.
    pub fn after(self, count: usize) -> Self {
        match self {
            Self::Run { rows, first_turn } => {
                Self::Run { rows: count + rows.start..count + rows.end, first_turn }
            }
            Self::Listed { rows, turns, first } => {
                Self::Listed { rows, turns, first: count + first }
            }
        }
    }

    /// Passes each row to `visit`, with its turn.
    #[inline(always)]
    pub fn each(self, mut visit: impl FnMut(usize, usize) -> Result<()>) -> Result<()> {
        match self {
            Self::Run { rows, first_turn } => {
                rows.enumerate().try_for_each(|(at, row)| visit(row, first_turn + at))
            }
            Self::Listed { rows, turns, first } => {
                rows.iter().zip(turns).try_for_each(|(row, &turn)| visit(first + row, turn))
            }
        }
    }
}

type Visit<'a> = &'a mut dyn FnMut(Leaf<'_>, Group<'_>) -> Result<()>;

impl Entry {
    /// Passes each of `rows`, which are in range, to `visit` once, with others of its chunk.
    pub(in crate::table) fn for_each_group(
        &self,
        rows: &[usize],
        is_run: bool,
        visit: Visit<'_>,
    ) -> Result<()> {
        let Some(&first) = rows.first().filter(|_| is_run) else {
            return self.visit_rows(rows, &try_collect(0..rows.len())?, visit);
        };
        let mut first_turn = 0;
        for (chunk, rows) in overlaps(&self.ends, first..first + rows.len()) {
            let count = rows.len();
            self.chunks[chunk].visit(Group::Run { rows, first_turn }, visit)?;
            first_turn += count;
        }
        Ok(())
    }

    fn visit_rows(&self, rows: &[usize], turns: &[usize], visit: Visit<'_>) -> Result<()> {
        if let [chunk] = &self.chunks[..] {
            return chunk.visit(Group::Listed { rows, turns, first: 0 }, visit);
        }
        // Rows in their stored order are in the same chunk as the last, and need no search.
        let (mut chunk, mut span) = (0, 0..self.ends[0]);
        let mut places = try_collect(rows.iter().copied())?;
        let mut chunks = try_collect(places.iter_mut().map(|place| {
            if !span.contains(place) {
                let within;
                (chunk, within) = position(&self.ends, *place);
                span = *place - within..self.ends[chunk];
            }
            *place -= span.start;
            chunk
        }))?;
        let mut sorted_turns = Vec::new();
        if self.chunks.len() <= rows.len() && !chunks.is_sorted() {
            let order = sorting_order(&chunks, self.chunks.len())?;
            let sorted = |list: &[usize]| try_collect(order.iter().map(|&at| list[at]));
            (chunks, places, sorted_turns) = (sorted(&chunks)?, sorted(&places)?, sorted(turns)?);
        }
        let turns = if sorted_turns.is_empty() { turns } else { &sorted_turns };
        let mut start = 0;
        for run in chunks.chunk_by(usize::eq) {
            let own = start..start + run.len();
            start = own.end;
            let group = Group::Listed { rows: &places[own.clone()], turns: &turns[own], first: 0 };
            self.chunks[run[0]].visit(group, visit)?;
        }
        Ok(())
    }
}

impl Chunk {
    fn visit(&self, group: Group<'_>, visit: Visit<'_>) -> Result<()> {
        match self {
            Self::Tensors(column) => visit(Leaf::Tensors(column), group),
            Self::Stored(stored) => visit(Leaf::Stored(stored), group),
            Self::Picked(source, picked) => match group {
                Group::Run { rows, first_turn } => {
                    let turns = try_collect(first_turn..first_turn + rows.len())?;
                    source.visit_rows(&picked[rows], &turns, visit)
                }
                Group::Listed { rows, turns, first } => {
                    source.visit_rows(&picked.slice(first..picked.len()).at(rows)?, turns, visit)
                }
            },
        }
    }
}

/// The order that sorts `keys`, which are below `limit`, found by counting them.
fn sorting_order(keys: &[usize], limit: usize) -> Result<Vec<usize>> {
    let mut starts = try_collect((0..limit + 1).map(|_| 0))?;
    keys.iter().for_each(|&key| starts[key + 1] += 1);
    (1..limit).for_each(|key| starts[key] += starts[key - 1]);
    let mut order = try_collect(keys.iter().map(|_| 0))?;
    for (at, &key) in keys.iter().enumerate() {
        order[starts[key]] = at;
        starts[key] += 1;
    }
    Ok(order)
}
