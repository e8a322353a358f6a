//! Epochs of batches, and the position in them.

mod prefetch;

use std::fmt;
use std::sync::{Arc, Mutex};

use serde_json::Value;
use stridewise_core::internal::lock;
use stridewise_core::{ErrorKind, Result, bail, error};

use self::prefetch::Prefetcher;
use crate::batch::Source;
use crate::order::sampler::Sampler;
use crate::{Batch, Collator, LoaderOptions, Table, Uneven};

/// The form of state that this release writes. Every later release must read it.
const STATE_VERSION: u64 = 1;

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
    collator: Collator,
    sources: Vec<Source>,
    sampler: Sampler,
    /// Only the loader's user takes this lock, and never in [`Batches::prepare`].
    progress: Mutex<Progress>,
}

#[derive(Clone, Copy, Default)]
struct Progress {
    epoch: u64,
    /// The batches of this epoch that have been yielded.
    position: usize,
    /// Whether the next pass goes on from `position`, and not from the start.
    restored: bool,
    /// Whether the last batch was yielded, to a loop that never asked for one more.
    exhausted: bool,
    len: Option<usize>,
    /// Changes with the epoch and on loading a state. Passes from before then record nothing.
    generation: u64,
}

impl Progress {
    fn begin(&mut self, epoch: u64) {
        *self = Self { epoch, generation: self.generation + 1, ..Self::default() };
    }

    fn advance(&mut self) {
        self.begin(self.epoch.wrapping_add(1));
    }
}

impl Loader {
    /// A loader of `collator`'s batches. No values are read until they are batched.
    pub fn new(table: &Table, collator: Collator, options: LoaderOptions) -> Result<Self> {
        let sources = collator.find_sources(table)?;
        let sampler = Sampler::new(options, table.len(), &collator, &sources)?;
        Ok(Self(Arc::new(Shared { collator, sources, sampler, progress: Mutex::default() })))
    }

    /// This rank's batches in the whole of the current epoch. The count changes with the epoch
    /// only for a shuffled budget without buckets.
    pub fn len(&self) -> Result<usize> {
        let mut progress = lock(&self.0.progress);
        let len = progress.len.map_or_else(|| self.0.sampler.len(progress.epoch), Ok)?;
        Ok(*progress.len.insert(len))
    }

    /// Whether an epoch has no batch for this rank.
    pub fn is_empty(&self) -> Result<bool> {
        Ok(self.len()? == 0)
    }

    /// The current epoch, from 0. A finished pass advances it.
    pub fn epoch(&self) -> u64 {
        lock(&self.0.progress).epoch
    }

    /// Makes the next pass that of `epoch`. If a loaded state is in it, the position is kept.
    pub fn set_epoch(&self, epoch: u64) {
        let mut progress = lock(&self.0.progress);
        if epoch != progress.epoch {
            progress.begin(epoch);
        } else if !progress.restored {
            (progress.position, progress.exhausted) = (0, false);
        }
    }

    /// A pass over the current epoch: from a state that was just loaded, or else from its start.
    pub fn iter(&self) -> Batches {
        let mut progress = lock(&self.0.progress);
        if progress.exhausted {
            progress.advance();
        } else if !progress.restored {
            progress.position = 0;
        }
        let Progress { epoch, position, generation, .. } = *progress;
        let stage = Stage::Unplanned;
        Batches { shared: self.0.clone(), epoch, position, generation, stage, prepared: None }
    }

    /// The epoch, the count of its batches that have been yielded, and the settings, as JSON.
    pub fn state(&self) -> String {
        let (progress, mut state) = (*lock(&self.0.progress), self.0.sampler.settings.clone());
        state["version"] = STATE_VERSION.into();
        state["epoch"] = progress.epoch.into();
        state["position"] = progress.position.into();
        state.to_string()
    }

    /// The options that a state does not spell out: the indices, the rank and the prefetch depth.
    pub(crate) fn options_outside_state(&self) -> (Option<&[i64]>, usize, usize) {
        let options = &self.0.sampler.options;
        (options.indices.as_deref(), options.rank, options.prefetch)
    }

    /// Makes the next pass go on from a [`state`](Self::state) of any rank. It is an error if the
    /// rows, the seed, the batching or the world size differ.
    pub fn load_state(&self, state: &str) -> Result<()> {
        let state: Value = serde_json::from_str(state)
            .map_err(|cause| error!(Value, "the loader's state is not JSON: {cause}"))?;
        let number = |key: &str| {
            let missing = || error!(Value, "the state's {key} is {}, not a count", state[key]);
            state[key].as_u64().ok_or_else(missing)
        };
        if number("version")? != STATE_VERSION {
            bail!(Value, "a state of version {} needs a newer stridewise", state["version"]);
        }
        let sampler = &self.0.sampler;
        for (key, ours) in sampler.settings.as_object().into_iter().flatten() {
            if state[key] != *ours {
                bail!(Value, "the state was saved with {key}={}, not {ours}", state[key]);
            }
        }
        let (epoch, position) = (number("epoch")?, number("position")?);
        let len = sampler.len(epoch)?;
        // The rank that saved the state may have had a batch more than this one.
        if position > len as u64 + u64::from(sampler.options.uneven == Uneven::Allow) {
            bail!(Value, "the state's position {position} is past the epoch's {len} batches");
        }
        let mut progress = lock(&self.0.progress);
        progress.begin(epoch);
        (progress.position, progress.restored) = (len.min(position as usize), true);
        Ok(())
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

/// One pass of a [`Loader`]. It ends after an error, and dropping it stops its thread.
pub struct Batches {
    shared: Arc<Shared>,
    epoch: u64,
    position: usize,
    generation: u64,
    stage: Stage,
    prepared: Option<Result<Batch>>,
}

enum Stage {
    Unplanned,
    Running { prefetcher: Prefetcher<Batch>, len: usize },
    Ended,
}

impl Batches {
    /// Whether `next` would return at once.
    pub(crate) fn is_ready(&mut self) -> bool {
        match &self.stage {
            _ if self.prepared.is_some() => true,
            Stage::Ended => true,
            Stage::Running { len, .. } if self.position >= *len => true,
            Stage::Running { prefetcher, .. } if !prefetcher.is_inherited() => {
                self.prepared = prefetcher.try_take();
                self.prepared.is_some()
            }
            // A forked child plans again, and starts a thread of its own.
            _ => {
                self.stage = Stage::Unplanned;
                false
            }
        }
    }

    /// The slow part of `next`, once [`Batches::is_ready`] has said no. It fails only if it is
    /// interrupted or cannot plan the epoch, and the pass can then go on.
    pub(crate) fn prepare(&mut self) -> Result<()> {
        if let Stage::Unplanned = self.stage {
            let (shared, schedule) =
                (self.shared.clone(), self.shared.sampler.schedule(self.epoch)?);
            let (len, depth) = (schedule.len(), shared.sampler.options.prefetch);
            let make = move |step| {
                let rows = shared.sampler.rows(&schedule, step)?;
                shared.collator.run_sources(&shared.sources, Some(&rows))
            };
            let prefetcher = Prefetcher::new(self.position..len, depth, make);
            self.stage = Stage::Running { prefetcher, len };
        }
        if let Stage::Running { prefetcher, len } = &self.stage
            && self.position < *len
        {
            match prefetcher.take() {
                Err(error) if error.kind() == ErrorKind::Interrupted => return Err(error),
                batch => self.prepared = Some(batch),
            }
        }
        Ok(())
    }

    fn record(&self, change: impl FnOnce(&mut Progress)) {
        let mut progress = lock(&self.shared.progress);
        if progress.generation == self.generation {
            change(&mut progress);
        }
    }
}

impl Iterator for Batches {
    type Item = Result<Batch>;

    fn next(&mut self) -> Option<Result<Batch>> {
        if !self.is_ready()
            && let Err(error) = self.prepare()
        {
            self.stage = Stage::Ended;
            return Some(Err(error));
        }
        let Stage::Running { len, .. } = self.stage else { return None };
        let batch = self.prepared.take();
        match batch {
            Some(Ok(_)) => {
                self.position += 1;
                self.record(|progress| {
                    (progress.position, progress.restored) = (self.position, false);
                    progress.exhausted = self.position == len;
                });
            }
            Some(Err(_)) => self.stage = Stage::Ended,
            None => {
                self.stage = Stage::Ended;
                self.record(Progress::advance);
            }
        }
        batch
    }
}

impl fmt::Debug for Batches {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Batches(epoch {}, after {} batches)", self.epoch, self.position)
    }
}
