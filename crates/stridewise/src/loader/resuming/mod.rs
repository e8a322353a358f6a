//! From the states that some ranks saved to the position of this one.
//!
//! If only the ranks differ, they simply take the remaining slots in turn. If the division differs
//! too, the saved stage ends, and hands on what it has not given.

mod bookmarks;
mod division;
mod ranks;

use std::sync::Arc;

use serde_json::Value;
use stridewise_core::error::{Result, bail, error};
use stridewise_core::warnings::warn;

use self::division::next_division;
use self::ranks::Ranks;
use super::migration;
use super::pipeline::Pipeline;
use super::position::Position;
use super::state::{self, Saved, VERSION};

/// A rank that reads more than so many times the rows that it gives is warned.
const MOST_SHARES_READ: usize = 2;

/// The position that one state, or a list of all ranks' states, leaves this rank at.
pub(super) fn resume(pipeline: &Arc<Pipeline>, text: &str, may_reshard: bool) -> Result<Position> {
    let parsed: Value = serde_json::from_str(text)
        .map_err(|cause| error!(Value, "the loader's state is not JSON: {cause}"))?;
    let states = parsed.as_array().map_or(std::slice::from_ref(&parsed), Vec::as_slice);
    let saved = Ranks::new(pipeline, parse(pipeline, states, parsed.is_array(), may_reshard)?)?;
    let division = next_division(pipeline, &saved.first().division, may_reshard)?;
    // The checks so far can say more than this one, and what follows may take long.
    states.iter().try_for_each(state::check_checksum)?;
    let at = saved.position(division)?;
    at.check(pipeline)?;
    let lanes = at.plan().lanes();
    let shares = at.turns.world_size / at.turns.lane_stride(lanes);
    if shares > MOST_SHARES_READ && pipeline.is_lazy() {
        warn(format!(
            "the state has {lanes} lanes, so each of {} ranks reads {shares} times the rows that it \
             gives: load it with reshard=True, or on a count of ranks that divides {lanes}",
            at.turns.world_size
        ));
    }
    Ok(at)
}

fn parse(
    pipeline: &Arc<Pipeline>,
    states: &[Value],
    is_list: bool,
    may_reshard: bool,
) -> Result<Vec<Saved>> {
    let Some(first) = states.first() else { bail!(Value, "the list of states is empty") };
    let is_old = |state: &Value| matches!(state["version"].as_u64(), Some(1..VERSION));
    let saved = match &first["version"] {
        Value::Null => bail!(
            Value,
            "this is no loader's state, as it has no version: give what state_dict() gave"
        ),
        // A table's rank that had finished a resharded epoch went back from version 2 to 1.
        _ if states.iter().all(is_old) => {
            migration::migrate(pipeline, states, is_list, may_reshard)?
        }
        version if states.iter().any(|state| state["version"] != *version) => {
            bail!(Value, "the states in the list are of different versions")
        }
        version => match version.as_u64() {
            Some(VERSION) => {
                states.iter().map(|state| state::parse(pipeline, state)).collect::<Result<_>>()?
            }
            Some(_) => bail!(Value, "a state of version {version} needs a newer stridewise"),
            None => bail!(Value, "the state's version is {version}, not a count"),
        },
    };
    let ranks = saved[0].world_size;
    if is_list && states.len() != ranks {
        bail!(Value, "the list has {} states, but was saved by {ranks} ranks", states.len());
    }
    if saved.len() == 1 { Ok(saved) } else { by_rank(saved) }
}

/// Puts each state that names its rank in that place, and the others in the places left, in their
/// order. A list may have both kinds, since a rank that has finished its epoch needs no bookmarks.
fn by_rank(states: Vec<Saved>) -> Result<Vec<Saved>> {
    let mut places: Vec<Option<Saved>> = vec![None; states.len()];
    let (named, unnamed): (Vec<_>, Vec<_>) =
        states.into_iter().partition(|state| state.rank.is_some());
    for state in named {
        if let Some(place) = state.rank.and_then(|rank| places.get_mut(rank)) {
            *place = Some(state);
        }
    }
    let mut unnamed = unnamed.into_iter();
    let fill = |(rank, place): (usize, Option<Saved>)| {
        place.or_else(|| unnamed.next()).ok_or_else(|| {
            error!(Value, "the list must hold each rank's state once, and lacks rank {rank}'s")
        })
    };
    places.into_iter().enumerate().map(fill).collect()
}
