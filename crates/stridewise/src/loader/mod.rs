//! Epochs of batches, and the position in them.
//!
//! There is one engine for tables, streams and mixes. `crate::order` says which rows go together,
//! and this module fetches them and keeps count:
//!
//! ```text
//! source    a table, or a lazy table's parts                    `source`, `lazy_rows`, `schema`
//! buffer    the rows that a lane holds and shuffles together    `buffer`, `filling`, `reading`, `neighbours`, `held`
//! chunk     one lane's rows of one source, one by one           `lane_source`, `chunk`, `measuring`
//! lane      draws pools from its sources, and forms them        `lane`, `drawing`, `pool`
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
mod filling;
mod fronts;
mod held;
mod history;
mod lane;
mod lane_source;
mod lazy_rows;
mod making;
mod measuring;
mod meter;
mod migration;
mod neighbours;
mod pass;
mod pipeline;
mod pool;
mod position;
mod prefetch;
mod progress;
mod reading;
mod report;
mod resuming;
mod rows_ahead;
mod sampler;
mod schema;
mod shares;
mod source;
mod state;
mod sync;

use std::fmt;
use std::sync::{Arc, Mutex};

use stridewise_core::error::Result;
use stridewise_core::threads::lock;

pub use self::pass::Batches;
use self::pipeline::Pipeline;
use self::position::Position;
use self::progress::Progress;
pub use self::report::{Report, SourceReport};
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
    /// `pack_to`, `group_by`, `filter` or `map`) is an error of the kind `Type`, unless there are `steps`.
    pub fn len(&self) -> Result<usize> {
        self.len_at(&self.place_for_len())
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
        self.after_skipping(self.place_for_skip()?, batches).map(|at| self.skip_to(at))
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

    /// Where the time of its passes went, and what they gave.
    pub fn report(&self) -> Report {
        Report::new(&self.0.pipeline)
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
