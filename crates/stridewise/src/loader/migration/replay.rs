//! Finds the bookmark of a rank whose state has none, from the count of batches that it gave.
//!
//! Where batches have a fixed count of rows, at most the open pool must be read. Otherwise every
//! batch is gathered again, from the rows' lengths alone.

use std::collections::BTreeMap;
use std::sync::Arc;

use stridewise_core::error::{Result, error};
use stridewise_core::interrupt::checkpoint;

use super::bookmark::{OldBookmark, OldPosition, Seen};
use super::damaged;
use super::epoch::Draws;
use super::forming::{Units, form_pool};
use super::pattern::Pattern;
use super::runs::Reader;
use super::shares::{Share, Shares};
use super::windows::Window;
use crate::loader::buffer::Buffer;
use crate::loader::state::MAX_COUNT;
use crate::order::{Fill, Measure};

/// Where `rank` was after `given` batches.
pub(super) fn bookmark_after(
    shares: &Shares,
    rank: usize,
    given: usize,
    reader: &Reader<'_>,
) -> Result<OldBookmark> {
    let limit = shares.limit(rank).unwrap_or(MAX_COUNT);
    let rules = &shares.rules;
    if let Some(size) = shares.rows_per_batch() {
        let drawn = given.saturating_mul(size).min(limit);
        let in_pool = shares.pool_rows().filter(|_| drawn < limit).map_or(0, |pool| drawn % pool);
        return Replay::new(shares, rank, drawn - in_pool, reader)?.pools(in_pool / size);
    }
    let mut replay = Replay::new(shares, rank, 0, reader)?;
    let units = given.saturating_mul(rules.units_per_batch());
    match (shares.pool_rows(), rules.pack_to) {
        (Some(_), _) => return replay.pools(units),
        (None, Some(pack_to)) if given > 0 => replay.elements(units.saturating_mul(pack_to))?,
        (None, _) => replay.batches_in_order(given)?,
    }
    Ok(replay.bookmark())
}

/// Draws one rank's rows.
struct Replay<'a> {
    shares: &'a Shares,
    rank: usize,
    pattern: Pattern,
    sources: Vec<Source<'a>>,
    drawn: usize,
    limit: usize,
    reader: &'a Reader<'a>,
}

struct Source<'a> {
    share: Share<'a>,
    /// The next row, and the windows of its sweep.
    place: OldPosition,
    windows: Option<Vec<Window>>,
    buffer: Option<Arc<Buffer>>,
}

/// A row that has been read.
struct Row {
    source: usize,
    place: OldPosition,
    buffer: Arc<Buffer>,
}

impl Row {
    /// Its measures, and its place in them.
    fn sizes(&self) -> (&[Measure], usize) {
        (&self.buffer.held.sizes.measures, self.buffer.samples[self.place.index])
    }
}

impl<'a> Replay<'a> {
    fn new(shares: &'a Shares, rank: usize, drawn: usize, reader: &'a Reader<'a>) -> Result<Self> {
        let (pattern, own) = shares.of_rank(rank);
        let source = |share: Share<'a>| {
            let place = share.place_after(pattern.count(share.number, drawn))?;
            Ok(Source { share, place, windows: None, buffer: None })
        };
        let sources = own.into_iter().map(source).collect::<Result<_>>()?;
        let limit = shares.limit(rank).unwrap_or(usize::MAX);
        Ok(Self { shares, rank, pattern, sources, drawn, limit, reader })
    }

    fn bookmark(&self) -> OldBookmark {
        let places = self.sources.iter().map(|source| source.place).collect();
        OldBookmark { drawn: self.drawn, places, seen: Vec::new() }
    }

    /// The next row, without moving on.
    fn peek(&mut self) -> Result<Option<Row>> {
        if self.drawn >= self.limit {
            return Ok(None);
        }
        let row = self.sources[self.pattern.source(self.drawn)].peek(self.reader)?;
        let rules = &self.shares.rules;
        let is_measured = rules.has_buckets || rules.pack_to.is_some();
        // Lengths that only making a row can tell were refused.
        match row {
            Some(row) if is_measured && row.sizes().0.is_empty() => {
                Err(error!(Value, "the rows' lengths are not those that the state was saved with"))
            }
            row => Ok(row),
        }
    }

    fn advance(&mut self, row: &Row) {
        self.sources[row.source].place =
            OldPosition { index: row.place.index + 1, cut: 0, ..row.place };
        self.drawn += 1;
    }

    fn batches_in_order(&mut self, batches: usize) -> Result<()> {
        let rules = self.shares.rules;
        for _ in 0..batches {
            checkpoint()?;
            let mut fill = Fill::default();
            for _ in 0..rules.batch_size.unwrap_or(usize::MAX) {
                let Some(row) = self.peek()? else { return Ok(()) };
                let (measures, place) = row.sizes();
                if let Some(budget) = rules.max_tokens
                    && !fill.admits(measures, place, budget as f64)?
                {
                    break;
                }
                self.advance(&row);
            }
        }
        Ok(())
    }

    /// Fills wrapped packs that have `room` for so many elements. An empty row still fits a full pack.
    fn elements(&mut self, mut room: usize) -> Result<()> {
        // The sweep that each source was in at the last row that had any.
        let mut sweeps = vec![0; self.sources.len()];
        while let Some(row) = self.peek()? {
            let (measures, place) = row.sizes();
            let left = (measures[0].sizes[place] as usize).saturating_sub(row.place.cut);
            if left > room {
                self.sources[row.source].place.cut += room;
                break;
            }
            room -= left;
            self.advance(&row);
            let is_barren = |(number, source): (usize, &Source<'_>)| {
                source.place.sweep > sweeps[number] + 1 || !self.pattern.draws_from(number)
            };
            if left > 0 || self.drawn == 1 {
                sweeps.iter_mut().zip(&self.sources).for_each(|(at, s)| *at = s.place.sweep);
            } else if self.sources.iter().enumerate().all(is_barren) {
                return Err(damaged("position"));
            }
        }
        Ok(())
    }

    /// The bookmark after so many `units` of pools.
    fn pools(&mut self, mut units: usize) -> Result<OldBookmark> {
        while units > 0 {
            checkpoint()?;
            let (start, rows) = self.draw_pool()?;
            if rows.is_empty() {
                break;
            }
            let pool = self.form(&rows, start.drawn)?;
            if units < pool.spans.len() {
                let places = pool.spans[..units].iter().cloned().flatten();
                let seen = seen(places.map(|place| &rows[pool.entries.rows[place]]));
                return Ok(OldBookmark { seen, ..start });
            }
            units -= pool.spans.len();
        }
        Ok(self.bookmark())
    }

    /// Where the next pool begins, and its rows.
    fn draw_pool(&mut self) -> Result<(OldBookmark, Vec<Row>)> {
        let shares = self.shares;
        let may_end_early = shares.rows_per_batch().is_none();
        let whole = shares.rules.rows_per_batch().unwrap_or(1);
        let mut start = self.bookmark();
        let mut rows = Vec::new();
        while Some(rows.len()) != shares.pool_rows()
            && let Some(row) = self.peek()?
        {
            let is_later_sweep = row.place.sweep > start.places[row.source].sweep;
            if may_end_early && is_later_sweep && rows.len().is_multiple_of(whole) {
                if !rows.is_empty() {
                    break;
                }
                start = self.bookmark();
            }
            self.advance(&row);
            rows.push(row);
        }
        if shares.rules.drop_last {
            rows.truncate(rows.len() - rows.len() % whole);
        }
        Ok((start, rows))
    }

    /// The units of a pool that began after `drawn` rows.
    fn form(&self, rows: &[Row], drawn: usize) -> Result<Units> {
        let rules = &self.shares.rules;
        let mut sweeps = vec![None; self.sources.len()];
        let lap = |lap: &mut usize, row: &Row| {
            let earlier = sweeps[row.source].replace(row.place.sweep);
            *lap += usize::from(earlier.is_some_and(|sweep| sweep != row.place.sweep));
            Some(*lap)
        };
        let laps: Vec<_> = rows.iter().scan(0, lap).collect();
        let random = rules.random(Draws::Pool, &[rules.stage, self.rank as u64, drawn as u64]);
        form_pool(&laps, |row| rows[row].sizes(), rules, random)
    }
}

fn seen<'r>(rows: impl Iterator<Item = &'r Row>) -> Vec<Seen> {
    let mut windows: BTreeMap<_, (OldPosition, Vec<usize>)> = BTreeMap::new();
    for &Row { source, place, .. } in rows {
        let window = windows.entry((source, place.sweep, place.window));
        window.or_insert((place, Vec::new())).1.push(place.index);
    }
    let of_window = |((source, ..), (place, mut indices)): ((_, u64, usize), (_, Vec<usize>))| {
        indices.sort_unstable();
        Seen::new(source, place, &indices)
    };
    windows.into_iter().map(of_window).collect()
}

impl Source<'_> {
    fn peek(&mut self, reader: &Reader<'_>) -> Result<Option<Row>> {
        let first_sweep = self.place.sweep;
        loop {
            let OldPosition { sweep, window, index, .. } = self.place;
            if let Some(buffer) = self.buffer.clone().filter(|rows| index < rows.samples.len()) {
                return Ok(Some(Row { source: self.share.number, place: self.place, buffer }));
            }
            checkpoint()?;
            if self.windows.is_none() {
                self.windows = Some(self.share.windows(sweep)?);
            }
            match self.windows.as_ref().and_then(|windows| windows.get(window)) {
                Some(due) if self.place.len.is_none() => {
                    self.buffer = reader.read(&self.share, due)?;
                    self.place.len = Some(self.buffer.as_ref().map_or(0, |b| b.samples.len()));
                    self.place.cut = due.open.as_ref().filter(|_| index == 0).map_or(0, |o| o.cut);
                }
                Some(_) => {
                    self.buffer = None;
                    self.place =
                        OldPosition { sweep, window: window + 1, ..OldPosition::default() };
                }
                None if !self.share.repeats() => return Ok(None),
                // A whole sweep had no row, so the rank could not have gone on.
                None if sweep > first_sweep => return Err(damaged("position")),
                None => {
                    self.windows = None;
                    self.place = OldPosition { sweep: sweep + 1, ..OldPosition::default() };
                }
            }
        }
    }
}
