//! Goes through one lane's rows of one source, with the next buffer read ahead.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, Weak};
use std::time::Instant;

use smallvec::SmallVec;
use stridewise_core::error::{Error, Result, error};
use stridewise_core::interrupt::checkpoint;
use stridewise_core::threads::Task;
use stridewise_store::retry::gave_up_before;

use super::buffer::Buffer;
use super::chunk::{Chunk, Early};
use super::filling::{Filled, Filling};
use super::held::Held;
use super::lane::Context;
use super::reading::Readers;
use crate::order::{Rows, Run, Selected, Sequence, SourceCursor};

pub(super) struct LaneSource {
    context: Arc<Context>,
    source: usize,
    lane: usize,
    share: Range<usize>,
    /// The buffers that rows come from next. There are several only if rows were given back.
    open: VecDeque<Open>,
    /// What comes after those.
    later: Arc<SourceCursor>,
    /// The sequence of the last run.
    sequence: Option<(Run, Arc<Sequence>)>,
    /// The reading of the first buffer of `later`. It has the readers, and gives them back.
    ahead: Option<Task<(Result<Filled>, Readers)>>,
    readers: Readers,
    /// Whether that reading is yet to be begun.
    may_read_ahead: bool,
    /// The rows of the open buffer, and of the one before, which batches may still be using.
    current: Weak<Held>,
    previous: Weak<Held>,
    /// A buffer's rows that the next run may need again.
    kept: Option<(Run, Arc<Held>)>,
    /// What cut the open buffer short.
    failure: Option<Error>,
    /// A warning for each broken line of the buffers that it has opened, until a pool takes them.
    pub bad_rows: Vec<String>,
    /// How many sweeps have begun since the last row that was of use.
    barren_sweeps: usize,
}

struct Open {
    buffer: Arc<Buffer>,
    /// The items that have been drawn.
    taken: usize,
    /// What is left of the next one, if a pack has taken some of it.
    rest: Option<Range<usize>>,
    chunk: Option<Arc<Chunk>>,
}

/// The next item of a lane source.
pub(super) struct Next<'a> {
    pub chunk: &'a Arc<Chunk>,
    pub item: usize,
    pub fragment: Option<Range<usize>>,
}

/// Where a lane source is. It is cheap to make, keeps no rows in memory, and is spelled out only for a state.
#[derive(Clone)]
pub(super) struct LaneSourceMark {
    open: SmallVec<[OpenRun; 1]>,
    later: Arc<SourceCursor>,
}

/// A run that is being given, the units of its open buffer, and the items that are due of those.
type OpenRun = (Arc<Run>, Range<usize>, Option<Range<usize>>);

impl Next<'_> {
    /// How many items from this one on can be drawn as one.
    pub fn run_length(&self) -> usize {
        if self.fragment.is_some() || self.chunk.early.is_some() {
            return 1;
        }
        let fragment = self.chunk.buffer.fragments.range(self.item..).next();
        fragment.map_or(self.chunk.items.end, |(&item, _)| item) - self.item
    }
}

impl LaneSource {
    pub fn new(
        context: Arc<Context>,
        (lane, source): (usize, usize),
        share: Range<usize>,
        cursor: SourceCursor,
    ) -> Self {
        Self {
            context,
            source,
            lane,
            share,
            open: VecDeque::new(),
            later: cursor.into(),
            sequence: None,
            ahead: None,
            readers: Readers::new(),
            may_read_ahead: false,
            current: Weak::new(),
            previous: Weak::new(),
            kept: None,
            failure: None,
            bad_rows: Vec::new(),
            barren_sweeps: 0,
        }
    }

    /// The sweep that the next row is of, as far as is known without reading.
    pub fn sweep(&self) -> u64 {
        let open = self.open.iter().find(|open| open.taken < open.buffer.samples.len());
        let next = open.map(|open| &*open.buffer.run).or(self.later.runs.first());
        next.map_or(self.later.next_sweep, |run| run.sweep)
    }

    /// Makes the next item ready for [`LaneSource::next`], and says whether there is one. It can be
    /// called again after an interruption or an outage.
    #[inline]
    pub fn prepare(&mut self) -> Result<bool> {
        // A third buffer is not begun while the first is in use, so that two bound the memory.
        if self.may_read_ahead && self.previous.strong_count() == 0 {
            self.read_ahead();
        }
        match self.open.front() {
            Some(Open { chunk: Some(chunk), taken, .. }) if *taken < chunk.items.end => Ok(true),
            _ => self.prepare_slowly(),
        }
    }

    fn prepare_slowly(&mut self) -> Result<bool> {
        let due = Instant::now();
        loop {
            checkpoint()?;
            self.open.retain(|open| open.taken < open.buffer.samples.len());
            if let Some(open) = self.open.front_mut() {
                if open.chunk.as_ref().is_none_or(|chunk| open.taken >= chunk.items.end) {
                    let Context { pipeline, threads, .. } = &*self.context;
                    open.chunk =
                        Some(Chunk::new(&open.buffer, open.taken, pipeline, *threads)?.into());
                }
                return Ok(true);
            }
            // What failed before its rows were due may well work now, and is read again.
            if let Some(failure) = self.failure.take().filter(|e| !gave_up_before(e, due)) {
                return Err(failure);
            }
            if !self.later.runs.is_empty() {
                self.failure = self.open_next().unwrap_or_else(Some);
            } else if self.context.plan.goes_on() {
                self.begin_sweep()?;
            } else {
                return Ok(false);
            }
        }
    }

    #[inline]
    pub fn next(&self) -> Next<'_> {
        let Open { buffer, taken, rest, chunk } = &self.open[0];
        let fragment = rest.as_ref().or_else(|| buffer.fragments.get(taken)).cloned();
        Next { chunk: chunk.as_ref().expect("it has been prepared"), item: *taken, fragment }
    }

    /// Moves past so many items of the chunk. `is_of_use` says that they bring the lane on.
    #[inline]
    pub fn advance(&mut self, items: usize, is_of_use: bool) {
        let open = &mut self.open[0];
        open.taken += items;
        open.rest = None;
        if is_of_use {
            self.barren_sweeps = 0;
        }
    }

    /// Notes that only these elements of the next item are left.
    pub fn leave(&mut self, elements: Range<usize>) {
        self.open[0].rest = Some(elements);
    }

    /// Takes back `items` of `chunk`, in their order, to give them before any other.
    pub fn give_back(&mut self, chunk: &Chunk, items: Vec<Selected>) -> Result<()> {
        let old = &chunk.buffer;
        let due: crate::order::Due = items.into_iter().collect();
        let mut fragments = std::collections::BTreeMap::new();
        let mut numbers = Vec::new();
        for entry in due.entries() {
            for item in entry.places() {
                let own =
                    if let Selected::Fragment(_, elements) = entry { Some(elements) } else { None };
                fragments
                    .extend(own.or(old.fragments.get(&item)).map(|e| (numbers.len(), e.clone())));
                numbers.push(item);
            }
        }
        let samples = numbers.iter().map(|&item| old.samples[item]).collect();
        let run = old.run.keeping(due.entries().iter().cloned()).into();
        let buffer =
            Buffer { source: self.source, run, held: old.held.clone(), samples, fragments };
        let buffer = Arc::new(buffer.without_unused_rows(&self.context.pipeline)?);
        let early = chunk.early.as_ref().map(|early| {
            let places: Vec<_> = numbers.iter().map(|item| item - chunk.items.start).collect();
            let rows = places.iter().map(|&place| early.rows[place].clone()).collect();
            Early { nodes: early.nodes.clone(), rows, sizes: early.sizes.select(&places) }
        });
        let chunk = Chunk { buffer: buffer.clone(), items: 0..numbers.len(), early };
        self.open.push_front(Open { buffer, taken: 0, rest: None, chunk: Some(chunk.into()) });
        Ok(())
    }

    pub fn mark(&self) -> LaneSourceMark {
        let left = |Open { buffer, taken, rest, .. }: &Open| {
            (buffer.run.clone(), *taken..buffer.samples.len(), rest.clone())
        };
        LaneSourceMark { open: self.open.iter().map(left).collect(), later: self.later.clone() }
    }

    fn begin_sweep(&mut self) -> Result<()> {
        let Context { pipeline, plan, .. } = &*self.context;
        // The first sweep to end may have been only the rest of one, so a whole one is tried.
        if self.barren_sweeps > 0 || self.share.is_empty() {
            let source = &pipeline.sources[self.source];
            let cause = match source.why_uncounted {
                _ if self.share.is_empty() => "is empty: use more rows or fewer lanes".into(),
                _ if plan.division.by_length => {
                    "has no row of any length, which a Mix's by needs".into()
                }
                None => "has only bad rows".into(),
                Some(cause) => {
                    format!("is empty {cause}: keep more rows, or use more files or fewer lanes")
                }
            };
            let lanes = plan.lanes();
            let error = error!(Value, "the share of lane {} of {lanes} {cause}", self.lane);
            return Err(source.blame(error));
        }
        let sweep = self.later.next_sweep;
        let runs = vec![plan.sweep(self.source, &self.share, sweep)];
        self.later = SourceCursor { runs, next_sweep: sweep.wrapping_add(1) }.into();
        self.barren_sweeps += 1;
        Ok(())
    }

    /// Opens the first buffer of what comes later, and gives what cut it short, if anything did.
    fn open_next(&mut self) -> Result<Option<Error>> {
        let Filled { units, buffer, kept, bad_rows, failure } = self.fill()?;
        self.bad_rows.extend(bad_rows);
        let runs = &mut Arc::make_mut(&mut self.later).runs;
        self.kept =
            kept.map(|held| (Run { units: units.clone(), due: None, ..runs[0].clone() }, held));
        runs[0].units.start = units.end;
        if runs[0].units.is_empty() {
            runs.remove(0);
        }
        // Nothing of the next sweep is read ahead, since training may well end with this one.
        self.may_read_ahead = failure.is_none() && self.kept.is_none() && !runs.is_empty();
        if let Some(buffer) = buffer {
            self.previous = std::mem::replace(&mut self.current, Arc::downgrade(&buffer.held));
            self.open.push_back(Open { buffer: buffer.into(), taken: 0, rest: None, chunk: None });
        }
        Ok(failure)
    }

    fn fill(&mut self) -> Result<Filled> {
        let context = self.context.clone();
        let Context { pipeline, plan, .. } = &*context;
        let run = self.later.runs[0].clone();
        let filled = |buffer, kept| Filled {
            units: run.units.clone(),
            buffer: Some(buffer),
            kept,
            bad_rows: Vec::new(),
            failure: None,
        };
        if let Some(rows) = pipeline.sources[self.source].in_memory() {
            let slices = self.sequence()?.slices(run.units.clone());
            let samples = Buffer::samples_in_memory(plan, (self.source, rows), &run, &slices)?;
            let buffer = Buffer::new(
                pipeline,
                plan,
                self.source,
                run.clone(),
                rows.held.clone(),
                Some(samples),
            )?;
            return Ok(filled(buffer, None));
        }
        if let Some((_, held)) = self.kept.take_if(|(kept, _)| has_same_rows(kept, &run)) {
            let buffer = Buffer::new(pipeline, plan, self.source, run.clone(), held.clone(), None)?;
            let is_needed_again = self.is_needed_again() || (run.due.is_none() && plan.goes_on());
            return Ok(filled(buffer, is_needed_again.then_some(held)));
        }
        self.kept = None;
        self.read_ahead();
        let Some(task) = &self.ahead else {
            let is_needed_again = self.is_needed_again();
            return self.filling()?.fill(&mut self.readers, is_needed_again);
        };
        let (filled, readers) = task.wait()?;
        self.ahead = None;
        self.readers = readers;
        filled
    }

    /// Whether the run after the next is more of the next one's buffer.
    fn is_needed_again(&self) -> bool {
        matches!(&self.later.runs[..], [first, second, ..] if first.is_same_buffer(second))
    }

    /// Has the next buffer read on other threads, if there are any.
    pub fn read_ahead(&mut self) {
        self.may_read_ahead = false;
        let context = self.context.clone();
        let is_lazy = context.pipeline.sources[self.source].in_memory().is_none();
        // A sequence that cannot be made now fails again when its rows are due.
        if let Some(queue) = &context.queue
            && is_lazy
            && self.ahead.is_none()
            && !self.later.runs.is_empty()
            && let Ok(filling) = self.filling()
        {
            let is_needed_again = self.is_needed_again();
            let mut readers = std::mem::take(&mut self.readers);
            self.ahead = Some(
                queue.start(move || Ok((filling.fill(&mut readers, is_needed_again), readers))),
            );
        }
    }

    fn filling(&mut self) -> Result<Filling> {
        let sequence = self.sequence()?;
        let Context { pipeline, plan, threads, .. } = &*self.context;
        Ok(Filling {
            pipeline: pipeline.clone(),
            plan: plan.clone(),
            source: self.source,
            run: self.later.runs[0].clone(),
            sequence,
            threads: *threads,
        })
    }

    /// The sequence of the next run.
    fn sequence(&mut self) -> Result<Arc<Sequence>> {
        let run = &self.later.runs[0];
        if let Some((last, sequence)) = &self.sequence
            && (last.sweep, &last.layout) == (run.sweep, &run.layout)
        {
            return Ok(sequence.clone());
        }
        let sequence = Arc::new(self.context.plan.sequence(self.source, run)?);
        self.sequence = Some((Run::new(run.sweep, run.layout.clone()), sequence.clone()));
        // The readers that are open were to go on in another sequence.
        self.readers.clear();
        Ok(sequence)
    }
}

/// Whether `next` has the rows of the buffer `kept`: as more of it, or as a whole share in any sweep.
fn has_same_rows(kept: &Run, next: &Run) -> bool {
    let is_whole_share =
        matches!(next.layout.rows, Rows::Share(start, end) if end - start == next.units.len());
    (next.due.is_some() && kept.is_same_buffer(next))
        || (is_whole_share && (&kept.units, &kept.layout) == (&next.units, &next.layout))
}

impl LaneSourceMark {
    pub fn cursor(&self) -> SourceCursor {
        let mut runs = Vec::new();
        for (run, items, rest) in self.open.iter().filter(|(_, items, _)| !items.is_empty()) {
            let cut = rest.clone().map(|elements| Selected::Fragment(items.start, elements));
            let whole = Selected::Whole(items.start + usize::from(cut.is_some())..items.end);
            runs.push(run.keeping(cut.into_iter().chain([whole])));
        }
        runs.extend_from_slice(&self.later.runs);
        SourceCursor { runs, next_sweep: self.later.next_sweep }
    }
}
