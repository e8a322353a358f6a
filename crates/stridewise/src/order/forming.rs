//! The rows of a pool, numbered from 0, into batches or packs.

use std::collections::HashMap;
use std::ops::Range;

use stridewise_core::error::Result;
use stridewise_core::interrupt::checkpoint;
use stridewise_core::memory::{try_reserve, try_vec};

use super::packing::{best_fit, wrapped};
use super::{CHECKPOINT_ROWS, Fill, Measure, Plan, Random};

/// A table's shuffled rows are sorted this many batches at a time, so that each epoch pairs them anew.
const SORTED_BATCHES: usize = 100;

/// Rows in groups. A unit is a pack under `pack_to`, and otherwise a batch.
#[derive(Default)]
pub(crate) struct Units {
    /// The rows, by their numbers in the pool.
    pub entries: Vec<usize>,
    /// When packing, the elements of its row that each entry stands for.
    pub fragments: Vec<Range<usize>>,
    /// The entries of each unit.
    pub spans: Vec<Range<usize>>,
    /// Counts of units after which a batch ends, even if it has room for more packs. They ascend.
    pub borders: Vec<usize>,
}

impl Units {
    /// Makes a unit of the entries from `start` on, if there are any.
    pub(super) fn close_span(&mut self, start: usize) -> Result<()> {
        if start < self.entries.len() {
            try_reserve(&mut self.spans, 1)?;
            self.spans.push(start..self.entries.len());
        }
        Ok(())
    }

    /// Where a batch ends that has room for `room` units from `start` on, and whether a border
    /// ends it.
    pub fn batch_end(&self, start: usize, room: usize) -> (usize, bool) {
        let end = self.spans.len().min(start.saturating_add(room));
        let border = self.borders.get(self.borders.partition_point(|&border| border <= start));
        border.filter(|&&border| border <= end).map_or((end, false), |&border| (border, true))
    }

    /// The count of entries in some `units`.
    pub fn entries_in(&self, units: &Range<usize>) -> usize {
        self.spans[units.clone()].iter().map(Range::len).sum()
    }

    /// Adds the spans of one batch, which no other pack joins.
    pub fn add_batch(&mut self, spans: Vec<Range<usize>>) {
        self.spans.extend(spans);
        self.borders.push(self.spans.len());
    }

    /// The units of each batch from `start` on, if a batch has `size` of them.
    pub fn batches(&self, mut start: usize, size: usize) -> Vec<Range<usize>> {
        let mut batches = Vec::new();
        while start < self.spans.len() {
            let (end, _) = self.batch_end(start, size);
            batches.push(start..end);
            start = end;
        }
        batches
    }
}

/// What forming needs to know of a row.
pub(crate) struct Item<'a> {
    /// Its sizes are at `place` in these.
    pub measures: &'a [Measure],
    pub place: usize,
    /// Its elements, if it is only a fragment.
    pub fragment: Option<Range<usize>>,
    pub group: u64,
}

impl Item<'_> {
    fn size(&self) -> f64 {
        self.measures[0].sizes[self.place]
    }

    /// The elements that are to be packed.
    pub fn elements(&self) -> Range<usize> {
        let length = self.size() as usize;
        let Range { start, end } = self.fragment.clone().unwrap_or(0..length);
        start.min(length)..end.min(length)
    }
}

/// One pool that is being formed.
pub(crate) struct Forming<'a, F> {
    pub plan: &'a Plan,
    pub item: F,
    /// The rows at which the lane begins to go through all its rows again. No batch of a later lap
    /// comes before one of an earlier, so every row is given once before any is given twice.
    pub laps: &'a [usize],
    pub random: Random,
}

impl<'m, F: Fn(usize) -> Item<'m>> Forming<'_, F> {
    /// The units of the first `rows`, and under `group_by` the batches that came out short. Those are
    /// among the units' entries, but not among their spans.
    pub fn form(mut self, rows: usize) -> Result<(Units, Vec<Vec<Range<usize>>>)> {
        let mut units = Units::default();
        let mut all = try_vec(rows)?;
        all.extend(0..rows);
        if self.plan.options.group_by.is_some() {
            let short = self.form_groups(all, &mut units)?;
            return Ok((units, short));
        }
        self.append(all, &mut units)?;
        self.order(&mut units)?;
        Ok((units, Vec::new()))
    }

    fn lap(&self, row: usize) -> usize {
        self.laps.partition_point(|&start| start <= row)
    }

    /// Forms `rows` into further units, in an order that is yet to be shuffled.
    fn append(&self, mut rows: Vec<usize>, units: &mut Units) -> Result<()> {
        let options = &self.plan.options;
        let sorted_together = self.sorted_together();
        if let Some(pack_to) = options.pack_to {
            let Some(&first) = rows.first() else { return Ok(()) };
            let padded = |length| (self.item)(first).measures[0].padded(length);
            let multiple = padded(1);
            let fragment = |&row: &usize| (row, (self.item)(row).elements());
            if options.is_wrapped() {
                return wrapped(rows.iter().map(fragment), pack_to, multiple, units);
            }
            let pack =
                |rows: &[usize]| best_fit(rows.iter().map(fragment), pack_to, multiple, units);
            return rows.chunks(sorted_together).try_for_each(pack);
        }
        let first = units.entries.len();
        // A group's short batch has its latest rows. If it had its longest, they would never be given.
        let fixed_size = options.batch_size.filter(|_| options.max_tokens.is_none());
        let short = options.group_by.as_ref().and(fixed_size).map_or(0, |size| rows.len() % size);
        let whole = rows.len() - short;
        let pools = (0..whole).step_by(sorted_together);
        let pools = pools.map(|start| start..whole.min(start.saturating_add(sorted_together)));
        for pool in pools.chain(std::iter::once(whole..rows.len())) {
            if options.bucket_by.is_some() {
                checkpoint()?;
                self.sort(&mut rows[pool.clone()])?;
            }
            self.cut(&rows[pool.clone()], first + pool.start, &mut units.spans)?;
        }
        if first == 0 {
            units.entries = rows;
        } else {
            units.entries.extend(rows);
        }
        Ok(())
    }

    /// Sorts by lap, and then by size. Few sizes differ, and a stable sort is quick on equal keys.
    fn sort(&self, rows: &mut [usize]) -> Result<()> {
        let mut keyed = try_vec(rows.len())?;
        keyed.extend(rows.iter().map(|&row| (ordered_bits((self.item)(row).size()), row)));
        keyed.sort_by_key(|&(size, _)| size);
        if !self.laps.is_empty() {
            keyed.sort_by_key(|&(_, row)| self.lap(row));
        }
        rows.iter_mut().zip(keyed).for_each(|(place, (_, row))| *place = row);
        Ok(())
    }

    /// A stream sorts its whole pool. A table's pool has all its rows, so it may sort fewer at a time.
    fn sorted_together(&self) -> usize {
        let options = &self.plan.options;
        match (options.bucket_pool, options.rows_per_batch()) {
            _ if self.plan.division.pool.is_some() => usize::MAX,
            (Some(rows), _) if options.group_by.is_none() => options.whole_batches(rows),
            (Some(rows), _) => rows.next_multiple_of(options.batch_size.unwrap_or(1)),
            (None, Some(rows)) if options.shuffle => rows.saturating_mul(SORTED_BATCHES),
            // A budget sorts all the rows at once, so every epoch has the same count of batches.
            (None, _) => usize::MAX,
        }
    }

    /// Cuts `rows`, which are the entries from `first` on, into runs that are each as long as the
    /// batch size and the budget allow.
    fn cut(&self, rows: &[usize], first: usize, spans: &mut Vec<Range<usize>>) -> Result<()> {
        let options = &self.plan.options;
        let mut fill = Fill::default();
        let mut start = 0;
        let mut next_checkpoint = CHECKPOINT_ROWS;
        while start < rows.len() {
            if start >= next_checkpoint {
                checkpoint()?;
                next_checkpoint = start + CHECKPOINT_ROWS;
            }
            let mut end =
                start + (rows.len() - start).min(options.batch_size.unwrap_or(usize::MAX));
            if let Some(budget) = options.max_tokens {
                fill.clear();
                for (before, &row) in rows[start..end].iter().enumerate() {
                    let Item { measures, place, .. } = (self.item)(row);
                    if !fill.admits(measures, place, budget)? {
                        end = start + before;
                        break;
                    }
                }
            }
            try_reserve(spans, 1)?;
            spans.push(first + start..first + end);
            start = end;
        }
        Ok(())
    }

    /// Shuffles units that sorting or cutting has put in an order of their own.
    fn order(&mut self, units: &mut Units) -> Result<()> {
        let Plan { options, division, .. } = self.plan;
        let Units { entries, spans, .. } = units;
        if division.like_batches > 1 {
            let longest = |span: &Range<usize>| (self.item)(entries[span.end - 1]).size();
            spans.sort_by(|a, b| longest(a).total_cmp(&longest(b)));
            if options.shuffle {
                *spans = shuffle_steps(spans, division.like_batches, &mut self.random)?;
            }
        } else if options.shuffle && options.is_wrapped() {
            // The last pack is the one that may not be full, and that `drop_last` should drop.
            let others = spans.len().saturating_sub(1);
            self.random.shuffle(&mut spans[..others])?;
        } else if options.shuffle && options.sorts() {
            self.random.shuffle(spans)?;
        }
        if !self.laps.is_empty() {
            let lap = |entry: usize| self.lap(entries[entry]);
            spans.sort_by_key(|span| (lap(span.start), lap(span.end - 1)));
        }
        Ok(())
    }

    /// Forms each group alone, and gives the spans of each batch that came out short.
    fn form_groups(
        &mut self,
        all: Vec<usize>,
        units: &mut Units,
    ) -> Result<Vec<Vec<Range<usize>>>> {
        let options = &self.plan.options;
        let mut groups: Vec<Vec<usize>> = Vec::new();
        let mut numbers = HashMap::new();
        for row in all {
            let number = *numbers.entry((self.item)(row).group).or_insert(groups.len());
            groups.resize_with(groups.len().max(number + 1), Vec::new);
            groups[number].push(row);
        }
        let mut whole = Vec::new();
        let mut short = Vec::new();
        for rows in groups {
            self.append(rows, units)?;
            let mut packs = std::mem::take(&mut units.spans);
            if options.shuffle && options.pack_to.is_some() {
                let kept_last = usize::from(options.is_wrapped());
                let others = packs.len().saturating_sub(kept_last);
                self.random.shuffle(&mut packs[..others])?;
            }
            for batch in packs.chunks(options.units_per_batch()) {
                let count = if options.pack_to.is_some() { batch.len() } else { batch[0].len() };
                let is_short = options.max_tokens.is_none() && Some(count) < options.batch_size;
                if is_short { &mut short } else { &mut whole }.push(batch.to_vec());
            }
        }
        if options.shuffle {
            self.random.shuffle(&mut whole)?;
        } else {
            let latest_row =
                |span: &Range<usize>| units.entries[span.clone()].iter().max().copied();
            whole.sort_by_cached_key(|batch| batch.iter().map(latest_row).max());
        }
        whole.into_iter().for_each(|batch| units.add_batch(batch));
        Ok(short)
    }
}

/// An integer that sorts as `number` does under [`f64::total_cmp`].
fn ordered_bits(number: f64) -> i64 {
    let bits = number.to_bits() as i64;
    if bits < 0 { bits ^ i64::MAX } else { bits }
}

/// Shuffles `sorted` batches a step at a time, so that the ranks of a step keep similar lengths.
///
/// The step that is not whole must come last. It is taken from a random place, so that
/// `uneven="drop"` favours no length, and its neighbour comes first, for `"repeat"` to fill it.
pub(crate) fn shuffle_steps(
    sorted: &[Range<usize>],
    ranks: usize,
    random: &mut Random,
) -> Result<Vec<Range<usize>>> {
    let place = random.below(sorted.len() / ranks + 1);
    let (before, after) = sorted.split_at(place * ranks);
    let (partial, after) = after.split_at(sorted.len() % ranks);
    let mut steps: Vec<_> = before.chunks(ranks).chain(after.chunks(ranks)).collect();
    let settled = usize::from(!partial.is_empty() && !steps.is_empty());
    if settled == 1 {
        let neighbour = place.min(steps.len() - 1);
        steps.swap(0, neighbour);
    }
    random.shuffle(&mut steps[settled..])?;
    steps.push(partial);
    Ok(steps.concat())
}
