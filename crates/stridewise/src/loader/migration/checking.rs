//! Reads old states, and refuses those that are damaged, or of other rows or options.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Map, Value};
use stridewise_core::error::{Result, bail, error};

use super::bookmark::OldBookmark;
use super::damaged;
use super::epoch::{Epoch, OldSource, OldStage, OldStop, has_huge_number, parse_weights};
use crate::loader::pipeline::Pipeline;
use crate::loader::source::{Source, SourceRows};
use crate::loader::state::{check_rows, check_settings, find_sources, lengths, read, settings};
use crate::source::LazyTable;

const DEFAULT_BUFFER_BYTES: f64 = (512 << 20) as f64;
/// Rows that needed no shuffling were read in windows of about this size, or of at least so many rows.
const SMALL_WINDOW_BYTES: f64 = (16 << 20) as f64;
const SMALL_WINDOW_ROWS: usize = 16;
const MOST_WINDOW_FILES: usize = 1024;

/// One rank's state, read and checked.
pub(super) struct OldState {
    /// As it would be if every rank had come as far as this one.
    pub epoch: Epoch,
    pub position: usize,
    pub rank: Option<usize>,
    pub bookmark: Option<OldBookmark>,
}

/// A stream's source as a state describes it.
#[derive(Deserialize)]
struct Described {
    name: Option<String>,
    rows: usize,
    weight: Option<String>,
}

/// One state, or if `is_list`, that of each rank in turn.
pub(super) fn parse(
    pipeline: &Arc<Pipeline>,
    states: &[Value],
    is_list: bool,
) -> Result<Vec<OldState>> {
    let mut parsed: Vec<OldState> = Vec::new();
    for (number, state) in states.iter().enumerate() {
        // To check the rows takes a pass over them, and all ranks have the same.
        let keys = ["rows", "sources", "table", "lengths", "max_tokens", "shuffle_buffer"];
        let is_like_first = number > 0 && keys.iter().all(|&key| state[key] == states[0][key]);
        let checked = parsed.first().filter(|_| is_like_first).map(|first| &first.epoch);
        parsed.push(parse_one(pipeline, state, checked)?);
    }
    let ranks = parsed[0].epoch.last().world_size;
    if is_list && parsed.len() != ranks {
        bail!(Value, "the list has {} states, but was saved by {ranks} ranks", parsed.len());
    }
    // States that name their rank may come in any order.
    parsed.sort_by_key(|state| state.rank);
    for (rank, state) in parsed.iter().enumerate().filter(|_| is_list) {
        if state.rank.is_some_and(|named| named != rank) {
            bail!(Value, "the list must hold each rank's state once, and lacks rank {rank}'s");
        }
    }
    Ok(parsed)
}

/// `checked` is the epoch of a state whose rows were described in the same words.
fn parse_one(pipeline: &Arc<Pipeline>, state: &Value, checked: Option<&Epoch>) -> Result<OldState> {
    let (sources, shuffle_buffer) = match checked {
        Some(epoch) => (epoch.sources.clone(), epoch.shuffle_buffer),
        None => read_sources(pipeline, state)?,
    };
    check_settings(&settings(pipeline), state)?;
    if state["version"] == 2 && !state["stages"].is_array() {
        bail!(Value, "a state of version 2 must have stages");
    }
    let stages: Option<_> = read(&state["stages"], "stages")?;
    let mut epoch = Epoch {
        number: read(&state["epoch"], "epoch")?,
        uneven: read(&state["uneven"], "uneven")?,
        steps: read(&state["steps"], "steps")?,
        shuffle_buffer,
        pool: read(&state["pool"], "pool")?,
        sources,
        stages: stages.unwrap_or_default(),
    };
    let position: usize = read(&state["position"], "position")?;
    let ended = epoch.stages.len();
    let Some(given) = position.checked_sub(epoch.steps_before(ended)) else {
        bail!(Value, "the state's position {position} is before the end of its stages");
    };
    let stops = vec![OldStop { given: Some(given), bookmark: None }];
    epoch.stages.push(OldStage { stops, ..read(state, "world_size, batch_size or max_tokens")? });
    epoch.check(pipeline)?;
    if pipeline.is_table && checked.is_none() {
        let lengths = lengths(&*epoch.measuring(pipeline, ended)?);
        check_settings(&Map::from_iter([("lengths".into(), lengths.into())]), state)?;
    }
    let rank: Option<usize> = read(&state["rank"], "rank")?;
    let is_past_ranks = rank.is_some_and(|rank| rank >= epoch.last().world_size);
    if is_past_ranks || has_huge_number(&state["bookmark"]) {
        return Err(damaged("bookmark"));
    }
    let bookmark: Option<_> = read(&state["bookmark"], "bookmark")?;
    Ok(OldState { epoch, position, rank, bookmark: rank.and(bookmark) })
}

/// The earliest epoch that any of `states` is in, with the place of each rank.
pub(super) fn common_epoch(pipeline: &Pipeline, states: &[OldState]) -> Result<Epoch> {
    let earliest = (0..states.len()).min_by_key(|&rank| states[rank].epoch.number).unwrap_or(0);
    let mut epoch = states[earliest].epoch.clone();
    let last = epoch.stages.len() - 1;
    // A finished rank is at the start of the next epoch, and its state no longer has a bookmark.
    let whole_pass = epoch.steps.map(|steps| steps - epoch.steps_before(last));
    let finished = whole_pass.filter(|_| !epoch.had_bookmarks(pipeline));
    let mut stops = Vec::new();
    for (rank, state) in states.iter().enumerate() {
        epoch.stages[last].stops.clone_from(&state.epoch.last().stops);
        if state.epoch == epoch {
            stops.push(state.epoch.last().stop(rank).clone());
        } else if (state.epoch.number, state.position) == (epoch.number.wrapping_add(1), 0) {
            stops.push(OldStop { given: finished, bookmark: None });
        } else {
            bail!(Value, "the states of ranks {earliest} and {rank} are not of one moment");
        }
    }
    if stops.iter().all(|stop| *stop == stops[0]) {
        stops.truncate(1);
    }
    epoch.stages[last].stops = stops;
    epoch.check(pipeline).map(|()| epoch)
}

/// A stream's sources, and its `shuffle_buffer` unless that was the default. A table has neither.
fn read_sources(pipeline: &Pipeline, state: &Value) -> Result<(Vec<OldSource>, Option<usize>)> {
    let Some(described) = read::<Option<Vec<Described>>>(&state["sources"], "sources")? else {
        let place = find_sources(pipeline, [&None].into_iter())?[0];
        // The first release's states had no identity.
        let unknown = Value::Object(Map::new());
        let identity = if state["table"].is_null() { &unknown } else { &state["table"] };
        check_source(pipeline, place, read(&state["rows"], "rows")?, identity)?;
        return Ok((Vec::new(), None));
    };
    let mut sources = Vec::new();
    let places = find_sources(pipeline, described.iter().map(|source| &source.name))?;
    for (number, place) in places.into_iter().enumerate() {
        check_source(pipeline, place, described[number].rows, &state["table"][number])?;
        sources.push(&pipeline.sources[place]);
    }
    let rows: usize = sources.iter().map(|source| source.stored_rows).sum();
    check_settings(&Map::from_iter([("rows".into(), rows.into())]), state)?;

    let by_size = |source: &&Source| source.stored_rows as f64 / rows.max(1) as f64;
    let weights = parse_weights(described.iter().map(|source| &source.weight))?;
    let weights = weights.unwrap_or_else(|| sources.iter().map(by_size).collect());
    let tables: Vec<_> = sources.iter().map(|source| lazy_table(source)).collect();
    let weighted = || tables.iter().zip(&weights);
    let mean_bytes: f64 =
        weighted().map(|(table, weight)| table.map_or(0.0, row_bytes) * weight).sum();
    let default = ((DEFAULT_BUFFER_BYTES / mean_bytes.max(1.0)) as usize).max(1);
    let buffer: Option<usize> = read(&state["shuffle_buffer"], "shuffle_buffer")?;
    if buffer.is_some() != tables.iter().any(Option::is_some) {
        return Err(damaged("shuffle_buffer"));
    }
    let old_source = |((table, weight), source): ((&Option<&LazyTable>, &f64), Described)| {
        let window_rows = table.zip(buffer).map(|(table, buffer)| {
            let its_part = ((buffer as f64 * weight).round() as usize).max(1);
            window_rows(table, its_part, pipeline.options.shuffle)
        });
        OldSource { name: source.name, weight: source.weight, window_rows }
    };
    let sources = weighted().zip(described).map(old_source).collect();
    Ok((sources, buffer.filter(|&rows| rows != default)))
}

fn lazy_table(source: &Source) -> Option<&LazyTable> {
    match &source.rows {
        SourceRows::Lazy(rows) => Some(&rows.table),
        SourceRows::Memory(_) => None,
    }
}

/// The mean uncompressed row, of all columns.
fn row_bytes(table: &LazyTable) -> f64 {
    let bytes: f64 = table.parts().iter().map(|part| part.bytes as f64).sum();
    bytes / table.parts().iter().map(|part| part.rows).sum::<usize>().max(1) as f64
}

fn window_rows(table: &LazyTable, buffer: usize, shuffle: bool) -> usize {
    let are_files = table.parts().iter().all(|part| part.rows <= 1);
    if shuffle && (table.is_mapped() || !are_files) {
        return buffer;
    }
    let small = (SMALL_WINDOW_BYTES / row_bytes(table).max(1.0)) as usize;
    let most = if are_files { MOST_WINDOW_FILES } else { usize::MAX };
    small.clamp(SMALL_WINDOW_ROWS, most).min(buffer)
}

/// Refuses the count of `rows` and the `identity` of another source than the pipeline's `place`.
fn check_source(pipeline: &Pipeline, place: usize, rows: usize, identity: &Value) -> Result<()> {
    let source = &pipeline.sources[place];
    let mut identity = identity.clone();
    // Python's floats were stored as float32, and the state holds the fingerprint of those.
    if let (Some(rows), Some(columns)) = (source.in_memory(), identity.as_object_mut()) {
        let ours = source.identity(&pipeline.schema.columns, &pipeline.files);
        columns.retain(|name, saved| {
            let may_be_rounded = ours.get(name).is_some_and(|own| own != saved && own != "changed");
            !may_be_rounded
                || rows.held.table.fingerprint_as_float32(name).is_none_or(|f| *saved != f)
        });
    }
    check_rows(pipeline, place, rows, &identity)?;
    let Some(table) = lazy_table(source) else { return Ok(()) };
    let Some(classes) = table.used_classes(&pipeline.schema.columns) else { return Ok(()) };
    match table.listed_classes().filter(|listed| !classes.starts_with(listed)) {
        Some(listed) => Err(source.blame(error!(
            Value,
            "the state was saved when only folders with files were classes, in sorted order, so \
             its labels had other numbers: give open_files classes={listed:?}"
        ))),
        None => Ok(()),
    }
}
