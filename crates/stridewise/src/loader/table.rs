//! A table in memory as a Loader's rows.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use serde_json::{Map, Value};
use stridewise_core::error::{Result, bail};
use stridewise_core::layout::wrap_index;
use stridewise_core::memory::try_vec;
use stridewise_store::file::StoredFile;
use stridewise_store::watch::Watch;
use stridewise_table::table::Table;

use super::feed::{Draws, Feed, Leg, Made, Started, Stop, Traits};
use super::measuring::Measuring;
use super::prefetch::{Job, Planner};
use super::rows_ahead::RowsAhead;
use crate::batch::{Bound, Collator, Packs, Picks};
use crate::order::{Bookmark, Chosen, Deal, LoaderOptions, Measure, Schedule, Sizes, fingerprint};

pub(super) struct TableFeed {
    table: Table,
    files: Arc<[StoredFile]>,
    collator: Collator,
    bound: Bound,
    rows_ahead: RowsAhead,
    options: LoaderOptions,
    measures: Arc<[Measure]>,
    /// For random steps: how often each entry of `indices` has come before in them.
    copies: Vec<usize>,
    settings: Map<String, Value>,
    identity: OnceLock<Value>,
}

impl TableFeed {
    pub fn new(table: &Table, collator: Collator, mut options: LoaderOptions) -> Result<Self> {
        let files: Arc<[_]> = table.files_of(&collator.columns()).into();
        let _watch = Watch::start(files.clone())?;
        let bound = collator.bind(table)?;
        for index in options.indices.iter_mut().flat_map(|rows| Arc::make_mut(rows).iter_mut()) {
            let row = wrap_index(*index, table.len()).map_err(|error| error.within("indices"))?;
            *index = row as i64;
        }
        let copies = match &options.indices {
            Some(rows) if collator.is_random() => count_copies(rows)?,
            _ => Vec::new(),
        };
        // Rows that come in order are best left to the system's own reading ahead.
        let is_scattered =
            options.shuffle || options.indices.is_some() || options.bucket_by.is_some();
        let rows_ahead = match is_scattered {
            true => RowsAhead::new(table, &collator.columns()),
            false => RowsAhead::default(),
        };
        let (table, measures, identity) = (table.clone(), Arc::default(), OnceLock::new());
        let settings = Map::new();
        let mut feed = Self {
            table,
            files,
            collator,
            bound,
            rows_ahead,
            options,
            measures,
            copies,
            settings,
            identity,
        };
        feed.measures = feed.measure(&feed.options)?;
        feed.settings = feed.describe(&feed.options, &feed.measures);
        Ok(feed)
    }

    pub fn options(&self) -> &LoaderOptions {
        &self.options
    }

    fn indices(&self) -> Option<&[i64]> {
        self.options.indices.as_deref().map(Vec::as_slice)
    }

    fn row(&self, sample: usize) -> usize {
        self.indices().map_or(sample, |rows| rows[sample] as usize)
    }

    fn measure(&self, options: &LoaderOptions) -> Result<Arc<[Measure]>> {
        let Self { table, collator, bound, .. } = self;
        let measuring = Measuring { collator, bound, table, rows: self.indices() };
        let measures = measuring.for_options(options)?;
        for measure in &measures {
            for sample in 0..measure.sizes.len() {
                measure.check_fits(sample, self.row(sample), options)?;
            }
        }
        Ok(measures.into())
    }

    /// The options and the measures of ranks of these sizes.
    fn with_sizes(&self, sizes: Sizes) -> Result<(LoaderOptions, Arc<[Measure]>)> {
        let options = self.options.with_sizes(sizes)?;
        let are_ours = sizes.max_tokens == self.options.max_tokens;
        let measures = if are_ours { self.measures.clone() } else { self.measure(&options)? };
        Ok((options, measures))
    }

    fn describe(&self, options: &LoaderOptions, measures: &[Measure]) -> Map<String, Value> {
        let indices = self.indices().map(|rows| fingerprint(rows.iter().map(|&row| row as usize)));
        // Padding and packing decide where a budget cuts, as much as the lengths do.
        let sizes = measures.iter().flat_map(|measure| {
            let pair = move |size| measure.cost_of(2, size, size).unwrap_or(0.0);
            measure.sizes.iter().flat_map(move |&size| [size, pair(size)])
        });
        let as_number = |size: f64| match size as usize {
            whole if whole as f64 == size => whole,
            _ => size.to_bits() as usize,
        };
        let is_measured = !measures.is_empty() || options.bucket_by.is_some();
        let lengths = is_measured.then(|| fingerprint(sizes.map(as_number)));
        Map::from_iter([
            ("rows".into(), self.table.len().into()),
            ("indices".into(), indices.into()),
            ("lengths".into(), lengths.into()),
        ])
    }

    fn picks(&self, chosen: Chosen, draws: Draws) -> Result<Picks> {
        let Chosen { samples, repeats, stretches, pack_ends } = chosen;
        let mut picks = Picks { rows: try_vec(samples.len())?, draws: Vec::new(), packs: None };
        picks.rows.extend(samples.iter().map(|&sample| self.row(sample) as i64));
        if self.collator.is_random() {
            let repeats = repeats.iter().flat_map(|&(count, n)| std::iter::repeat_n(n, count));
            for (&sample, repeats) in samples.iter().zip(repeats) {
                let copy = self.copies.get(sample).copied().unwrap_or(0);
                picks.draws.push(draws.of(0, self.row(sample), copy, repeats));
            }
        }
        picks.packs =
            self.options.pack_to.map(|pack_to| Packs { pack_to, ends: pack_ends, stretches });
        Ok(picks)
    }
}

fn count_copies(rows: &[i64]) -> Result<Vec<usize>> {
    let (mut counts, mut copies) = (HashMap::new(), try_vec(rows.len())?);
    for row in rows {
        let count = counts.entry(row).or_insert(0);
        copies.push(*count);
        *count += 1;
    }
    Ok(copies)
}

impl Feed for TableFeed {
    fn leg(self: Arc<Self>, epoch: u64, sizes: Sizes) -> Result<Arc<dyn Leg>> {
        let (options, measures) = self.with_sizes(sizes)?;
        let samples = self.indices().map_or(self.table.len(), <[_]>::len);
        let draws = Draws::new(&options, epoch);
        Ok(Arc::new(TableLeg {
            deal: Deal::new(options, samples, measures, epoch),
            feed: self,
            draws,
        }))
    }

    fn settings(&self, sizes: Sizes) -> Result<Map<String, Value>> {
        if sizes.max_tokens.is_some() == self.options.max_tokens.is_some() {
            return Ok(self.settings.clone());
        }
        let (options, measures) = self.with_sizes(sizes)?;
        Ok(self.describe(&options, &measures))
    }

    fn identity(&self) -> Value {
        // Not `get_or_init`, whose lock a fork could catch held.
        let identity = self.identity.get().cloned();
        identity.unwrap_or_else(|| {
            let columns = self.collator.columns();
            let identity = match Watch::start(self.files.clone()) {
                Ok(_watch) => identify(&self.table, &columns),
                // The rows that the state counts are gone, so no table is known to have them.
                Err(_) => columns.into_iter().map(|name| (name, Value::from("changed"))).collect(),
            };
            _ = self.identity.set(identity.clone());
            identity
        })
    }

    fn compare(&self, saved: &Value) -> Result<()> {
        check_same_values(&self.identity(), saved)
    }

    fn files(&self) -> Arc<[StoredFile]> {
        self.files.clone()
    }

    fn traits(&self) -> Traits {
        let options = &self.options;
        let sorts_all = options.bucket_by.is_some() && options.bucket_pool.is_none();
        let varies = options.max_tokens.is_some() && options.shuffle && !sorts_all;
        let has_steady_len = options.steps.is_some() || !varies;
        Traits { is_lazy: false, has_steady_len, needs_bookmarks: false }
    }
}

/// A fingerprint for each of `columns`, so that a state outlives a change of the fields.
pub(super) fn identify(table: &Table, columns: &[String]) -> Value {
    let mut identity = Map::new();
    for name in columns {
        identity.insert(name.clone(), table.fingerprint(std::slice::from_ref(name)).into());
        // Release 0.2 stored Python's floats as float32, and its states hold that fingerprint.
        if let Some(rounded) = table.fingerprint_as_float32(name) {
            identity.insert(format!("{name} as float32"), rounded.into());
        }
    }
    Value::Object(identity)
}

/// Compares two results of [`identify`] on the columns that both have.
pub(super) fn check_same_values(ours: &Value, saved: &Value) -> Result<()> {
    let mut columns = ours.as_object().into_iter().flatten();
    let differs = |(name, own): &(&String, &Value)| {
        let rounded = ours.get(format!("{name} as float32"));
        saved.get(name).is_some_and(|saved| saved != *own && Some(saved) != rounded)
    };
    if let Some((name, _)) = columns.find(differs) {
        bail!(
            Value,
            "the state was saved for another table of the same length: the values of column \
             {name:?}, or their order, differ, so resuming would repeat or miss rows. Give the \
             Loader the same rows in the same order, or leave the state out and call set_epoch"
        );
    }
    Ok(())
}

struct TableLeg {
    feed: Arc<TableFeed>,
    deal: Deal,
    draws: Draws,
}

impl Leg for TableLeg {
    fn len(&self, rank: usize) -> Result<Option<usize>> {
        self.deal.len(rank).map(Some)
    }

    fn start(&self, rank: usize, given: usize, _: Option<Bookmark>) -> Result<Started> {
        let mut schedule = self.deal.schedule(rank)?;
        schedule.skip(given)?;
        let len = Some(schedule.len());
        let planner = TablePlanner { feed: self.feed.clone(), schedule, draws: self.draws };
        Ok(Started { planner: Box::new(planner), len })
    }

    fn rest(&self, stops: &mut [Stop], sizes: Sizes) -> Result<Arc<dyn Leg>> {
        let finished = self.feed.options.steps.unwrap_or(usize::MAX);
        let given: Vec<_> = stops.iter().map(|stop| stop.given.unwrap_or(finished)).collect();
        let (options, measures) = self.feed.with_sizes(sizes)?;
        let deal = self.deal.rest(&given, options, measures)?;
        Ok(Arc::new(Self { feed: self.feed.clone(), deal, draws: self.draws }))
    }
}

struct TablePlanner {
    feed: Arc<TableFeed>,
    schedule: Schedule,
    draws: Draws,
}

impl Planner<Made> for TablePlanner {
    fn plan(&mut self) -> Result<Option<Job<Made>>> {
        let Some(chosen) = self.schedule.next_batch()? else { return Ok(None) };
        let (picks, feed) = (self.feed.picks(chosen, self.draws)?, self.feed.clone());
        Ok(Some(Box::new(move || {
            feed.rows_ahead.ask(&picks.rows);
            Ok(Made { batch: feed.bound.batch(&picks)?, marker: None })
        })))
    }
}
