//! A module for each subcommand, whose arguments are a struct with a `run` method.

pub(crate) mod batch;
pub(crate) mod convert;
pub(crate) mod diff;
pub(crate) mod head;
pub(crate) mod info;
pub(crate) mod show;
pub(crate) mod stats;

use stridewise::{Error, Result};

use crate::input::Tables;

/// For an output that holds only tensors: fails if a column of numbers has turned out to hold none,
/// as when a row is jagged. Text is never expected there, but such a column would be missed.
fn require_regular(tables: &Tables) -> Result<()> {
    match tables.irregular().into_iter().next() {
        Some((name, why)) => {
            Err(Error::new(why.kind(), format!("{why}; --skip {name:?} leaves the column out")))
        }
        None => Ok(()),
    }
}
