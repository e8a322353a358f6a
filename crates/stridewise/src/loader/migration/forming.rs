//! Rows, in an order that is given, into the batches or packs that they made.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ops::Range;

use stridewise_core::error::Result;
use stridewise_core::interrupt::checkpoint;

use super::epoch::Rules;
use crate::order::{Fill, Measure, Random, shuffle_steps};

/// A table's shuffled rows were sorted this many batches at a time.
const SORTED_BATCHES: usize = 100;

/// Rows, by whatever numbers the caller gave them.
#[derive(Clone, Default)]
pub(super) struct Entries {
    pub rows: Vec<usize>,
    /// Under wrapped packing, the elements that each stands for. If there are none, all are whole.
    pub stretches: Vec<Range<usize>>,
}

/// Rows in groups. A unit is a pack under `pack_to`, and otherwise a batch.
#[derive(Default)]
pub(super) struct Units {
    pub entries: Entries,
    /// The entries of each unit. Those that `drop_last` leaves out are in none.
    pub spans: Vec<Range<usize>>,
}

impl Entries {
    /// Adds one of the `other` entries. Stretches that follow each other in one row are joined.
    pub fn push(&mut self, other: &Self, place: usize) {
        let row = other.rows[place];
        let stretch = other.stretches.get(place);
        match self.stretches.last_mut().zip(stretch) {
            Some((last, next)) if self.rows.last() == Some(&row) && last.end == next.start => {
                last.end = next.end;
            }
            _ => {
                self.rows.push(row);
                self.stretches.extend(stretch.cloned());
            }
        }
    }

    pub fn shuffle(&mut self, random: &mut Option<Random>) -> Result<()> {
        let Some(random) = random else { return Ok(()) };
        // The same draws move each stretch with its row.
        random.clone().shuffle(&mut self.stretches)?;
        random.shuffle(&mut self.rows)
    }
}

/// Forms a table's `entries`. `random` is none if it was not shuffled.
pub(super) fn form_table(
    entries: Entries,
    measures: &[Measure],
    rules: &Rules,
    random: Option<Random>,
) -> Result<Units> {
    let size = |row: usize| measures[0].sizes[row];
    let mut units = Units { entries, spans: Vec::new() };
    let Units { entries: Entries { rows, .. }, spans } = &mut units;
    match rules.pack_to {
        Some(pack_to) if rules.is_wrapped => return wrapped(&units.entries, size, pack_to),
        Some(pack_to) => best_fit(rows, size, pack_to, spans)?,
        None => {
            let whole = rules.rows_per_batch().filter(|_| rules.drop_last);
            let kept = rows.len() - whole.map_or(0, |size| rows.len() % size);
            let pool = match (rules.bucket_pool, rules.rows_per_batch()) {
                (Some(rows), _) => rules.whole_batches(rows),
                (None, Some(rows)) if rules.shuffle => rows.saturating_mul(SORTED_BATCHES),
                (None, _) => usize::MAX,
            };
            for start in (0..kept).step_by(pool) {
                let places = start..kept.min(start.saturating_add(pool));
                if rules.has_buckets {
                    rows[places.clone()].sort_by(|&a, &b| size(a).total_cmp(&size(b)));
                }
                cut(rows, places, |row| (measures, row), rules, spans)?;
            }
        }
    }
    if rules.has_buckets && rules.bucket_pool.is_some() && rules.world_size > 1 {
        let longest = |span: &Range<usize>| size(rows[span.end - 1]);
        spans.sort_by(|a, b| longest(a).total_cmp(&longest(b)));
        if let Some(mut random) = random {
            *spans = shuffle_steps(spans, rules.world_size, &mut random)?;
        }
    } else if let Some(mut random) = random.filter(|_| rules.has_buckets || rules.pack_to.is_some())
    {
        random.shuffle(spans)?;
    }
    Ok(units)
}

/// Forms the rows of a stream's pool, numbered from 0. `at` gives a row's measures and its place in
/// them. `laps` count up where a source begins to repeat its rows.
pub(super) fn form_pool<'m>(
    laps: &[usize],
    at: impl Fn(usize) -> (&'m [Measure], usize) + Copy,
    rules: &Rules,
    random: Option<Random>,
) -> Result<Units> {
    let size = |row: usize| {
        let (measures, place) = at(row);
        measures[0].sizes[place]
    };
    let mut rows: Vec<usize> = (0..laps.len()).collect();
    let mut spans = Vec::new();
    if let Some(pack_to) = rules.pack_to {
        let mut start = 0;
        for lap in laps.chunk_by(|a, b| a == b) {
            best_fit(&mut rows[start..start + lap.len()], size, pack_to, &mut spans)?;
            start += lap.len();
        }
    } else {
        rows.sort_by(|&a, &b| laps[a].cmp(&laps[b]).then(size(a).total_cmp(&size(b))));
        cut(&rows, 0..rows.len(), at, rules, &mut spans)?;
    }
    if let Some(mut random) = random {
        random.shuffle(&mut spans)?;
        spans.sort_by_key(|span| (laps[rows[span.start]], laps[rows[span.end - 1]]));
    }
    Ok(Units { entries: Entries { rows, stretches: Vec::new() }, spans })
}

/// Cuts `rows[places]` into runs, each as long as the batch size and the budget allow.
fn cut<'m>(
    rows: &[usize],
    places: Range<usize>,
    at: impl Fn(usize) -> (&'m [Measure], usize),
    rules: &Rules,
    spans: &mut Vec<Range<usize>>,
) -> Result<()> {
    let mut start = places.start;
    while start < places.end {
        checkpoint()?;
        let mut end = start + (places.end - start).min(rules.batch_size.unwrap_or(usize::MAX));
        if let Some(budget) = rules.max_tokens {
            let mut fill = Fill::default();
            for (before, &row) in rows[start..end].iter().enumerate() {
                let (measures, place) = at(row);
                if !fill.admits(measures, place, budget as f64)? {
                    end = start + before;
                    break;
                }
            }
        }
        spans.push(start..end);
        start = end;
    }
    Ok(())
}

/// Packs `rows`, which follow those of `spans`. The longest goes first, into the fullest pack that
/// has room for it, and of several such into the oldest.
fn best_fit(
    rows: &mut [usize],
    size: impl Fn(usize) -> f64,
    pack_to: usize,
    spans: &mut Vec<Range<usize>>,
) -> Result<()> {
    let length = |row: usize| size(row) as usize;
    rows.sort_by_key(|&row| Reverse(length(row)));
    let mut packs: Vec<Vec<usize>> = Vec::new();
    let mut packs_by_room = BTreeSet::new();
    for &row in &*rows {
        let fullest = packs_by_room.range((length(row), 0)..).next().copied();
        let (room, pack) = fullest.unwrap_or((pack_to, packs.len()));
        if !packs_by_room.remove(&(room, pack)) {
            checkpoint()?;
            packs.push(Vec::new());
        }
        packs_by_room.insert((room.saturating_sub(length(row)), pack));
        packs[pack].push(row);
    }
    rows.copy_from_slice(&packs.concat());
    for pack in packs {
        let start = spans.last().map_or(0, |span| span.end);
        spans.push(start..start + pack.len());
    }
    Ok(())
}

/// Joins `whole` end to end, and cuts every `pack_to` elements. An empty row goes with what came
/// before it.
fn wrapped(whole: &Entries, size: impl Fn(usize) -> f64, pack_to: usize) -> Result<Units> {
    let mut units = Units::default();
    let mut room = pack_to;
    for (place, &row) in whole.rows.iter().enumerate() {
        let mut left = whole.stretches.get(place).cloned().unwrap_or(0..size(row) as usize);
        loop {
            let count = units.entries.rows.len();
            match units.spans.last_mut() {
                Some(pack) if room > 0 || left.is_empty() => pack.end += 1,
                _ => {
                    checkpoint()?;
                    units.spans.push(count..count + 1);
                    room = pack_to;
                }
            }
            let taken = left.len().min(room);
            units.entries.rows.push(row);
            units.entries.stretches.push(left.start..left.start + taken);
            left.start += taken;
            room -= taken;
            if left.is_empty() {
                break;
            }
        }
    }
    Ok(units)
}
