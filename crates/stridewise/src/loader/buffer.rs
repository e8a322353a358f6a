//! The rows that a lane holds of one source, in the order in which it gives them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use stridewise_core::error::{Result, bail, error};
use stridewise_core::memory::{try_reserve, try_vec};

use super::held::{Held, RowId};
use super::pipeline::Pipeline;
use super::source::InMemory;
use crate::order::{Due, Plan, Random, Rows, Run, Selected, Slice};

/// An open buffer. Its *items* are those of its run's [`Due`].
pub(super) struct Buffer {
    pub source: usize,
    pub run: Arc<Run>,
    pub held: Arc<Held>,
    /// The sample of `held` that each item is.
    pub samples: Vec<usize>,
    /// The elements of the items that are only fragments.
    pub fragments: BTreeMap<usize, Range<usize>>,
}

impl Buffer {
    /// The buffer of `run`, all of whose rows are `held`, or of those that `samples` lists.
    pub fn new(
        pipeline: &Pipeline,
        plan: &Plan,
        source: usize,
        mut run: Run,
        held: Arc<Held>,
        samples: Option<Vec<usize>>,
    ) -> Result<Self> {
        let rows = samples.as_ref().map_or(held.len(), Vec::len);
        if !pipeline.sources[source].is_counted() {
            check_rows(&run, rows)?;
            run.rows = Some(rows);
        }
        if run.due.as_ref().is_some_and(|due| due.end() > rows) {
            bail!(Value, "the state is damaged: it names more rows than their buffer has");
        }
        let mut order = match samples {
            Some(samples) => samples,
            None => {
                let mut all = try_vec(rows)?;
                all.extend(0..rows);
                all
            }
        };
        if let Some(mut random) = plan.shuffle_of(source, &run) {
            random.shuffle(&mut order)?;
        }
        let mut fragments = BTreeMap::new();
        let mut samples = Vec::new();
        match run.due.get_or_insert_with(|| Due::all(rows)).entries() {
            [Selected::Whole(places)] if places.end == rows => {
                order.drain(..places.start);
                samples = order;
            }
            entries => {
                for entry in entries {
                    if let Selected::Fragment(_, elements) = entry {
                        fragments.insert(samples.len(), elements.clone());
                    }
                    try_reserve(&mut samples, entry.places().len())?;
                    samples.extend_from_slice(&order[entry.places()]);
                }
            }
        }
        Self { source, run: run.into(), held, samples, fragments }.without_unused_rows(pipeline)
    }

    /// The samples of a `run` of a source in memory, which has these `slices`.
    pub fn samples_in_memory(
        plan: &Plan,
        (source, rows): (usize, &InMemory),
        run: &Run,
        slices: &[Slice],
    ) -> Result<Vec<usize>> {
        let count = rows.held.len();
        let dealt = match &run.layout.rows {
            Rows::Listed(listed) => {
                listed.permutation.map(|state| Random(state).permutation(count).map(Arc::new))
            }
            // A share that is all the rows is the same however they are dealt.
            Rows::Share(start, end) if !plan.options.shuffle || end - start == count => None,
            // Not `get_or_init`, whose lock a fork could catch held.
            Rows::Share(..) => Some(rows.dealt.get().cloned().map(Ok).unwrap_or_else(|| {
                let dealing = plan.extents[source].dealing(plan.options.seed);
                let dealt = Arc::new(dealing.permutation(count)?);
                _ = rows.dealt.set(dealt.clone());
                Ok(dealt)
            })),
        };
        let dealt = dealt.transpose()?;
        let mut samples = try_vec(run.units.len())?;
        for Slice { units, .. } in slices {
            match &dealt {
                Some(dealt) => samples.extend_from_slice(&dealt[units.clone()]),
                None => samples.extend(units.clone()),
            }
        }
        Ok(samples)
    }

    /// The same items, copied if they are the lesser part of rows that were read for them. A lane
    /// may hold the last few rows of many buffers: those that it inherits, or that fill no batch yet.
    pub fn without_unused_rows(self, pipeline: &Pipeline) -> Result<Self> {
        let may_copy = pipeline.sources[self.source].in_memory().is_none()
            && !pipeline.schema.collator.uses_windows();
        if !may_copy || self.samples.is_empty() || self.samples.len() >= self.held.len() / 2 {
            return Ok(self);
        }
        let held = self.held.copy(&self.samples, &pipeline.schema)?.into();
        Ok(Self { held, samples: (0..self.samples.len()).collect(), ..self })
    }

    pub fn id(&self, item: usize) -> RowId {
        self.held.id(self.samples[item])
    }

    /// The number that an item's random steps draw from.
    pub fn draw(&self, pipeline: &Pipeline, item: usize, repeats: u64) -> u64 {
        pipeline.draw(self.source, self.run.sweep, self.id(item), repeats)
    }
}

/// Refuses a buffer that gives another count of `rows` than it did before.
pub(super) fn check_rows(run: &Run, rows: usize) -> Result<()> {
    match run.rows.filter(|&expected| expected != rows) {
        Some(expected) => Err(error!(
            Value,
            "the rows that were open when the state was saved were {expected}, and are now {rows}: a \
             function given to map must give the same each time"
        )),
        None => Ok(()),
    }
}
