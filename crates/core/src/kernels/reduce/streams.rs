//! Runs of adjacent values, folded four at a time.
//!
//! A core fetches only so far ahead in one stream of memory, so it reads four that lie apart about a
//! third faster than it reads one.

use std::array;
use std::mem::MaybeUninit;

use super::{AHEAD, Fold, LANE_DEPTH, Lane, Planes};
use crate::kernels::{LINE, prefetch};

/// The runs that are read side by side.
pub(crate) const STREAMS: usize = 4;
/// The lanes of each run of floats. The compiler may not reorder their additions, so unlike integers
/// they are spread over lanes by hand.
const WIDTH: usize = 16;

type RunLanes<F> = Planes<F, { STREAMS * WIDTH }>;

/// Runs of `count` adjacent values. There is at least one value in each.
#[derive(Clone, Copy)]
pub(crate) struct Streams {
    pub firsts: [*const u8; STREAMS],
    /// The position of each run's first value in its reduction.
    pub starts: [usize; STREAMS],
    pub count: usize,
}

impl Streams {
    /// At most `count` values of each run, from value `at` on.
    #[inline(always)]
    pub fn part<T>(mut self, at: usize, count: usize) -> Self {
        for run in 0..STREAMS {
            self.firsts[run] = self.firsts[run].wrapping_add(at * size_of::<T>());
            self.starts[run] += at;
        }
        Self { count: count.min(self.count - at), ..self }
    }

    /// Asks for as many bytes as `count` values from `at` have, further on in each run. The
    /// processor's own prefetching stops at the end of every page.
    #[inline(always)]
    fn prefetch<T>(&self, at: usize, count: usize) {
        for first in self.firsts {
            let later = first.wrapping_add(at * size_of::<T>() + AHEAD / 2);
            for line in 0..count * size_of::<T>() / LINE {
                prefetch(later.wrapping_add(line * LINE));
            }
        }
    }

    /// # Safety
    ///
    /// The run must be readable as `T`, and `at` below its count.
    #[inline(always)]
    pub unsafe fn read<T>(&self, run: usize, at: usize) -> T {
        // SAFETY: the caller's.
        unsafe { self.firsts[run].cast::<T>().add(at).read_unaligned() }
    }
}

/// The total of each run.
///
/// # Safety
///
/// The runs must be readable, here and in the functions below.
#[inline(always)]
pub(super) unsafe fn totals<F: Fold>(fold: F, runs: Streams) -> [F::Total; STREAMS] {
    let block = if F::IS_INTEGER { F::BLOCK } else { F::BLOCK.min(LANE_DEPTH * WIDTH) };
    let mut totals = [None; STREAMS];
    for at in (0..runs.count).step_by(block) {
        let part = runs.part::<F::Input>(at, block);
        // SAFETY: the part lies within the runs.
        let lanes = unsafe { lanes(fold, part) };
        for (run, total) in totals.iter_mut().enumerate() {
            let later = fold.total(lanes[run], part.starts[run], part.count);
            *total = Some(total.map_or(later, |earlier| fold.merge(earlier, later)));
        }
        if totals.iter().flatten().all(|&total| fold.is_settled(total)) {
            break;
        }
    }
    totals.map(|total| total.expect("a run has a value"))
}

/// One lane for each run, which is at most a block.
#[inline(always)]
pub(crate) unsafe fn lanes<F: Fold>(fold: F, runs: Streams) -> [F::Lane; STREAMS] {
    // SAFETY: every position that is read lies below the count.
    unsafe {
        let mut lanes = array::from_fn(|run| fold.start(runs.read(run, 0)));
        if !F::IS_INTEGER {
            return spread(fold, lanes, runs);
        }
        for at in 0..runs.count {
            for (run, lane) in lanes.iter_mut().enumerate() {
                *lane = fold.step(*lane, runs.read(run, at), at as u32);
            }
        }
        lanes
    }
}

/// [`lanes`], by way of [`WIDTH`] copies of each `started` lane.
#[inline(always)]
unsafe fn spread<F: Fold>(
    fold: F,
    started: [F::Lane; STREAMS],
    runs: Streams,
) -> [F::Lane; STREAMS] {
    let mut planes = MaybeUninit::<RunLanes<F>>::uninit();
    // SAFETY: planes are valid when uninitialised, all their lanes are started first, and each visit
    // reads values that the runs have left.
    unsafe {
        let planes = planes.assume_init_mut();
        for (run, started) in started.into_iter().enumerate() {
            (0..WIDTH).for_each(|lane| started.store(planes, run * WIDTH + lane));
        }
        // Four rows a visit are fastest, but with lanes of several numbers the compiler only
        // vectorises two.
        let rows = if size_of::<F::Lane>() > size_of::<f64>() { 2 } else { 4 };
        let mut at = 0;
        while at + rows * WIDTH <= runs.count {
            runs.prefetch::<F::Input>(at, rows * WIDTH);
            visit(fold, planes, runs, at, rows, WIDTH);
            at += rows * WIDTH;
        }
        if rows > 2 && at + 2 * WIDTH <= runs.count {
            visit(fold, planes, runs, at, 2, WIDTH);
            at += 2 * WIDTH;
        }
        for at in (at..runs.count).step_by(WIDTH) {
            visit(fold, planes, runs, at, 1, WIDTH.min(runs.count - at));
        }
        // The lanes of each run are combined by halves into its first.
        for half in [WIDTH / 2, WIDTH / 4, WIDTH / 8, WIDTH / 16] {
            for lane in 0..half {
                for at in (0..STREAMS).map(|run| run * WIDTH + lane) {
                    let (a, b) = (Lane::load(planes, at), Lane::load(planes, at + half));
                    fold.combine(a, b, half as u32).store(planes, at);
                }
            }
        }
        array::from_fn(|run| Lane::load(planes, run * WIDTH))
    }
}

/// Folds `rows` rows of each run, from value `at` on, into the first `width` of its lanes.
#[inline(always)]
unsafe fn visit<F: Fold>(
    fold: F,
    planes: &mut RunLanes<F>,
    runs: Streams,
    at: usize,
    rows: usize,
    width: usize,
) {
    for column in 0..width {
        for run in 0..STREAMS {
            // SAFETY: the caller has started the lanes, and the runs have these values.
            unsafe {
                let mut lane = F::Lane::load(planes, run * WIDTH + column);
                for at in (0..rows).map(|row| at + row * WIDTH) {
                    lane = fold.step(lane, runs.read(run, at + column), at as u32);
                }
                lane.store(planes, run * WIDTH + column);
            }
        }
    }
}
