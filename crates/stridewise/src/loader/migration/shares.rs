//! Which rows of a stream were each rank's: of every source, a run in the epoch's order of parts.

use std::ops::Range;

use stridewise_core::error::Result;

use super::bookmark::{OldPosition, Unseen};
use super::epoch::{Draws, Epoch, Rules};
use super::pattern::{Pattern, counts_before};
use super::windows::{Line, Slice, Window, joined};
use crate::loader::pipeline::Pipeline;
use crate::order::{Kind, Random, Uneven, portion};

/// Weights became whole numbers that add up to about this.
const WEIGHT_SCALE: f64 = (1u64 << 40) as f64;

/// The rows that the ranks of one stage had to give: an epoch's, or what others left of it.
pub(super) struct Shares {
    pub rules: Rules,
    pub sources: Vec<Source>,
    /// The sources' weights, unless they are their sizes.
    weights: Option<Vec<usize>>,
    /// The rows that the ranks draw together, if there are no `steps`.
    pub rows: usize,
    /// The most rows in a pool, if there are pools.
    pool: Option<usize>,
}

pub(super) struct Source {
    /// Its number in the pipeline.
    pub place: usize,
    pub is_mapped: bool,
    pub window_rows: usize,
    /// For a source in memory, the draws of the order of rows that its slices index.
    pub permutation: Option<Random>,
    /// Its parts, in the epoch's order.
    line: Line,
    /// What the earlier ranks left of it.
    rest: Option<Rest>,
}

/// [`Unseen`] rows, ready to be divided.
struct Rest {
    sweep: u64,
    windows: Vec<Window>,
    /// The rows of `windows`, each as a part of that number.
    window_rows: Line,
    slices: Line,
}

/// One rank's rows of one source.
pub(super) struct Share<'a> {
    rules: &'a Rules,
    pub source: &'a Source,
    /// The source's number in the old mix.
    pub number: usize,
    rank: usize,
    first_sweep: u64,
    /// Its first sweep: windows that other ranks left open, and then stored rows.
    open: Vec<Window>,
    first: Vec<Slice>,
    /// The rows of its later sweeps, if it has any.
    own: Option<Vec<Slice>>,
}

impl Shares {
    /// Those of the first stage of `epoch`.
    pub fn new(pipeline: &Pipeline, epoch: &Epoch) -> Result<Self> {
        let rules = epoch.rules(&pipeline.options, 0);
        let mut sources = Vec::new();
        for (number, place) in epoch.places(pipeline)?.into_iter().enumerate() {
            let extent = &pipeline.extents[place];
            let parts = extent.parts().iter().map(|part| 0..part.len).enumerate();
            let mut parts: Vec<_> = parts.filter(|(_, rows)| !rows.is_empty()).collect();
            let random = rules.random(Draws::Parts, &[number as u64]);
            if let Some(mut random) = random.clone() {
                random.shuffle(&mut parts)?;
            }
            sources.push(Source {
                place,
                is_mapped: extent.kind == Kind::Uncounted,
                window_rows: epoch.sources[number].window_rows.unwrap_or(usize::MAX),
                permutation: random.filter(|_| extent.kind == Kind::Memory),
                line: parts.into_iter().collect(),
                rest: None,
            });
        }
        let whole = |weight: f64| (weight * WEIGHT_SCALE).ceil() as usize;
        let weights = epoch.weights(pipeline)?.map(|all| all.into_iter().map(whole).collect());
        let rows = sources.iter().map(|source| source.line.rows()).sum();
        Ok(Self { rules, sources, weights, rows, pool: epoch.pool })
    }

    pub fn is_weighted(&self) -> bool {
        self.weights.is_some()
    }

    /// Whether the epoch ends after a count of rows.
    pub fn has_quotas(&self) -> bool {
        self.rules.steps.is_none() && !self.is_mapped()
    }

    fn is_mapped(&self) -> bool {
        self.sources.iter().any(|source| source.is_mapped)
    }

    /// The rows in a whole batch, if the count of batches does not depend on the data.
    pub fn rows_per_batch(&self) -> Option<usize> {
        self.rules.rows_per_batch().filter(|_| !self.is_mapped())
    }

    /// The batches of all ranks together and the rows of a whole one, if the epoch has a known count.
    pub fn batches(&self) -> Option<(usize, usize)> {
        let rules = &self.rules;
        let size = self.rows_per_batch().filter(|_| rules.steps.is_none())?;
        let batches = rules.batches_of(self.rows, size);
        // The short batch was the first to be dropped.
        let drops = rules.uneven == Uneven::Drop && !batches.is_multiple_of(rules.world_size);
        Some((if drops { self.rows / size } else { batches }, size))
    }

    /// The stored rows of one rank's sweep through all its sources, rounded up.
    pub fn rows_per_rank(&self) -> usize {
        let rows: usize = self.sources.iter().map(|source| source.line.rows()).sum();
        rows.div_ceil(self.rules.world_size)
    }

    /// The most rows in a pool. Where batches are counted, every pool but the last has just so many.
    pub fn pool_rows(&self) -> Option<usize> {
        let most = self.rows_per_batch().map_or(usize::MAX, |_| self.rows_per_rank().max(1));
        self.pool.map(|rows| self.rules.whole_batches(rows.min(most)))
    }

    /// The positions of `rank` among the `rows` that all ranks draw.
    fn positions(&self, rank: usize, rows: usize) -> Range<usize> {
        let ranks = self.rules.world_size;
        let start = |rank: usize| match self.batches() {
            Some((batches, size)) => {
                let before = rank * (batches / ranks) + rank.min(batches % ranks);
                // The last rank with a batch also held the rows that were dropped.
                if before == batches && rank > 0 { rows } else { before * size }
            }
            None => portion(rows, rank, ranks),
        };
        start(rank)..start(rank + 1)
    }

    /// The rows that are `rank`'s, with any that it drops.
    pub fn rows_of(&self, rank: usize) -> usize {
        self.positions(rank, self.rows).len()
    }

    /// How many rows `rank` draws. Without a limit it goes on until its shares end.
    pub fn limit(&self, rank: usize) -> Option<usize> {
        let own = |(batches, size)| self.rules.own_batches(rank, batches).saturating_mul(size);
        self.has_quotas().then(|| self.rows_of(rank).min(self.batches().map_or(usize::MAX, own)))
    }

    /// The order in which `rank` draws from the sources, and its share of each.
    pub fn of_rank(&self, rank: usize) -> (Pattern, Vec<Share<'_>>) {
        let rules = &self.rules;
        let repeats = rules.steps.is_some() || self.is_weighted();
        let evenly = |rows: usize| {
            portion(rows, rank, rules.world_size)..portion(rows, rank + 1, rules.world_size)
        };
        let size = |source: &Source| match &source.rest {
            Some(rest) if !repeats => rest.rows(),
            _ => source.line.rows(),
        };
        let sizes: Vec<_> = self.sources.iter().map(size).collect();
        let (pattern, runs): (_, Vec<_>) = match &self.weights {
            Some(weights) => {
                let period = weights.iter().sum();
                let start = match rules.random(Draws::Pattern, &[rules.stage, rank as u64]) {
                    Some(mut random) => random.below(period),
                    None => self.positions(rank, self.rows).start,
                };
                let runs = sizes.into_iter().map(evenly).collect();
                (Pattern::new(weights.clone(), start, period), runs)
            }
            // Each rank's share of a source is just what its stretch of the pattern draws.
            None => {
                let Range { start, end } = self.positions(rank, sizes.iter().sum());
                let ends = counts_before(&sizes, start).zip(counts_before(&sizes, end));
                let runs = ends.map(|(start, end)| start..end).collect();
                (Pattern::new(sizes, start, end - start), runs)
            }
        };
        let share = |(number, run): (usize, Range<usize>)| {
            let source = &self.sources[number];
            let own = repeats.then(|| source.line.cut(run.clone()));
            let first_sweep = source.rest.as_ref().map_or(0, |rest| rest.sweep);
            let (open, first) = match &source.rest {
                None => (Vec::new(), source.line.cut(run)),
                Some(rest) if repeats => rest.cut(evenly(rest.rows())),
                Some(rest) => rest.cut(run),
            };
            Share { rules, source, number, rank, first_sweep, open, first, own }
        };
        (pattern, runs.into_iter().enumerate().map(share).collect())
    }

    /// Goes on to the stage that has these `rules`, after `given` rows, and what is `unseen` of each
    /// source.
    pub fn hand_on(&mut self, rules: Rules, given: usize, unseen: Vec<Unseen>) -> Result<()> {
        let mut left = 0usize;
        for (number, (source, unseen)) in self.sources.iter_mut().zip(unseen).enumerate() {
            let Unseen { sweep, windows, slices } = unseen;
            let random = self.rules.random(Draws::Rest, &[self.rules.stage, number as u64]);
            let lens = windows.iter().map(|window| 0..window.known_len(true).unwrap_or(0));
            let window_rows = lens.enumerate().collect();
            let slices = joined(slices, random)?.into_iter().collect();
            let rest = source.rest.insert(Rest { sweep, windows, window_rows, slices });
            left = left.saturating_add(rest.rows());
        }
        self.rows = if self.is_weighted() { self.rows.saturating_sub(given) } else { left };
        self.rules = rules;
        Ok(())
    }
}

impl Rest {
    fn rows(&self) -> usize {
        self.window_rows.rows().saturating_add(self.slices.rows())
    }

    /// A run of the rows, which has its portion of the open windows and of the stored rows.
    fn cut(&self, run: Range<usize>) -> (Vec<Window>, Vec<Slice>) {
        let in_windows = |row| portion(self.window_rows.rows(), row, self.rows());
        let start = in_windows(run.start);
        let end = in_windows(run.end);
        let keep = |(window, rows): Slice| self.windows[window].keeping(0, &[rows], 0);
        let windows = self.window_rows.cut(start..end).into_iter().map(keep).collect();
        (windows, self.slices.cut(run.start - start..run.end - end))
    }
}

impl Share<'_> {
    pub fn repeats(&self) -> bool {
        self.own.is_some()
    }

    fn own_rows(&self) -> usize {
        self.own.iter().flatten().map(|(_, rows)| rows.len()).sum()
    }

    /// The draws for one `purpose` in a `window` of a `sweep`.
    pub fn random(&self, purpose: Draws, sweep: u64, window: usize) -> Option<Random> {
        let Self { rules, number, rank, .. } = *self;
        rules.random(purpose, &[rules.stage, number as u64, rank as u64, sweep, window as u64])
    }

    pub fn windows(&self, sweep: u64) -> Result<Vec<Window>> {
        let window_rows = self.source.window_rows;
        let mut windows = self.open.clone();
        let mut slices = self.first.clone();
        if sweep != self.first_sweep {
            windows.clear();
            slices = self.own.clone().unwrap_or_default();
            let random = self.random(Draws::LaterSweep, sweep, 0);
            if let Some(mut random) = random.filter(|_| self.own_rows() > window_rows) {
                random.shuffle(&mut slices)?;
            }
        }
        let random = |window| self.random(Draws::Window, sweep, window);
        windows.extend(Line::from_iter(slices).windows(window_rows, random));
        Ok(windows)
    }

    /// The place after `drawn` rows. If there are any, the source must not be mapped.
    pub fn place_after(&self, mut drawn: usize) -> Result<OldPosition> {
        let mut sweep = self.first_sweep;
        if drawn == 0 {
            return Ok(OldPosition { sweep, ..OldPosition::default() });
        }
        let len = |window: &Window| window.known_len(false).unwrap_or(0);
        let mut windows = self.windows(sweep)?;
        let own_rows = self.own_rows();
        if let Some(later) = drawn.checked_sub(windows.iter().map(len).sum())
            && own_rows > 0
        {
            sweep += 1 + (later / own_rows) as u64;
            drawn = later % own_rows;
            windows = self.windows(sweep)?;
        }
        for (number, window) in windows.iter().enumerate() {
            if drawn < len(window) {
                return Ok(OldPosition {
                    sweep,
                    window: number,
                    index: drawn,
                    ..OldPosition::default()
                });
            }
            drawn -= len(window);
        }
        Ok(OldPosition { sweep, window: windows.len(), ..OldPosition::default() })
    }
}
