//! One rank's rows in the order in which they are drawn, from whichever source is due.

use stridewise_core::error::{Result, bail};

use super::StreamFeed;
use super::feeder::{Drawn, Feeder};
use crate::order::{Allotment, Bookmark, Pattern, Place};

pub(super) struct Mixer {
    feeders: Vec<Feeder>,
    pattern: Pattern,
    drawn: usize,
    limit: usize,
    /// The source of the next row.
    due: usize,
}

impl Mixer {
    /// Begins after `drawn` rows. If there are any, a mapped source needs the `places`.
    pub fn new(
        feed: &StreamFeed,
        allotment: Allotment,
        drawn: usize,
        places: Option<&[Place]>,
    ) -> Result<Self> {
        let Allotment { pattern, shares, limit } = allotment;
        if places.is_some_and(|places| places.len() != shares.len()) {
            bail!(Value, "the state's bookmark is damaged");
        }
        let limit = limit.unwrap_or(usize::MAX);
        let drawn = drawn.min(limit);
        let (counts, mut feeders) = (pattern.counts(drawn), Vec::new());
        for (source, share) in shares.into_iter().enumerate() {
            let place = match places {
                Some(places) => places[source],
                None => share.place_after(counts[source])?,
            };
            feeders.push(Feeder::new(feed.supplies[source].clone(), share, place)?);
        }
        Ok(Self { feeders, due: pattern.source(drawn), pattern, drawn, limit })
    }

    /// Begins to read every source that will be drawn from.
    pub fn read_ahead(&mut self) {
        let is_alone = self.feeders.len() == 1;
        for (source, feeder) in self.feeders.iter_mut().enumerate() {
            if self.drawn < self.limit && (is_alone || self.pattern.draws_from(source)) {
                feeder.read_ahead();
            }
        }
    }

    /// The next row, without moving on. If this is interrupted, it can be called again.
    pub fn peek(&mut self) -> Result<Option<Drawn>> {
        if self.drawn < self.limit { self.feeders[self.due].peek() } else { Ok(None) }
    }

    /// Moves past the row that [`Mixer::peek`] gave.
    pub fn advance(&mut self) {
        self.feeders[self.due].advance();
        self.drawn = self.drawn.saturating_add(1);
        self.due = self.pattern.source(self.drawn);
    }

    /// Notes that the elements of the next row before `cut` have been given.
    pub fn cut_at(&mut self, cut: usize) {
        self.feeders[self.due].cut_at(cut);
    }

    /// The earliest sweep that any source is in, of those that are drawn from.
    pub fn earliest_sweep(&self) -> u64 {
        let drawn_from = (0..self.feeders.len()).filter(|&source| self.pattern.draws_from(source));
        drawn_from.map(|source| self.feeders[source].place().sweep).min().unwrap_or(0)
    }

    pub fn bookmark(&self) -> Bookmark {
        let places = self.feeders.iter().map(Feeder::place).collect();
        Bookmark { drawn: self.drawn, places, ..Bookmark::default() }
    }
}

impl Drop for Mixer {
    /// Stops all sources at once, rather than each when the one before has ended.
    fn drop(&mut self) {
        self.feeders.iter().for_each(Feeder::stop);
    }
}
