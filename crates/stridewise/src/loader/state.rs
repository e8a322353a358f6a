//! A position as JSON, and back. Every later release must read what this one writes.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use stridewise_core::error::{Result, bail, error};

use super::history::{Ended, Root};
use super::pipeline::Pipeline;
use super::position::Position;
use crate::order::{Bookmark, Division, Kind, MAX_LANES, Measure, Stage, fingerprint};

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
    let has_bookmarks = pipeline.is_lazy() && (!plan.can_jump() || options.sorts());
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

/// The options that a state must share with the Loader that loads it.
pub(super) fn settings(pipeline: &Pipeline) -> Map<String, Value> {
    let options = &pipeline.options;
    let indices =
        options.indices.as_ref().map(|rows| fingerprint(rows.iter().map(|&row| row as usize)));
    object(&json!({
        "shuffle": options.shuffle,
        "seed": options.seed,
        "indices": indices,
        "drop_last": options.drop_last,
        "bucket_by": options.bucket_by,
        "bucket_pool": options.bucket_pool,
        "group_by": options.group_by.as_ref().map(|key| key.as_column().unwrap_or("an expression")),
        "pack_to": options.pack_to,
        "packing": options.pack_to.map(|_| options.packing.name()),
    }))
}

/// A fingerprint of a table's sizes, which may change with the fields though the rows do not.
pub(super) fn lengths(pipeline: &Pipeline) -> Option<String> {
    let held = &pipeline.sources[0].in_memory().filter(|_| pipeline.is_table)?.held;
    // Padding and packing decide where a budget cuts, as much as the lengths do.
    let sizes = held.sizes.measures.iter().flat_map(|measure: &Measure| {
        let pair = move |size| measure.cost_of(2, size, size).unwrap_or(0.0);
        measure.sizes.iter().flat_map(move |&size| [size, pair(size)])
    });
    let as_number = |size: f64| match size as usize {
        whole if whole as f64 == size => whole,
        _ => size.to_bits() as usize,
    };
    let groups = held.sizes.groups.iter().map(|&group| group as usize);
    let is_measured = !held.sizes.measures.is_empty() || pipeline.options.sorts();
    is_measured.then(|| fingerprint(sizes.map(as_number).chain(groups)))
}

fn sources(pipeline: &Pipeline) -> Vec<Value> {
    let describe = |source: &super::source::Source| {
        let identity = source.identity(&pipeline.schema.columns, &pipeline.files);
        json!({ "name": source.name, "rows": source.stored_rows, "identity": identity })
    };
    pipeline.sources.iter().map(describe).collect()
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

pub(super) fn check_settings(settings: &Map<String, Value>, state: &Value) -> Result<()> {
    match settings.iter().find(|(key, ours)| state[key] != **ours) {
        Some((key, ours)) => {
            bail!(Value, "the state was saved with {key}={}, not {ours}", state[key])
        }
        None => Ok(()),
    }
}

/// For each source of `state`, its number among the pipeline's.
fn match_sources(pipeline: &Pipeline, state: &Value) -> Result<Vec<usize>> {
    #[derive(Deserialize)]
    struct SavedSource {
        name: Option<String>,
        rows: usize,
        identity: Value,
    }

    let saved: Vec<SavedSource> = read(&state["sources"], "sources")?;
    let find = |SavedSource { name, rows, identity }: &SavedSource| {
        let Some(number) = pipeline.sources.iter().position(|source| source.name == *name) else {
            match name {
                Some(name) => bail!(
                    Value,
                    "the state was saved with a source {name:?}: keep it in the Mix, with a weight \
                     of 0 if it is no longer wanted"
                ),
                None => bail!(Value, "the state was saved for a table on its own, not for a Mix"),
            }
        };
        check_rows(pipeline, number, *rows, identity).map(|()| number)
    };
    saved.iter().map(find).collect()
}

/// Refuses the count of `rows` and the `identity` of another source than the pipeline's `number`.
pub(super) fn check_rows(
    pipeline: &Pipeline,
    number: usize,
    rows: usize,
    identity: &Value,
) -> Result<()> {
    let source = &pipeline.sources[number];
    let ours = source.identity(&pipeline.schema.columns, &pipeline.files);
    let mut columns = ours.as_object().into_iter().flatten();
    let differs = |(name, ours): &(&String, &Value)| identity.get(name).is_some_and(|s| s != *ours);
    let error = if rows != source.stored_rows {
        error!(Value, "the state was saved with rows={rows}, not {}", source.stored_rows)
    } else if ours.is_object() != identity.is_object() {
        error!(Value, "the state was saved for another table: one is lazy, and the other in memory")
    } else if !ours.is_object() && ours != *identity {
        error!(Value, "the state was saved for another table: its files hold other rows")
    } else if let Some((name, _)) = columns.find(differs) {
        error!(
            Value,
            "the state was saved for another table of the same length: the values of column \
             {name:?}, or their order, differ, so resuming would repeat or miss rows. Give the \
             Loader the same rows in the same order, or leave the state out and call set_epoch"
        )
    } else {
        return Ok(());
    };
    Err(source.blame(error))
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

    /// Whether its numbers are such as a Loader could have written. The engine relies on that.
    fn is_sound(&self, pipeline: &Pipeline) -> bool {
        let are_counts = |counts: &[usize]| counts.iter().all(|&count| count <= MAX_COUNT);
        let ranks_are_sound = |world_size| (1..=MAX_LANES).contains(&world_size);
        let stage_is_sound = |stage: &Stage| {
            let units = pipeline.extents.iter().map(|extent| extent.units()).sum::<usize>();
            are_counts(&[stage.number as usize])
                && stage.rows.is_none_or(|rows| rows <= MAX_COUNT.max(units))
        };
        let lanes_after = |stage: usize| {
            self.ended.get(stage + 1).map_or(self.division.lanes, |next| next.division.lanes)
        };
        let ended_is_sound = |(stage, ended): (usize, &Ended)| {
            let stop = &ended.stop;
            is_sound_division(&ended.division, pipeline)
                && stage_is_sound(&ended.stage)
                && (ended.redivides || ended.division.lanes == lanes_after(stage))
                && ranks_are_sound(stop.turns.world_size)
                && [1, stop.turns.world_size].contains(&stop.given.len())
                && (!ended.division.is_endless || stop.given.iter().all(Option::is_some))
                && are_counts(&[stop.turns.origin])
                && stop
                    .given
                    .iter()
                    .flatten()
                    .all(|&turns| turns <= MAX_COUNT / stop.turns.world_size)
        };
        let entries = self.division.weights.as_ref().map_or(1, Vec::len);
        let bookmark_is_sound = |bookmark: &Bookmark| {
            let cursor_is_sound = |cursor: &crate::order::Cursor| {
                let mut sources = cursor.sources.iter().zip(&*pipeline.extents);
                let mut amounts = cursor.mixer.taken.iter().chain([&cursor.mixer.total]);
                sources.all(|(source, extent)| source.runs.iter().all(|run| run.fits(extent)))
                    && cursor.mixer.entry < entries
                    && amounts.all(|amount| amount.abs() <= MAX_COUNT as f64)
                    && are_counts(&[cursor.drawn])
            };
            bookmark.lane < self.division.lanes
                && are_counts(&[bookmark.batches, bookmark.units])
                && bookmark.unseen.iter().chain([&bookmark.cursor]).all(cursor_is_sound)
        };
        is_sound_division(&self.division, pipeline)
            && stage_is_sound(&self.stage)
            && ranks_are_sound(self.world_size)
            && self.steps.is_some() == self.division.is_endless
            && self.steps.is_none_or(|steps| steps > 0)
            && are_counts(&[self.position, self.origin, self.steps_before])
            && self.turn <= MAX_COUNT / self.world_size
            && self.ended.iter().enumerate().all(ended_is_sound)
            && self.bookmarks.iter().all(bookmark_is_sound)
    }
}

fn is_sound_division(division: &Division, pipeline: &Pipeline) -> bool {
    let Division { batch_size, max_tokens, .. } = *division;
    let options = crate::LoaderOptions { batch_size, max_tokens, ..pipeline.options.clone() };
    let is_count = |count: usize| (1..=MAX_COUNT).contains(&count);
    let buffer_is_sound =
        |(size, extent): (&Option<crate::order::BufferSize>, &crate::order::Extent)| {
            size.is_none_or(|size| {
                size.rows.iter().chain(&size.bytes).all(|&count| count > 0)
                    && size.strands <= MAX_LANES
                    && (extent.kind != Kind::Memory || size == Default::default())
            })
        };
    let entry_is_sound = |(_, weights): &(u64, Vec<f64>)| {
        weights.iter().all(|weight| (0.0..=1.0).contains(weight))
            && weights.iter().sum::<f64>() > 0.5
    };
    options.check().is_ok()
        && (1..=MAX_LANES).contains(&division.lanes)
        && (division.lanes == 1 || !pipeline.is_table)
        && division.pool.map_or(pipeline.is_table, |rows| rows > 0)
        && is_count(division.like_batches)
        && (division.like_batches == 1 || options.bucket_by.is_some())
        && division.buffers.iter().zip(&*pipeline.extents).all(buffer_is_sound)
        && division
            .weights
            .as_ref()
            .is_none_or(|entries| !entries.is_empty() && entries.iter().all(entry_is_sound))
}
