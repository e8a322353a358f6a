//! Rows that are sorted or packed together, and a rank's place among them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use stridewise_core::error::Result;

use super::feeder::Drawn;
use super::gathered::Gathered;
use crate::order::{Bookmark, LoaderOptions, Place, Random, Seen, Units, form_pool};

pub(super) struct Pool {
    rows: Vec<Drawn>,
    record: Arc<Record>,
    /// The units that have been given.
    given: usize,
}

/// What a bookmark needs of a pool. Unlike the pool, it keeps no rows in memory.
struct Record {
    start: Bookmark,
    /// The source and the place of each row.
    places: Vec<(usize, Place)>,
    units: Units,
}

/// Where a stream is after a batch. It is cheap to make, and is spelled out only for a state.
#[derive(Clone)]
pub(in crate::loader) struct Marker(Marked);

#[derive(Clone)]
enum Marked {
    At(Arc<Bookmark>),
    InPool(Arc<Record>, usize),
}

impl Pool {
    /// Forms `rows`, which were drawn from `start` on.
    pub fn form(
        rows: &mut Vec<Drawn>,
        start: &Bookmark,
        options: &LoaderOptions,
        mut random: Random,
    ) -> Result<Self> {
        let mut sweeps: Vec<Option<u64>> = vec![None; start.places.len()];
        let (mut laps, mut lap) = (Vec::new(), 0);
        for drawn in rows.iter() {
            let earlier = sweeps[drawn.source()].replace(drawn.place.sweep);
            lap += usize::from(earlier.is_some_and(|sweep| sweep != drawn.place.sweep));
            laps.push(lap);
        }
        let at = |entry: usize| (rows[entry].measures(), rows[entry].row);
        let units = form_pool(&laps, at, options, &mut random)?;
        let places = rows.iter().map(|drawn| (drawn.source(), drawn.place)).collect();
        let record = Arc::new(Record { start: start.clone(), places, units });
        Ok(Self { rows: std::mem::take(rows), record, given: 0 })
    }

    pub fn is_used_up(&self) -> bool {
        self.given >= self.record.units.spans.len()
    }

    pub fn skip(&mut self, units: usize) {
        self.given = units.min(self.record.units.spans.len());
    }

    /// Adds the next unit, of which there must be one, to `batch`.
    pub fn give(&mut self, batch: &mut Gathered) {
        let Units { entries, stretches, spans } = &self.record.units;
        let span: Range<usize> = spans[self.given].clone();
        batch.rows.extend(entries[span.clone()].iter().map(|&entry| self.rows[entry].clone()));
        if !stretches.is_empty() {
            batch.stretches.extend_from_slice(&stretches[span]);
            batch.pack_ends.push(batch.rows.len());
        }
        self.given += 1;
    }

    pub fn marker(&self) -> Marker {
        Marker(Marked::InPool(self.record.clone(), self.given))
    }
}

impl Marker {
    pub fn bookmark(&self) -> Bookmark {
        let (record, units) = match &self.0 {
            Marked::At(bookmark) => return Bookmark::clone(bookmark),
            Marked::InPool(record, units) => (record, *units),
        };
        let mut windows: BTreeMap<_, (Place, Vec<usize>)> = BTreeMap::new();
        for span in &record.units.spans[..units] {
            for &entry in &record.units.entries[span.clone()] {
                let (source, place) = record.places[entry];
                let window = windows.entry((source, place.sweep, place.window));
                window.or_insert((place, Vec::new())).1.push(place.index);
            }
        }
        let mut seen = Vec::new();
        for ((source, ..), (place, mut indices)) in windows {
            indices.sort_unstable();
            seen.push(Seen::new(source, place, &indices));
        }
        Bookmark { units, seen, ..record.start.clone() }
    }
}

impl From<Bookmark> for Marker {
    fn from(bookmark: Bookmark) -> Self {
        Self(Marked::At(Arc::new(bookmark)))
    }
}
