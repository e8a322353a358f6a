//! Epochs of batches, and the position in them.

mod course;
mod feed;
mod measuring;
mod pass;
mod prefetch;
mod progress;
mod rows_ahead;
mod state;
mod stream;
mod table;
mod task;

use std::fmt;
use std::sync::{Arc, Mutex};

use serde_json::{Map, Value};
use stridewise_core::error::{Result, bail};
use stridewise_core::threads::lock;
use stridewise_table::table::Table;

use self::course::Course;
use self::feed::Feed;
pub use self::pass::Batches;
use self::progress::{Position, Progress};
use self::stream::StreamFeed;
use self::table::TableFeed;
use crate::batch::{Batch, Collator};
use crate::order::LoaderOptions;
use crate::source::{LazyTable, Mix};

/// Shuffled, bucketed, prefetched batches of a table, for one rank of a training run.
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
    feed: Arc<dyn Feed>,
    options: LoaderOptions,
    /// Whether making a batch decodes, or calls a user's function.
    is_costly: bool,
    /// What a saved position depends on.
    settings: Map<String, Value>,
    /// Only the loader's user takes this lock, and never during work.
    progress: Mutex<Progress>,
}

/// A state that has been read and checked, for `Loader::restore`.
pub struct CheckedState(Position);

impl Loader {
    /// A loader of `collator`'s batches. No values are read until they are batched.
    pub fn new(table: &Table, collator: Collator, options: LoaderOptions) -> Result<Self> {
        check_fields(&collator, &options)?;
        let is_costly = collator.is_costly();
        let feed = TableFeed::new(table, collator, options)?;
        Self::of(feed.options().clone(), Arc::new(feed), is_costly)
    }

    /// A loader that streams `table`. It fetches only this rank's share of the columns that the
    /// fields use, and holds about twice [`shuffle_buffer`](LoaderOptions::shuffle_buffer) rows.
    pub fn lazy(table: &LazyTable, collator: Collator, options: LoaderOptions) -> Result<Self> {
        Self::mixed(&Mix::unnamed(table.clone()), collator, options)
    }

    /// A loader that draws from the sources of `mix`.
    pub fn mixed(mix: &Mix, collator: Collator, options: LoaderOptions) -> Result<Self> {
        check_fields(&collator, &options)?;
        let is_costly = collator.is_costly();
        let feed = StreamFeed::new(mix, collator, options.clone())?;
        Self::of(options, Arc::new(feed), is_costly)
    }

    fn of(options: LoaderOptions, feed: Arc<dyn Feed>, is_costly: bool) -> Result<Self> {
        let (settings, progress) = (Map::new(), Mutex::default());
        let mut shared = Shared { feed, options, is_costly, settings, progress };
        shared.settings = shared.describe(shared.options.sizes())?;
        Ok(Self(Arc::new(shared)))
    }

    /// This rank's batches in the whole of the epoch that the next pass is in.
    ///
    /// Over a lazy table or a mix, a count that depends on the data (through `max_tokens`,
    /// `pack_to` or `map`) is an error of the kind `Type`, unless there are `steps`.
    pub fn len(&self) -> Result<usize> {
        let Progress { mut at, len, generation, is_left, .. } = lock(&self.0.progress).clone();
        if is_left {
            at = Position { epoch: at.epoch.wrapping_add(1), ..Position::default() };
        }
        if let Some((_, len)) = len.filter(|&(epoch, _)| epoch == at.epoch) {
            return Ok(len);
        }
        let Some(len) = self.0.len_of(&*self.0.course_at(&at)?, self.0.options.rank)? else {
            bail!(
                Type,
                "this Loader has no len, since its count of batches depends on data that is yet to \
                 be read (max_tokens, pack_to or map): give steps to fix the count"
            );
        };
        let mut progress = lock(&self.0.progress);
        if progress.generation == generation {
            progress.len = Some((at.epoch, len));
        }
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

    /// Makes the next pass that of `epoch`. If a loaded state is in it, the position is kept.
    pub fn set_epoch(&self, epoch: u64) {
        lock(&self.0.progress).set_epoch(epoch);
    }

    /// A pass over the current epoch: from a state that was just loaded, or else from its start.
    pub fn iter(&self) -> Batches {
        let mut progress = lock(&self.0.progress);
        let at = progress.start_pass(self.0.options.shuffle);
        Batches::new(self.0.clone(), at, progress.generation)
    }

    /// The epoch, the count of its batches that have been yielded, and the settings, as JSON.
    pub fn state(&self) -> String {
        let at = lock(&self.0.progress).at.clone();
        self.0.write_state(&at, true).to_string()
    }

    /// Makes the next pass go on from a [`state`](Self::state) of any rank, or from a JSON list of
    /// all ranks' states. It is an error if the rows, the seed, the batching or the world size
    /// differ.
    pub fn load_state(&self, state: &str) -> Result<()> {
        self.check_state(state, false).map(|state| self.restore(state))
    }

    /// As [`Loader::load_state`], but the world size, `batch_size` and `max_tokens` may differ. The
    /// rest of the epoch then has each row that was not yet given once.
    ///
    /// Where the count of batches depends on lazy data, `state` must be the list.
    pub fn reshard(&self, state: &str) -> Result<()> {
        self.check_state(state, true).map(|state| self.restore(state))
    }

    /// The slow half of loading a state, which changes nothing.
    #[doc(hidden)]
    pub fn check_state(&self, state: &str, may_reshard: bool) -> Result<CheckedState> {
        self.0.read_state(state, may_reshard).map(CheckedState)
    }

    #[doc(hidden)]
    pub fn restore(&self, state: CheckedState) {
        lock(&self.0.progress).restore(state.0);
    }

    /// A state that is the same on every rank, for frameworks that have all ranks write one file.
    #[doc(hidden)]
    pub fn common_state(&self) -> String {
        let at = lock(&self.0.progress).at.clone();
        self.0.write_state(&at, false).to_string()
    }

    /// Makes the next pass go on from `step` of `epoch`, for frameworks that count steps themselves.
    #[doc(hidden)]
    pub fn seek(&self, epoch: u64, step: usize) {
        let mut progress = lock(&self.0.progress);
        let mut at = Position { epoch, batches: step, ..Position::default() };
        if epoch == progress.at.epoch && step > 0 {
            at.course = progress.at.course.clone().filter(|course| course.steps_before <= step);
            at.marker = progress.at.marker.clone().filter(|_| progress.at.batches == step);
        }
        progress.restore(at);
    }

    /// Whether [`Loader::len`] exists, and is the same in every epoch.
    #[doc(hidden)]
    pub fn has_steady_len(&self) -> bool {
        self.0.feed.traits().has_steady_len
    }

    /// The options that a state does not spell out: the indices, the rank and the prefetch depth.
    #[doc(hidden)]
    pub fn options_outside_state(&self) -> (Option<&[i64]>, usize, usize) {
        let options = &self.0.options;
        (options.indices.as_deref().map(Vec::as_slice), options.rank, options.prefetch)
    }
}

/// Refuses options that contradict each other, or the fields.
fn check_fields(collator: &Collator, options: &LoaderOptions) -> Result<()> {
    options.check()?;
    if options.pack_to.is_none() {
        collator.check_without_packs()
    } else {
        collator.check_document_boundaries()
    }
}

impl Shared {
    fn course_at(&self, at: &Position) -> Result<Arc<Course>> {
        match &at.course {
            Some(course) => Ok(course.clone()),
            None => {
                Course::new(self.feed.clone(), at.epoch, &[], self.options.sizes()).map(Arc::new)
            }
        }
    }

    /// The batches of `rank` in the whole epoch, if that is known.
    fn len_of(&self, course: &Course, rank: usize) -> Result<Option<usize>> {
        match self.options.steps {
            Some(steps) => Ok(Some(steps)),
            None => Ok(course.leg.len(rank)?.map(|len| course.steps_before + len)),
        }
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
