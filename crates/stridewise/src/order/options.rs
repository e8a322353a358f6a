//! How a loader forms its batches, and shares them among ranks.

use std::fmt;
use std::sync::Arc;

use stridewise_core::error::{Result, bail};

use super::{BadRows, PackMethod, TooLong, Uneven};
use crate::batch::Batch;
use crate::expr::Expr;

const MAX_PREFETCH: usize = 1024;
/// Each lane has a cursor in a state, and each rank an entry in a list of states.
pub(crate) const MAX_LANES: usize = 1 << 20;

/// The options of a [`Loader`](crate::Loader). It needs [`batch_size`](Self::batch_size),
/// [`max_tokens`](Self::max_tokens) or both.
///
/// The fronts read the fields, which are no part of the interface.
#[derive(Clone, Debug)]
#[must_use]
pub struct LoaderOptions {
    #[doc(hidden)]
    pub batch_size: Option<usize>,
    #[doc(hidden)]
    pub max_tokens: Option<f64>,
    #[doc(hidden)]
    pub shuffle: bool,
    #[doc(hidden)]
    pub seed: u64,
    #[doc(hidden)]
    pub indices: Option<Arc<Vec<i64>>>,
    #[doc(hidden)]
    pub drop_last: bool,
    #[doc(hidden)]
    pub bucket_by: Option<String>,
    #[doc(hidden)]
    pub group_by: Option<Expr>,
    #[doc(hidden)]
    pub rank: usize,
    #[doc(hidden)]
    pub world_size: usize,
    #[doc(hidden)]
    pub lanes: Option<usize>,
    #[doc(hidden)]
    pub uneven: Uneven,
    #[doc(hidden)]
    pub prefetch: usize,
    #[doc(hidden)]
    pub bucket_pool: Option<usize>,
    #[doc(hidden)]
    pub shuffle_buffer: Option<usize>,
    #[doc(hidden)]
    pub steps: Option<usize>,
    #[doc(hidden)]
    pub pack_to: Option<usize>,
    #[doc(hidden)]
    pub packing: PackMethod,
    #[doc(hidden)]
    pub too_long: TooLong,
    #[doc(hidden)]
    pub bad_rows: BadRows,
    pub(crate) transform: Option<Transform>,
}

#[derive(Clone)]
pub(crate) struct Transform(pub Arc<dyn Fn(Batch, u64) -> Result<Batch> + Send + Sync>);

impl fmt::Debug for Transform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<function>")
    }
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
            group_by: None,
            rank: 0,
            world_size: 1,
            lanes: None,
            uneven: Uneven::Spread,
            prefetch: 4,
            bucket_pool: None,
            shuffle_buffer: None,
            steps: None,
            pack_to: None,
            packing: PackMethod::BestFit,
            too_long: TooLong::Raise,
            bad_rows: BadRows::Raise,
            transform: None,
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
    pub fn max_tokens(self, tokens: usize) -> Self {
        self.max_tokens_f64(tokens as f64)
    }

    /// [`max_tokens`](Self::max_tokens) that need not be whole, such as seconds of sound.
    pub fn max_tokens_f64(mut self, tokens: f64) -> Self {
        self.max_tokens = Some(tokens);
        self
    }

    /// Gives each epoch an order of its own.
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

    /// Gives every batch rows that have one value of `key`.
    pub fn group_by(mut self, key: impl Into<Expr>) -> Self {
        self.group_by = Some(key.into());
        self
    }

    /// Divides a stream into this many lanes, which take turns to give a batch; by default one for
    /// each rank. With the same lanes, any number of ranks gives the same sequence of batches.
    pub fn lanes(mut self, lanes: usize) -> Self {
        self.lanes = Some(lanes);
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

    /// Makes [`bucket_by`](Self::bucket_by) sort, and best fit pack, within pools of this many
    /// rows, rounded up to whole batches.
    pub fn bucket_pool(mut self, rows: usize) -> Self {
        self.bucket_pool = Some(rows);
        self
    }

    /// About how many rows of a stream a lane shuffles among. By default, as many as take 4 GiB
    /// over the count of lanes, but from 64 to 512 MiB. A table in memory is shuffled whole.
    pub fn shuffle_buffer(mut self, rows: usize) -> Self {
        self.shuffle_buffer = Some(rows);
        self
    }

    /// Makes a pass exactly this many batches on every rank. The next pass goes on where it
    /// stopped, and a lane that runs out of rows goes through its share again.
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

    /// What best fit does with a row that is longer than a pack.
    pub fn too_long(mut self, too_long: TooLong) -> Self {
        self.too_long = too_long;
        self
    }

    /// What becomes of a row that cannot be decoded.
    pub fn bad_rows(mut self, bad_rows: BadRows) -> Self {
        self.bad_rows = bad_rows;
        self
    }

    /// Gives `function(batch, seed)` in the place of each batch. It runs on the loader's threads,
    /// several at once. The seed depends only on [`seed`](Self::seed) and on the batch's place in the
    /// sequence, so a resumed run, or one on other ranks, draws the same.
    ///
    /// ```
    /// use stridewise::{Collator, Column, Field, Loader, LoaderOptions, Output, Table, Tensor};
    ///
    /// let labels = Column::from_tensor(Tensor::from_vec(vec![1i64, 2], &[2])?)?;
    /// let table = Table::from_columns([("label", labels)])?;
    /// let options = LoaderOptions::new().batch_size(2).transform(|mut batch, _seed| {
    ///     let sum: i64 = batch.tensor("label")?.as_slice::<i64>()?.iter().sum();
    ///     batch.insert("sum", Output::Tensor(Tensor::from_vec(vec![sum], &[])?));
    ///     Ok(batch)
    /// });
    /// for batch in &Loader::new(&table, Collator::new([("label", Field::new())])?, options)? {
    ///     assert_eq!(batch?.tensor("sum")?.as_slice::<i64>()?, [3]);
    /// }
    /// # Ok::<(), stridewise::Error>(())
    /// ```
    pub fn transform(
        mut self,
        function: impl Fn(Batch, u64) -> Result<Batch> + Send + Sync + 'static,
    ) -> Self {
        self.transform = Some(Transform(Arc::new(function)));
        self
    }

    pub(crate) fn check(&self) -> Result<()> {
        let Self { rank, world_size, prefetch, .. } = *self;
        let counts = [
            ("batch_size", self.batch_size),
            ("lanes", self.lanes),
            ("bucket_pool", self.bucket_pool),
            ("shuffle_buffer", self.shuffle_buffer),
            ("steps", self.steps),
            ("pack_to", self.pack_to),
        ];
        if let Some((name, _)) = counts.into_iter().find(|&(_, count)| count == Some(0)) {
            bail!(Value, "{name} must be 1 or more, not 0");
        }
        if let Some(tokens) =
            self.max_tokens.filter(|tokens| !(tokens.is_finite() && *tokens > 0.0))
        {
            bail!(Value, "max_tokens must be a number above 0, not {tokens}");
        }
        if self.lanes.unwrap_or(0).max(world_size) > MAX_LANES {
            bail!(Value, "lanes and world_size must be at most {MAX_LANES}");
        }
        self.group_by.iter().try_for_each(Expr::check)?;
        self.check_packing()?;
        if self.batch_size.is_none() && self.max_tokens.is_none() {
            bail!(Value, "give batch_size or max_tokens");
        }
        if self.bucket_pool.is_some() && !self.sorts() {
            bail!(Value, "bucket_pool needs bucket_by, group_by or best-fit packing");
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
        if self.too_long == TooLong::Split && self.pack_to.is_none() {
            bail!(Value, "too_long=\"split\" needs pack_to, a pack's length");
        }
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

    /// The rows in a whole batch, unless their lengths or their groups decide that.
    pub(crate) fn rows_per_batch(&self) -> Option<usize> {
        let by_rows = self.max_tokens.is_none() && self.pack_to.is_none();
        self.batch_size.filter(|_| by_rows && self.group_by.is_none())
    }

    /// The [`Units`](super::Units) in a whole batch: its packs, or else just itself.
    pub(crate) fn units_per_batch(&self) -> usize {
        self.pack_to.and(self.batch_size).unwrap_or(1)
    }

    pub(crate) fn is_wrapped(&self) -> bool {
        self.packing == PackMethod::Wrapped
    }

    /// Whether rows change places within a pool, to go with others that suit them.
    pub(crate) fn sorts(&self) -> bool {
        let is_best_fit = self.pack_to.is_some() && !self.is_wrapped();
        is_best_fit || self.bucket_by.is_some() || self.group_by.is_some()
    }

    /// A pool of at least `rows` that ends where a batch does.
    pub(crate) fn whole_batches(&self, rows: usize) -> usize {
        rows.checked_next_multiple_of(self.rows_per_batch().unwrap_or(1)).unwrap_or(usize::MAX)
    }
}
