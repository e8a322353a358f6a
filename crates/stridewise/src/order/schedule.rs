//! The batches of a table in memory. Every rank forms the same ones over all the rows, and then
//! takes every `world_size`-th.
//!
//! A sample is a position in `options.indices`, or without those a row of the table. A sweep is
//! one run through a rank's share, of which there are several only under `steps`.

use std::ops::Range;
use std::sync::Arc;

use stridewise_core::error::Result;
use stridewise_core::interrupt::checkpoint;
use stridewise_core::memory::{try_reserve, try_vec};

use super::forming::{Loose, form_table};
use super::{LoaderOptions, Measure, Purpose, Random, Units};

/// The samples that one set of ranks has to give: an epoch's, or what others left of it.
#[derive(Clone)]
pub(crate) struct Deal {
    options: LoaderOptions,
    samples: usize,
    measures: Arc<[Measure]>,
    epoch: u64,
    /// How often the ranks have changed in this epoch.
    changes: u64,
    first_sweep: u64,
    /// What the earlier ranks left of the first sweep.
    rest: Option<Arc<Loose>>,
}

/// The samples of one batch.
#[derive(Default)]
pub(crate) struct Chosen {
    pub samples: Vec<usize>,
    /// How often each was given before, in this pass: runs of `(count of samples, times)`.
    pub repeats: Vec<(usize, u64)>,
    /// When packing, the stretch of each sample, and where each pack ends among them.
    pub stretches: Vec<Range<usize>>,
    pub pack_ends: Vec<usize>,
}

impl Deal {
    pub fn new(
        options: LoaderOptions,
        samples: usize,
        measures: Arc<[Measure]>,
        epoch: u64,
    ) -> Self {
        Self { options, samples, measures, epoch, changes: 0, first_sweep: 0, rest: None }
    }

    /// The batches of `rank` in the first sweep.
    pub fn len(&self, rank: usize) -> Result<usize> {
        let samples = self.rest.as_ref().map_or(self.samples, |rest| rest.entries.len());
        let batches = match self.options.rows_per_batch() {
            Some(size) => self.options.batches_of(samples, size),
            None => self.count_batches(&self.first_units()?),
        };
        Ok(self.options.given_batches(rank, batches))
    }

    /// The batches of `rank`, from its first.
    pub fn schedule(&self, rank: usize) -> Result<Schedule> {
        Schedule::new(self.clone(), rank, Arc::new(self.first_units()?))
    }

    /// What is left for ranks of other `options`, once each of these has given so many batches.
    pub fn rest(
        &self,
        given: &[usize],
        options: LoaderOptions,
        measures: Arc<[Measure]>,
    ) -> Result<Self> {
        let units = Arc::new(self.first_units()?);
        let mut is_given = try_vec(units.entries.len())?;
        is_given.resize(units.entries.len(), false);
        let (mut sweep, mut rest) = (u64::MAX, Loose::default());
        for (rank, &batches) in given.iter().enumerate() {
            let mut schedule = Schedule::new(self.clone(), rank, units.clone())?;
            let first_spans = schedule.spans.clone();
            let is_open = schedule.skip_to_open_sweep(batches)?;
            let is_first = schedule.sweep == self.first_sweep;
            let given_spans = if is_first { &first_spans[..schedule.next] } else { &first_spans };
            given_spans.iter().for_each(|span| is_given[span.clone()].fill(true));
            if is_open && schedule.sweep < sweep {
                (sweep, rest) = (schedule.sweep, Loose::default());
            }
            if !is_first && schedule.sweep == sweep {
                for place in schedule.spans[schedule.next..].iter().cloned().flatten() {
                    rest.push(&schedule.units, place, &options)?;
                }
            }
        }
        if sweep == self.first_sweep || sweep == u64::MAX {
            sweep = self.first_sweep;
            for place in (0..is_given.len()).filter(|&place| !is_given[place]) {
                rest.push(&units, place, &options)?;
            }
        }
        let (changes, rest) = (self.changes + 1, Some(Arc::new(rest)));
        Ok(Self { options, measures, changes, first_sweep: sweep, rest, ..*self })
    }

    fn first_units(&self) -> Result<Units> {
        let Some(rest) = &self.rest else { return self.epoch_units() };
        let options = &self.options;
        let mut random = Random::at(options.seed, self.epoch, Purpose::Rest, &[self.changes]);
        let mut rows = Loose::clone(rest);
        // Wrapped rows keep their order, so that one that was cut goes on at once.
        if options.shuffle && !options.is_wrapped() {
            rows.shuffle(&mut random)?;
        }
        form_table(rows, &self.measures, options, &mut random, None)
    }

    fn epoch_units(&self) -> Result<Units> {
        let mut random = Random::new(self.options.seed, self.epoch);
        let mut rows = Loose::all(self.samples)?;
        if self.options.shuffle {
            rows.shuffle(&mut random)?;
        }
        form_table(rows, &self.measures, &self.options, &mut random, None)
    }

    fn count_batches(&self, units: &Units) -> usize {
        self.options.batches_of(units.spans.len(), self.options.units_per_batch())
    }

    /// The units of `rank`, and how many batches they make.
    fn dealt(&self, units: &Units, rank: usize) -> Result<(Vec<Range<usize>>, usize)> {
        let (options, all) = (&self.options, self.count_batches(units));
        let batches = match options.steps {
            Some(_) => options.own_batches(rank, all),
            None => options.given_batches(rank, all),
        };
        let (size, mut spans) = (options.units_per_batch(), Vec::new());
        for step in 0..batches {
            let from_here = &units.spans[(step * options.world_size + rank) % all * size..];
            let batch = &from_here[..size.min(from_here.len())];
            try_reserve(&mut spans, batch.len())?;
            spans.extend_from_slice(batch);
        }
        Ok((spans, batches))
    }
}

/// One rank's way through a [`Deal`].
pub(crate) struct Schedule {
    deal: Deal,
    rank: usize,
    sweep: u64,
    units: Arc<Units>,
    /// The rank's units in this sweep, and the next to be given.
    spans: Vec<Range<usize>>,
    next: usize,
    /// The batches of the first sweep.
    len: usize,
    /// The rank's own samples, once a later sweep has needed them.
    share: Option<Loose>,
    /// The batch under way, which an interruption does not lose.
    chosen: Chosen,
}

impl Schedule {
    fn new(deal: Deal, rank: usize, units: Arc<Units>) -> Result<Self> {
        let ((spans, len), sweep) = (deal.dealt(&units, rank)?, deal.first_sweep);
        let chosen = Chosen::default();
        Ok(Self { deal, rank, sweep, units, spans, next: 0, len, share: None, chosen })
    }

    /// As [`Deal::len`].
    pub fn len(&self) -> usize {
        self.len
    }

    /// Passes over the first `batches`.
    pub fn skip(&mut self, batches: usize) -> Result<()> {
        let options = &self.deal.options;
        // Under `steps` the first sweep's last batch may reach into the next.
        let whole = if options.steps.is_some() { self.len.saturating_sub(1) } else { self.len };
        let at_once = batches.min(whole);
        self.next = self.spans.len().min(at_once.saturating_mul(options.units_per_batch()));
        if options.steps.is_some() {
            for _ in at_once..batches {
                checkpoint()?;
                self.next_batch()?;
            }
        }
        Ok(())
    }

    /// Passes over `batches`, and says whether the sweep that then comes has anything left.
    fn skip_to_open_sweep(&mut self, batches: usize) -> Result<bool> {
        self.skip(batches)?;
        if self.next == self.spans.len() && self.deal.options.steps.is_some() {
            self.begin_sweep()?;
        }
        Ok(self.next < self.spans.len())
    }

    /// The next batch. Under `steps` there always is one.
    pub fn next_batch(&mut self) -> Result<Option<Chosen>> {
        while !self.is_batch_whole() {
            if self.next == self.spans.len() {
                if self.deal.options.steps.is_none() {
                    break;
                }
                self.begin_sweep()?;
                if self.spans.is_empty() {
                    return Err(self.deal.options.empty_share(self.rank));
                }
            }
            self.take_unit()?;
        }
        Ok(Some(std::mem::take(&mut self.chosen)).filter(|chosen| !chosen.samples.is_empty()))
    }

    fn is_batch_whole(&self) -> bool {
        let options = &self.deal.options;
        match (options.pack_to, self.rows_to_fill()) {
            (Some(_), _) => self.chosen.pack_ends.len() == options.units_per_batch(),
            (None, Some(rows)) => self.chosen.samples.len() == rows,
            (None, None) => !self.chosen.samples.is_empty(),
        }
    }

    /// The rows of a batch, if a short one is to be filled up from the next sweep.
    fn rows_to_fill(&self) -> Option<usize> {
        let options = &self.deal.options;
        options.rows_per_batch().filter(|_| options.bucket_by.is_none())
    }

    fn take_unit(&mut self) -> Result<()> {
        let (options, span) = (&self.deal.options, self.spans[self.next].clone());
        let repeats = match options.steps {
            Some(_) => self.sweep,
            None => {
                let step = self.next / options.units_per_batch();
                let dealt = step * options.world_size + self.rank;
                (dealt / self.deal.count_batches(&self.units)) as u64
            }
        };
        try_reserve(&mut self.chosen.samples, span.len())?;
        self.chosen.samples.extend_from_slice(&self.units.entries[span.clone()]);
        self.chosen.repeats.push((span.len(), repeats));
        if options.pack_to.is_some() {
            self.chosen.stretches.extend_from_slice(&self.units.stretches[span]);
            self.chosen.pack_ends.push(self.chosen.samples.len());
        }
        self.next += 1;
        Ok(())
    }

    /// Forms the rank's own share anew, for it alone.
    fn begin_sweep(&mut self) -> Result<()> {
        let mut rows = match &self.share {
            Some(share) => share.clone(),
            None => self.share.insert(self.own_share()?).clone(),
        };
        let Deal { options, measures, epoch, changes, .. } = &self.deal;
        let alone = LoaderOptions { world_size: 1, drop_last: false, ..options.clone() };
        let coordinates = [*changes, self.rank as u64, self.sweep + 1];
        let mut random = Random::at(options.seed, *epoch, Purpose::LaterSweep, &coordinates);
        if options.shuffle {
            rows.shuffle(&mut random)?;
        }
        let missing = self.rows_to_fill().map(|rows| rows - self.chosen.samples.len());
        let units = form_table(rows, measures, &alone, &mut random, missing)?;
        (self.spans, self.next) = (units.spans.clone(), 0);
        (self.units, self.sweep) = (Arc::new(units), self.sweep + 1);
        Ok(())
    }

    /// What the rank gets of a whole epoch.
    fn own_share(&self) -> Result<Loose> {
        let units = match self.deal.rest {
            Some(_) => Arc::new(self.deal.epoch_units()?),
            None => self.units.clone(),
        };
        let mut share = Loose::default();
        for place in self.deal.dealt(&units, self.rank)?.0.into_iter().flatten() {
            share.push(&units, place, &self.deal.options)?;
        }
        Ok(share)
    }
}
