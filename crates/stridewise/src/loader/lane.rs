//! One lane: draws pools of rows, forms them, and gives their batches one by one.
//!
//! Whatever is half done is kept in the [`Lane`], so an interrupted call loses nothing.

use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;
use stridewise_core::error::{Result, bail};
use stridewise_core::interrupt::checkpoint;
use stridewise_core::threads::get_num_threads;

use super::chunk::Chunk;
use super::drawing::{Draft, Drawer, DrawerMark, Goal};
use super::pipeline::Pipeline;
use super::pool::{Items, Mark, OpenPool, Pool, PoolRows};
use super::read_queue::ReadQueue;
use crate::order::{
    Bookmark, Cursor, Ending, Forming, Plan, Purpose, Random, Selected, Tail, Turns, Units,
};

/// Wrapped packs are shuffled among this many. A state lists the rows that they cut, so it is not more.
const SHUFFLED_PACKS: usize = 512;

/// A group's short batch waits for more rows until it has rows of this many buffers, each of which a
/// resumed run must read again.
const MOST_BUFFERS_WAITED_FOR: usize = 32;

/// What the lanes of one rank share in one epoch.
pub(super) struct Context {
    pub pipeline: Arc<Pipeline>,
    pub plan: Arc<Plan>,
    /// Under `steps` it is 0.
    pub epoch: u64,
    pub turns: Turns,
    /// If the plan counts its batches.
    pub ending: Option<Ending>,
    /// None if the caller's thread is to do all the work.
    pub queue: Option<ReadQueue>,
    pub threads: usize,
}

impl Context {
    pub fn new(
        pipeline: Arc<Pipeline>,
        plan: Arc<Plan>,
        epoch: u64,
        turns: Turns,
        reads_ahead: bool,
    ) -> Result<Arc<Self>> {
        let epoch = if plan.division.is_endless { 0 } else { epoch };
        let ending = Ending::counted(&plan, epoch, turns)?;
        let threads = if plan.options.prefetch > 0 { get_num_threads() } else { 1 };
        let queue = reads_ahead.then(ReadQueue::default);
        Ok(Arc::new(Self { pipeline, plan, epoch, turns, ending, queue, threads }))
    }

    /// Whether a lane's place is worth keeping, since to find it again would take reading, or going
    /// through all the sweeps so far.
    pub fn keeps_marks(&self) -> bool {
        let plan = &self.plan;
        match self.pipeline.is_lazy() {
            true => !plan.can_jump() || plan.options.sorts(),
            false => !plan.can_jump() && plan.goes_on(),
        }
    }

    /// How a counted lane must cut its last batches.
    fn tail(&self, lane: usize) -> Option<Tail> {
        let batches = self.plan.quota(lane, self.epoch)?.div_ceil(self.plan.batch_rows?);
        self.ending?.tail(&self.plan, lane, batches)
    }

    /// Moves `bookmark` as near to its lane's batch `batch` as needs no reading.
    pub fn jump(&self, bookmark: &mut Bookmark, batch: usize) {
        self.plan.jump(bookmark, self.epoch, batch, self.tail(bookmark.lane));
    }
}

/// The units of one batch. Packs may come from several pools.
#[derive(Clone, Default)]
pub(super) struct Selection {
    pub units: SmallVec<[(Arc<Pool>, Range<usize>); 1]>,
    /// A warning for each row that was left out on the way to it.
    pub bad_rows: Vec<String>,
}

pub(super) struct Lane {
    context: Arc<Context>,
    number: usize,
    /// The batches that it has given.
    pub batches: usize,
    drawer: Drawer,
    /// The rows of earlier epochs that are yet to be passed over.
    passed_over: Option<usize>,
    /// The next pool so far, and if marks are kept, where it began.
    draft: Option<(Draft, Option<Arc<DrawerMark>>)>,
    pool: Option<Arc<Pool>>,
    /// The units of that pool, or of the next if there is none yet, that have been given.
    pub given: usize,
    /// Where the pool began and ended, and its items, if marks are kept.
    start: Option<Arc<DrawerMark>>,
    end: Option<Arc<DrawerMark>>,
    items: Option<Arc<Items>>,
    /// The next batch so far.
    selection: Selection,
    /// A table's, once it has been formed.
    ending: Option<Ending>,
    /// The first batch that was cut anew to suit the ranks, once that has been done.
    pub first_recut: Option<usize>,
}

impl Lane {
    /// The lane at `bookmark`, or nearer to its batch `batch` if that takes no reading.
    pub fn new(context: Arc<Context>, mut bookmark: Bookmark, batch: usize) -> Self {
        context.jump(&mut bookmark, batch);
        let Context { plan, epoch, .. } = &*context;
        let passed_over = (bookmark.epoch < *epoch).then(|| plan.rows_before(&bookmark, *epoch));
        let Bookmark { lane, batches, cursor, units, .. } = bookmark;
        let is_behind = passed_over.is_some();
        Self {
            drawer: Drawer::new(context.clone(), lane, cursor, plan.quota(lane, *epoch)),
            ending: context.ending,
            context,
            number: lane,
            batches: if is_behind { 0 } else { batches },
            passed_over,
            draft: None,
            pool: None,
            given: if is_behind { 0 } else { units },
            start: None,
            end: None,
            items: None,
            selection: Selection::default(),
            first_recut: None,
        }
    }

    pub fn read_ahead(&mut self) {
        self.drawer.read_ahead();
    }

    /// How the epoch ends, if that is known. A table must form its batches to count them.
    pub fn ending(&mut self) -> Result<Option<Ending>> {
        if self.ending.is_none() && self.is_formed_whole() {
            self.form_pool()?;
        }
        Ok(self.ending)
    }

    /// Whether the epoch's rows are one pool.
    fn is_formed_whole(&self) -> bool {
        let division = &self.context.plan.division;
        division.pool.is_none() && !division.is_endless
    }

    /// Batch number `batch`, which it has not given yet, unless its rows end before that.
    pub fn batch(&mut self, batch: usize) -> Result<Option<Selection>> {
        self.seek(batch)?;
        if self.batches == batch { self.next_batch() } else { Ok(None) }
    }

    /// Passes over the batches before `batch`.
    pub fn seek(&mut self, batch: usize) -> Result<()> {
        while self.batches < batch && self.next_batch()?.is_some() {
            checkpoint()?;
        }
        Ok(())
    }

    fn next_batch(&mut self) -> Result<Option<Selection>> {
        let size = self.context.plan.options.units_per_batch();
        let mut room =
            size - self.selection.units.iter().map(|(_, units)| units.len()).sum::<usize>();
        while room > 0 {
            let Some(pool) = self.pool.as_ref().filter(|pool| self.given < pool.units.spans.len())
            else {
                if self.form_pool()? {
                    continue;
                }
                break;
            };
            let (end, is_at_border) = pool.units.batch_end(self.given, room);
            self.selection.units.push((pool.clone(), self.given..end));
            room = if is_at_border { 0 } else { room - (end - self.given) };
            self.given = end;
        }
        if room == size || (room > 0 && self.context.plan.options.drop_last) {
            self.selection.units.clear();
            return Ok(None);
        }
        self.batches += 1;
        Ok(Some(std::mem::take(&mut self.selection)))
    }

    /// Draws and forms the next pool, and says whether there were rows for one.
    fn form_pool(&mut self) -> Result<bool> {
        self.pass_over_earlier_epochs()?;
        if self.pool.take().is_some() {
            self.given = 0;
        }
        let keeps_marks = self.context.keeps_marks();
        if self.draft.is_none() {
            let start = keeps_marks.then(|| self.drawer.mark().into());
            self.draft = Some((self.drawer.begin(), start));
        }
        let drawn_before = self.draft.as_ref().map_or(0, |(draft, _)| draft.drawn_before);
        let goal = self.goal(drawn_before);
        let (draft, _) = self.draft.as_mut().expect("it has just been begun");
        self.drawer.draw(draft, goal)?;
        let rows = PoolRows::new(std::mem::take(&mut draft.spans));
        let laps = draft.laps.clone();
        let formed = self.form(&rows, &laps, drawn_before);
        let (draft, start) = self.draft.as_mut().expect("it has just been drawn");
        let (mut units, short) = match formed {
            Ok(formed) => formed,
            Err(error) => {
                draft.spans = rows.into_spans();
                return Err(error);
            }
        };
        let Draft { is_at_an_end, amount, bad_rows, .. } = std::mem::take(draft);
        self.start = start.take();
        self.draft = None;
        self.selection.bad_rows.extend(bad_rows);
        self.settle_short_batches(&rows, &mut units, short, is_at_an_end)?;
        if self.given > units.spans.len() {
            bail!(Value, "the rows' lengths are not those that the state was saved with");
        }
        if is_at_an_end || self.drawer.drawn >= self.drawer.quota {
            self.end_epoch(&mut units)?;
        }
        let has_rows = rows.len() > 0;
        let mean_amount = amount / rows.len().max(1) as f64;
        let pool = Pool { rows, units, mean_amount };
        self.end = keeps_marks.then(|| self.drawer.mark().into());
        let count = pool.units.spans.len();
        self.items = (keeps_marks && count > 1).then(|| pool.items(0..count).into());
        self.pool = Some(pool.into());
        Ok(has_rows)
    }

    /// A mix that goes by lengths can find where an epoch begins only by drawing the rows before.
    fn pass_over_earlier_epochs(&mut self) -> Result<()> {
        /// They are drawn so many at a time, which keeps few buffers in memory.
        const ROWS_AT_ONCE: usize = 1024;

        let Some(rows) = &mut self.passed_over else { return Ok(()) };
        let quota = self.context.plan.quota(self.number, self.context.epoch);
        while *rows > 0 {
            (self.drawer.drawn, self.drawer.quota) = (0, ROWS_AT_ONCE.min(*rows));
            let drawing = self.drawer.draw(&mut self.drawer.begin(), Goal::Rows(usize::MAX));
            *rows -= self.drawer.drawn;
            drawing?;
        }
        (self.drawer.drawn, self.drawer.quota) = (0, quota.unwrap_or(usize::MAX));
        self.passed_over = None;
        Ok(())
    }

    /// How many rows the pool is to have that begins after `drawn` rows.
    fn goal(&self, drawn: usize) -> Goal {
        let Context { plan, epoch, .. } = &*self.context;
        let options = &plan.options;
        if let Some(size) = plan.batch_rows {
            let tail = self.context.tail(self.number);
            let last_start = plan
                .quota(self.number, *epoch)
                .map(|quota| plan.last_pool_start(size, quota, tail));
            let is_last = last_start.is_some_and(|start| drawn >= start);
            return Goal::Rows(if is_last { usize::MAX } else { plan.counted_pool_rows(size) });
        }
        let rows = plan.division.pool.unwrap_or(usize::MAX);
        match (options.pack_to, options.max_tokens, options.rows_per_batch()) {
            (_, _, Some(size)) if !options.sorts() => Goal::Rows(size),
            (_, _, Some(size)) => Goal::Batches { rows: options.whole_batches(rows), size },
            _ if options.sorts() => Goal::RowsOfOneLap(rows),
            (Some(length), ..) => {
                let packs = if options.shuffle { SHUFFLED_PACKS } else { 1 };
                Goal::Packs {
                    length,
                    packs: plan.division.pool.map_or(usize::MAX, |_| packs),
                    rows,
                }
            }
            (None, Some(budget), _) if !self.is_formed_whole() => Goal::Budget(budget),
            _ => Goal::RowsOfOneLap(rows),
        }
    }

    fn form(
        &self,
        rows: &PoolRows,
        laps: &[usize],
        drawn: usize,
    ) -> Result<(Units, Vec<Vec<Range<usize>>>)> {
        let Context { plan, epoch, .. } = &*self.context;
        let options = &plan.options;
        let first = (rows.len() > 0).then(|| &rows.chunk(0).0.buffer);
        let is_new_table = plan.division.pool.is_none() && plan.stage.number == 0 && drawn == 0;
        let random = match first.and_then(|buffer| plan.shuffle_of(buffer.source, &buffer.run)) {
            // A table's batches are shuffled by the draws that follow the shuffle of its rows.
            Some(random) if is_new_table => random.after_shuffle(plan.extents[0].units()),
            _ => {
                // Lanes that shuffle their sorted pools alike give batches of like length in a step.
                let is_aligned = options.bucket_by.is_some() && options.bucket_pool.is_some();
                let lane = if is_aligned { 0 } else { self.number };
                let coordinates = [plan.stage.number, lane as u64, drawn as u64];
                Random::at(options.seed, *epoch, Purpose::Pool, &coordinates)
            }
        };
        // Only rows that are sorted can be given in another order than that of their laps.
        let laps = if options.bucket_by.is_some() { laps } else { &[] };
        // A count that follows from the rows has dropped its short batch already.
        let whole = options.rows_per_batch().filter(|_| options.drop_last);
        let count = rows.len() - whole.map_or(0, |size| rows.len() % size);
        Forming { plan, item: |row| rows.item(row), laps, random }.form(count)
    }

    /// Gives the rows of each group's `short` batch back, to fill it from the next pool. If there is
    /// no hope of that, it becomes a batch as it is.
    fn settle_short_batches(
        &mut self,
        rows: &PoolRows,
        units: &mut Units,
        short: Vec<Vec<Range<usize>>>,
        is_at_an_end: bool,
    ) -> Result<()> {
        // A pool without a whole batch would only be drawn again as it is.
        let may_wait =
            !is_at_an_end && !units.spans.is_empty() && self.drawer.drawn < self.drawer.quota;
        let mut waiting = Vec::new();
        for spans in short {
            let mut entries: Vec<_> = spans.iter().cloned().flatten().collect();
            entries.sort_by_key(|&entry| units.entries[entry]);
            let buffer = |entry: &usize| &rows.chunk(units.entries[*entry]).0.buffer;
            let mut buffers: Vec<_> = entries.iter().map(buffer).collect();
            buffers.sort_by_key(|buffer| buffer.source);
            buffers.dedup_by(|a, b| a.source == b.source && a.run.is_same_buffer(&b.run));
            if may_wait && buffers.len() < MOST_BUFFERS_WAITED_FOR {
                waiting.extend(entries);
            } else if !self.context.plan.options.drop_last {
                units.add_batch(spans);
            }
        }
        waiting.sort_by_key(|&entry| units.entries[entry]);
        let mut of_chunks: Vec<(&Arc<Chunk>, Vec<Selected>)> = Vec::new();
        for entry in waiting {
            let (chunk, selected) = rows.selected(units, entry);
            match of_chunks.iter_mut().rfind(|(other, _)| Arc::ptr_eq(other, chunk)) {
                Some((_, items)) => items.push(selected),
                None => of_chunks.push((chunk, vec![selected])),
            }
        }
        of_chunks
            .into_iter()
            .rev()
            .try_for_each(|(chunk, items)| self.drawer.give_back(chunk, items))
    }

    /// Cuts the last of an epoch's `units` into as many batches as the ranks need.
    fn end_epoch(&mut self, units: &mut Units) -> Result<()> {
        let Context { plan, turns, .. } = &*self.context;
        let options = &plan.options;
        let is_table = self.is_formed_whole() && plan.batch_rows.is_none();
        if self.first_recut.is_some() || (self.ending.is_none() && !is_table) {
            return Ok(());
        }
        // Counted units are batches, and those that were given before a resume were cut like the rest.
        let (first_unit, first) = match is_table {
            true => (self.given, self.batches),
            false => (0, self.batches.saturating_sub(self.given)),
        };
        let mut batches = units.batches(first_unit, options.units_per_batch());
        batches.pop_if(|last| options.drop_last && last.len() < options.units_per_batch());
        let count = first + batches.len();
        let free = |tail: Tail| &batches[tail.fixed.saturating_sub(first).min(batches.len())..];
        if self.ending.is_none() {
            let can_spread = |ending: Ending| {
                ending
                    .tail(plan, 0, count)
                    .is_none_or(|tail| tail.length(units, free(tail)).is_some())
            };
            self.ending = Some(Ending::new(options, count, *turns, can_spread)?);
        }
        if let Some(tail) = self.ending.and_then(|ending| ending.tail(plan, self.number, count))
            && let Some(length) = tail.length(units, free(tail))
        {
            tail.cut(units, &batches[batches.len() - length..], options);
            self.first_recut = Some(count - length);
        }
        Ok(())
    }

    /// Where it is, after a batch, if marks are kept.
    pub fn mark(&self) -> Option<Mark> {
        let left = self.pool.as_ref().map_or(0, |pool| pool.units.spans.len() - self.given);
        let open = self.start.clone().zip(self.items.clone()).filter(|_| left > 0);
        let open = open.map(|(start, items)| OpenPool { start, items, given: self.given });
        Some(Mark::Live {
            epoch: self.context.epoch,
            batches: self.batches,
            end: self.end.clone()?,
            open,
        })
    }

    /// The rows that it has not given, and before them those of the batches `skipped`.
    pub fn unseen(&mut self, skipped: &[Selection]) -> Result<Cursor> {
        self.pass_over_earlier_epochs()?;
        if self.pool.is_none() && self.given > 0 {
            self.form_pool()?;
        }
        let mut cursor = self.drawer.mark().cursor();
        let open = self.pool.iter().map(|pool| (pool.clone(), self.given..pool.units.spans.len()));
        let skipped = skipped.iter().flat_map(|selection| selection.units.iter().cloned());
        for (pool, units) in skipped.chain(open).collect::<Vec<_>>().into_iter().rev() {
            pool.items(units).put_back(0, &mut cursor);
        }
        Ok(cursor)
    }
}
