//! The rows of a buffer that are ready to be drawn: those whose sizes are known.
//!
//! Most sizes are known from stored shapes, and a chunk is then a whole buffer. Rows that must be
//! made to be measured are made a chunk at a time, after the shuffle, so that the first batch does not
//! wait for a whole buffer. They are kept for their batch.

use std::ops::Range;
use std::sync::Arc;

use stridewise_core::error::{Error, ErrorKind, Result, error};
use stridewise_core::threads::map_on_threads;
use stridewise_store::retry::is_transient;

use super::buffer::Buffer;
use super::held::Held;
use super::measuring::Sizes;
use super::pipeline::Pipeline;
use super::schema::Schema;
use crate::expr::Value;
use crate::expr::rows::MissingFile;
use crate::order::{BadRows, Item, LoaderOptions};

/// So many rows are made at a time, between all the sources of a lane, but no fewer than the next.
const MADE_AT_ONCE: usize = 256;
const FEWEST_MADE_AT_ONCE: usize = 32;
/// Tokens are quick to make and small to hold, so each thread makes this many rows of them at a time.
/// With fewer, much of its time would go into being started and waited for.
const TOKEN_ROWS_PER_THREAD: usize = 512;
const MOST_TOKEN_ROWS: usize = 4096;

/// So many bad rows on end mean that the column or the step is wrong, and not the rows.
const MOST_BAD_ROWS_ON_END: usize = 100;

pub(super) struct Chunk {
    pub buffer: Arc<Buffer>,
    /// Of the buffer's.
    pub items: Range<usize>,
    pub early: Option<Early>,
}

/// Rows that were made to be measured.
pub(super) struct Early {
    /// The expressions that were made, and each row's value of each of them.
    pub nodes: Arc<[usize]>,
    pub rows: Vec<Result<Arc<[Value]>>>,
    pub sizes: Sizes,
}

impl Chunk {
    /// The chunk that begins with the item `first`.
    pub fn new(
        buffer: &Arc<Buffer>,
        first: usize,
        pipeline: &Pipeline,
        threads: usize,
    ) -> Result<Self> {
        let Buffer { held, samples, .. } = &**buffer;
        if held.pending.is_none() {
            return Ok(Self { buffer: buffer.clone(), items: 0..samples.len(), early: None });
        }
        let may_be_large = pipeline.schema.collator.program().any(|s| s.calls_back || s.has_header);
        let in_all = match pipeline.options.pack_to {
            Some(_) if !may_be_large => (threads * TOKEN_ROWS_PER_THREAD).min(MOST_TOKEN_ROWS),
            _ => MADE_AT_ONCE,
        };
        let count = (in_all / pipeline.sources.len()).max(FEWEST_MADE_AT_ONCE);
        let items = first..samples.len().min(first + count);
        let draws: Vec<_> = match pipeline.schema.collator.is_random() {
            true => items.clone().map(|item| buffer.draw(pipeline, item, 0)).collect(),
            false => Vec::new(),
        };
        let early = make_early(held, &samples[items.clone()], &draws, &pipeline.schema, threads)?;
        Ok(Self { buffer: buffer.clone(), items, early: Some(early) })
    }

    /// The sizes that an item's are among, and its place in them.
    #[inline]
    pub fn sizes(&self, item: usize) -> (&Sizes, usize) {
        match &self.early {
            Some(early) => (&early.sizes, item - self.items.start),
            None => (&self.buffer.held.sizes, self.buffer.samples[item]),
        }
    }

    #[inline]
    pub fn item(&self, item: usize, fragment: Option<Range<usize>>) -> Item<'_> {
        let (sizes, place) = self.sizes(item);
        let group = sizes.groups.get(place).copied().unwrap_or(0);
        Item { measures: &sizes.measures, place, fragment, group }
    }

    /// What was made of an item, if anything.
    pub fn made(&self, item: usize) -> Option<&Result<Arc<[Value]>>> {
        self.early.as_ref().map(|early| &early.rows[item - self.items.start])
    }
}

/// Makes what is pending of `samples`. A row that fails has its error, and a size of 0.
pub(super) fn make_early(
    held: &Held,
    samples: &[usize],
    draws: &[u64],
    schema: &Schema,
    threads: usize,
) -> Result<Early> {
    let pending = held.pending.as_ref().expect("only rows with pending sizes are made early");
    let numbers: Vec<_> = samples.iter().map(|&sample| held.row(sample)).collect();
    let _files = held.bound.fetch(&pending.nodes, &numbers, draws)?;
    let mut rows = map_on_threads(threads, samples.iter().enumerate(), |(place, &sample)| {
        let draws = draws.get(place..=place).unwrap_or_default();
        match make_row(held, &pending.nodes, sample, draws) {
            Err(error) if may_pass(&error) => Err(error),
            row => Ok(row),
        }
    })?;
    let sizes = pending.measure(held, samples, &mut rows, schema);
    // Measuring may fetch a file for its header.
    match rows.iter().filter_map(|row| row.as_ref().err()).find(|error| may_pass(error)) {
        Some(error) => Err(error.clone()),
        None => Ok(Early { nodes: pending.nodes.clone(), rows, sizes }),
    }
}

/// Whether `error` is not a row's fault, so that the next call is to make the chunk again.
fn may_pass(error: &Error) -> bool {
    error.kind() == ErrorKind::Interrupted || is_transient(error)
}

/// The value of each of `nodes` in one sample.
pub(super) fn make_row(
    held: &Held,
    nodes: &[usize],
    sample: usize,
    draws: &[u64],
) -> Result<Arc<[Value]>> {
    Ok(held.bound.values(nodes, &[held.row(sample)], draws)?.into_iter().flatten().collect())
}

/// Whether `error` blames a row's own bytes, and the options then let the row be left out.
pub(super) fn is_bad_row(error: &Error, options: &LoaderOptions) -> bool {
    (error.kind() == ErrorKind::Format || MissingFile::caused(error))
        && options.bad_rows != BadRows::Raise
}

/// Counts the bad rows that have come on end.
#[derive(Default)]
pub(super) struct BadStreak(usize);

impl BadStreak {
    pub fn end(&mut self) {
        self.0 = 0;
    }

    /// The warning for a row that failed with `error`, if it may be left out.
    pub fn add(&mut self, error: Error, options: &LoaderOptions) -> Result<String> {
        if !is_bad_row(&error, options) {
            return Err(error);
        }
        self.0 += 1;
        if self.0 >= MOST_BAD_ROWS_ON_END {
            return Err(error!(
                Format,
                "{MOST_BAD_ROWS_ON_END} rows on end are bad, so the fault is likely not theirs: check \
                 the column and the steps. The last was {error}"
            ));
        }
        Ok(format!("a bad row is left out: {error}"))
    }
}
