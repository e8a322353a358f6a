//! Which rows make up each batch of an epoch. Saved states rely on it, so no result may change.
//!
//! Every rank works out the same batches over all the rows, and then takes its share.

use std::ops::Range;

use serde_json::{Value, json};
use stridewise_core::internal::{ErrorMethods, checkpoint, try_reserve, try_vec, wrap_index};
use stridewise_core::{Result, bail, error};

use super::shuffle::{Random, fingerprint};
use super::{LoaderOptions, Uneven};
use crate::batch::collator::{Source, in_field};
use crate::{Collator, Field, Rows};

/// Shuffled rows are sorted in pools of this many batches, so that each epoch pairs them anew.
const POOL_BATCHES: usize = 100;

/// A sample is a position in `options.indices`, or without those a row of the table.
pub(crate) struct Sampler {
    pub options: LoaderOptions,
    samples: usize,
    /// The fields whose lengths matter: that of `bucket_by`, or else those `max_tokens` bounds.
    measures: Vec<Measure>,
    /// What a saved position depends on.
    pub settings: Value,
}

struct Measure {
    name: String,
    field: Field,
    /// Of each sample, after truncation.
    lengths: Vec<usize>,
}

/// One rank's batches in one epoch.
pub(crate) struct Schedule {
    order: Vec<usize>,
    batches: Vec<Range<usize>>,
}

impl Schedule {
    pub fn len(&self) -> usize {
        self.batches.len()
    }
}

impl Sampler {
    pub fn new(
        mut options: LoaderOptions,
        rows: usize,
        collator: &Collator,
        sources: &[Source],
    ) -> Result<Self> {
        options.check()?;
        for index in options.indices.iter_mut().flatten() {
            *index = wrap_index(*index, rows).map_err(|error| error.within("indices"))? as i64;
        }
        let samples = options.indices.as_ref().map_or(rows, Vec::len);
        let measures = measures(&options, collator, sources)?;
        let mut sampler = Self { options, samples, measures, settings: Value::Null };
        for measure in &sampler.measures {
            sampler.check_fits(measure).map_err(|error| in_field(error, &measure.name))?;
        }
        sampler.settings = sampler.describe(rows);
        Ok(sampler)
    }

    fn describe(&self, rows: usize) -> Value {
        let options = &self.options;
        let indices = |rows: &Vec<i64>| fingerprint(rows.iter().map(|&row| row as usize));
        // Padding and packing decide where a budget cuts, as much as the lengths do.
        let sizes = self.measures.iter().flat_map(|measure| {
            let pair = move |&length| measure.tokens(2, length, length).unwrap_or(0);
            measure.lengths.iter().flat_map(move |length| [*length, pair(length)])
        });
        json!({
            "rows": rows,
            "indices": options.indices.as_ref().map(indices),
            "lengths": (!self.measures.is_empty()).then(|| fingerprint(sizes)),
            "shuffle": options.shuffle,
            "seed": options.seed,
            "batch_size": options.batch_size,
            "max_tokens": options.max_tokens,
            "bucket_by": options.bucket_by,
            "drop_last": options.drop_last,
            "world_size": options.world_size,
            "uneven": options.uneven.name(),
        })
    }

    fn check_fits(&self, measure: &Measure) -> Result<()> {
        let Some(budget) = self.options.max_tokens else { return Ok(()) };
        for (sample, &length) in measure.lengths.iter().enumerate() {
            let at_row = |error: crate::Error| error.at_row(self.row(sample) as usize);
            let tokens = measure.tokens(1, length, length).map_err(at_row)?;
            if tokens > budget {
                let error =
                    error!(Value, "it takes {tokens} tokens, more than max_tokens={budget}");
                return Err(at_row(error));
            }
        }
        Ok(())
    }

    fn row(&self, sample: usize) -> i64 {
        self.options.indices.as_ref().map_or(sample as i64, |rows| rows[sample])
    }

    /// The table's rows in batch `step` of `schedule`.
    pub fn rows(&self, schedule: &Schedule, step: usize) -> Result<Vec<i64>> {
        let samples = &schedule.order[schedule.batches[step].clone()];
        let mut rows = try_vec(samples.len())?;
        rows.extend(samples.iter().map(|&sample| self.row(sample)));
        Ok(rows)
    }

    /// This rank's count of batches in `epoch`.
    pub fn len(&self, epoch: u64) -> Result<usize> {
        match self.options.batch_size {
            Some(size) => Ok(self.share(self.kept_samples().div_ceil(size))),
            None => Ok(self.schedule(epoch)?.len()),
        }
    }

    fn kept_samples(&self) -> usize {
        let size = self.options.batch_size.filter(|_| self.options.drop_last);
        self.samples - size.map_or(0, |size| self.samples % size)
    }

    fn share(&self, batches: usize) -> usize {
        let LoaderOptions { rank, world_size, uneven, .. } = self.options;
        match uneven {
            Uneven::Repeat => batches.div_ceil(world_size),
            Uneven::Drop => batches / world_size,
            Uneven::Allow => batches.saturating_sub(rank).div_ceil(world_size),
        }
    }

    pub fn schedule(&self, epoch: u64) -> Result<Schedule> {
        let options = &self.options;
        let mut random = Random::new(options.seed, epoch);
        let mut order = try_vec(self.samples)?;
        order.extend(0..self.samples);
        if options.shuffle {
            random.shuffle(&mut order)?;
        }
        // Dropping comes before sorting, which would always drop the longest.
        order.truncate(self.kept_samples());
        if options.bucket_by.is_some() {
            // A budget sorts all the rows at once, so every epoch has the same count of batches.
            let size = options.batch_size.filter(|_| options.shuffle).unwrap_or(usize::MAX);
            for pool in order.chunks_mut(size.saturating_mul(POOL_BATCHES)) {
                checkpoint()?;
                pool.sort_by_key(|&sample| self.measures[0].lengths[sample]);
            }
        }
        let mut all = self.cut(&order)?;
        if options.shuffle && options.bucket_by.is_some() {
            random.shuffle(&mut all)?;
        }
        let steps = self.share(all.len());
        let mut batches = try_vec(steps)?;
        let dealt =
            |step: usize| all[(step * options.world_size + options.rank) % all.len()].clone();
        batches.extend((0..steps).map(dealt));
        Ok(Schedule { order, batches })
    }

    /// Cuts `order` into runs, each as long as the batch size or the budget allows.
    fn cut(&self, order: &[usize]) -> Result<Vec<Range<usize>>> {
        let (mut batches, mut start) = (Vec::new(), 0);
        while start < order.len() {
            if (batches.len() + 1).is_multiple_of(1024) {
                checkpoint()?;
            }
            let rest = &order[start..];
            let mut rows = rest.len().min(self.options.batch_size.unwrap_or(usize::MAX));
            if let Some(budget) = self.options.max_tokens {
                for measure in &self.measures {
                    rows = measure.fitting(&rest[..rows], budget)?;
                }
            }
            try_reserve(&mut batches, 1)?;
            batches.push(start..start + rows);
            start += rows;
        }
        Ok(batches)
    }
}

impl Measure {
    /// The size of a batch of `rows` whose lengths have this maximum and this sum.
    fn tokens(&self, rows: usize, longest: usize, sum: usize) -> Result<usize> {
        match self.field.packed {
            true => Ok(sum),
            false => Ok(self.field.collate.padded_length(longest)?.saturating_mul(rows)),
        }
    }

    /// How many of the leading samples fit `budget`. The first is known to.
    fn fitting(&self, samples: &[usize], budget: usize) -> Result<usize> {
        let (mut longest, mut sum) = (0, 0usize);
        for (before, &sample) in samples.iter().enumerate() {
            let length = self.lengths[sample];
            (longest, sum) = (length.max(longest), sum.saturating_add(length));
            if self.tokens(before + 1, longest, sum)? > budget {
                return Ok(before);
            }
        }
        Ok(samples.len())
    }
}

fn measures(
    options: &LoaderOptions,
    collator: &Collator,
    sources: &[Source],
) -> Result<Vec<Measure>> {
    let mut fields = collator.fields.iter().zip(sources);
    let measure = |((name, field), source): (&(String, Field), &Source)| {
        let lengths = match (source, &options.indices) {
            (Source::Tensors(column), None) => field.kept_lengths(&column.into()),
            (Source::Tensors(column), Some(rows)) => {
                field.kept_lengths(&Rows::from(column).select(rows)?)
            }
            (Source::Strings(..), _) => Err(error!(Type, "the rows are strings, not sequences")),
        };
        let lengths = lengths.map_err(|error| in_field(error, name))?;
        Ok(Measure { name: name.clone(), field: field.clone(), lengths })
    };
    if let Some(wanted) = &options.bucket_by {
        let Some(field) = fields.find(|((name, _), _)| name == wanted) else {
            let names: Vec<_> = collator.sources().map(|(name, _)| name).collect();
            bail!(Key, "bucket_by: no field {wanted:?}; the fields are {names:?}");
        };
        return Ok(vec![measure(field).map_err(|error: crate::Error| error.within("bucket_by"))?]);
    }
    if options.max_tokens.is_none() {
        return Ok(Vec::new());
    }
    let has_axis = |source: &Source| match source {
        Source::Tensors(column) => !matches!(column.rank(), Ok(Some(0))),
        Source::Strings(..) => false,
    };
    let mut all: Vec<_> =
        fields.filter(|(_, source)| has_axis(source)).map(measure).collect::<Result<_>>()?;
    let varies = |measure: &Measure| measure.lengths.windows(2).any(|pair| pair[0] != pair[1]);
    match all.iter().any(varies) {
        true => all.retain(varies),
        false if all.is_empty() => bail!(Value, "max_tokens needs a field whose rows have an axis"),
        false => all.truncate(1),
    }
    Ok(all)
}
