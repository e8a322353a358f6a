//! Which source of a mix each of a rank's rows comes from.

use super::portion;

/// An endless sequence of sources, each spread evenly in proportion to its weight.
///
/// The first source takes the positions where `position * weight / total` grows. The others share
/// the positions that are left in the same way. So any stretch holds nearly exact proportions, and
/// the counts up to any position are known without going through those before it.
#[derive(Clone, Debug)]
pub(crate) struct Pattern {
    weights: Vec<usize>,
    total: usize,
    /// The rank goes through `period` positions from `start`, and then through the same again.
    start: usize,
    period: usize,
}

impl Pattern {
    pub(super) fn new(weights: Vec<usize>, start: usize, period: usize) -> Self {
        Self { total: weights.iter().sum(), weights, start, period: period.max(1) }
    }

    /// The source of the row that follows `drawn` others.
    pub fn source(&self, drawn: usize) -> usize {
        if self.weights.len() == 1 {
            return 0;
        }
        let (mut position, mut total) = (self.start + drawn % self.period, self.total);
        for (source, &weight) in self.weights.iter().enumerate() {
            let before = portion(position, weight, total);
            if portion(position + 1, weight, total) > before {
                return source;
            }
            position -= before;
            total -= weight;
        }
        0
    }

    /// How many of the first `drawn` rows come from each source.
    pub fn counts(&self, drawn: usize) -> Vec<usize> {
        let before = counts_before(&self.weights, self.start);
        let whole = counts_before(&self.weights, self.start + self.period);
        let partial = counts_before(&self.weights, self.start + drawn % self.period);
        let count = |source: usize| {
            let in_a_period = whole[source] - before[source];
            drawn / self.period * in_a_period + partial[source] - before[source]
        };
        (0..self.weights.len()).map(count).collect()
    }

    /// Whether `source` ever comes.
    pub fn draws_from(&self, source: usize) -> bool {
        self.counts(self.period)[source] > 0
    }
}

/// How many of the positions before `position` each source has.
pub(super) fn counts_before(weights: &[usize], mut position: usize) -> Vec<usize> {
    let (mut total, mut counts) = (weights.iter().sum(), Vec::new());
    for &weight in weights {
        let count = portion(position, weight, total);
        counts.push(count);
        position -= count;
        total -= weight;
    }
    counts
}
