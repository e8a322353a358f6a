//! Rows, in an order that is given, into batches or packs.

use std::ops::Range;

use stridewise_core::error::Result;
use stridewise_core::interrupt::checkpoint;
use stridewise_core::memory::{try_reserve, try_vec};

use super::packing::{best_fit, wrapped};
use super::{CHECKPOINT_ROWS, Fill, LoaderOptions, Measure, Random};

/// Shuffled rows are sorted in pools of this many batches, so that each epoch pairs them anew.
const POOL_BATCHES: usize = 100;

/// Rows in groups. A unit is a pack under `pack_to`, and otherwise a batch.
#[derive(Default)]
pub(crate) struct Units {
    /// The rows, by whatever numbers the caller gave them.
    pub entries: Vec<usize>,
    /// When packing, the stretch of its row that each entry stands for.
    pub stretches: Vec<Range<usize>>,
    /// The entries of each unit. Entries that `drop_last` leaves out are in none.
    pub spans: Vec<Range<usize>>,
}

impl Units {
    /// Makes a unit of the entries after the last one, if there are any.
    pub(super) fn close_span(&mut self) -> Result<()> {
        let start = self.spans.last().map_or(0, |span| span.end);
        if start < self.entries.len() {
            try_reserve(&mut self.spans, 1)?;
            self.spans.push(start..self.entries.len());
        }
        Ok(())
    }
}

/// Rows of a table that are yet to be formed.
#[derive(Clone, Default)]
pub(super) struct Loose {
    pub entries: Vec<usize>,
    /// Of rows that wrapped packing has cut, what is left. If there are none, all rows are whole.
    pub stretches: Vec<Range<usize>>,
}

impl Loose {
    pub fn all(rows: usize) -> Result<Self> {
        let mut entries = try_vec(rows)?;
        entries.extend(0..rows);
        Ok(Self { entries, stretches: Vec::new() })
    }

    /// Adds one entry of `units`. Stretches that follow each other in one row are joined again.
    pub fn push(&mut self, units: &Units, place: usize, options: &LoaderOptions) -> Result<()> {
        let entry = units.entries[place];
        if options.is_wrapped() {
            let stretch = units.stretches[place].clone();
            if let Some(last) = self.stretches.last_mut()
                && self.entries.last() == Some(&entry)
                && last.end == stretch.start
            {
                last.end = stretch.end;
                return Ok(());
            }
            try_reserve(&mut self.stretches, 1)?;
            self.stretches.push(stretch);
        }
        try_reserve(&mut self.entries, 1)?;
        self.entries.push(entry);
        Ok(())
    }

    pub fn shuffle(&mut self, random: &mut Random) -> Result<()> {
        // The same draws move each stretch with its entry.
        random.clone().shuffle(&mut self.stretches)?;
        random.shuffle(&mut self.entries)
    }
}

/// Forms a table's rows for `options.world_size` ranks. If a batch is under way, its `missing` rows
/// make the first unit.
pub(super) fn form_table(
    rows: Loose,
    measures: &[Measure],
    options: &LoaderOptions,
    random: &mut Random,
    missing: Option<usize>,
) -> Result<Units> {
    let Loose { mut entries, stretches } = rows;
    if let Some(pack_to) = options.pack_to {
        let length = |entry: usize| measures[0].sizes[entry] as usize;
        if options.is_wrapped() {
            let stretch = |place, entry| stretches.get(place).cloned().unwrap_or(0..length(entry));
            let rows = entries.iter().enumerate();
            return wrapped(rows.map(|(place, &entry)| (entry, stretch(place, entry))), pack_to);
        }
        let mut units = best_fit(&entries, length, pack_to)?;
        if options.shuffle {
            random.shuffle(&mut units.spans)?;
        }
        return Ok(units);
    }

    // Dropping comes before sorting, which would always drop the longest.
    let whole_batch = options.rows_per_batch().filter(|_| options.drop_last);
    let kept = entries.len() - whole_batch.map_or(0, |size| entries.len() % size);
    let at = |entry| (measures, entry);
    let mut spans = Vec::new();
    if options.bucket_by.is_none() {
        let first = missing.unwrap_or(0).min(kept);
        spans.extend((first > 0).then_some(0..first));
        cut(&entries, first..kept, at, options, &mut spans)?;
        return Ok(Units { entries, stretches, spans });
    }

    let size = |entry: usize| measures[0].sizes[entry];
    let pool = match (options.bucket_pool, options.rows_per_batch()) {
        (Some(rows), _) => options.whole_batches(rows),
        (None, Some(rows)) if options.shuffle => rows.saturating_mul(POOL_BATCHES),
        // A budget sorts all the rows at once, so every epoch has the same count of batches.
        (None, _) => usize::MAX,
    };
    for start in (0..kept).step_by(pool) {
        checkpoint()?;
        let end = kept.min(start.saturating_add(pool));
        entries[start..end].sort_by(|&a, &b| size(a).total_cmp(&size(b)));
        cut(&entries, start..end, at, options, &mut spans)?;
    }
    if options.bucket_pool.is_some() && options.world_size > 1 {
        let longest = |span: &Range<usize>| size(entries[span.end - 1]);
        spans.sort_by(|a, b| longest(a).total_cmp(&longest(b)));
        if options.shuffle {
            spans = shuffle_steps(&spans, options.world_size, random)?;
        }
    } else if options.shuffle {
        random.shuffle(&mut spans)?;
    }
    Ok(Units { entries, stretches, spans })
}

/// Shuffles `sorted` batches a step at a time, so that the ranks of a step keep similar lengths.
///
/// The step that is not whole must come last. It is taken from a random place, so that
/// `uneven="drop"` favours no length, and its neighbour comes first, for `"repeat"` to fill it.
fn shuffle_steps(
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

/// Forms the rows of a stream's pool, numbered from 0, for bucketing or best-fit packing.
///
/// `at` gives a row's measures and its place in them. `laps` count up where a source begins to
/// repeat its rows, and no unit of a later lap comes before one of an earlier.
pub(crate) fn form_pool<'m>(
    laps: &[usize],
    at: impl Fn(usize) -> (&'m [Measure], usize) + Copy,
    options: &LoaderOptions,
    random: &mut Random,
) -> Result<Units> {
    let size = |entry: usize| {
        let (measures, place) = at(entry);
        measures[0].sizes[place]
    };
    let mut entries: Vec<usize> = (0..laps.len()).collect();
    let mut units = Units::default();
    if let Some(pack_to) = options.pack_to {
        for lap in entries.chunk_by(|&a, &b| laps[a] == laps[b]) {
            let packs = best_fit(lap, |entry| size(entry) as usize, pack_to)?;
            let before = units.entries.len();
            units.spans.extend(packs.spans.iter().map(|s| s.start + before..s.end + before));
            units.entries.extend(packs.entries);
            units.stretches.extend(packs.stretches);
        }
    } else {
        entries.sort_by(|&a, &b| laps[a].cmp(&laps[b]).then(size(a).total_cmp(&size(b))));
        cut(&entries, 0..entries.len(), at, options, &mut units.spans)?;
        units.entries = entries;
    }
    if options.shuffle {
        random.shuffle(&mut units.spans)?;
        let lap = |place: usize| laps[units.entries[place]];
        units.spans.sort_by_key(|span| (lap(span.start), lap(span.end - 1)));
    }
    Ok(units)
}

/// Cuts `entries[places]` into runs, each as long as the batch size and the budget allow.
fn cut<'m>(
    entries: &[usize],
    places: Range<usize>,
    at: impl Fn(usize) -> (&'m [Measure], usize),
    options: &LoaderOptions,
    spans: &mut Vec<Range<usize>>,
) -> Result<()> {
    let (mut start, mut fill, mut next_checkpoint) = (places.start, Fill::default(), 0);
    while start < places.end {
        if start >= next_checkpoint {
            checkpoint()?;
            next_checkpoint = start + CHECKPOINT_ROWS;
        }
        let mut end = start + (places.end - start).min(options.batch_size.unwrap_or(usize::MAX));
        if let Some(budget) = options.max_tokens {
            fill.clear();
            for (before, &entry) in entries[start..end].iter().enumerate() {
                let (measures, place) = at(entry);
                if !fill.admits(measures, place, budget)? {
                    end = start + before;
                    break;
                }
            }
        }
        try_reserve(spans, 1)?;
        spans.push(start..end);
        start = end;
    }
    Ok(())
}
