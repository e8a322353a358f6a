//! States of versions 1 and 2.

use std::sync::Arc;

use serde_json::Value;
use stridewise_core::error::{Result, bail};

use super::history::Bookmarks;
use super::pipeline::Pipeline;
use super::state::Saved;
use crate::order::Plan;

/// The positions that `states` stand for: one state, or if `is_list`, one of each rank.
pub(super) fn migrate(
    _pipeline: &Arc<Pipeline>,
    _states: &[Value],
    _is_list: bool,
) -> Result<Vec<Saved>> {
    bail!(Value, "not yet")
}

/// Where `lanes` of `plan` begin, whose stage went on from the old `state`.
pub(super) fn starts(
    _pipeline: &Arc<Pipeline>,
    _state: &Value,
    _plan: &Plan,
    _lanes: &[usize],
) -> Result<Bookmarks> {
    bail!(Value, "not yet")
}
