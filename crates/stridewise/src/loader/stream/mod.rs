//! A lazy table or a mix as a Loader's rows.
//!
//! A rank's share of each source is read a window at a time (`supply`, `reading`, `shaping`), ahead of its use
//! (`feeder`). Rows are drawn from the sources' windows in turn (`mixer`) and gathered into batches
//! or packs (`batcher`, `pool`), whose rows are then handed to the fields (`gathered`).

mod batcher;
mod feeder;
mod gathered;
mod limits;
mod mixer;
mod pool;
mod reading;
mod shaping;
mod supply;

use std::sync::Arc;

use serde_json::{Map, Value, json};
use stridewise_core::error::{Result, bail, error};
use stridewise_store::file::StoredFile;

use self::batcher::Batcher;
use self::limits::Limits;
pub(super) use self::pool::Marker;
use self::supply::Supply;
use super::feed::{Feed, Leg, Started, Stop, Traits};
use super::table::check_same_values;
use crate::batch::Collator;
use crate::order::{Bookmark, Division, LoaderOptions, Sizes, SourceOrder, Uneven};
use crate::source::{Mix, MixSource};

pub(super) struct StreamFeed {
    mix: Mix,
    collator: Collator,
    options: LoaderOptions,
    limits: Limits,
    orders: Arc<[SourceOrder]>,
    supplies: Vec<Arc<Supply>>,
}

impl StreamFeed {
    pub fn new(mix: &Mix, collator: Collator, options: LoaderOptions) -> Result<Self> {
        check_options(mix, &collator, &options)?;
        let limits = Limits::new(mix, &options);
        let order = |(source, &window_rows): (&MixSource, &usize)| SourceOrder {
            part_rows: match source {
                MixSource::Table(table) => vec![table.len()],
                MixSource::Lazy(table) => table.parts().iter().map(|part| part.rows).collect(),
            },
            window_rows,
            is_mapped: source.is_mapped(),
        };
        let orders = mix.sources.iter().zip(&limits.window_rows).map(order).collect();
        let supplies = Supply::all_of(mix, &collator, &options)?;
        Ok(Self { mix: mix.clone(), collator, options, limits, orders, supplies })
    }
}

/// Whether the count of batches is known from the counts of stored rows.
fn is_counted(mix: &Mix, options: &LoaderOptions) -> bool {
    options.rows_per_batch().is_some() && !mix.sources.iter().any(MixSource::is_mapped)
}

fn check_options(mix: &Mix, collator: &Collator, options: &LoaderOptions) -> Result<()> {
    if options.indices.is_some() {
        bail!(Value, "indices needs a Table: use table.take(indices), or filter with map");
    }
    if collator.uses_windows() {
        bail!(
            Value,
            "window needs a Table, since a stream lacks a row's neighbours: use read_table"
        );
    }
    let mapped = mix.names.iter().zip(&mix.sources).find(|(_, source)| source.is_mapped());
    if let Some((name, _)) = mapped
        && (mix.weights.is_none() || options.steps.is_none())
    {
        bail!(Value, "source {name:?} is mapped, so its size is unknown: give weights and steps");
    }
    let is_even = options.steps.is_some() || is_counted(mix, options);
    if options.world_size > 1 && !is_even && options.uneven != Uneven::Allow {
        bail!(
            Value,
            "each rank's count of batches depends on its data (max_tokens, pack_to or map), and \
             ranks with more would wait for ever: give steps, or uneven=\"allow\""
        );
    }
    Ok(())
}

impl Feed for StreamFeed {
    fn leg(self: Arc<Self>, epoch: u64, sizes: Sizes) -> Result<Arc<dyn Leg>> {
        let (options, weights) = (self.options.with_sizes(sizes)?, self.mix.weights.as_deref());
        let division = Division::new(options, self.orders.clone(), weights, epoch)?;
        Ok(Arc::new(StreamLeg { feed: self, division }))
    }

    fn settings(&self, _: Sizes) -> Result<Map<String, Value>> {
        let Mix { names, sources, weights, .. } = &self.mix;
        let describe = |(number, source): (usize, &MixSource)| {
            json!({
                "name": names.get(number),
                "rows": source.stored_rows(),
                "lazy": matches!(source, MixSource::Lazy(_)),
                "mapped": source.is_mapped(),
                // As text, which no JSON library rounds.
                "weight": weights.as_ref().map(|weights| weights[number].to_string()),
            })
        };
        Ok(Map::from_iter([
            ("rows".into(), sources.iter().map(MixSource::stored_rows).sum::<usize>().into()),
            ("sources".into(), sources.iter().enumerate().map(describe).collect()),
            ("shuffle_buffer".into(), self.limits.shuffle_buffer.into()),
            ("pool".into(), self.limits.pool_rows.into()),
        ]))
    }

    fn identity(&self) -> Value {
        self.supplies.iter().map(|supply| supply.identity.clone()).collect()
    }

    fn compare(&self, saved: &Value) -> Result<()> {
        for (number, supply) in self.supplies.iter().enumerate() {
            if supply.identity.is_object() {
                check_same_values(&supply.identity, &saved[number])
                    .map_err(|error| supply.blame(error))?;
            } else if supply.identity != saved[number] {
                let message = "the state was saved for another table: its files hold other rows";
                return Err(supply.blame(error!(Value, "{message}")));
            }
        }
        Ok(())
    }

    fn files(&self) -> Arc<[StoredFile]> {
        let columns = self.collator.columns();
        self.mix.sources.iter().flat_map(|source| source.local_files(&columns)).collect()
    }

    fn traits(&self) -> Traits {
        let is_lazy = self.mix.sources.iter().any(|source| matches!(source, MixSource::Lazy(_)));
        let is_counted = is_counted(&self.mix, &self.options);
        let has_steady_len = is_counted || self.options.steps.is_some();
        Traits { is_lazy, has_steady_len, needs_bookmarks: is_lazy && !is_counted }
    }
}

struct StreamLeg {
    feed: Arc<StreamFeed>,
    division: Division,
}

impl Leg for StreamLeg {
    fn len(&self, rank: usize) -> Result<Option<usize>> {
        let batches = self.division.batches();
        Ok(batches.map(|batches| self.division.options.given_batches(rank, batches)))
    }

    fn start(&self, rank: usize, given: usize, bookmark: Option<Bookmark>) -> Result<Started> {
        let len = self.len(rank)?;
        let (feed, division) = (self.feed.clone(), &self.division);
        let own = |rank| division.batches().map(|all| division.options.own_batches(rank, all));
        // To keep up with the others, a rank gives its last batch again. One that has no batch
        // gives another's.
        let repeats_last = len > own(rank);
        let lender = match division.batches() {
            Some(all) if repeats_last && rank >= all => rank % all,
            _ => rank,
        };
        let given = if lender == rank { given } else { 1 };
        let batcher = match own(lender) {
            Some(own) if repeats_last && given >= own => {
                Batcher::new(feed, division, lender, own - 1, None)?.skipping(1)
            }
            _ => Batcher::new(feed, division, rank, given, bookmark)?,
        };
        Ok(Started { planner: Box::new(batcher.repeating_last(repeats_last).reading_ahead()), len })
    }

    fn rest(&self, stops: &mut [Stop], sizes: Sizes) -> Result<Arc<dyn Leg>> {
        let (mut feed, division) = (self.feed.clone(), &self.division);
        // Batches that a budget cut can be gathered again only from rows that are measured for it.
        if division.options.max_tokens.is_some()
            && feed.options.max_tokens.is_none()
            && stops.iter().any(|stop| stop.bookmark.is_none())
        {
            let (collator, options) = (feed.collator.clone(), division.options.clone());
            feed = Arc::new(StreamFeed::new(&feed.mix, collator, options)?);
        }
        let takes_reading =
            division.rows_per_batch().is_none() || division.options.bucket_by.is_some();
        let mut bookmarks = Vec::new();
        for (rank, stop) in stops.iter_mut().enumerate() {
            let bookmark = match (&stop.bookmark, stop.given) {
                (None, Some(given)) => {
                    Some(Batcher::new(feed.clone(), division, rank, given, None)?.into_bookmark()?)
                }
                (known, _) => known.clone(),
            };
            if takes_reading {
                stop.bookmark.clone_from(&bookmark);
            }
            bookmarks.push(bookmark);
        }
        let division = division.rest(&bookmarks, feed.options.with_sizes(sizes)?)?;
        Ok(Arc::new(Self { feed: self.feed.clone(), division }))
    }
}
