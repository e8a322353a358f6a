//! How a loader forms and deals its batches.

use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use stridewise_core::error::{Error, Result, bail, error};

const MAX_PREFETCH: usize = 1024;

/// What happens when the batches do not divide evenly among the ranks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Uneven {
    /// Batches are given again, until every rank has the same count.
    #[default]
    Repeat,
    /// The batches left over are dropped.
    Drop,
    /// The first ranks get one batch more. Each row is then seen once, as evaluation needs.
    Allow,
}

impl Uneven {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Repeat => "repeat",
            Self::Drop => "drop",
            Self::Allow => "allow",
        }
    }
}

impl FromStr for Uneven {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match [Self::Repeat, Self::Drop, Self::Allow].into_iter().find(|way| way.name() == name) {
            Some(uneven) => Ok(uneven),
            None => bail!(Value, "uneven is \"repeat\", \"drop\" or \"allow\", not {name:?}"),
        }
    }
}

/// How [`pack_to`](LoaderOptions::pack_to) fills its sequences.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum PackMethod {
    /// Rows stay whole. The longest go first, each into the fullest pack that has room.
    #[default]
    BestFit,
    /// Rows are joined end to end, and cut where a pack is full.
    Wrapped,
}

impl PackMethod {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::BestFit => "best_fit",
            Self::Wrapped => "wrapped",
        }
    }
}

impl FromStr for PackMethod {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match [Self::BestFit, Self::Wrapped].into_iter().find(|way| way.name() == name) {
            Some(method) => Ok(method),
            None => bail!(Value, "packing is \"best_fit\" or \"wrapped\", not {name:?}"),
        }
    }
}

/// The options that may change in the middle of an epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Sizes {
    pub world_size: usize,
    pub batch_size: Option<usize>,
    pub max_tokens: Option<usize>,
}

/// The options of a [`Loader`](crate::Loader). It needs [`batch_size`](Self::batch_size),
/// [`max_tokens`](Self::max_tokens) or both.
#[derive(Clone, Debug)]
#[must_use]
pub struct LoaderOptions {
    pub(crate) batch_size: Option<usize>,
    pub(crate) max_tokens: Option<usize>,
    pub(crate) shuffle: bool,
    pub(crate) seed: u64,
    pub(crate) indices: Option<Arc<Vec<i64>>>,
    pub(crate) drop_last: bool,
    pub(crate) bucket_by: Option<String>,
    pub(crate) rank: usize,
    pub(crate) world_size: usize,
    pub(crate) uneven: Uneven,
    pub(crate) prefetch: usize,
    pub(crate) bucket_pool: Option<usize>,
    pub(crate) shuffle_buffer: Option<usize>,
    pub(crate) steps: Option<usize>,
    pub(crate) pack_to: Option<usize>,
    pub(crate) packing: PackMethod,
}

impl Default for LoaderOptions {
    fn default() -> Self {
        Self {
            batch_size: None,
            max_tokens: None,
            shuffle: false,
            seed: 0,
            indices: None,
            drop_last: false,
            bucket_by: None,
            rank: 0,
            world_size: 1,
            uneven: Uneven::Repeat,
            prefetch: 4,
            bucket_pool: None,
            shuffle_buffer: None,
            steps: None,
            pack_to: None,
            packing: PackMethod::BestFit,
        }
    }
}

impl LoaderOptions {
    /// Every row in order, on one rank.
    pub fn new() -> Self {
        Self::default()
    }

    /// The rows in a batch, or under [`pack_to`](Self::pack_to) its packs.
    pub fn batch_size(mut self, rows: usize) -> Self {
        self.batch_size = Some(rows);
        self
    }

    /// Bounds a batch's rows times their padded length, or the sum of their lengths if packed.
    ///
    /// It measures the [`bucket_by`](Self::bucket_by) field. Without one it bounds each field
    /// whose lengths vary, or if none does, the first that has an axis.
    pub fn max_tokens(mut self, tokens: usize) -> Self {
        self.max_tokens = Some(tokens);
        self
    }

    /// Gives each epoch an order of its own, which is the same in every release.
    pub fn shuffle(mut self, shuffle: bool) -> Self {
        self.shuffle = shuffle;
        self
    }

    /// Decides the order, with the epoch; by default 0. Every rank must have the same.
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = seed;
        self
    }

    /// Uses only these rows of the table. They may repeat, and negative ones count from the end.
    pub fn indices(mut self, rows: impl Into<Vec<i64>>) -> Self {
        self.indices = Some(Arc::new(rows.into()));
        self
    }

    /// Leaves out the rows that do not fill a whole [`batch_size`](Self::batch_size).
    pub fn drop_last(mut self, drop_last: bool) -> Self {
        self.drop_last = drop_last;
        self
    }

    /// Puts rows together whose lengths in this field are similar, or whose values are, if it names
    /// a column of numbers.
    pub fn bucket_by(mut self, field: impl Into<String>) -> Self {
        self.bucket_by = Some(field.into());
        self
    }

    /// Gives only the share of `rank`, one of `world_size` processes.
    pub fn rank(mut self, rank: usize, world_size: usize) -> Self {
        (self.rank, self.world_size) = (rank, world_size);
        self
    }

    /// What happens when the batches do not divide evenly among the ranks.
    pub fn uneven(mut self, uneven: Uneven) -> Self {
        self.uneven = uneven;
        self
    }

    /// How many batches a background thread makes ahead: by default 4, at most 1024. With 0
    /// there is no thread.
    pub fn prefetch(mut self, batches: usize) -> Self {
        self.prefetch = batches;
        self
    }

    /// Makes [`bucket_by`](Self::bucket_by) sort within pools of this many rows, rounded up to
    /// whole batches, so that a row's batch-mates change with the epoch.
    pub fn bucket_pool(mut self, rows: usize) -> Self {
        self.bucket_pool = Some(rows);
        self
    }

    /// About how many stored rows of a lazy table a rank shuffles among. By default, as many as
    /// take 512 MiB. A table in memory is always shuffled whole.
    pub fn shuffle_buffer(mut self, rows: usize) -> Self {
        self.shuffle_buffer = Some(rows);
        self
    }

    /// Makes a pass exactly this many batches on every rank. A rank that runs out of rows goes
    /// through its own share again.
    pub fn steps(mut self, batches: usize) -> Self {
        self.steps = Some(batches);
        self
    }

    /// Packs rows into sequences of this length, which [`batch_size`](Self::batch_size) counts.
    pub fn pack_to(mut self, length: usize) -> Self {
        self.pack_to = Some(length);
        self
    }

    /// How [`pack_to`](Self::pack_to) fills its sequences.
    pub fn packing(mut self, method: PackMethod) -> Self {
        self.packing = method;
        self
    }

    pub(crate) fn check(&self) -> Result<()> {
        let Self { rank, world_size, prefetch, .. } = *self;
        let counts = [
            ("batch_size", self.batch_size),
            ("max_tokens", self.max_tokens),
            ("bucket_pool", self.bucket_pool),
            ("shuffle_buffer", self.shuffle_buffer),
            ("steps", self.steps),
            ("pack_to", self.pack_to),
        ];
        if let Some((name, _)) = counts.into_iter().find(|&(_, count)| count == Some(0)) {
            bail!(Value, "{name} must be 1 or more, not 0");
        }
        self.check_packing()?;
        if self.batch_size.is_none() && self.max_tokens.is_none() {
            bail!(Value, "give batch_size or max_tokens");
        }
        if self.bucket_pool.is_some() && self.bucket_by.is_none() {
            bail!(Value, "bucket_pool needs bucket_by, which says what to sort by");
        }
        if rank >= world_size {
            bail!(Value, "rank {rank} is out of range for world_size {world_size}");
        }
        if prefetch > MAX_PREFETCH {
            bail!(Value, "prefetch must be at most {MAX_PREFETCH}, not {prefetch}");
        }
        Ok(())
    }

    fn check_packing(&self) -> Result<()> {
        if self.pack_to.is_none() {
            if self.packing != PackMethod::default() {
                bail!(Value, "packing={:?} needs pack_to, a pack's length", self.packing.name());
            }
            return Ok(());
        }
        if self.max_tokens.is_some() {
            bail!(Value, "max_tokens does not go with pack_to: batch_size counts the packs");
        }
        if self.bucket_by.is_some() {
            bail!(Value, "bucket_by does not go with pack_to, whose packs all have one length");
        }
        if self.batch_size.is_none() {
            bail!(Value, "pack_to needs batch_size, the count of packs in a batch");
        }
        Ok(())
    }

    pub(crate) fn sizes(&self) -> Sizes {
        let Self { world_size, batch_size, max_tokens, .. } = *self;
        Sizes { world_size, batch_size, max_tokens }
    }

    /// The options of rank 0 in a run that differed in `sizes` alone.
    pub(crate) fn with_sizes(&self, sizes: Sizes) -> Result<Self> {
        let Sizes { world_size, batch_size, max_tokens } = sizes;
        let options = Self { rank: 0, world_size, batch_size, max_tokens, ..self.clone() };
        options.check().map(|()| options)
    }

    /// The rows in a whole batch, if they do not depend on the data.
    pub(crate) fn rows_per_batch(&self) -> Option<usize> {
        self.batch_size.filter(|_| self.max_tokens.is_none() && self.pack_to.is_none())
    }

    /// The [`Units`](super::Units) in a whole batch: its packs, or else just itself.
    pub(crate) fn units_per_batch(&self) -> usize {
        self.pack_to.and(self.batch_size).unwrap_or(1)
    }

    pub(crate) fn is_wrapped(&self) -> bool {
        self.packing == PackMethod::Wrapped
    }

    /// A pool of at least `rows` that ends where a batch does.
    pub(crate) fn whole_batches(&self, rows: usize) -> usize {
        rows.checked_next_multiple_of(self.rows_per_batch().unwrap_or(1)).unwrap_or(usize::MAX)
    }

    /// How many of all ranks' `batches` fall to `rank` before any is repeated or dropped.
    pub(crate) fn own_batches(&self, rank: usize, batches: usize) -> usize {
        batches.saturating_sub(rank).div_ceil(self.world_size)
    }

    /// How many of all ranks' `batches` `rank` gives, by [`uneven`](Self::uneven).
    pub(crate) fn given_batches(&self, rank: usize, batches: usize) -> usize {
        match self.uneven {
            Uneven::Repeat => batches.div_ceil(self.world_size),
            Uneven::Drop => batches / self.world_size,
            Uneven::Allow => self.own_batches(rank, batches),
        }
    }

    /// How many batches `items` rows or packs make, `size` at a time.
    pub(crate) fn batches_of(&self, items: usize, size: usize) -> usize {
        if self.drop_last { items / size } else { items.div_ceil(size) }
    }

    /// The error of a rank that must go on, but has no rows to go through again.
    pub(crate) fn empty_share(&self, rank: usize) -> Error {
        error!(
            Value,
            "the share of rank {rank} of {} is empty, so it cannot go on: use more rows or files, \
             fewer ranks or smaller batches",
            self.world_size
        )
    }
}
