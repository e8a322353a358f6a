//! What tells a state of this Loader's rows and options from a state of others.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::{Map, Value, json};
use stridewise_core::error::{Result, bail, error};

use super::{object, read};
use crate::loader::pipeline::Pipeline;
use crate::loader::source::{Source, SourceRows};
use crate::order::{Measure, fingerprint};

/// The options that a state must share with the Loader that loads it.
pub(in crate::loader) fn settings(pipeline: &Pipeline) -> Map<String, Value> {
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
pub(in crate::loader) fn lengths(pipeline: &Pipeline) -> Option<String> {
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

pub(super) fn sources(pipeline: &Pipeline) -> Vec<Value> {
    let tokenizers = tokenizers(pipeline);
    let describe = |source: &Source| {
        let identity = source.identity(&pipeline.schema.columns, &pipeline.files);
        let mut described = object(&json!({
            "name": source.name,
            "rows": source.stored_rows,
            "identity": identity,
        }));
        described.extend(classes(pipeline, source).map(|names| ("classes".into(), names.into())));
        if !tokenizers.is_empty() {
            described.insert("tokenizers".into(), json!(tokenizers));
        }
        described.into()
    };
    pipeline.sources.iter().map(describe).collect()
}

/// The fingerprints of the fields' tokenisers and chat templates.
#[cfg(feature = "text")]
fn tokenizers(pipeline: &Pipeline) -> BTreeSet<String> {
    let fingerprints = pipeline.schema.collator.program().tokenizers();
    fingerprints.map(|fingerprint| format!("{fingerprint:016x}")).collect()
}

#[cfg(not(feature = "text"))]
fn tokenizers(_pipeline: &Pipeline) -> BTreeSet<String> {
    BTreeSet::new()
}

/// Refuses the `saved` fingerprints of other tokenisers. Fields may have been added or taken away.
fn check_tokenizers(pipeline: &Pipeline, saved: &BTreeSet<String>) -> Result<()> {
    let ours = tokenizers(pipeline);
    if !ours.is_subset(saved) && !ours.is_superset(saved) {
        bail!(
            Value,
            "the state was saved with another tokenizer, or other arguments of tokenize or chat, so \
             its place is among other tokens: give the Loader those that it had then, or leave the \
             state out and call set_epoch. If the chat template writes the day's date, give chat a \
             template= with the date of that day in the place of strftime_now"
        );
    }
    Ok(())
}

/// A fingerprint of the classes that a table of files numbers, if the fields use their numbers.
fn classes(pipeline: &Pipeline, source: &Source) -> Option<String> {
    let SourceRows::Lazy(rows) = &source.rows else { return None };
    let names = rows.table.used_classes(&pipeline.schema.columns)?;
    // No folder's name has a slash.
    Some(fingerprint(names.join("/").bytes().map(usize::from)))
}

pub(in crate::loader) fn check_settings(
    settings: &Map<String, Value>,
    state: &Value,
) -> Result<()> {
    match settings.iter().find(|(key, ours)| state[key] != **ours) {
        Some((key, ours)) => {
            bail!(Value, "the state was saved with {key}={}, not {ours}", state[key])
        }
        None => Ok(()),
    }
}

/// For each source of `state`, its number among the pipeline's.
pub(super) fn match_sources(pipeline: &Pipeline, state: &Value) -> Result<Vec<usize>> {
    #[derive(Deserialize)]
    struct SavedSource {
        name: Option<String>,
        rows: usize,
        identity: Value,
        classes: Option<String>,
        #[serde(default)]
        tokenizers: BTreeSet<String>,
    }

    let saved: Vec<SavedSource> = read(&state["sources"], "sources")?;
    let places = find_sources(pipeline, saved.iter().map(|source| &source.name))?;
    for (saved, &number) in saved.iter().zip(&places) {
        check_rows(pipeline, number, saved.rows, &saved.identity)?;
        check_tokenizers(pipeline, &saved.tokenizers)?;
        let source = &pipeline.sources[number];
        if classes(pipeline, source).zip(saved.classes.as_ref()).is_some_and(|(a, b)| a != *b) {
            return Err(source.blame(error!(
                Value,
                "the state was saved with other classes, so its labels had other numbers: give \
                 open_files the classes= that the table had then"
            )));
        }
    }
    Ok(places)
}

/// The number among the pipeline's of each source that a state has, by their `names`.
pub(in crate::loader) fn find_sources<'a>(
    pipeline: &Pipeline,
    names: impl Iterator<Item = &'a Option<String>> + Clone,
) -> Result<Vec<usize>> {
    let find = |name: &Option<String>| {
        let number = pipeline.sources.iter().position(|source| source.name == *name);
        number.ok_or_else(|| match name {
            Some(name) => error!(
                Value,
                "the state was saved with a source {name:?}: keep it in the Mix, with a weight of 0 \
                 if it is no longer wanted"
            ),
            None => error!(Value, "the state was saved for a table on its own, not for a Mix"),
        })
    };
    let places = names.clone().map(find).collect::<Result<Vec<_>>>()?;
    // Their order decides their shares, and which comes first when two are due at once.
    if !places.is_sorted_by(|a, b| a < b) {
        let names: Vec<_> = names.flatten().collect();
        bail!(
            Value,
            "the state was saved with the sources {names:?}: keep them in that order in the Mix, with \
             any new ones before, between or after them"
        );
    }
    Ok(places)
}

/// Refuses the count of `rows` and the `identity` of another source than the pipeline's `number`.
pub(in crate::loader) fn check_rows(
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
        error!(
            Value,
            "the state was saved for another table: its files hold other rows, or it had another \
             filter or slice"
        )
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
