//! Hands what some lanes have not given to the lanes of another plan.
//!
//! The unseen runs of all lanes are laid end to end, and each new lane takes a range of that line, as
//! it would of a source's parts. A run still refers to the share that it was cut from, so nothing is
//! read here, and a chain of reshards nests nothing.

use std::ops::Range;

use super::{
    Bookmark, Cursor, Division, Extent, Layout, Mixer, Plan, Rows, Run, SourceCursor, Stage,
};

/// Lanes may be in different sweeps of a source. What is unseen of this many, from the earliest, is
/// handed on. More could only come of shares so small that they repeat all the time.
const SWEEPS_HANDED_ON: u64 = 2;

/// The rows that no lane has given.
pub(crate) struct Unseen {
    /// For each source, the runs of each sweep that is handed on.
    runs: Vec<Vec<Vec<Run>>>,
    next_sweeps: Vec<u64>,
    /// What all lanes have drawn: rows of this epoch, and rows or tokens since the start.
    drawn: usize,
    total: f64,
}

impl Unseen {
    /// `cursors` has what each lane of `plan` has not given.
    pub fn new(plan: &Plan, cursors: &[Cursor]) -> Self {
        let shares: Vec<_> = (0..cursors.len()).map(|lane| plan.shares(lane)).collect();
        let mut runs = Vec::new();
        let mut next_sweeps = Vec::new();
        for source in 0..plan.extents.len() {
            let own = || cursors.iter().map(|cursor| &cursor.sources[source]);
            let next_sweep = own().map(|cursor| cursor.next_sweep).max().unwrap_or(0);
            // A lane with no share of the source never begins another sweep, and holds none back.
            let first = |(cursor, shares): (&SourceCursor, &Vec<Range<usize>>)| {
                let sweeps_on = plan.goes_on() && !shares[source].is_empty();
                let later = sweeps_on.then_some(cursor.next_sweep);
                cursor.runs.iter().map(|run| run.sweep).chain(later).min()
            };
            let earliest = own().zip(&shares).filter_map(first).min().unwrap_or(next_sweep);
            let of_sweep = |sweep: u64| {
                let mut unseen = Vec::new();
                for (cursor, shares) in own().zip(&shares) {
                    unseen.extend(cursor.runs.iter().filter(|run| run.sweep == sweep).cloned());
                    if plan.goes_on() && (cursor.next_sweep..next_sweep).contains(&sweep) {
                        unseen.push(plan.sweep(source, &shares[source], sweep));
                    }
                }
                unseen
            };
            let sweeps = (0..SWEEPS_HANDED_ON).map(|later| earliest.wrapping_add(later));
            runs.push(sweeps.map(of_sweep).collect());
            next_sweeps.push(next_sweep);
        }
        let drawn = cursors.iter().map(|cursor| cursor.drawn).fold(0, usize::saturating_add);
        let total = cursors.iter().map(|cursor| cursor.mixer.total).sum();
        Self { runs, next_sweeps, drawn, total }
    }

    /// Adds all the rows of each source that no lane has begun, if an epoch of `next` is one sweep.
    /// Other lanes come to their shares of it by themselves.
    pub fn add_new_sources(&mut self, next: &Division, extents: &[Extent]) {
        for (source, sweeps) in self.runs.iter_mut().enumerate() {
            if !next.goes_on() && self.next_sweeps[source] == 0 && sweeps[0].is_empty() {
                let rows = Rows::Share(0, extents[source].units());
                let strands = next.buffers[source].unwrap_or_default().strands;
                sweeps[0].push(Run::new(0, Layout { rows, strands }));
                self.next_sweeps[source] = 1;
            }
        }
    }

    /// The stage that follows `old` in `epoch`, and has the division `next`.
    pub fn stage(&self, old: &Plan, epoch: u64, next: &Division) -> Stage {
        let rows = match next.weights {
            _ if next.is_endless => None,
            Some(_) if old.division.is_endless => None,
            Some(_) => Some(old.epoch_rows(epoch).saturating_sub(self.drawn)),
            None => Some(self.runs.iter().flat_map(|sweeps| &sweeps[0]).map(Run::len).sum()),
        };
        let epoch = if next.is_endless { 0 } else { epoch };
        Stage { number: old.stage.number + 1, epoch, rows, shared_by: None }
    }

    /// Where each lane of `plan` begins.
    pub fn deal(&self, plan: &Plan) -> Vec<Bookmark> {
        let begin = |lane| {
            let source = |&next_sweep| SourceCursor { runs: Vec::new(), next_sweep };
            let sources = self.next_sweeps.iter().map(source).collect();
            let mixer = Mixer::new(self.runs.len(), self.total / plan.lanes() as f64);
            let cursor = Cursor { sources, mixer, drawn: 0 };
            Bookmark::new(lane, plan.stage.epoch, cursor)
        };
        let mut bookmarks: Vec<_> = (0..plan.lanes()).map(begin).collect();
        for sweep in 0..if plan.goes_on() { SWEEPS_HANDED_ON as usize } else { 1 } {
            let mut lines: Vec<_> =
                self.runs.iter().map(|sweeps| Line::new(&sweeps[sweep])).collect();
            let sizes: Vec<_> = lines.iter().map(|line| line.len).collect();
            for lane in 0..plan.lanes() {
                for (source, range) in plan.divide(lane, &sizes).into_iter().enumerate() {
                    let mut runs = lines[source].take(range.len());
                    // Reading the short runs first keeps them from piling up over many reshards.
                    if plan.options.shuffle && !plan.is_table {
                        runs.sort_by_cached_key(Run::len);
                    }
                    if !runs.is_empty() {
                        bookmarks[heir(plan, lane, source)].cursor.sources[source]
                            .runs
                            .extend(runs);
                    }
                }
            }
        }
        bookmarks
    }
}

/// The lane that takes the runs of `source` that fall to `lane`. Under `steps`, a mix without weights
/// draws in proportion to a lane's own shares, so one that has no share would never give them.
fn heir(plan: &Plan, lane: usize, source: usize) -> usize {
    let needs_share = plan.division.is_endless && plan.division.weights.is_none();
    let draws_from_it = |&other: &usize| !needs_share || !plan.shares(other)[source].is_empty();
    (lane..plan.lanes()).chain(0..lane).find(draws_from_it).unwrap_or(lane)
}

/// Runs end to end, which are taken from the front.
struct Line<'a> {
    runs: &'a [Run],
    len: usize,
    /// What has been taken of the first run.
    taken: usize,
}

impl<'a> Line<'a> {
    fn new(runs: &'a [Run]) -> Self {
        Self { runs, len: runs.iter().map(Run::len).sum(), taken: 0 }
    }

    fn take(&mut self, mut units: usize) -> Vec<Run> {
        let mut taken = Vec::new();
        while let Some(run) = self.runs.first().filter(|_| units > 0) {
            let count = units.min(run.len() - self.taken);
            taken.extend(run.cut(self.taken..self.taken + count));
            units -= count;
            self.taken += count;
            if self.taken == run.len() {
                self.runs = &self.runs[1..];
                self.taken = 0;
            }
        }
        taken
    }
}
