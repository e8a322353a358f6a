//! One pass of a Loader.

use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use stridewise_core::error::Result;
use stridewise_core::memory::{Allocator, allocating_from};
use stridewise_core::process::process_id;
use stridewise_core::threads::{alone, get_num_threads, lock};
use stridewise_core::warnings::warn;
use stridewise_store::watch::Watch;

use super::Shared;
use super::chunk::BadStreak;
use super::making::{self, Made};
use super::meter::{Tallies, tally};
use super::pipeline::Pipeline;
use super::position::Position;
use super::prefetch::{Help, Job, Planner, Prefetcher, Threading};
use super::progress::{PassId, Progress};
use super::sampler::{Advance, Planned, Sampler};
use crate::batch::Batch;

/// Costly batches are made on every core, but on no more than this, since each holds a batch.
const MAX_MAKERS: usize = 32;

/// One pass of a [`Loader`](super::Loader). It ends after an error, and dropping it stops its
/// threads.
pub struct Batches {
    shared: Arc<Shared>,
    at: Position,
    /// None if it could not begin.
    id: Option<PassId>,
    /// The Loader's count of skips that `at` has followed.
    skips: u64,
    /// Whether the threads are making the batches of an earlier `at`.
    is_stale: bool,
    stage: Stage,
    prepared: Option<Result<Option<Ready>>>,
    streak: BadStreak,
    /// When its time was last counted for the report.
    counted_at: Instant,
    process: u32,
    allocator: Option<Arc<dyn Allocator>>,
    /// The sampler that the last pass left, until this one starts, and its own after that.
    sampler: Option<SharedSampler>,
}

enum Stage {
    Unplanned,
    Running { prefetcher: Prefetcher<Ready>, watch: Watch },
    Ended,
}

/// Threads that are no longer needed. Dropping this waits for them, and one that is in a user's
/// function may need a lock of the front's to come out of it. So the front drops it without that lock.
#[doc(hidden)]
#[must_use]
pub struct Leftovers {
    _stage: Stage,
    _sampler: Option<SharedSampler>,
}

impl From<SharedSampler> for Leftovers {
    fn from(sampler: SharedSampler) -> Self {
        Self { _stage: Stage::Ended, _sampler: Some(sampler) }
    }
}

/// A batch, and what yielding it entails.
struct Ready {
    made: Made,
    advance: Advance,
    /// A warning for each bad row that was left out before it was formed.
    left_out: Vec<String>,
    tallies: Tallies,
}

/// A sampler that outlives its pass. It is made when it is first asked for a batch, since that may
/// take long, and a forked child abandons it, since it has threads.
#[derive(Clone)]
pub(super) struct SharedSampler {
    sampler: Arc<Mutex<Option<Sampler>>>,
    process: u32,
}

impl SharedSampler {
    fn is_at(&self, at: &Position) -> bool {
        let is_at = |sampler: &Option<Sampler>| sampler.as_ref().is_some_and(|s| s.is_at(at));
        self.process == process_id() && self.sampler.try_lock().is_ok_and(|sampler| is_at(&sampler))
    }
}

impl Drop for SharedSampler {
    fn drop(&mut self) {
        if self.process != process_id() {
            std::mem::forget(self.sampler.clone());
        }
    }
}

impl Batches {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        let mut progress = lock(&shared.progress);
        let started = progress.start_pass(&shared.pipeline);
        let batches = Self {
            at: progress.at.clone(),
            id: started.as_ref().ok().copied(),
            skips: progress.skips,
            is_stale: false,
            stage: Stage::Unplanned,
            prepared: started.err().map(Err),
            streak: BadStreak::default(),
            counted_at: Instant::now(),
            process: process_id(),
            allocator: None,
            sampler: progress.sampler.take(),
            shared: shared.clone(),
        };
        drop(progress);
        batches
    }

    /// Has the batches written into memory from `allocator`. Call it before the first.
    #[doc(hidden)]
    pub fn allocate_from(&mut self, allocator: Arc<dyn Allocator>) {
        self.allocator = Some(allocator);
    }

    /// Whether `next` would return at once.
    #[doc(hidden)]
    pub fn is_ready(&mut self) -> bool {
        if self.follow_skips() || self.is_stale {
            return false;
        }
        match &self.stage {
            _ if self.prepared.is_some() => true,
            Stage::Ended => true,
            Stage::Running { prefetcher, .. } if !prefetcher.is_inherited() => {
                // Taking a batch wakes a thread and looks at the files. Where batches take long to
                // make, that is not worth doing under the caller's lock.
                if self.shared.pipeline.schema.collator.is_costly() {
                    return false;
                }
                self.prepared = prefetcher.try_take();
                self.check_files();
                self.prepared.is_some()
            }
            // A forked child plans again, and starts threads of its own.
            _ => {
                self.stage = Stage::Unplanned;
                false
            }
        }
    }

    /// Takes up the Loader's position if batches have been skipped, and says whether it did.
    fn follow_skips(&mut self) -> bool {
        let Some(id) = self.id.filter(|_| !matches!(self.stage, Stage::Ended)) else {
            return false;
        };
        let progress = lock(&self.shared.progress);
        if progress.skips == self.skips || !progress.is_current(id) {
            return false;
        }
        self.skips = progress.skips;
        self.is_stale = true;
        // Skipping into a later pass ends this one, and leaves the position to the next.
        if progress.at.epoch != self.at.epoch {
            self.id = None;
        }
        self.at = progress.at.clone();
        true
    }

    /// The slow part of `next`, once [`Batches::is_ready`] has said no. It fails only if it is
    /// interrupted or cannot start, and the pass can then go on.
    #[doc(hidden)]
    pub fn prepare(&mut self) -> Result<()> {
        if std::mem::take(&mut self.is_stale) {
            self.prepared = None;
            self.stage = if self.id.is_some() { Stage::Unplanned } else { Stage::Ended };
        }
        let mut asked_at = Instant::now();
        if let Stage::Unplanned = self.stage {
            self.stage = self.start()?;
        }
        if let Stage::Running { prefetcher, .. } = &self.stage {
            self.prepared = Some(prefetcher.take()?);
            self.shared.pipeline.meter.waiting.lap(&mut asked_at);
            self.check_files();
        }
        Ok(())
    }

    fn is_last(&self, advance: &Advance) -> bool {
        advance.is_last || self.shared.pipeline.options.steps == Some(self.at.step + 1)
    }

    /// Drops what is prepared if a file was written to meanwhile, since it may hold any values.
    fn check_files(&mut self) {
        let is_last = match &self.prepared {
            None => return,
            Some(Ok(Some(ready))) => self.is_last(&ready.advance),
            Some(_) => true,
        };
        let Stage::Running { watch, .. } = &mut self.stage else { return };
        if let Err(error) = if is_last { watch.check() } else { watch.check_if_due() } {
            self.prepared = Some(Err(error));
        }
    }

    /// Whether the next call of `next` ends the pass, and so waits for its threads.
    #[doc(hidden)]
    pub fn is_ending(&self) -> bool {
        matches!(self.prepared, Some(Err(_) | Ok(None)))
    }

    /// Stops the threads, which may be waiting for a lock that the caller of `next` or `drop` has.
    /// What is prepared is still yielded, and then the pass ends.
    #[doc(hidden)]
    pub fn stop_threads(&mut self) {
        self.stage = Stage::Ended;
        let goes_on = self.shared.pipeline.options.steps.is_some();
        let is_sound = !matches!(self.prepared, Some(Err(_)));
        self.sampler.take_if(|sampler| !(goes_on && is_sound && sampler.is_at(&self.at)));
    }

    fn start(&mut self) -> Result<Stage> {
        let pipeline = &self.shared.pipeline;
        let watch = Watch::start(pipeline.files.clone())?;
        let sampler = self.sampler.take().filter(|sampler| sampler.is_at(&self.at));
        let sampler =
            sampler.unwrap_or(SharedSampler { sampler: Arc::default(), process: process_id() });
        self.sampler = Some(sampler.clone());
        let threading = self.threading();
        // A stream's readers keep the cores busy too, so its consumer counts among the makers.
        let makers = threading.threads + usize::from(threading.help == Help::Makes);
        let planner = BatchPlanner {
            pipeline: pipeline.clone(),
            from: self.at.clone(),
            sampler,
            allocator: self.allocator.clone(),
            is_alone: makers > 1 && makers == get_num_threads(),
            running: Arc::default(),
        };
        let left =
            pipeline.options.steps.map_or(usize::MAX, |steps| steps.saturating_sub(self.at.step));
        Ok(Stage::Running {
            prefetcher: Prefetcher::new(Box::new(planner), left, threading),
            watch,
        })
    }

    fn threading(&self) -> Threading {
        let pipeline = &self.shared.pipeline;
        let prefetch = pipeline.options.prefetch;
        let is_costly =
            pipeline.schema.collator.is_costly() || pipeline.options.transform.is_some();
        let threads = match prefetch {
            0 => 0,
            _ if is_costly => get_num_threads().min(MAX_MAKERS),
            _ => 1,
        };
        // A consumer must not be caught in long work, or in a fetch, when its batch comes. One
        // that wants pinned memory has an accelerator to keep busy.
        let help = match pipeline.is_lazy() {
            _ if is_costly || self.allocator.is_some() => Help::Waits,
            true => Help::Makes,
            false => Help::PlansAndMakes,
        };
        // With more room than threads, one slow batch does not hold the others up.
        let depth = if threads > 1 { prefetch.max(threads + 1) } else { prefetch };
        Threading { threads, depth, help }
    }

    fn record(&self, change: impl FnOnce(&mut Progress, PassId)) {
        let mut progress = lock(&self.shared.progress);
        if let Some(id) = self.id.filter(|&id| progress.is_current(id)) {
            change(&mut progress, id);
        }
    }

    /// Warns of a batch's bad rows, and counts it as yielded.
    fn accept(&mut self, Ready { made, advance, left_out, tallies }: Ready) -> Result<Batch> {
        let bad_rows = left_out.len() + made.bad_rows.len();
        left_out.into_iter().for_each(warn);
        let mut next_row = 0;
        for (row, error) in made.bad_rows {
            if row > next_row {
                self.streak.end();
            }
            warn(self.streak.add(error, &self.shared.pipeline.options)?);
            next_row = row + 1;
        }
        if made.rows > next_row {
            self.streak.end();
        }
        self.shared.pipeline.meter.count_batch(&tallies, bad_rows, &mut self.counted_at);
        let is_last = self.is_last(&advance);
        self.at.record(&advance);
        self.record(|progress, id| progress.record(id, &self.at, &advance, is_last));
        Ok(made.batch)
    }

    /// Leaves the sampler to the next pass, if that can go on with it.
    fn hand_over_sampler(&mut self) -> Option<Leftovers> {
        self.stop_threads();
        let sampler = self.sampler.take()?;
        lock(&self.shared.progress).sampler.replace(sampler).map(Leftovers::from)
    }

    /// The quick part of `next`, once a batch or the end has been prepared. If
    /// [`Batches::is_ending`], the caller has stopped the threads, and this waits for none.
    #[doc(hidden)]
    pub fn take_prepared(&mut self) -> (Option<Result<Batch>>, Option<Leftovers>) {
        let accepted = match self.prepared.take() {
            None => return (None, None),
            Some(Ok(Some(ready))) => self.accept(ready),
            Some(Ok(None)) => {
                let leftovers = self.hand_over_sampler();
                self.record(|progress, _| progress.finish(&self.shared.pipeline));
                return (None, leftovers);
            }
            Some(Err(error)) => Err(error),
        };
        if accepted.is_ok() {
            return (Some(accepted), None);
        }
        self.record(|progress, _| progress.fail());
        let stage = std::mem::replace(&mut self.stage, Stage::Ended);
        (Some(accepted), Some(Leftovers { _stage: stage, _sampler: self.sampler.take() }))
    }

    /// What dropping does, but for waiting. The caller has stopped the threads.
    #[doc(hidden)]
    pub fn leave(&mut self) -> Option<Leftovers> {
        // A forked child that merely exits must not wait for a lock of its parent's.
        if self.process != process_id() {
            return None;
        }
        let leftovers = self.hand_over_sampler();
        self.record(|progress, _| progress.leave());
        leftovers
    }
}

/// Turns a sampler's selections into jobs, and says where their batches are made.
struct BatchPlanner {
    pipeline: Arc<Pipeline>,
    from: Position,
    sampler: SharedSampler,
    allocator: Option<Arc<dyn Allocator>>,
    /// Whether every core has a batch of its own, so that none should ask the pool for help.
    is_alone: bool,
    /// The batches that are being made. A consumer that helps may give every core one too.
    running: Arc<AtomicUsize>,
}

impl Planner<Ready> for BatchPlanner {
    fn plan(&mut self) -> Result<Option<Job<Ready>>> {
        let mut sampler = lock(&self.sampler.sampler);
        let sampler = match &mut *sampler {
            Some(sampler) => sampler,
            None => sampler.insert(Sampler::new(
                &self.pipeline,
                &self.from,
                self.pipeline.options.prefetch > 0,
            )?),
        };
        let Some(Planned { selection, repeats, seed, progress }) = sampler.next()? else {
            return Ok(None);
        };
        let pipeline = self.pipeline.clone();
        let mut job: Job<Ready> = Box::new(move || {
            let mut made = making::make(&pipeline, &selection, repeats)?;
            if let Some(transform) = &pipeline.options.transform {
                let transformed =
                    pipeline.meter.transforming.time(|| transform.0(made.batch, seed));
                made.batch = transformed.map_err(|error| error.within("transform"))?;
            }
            let tallies = tally(&selection);
            Ok(Ready {
                made,
                advance: progress.clone(),
                left_out: selection.bad_rows.clone(),
                tallies,
            })
        });
        if let Some(allocator) = self.allocator.clone() {
            job = Box::new(move || allocating_from(&allocator, &job));
        }
        let is_alone = self.is_alone;
        let running = self.running.clone();
        Ok(Some(Box::new(move || {
            let count = running.fetch_add(1, Relaxed) + 1;
            let ready = if is_alone || count >= get_num_threads() { alone(&job) } else { job() };
            running.fetch_sub(1, Relaxed);
            ready
        })))
    }
}

impl Iterator for Batches {
    type Item = Result<Batch>;

    fn next(&mut self) -> Option<Result<Batch>> {
        if !self.is_ready()
            && let Err(error) = self.prepare()
        {
            self.prepared = Some(Err(error));
        }
        self.take_prepared().0
    }
}

impl Drop for Batches {
    fn drop(&mut self) {
        self.leave();
    }
}

impl fmt::Debug for Batches {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Batches(epoch {}, after {} batches)", self.at.epoch, self.at.step)
    }
}
