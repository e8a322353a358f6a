//! Which source of a mix each of a rank's rows came from.

use crate::order::portion;

/// An endless sequence of sources. The first takes the positions where `position * weight / total`
/// grows, and the others share the positions that are left in the same way.
pub(super) struct Pattern {
    weights: Vec<usize>,
    /// The rank goes through `period` positions from `start`, and then through the same again.
    start: usize,
    period: usize,
}

impl Pattern {
    pub fn new(weights: Vec<usize>, start: usize, period: usize) -> Self {
        Self { weights, start, period: period.max(1) }
    }

    /// The source of the row that follows `drawn` others.
    pub fn source(&self, drawn: usize) -> usize {
        if self.weights.len() == 1 {
            return 0;
        }
        let position = self.start + drawn % self.period;
        let before = counts_before(&self.weights, position);
        let after = counts_before(&self.weights, position + 1);
        before.zip(after).position(|(before, after)| after > before).unwrap_or(0)
    }

    /// How many of the first `drawn` rows come from `source`.
    pub fn count(&self, source: usize, drawn: usize) -> usize {
        let before = |position| counts_before(&self.weights, position).nth(source).unwrap_or(0);
        let within = |rows: usize| before(self.start + rows) - before(self.start);
        drawn / self.period * within(self.period) + within(drawn % self.period)
    }

    /// Whether `source` ever comes.
    pub fn draws_from(&self, source: usize) -> bool {
        self.count(source, self.period) > 0
    }
}

/// How many of the positions before `position` each source has.
pub(super) fn counts_before(weights: &[usize], mut position: usize) -> impl Iterator<Item = usize> {
    let mut total = weights.iter().sum();
    weights.iter().map(move |&weight| {
        let count = portion(position, weight, total);
        position -= count;
        total -= weight;
        count
    })
}
