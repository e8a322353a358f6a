//! All that a Loader is made with: its sources, fields and options, checked against each other.

use std::sync::Arc;

use stridewise_core::error::{Result, bail};
use stridewise_core::layout::wrap_index;
use stridewise_store::file::StoredFile;
use stridewise_store::watch::Watch;
use stridewise_table::column::parts::{position, running_ends};

use super::held::RowId;
use super::meter::Meter;
use super::schema::Schema;
use super::source::Source;
use crate::batch::Collator;
use crate::order::LoaderOptions;
use crate::order::{
    BadRows, Division, Extent, Kind, Plan, Purpose, Random, Sources, Stage, Uneven, Weights, hash,
};
use crate::source::{Mix, MixSource};

pub(super) struct Pipeline {
    pub options: LoaderOptions,
    pub schema: Schema,
    pub sources: Vec<Source>,
    pub extents: Arc<[Extent]>,
    /// The local files that the rows may be views of.
    pub files: Arc<[StoredFile]>,
    /// Whether it is a lone table in memory.
    pub is_table: bool,
    pub meter: Meter,
    weights: Option<Weights>,
    /// The arguments, from which the pipeline of an earlier stage can be made.
    mix: Mix,
    collator: Collator,
}

impl Pipeline {
    pub fn new(mix: Mix, collator: Collator, mut options: LoaderOptions) -> Result<Self> {
        options.check()?;
        match options.pack_to {
            Some(_) => collator.check_document_boundaries()?,
            None => collator.check_without_packs()?,
        }
        let mix = mix.settled()?;
        let schema = Schema::new(&mix, &collator, &options)?;
        let files = mix.sources.iter().flat_map(|source| source.local_files(&schema.columns));
        let files: Arc<[_]> = files.collect();
        let _watch = Watch::start(files.clone())?;
        let mut sources = Vec::new();
        let mut extents = Vec::new();
        for (number, selection) in selections(&mix, &mut options)?.into_iter().enumerate() {
            let (source, extent) = Source::new(&mix, number, selection, &schema)?;
            sources.push(source);
            extents.push(extent);
        }
        let is_table = mix.names.is_empty() && matches!(mix.sources[0], MixSource::Table(_));
        let weights = weights(&mix, &extents)?;
        let extents = extents.into();
        let meter = Meter::new(sources.len());
        let pipeline = Self {
            options,
            schema,
            sources,
            extents,
            files,
            is_table,
            meter,
            weights,
            mix,
            collator,
        };
        pipeline.check_counts().map(|()| pipeline)
    }

    /// Refuses a Loader whose ranks could not know where an epoch ends.
    fn check_counts(&self) -> Result<()> {
        let options = &self.options;
        let uncounted = self.sources.iter().find_map(|s| Some((s, s.why_uncounted?)));
        if let Some((source, cause)) = uncounted
            && (self.sources.len() > 1 || self.weights.is_some())
            && (self.weights.is_none() || options.steps.is_none())
        {
            let name = source.name.as_deref().unwrap_or_default();
            bail!(
                Value,
                "the size of source {name:?} is unknown, since rows are not counted {cause}: give \
                 weights and steps"
            );
        }
        if options.steps.is_some() {
            return Ok(());
        }
        if options.rows_per_batch().is_none() && self.sources.iter().any(Source::has_random_sizes) {
            bail!(
                Value,
                "the count of batches depends on what a random step makes, so no epoch has a known \
                 length: give steps"
            );
        }
        let plan = self.plan(self.division(options.lanes), Stage::default());
        let has_len = plan.batch_rows.is_some() || plan.division.pool.is_none();
        if options.world_size > 1 && !has_len && options.uneven != Uneven::Allow {
            bail!(
                Value,
                "each rank's count of batches depends on its data (max_tokens, pack_to, group_by, \
                 filter or map, files that count no rows, a window that drops rows, or bad_rows with \
                 bucket_by), and ranks with more would wait for ever: give steps, or uneven=\"allow\""
            );
        }
        Ok(())
    }

    /// The division that the options ask for, but into these `lanes`.
    pub fn division(&self, lanes: Option<usize>) -> Division {
        let sources = Sources {
            extents: &self.extents,
            weights: self.weights.as_ref(),
            by_length: self.mix.by.is_some(),
            is_table: self.is_table,
            are_computed: self.computes_rows(),
        };
        Division::new(&LoaderOptions { lanes, ..self.options.clone() }, &sources)
    }

    pub fn plan(&self, division: Division, stage: Stage) -> Arc<Plan> {
        let drops_rows = self.computes_rows() && self.options.bad_rows != BadRows::Raise;
        let extents = self.extents.clone();
        Arc::new(Plan::new(&self.options, division, stage, extents, self.is_table, drops_rows))
    }

    /// Whether lanes must make rows in order to measure them.
    fn computes_rows(&self) -> bool {
        self.sources.iter().any(|source| source.computes_rows)
    }

    /// Of all sources, before `indices`, `filter` or `map`.
    pub fn stored_rows(&self) -> usize {
        self.sources.iter().map(|source| source.stored_rows).sum()
    }

    /// Whether drawing a row may have to wait for a file.
    pub fn is_lazy(&self) -> bool {
        self.sources.iter().any(|source| source.in_memory().is_none())
    }

    pub fn has_steady_len(&self) -> bool {
        let options = &self.options;
        let plan = self.plan(self.division(options.lanes), Stage::default());
        // Lengths that are all sorted together make the same batches in any order of the rows.
        let sorts_all = match options.pack_to {
            Some(_) => options.bucket_pool.is_none(),
            None if options.max_tokens.is_none() => true,
            None => options.bucket_by.is_some() && options.bucket_pool.is_none(),
        };
        let is_steady_table = plan.division.pool.is_none() && (sorts_all || !options.shuffle);
        options.steps.is_some() || plan.batch_rows.is_some() || is_steady_table
    }

    /// The pipeline that measures rows as `division` needs them measured.
    pub fn measuring_for(self: &Arc<Self>, division: &Division) -> Result<Arc<Self>> {
        let by = self.mix.by.is_some();
        if division.by_length && !by {
            bail!(
                Value,
                "the state's mix went by lengths, and only each rank's own state says where that \
                 left it: load the list of all ranks' states, or give the Mix the same by"
            );
        }
        if division.max_tokens.is_some() == self.options.max_tokens.is_some() {
            return Ok(self.clone());
        }
        let Division { batch_size, max_tokens, .. } = *division;
        let options =
            LoaderOptions { batch_size, max_tokens, uneven: Uneven::Allow, ..self.options.clone() };
        Self::new(self.mix.clone(), self.collator.clone(), options).map(Arc::new)
    }

    /// The number that a row's random steps draw from, in one `sweep` of its source. `repeats` counts
    /// how often its batch has been given before, to even out the ranks.
    pub fn draw(&self, source: usize, sweep: u64, id: RowId, repeats: u64) -> u64 {
        let start = Random::at(self.options.seed, sweep, Purpose::Steps, &[]).next();
        hash(start, &[source as u64, id.row as u64, id.made.unwrap_or(id.copy) as u64, repeats])
    }
}

/// The rows of each source that `indices` name, counting through the sources in their order. It also
/// makes the negative ones among `indices` positive.
fn selections(mix: &Mix, options: &mut LoaderOptions) -> Result<Vec<Option<Arc<Vec<i64>>>>> {
    let Some(indices) = &mut options.indices else { return Ok(vec![None; mix.sources.len()]) };
    if let Some(cause) = mix.sources.iter().find_map(MixSource::why_uncounted) {
        bail!(
            Value,
            "indices needs numbered rows, and there are none {cause}: choose the rows with filter \
             or slice, or collect() the table first"
        );
    }
    let ends = running_ends(mix.sources.iter().map(MixSource::stored_rows));
    for index in Arc::make_mut(indices) {
        let row = wrap_index(*index, ends[ends.len() - 1]);
        *index = row.map_err(|error| error.within("indices"))? as i64;
    }
    if mix.sources.len() == 1 {
        return Ok(vec![Some(indices.clone())]);
    }
    let mut selections = vec![Vec::new(); mix.sources.len()];
    for &index in indices.iter() {
        let (source, row) = position(&ends, index as usize);
        selections[source].push(row as i64);
    }
    Ok(selections.into_iter().map(|rows| Some(Arc::new(rows))).collect())
}

/// A mix's weights, unless they are just the sizes of its sources. Drawing by sizes gives each row
/// exactly once in an epoch, where weights could be a row off.
fn weights(mix: &Mix, extents: &[Extent]) -> Result<Option<Weights>> {
    let Some(entries) = &mix.weights else {
        if mix.by.is_some() {
            bail!(Value, "a Mix's by says what its weights are shares of, so it needs weights");
        }
        return Ok(None);
    };
    let rows: usize = extents.iter().map(Extent::units).sum();
    let is_size = |(weight, extent): (&f64, &Extent)| {
        (weight * rows as f64 - extent.units() as f64).abs() < 1e-3
    };
    let are_sizes = entries.len() == 1
        && mix.by.is_none()
        && extents.iter().all(|extent| extent.kind != Kind::Uncounted)
        && entries[0].1.iter().zip(extents).all(is_size);
    Ok((!are_sizes).then(|| entries.clone()))
}
