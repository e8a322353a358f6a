//! Epochs of batches, and the position in them.
//!
//! There is one engine for tables, streams and mixes. `crate::order` says which rows go together,
//! and this module fetches them and keeps count:
//!
//! ```text
//! source    a table, or a lazy table's parts                    `source`, `schema`, `reading`
//! buffer    the rows that a lane holds and shuffles together    `buffer`, `filling`, `held`, `read_queue`
//! feeder    one lane's rows of one source, one by one           `feeder`, `chunk`, `measuring`
//! lane      draws pools from its feeders, and forms them        `lane`, `drawing`, `pool`
//! sampler   gives a rank its lanes' batches in turn             `sampler`
//! pass      makes those batches ahead of their use              `pass`, `prefetch`, `making`
//! position  how far the ranks have come, and how they got there `position`, `progress`, `history`
//! state     a position as JSON, and back                        `state`, `resuming`, `migration`
//! ```
//!
//! A table in memory is the simplest case: one source, one lane, and one buffer that is one pool.

mod buffer;
mod chunk;
mod drawing;
mod feeder;
mod filling;
mod held;
mod history;
mod lane;
mod making;
mod measuring;
mod migration;
mod pass;
mod pipeline;
mod pool;
mod position;
mod prefetch;
mod progress;
mod read_queue;
mod reading;
mod resuming;
mod rows_ahead;
mod sampler;
mod schema;
mod shares;
mod source;
mod state;
mod task;

use std::fmt;
use std::sync::{Arc, Mutex};

use stridewise_core::error::{Result, bail};
use stridewise_core::threads::lock;

pub use self::pass::Batches;
use self::pipeline::Pipeline;
use self::position::Position;
use self::progress::Progress;
use self::sampler::Sampler;
use crate::batch::{Batch, Collator};
use crate::order::LoaderOptions;
use crate::source::Mix;

/// Shuffled, bucketed or packed batches, made ahead, for one rank of a training run.
///
/// ```
/// use stridewise::{Collator, Column, Field, Loader, LoaderOptions, Table, Tensor};
///
/// let labels = Column::from_tensor(Tensor::from_vec((0..10i64).collect(), &[10])?)?;
/// let table = Table::from_columns([("label", labels)])?;
/// let collator = Collator::new([("label", Field::new())])?;
/// let loader = Loader::new(&table, collator, LoaderOptions::new().batch_size(4).shuffle(true))?;
///
/// let mut sum = 0;
/// for batch in &loader {
///     sum += batch?.tensor("label")?.as_slice::<i64>()?.iter().sum::<i64>();
/// }
/// assert_eq!((sum, loader.len()?, loader.epoch()), (45, 3, 1));
/// # Ok::<(), stridewise::Error>(())
/// ```
pub struct Loader(Arc<Shared>);

struct Shared {
    pipeline: Arc<Pipeline>,
    /// Only the loader's user takes this lock, and never during work.
    progress: Mutex<Progress>,
}

/// A position that has been worked out and checked, for [`Loader::move_to`].
#[doc(hidden)]
pub struct Destination(Position);

impl Loader {
    /// A loader of `collator`'s batches of a [`&Table`](crate::Table), a
    /// [`&LazyTable`](crate::LazyTable) or a [`Mix`].
    ///
    /// Of a lazy table it fetches only its own lanes' share of the columns that are used, and holds
    /// about twice [`shuffle_buffer`](LoaderOptions::shuffle_buffer) rows for each.
    pub fn new(rows: impl Into<Mix>, collator: Collator, options: LoaderOptions) -> Result<Self> {
        let pipeline = Arc::new(Pipeline::new(rows.into(), collator, options)?);
        let at = Position::first(&pipeline);
        at.check(&pipeline)?;
        Ok(Self(Arc::new(Shared { pipeline, progress: Mutex::new(Progress::new(at)) })))
    }

    /// This rank's batches in the whole of the epoch that the next pass is in.
    ///
    /// Over a lazy table or a mix, a count that depends on the data (through `max_tokens`,
    /// `pack_to`, `group_by` or `map`) is an error of the kind `Type`, unless there are `steps`.
    pub fn len(&self) -> Result<usize> {
        let pipeline = &self.0.pipeline;
        let at = lock(&self.0.progress).for_len(pipeline);
        let Some(len) = at.len(pipeline)? else {
            bail!(
                Type,
                "this Loader has no len, since its count of batches depends on data that is yet to \
                 be read (max_tokens, pack_to, group_by or map): give steps to fix the count"
            );
        };
        Ok(len)
    }

    /// Whether an epoch has no batch for this rank.
    pub fn is_empty(&self) -> Result<bool> {
        Ok(self.len()? == 0)
    }

    /// The current epoch, from 0. A finished pass advances it.
    pub fn epoch(&self) -> u64 {
        lock(&self.0.progress).at.epoch
    }

    /// Makes the next pass that of `epoch`, which under `steps` starts where it would in an unbroken
    /// run. If a loaded state is in that epoch, its position is kept.
    pub fn set_epoch(&self, epoch: u64) {
        lock(&self.0.progress).set_epoch(&self.0.pipeline, epoch);
    }

    /// A pass over the current epoch.
    ///
    /// If the last pass was left early, this one goes on with the next batch after an error, under
    /// `steps`, and from a loaded state. Otherwise it starts the epoch again if that is not shuffled,
    /// and begins the next if it is. A first pass of one batch was a peek, and is taken back.
    pub fn iter(&self) -> Batches {
        Batches::new(self.0.clone())
    }

    /// Passes over this rank's next `batches` without making them, also in the middle of a pass.
    /// Without `steps` it goes no further than the end of the epoch.
    pub fn skip(&self, batches: usize) -> Result<()> {
        self.after_skipping(batches).map(|at| self.skip_to(at))
    }

    /// The epoch, the count of its batches that have been yielded, and the settings, as JSON.
    pub fn state(&self) -> String {
        state::write(&self.0.pipeline, &self.position(), true).to_string()
    }

    /// Makes the next pass go on from a [`state`](Self::state), or from a JSON list of all ranks'
    /// states, with the same sequence of batches.
    ///
    /// The world size, `steps` and a mix's weights may differ, and a mix may have more sources. It is
    /// an error if the rows, the seed or the batching differ.
    pub fn load_state(&self, state: &str) -> Result<()> {
        self.read_state(state, false).map(|at| self.move_to(at))
    }

    /// As [`Loader::load_state`], but the lanes, `batch_size`, `max_tokens` and `shuffle_buffer` may
    /// differ too. The rest of the epoch then has each row that was not yet given once.
    pub fn reshard(&self, state: &str) -> Result<()> {
        self.read_state(state, true).map(|at| self.move_to(at))
    }

    fn position(&self) -> Position {
        lock(&self.0.progress).at.clone()
    }
}

/// What the fronts use. Moving takes two calls, so that Python can do the slow one without the GIL,
/// and the one that takes a lock with it.
#[doc(hidden)]
impl Loader {
    pub fn read_state(&self, state: &str, may_reshard: bool) -> Result<Destination> {
        resuming::resume(&self.0.pipeline, state, may_reshard).map(Destination)
    }

    pub fn move_to(&self, to: Destination) {
        lock(&self.0.progress).load(to.0);
    }

    pub fn after_skipping(&self, batches: usize) -> Result<Destination> {
        let pipeline = &self.0.pipeline;
        let mut at = lock(&self.0.progress).for_skip(pipeline)?;
        if let Some(len) = at.len(pipeline)? {
            let step = at.step.saturating_add(batches);
            let step = if pipeline.options.steps.is_some() { step } else { step.min(len) };
            return Ok(Destination(at.seek(pipeline, at.epoch, step)));
        }
        // Lanes may run out on the way, and only their rows can tell.
        let mut sampler = Sampler::new(pipeline, &at, false)?;
        for _ in 0..batches {
            let Some(planned) = sampler.next()? else { break };
            at.record(&planned.progress);
        }
        Ok(Destination(at))
    }

    pub fn skip_to(&self, to: Destination) {
        lock(&self.0.progress).skip_to(to.0);
    }

    /// A state that is the same on every rank, for frameworks that have all ranks write one file.
    pub fn common_state(&self) -> String {
        state::write(&self.0.pipeline, &self.position(), false).to_string()
    }

    /// Makes the next pass go on from `step` of `epoch`, for frameworks that count steps themselves.
    pub fn seek(&self, epoch: u64, step: usize) {
        let mut progress = lock(&self.0.progress);
        let at = progress.at.seek(&self.0.pipeline, epoch, step);
        progress.load(at);
    }

    /// The batches of the current epoch that have been yielded or skipped.
    pub fn step(&self) -> usize {
        lock(&self.0.progress).at.step
    }

    /// Whether [`Loader::len`] exists, and is the same in every epoch.
    pub fn has_steady_len(&self) -> bool {
        self.0.pipeline.has_steady_len()
    }

    /// The options that it was made with.
    pub fn options(&self) -> &LoaderOptions {
        &self.0.pipeline.options
    }

    /// The stored rows of all its sources.
    pub fn stored_rows(&self) -> usize {
        self.0.pipeline.stored_rows()
    }
}

impl IntoIterator for &Loader {
    type Item = Result<Batch>;
    type IntoIter = Batches;

    fn into_iter(self) -> Batches {
        self.iter()
    }
}

impl fmt::Debug for Loader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Loader({})", self.state())
    }
}
