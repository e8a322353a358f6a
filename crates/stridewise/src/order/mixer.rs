//! Which source a lane's next row comes from: the one that is furthest behind its weight.
//!
//! A source that has given `n` rows, or tokens, is next due at the time `(n + phase) / weight`. Each
//! lane has another phase, from 0 to 1, so the lanes do not all draw from a rare source at once, and
//! their roundings cancel.

use serde::{Deserialize, Serialize};

/// What a lane has drawn, in rows or in tokens.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Mixer {
    /// From each source, since the weights last changed.
    pub taken: Vec<f64>,
    /// From all sources, since the start. A schedule goes by it.
    pub total: f64,
    /// The entry of the schedule that is in force.
    pub entry: usize,
}

/// The weights that one lane mixes by.
#[derive(Clone, Debug)]
pub(crate) struct Schedule {
    /// From which total on, each source has which weight.
    pub entries: Vec<(f64, Vec<f64>)>,
    pub phase: f64,
}

impl Mixer {
    /// Begins after `total` rows or tokens.
    pub fn new(sources: usize, total: f64) -> Self {
        Self { taken: vec![0.0; sources], total, entry: 0 }
    }

    /// The source that is due, of those that have a weight and are `available`.
    pub fn next(
        &mut self,
        schedule: &Schedule,
        available: impl Fn(usize) -> bool,
    ) -> Option<usize> {
        self.follow(schedule);
        let weights = schedule.entries[self.entry].1.iter().enumerate();
        let candidates = weights.filter(|&(source, &weight)| weight > 0.0 && available(source));
        let time = |(source, weight): (usize, &f64)| {
            ((self.taken[source] + schedule.phase) / weight, source)
        };
        candidates.map(time).min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, source)| source)
    }

    /// Counts rows or tokens of `source`. A negative amount takes them back.
    pub fn count(&mut self, source: usize, amount: f64) {
        self.taken[source] += amount;
        self.total += amount;
    }

    /// Draws `rows` at once, and gives how many came from each source.
    pub(super) fn skip(&mut self, schedule: &Schedule, mut rows: usize) -> Vec<usize> {
        let mut counts = vec![0; self.taken.len()];
        while rows > 0 {
            self.follow(schedule);
            let next_start = schedule.entries.get(self.entry + 1).map(|(start, _)| start);
            let until_change = next_start.map(|start| (start - self.total).ceil() as usize);
            let step = rows.min(until_change.unwrap_or(rows).max(1));
            let before = self.taken.clone();
            self.skip_within_entry(schedule, step);
            for (source, count) in counts.iter_mut().enumerate() {
                *count += (self.taken[source] - before[source]) as usize;
            }
            rows -= step;
        }
        counts
    }

    /// Rows are drawn in the order of their times, so by the time `t` a source has given at least
    /// `t * weight - 1`. It jumps to just under those counts, and draws the last few one by one.
    fn skip_within_entry(&mut self, schedule: &Schedule, rows: usize) {
        let weights = &schedule.entries[self.entry].1;
        let goal = self.taken.iter().sum::<f64>() + rows as f64;
        let time = (goal - weights.len() as f64) / weights.iter().sum::<f64>();
        let mut left = rows;
        for (source, weight) in weights.iter().enumerate() {
            let jump = (((time * weight).floor() - 1.0 - self.taken[source]) as usize).min(left);
            self.count(source, jump as f64);
            left -= jump;
        }
        for _ in 0..left {
            let Some(source) = self.next(schedule, |_| true) else { return };
            self.count(source, 1.0);
        }
    }

    /// Moves on to the schedule's entry for the total so far. The counts then start again, or a
    /// source whose weight has grown would have to make up for the past.
    fn follow(&mut self, schedule: &Schedule) {
        while schedule.entries.get(self.entry + 1).is_some_and(|(start, _)| *start <= self.total) {
            self.entry += 1;
            self.taken.fill(0.0);
        }
    }
}
