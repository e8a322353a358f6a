//! Refuses a state that has been damaged.
//!
//! A wrong number may be a possible one, which would repeat rows or take years to replay to. So a state
//! has a checksum. One that has none, as after an edit, is still kept from numbers that the engine
//! could not work with.

use serde_json::{Map, Value};
use stridewise_core::error::{Result, bail};

use super::{MAX_COUNT, Saved};
use crate::loader::history::Ended;
use crate::loader::pipeline::Pipeline;
use crate::order::{
    Bookmark, BufferSize, Cursor, Division, Extent, Kind, LoaderOptions, MAX_LANES, Stage, hash,
};

/// The keys that say which rows come next. The others are compared with the Loader's own.
const SUMMED: [&str; 22] = [
    "lanes",
    "batch_size",
    "max_tokens",
    "uneven",
    "is_endless",
    "shuffle_buffer",
    "buffers",
    "pool",
    "like_batches",
    "weights",
    "by_length",
    "stage",
    "root",
    "ended",
    "world_size",
    "steps",
    "epoch",
    "origin",
    "steps_before",
    "turn",
    "rank",
    "bookmarks",
];

/// It depends on neither the order of keys nor the spelling of numbers, which a checkpoint may change.
pub(super) fn checksum(state: &Map<String, Value>) -> String {
    let of_key = |key: &str| state.get(key).map_or(0, digest);
    format!("{:016x}", hash(0, &SUMMED.map(of_key)))
}

fn digest(value: &Value) -> u64 {
    let of_text = |text: &str| text.bytes().fold(1, |sum, byte| hash(sum, &[byte.into()]));
    match value {
        Value::Null => 0,
        Value::Bool(is_true) => hash(2, &[u64::from(*is_true)]),
        Value::Number(number) => hash(3, &[number.as_f64().unwrap_or(0.0).to_bits()]),
        Value::String(text) => of_text(text),
        Value::Array(items) => items.iter().fold(4, |sum, item| hash(sum, &[digest(item)])),
        Value::Object(entries) => {
            let of_entry = |(key, entry): (&String, _)| hash(of_text(key), &[digest(entry)]);
            entries.iter().map(of_entry).fold(5, u64::wrapping_add)
        }
    }
}

pub(in crate::loader) fn check_checksum(state: &Value) -> Result<()> {
    if let Some(entries) = state.as_object()
        && entries.get("checksum").is_some_and(|saved| *saved != checksum(entries))
    {
        bail!(
            Value,
            "the state is damaged: it has changed since it was saved, as its checksum shows"
        );
    }
    Ok(())
}

impl Saved {
    /// Whether its numbers are such as a Loader could have written. The engine relies on that.
    pub(in crate::loader) fn is_sound(&self, pipeline: &Pipeline) -> bool {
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
            let cursor_is_sound = |cursor: &Cursor| {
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
    let options = LoaderOptions { batch_size, max_tokens, ..pipeline.options.clone() };
    let is_count = |count: usize| (1..=MAX_COUNT).contains(&count);
    let buffer_is_sound = |(size, extent): (&Option<BufferSize>, &Extent)| {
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
