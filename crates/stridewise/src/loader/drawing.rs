//! Draws a lane's rows from its sources, a pool at a time.

use std::ops::Range;
use std::sync::Arc;

use stridewise_core::error::{Result, bail};
use stridewise_core::interrupt::checkpoint;

use super::chunk::{BadStreak, Chunk};
use super::lane::Context;
use super::lane_source::{LaneSource, LaneSourceMark, Next};
use crate::order::{Cursor, Due, Fill, Mixer, Schedule, Selected};

/// Rows between two looks at whether the host wants to stop.
const CHECKPOINT_ROWS: usize = 4096;

/// When a pool has enough rows.
#[derive(Clone, Copy)]
pub(super) enum Goal {
    /// Just so many.
    Rows(usize),
    /// So many, or fewer if the lane has then gone through all its rows.
    RowsOfOneLap(usize),
    /// So many, or as few whole batches of this size as hold the rest of a lap.
    Batches { rows: usize, size: usize },
    /// As many as one batch can hold within this budget.
    Budget(f64),
    /// Whole wrapped packs of this length: so many, or as few as hold so many rows of one lap.
    Packs { length: usize, packs: usize, rows: usize },
}

/// Neighbouring items of one chunk, or a fragment of one item.
pub(super) struct Span {
    pub chunk: Arc<Chunk>,
    pub items: Range<usize>,
    pub fragment: Option<Range<usize>>,
}

/// The rows of a pool. Whatever is half drawn is kept here, so an interrupted call loses nothing.
#[derive(Default)]
pub(super) struct Draft {
    pub spans: Vec<Span>,
    pub rows: usize,
    /// The rows at which the lane began to go through all its rows again.
    pub laps: Vec<usize>,
    /// Whether it ends with a lap, or with the epoch.
    pub is_at_an_end: bool,
    /// What its rows count for in the mix.
    pub amount: f64,
    /// A warning for each row that was left out.
    pub bad_rows: Vec<String>,
    /// The rows that the lane had drawn before it.
    pub drawn_before: usize,
    /// How often its goal has been doubled, since no group filled a batch.
    pub doublings: u32,
    is_complete: bool,
    /// The sweep that each source was in when the lap began.
    sweeps: Vec<u64>,
    fill: Fill,
    /// The elements that its wrapped packs have, and that they are to have.
    elements: usize,
    room: Option<usize>,
}

impl Draft {
    /// Lets a draft that has met its goal be drawn into again, for a larger one.
    pub fn reopen(&mut self) {
        self.is_complete = false;
        self.doublings += 1;
    }
}

pub(super) struct Drawer {
    context: Arc<Context>,
    lane: usize,
    lane_sources: Vec<LaneSource>,
    mixer: Mixer,
    schedule: Schedule,
    /// The sources that have given all their rows of this epoch.
    has_ended: Vec<bool>,
    /// The rows that it has drawn in this epoch, and may draw.
    pub drawn: usize,
    pub quota: usize,
    streak: BadStreak,
    /// How many laps have begun since the last row that had any elements.
    empty_laps: usize,
}

/// Where a drawer is.
#[derive(Clone)]
pub(super) struct DrawerMark {
    lane_sources: Vec<LaneSourceMark>,
    mixer: Mixer,
    drawn: usize,
}

impl DrawerMark {
    pub fn cursor(&self) -> Cursor {
        let sources = self.lane_sources.iter().map(LaneSourceMark::cursor).collect();
        Cursor { sources, mixer: self.mixer.clone(), drawn: self.drawn }
    }
}

impl Drawer {
    pub fn new(context: Arc<Context>, lane: usize, cursor: Cursor, quota: Option<usize>) -> Self {
        let schedule = context.plan.schedule(lane, &cursor);
        let Cursor { sources, mixer, drawn } = cursor;
        let shares = context.plan.shares(lane).into_iter().zip(sources).enumerate();
        let lane_source = |(source, (share, cursor))| {
            LaneSource::new(context.clone(), (lane, source), share, cursor)
        };
        let lane_sources: Vec<_> = shares.map(lane_source).collect();
        Self {
            has_ended: vec![false; lane_sources.len()],
            context,
            lane,
            lane_sources,
            mixer,
            schedule,
            drawn,
            quota: quota.unwrap_or(usize::MAX),
            streak: BadStreak::default(),
            empty_laps: 0,
        }
    }

    pub fn mark(&self) -> DrawerMark {
        let lane_sources = self.lane_sources.iter().map(LaneSource::mark).collect();
        DrawerMark { lane_sources, mixer: self.mixer.clone(), drawn: self.drawn }
    }

    fn has_weight(&self, source: usize) -> bool {
        self.schedule.entries[self.mixer.entry].1[source] > 0.0
    }

    /// Begins to read every source that will be drawn from.
    pub fn read_ahead(&mut self) {
        self.mixer.next(&self.schedule, |_| true);
        for source in 0..self.lane_sources.len() {
            if self.drawn < self.quota && self.has_weight(source) {
                self.lane_sources[source].read_ahead();
            }
        }
    }

    /// A pool that has no rows yet.
    pub fn begin(&self) -> Draft {
        let sweeps = self.lane_sources.iter().map(LaneSource::sweep).collect();
        Draft { drawn_before: self.drawn, sweeps, ..Draft::default() }
    }

    /// Draws into `draft` until it meets `goal`, or the epoch's rows end.
    pub fn draw(&mut self, draft: &mut Draft, goal: Goal) -> Result<()> {
        let batch_size = self.context.plan.options.batch_size;
        let most_rows = |draft: &Draft| match goal {
            Goal::Rows(rows) | Goal::RowsOfOneLap(rows) => rows,
            Goal::Batches { rows, size } => {
                draft.laps.first().map_or(rows, |lap| lap.next_multiple_of(size))
            }
            Goal::Budget(_) => batch_size.unwrap_or(usize::MAX),
            Goal::Packs { .. } => usize::MAX,
        };
        for turn in 1.. {
            if turn % CHECKPOINT_ROWS == 0 {
                checkpoint()?;
            }
            if draft.is_complete || draft.rows >= most_rows(draft) {
                break;
            }
            let Some(source) = self.due_source()? else {
                draft.is_at_an_end = true;
                break;
            };
            let begins_lap = self.begins_lap(draft, source)?;
            if begins_lap && matches!(goal, Goal::RowsOfOneLap(_)) {
                draft.is_at_an_end = true;
                break;
            }
            if (begins_lap && draft.rows >= most_rows(draft)) || self.leaves_out(draft, source)? {
                continue;
            }
            let is_met = match goal {
                Goal::Rows(_) | Goal::RowsOfOneLap(_) | Goal::Batches { .. } => {
                    self.take_rows(draft, source, most_rows(draft))?
                }
                Goal::Budget(budget) => self.take_within(draft, source, budget)?,
                Goal::Packs { length, packs, rows } => {
                    let room = draft.room.get_or_insert(length.saturating_mul(packs));
                    if (begins_lap || draft.rows >= rows) && draft.elements > 0 {
                        *room = draft.elements.next_multiple_of(length).min(*room);
                    }
                    self.take_elements(draft, source)?
                }
            };
            if is_met {
                break;
            }
        }
        self.lane_sources.iter_mut().for_each(|source| draft.bad_rows.append(&mut source.bad_rows));
        draft.is_complete = true;
        Ok(())
    }

    /// The source of the next row, which is then ready.
    #[inline]
    fn due_source(&mut self) -> Result<Option<usize>> {
        while self.drawn < self.quota
            && let Some(source) = self.mixer.next(&self.schedule, |source| !self.has_ended[source])
        {
            if self.lane_sources[source].prepare()? {
                return Ok(Some(source));
            }
            self.has_ended[source] = true;
        }
        Ok(None)
    }

    /// Whether the next row, of `source`, comes after every source has finished a sweep, and is not
    /// the pool's first. A small source may have finished many by then.
    #[inline]
    fn begins_lap(&mut self, draft: &mut Draft, source: usize) -> Result<bool> {
        let is_past = |source: usize| self.lane_sources[source].sweep() > draft.sweeps[source];
        let is_done = |source: usize| !self.has_weight(source) || is_past(source);
        if !self.context.plan.goes_on()
            || !is_past(source)
            || !(0..self.lane_sources.len()).all(is_done)
        {
            return Ok(false);
        }
        draft.sweeps = self.lane_sources.iter().map(LaneSource::sweep).collect();
        self.empty_laps += 1;
        // The first lap to end may have been only the rest of one.
        if self.empty_laps > 2 {
            let lanes = self.context.plan.lanes();
            bail!(
                Value,
                "every row of lane {} of {lanes} is empty, so nothing fills a batch",
                self.lane
            );
        }
        draft.laps.extend((draft.rows > 0).then_some(draft.rows));
        Ok(draft.rows > 0)
    }

    /// Passes over the next row if it could not be made, and the options allow that.
    #[inline]
    fn leaves_out(&mut self, draft: &mut Draft, source: usize) -> Result<bool> {
        let Context { pipeline, plan, .. } = &*self.context;
        let Next { chunk, item, .. } = self.lane_sources[source].next();
        let Some(Err(error)) = chunk.made(item) else {
            self.streak.end();
            return Ok(false);
        };
        let error = pipeline.sources[source].blame_row(error.clone(), chunk.buffer.id(item));
        draft.bad_rows.push(self.streak.add(error, &plan.options)?);
        self.lane_sources[source].advance(1, false);
        self.count(source, 1, if plan.division.by_length { 0.0 } else { 1.0 });
        Ok(true)
    }

    fn take_rows(&mut self, draft: &mut Draft, source: usize, most_rows: usize) -> Result<bool> {
        let is_alone = self.lane_sources.len() == 1 && self.context.plan.division.weights.is_none();
        let wanted = (most_rows - draft.rows).min(self.quota - self.drawn);
        let count =
            if is_alone { self.lane_sources[source].next().run_length().min(wanted) } else { 1 };
        self.take(draft, source, count).map(|()| false)
    }

    /// Takes the next row, or says that the batch is full.
    fn take_within(&mut self, draft: &mut Draft, source: usize, budget: f64) -> Result<bool> {
        let Next { chunk, item, .. } = self.lane_sources[source].next();
        let (sizes, place) = chunk.sizes(item);
        if !draft.fill.admits(&sizes.measures, place, budget)? {
            return Ok(true);
        }
        self.take(draft, source, 1).map(|()| false)
    }

    /// Takes what the packs have room for of the next row, and says whether they are full. An empty
    /// row still fits a full pack.
    fn take_elements(&mut self, draft: &mut Draft, source: usize) -> Result<bool> {
        let room = draft.room.unwrap_or(0) - draft.elements;
        let Next { chunk, item, fragment } = self.lane_sources[source].next();
        let row = chunk.item(item, fragment);
        let elements = row.elements();
        if elements.len() <= room {
            draft.elements += row.measures[0].padded(elements.len());
            return self.take(draft, source, 1).map(|()| false);
        }
        if room > 0 {
            let cut = elements.start + room;
            let fragment = Some(elements.start..cut);
            draft.spans.push(Span { chunk: chunk.clone(), items: item..item + 1, fragment });
            draft.rows += 1;
            draft.elements += room;
            self.lane_sources[source].leave(cut..elements.end);
            self.empty_laps = 0;
        }
        Ok(true)
    }

    /// Adds the next `count` items of `source`, each of which must fit a batch on its own.
    #[inline]
    fn take(&mut self, draft: &mut Draft, source: usize, count: usize) -> Result<()> {
        let Context { pipeline, plan, .. } = &*self.context;
        let Next { chunk, item, fragment } = self.lane_sources[source].next();
        let items = item..item + count;
        let (sizes, _) = chunk.sizes(item);
        let must_fill = plan.options.max_tokens.is_some() || plan.options.pack_to.is_some();
        let mut has_elements = !must_fill;
        for measure in sizes.measures.iter().filter(|_| must_fill) {
            for item in items.clone() {
                let (_, place) = chunk.sizes(item);
                has_elements |= measure.sizes[place] > 0.0;
                let fits = measure.check_fits(place, place, &plan.options);
                fits.map_err(|e| pipeline.sources[source].blame_row(e, chunk.buffer.id(item)))?;
            }
        }
        let amount = self.amount(chunk, item) * count as f64;
        let joins = |last: &&mut Span| {
            let are_whole = last.fragment.is_none() && fragment.is_none();
            are_whole && last.items.end == item && Arc::ptr_eq(&last.chunk, chunk)
        };
        match draft.spans.last_mut().filter(joins) {
            Some(last) => last.items.end = items.end,
            None => draft.spans.push(Span { chunk: chunk.clone(), items, fragment }),
        }
        draft.rows += count;
        draft.amount += amount;
        if has_elements {
            self.empty_laps = 0;
        }
        self.lane_sources[source].advance(count, amount > 0.0);
        self.count(source, count, amount);
        Ok(())
    }

    /// What an item counts for in the mix.
    #[inline]
    fn amount(&self, chunk: &Chunk, item: usize) -> f64 {
        if !self.context.plan.division.by_length {
            return 1.0;
        }
        let (sizes, place) = chunk.sizes(item);
        sizes.amounts[place]
    }

    #[inline]
    fn count(&mut self, source: usize, rows: usize, amount: f64) {
        self.drawn = self.drawn.saturating_add(rows);
        self.mixer.count(source, amount);
    }

    /// Takes back `items` of `chunk`, to draw them again before any other row of their source.
    pub fn give_back(&mut self, chunk: &Chunk, items: Vec<Selected>) -> Result<()> {
        let source = chunk.buffer.source;
        // Fragments that touch are drawn again as one.
        let items = Due::from_iter(items).entries().to_vec();
        for item in items.iter().flat_map(Selected::places) {
            self.drawn = self.drawn.saturating_sub(1);
            self.mixer.count(source, -self.amount(chunk, item));
        }
        self.has_ended[source] = false;
        self.lane_sources[source].give_back(chunk, items)
    }
}
