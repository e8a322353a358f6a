//! A position as JSON, and back. Every later release must read what this one writes.

mod identity;
mod soundness;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use stridewise_core::error::{Result, bail, error};

pub(super) use self::identity::{check_rows, check_settings, find_sources, lengths, settings};
use self::identity::{match_sources, sources};
pub(super) use self::soundness::check_checksum;
use self::soundness::checksum;
use super::history::{Ended, Root};
use super::pipeline::Pipeline;
use super::position::Position;
use crate::order::{Bookmark, Division, Stage};

pub(super) const VERSION: u64 = 3;

/// No count in a position is larger, so sums of them cannot overflow.
pub(super) const MAX_COUNT: usize = 1 << 53;

/// A state that has bookmarks remembers this many ended stages, so that other ranks can replay them.
/// After more it forgets them all, and does not grow.
const STAGES_BESIDE_BOOKMARKS: usize = 2;

/// One rank's position, as a state holds it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Saved {
    #[serde(flatten)]
    pub division: Division,
    pub stage: Stage,
    pub root: Root,
    #[serde(skip)]
    pub ended: Vec<Ended>,
    pub world_size: usize,
    pub steps: Option<usize>,
    pub epoch: u64,
    /// The batches of that epoch that were yielded.
    pub position: usize,
    /// The slots and the steps before these ranks began, and the rank's turns since.
    pub origin: usize,
    pub steps_before: usize,
    pub turn: usize,
    /// Whose bookmarks these are, if there are any to keep.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rank: Option<usize>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub bookmarks: Vec<Bookmark>,
}

/// The state at `at`. Without `is_own` it has nothing that differs between ranks.
pub(super) fn write(pipeline: &Pipeline, at: &Position, is_own: bool) -> Value {
    let plan = at.plan();
    let options = &pipeline.options;
    // Rows in memory are quickly gone through again, and a list of those left could be long.
    let has_bookmarks =
        plan.is_lazy() && (!plan.can_jump() || options.sorts() || at.history.is_costly(pipeline));
    let has_bookmarks = has_bookmarks && (is_own || options.world_size == 1);
    let is_forgotten =
        has_bookmarks && !plan.can_jump() && at.history.ended.len() > STAGES_BESIDE_BOOKMARKS;
    let marks = at.marks.iter().filter(|_| has_bookmarks);
    let saved = Saved {
        division: plan.division.clone(),
        stage: plan.stage,
        root: if is_forgotten { Root::Forgotten } else { at.history.root.clone() },
        ended: Vec::new(),
        world_size: options.world_size,
        steps: options.steps,
        epoch: at.epoch,
        position: at.step,
        origin: at.turns.origin,
        steps_before: at.steps_before,
        turn: at.turn,
        rank: has_bookmarks.then_some(options.rank),
        bookmarks: marks.map(|(&lane, mark)| mark.bookmark(lane)).collect(),
    };
    let mut state = object(&saved);
    let ended = if is_forgotten { &[][..] } else { &at.history.ended };
    state.insert("ended".into(), as_changes(ended, &plan.division).into());
    state.extend(settings(pipeline));
    state.insert("lengths".into(), lengths(pipeline).into());
    state.insert("rows".into(), pipeline.stored_rows().into());
    state.insert("sources".into(), sources(pipeline).into());
    state.insert("version".into(), VERSION.into());
    state.insert("checksum".into(), checksum(&state).into());
    state.into()
}

fn object(value: &impl Serialize) -> Map<String, Value> {
    match json!(value) {
        Value::Object(entries) => entries,
        _ => Map::new(),
    }
}

/// Each stage without what it has in common with the one after it, the last of which has `division`.
fn as_changes(ended: &[Ended], division: &Division) -> Vec<Value> {
    let next = |stage: usize| ended.get(stage + 1).map_or(division, |next| &next.division);
    let changes = |(stage, ended): (usize, &Ended)| {
        let next = object(next(stage));
        let mut own = object(ended);
        own.retain(|key, value| next.get(key) != Some(value));
        own.into()
    };
    ended.iter().enumerate().map(changes).collect()
}

fn from_changes(changes: Vec<Map<String, Value>>, division: &Division) -> Result<Vec<Ended>> {
    let mut ended: Vec<Ended> = Vec::new();
    for changes in changes.into_iter().rev() {
        let mut whole = object(ended.last().map_or(division, |next| &next.division));
        whole.extend(changes);
        ended.push(read(&whole.into(), "ended stage")?);
    }
    ended.reverse();
    Ok(ended)
}

/// Reads a state of this version, and refuses one that is not of this Loader's rows and options.
pub(super) fn parse(pipeline: &Pipeline, state: &Value) -> Result<Saved> {
    let places = match_sources(pipeline, state)?;
    let rows: usize = places.iter().map(|&source| pipeline.sources[source].stored_rows).sum();
    check_settings(&Map::from_iter([("rows".into(), rows.into())]), state)?;
    check_settings(&settings(pipeline), state)?;
    for key in ["epoch", "position", "world_size"] {
        read::<u64>(&state[key], key)?;
    }
    let mut saved: Saved = read(state, "position")?;
    saved.ended = from_changes(read(&state["ended"], "ended stages")?, &saved.division)?;
    if saved.division.max_tokens.is_some() == pipeline.options.max_tokens.is_some() {
        check_settings(&Map::from_iter([("lengths".into(), lengths(pipeline).into())]), state)?;
    }
    let is_sound = saved.reorder_sources(&places, pipeline.sources.len()).is_some()
        && saved.is_sound(pipeline);
    if !is_sound {
        bail!(Value, "the state is damaged: its position is impossible for these rows");
    }
    Ok(saved)
}

pub(super) fn read<T: DeserializeOwned>(value: &Value, what: &str) -> Result<T> {
    T::deserialize(value)
        .map_err(|cause| error!(Value, "the state's {what} cannot be read: {cause}"))
}

impl Saved {
    /// Moves what it has for each of its sources to that one's place among `count`, unless it lacks
    /// something. A source that has been added gets nothing.
    fn reorder_sources(&mut self, places: &[usize], count: usize) -> Option<()> {
        fn reorder<T: Clone + Default>(
            items: &mut Vec<T>,
            places: &[usize],
            count: usize,
        ) -> Option<()> {
            let old = std::mem::replace(items, vec![T::default(); count]);
            (old.len() == places.len())
                .then(|| places.iter().zip(old).for_each(|(&at, item)| items[at] = item))
        }

        let ended = self.ended.iter_mut().map(|ended| &mut ended.division);
        for division in ended.chain([&mut self.division]) {
            reorder(&mut division.buffers, places, count)?;
            for (_, weights) in division.weights.iter_mut().flatten() {
                reorder(weights, places, count)?;
            }
        }
        for Bookmark { cursor, unseen, .. } in &mut self.bookmarks {
            for cursor in unseen.iter_mut().chain([cursor]) {
                reorder(&mut cursor.sources, places, count)?;
                reorder(&mut cursor.mixer.taken, places, count)?;
            }
        }
        Some(())
    }
}
