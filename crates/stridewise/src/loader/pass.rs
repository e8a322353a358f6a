//! One pass of a Loader.

use std::fmt;
use std::sync::Arc;

use stridewise_core::error::Result;
use stridewise_core::memory::{Allocator, allocating_from};
use stridewise_core::process::process_id;
use stridewise_core::threads::{alone, get_num_threads, lock};
use stridewise_store::watch::Watch;

use super::Shared;
use super::feed::{Made, Started};
use super::prefetch::{Crew, Help, Job, Planner, Prefetcher};
use super::progress::{Position, Progress};
use super::stream::Marker;
use crate::batch::Batch;

/// Costly batches are made on every core, but on no more than this, since each holds a batch.
const MAX_MAKERS: usize = 32;

/// One pass of a [`Loader`](super::Loader). It ends after an error, and dropping it stops its
/// threads.
pub struct Batches {
    shared: Arc<Shared>,
    at: Position,
    generation: u64,
    stage: Stage,
    prepared: Option<Result<Option<Made>>>,
    process: u32,
    allocator: Option<Arc<dyn Allocator>>,
}

enum Stage {
    Unplanned,
    Running { prefetcher: Prefetcher<Made>, len: Option<usize>, watch: Watch },
    Ended,
}

impl Batches {
    pub(super) fn new(shared: Arc<Shared>, at: Position, generation: u64) -> Self {
        let (stage, process) = (Stage::Unplanned, process_id());
        Self { shared, at, generation, stage, prepared: None, process, allocator: None }
    }

    /// Has the batches written into memory from `allocator`. Call it before the first.
    #[doc(hidden)]
    pub fn allocate_from(&mut self, allocator: Arc<dyn Allocator>) {
        self.allocator = Some(allocator);
    }

    /// Whether `next` would return at once.
    #[doc(hidden)]
    pub fn is_ready(&mut self) -> bool {
        match &self.stage {
            _ if self.prepared.is_some() => true,
            Stage::Ended => true,
            Stage::Running { prefetcher, .. } if !prefetcher.is_inherited() => {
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

    /// The slow part of `next`, once [`Batches::is_ready`] has said no. It fails only if it is
    /// interrupted or cannot plan the epoch, and the pass can then go on.
    #[doc(hidden)]
    pub fn prepare(&mut self) -> Result<()> {
        if let Stage::Unplanned = self.stage {
            self.stage = self.start()?;
        }
        if let Stage::Running { prefetcher, .. } = &self.stage {
            self.prepared = Some(prefetcher.take()?);
            self.check_files();
        }
        Ok(())
    }

    /// Drops what is prepared if a file was written to meanwhile, since it may hold any values.
    fn check_files(&mut self) {
        let Stage::Running { watch, len, .. } = &mut self.stage else { return };
        let checked = match self.prepared {
            None => return,
            Some(Ok(Some(_))) if *len != Some(self.at.batches + 1) => watch.check_if_due(),
            Some(_) => watch.check(),
        };
        if let Err(error) = checked {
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
    }

    fn start(&self) -> Result<Stage> {
        let (shared, rank) = (&self.shared, self.shared.options.rank);
        let watch = Watch::start(shared.feed.files())?;
        let course = shared.course_at(&self.at)?;
        let given = self.at.batches - course.steps_before;
        let bookmark = self.at.marker.as_ref().map(Marker::bookmark);
        let Started { planner, len } = course.leg.start(rank, given, bookmark)?;
        let len = shared.options.steps.or(len.map(|len| course.steps_before + len));
        let left = len.map_or(usize::MAX, |len| len.saturating_sub(self.at.batches));
        let crew = self.crew();
        // A stream's readers keep the cores busy too, so its consumer counts among the makers.
        let makers = crew.threads + usize::from(crew.help == Help::Makes);
        let is_alone = makers > 1 && makers == get_num_threads();
        let planner = Box::new(Placed { planner, allocator: self.allocator.clone(), is_alone });
        Ok(Stage::Running { prefetcher: Prefetcher::new(planner, left, crew), len, watch })
    }

    fn crew(&self) -> Crew {
        let Shared { options, feed, is_costly, .. } = &*self.shared;
        let threads = match options.prefetch {
            0 => 0,
            _ if *is_costly => get_num_threads().min(MAX_MAKERS),
            _ => 1,
        };
        // A consumer must not be caught in long work, or in a fetch, when its batch comes. One
        // that wants pinned memory has an accelerator to keep busy.
        let help = match feed.traits().is_lazy {
            _ if *is_costly || self.allocator.is_some() => Help::Waits,
            true => Help::Makes,
            false => Help::PlansAndMakes,
        };
        // With more room than threads, one slow batch does not hold the others up.
        let depth = if threads > 1 { options.prefetch.max(threads + 1) } else { options.prefetch };
        Crew { threads, depth, help }
    }

    fn record(&self, change: impl FnOnce(&mut Progress)) {
        let mut progress = lock(&self.shared.progress);
        if progress.generation == self.generation {
            change(&mut progress);
        }
    }
}

/// Says where another planner's batches are made.
struct Placed {
    planner: Box<dyn Planner<Made>>,
    allocator: Option<Arc<dyn Allocator>>,
    /// Whether every core has a batch of its own, so that none should ask the pool for help.
    is_alone: bool,
}

impl Planner<Made> for Placed {
    fn plan(&mut self) -> Result<Option<Job<Made>>> {
        let Some(mut job) = self.planner.plan()? else { return Ok(None) };
        if let Some(allocator) = self.allocator.clone() {
            job = Box::new(move || allocating_from(&allocator, &job));
        }
        if self.is_alone {
            job = Box::new(move || alone(&job));
        }
        Ok(Some(job))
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
        match self.prepared.take()? {
            Ok(Some(Made { batch, marker })) => {
                (self.at.batches, self.at.marker) = (self.at.batches + 1, marker);
                let batches = Some(self.at.batches);
                let is_last = matches!(self.stage, Stage::Running { len, .. } if len == batches);
                self.record(|progress| progress.record(&self.at, is_last));
                Some(Ok(batch))
            }
            Ok(None) => {
                self.stage = Stage::Ended;
                self.record(Progress::advance);
                None
            }
            Err(error) => {
                self.stage = Stage::Ended;
                Some(Err(error))
            }
        }
    }
}

impl Drop for Batches {
    fn drop(&mut self) {
        // A forked child that merely exits must not wait for a lock of its parent's.
        if self.process == process_id() {
            self.record(|progress| progress.is_left = progress.is_exhausted);
        }
    }
}

impl fmt::Debug for Batches {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Batches(epoch {}, after {} batches)", self.at.epoch, self.at.batches)
    }
}
