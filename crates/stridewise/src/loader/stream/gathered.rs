//! The rows of one batch, from whichever windows they lie in, and the batch that they make.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use stridewise_core::error::{Error, Result};
use stridewise_table::table::Table;

use super::StreamFeed;
use super::feeder::Drawn;
use crate::batch::{Batch, Packs, Picks};
use crate::loader::feed::Draws;

#[derive(Default)]
pub(super) struct Gathered {
    pub rows: Vec<Drawn>,
    /// When packing, the stretch of each row, and where each pack ends among them.
    pub stretches: Vec<Range<usize>>,
    pub pack_ends: Vec<usize>,
}

impl Gathered {
    /// The batch, which has at least one row. It may have been given so many times before.
    pub fn batch(&self, feed: &StreamFeed, draws: Draws, repeats: u64) -> Result<Batch> {
        let packs = feed.options.pack_to.map(|pack_to| Packs {
            pack_to,
            ends: self.pack_ends.clone(),
            stretches: self.stretches.clone(),
        });
        let mut picks = Picks { rows: Vec::new(), draws: Vec::new(), packs };
        if feed.collator.is_random() {
            for drawn in &self.rows {
                let (row, copy) = drawn.window.identify(drawn.row);
                // The high bits keep a repeated batch apart from any later sweep.
                let repeats = drawn.place.sweep ^ repeats.reverse_bits();
                picks.draws.push(draws.of(drawn.source(), row, copy, repeats));
            }
        }
        let first = &self.rows[0].window;
        let is_in_first = |drawn: &Drawn| Arc::ptr_eq(&drawn.window, first);
        let batch = match &first.held {
            Some(held) if self.rows.iter().all(is_in_first) => {
                picks.rows = self.rows.iter().map(|drawn| drawn.row as i64).collect();
                held.bound.batch(&picks)
            }
            _ => {
                let table;
                (table, picks.rows) = self.joined()?;
                feed.collator.bind(&table)?.batch(&picks)
            }
        };
        batch.map_err(|error| self.blame(error, &picks.rows))
    }

    /// A view of the rows, window by window, and where each row is in it.
    fn joined(&self) -> Result<(Table, Vec<i64>)> {
        let mut groups: Vec<(&Table, Vec<i64>)> = Vec::new();
        let (mut group_of_window, mut places) = (HashMap::new(), Vec::new());
        for drawn in &self.rows {
            let Some(held) = &drawn.window.held else { continue };
            let group = *group_of_window.entry(Arc::as_ptr(held)).or_insert_with(|| {
                groups.push((&held.table, Vec::new()));
                groups.len() - 1
            });
            places.push((group, groups[group].1.len()));
            groups[group].1.push(drawn.row as i64);
        }
        let (mut tables, mut starts, mut len) = (Vec::new(), Vec::new(), 0);
        for (table, rows) in &groups {
            tables.push(table.take(rows)?);
            starts.push(len);
            len += rows.len();
        }
        let rows = places.into_iter().map(|(group, place)| (starts[group] + place) as i64);
        Ok((Table::concat(&tables)?, rows.collect()))
    }

    /// Says where the row that `error` speaks of came from. The fields knew the rows as `picked`.
    fn blame(&self, error: Error, picked: &[i64]) -> Error {
        let is_at_fault = |&row: &i64| error.row() == Some(row as usize);
        match picked.iter().position(is_at_fault).map(|place| &self.rows[place]) {
            Some(drawn) => drawn.window.blame(error, drawn.row),
            None => error,
        }
    }
}
