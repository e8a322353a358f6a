//! A Loader's position as JSON, and back. Every later release must read what this one writes.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};
use stridewise_core::error::{Result, bail, error};
use stridewise_core::warnings::warn;

use super::Shared;
use super::course::{Course, MAX_RANKS, Stage};
use super::feed::Stop;
use super::progress::Position;
use super::stream::Marker;
use crate::order::{Bookmark, Sizes, Uneven};

/// The form of a table's state that uses only the options of the first release, which can read it.
const FIRST_VERSION: u64 = 1;
/// The form that adds [`LATER_SETTINGS`], `stages`, `rank` and `bookmark`.
const SECOND_VERSION: u64 = 2;
const LATER_SETTINGS: [&str; 7] =
    ["steps", "pack_to", "packing", "bucket_pool", "shuffle_buffer", "pool", "sources"];
/// The settings that resharding may change.
const SIZES: [&str; 3] = ["world_size", "batch_size", "max_tokens"];

/// No count in a position is larger, so sums of them cannot overflow.
const MAX_COUNT: u64 = 1 << 53;

/// One rank's state, read and checked.
struct Saved {
    sizes: Sizes,
    epoch: u64,
    position: usize,
    stages: Vec<Stage>,
    rank: Option<usize>,
    bookmark: Option<Bookmark>,
}

impl Shared {
    /// The state at `at`. Without `is_own` it has nothing that differs between ranks.
    pub(super) fn write_state(&self, at: &Position, is_own: bool) -> Value {
        let mut state = self.settings.clone();
        state.retain(|key, value| !(value.is_null() && LATER_SETTINGS.contains(&key.as_str())));
        let is_later = LATER_SETTINGS.iter().any(|&key| state.contains_key(key));
        let mut state = Value::Object(state);
        state["table"] = self.feed.identity();
        state["epoch"] = at.epoch.into();
        state["position"] = at.batches.into();
        state["version"] = FIRST_VERSION.into();
        if is_later || at.course.is_some() {
            state["version"] = SECOND_VERSION.into();
            state["stages"] = json!(at.course.as_ref().map_or(&[][..], |course| &course.stages));
        }
        if self.feed.traits().needs_bookmarks && (is_own || self.options.world_size == 1) {
            state["rank"] = self.options.rank.into();
            state["bookmark"] = json!(at.marker.as_ref().map(Marker::bookmark));
        }
        state
    }

    /// All that a saved position depends on, for ranks of these sizes.
    pub(super) fn describe(&self, sizes: Sizes) -> Result<Map<String, Value>> {
        let options = &self.options;
        let described = json!({
            "shuffle": options.shuffle,
            "seed": options.seed,
            "batch_size": sizes.batch_size,
            "max_tokens": sizes.max_tokens,
            "world_size": sizes.world_size,
            "bucket_by": options.bucket_by,
            "drop_last": options.drop_last,
            "uneven": options.uneven.name(),
            "steps": options.steps,
            "pack_to": options.pack_to,
            "packing": options.pack_to.map(|_| options.packing.name()),
            "bucket_pool": options.bucket_pool,
        });
        let mut settings: Map<_, _> =
            LATER_SETTINGS.iter().map(|&key| (key.into(), Value::Null)).collect();
        settings.extend(described.as_object().cloned().unwrap_or_default());
        settings.extend(self.feed.settings(sizes)?);
        Ok(settings)
    }

    /// The position of one state, or of a list of all ranks' states.
    pub(super) fn read_state(&self, text: &str, may_reshard: bool) -> Result<Position> {
        let parsed: Value = serde_json::from_str(text)
            .map_err(|cause| error!(Value, "the loader's state is not JSON: {cause}"))?;
        let states = parsed.as_array().map_or(std::slice::from_ref(&parsed), Vec::as_slice);
        let Some(first) = states.first() else { bail!(Value, "the list of states is empty") };
        check_version(first)?;
        let sizes = match may_reshard {
            true => read(first, "sizes", |state| state)?,
            false => self.options.sizes(),
        };
        if sizes != self.options.sizes() && sizes.world_size > MAX_RANKS {
            bail!(Value, "the state's world_size is {}, too many to reshard", sizes.world_size);
        }
        let settings = self.describe(sizes)?;
        let mut saved = Vec::new();
        for state in states {
            saved.push(self.check(state, &settings, sizes)?);
        }
        if parsed.is_array() {
            order_by_rank(&mut saved, sizes.world_size)?;
        }
        if sizes != self.options.sizes() {
            return self.reshard(saved);
        }
        let own = if parsed.is_array() { self.options.rank } else { 0 };
        self.resume(saved.swap_remove(own))
    }

    fn check(&self, state: &Value, settings: &Map<String, Value>, sizes: Sizes) -> Result<Saved> {
        check_version(state)?;
        // A difference in these explains any that follows from it, so it is told first.
        let first = ["rows", "sources"].into_iter().chain(SIZES);
        for key in first.chain(settings.keys().map(String::as_str)) {
            let (saved, ours) = (&state[key], &settings[key]);
            if saved != ours {
                let remedy = if SIZES.contains(&key) { ": load it with reshard=True" } else { "" };
                bail!(Value, "the state was saved with {key}={saved}, not {ours}{remedy}");
            }
        }
        self.feed.compare(&state["table"])?;
        for key in ["position", "stages", "bookmark"] {
            if has_huge_number(&state[key]) {
                bail!(Value, "the state's {key} is damaged: it holds an impossible count");
            }
        }
        let stages: Option<_> = read(state, "stages", |state| &state["stages"])?;
        Ok(Saved {
            sizes,
            epoch: count(state, "epoch")?,
            position: count(state, "position")? as usize,
            stages: stages.unwrap_or_default(),
            rank: read(state, "rank", |state| &state["rank"])?,
            bookmark: read(state, "bookmark", |state| &state["bookmark"])?,
        })
    }

    /// The course that led to `saved`, and the batches that were given in its last leg.
    fn retrace(&self, saved: &Saved) -> Result<(Course, usize)> {
        let position = saved.position;
        if let Some(steps) = self.options.steps.filter(|&steps| position > steps) {
            bail!(Value, "the state's position {position} is past the pass's {steps} steps");
        }
        let after = |left: usize, stage: &Stage| left.checked_sub(stage.steps());
        let Some(given) = saved.stages.iter().try_fold(position, after) else {
            bail!(Value, "the state's position {position} is before the end of its stages");
        };
        let course = Course::new(self.feed.clone(), saved.epoch, &saved.stages, saved.sizes)?;
        // Rank 0 has the most batches.
        if let Some(len) = self.len_of(&course, 0)?
            && position > len
            && (position > len + 1 || self.options.uneven != Uneven::Allow)
        {
            bail!(Value, "the state's position {position} is past the epoch's {len} batches");
        }
        Ok((course, given))
    }

    fn resume(&self, saved: Saved) -> Result<Position> {
        let (course, given) = self.retrace(&saved)?;
        let rank = self.options.rank;
        let len = match self.options.uneven {
            Uneven::Allow => self.len_of(&course, rank)?,
            _ => None,
        };
        let bookmark = saved.bookmark.filter(|_| saved.rank == Some(rank));
        if self.feed.traits().needs_bookmarks && bookmark.is_none() && given > 0 {
            warn(format!(
                "this state is not rank {rank}'s own, so resuming replays the {given} batches of \
                 the epoch so far, reading their files again: save each rank's state, and load its \
                 own or the list of all"
            ));
        }
        Ok(Position {
            epoch: saved.epoch,
            batches: saved.position.min(len.unwrap_or(usize::MAX)),
            course: (!course.stages.is_empty()).then(|| Arc::new(course)),
            marker: bookmark.map(Marker::from),
        })
    }

    fn reshard(&self, mut saved: Vec<Saved>) -> Result<Position> {
        // A rank that has finished its pass is at the start of the next epoch.
        let earliest = (0..saved.len()).min_by_key(|&rank| saved[rank].epoch).unwrap_or(0);
        let Saved { sizes, epoch, .. } = saved[earliest];
        let (mut course, _) = self.retrace(&saved[earliest])?;
        let mut stops = Vec::new();
        for (rank, state) in saved.iter_mut().enumerate() {
            let given = state.position.checked_sub(course.steps_before);
            if state.epoch == epoch && state.stages == course.stages && given.is_some() {
                stops.push(Stop { given, bookmark: state.bookmark.take() });
            } else if (state.epoch, state.position) == (epoch.wrapping_add(1), 0) {
                stops.push(Stop { given: None, bookmark: None });
            } else {
                bail!(Value, "the states of ranks {earliest} and {rank} are not of one moment");
            }
        }
        if course.stages.is_empty() && stops.iter().all(|stop| stop.given == Some(0)) {
            return Ok(Position { epoch, ..Position::default() });
        }
        if self.feed.traits().needs_bookmarks && stops.len() < sizes.world_size {
            bail!(
                Value,
                "each rank's place depends on the data, so reshard=True needs the list of all {} \
                 ranks' states, not one",
                sizes.world_size
            );
        }
        course.end_leg(&Stage { sizes, stops }, self.options.sizes())?;
        let batches = course.steps_before;
        Ok(Position { epoch, batches, course: Some(Arc::new(course)), marker: None })
    }
}

fn check_version(state: &Value) -> Result<()> {
    if state["version"].is_null() {
        bail!(
            Value,
            "this is no loader's state, as it has no version: give what state_dict() gave"
        );
    }
    match count(state, "version")? {
        FIRST_VERSION => Ok(()),
        SECOND_VERSION if state["stages"].is_array() => Ok(()),
        SECOND_VERSION => bail!(Value, "a state of version {SECOND_VERSION} must have stages"),
        version => bail!(Value, "a state of version {version} needs a newer stridewise"),
    }
}

fn has_huge_number(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(has_huge_number),
        Value::Object(entries) => entries.values().any(has_huge_number),
        _ => value.as_u64().is_some_and(|count| count > MAX_COUNT),
    }
}

fn count(state: &Value, key: &str) -> Result<u64> {
    let wrong = || error!(Value, "the state's {key} is {}, not a count", state[key]);
    state[key].as_u64().ok_or_else(wrong)
}

fn read<T: DeserializeOwned>(state: &Value, what: &str, part: fn(&Value) -> &Value) -> Result<T> {
    T::deserialize(part(state)).map_err(|cause| error!(Value, "the state's {what}: {cause}"))
}

/// States that name their rank may come in any order.
fn order_by_rank(saved: &mut [Saved], ranks: usize) -> Result<()> {
    if saved.len() != ranks {
        bail!(Value, "the list has {} states, but was saved by {ranks} ranks", saved.len());
    }
    saved.sort_by_key(|state| state.rank);
    for (rank, state) in saved.iter().enumerate() {
        if state.rank.is_some_and(|named| named != rank) {
            bail!(Value, "the list must hold each rank's state once, and lacks rank {rank}'s");
        }
    }
    Ok(())
}
