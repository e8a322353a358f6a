//! Gathers a rank's rows into batches.
//!
//! Whatever is half gathered is kept in the [`Batcher`], so an interrupted call loses nothing.

use std::sync::Arc;

use stridewise_core::error::{Result, bail};
use stridewise_core::interrupt::checkpoint;

use super::StreamFeed;
use super::feeder::Drawn;
use super::gathered::Gathered;
use super::mixer::Mixer;
use super::pool::{Marker, Pool};
use crate::loader::feed::{Draws, Made};
use crate::loader::prefetch::{Job, Planner};
use crate::order::{Bookmark, Division, Fill, LoaderOptions, Purpose, Random, Seen};

/// After this many empty rows on end, wrapped packing looks whether any row has elements.
const EMPTY_ROWS_BETWEEN_LOOKS: usize = 64;

pub(super) struct Batcher {
    feed: Arc<StreamFeed>,
    division: Division,
    rank: usize,
    mixer: Mixer,
    /// Batches to pass over before the first is given.
    skip: usize,
    /// Whether the last batch is given once more when the rows end, and that batch.
    repeats_last: bool,
    last: Option<Arc<Gathered>>,

    batch: Gathered,
    fill: Fill,
    /// Under wrapped packing, the elements in the open pack.
    packed: usize,
    /// Under wrapped packing, how many empty rows have come on end, and from which sweep on.
    empty_rows: (usize, u64),

    pool: Option<Pool>,
    /// The rows of the next pool so far, and where they began.
    filling: Option<(Vec<Drawn>, Bookmark)>,
    /// The units of that pool that were given before a state was saved, and their rows if known.
    resumed: Option<(usize, Option<Vec<Seen>>)>,
}

impl Batcher {
    /// Goes on after `given` batches. Without a bookmark, those whose rows depend on the data are
    /// gathered again.
    pub fn new(
        feed: Arc<StreamFeed>,
        division: &Division,
        rank: usize,
        given: usize,
        bookmark: Option<Bookmark>,
    ) -> Result<Self> {
        let allotment = division.allot(rank);
        let (mut skip, mut resumed) = (0, None);
        let mixer = match (division.rows_per_batch(), bookmark) {
            (Some(size), _) => {
                let mut drawn = given.saturating_mul(size);
                if let Some(pool) = pool_rows(&feed, division)
                    && allotment.limit.is_none_or(|limit| drawn < limit)
                    && !drawn.is_multiple_of(pool)
                {
                    resumed = Some((drawn % pool / size, None));
                    drawn -= drawn % pool;
                }
                Mixer::new(&feed, allotment, drawn, None)?
            }
            (None, Some(Bookmark { drawn, places, units, seen })) => {
                resumed = (units > 0).then_some((units, Some(seen)));
                Mixer::new(&feed, allotment, drawn, Some(&places))?
            }
            (None, None) => {
                skip = given;
                Mixer::new(&feed, allotment, 0, None)?
            }
        };
        Ok(Self {
            feed,
            division: division.clone(),
            rank,
            mixer,
            skip,
            repeats_last: false,
            last: None,
            batch: Gathered::default(),
            fill: Fill::default(),
            packed: 0,
            empty_rows: (0, 0),
            pool: None,
            filling: None,
            resumed,
        })
    }

    pub fn skipping(mut self, batches: usize) -> Self {
        self.skip += batches;
        self
    }

    pub fn repeating_last(mut self, repeats_last: bool) -> Self {
        self.repeats_last = repeats_last;
        self
    }

    /// Reads on other threads, unless the user wants none.
    pub fn reading_ahead(mut self) -> Self {
        if self.feed.options.prefetch > 0 {
            self.mixer.read_ahead();
        }
        self
    }

    /// Where the next batch begins. This reads only what it takes to know that.
    pub fn into_bookmark(mut self) -> Result<Bookmark> {
        self.catch_up()?;
        if self.resumed.is_some() {
            self.form_pool()?;
        }
        Ok(self.marker().bookmark())
    }

    fn marker(&self) -> Marker {
        self.pool.as_ref().map_or_else(|| self.mixer.bookmark().into(), Pool::marker)
    }

    fn catch_up(&mut self) -> Result<()> {
        while self.skip > 0 {
            checkpoint()?;
            self.skip = if self.gather()?.is_some() { self.skip - 1 } else { 0 };
        }
        Ok(())
    }

    fn gather(&mut self) -> Result<Option<Arc<Gathered>>> {
        let pack_to = self.division.options.pack_to;
        match (self.feed.limits.pool_rows, pack_to) {
            (Some(_), _) => self.gather_from_pools()?,
            (None, Some(pack_to)) => self.gather_wrapped(pack_to)?,
            (None, None) => self.gather_in_order()?,
        }
        let (options, batch) = (&self.division.options, std::mem::take(&mut self.batch));
        self.fill.clear();
        let is_short = match pack_to {
            Some(_) => batch.pack_ends.len() < options.units_per_batch(),
            None => options.rows_per_batch().is_some_and(|size| batch.rows.len() < size),
        };
        if batch.rows.is_empty() || (is_short && options.drop_last) {
            return Ok(None);
        }
        let batch = Arc::new(batch);
        self.last = self.repeats_last.then(|| batch.clone());
        Ok(Some(batch))
    }

    /// The next row, which is refused if no batch could hold it.
    fn peek(&mut self) -> Result<Option<Drawn>> {
        let Some(drawn) = self.mixer.peek()? else { return Ok(None) };
        for measure in drawn.measures() {
            let fits = measure.check_fits(drawn.row, drawn.row, &self.division.options);
            fits.map_err(|error| drawn.window.blame(error, drawn.row))?;
        }
        Ok(Some(drawn))
    }

    fn gather_in_order(&mut self) -> Result<()> {
        let LoaderOptions { batch_size, max_tokens, .. } = self.division.options;
        while Some(self.batch.rows.len()) != batch_size
            && let Some(drawn) = self.peek()?
        {
            if let Some(budget) = max_tokens
                && !self.fill.admits(drawn.measures(), drawn.row, budget)?
            {
                break;
            }
            self.batch.rows.push(drawn);
            self.mixer.advance();
        }
        Ok(())
    }

    /// As `order::packing::wrapped` does for a table.
    fn gather_wrapped(&mut self, pack_to: usize) -> Result<()> {
        let packs = self.division.options.units_per_batch();
        while let Some(drawn) = self.peek()? {
            let length = drawn.measures()[0].sizes[drawn.row] as usize;
            let start = drawn.place.cut.min(length);
            self.check_for_elements(start == length)?;
            if self.packed == pack_to && start < length {
                self.close_pack();
                if self.batch.pack_ends.len() == packs {
                    return Ok(());
                }
            }
            let end = start + (length - start).min(pack_to - self.packed);
            self.packed += end - start;
            self.batch.rows.push(drawn);
            self.batch.stretches.push(start..end);
            if end == length { self.mixer.advance() } else { self.mixer.cut_at(end) }
        }
        self.close_pack();
        Ok(())
    }

    fn close_pack(&mut self) {
        if self.batch.pack_ends.last().copied().unwrap_or(0) < self.batch.rows.len() {
            self.batch.pack_ends.push(self.batch.rows.len());
        }
        self.packed = 0;
    }

    /// Under `steps`, a share of only empty rows would never fill a pack.
    fn check_for_elements(&mut self, is_empty: bool) -> Result<()> {
        let (count, since) = &mut self.empty_rows;
        *count = if is_empty { *count + 1 } else { 0 };
        if *count == EMPTY_ROWS_BETWEEN_LOOKS {
            *since = self.mixer.earliest_sweep();
        } else if is_empty
            && count.is_multiple_of(EMPTY_ROWS_BETWEEN_LOOKS)
            && self.mixer.earliest_sweep() > *since + 1
        {
            bail!(Value, "every row of rank {} is empty, so there is nothing to pack", self.rank);
        }
        Ok(())
    }

    fn gather_from_pools(&mut self) -> Result<()> {
        let is_packing = self.division.options.pack_to.is_some();
        let packs = self.division.options.units_per_batch();
        while if is_packing {
            self.batch.pack_ends.len() < packs
        } else {
            self.batch.rows.is_empty()
        } {
            if self.pool.is_none() && !self.form_pool()? {
                break;
            }
            if let Some(pool) = &mut self.pool {
                pool.give(&mut self.batch);
            }
            self.pool.take_if(|pool| pool.is_used_up());
        }
        Ok(())
    }

    /// Draws and forms the next pool, and says whether there were rows for one.
    fn form_pool(&mut self) -> Result<bool> {
        let size = pool_rows(&self.feed, &self.division).unwrap_or(1);
        let (mut rows, mut start) =
            self.filling.take().unwrap_or_else(|| (Vec::new(), self.mixer.bookmark()));
        let pool = self.draw_and_form(&mut rows, &mut start, size);
        let Some(mut pool) = pool.inspect_err(|_| self.filling = Some((rows, start)))? else {
            return Ok(false);
        };
        if let Some((units, seen)) = self.resumed.take() {
            pool.skip(units);
            if pool.is_used_up() || seen.is_some_and(|seen| seen != pool.marker().bookmark().seen) {
                bail!(Value, "the rows' lengths are not those that the state was saved with");
            }
        }
        self.pool = Some(pool);
        Ok(true)
    }

    fn draw_and_form(
        &mut self,
        rows: &mut Vec<Drawn>,
        start: &mut Bookmark,
        size: usize,
    ) -> Result<Option<Pool>> {
        // Otherwise a pool would go through a small share many times before its first batch.
        let may_end_early = self.division.rows_per_batch().is_none();
        let whole = self.division.options.rows_per_batch().unwrap_or(1);
        while rows.len() < size
            && let Some(drawn) = self.peek()?
        {
            let is_later_sweep = drawn.place.sweep > start.places[drawn.source()].sweep;
            if may_end_early && is_later_sweep && rows.len().is_multiple_of(whole) {
                if !rows.is_empty() {
                    break;
                }
                *start = self.mixer.bookmark();
            }
            rows.push(drawn);
            self.mixer.advance();
        }
        let Division { options, epoch, changes, .. } = &self.division;
        // Only the last pool can end within a batch.
        if options.drop_last {
            rows.truncate(rows.len() - rows.len() % whole);
        }
        let coordinates = [*changes, self.rank as u64, start.drawn as u64];
        let random = Random::at(options.seed, *epoch, Purpose::Pool, &coordinates);
        (!rows.is_empty()).then(|| Pool::form(rows, start, options, random)).transpose()
    }
}

/// The most rows in a pool. Where the count of batches is known, every pool but the last has just
/// so many, and a rank's place follows from its count.
fn pool_rows(feed: &StreamFeed, division: &Division) -> Option<usize> {
    let most = division.rows_per_batch().map_or(usize::MAX, |_| division.rows_per_rank().max(1));
    feed.limits.pool_rows.map(|rows| division.options.whole_batches(rows.min(most)))
}

impl Planner<Made> for Batcher {
    fn plan(&mut self) -> Result<Option<Job<Made>>> {
        self.catch_up()?;
        let (batch, repeats) = match (self.gather()?, &mut self.last) {
            (Some(batch), _) => (batch, 0),
            (None, last) => match last.take() {
                Some(last) => (last, 1),
                None => return Ok(None),
            },
        };
        let (feed, marker) = (self.feed.clone(), self.marker());
        let draws = Draws::new(&self.division.options, self.division.epoch);
        Ok(Some(Box::new(move || {
            Ok(Made { batch: batch.batch(&feed, draws, repeats)?, marker: Some(marker.clone()) })
        })))
    }
}
