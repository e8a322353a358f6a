//! What all ranks' old states have in common: one epoch, and how far each set of ranks came in it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use stridewise_core::error::{Result, bail};

use super::bookmark::OldBookmark;
use super::damaged;
use crate::loader::pipeline::Pipeline;
use crate::loader::state::{MAX_COUNT, find_sources};
use crate::order::{Division, LoaderOptions, Random, Uneven, hash};

/// The engine's states hold it as their root. Under `steps`, each pass was an epoch.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Epoch {
    pub number: u64,
    pub uneven: Uneven,
    pub steps: Option<usize>,
    /// Unless it was the default.
    pub shuffle_buffer: Option<usize>,
    /// The rows that a stream sorted or packed together, if it did either.
    pub pool: Option<usize>,
    /// Empty for a table on its own.
    pub sources: Vec<OldSource>,
    /// One for each set of ranks. The last saved the states.
    pub stages: Vec<OldStage>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct OldSource {
    pub name: Option<String>,
    /// As text, which no JSON library rounds.
    pub weight: Option<String>,
    /// The stored rows in one of its windows. A share in memory is one window.
    pub window_rows: Option<usize>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct OldStage {
    pub world_size: usize,
    pub batch_size: Option<usize>,
    pub max_tokens: Option<usize>,
    /// One for each rank, or one for all.
    #[serde(default)]
    pub stops: Vec<OldStop>,
}

/// How far one rank came in a stage.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct OldStop {
    /// The batches that it gave, or none if it finished its pass.
    pub given: Option<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bookmark: Option<OldBookmark>,
}

impl OldStage {
    pub fn stop(&self, rank: usize) -> &OldStop {
        &self.stops[rank % self.stops.len()]
    }

    /// The steps that it took: those of the rank that came furthest.
    pub fn steps(&self) -> usize {
        self.stops.iter().filter_map(|stop| stop.given).max().unwrap_or(0)
    }
}

impl Epoch {
    pub fn last(&self) -> &OldStage {
        &self.stages[self.stages.len() - 1]
    }

    pub fn has_begun(&self) -> bool {
        self.stages.len() > 1 || self.last().stops.iter().any(|stop| stop.given != Some(0))
    }

    /// Whether it ends with its rows, and not after a count of steps.
    pub fn ends(&self) -> bool {
        self.steps.is_none()
    }

    /// The epoch that the engine's lanes count their batches in.
    pub fn of_lanes(&self) -> u64 {
        if self.ends() { self.number } else { 0 }
    }

    /// Under `steps`, those of the passes before it.
    pub fn earlier_steps(&self) -> usize {
        self.steps.map_or(0, |steps| steps.saturating_mul(self.number as usize))
    }

    pub fn steps_before(&self, stage: usize) -> usize {
        self.stages[..stage].iter().map(OldStage::steps).fold(0, usize::saturating_add)
    }

    /// The number that each of its sources has in `pipeline`.
    pub fn places(&self, pipeline: &Pipeline) -> Result<Vec<usize>> {
        find_sources(pipeline, self.sources.iter().map(|source| &source.name))
    }

    /// Whether only its own state said where a rank of the last stage was, short of a replay.
    pub fn had_bookmarks(&self, pipeline: &Pipeline) -> bool {
        let is_known = |name: &_| self.sources.iter().any(|source| source.name == *name);
        let sources = || pipeline.sources.iter().filter(|source| is_known(&source.name));
        let by_rows = self.last().max_tokens.is_none() && pipeline.options.pack_to.is_none();
        let is_counted = by_rows && sources().all(|source| source.is_counted());
        !is_counted && sources().any(|source| source.in_memory().is_none())
    }

    /// The sources' weights, unless they are just their sizes.
    pub fn weights(&self, pipeline: &Pipeline) -> Result<Option<Vec<f64>>> {
        let Some(weights) = parse_weights(self.sources.iter().map(|source| &source.weight))? else {
            return Ok(None);
        };
        let places = self.places(pipeline)?;
        let sources = || places.iter().map(|&place| &pipeline.sources[place]);
        let rows: usize = sources().map(|source| source.stored_rows).sum();
        let are_sizes = sources().zip(&weights).all(|(source, weight)| {
            source.is_counted() && (weight * rows as f64 - source.stored_rows as f64).abs() < 1e-3
        });
        Ok((!are_sizes).then_some(weights))
    }

    /// `division`, with the batches of `stage`.
    pub fn with_sizes(&self, stage: usize, division: Division) -> Division {
        let OldStage { batch_size, max_tokens, .. } = self.stages[stage];
        let max_tokens = max_tokens.map(|tokens| tokens as f64);
        Division { batch_size, max_tokens, is_endless: !self.ends(), ..division }
    }

    /// The engine's nearest to the last stage, with a lane for each of its ranks.
    pub fn division(&self, pipeline: &Pipeline) -> Result<Division> {
        let ours = pipeline.division(Some(self.last().world_size));
        let mut division = self.with_sizes(self.stages.len() - 1, ours);
        division.uneven = self.uneven;
        division.shuffle_buffer = self.shuffle_buffer.or(division.shuffle_buffer);
        division.by_length = false;
        let places = self.places(pipeline)?;
        let old_number = |source: usize| places.iter().position(|&place| place == source);
        division.weights = self.weights(pipeline)?.map(|weights| {
            let weight = |source| old_number(source).map_or(0.0, |number| weights[number]);
            vec![(0, (0..pipeline.sources.len()).map(weight).collect())]
        });
        for (source, buffer) in division.buffers.iter_mut().enumerate() {
            buffer.take_if(|_| !pipeline.is_table && old_number(source).is_none());
        }
        Ok(division)
    }

    /// The pipeline that measures rows as `stage` needed them measured.
    pub fn measuring(&self, pipeline: &Arc<Pipeline>, stage: usize) -> Result<Arc<Pipeline>> {
        let division = Division { by_length: false, ..pipeline.division(Some(1)) };
        pipeline.measuring_for(&self.with_sizes(stage, division))
    }

    pub fn rules(&self, options: &LoaderOptions, stage: usize) -> Rules {
        let OldStage { world_size, batch_size, max_tokens, .. } = self.stages[stage];
        Rules {
            epoch: self.number,
            stage: stage as u64,
            steps_before: self.steps_before(stage),
            world_size,
            batch_size,
            max_tokens,
            uneven: self.uneven,
            steps: self.steps,
            shuffle: options.shuffle,
            seed: options.seed,
            drop_last: options.drop_last,
            has_buckets: options.bucket_by.is_some(),
            bucket_pool: options.bucket_pool,
            pack_to: options.pack_to,
            is_wrapped: options.is_wrapped(),
        }
    }

    /// Refuses numbers that no release wrote for these rows and options. The other modules rely on it.
    pub fn check(&self, pipeline: &Pipeline) -> Result<()> {
        let options = &pipeline.options;
        let is_sound_stage = |stage: &OldStage| {
            let sized = LoaderOptions {
                batch_size: stage.batch_size,
                max_tokens: stage.max_tokens.map(|tokens| tokens as f64),
                ..options.clone()
            };
            sized.rank(0, stage.world_size).check().is_ok()
                && [1, stage.world_size].contains(&stage.stops.len())
                && !has_huge_number(&json!(stage.stops))
        };
        if self.stages.is_empty() || !self.stages.iter().all(is_sound_stage) {
            return Err(damaged("list of stages"));
        }
        let position = self.steps_before(self.stages.len());
        if let Some(steps) = self.steps.filter(|&steps| position > steps) {
            bail!(Value, "the state's position {position} is past the pass's {steps} steps");
        }
        let most_steps = MAX_COUNT / self.last().world_size;
        if self.steps == Some(0) || self.earlier_steps().saturating_add(position) > most_steps {
            return Err(damaged("position"));
        }
        let has_pools = !pipeline.is_table && options.sorts();
        let mut counts = self.sources.iter().map(|source| source.window_rows);
        let is_sound = self.uneven != Uneven::Spread
            && self.pool.is_some() == has_pools
            && ![self.pool, self.shuffle_buffer].contains(&Some(0))
            && counts.all(|rows| rows != Some(0))
            && self.places(pipeline)?.is_empty() == pipeline.is_table;
        if is_sound { Ok(()) } else { Err(damaged("list of settings")) }
    }
}

/// The weights that these texts are, if there are any.
pub(super) fn parse_weights<'a>(
    texts: impl Iterator<Item = &'a Option<String>> + Clone,
) -> Result<Option<Vec<f64>>> {
    if texts.clone().all(Option::is_none) {
        return Ok(None);
    }
    let parse = |text: &Option<String>| {
        text.as_ref()?.parse().ok().filter(|weight| (0.0..=1.0).contains(weight))
    };
    let weights: Option<Vec<f64>> = texts.map(parse).collect();
    let is_whole = |weights: &Vec<f64>| (weights.iter().sum::<f64>() - 1.0).abs() < 1e-6;
    weights.filter(is_whole).map(Some).ok_or_else(|| damaged("list of weights"))
}

pub(super) fn has_huge_number(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(has_huge_number),
        Value::Object(entries) => entries.values().any(has_huge_number),
        _ => value.as_u64().is_some_and(|count| count > MAX_COUNT as u64),
    }
}

/// The options that one stage's order went by.
#[derive(Clone, Copy)]
pub(super) struct Rules {
    pub epoch: u64,
    /// How many stages came before it, and their steps.
    pub stage: u64,
    steps_before: usize,
    pub world_size: usize,
    pub batch_size: Option<usize>,
    pub max_tokens: Option<usize>,
    pub uneven: Uneven,
    pub steps: Option<usize>,
    pub shuffle: bool,
    pub seed: u64,
    pub drop_last: bool,
    pub has_buckets: bool,
    pub bucket_pool: Option<usize>,
    pub pack_to: Option<usize>,
    pub is_wrapped: bool,
}

/// What a sequence of draws was for.
#[derive(Clone, Copy)]
pub(super) enum Draws {
    /// The rows that were left when the ranks changed.
    Rest = 1,
    /// A rank's own share, gone through again.
    LaterSweep = 2,
    /// The parts of a lazy table, or the rows of a source in memory.
    Parts = 3,
    /// The rows of one window.
    Window = 4,
    /// The batches or packs of one pool.
    Pool = 5,
    /// Where a mix's pattern begins.
    Pattern = 6,
}

impl Rules {
    /// The draws for one `purpose` at these coordinates, if it shuffled.
    pub fn random(&self, purpose: Draws, coordinates: &[u64]) -> Option<Random> {
        let of_purpose = |Random(state)| hash(state, &[purpose as u64]);
        self.of_epoch().map(|random| Random(hash(of_purpose(random), coordinates)))
    }

    /// The draws that shuffled a whole table, if any did.
    pub fn of_epoch(&self) -> Option<Random> {
        self.shuffle.then(|| Random::new(self.seed, self.epoch))
    }

    /// The rows in a whole batch, unless their lengths decide that.
    pub fn rows_per_batch(&self) -> Option<usize> {
        self.batch_size.filter(|_| self.max_tokens.is_none() && self.pack_to.is_none())
    }

    /// The units in a whole batch: its packs, or else just itself.
    pub fn units_per_batch(&self) -> usize {
        self.pack_to.and(self.batch_size).unwrap_or(1)
    }

    /// A pool of at least `rows` that ends where a batch does.
    pub fn whole_batches(&self, rows: usize) -> usize {
        rows.checked_next_multiple_of(self.rows_per_batch().unwrap_or(1)).unwrap_or(usize::MAX)
    }

    /// How many batches `items` rows or packs make, `size` at a time.
    pub fn batches_of(&self, items: usize, size: usize) -> usize {
        if self.drop_last { items / size } else { items.div_ceil(size) }
    }

    /// How many of all ranks' `batches` `rank` gives, without any that it repeats.
    pub fn own_batches(&self, rank: usize, batches: usize) -> usize {
        match self.uneven {
            Uneven::Drop if self.steps.is_none() => batches / self.world_size,
            _ => batches.saturating_sub(rank).div_ceil(self.world_size),
        }
    }

    /// Refuses a `stage` that took more steps than all its ranks' `batches` allow.
    pub fn check_steps(&self, stage: &OldStage, batches: usize) -> Result<()> {
        let len = self.steps_before + self.own_batches(0, batches);
        let position = self.steps_before + stage.steps();
        if self.steps.is_none() && position > len + usize::from(self.uneven == Uneven::Allow) {
            bail!(Value, "the state's position {position} is past the epoch's {len} batches");
        }
        Ok(())
    }
}
