//! The functions that a lazy table's pieces pass through.

use std::sync::{Arc, OnceLock};

use stridewise_core::error::Result;
use stridewise_table::table::Table;

/// How many pieces are tried for one that keeps a row, before an empty result has to do.
const MOST_PIECES_TRIED: usize = 64;

type Map = Arc<dyn Fn(Table) -> Result<Table> + Send + Sync>;

/// Functions to apply in turn, and the columns that come of them.
#[derive(Clone, Default)]
pub(super) struct Maps {
    chain: Vec<Map>,
    schema: Arc<OnceLock<Table>>,
}

impl Maps {
    pub fn is_empty(&self) -> bool {
        self.chain.is_empty()
    }

    /// The columns of the results, if they have been found.
    pub fn known_schema(&self) -> Option<&Table> {
        self.schema.get()
    }

    /// These functions and one more, whose columns are `schema` if they are known.
    pub fn then(&self, map: Map, schema: Option<Table>) -> Self {
        let chain = self.chain.iter().cloned().chain([map]).collect();
        Self { chain, schema: Arc::new(schema.map_or_else(OnceLock::new, OnceLock::from)) }
    }

    /// What the functions make of `piece`, or `None` if one of them leaves no row. The later ones
    /// are not called then: an empty list has no type, and tokenisers refuse it.
    pub fn apply(&self, mut piece: Table) -> Result<Option<Table>> {
        for map in &self.chain {
            // Image paths from a URL are marked, so that they are never opened as local files. A
            // function that builds new structs drops the marks, so they are put back on its result.
            let is_remote = !piece.remote_structs().is_empty();
            piece = map(piece)?;
            if is_remote {
                piece = piece.with_remote_paths();
            }
            if piece.is_empty() {
                return Ok(None);
            }
        }
        Ok(Some(piece))
    }

    /// The columns of the results, without any row. The first call finds them from `results`,
    /// which are those of [`Maps::apply`] on each piece in turn, or else from the `stored` columns.
    pub fn schema(
        &self,
        results: impl Iterator<Item = Result<Option<Table>>>,
        stored: &Table,
    ) -> Result<Table> {
        if let Some(schema) = self.schema.get() {
            return Ok(schema.clone());
        }
        let sample = match results.take(MOST_PIECES_TRIED).find_map(Result::transpose) {
            Some(result) => result?,
            None => self.chain.iter().try_fold(stored.clone(), |table, map| map(table))?,
        };
        let schema = sample.slice(..0)?.compact()?;
        Ok(self.schema.get_or_init(|| schema).clone())
    }
}
