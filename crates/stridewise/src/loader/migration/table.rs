//! What is left of a table in memory. Every rank formed the same batches of all the rows, and took
//! every `world_size`-th. Under `steps` it then went through its own share again, in further sweeps.

use std::ops::Range;
use std::sync::Arc;

use stridewise_core::error::Result;
use stridewise_core::memory::try_vec;

use super::epoch::{Draws, Epoch, OldStage, Rules};
use super::forming::{Entries, Units, form_table};
use super::going_on_from;
use crate::loader::held::Held;
use crate::loader::pipeline::Pipeline;
use crate::loader::state::Saved;
use crate::order::{
    Bookmark, Cursor, Layout, Listed, Measure, Mixer, Rows, Run, Selected, SourceCursor, Uneven,
};

pub(super) fn migrate(pipeline: &Arc<Pipeline>, epoch: &Epoch) -> Result<Vec<Saved>> {
    let bookmark = start(pipeline, epoch)?;
    let rows = Some(bookmark.cursor.sources[0].len());
    let saved = going_on_from(epoch, epoch.division(pipeline)?, rows);
    Ok(vec![Saved { bookmarks: vec![bookmark], ..saved }])
}

/// Where the table's one lane begins: with what `epoch` left, in the order of that epoch's shuffle.
pub(super) fn start(pipeline: &Arc<Pipeline>, epoch: &Epoch) -> Result<Bookmark> {
    let Rest { sweep, entries } = Rest::of(pipeline, epoch)?;
    let rows = held(pipeline);
    let random = epoch.rules(&pipeline.options, 0).of_epoch();
    let shuffle = random.as_ref().map(|random| random.0);
    let mut places = all_rows(rows.len())?.rows;
    if let Some(random) = random {
        for (place, sample) in random.permutation(rows.len())?.into_iter().enumerate() {
            places[sample] = place;
        }
    }
    let item = |(entry, &sample): (usize, &usize)| match entries.stretches.get(entry) {
        Some(stretch) if stretch.len() < rows.sizes.measures[0].sizes[sample] as usize => {
            Selected::Fragment(places[sample], stretch.clone())
        }
        _ => Selected::Whole(places[sample]..places[sample] + 1),
    };
    let due = Some(entries.rows.iter().enumerate().map(item).collect());
    let listed = Listed { slices: vec![(0, 0, rows.len())], shuffle, permutation: None };
    let sweep = epoch.number.wrapping_add(sweep);
    let run = Run::new(sweep, Layout { rows: Rows::Listed(listed.into()), strands: 0 });
    let runs = (!entries.rows.is_empty()).then_some(Run { due, ..run }).into_iter().collect();
    let sources = vec![SourceCursor { runs, next_sweep: sweep.wrapping_add(1) }];
    let cursor = Cursor { sources, mixer: Mixer::new(1, 0.0), drawn: 0 };
    Ok(Bookmark { lane: 0, epoch: epoch.of_lanes(), batches: 0, cursor, units: 0, unseen: None })
}

fn held(pipeline: &Pipeline) -> &Held {
    &pipeline.sources[0].in_memory().expect("a table is in memory").held
}

fn all_rows(count: usize) -> Result<Entries> {
    let mut rows = try_vec(count)?;
    rows.extend(0..count);
    Ok(Entries { rows, stretches: Vec::new() })
}

/// What ranks left of the earliest sweep that had anything left.
#[derive(Default)]
struct Rest {
    sweep: u64,
    entries: Entries,
}

impl Rest {
    fn of(pipeline: &Arc<Pipeline>, epoch: &Epoch) -> Result<Self> {
        let mut rest = None;
        for (number, stage) in epoch.stages.iter().enumerate() {
            let measuring = epoch.measuring(pipeline, number)?;
            let rows = held(&measuring);
            let rules = epoch.rules(&pipeline.options, number);
            let ranks = Ranks { rules, samples: rows.len(), measures: &rows.sizes.measures };
            rest = Some(ranks.leave(rest, stage)?);
        }
        Ok(rest.unwrap_or_default())
    }
}

/// The ranks of one stage.
struct Ranks<'a> {
    rules: Rules,
    samples: usize,
    measures: &'a [Measure],
}

impl Ranks<'_> {
    /// What they left when they stopped, of the whole epoch or of what `earlier` ranks had left.
    fn leave(&self, earlier: Option<Rest>, stage: &OldStage) -> Result<Rest> {
        let rules = &self.rules;
        let first_sweep = earlier.as_ref().map_or(0, |rest| rest.sweep);
        let first = match earlier {
            Some(Rest { mut entries, .. }) => {
                let mut random = rules.random(Draws::Rest, &[rules.stage]);
                // Wrapped rows kept their order, so that one that was cut went on at once.
                if !rules.is_wrapped {
                    entries.shuffle(&mut random)?;
                }
                form_table(entries, self.measures, rules, random)?
            }
            None => self.whole_epoch()?,
        };
        rules.check_steps(stage, self.count_batches(&first))?;

        let mut is_given = vec![false; first.entries.rows.len()];
        let mut beyond = Vec::new();
        for rank in 0..rules.world_size {
            let batches = stage.stop(rank).given.or(rules.steps).unwrap_or(usize::MAX);
            let per_batch = self.rows_to_fill().unwrap_or(rules.units_per_batch());
            let mut amount = batches.saturating_mul(per_batch);
            let mut is_finished = true;
            for span in self.dealt(&first, rank) {
                let end = self.give(span, &mut amount);
                is_given[span.start..end].fill(true);
                is_finished &= end == span.end;
            }
            beyond.push(is_finished.then_some(amount));
        }
        let beyond: Option<Vec<_>> = beyond.into_iter().collect();
        if let Some(amounts) = beyond.filter(|_| rules.steps.is_some())
            && let Some(rest) = self.leave_later(first_sweep, &amounts)?
        {
            return Ok(rest);
        }
        let mut entries = Entries::default();
        for place in (0..is_given.len()).filter(|&place| !is_given[place]) {
            entries.push(&first.entries, place);
        }
        Ok(Rest { sweep: first_sweep, entries })
    }

    /// What they left, if each rank went on for its amount beyond `first_sweep`, and any had a share.
    fn leave_later(&self, first_sweep: u64, amounts: &[usize]) -> Result<Option<Rest>> {
        let whole = self.whole_epoch()?;
        let mut earliest: Option<Rest> = None;
        for (rank, &amount) in amounts.iter().enumerate() {
            let mut share = Entries::default();
            for place in self.dealt(&whole, rank).cloned().flatten() {
                share.push(&whole.entries, place);
            }
            if share.rows.is_empty() {
                continue;
            }
            let (sweep, units, places) = self.go_through(&share, rank, first_sweep, amount)?;
            earliest.take_if(|rest| rest.sweep > sweep);
            let rest = earliest.get_or_insert(Rest { sweep, ..Rest::default() });
            if rest.sweep == sweep {
                places.into_iter().for_each(|place| rest.entries.push(&units.entries, place));
            }
        }
        Ok(earliest)
    }

    /// The sweep after `sweep` that `amount` brings `rank` to, its units, and their unseen entries.
    fn go_through(
        &self,
        share: &Entries,
        rank: usize,
        mut sweep: u64,
        mut amount: usize,
    ) -> Result<(u64, Units, Vec<usize>)> {
        let mut alone = self.rules;
        alone.world_size = 1;
        alone.drop_last = false;
        loop {
            sweep = sweep.wrapping_add(1);
            let mut entries = share.clone();
            let mut random = alone.random(Draws::LaterSweep, &[alone.stage, rank as u64, sweep]);
            entries.shuffle(&mut random)?;
            let units = form_table(entries, self.measures, &alone, random)?;
            let left = |span: &Range<usize>| self.give(span, &mut amount)..span.end;
            let places: Vec<_> = units.spans.iter().flat_map(left).collect();
            if !places.is_empty() {
                return Ok((sweep, units, places));
            }
            // Without a budget, every sweep takes the same amount.
            if alone.max_tokens.is_none() {
                let whole = self.rows_to_fill().map_or(units.spans.len(), |_| share.rows.len());
                sweep = sweep.wrapping_add((amount / whole) as u64);
                amount %= whole;
            }
        }
    }

    fn whole_epoch(&self) -> Result<Units> {
        let mut entries = all_rows(self.samples)?;
        let mut random = self.rules.of_epoch();
        entries.shuffle(&mut random)?;
        form_table(entries, self.measures, &self.rules, random)
    }

    fn count_batches(&self, units: &Units) -> usize {
        self.rules.batches_of(units.spans.len(), self.rules.units_per_batch())
    }

    /// The units of `rank`. To fill the last step, it may repeat the first batches of others.
    fn dealt<'u>(&self, units: &'u Units, rank: usize) -> impl Iterator<Item = &'u Range<usize>> {
        let rules = self.rules;
        let all = self.count_batches(units);
        let repeats = rules.uneven == Uneven::Repeat && rules.steps.is_none();
        let steps = rules.own_batches(if repeats { 0 } else { rank }, all);
        let size = rules.units_per_batch();
        let batch = move |step| &units.spans[(step * rules.world_size + rank) % all * size..];
        (0..steps).flat_map(move |step| batch(step).iter().take(size))
    }

    /// The rows of a batch, if a short one was filled up from the next sweep. What a rank gave is
    /// then an amount of rows, and otherwise of units.
    fn rows_to_fill(&self) -> Option<usize> {
        self.rules.rows_per_batch().filter(|_| !self.rules.has_buckets)
    }

    /// Takes a unit out of `amount`, and says up to which of its entries that reached.
    fn give(&self, span: &Range<usize>, amount: &mut usize) -> usize {
        let size = self.rows_to_fill().map_or(1, |_| span.len());
        let taken = size.min(*amount);
        *amount -= taken;
        if taken == size { span.end } else { span.start + taken }
    }
}
