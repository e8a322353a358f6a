//! Reads the rows around those of a buffer, which its windows reach.
//!
//! A buffer's rows and their neighbours are held in their stored order, each once. So every row has
//! its own neighbours beside it, and only the source's first and last row are at an edge.

use std::ops::Range;

use stridewise_core::error::Result;
use stridewise_table::column::parts::{overlaps, position};

use super::held::Origin;
use super::reading::{Ranges, Readers, Reading};
use crate::order::Slice;

/// Units that lie between those of a buffer. They are read from both ends.
struct Gap {
    unread: Range<usize>,
    /// The rows that are wanted from its start, and from its end.
    wanted: [usize; 2],
    found: [usize; 2],
    ranges: Ranges,
}

impl Reading<'_> {
    /// The rows that are within a window's reach of `slices`, and not in them.
    pub fn neighbours(&self, slices: &[Slice], threads: usize) -> Result<Ranges> {
        let mut gaps = self.gaps(slices);
        // Where a filter leaves few rows, or a part has few, it takes several rounds to find enough.
        for side in [0, 1] {
            loop {
                let steps: Vec<_> = gaps.iter_mut().map(|gap| self.next_step(gap, side)).collect();
                let slices: Vec<_> = steps.iter().flat_map(|units| self.slices_of(units)).collect();
                if slices.is_empty() {
                    break;
                }
                let read = self.read(&slices, &[], &mut Readers::new(), threads);
                read.failure.map_or(Ok(()), |failure| Err(failure.error))?;
                for (table, origin) in read.ranges {
                    let gap = &mut gaps[steps.partition_point(|units| units.end <= origin.unit)];
                    gap.found[side] += table.len();
                    gap.ranges.push((table, origin));
                }
            }
        }
        let mut all = Ranges::new();
        gaps.into_iter().try_for_each(|gap| gap.add_wanted_rows(&mut all)).map(|()| all)
    }

    /// Their units are counted through all the source's parts.
    fn gaps(&self, slices: &[Slice]) -> Vec<Gap> {
        let (back, ahead) = self.pipeline.schema.collator.program().window_reach();
        let table = &self.scan.table;
        let in_source = |Slice { part, units, .. }: &Slice| {
            let first = table.start_of(*part) * self.scale;
            first + units.start..first + units.end
        };
        let mut covered: Vec<_> = slices.iter().map(in_source).collect();
        covered.sort_by_key(|units| units.start);
        let end = table.stored_rows() * self.scale;
        let starts = [0].into_iter().chain(covered.iter().map(|units| units.end));
        let ends = covered.iter().map(|units| units.start).chain([end]);
        let gap = |unread: Range<usize>| Gap {
            wanted: [
                if unread.start > 0 { ahead } else { 0 },
                if unread.end < end { back } else { 0 },
            ],
            unread,
            found: [0, 0],
            ranges: Ranges::new(),
        };
        starts.zip(ends).filter(|(start, end)| start < end).map(|(a, b)| gap(a..b)).collect()
    }

    /// Takes the units to read next from one `side` of `gap`: as many rows as are missing if they are
    /// counted, and otherwise one piece.
    fn next_step(&self, gap: &mut Gap, side: usize) -> Range<usize> {
        let Range { start, end } = gap.unread;
        let missing = gap.wanted[side].saturating_sub(gap.found[side]);
        let count = match side {
            _ if missing == 0 || start == end => 0,
            _ if self.scale == 1 => missing,
            0 => self.piece_around(start).end - start,
            _ => end - self.piece_around(end - 1).start,
        };
        let count = count.min(end - start);
        if side == 0 {
            gap.unread.start += count;
            start..start + count
        } else {
            gap.unread.end -= count;
            end - count..end
        }
    }

    /// The units of the piece that has `unit`.
    fn piece_around(&self, unit: usize) -> Range<usize> {
        let table = &self.scan.table;
        let (part, row) = position(table.ends(), unit / self.scale);
        let piece_rows = table.parts()[part].piece_rows;
        let start = table.start_of(part) + row - row % piece_rows;
        start * self.scale..(start + piece_rows).min(table.ends()[part]) * self.scale
    }

    fn slices_of(&self, units: &Range<usize>) -> Vec<Slice> {
        let table = &self.scan.table;
        let rows = units.start / self.scale..units.end.div_ceil(self.scale);
        let slice = |(part, _)| {
            let first = table.start_of(part) * self.scale;
            let end = units.end.min(table.ends()[part] * self.scale);
            Slice::new(part, units.start.saturating_sub(first)..end - first)
        };
        let slices = (!units.is_empty()).then(|| overlaps(table.ends(), rows).map(slice));
        slices.into_iter().flatten().filter(|slice| !slice.units.is_empty()).collect()
    }
}

impl Gap {
    /// Adds copies of the rows that are wanted, which let go of the rest of their pieces.
    fn add_wanted_rows(mut self, all: &mut Ranges) -> Result<()> {
        self.ranges.sort_by_key(|(_, origin)| origin.unit);
        let total = self.found[0] + self.found[1];
        let front = 0..self.wanted[0].min(total);
        let back = total.saturating_sub(self.wanted[1]).max(front.end)..total;
        let mut first = 0;
        for (table, origin) in self.ranges {
            for wanted in [&front, &back] {
                let own = |row: usize| row.saturating_sub(first).min(table.len());
                let rows = own(wanted.start)..own(wanted.end);
                if !rows.is_empty() {
                    let origin = Origin { first: origin.first + rows.start, ..origin.clone() };
                    all.push((table.slice(rows)?.compact()?, origin));
                }
            }
            first += table.len();
        }
        Ok(())
    }
}
