//! Counts a Loader's work as it is done, for its report.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use smallvec::SmallVec;
use stridewise_core::stopwatch::Stopwatch;
use stridewise_store::traffic::waits_of_this_thread;

use super::chunk::Chunk;
use super::lane::Selection;

/// What all the passes of a Loader have done. Work is counted when it is done, by whichever thread.
/// Rows are counted when their batch is yielded.
#[derive(Default)]
pub(super) struct Meter {
    /// From the start of each pass to its latest batch, and the part of that spent waiting for one.
    pub running: Stopwatch,
    pub waiting: Stopwatch,
    /// Reading pieces, and the parts of that spent waiting for bytes and in `map`.
    pub reading: Stopwatch,
    pub fetching: Stopwatch,
    pub mapping: Stopwatch,
    pub transforming: Stopwatch,
    pub fetched_bytes: AtomicU64,
    pub cached_bytes: AtomicU64,
    pub batches: AtomicU64,
    pub bad_rows: AtomicU64,
    pub sources: Vec<SourceMeter>,
}

#[derive(Default)]
pub(super) struct SourceMeter {
    pub rows: AtomicU64,
    pub tokens: AtomicU64,
    pub sweeps: AtomicU64,
}

/// What one batch has of one sweep of one source.
pub(super) struct Tally {
    source: usize,
    rows: usize,
    tokens: u64,
    sweep: u64,
}

pub(super) type Tallies = SmallVec<[Tally; 1]>;

impl Meter {
    pub fn new(sources: usize) -> Self {
        Self { sources: (0..sources).map(|_| SourceMeter::default()).collect(), ..Self::default() }
    }

    /// Runs `work`, which reads files on this thread.
    pub fn read<T>(&self, work: impl FnOnce() -> T) -> T {
        let before = waits_of_this_thread();
        let result = self.reading.time(work);
        let after = waits_of_this_thread();
        self.fetching.add(after.time - before.time);
        self.fetched_bytes.fetch_add(after.fetched_bytes - before.fetched_bytes, Relaxed);
        self.cached_bytes.fetch_add(after.cached_bytes - before.cached_bytes, Relaxed);
        result
    }

    /// Counts a batch that is yielded, in a pass that was last counted at `since`.
    pub fn count_batch(&self, tallies: &Tallies, bad_rows: usize, since: &mut Instant) {
        self.running.lap(since);
        self.batches.fetch_add(1, Relaxed);
        self.bad_rows.fetch_add(bad_rows as u64, Relaxed);
        for &Tally { source, rows, tokens, sweep } in tallies {
            let source = &self.sources[source];
            source.rows.fetch_add(rows as u64, Relaxed);
            source.tokens.fetch_add(tokens, Relaxed);
            source.sweeps.fetch_max(sweep.saturating_add(1), Relaxed);
        }
    }
}

/// The rows and the tokens that `selection` has of each source. A row that packs have cut counts with
/// its first fragment.
pub(super) fn tally(selection: &Selection) -> Tallies {
    let mut tallies = Tallies::new();
    let mut add = |Chunk { buffer, .. }: &Chunk, rows: usize, tokens: u64| {
        let (source, sweep) = (buffer.source, buffer.run.sweep);
        match tallies.iter_mut().find(|tally| (tally.source, tally.sweep) == (source, sweep)) {
            Some(tally) => (tally.rows, tally.tokens) = (tally.rows + rows, tally.tokens + tokens),
            None => tallies.push(Tally { source, sweep, rows, tokens }),
        }
    };
    if let Some((chunk, first, places)) = selection.in_one_chunk() {
        add(chunk, places.len(), places.iter().map_while(|at| length(chunk, first + at)).sum());
        return tallies;
    }
    for (pool, units) in &selection.units {
        for entry in pool.units.spans[units.clone()].iter().cloned().flatten() {
            let (chunk, item) = pool.rows.chunk(pool.units.entries[entry]);
            match pool.units.fragments.get(entry) {
                Some(fragment) => {
                    add(chunk, usize::from(fragment.start == 0), fragment.len() as u64)
                }
                None => add(chunk, 1, length(chunk, item).unwrap_or(0)),
            }
        }
    }
    tallies
}

/// None if the Loader measures no row.
#[inline]
fn length(chunk: &Chunk, item: usize) -> Option<u64> {
    let (sizes, place) = chunk.sizes(item);
    let measured = sizes.measures.first().map(|measure| &measure.sizes[place]);
    sizes.amounts.get(place).or(measured).map(|&length| length as u64)
}
