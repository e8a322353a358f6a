//! How a loader forms and deals its batches.

use std::str::FromStr;

use stridewise_core::{Error, Result, bail};

const MAX_PREFETCH: usize = 1024;

/// What happens when the batches do not divide evenly among the ranks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Uneven {
    /// The epoch's first batches are dealt again, until every rank has the same count.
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

/// The options of a [`Loader`](crate::Loader). One of [`batch_size`](Self::batch_size) and
/// [`max_tokens`](Self::max_tokens) must be given.
#[derive(Clone, Debug)]
#[must_use]
pub struct LoaderOptions {
    pub(crate) batch_size: Option<usize>,
    pub(crate) max_tokens: Option<usize>,
    pub(crate) shuffle: bool,
    pub(crate) seed: u64,
    pub(crate) indices: Option<Vec<i64>>,
    pub(crate) drop_last: bool,
    pub(crate) bucket_by: Option<String>,
    pub(crate) rank: usize,
    pub(crate) world_size: usize,
    pub(crate) uneven: Uneven,
    pub(crate) prefetch: usize,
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
        }
    }
}

impl LoaderOptions {
    /// Every row in order, on one rank.
    pub fn new() -> Self {
        Self::default()
    }

    /// The rows in a batch.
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
        self.indices = Some(rows.into());
        self
    }

    /// Leaves out the rows that do not fill a whole [`batch_size`](Self::batch_size).
    pub fn drop_last(mut self, drop_last: bool) -> Self {
        self.drop_last = drop_last;
        self
    }

    /// Puts rows together whose lengths in this field are similar.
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

    pub(crate) fn check(&self) -> Result<()> {
        let Self { rank, world_size, prefetch, .. } = *self;
        match (self.batch_size, self.max_tokens) {
            (None, None) => bail!(Value, "give batch_size or max_tokens"),
            (Some(_), Some(_)) => bail!(Value, "give batch_size or max_tokens, not both"),
            (Some(0), _) => bail!(Value, "batch_size must be 1 or more, not 0"),
            (_, Some(0)) => bail!(Value, "max_tokens must be 1 or more, not 0"),
            _ if rank >= world_size => {
                bail!(Value, "rank {rank} is out of range for world_size {world_size}")
            }
            _ if prefetch > MAX_PREFETCH => {
                bail!(Value, "prefetch must be at most {MAX_PREFETCH}, not {prefetch}")
            }
            _ => Ok(()),
        }
    }
}
