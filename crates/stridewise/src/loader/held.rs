//! Rows in memory, bound to the fields and measured for the order.

use std::sync::Arc;

use stridewise_core::error::Result;
use stridewise_table::table::Table;

use super::measuring::{Pending, Sizes};
use super::schema::Schema;
use crate::batch::Bound;
use crate::source::Lineage;

/// A table, and the *samples* that a Loader takes from it. A sample is a row, unless `rows` lists
/// them: as `indices` do, or where the table also holds neighbours for windows.
pub(super) struct Held {
    pub table: Table,
    pub bound: Bound,
    /// The table's row of each sample.
    pub rows: Option<Arc<Vec<i64>>>,
    pub ids: Ids,
    /// Of each sample, as far as the stored values tell them.
    pub sizes: Sizes,
    /// The sizes that are known only once rows have been made.
    pub pending: Option<Pending>,
}

/// Which row of its source a sample is.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct RowId {
    /// The stored row. If a function made the sample, or its file counts no rows, its piece's start.
    pub row: usize,
    /// In those cases, which of that piece's rows it is.
    pub made: Option<usize>,
    /// How often `indices` named the row before.
    pub copy: usize,
}

/// Where neighbouring rows of one piece came from.
#[derive(Clone)]
pub(super) struct Origin {
    /// The unit at which they begin, counted through all the source's parts.
    pub unit: usize,
    /// The stored row at which the piece begins, and the first of them in it.
    pub piece_start: usize,
    pub first: usize,
    pub lineage: Lineage,
    /// Whether the piece's rows were stored rows with numbers, before any was dropped.
    pub has_stored_numbers: bool,
}

impl Origin {
    fn id(&self, row: usize) -> RowId {
        let row = self.lineage.original(self.first + row);
        match self.has_stored_numbers {
            true => RowId { row: self.piece_start + row, made: None, copy: 0 },
            false => RowId { row: self.piece_start, made: Some(row), copy: 0 },
        }
    }
}

/// How the [`RowId`] of a sample is found.
pub(super) enum Ids {
    /// The table is the source. The copies are listed if a random step needs them.
    Source {
        copies: Vec<usize>,
    },
    /// The table's rows are runs of the source's. Each is listed with its first row.
    Runs(Arc<[(usize, Origin)]>),
    Listed(Vec<RowId>),
}

impl Ids {
    /// Makes them the ids of only these `samples`.
    pub fn keep(&mut self, samples: &[usize]) {
        match self {
            Self::Source { copies } if !copies.is_empty() => {
                *copies = samples.iter().map(|&sample| copies[sample]).collect();
            }
            Self::Listed(ids) => *ids = samples.iter().map(|&sample| ids[sample]).collect(),
            Self::Source { .. } | Self::Runs(_) => {}
        }
    }

    /// The id of a `sample`, which is that `row` of its table.
    pub fn get(&self, sample: usize, row: usize) -> RowId {
        match self {
            Self::Source { copies } => {
                RowId { row, made: None, copy: copies.get(sample).copied().unwrap_or(0) }
            }
            Self::Runs(runs) => {
                let (first, origin) = &runs[runs.partition_point(|&(first, _)| first <= row) - 1];
                origin.id(row - first)
            }
            Self::Listed(ids) => ids[sample],
        }
    }
}

impl Held {
    pub fn len(&self) -> usize {
        self.rows.as_ref().map_or(self.table.len(), |rows| rows.len())
    }

    /// The table's row of a sample.
    #[inline]
    pub fn row(&self, sample: usize) -> usize {
        self.rows.as_ref().map_or(sample, |rows| rows[sample] as usize)
    }

    /// The table's row of each of `samples`.
    pub fn rows_of(&self, samples: impl Iterator<Item = usize>) -> Vec<i64> {
        match &self.rows {
            Some(rows) => samples.map(|sample| rows[sample]).collect(),
            None => samples.map(|sample| sample as i64).collect(),
        }
    }

    pub fn id(&self, sample: usize) -> RowId {
        self.ids.get(sample, self.row(sample))
    }

    /// A copy of `samples`, which keeps no other row in memory.
    pub fn copy(&self, samples: &[usize], schema: &Schema) -> Result<Self> {
        let table = self.table.take(&self.rows_of(samples.iter().copied()))?.compact()?;
        Ok(Self {
            bound: schema.collator.bind(&table)?,
            table,
            rows: None,
            ids: Ids::Listed(samples.iter().map(|&sample| self.id(sample)).collect()),
            sizes: self.sizes.select(samples),
            pending: self.pending.clone(),
        })
    }
}
