//! What the Loader asks of its rows, whether they are a table in memory or a stream.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use stridewise_core::error::Result;
use stridewise_store::file::StoredFile;

use super::prefetch::Planner;
use super::stream::Marker;
use crate::batch::Batch;
use crate::order::{Bookmark, LoaderOptions, Purpose, Random, Sizes, hash};

/// A Loader's rows, with its fields and options.
pub(super) trait Feed: Send + Sync {
    /// The whole of `epoch`, for ranks of these sizes.
    fn leg(self: Arc<Self>, epoch: u64, sizes: Sizes) -> Result<Arc<dyn Leg>>;

    /// What a saved position depends on, beside the options.
    fn settings(&self, sizes: Sizes) -> Result<Map<String, Value>>;

    /// What tells these rows from others of the same count.
    fn identity(&self) -> Value;

    /// Refuses, or warns of, the [`identity`](Self::identity) of other rows.
    fn compare(&self, saved: &Value) -> Result<()>;

    fn traits(&self) -> Traits;

    /// The local files that the rows may be views of.
    fn files(&self) -> Arc<[StoredFile]>;
}

#[derive(Clone, Copy)]
pub(super) struct Traits {
    /// Whether planning a batch may wait for a file.
    pub is_lazy: bool,
    /// Whether `len` exists, and is the same in every epoch.
    pub has_steady_len: bool,
    /// Whether only a rank's own bookmark says where it is without reading the epoch again.
    pub needs_bookmarks: bool,
}

/// The stretch of an epoch that one set of ranks goes through. An epoch has one more leg for each
/// time that it is resharded.
pub(super) trait Leg: Send + Sync {
    /// The batches of `rank`, `steps` aside, unless they depend on data that is yet to be read.
    fn len(&self, rank: usize) -> Result<Option<usize>>;

    /// Plans the batches of `rank` after its first `given`, and gives [`Leg::len`] too.
    fn start(&self, rank: usize, given: usize, bookmark: Option<Bookmark>) -> Result<Started>;

    /// The leg that follows when each rank has come to its stop. Bookmarks that had to be worked
    /// out from data are added to the stops.
    fn rest(&self, stops: &mut [Stop], sizes: Sizes) -> Result<Arc<dyn Leg>>;
}

pub(super) struct Started {
    pub planner: Box<dyn Planner<Made>>,
    pub len: Option<usize>,
}

/// A batch, and where a stream is after it.
pub(super) struct Made {
    pub batch: Batch,
    pub marker: Option<Marker>,
}

/// How far one rank came in a leg. It is part of saved states.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Stop {
    /// The batches that it gave, or none if it finished its pass.
    pub given: Option<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bookmark: Option<Bookmark>,
}

/// Gives each use of each row the number that its random steps draw from.
#[derive(Clone, Copy)]
pub(super) struct Draws(u64);

impl Draws {
    pub fn new(options: &LoaderOptions, epoch: u64) -> Self {
        Self(Random::at(options.seed, epoch, Purpose::Steps, &[]).next())
    }

    /// `copy` tells apart the rows that stand for one stored row: its entries in `indices`, or what
    /// `map` made of its piece. `repeats` counts the earlier uses of that copy in this pass.
    pub fn of(self, source: usize, row: usize, copy: usize, repeats: u64) -> u64 {
        hash(self.0, &[source as u64, row as u64, copy as u64, repeats])
    }
}
