//! Listed rows, sorted into the chunks that hold them, so that each chunk's type is looked at once.

use stridewise_core::error::Result;
use stridewise_core::memory::try_collect;

use super::{Chunk, Entry, Leaf};
use crate::column::as_run;
use crate::column::parts::{overlaps, position};

/// Some of a list of rows, which lie in one chunk.
#[derive(Clone, Copy)]
pub(in crate::table) struct Group<'a> {
    /// Their places in the chunk.
    pub rows: &'a [usize],
    /// Their places in the list.
    pub turns: &'a [usize],
    /// What is added to each of `rows`.
    pub first: usize,
}

impl Group<'_> {
    /// Each row, with its turn.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = (usize, usize)> {
        self.rows.iter().zip(self.turns).map(|(row, &turn)| (self.first + row, turn))
    }
}

type Visit<'a> = &'a mut dyn FnMut(Leaf<'_>, Group<'_>) -> Result<()>;

impl Entry {
    /// Passes each of `rows`, which are in range, to `visit` once, with others of its chunk.
    pub(in crate::table) fn for_each_group(&self, rows: &[usize], visit: Visit<'_>) -> Result<()> {
        let numbers = try_collect(0..rows.len())?;
        let Some(run) = as_run(rows) else { return self.visit_rows(rows, &numbers, visit) };
        let mut turns = &numbers[..];
        for (chunk, own) in overlaps(&self.ends, run) {
            let group =
                Group { rows: &numbers[..own.len()], turns: &turns[..own.len()], first: own.start };
            turns = &turns[own.len()..];
            self.chunks[chunk].visit(group, visit)?;
        }
        Ok(())
    }

    fn visit_rows(&self, rows: &[usize], turns: &[usize], visit: Visit<'_>) -> Result<()> {
        if let [chunk] = &self.chunks[..] {
            return chunk.visit(Group { rows, turns, first: 0 }, visit);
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
            let group = Group { rows: &places[own.clone()], turns: &turns[own], first: 0 };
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
            Self::Picked(source, picked) => {
                let rows = picked.slice(group.first..picked.len()).at(group.rows)?;
                source.visit_rows(&rows, group.turns, visit)
            }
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
