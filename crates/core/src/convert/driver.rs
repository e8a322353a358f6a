//! Runs a plan: moves each tile, then writes its rows out.

use std::cell::Cell;
use std::mem::MaybeUninit;
use std::ops::Range;

use super::axes::{Odometer, Offset};
use super::plan::{Plan, Staging};
use super::tiling::Mover;
use super::values::{Run, Values};
use crate::error::Result;
use crate::kernels::bands::Overlapping;
use crate::kernels::gather::Tile;
use crate::kernels::shuffle::Periods;
use crate::kernels::store::{Pattern, Store};
use crate::kernels::{LINE, prefetch, prefetch_bytes, prefetch_partial_line, transpose};
use crate::memory::try_vec;

/// Past this many bytes of a run the processor has found it by itself.
const LONGEST_FETCH: usize = 1024;
/// How many runs ahead the destination is asked for.
const RUNS_AHEAD: usize = 2;

#[repr(align(64))]
struct CacheLine(#[expect(dead_code, reason = "only its size matters")] MaybeUninit<[u8; LINE]>);

thread_local! {
    static SCRATCH: Cell<Vec<CacheLine>> = const { Cell::new(Vec::new()) };
}

/// A plan with its data.
pub(super) struct Driver<'a> {
    pub plan: &'a Plan,
    pub values: &'a Values,
    pub run: Run<'a>,
    pub src: *const u8,
    pub dst: *mut u8,
}

// SAFETY: the pointers are only used through `tiles`, whose callers give threads distinct tiles.
unsafe impl Sync for Driver<'_> {}

/// One tile of a plan.
#[derive(Clone, Copy)]
struct Patch {
    at: Offset,
    /// The indices of the columns' blocked axis to move.
    steps: usize,
    rows: usize,
    /// The elements of a row, without and with those that overlap the next tile.
    own: usize,
    moved: usize,
    /// Whether the tile before overlaps this one.
    follows: bool,
    /// The source of the next tile, if it is worth prefetching.
    next: Option<*const u8>,
}

impl Driver<'_> {
    /// Converts a range of the plan's tiles.
    ///
    /// # Safety
    ///
    /// The pointers must be valid for the axes that were planned, and no other thread may be
    /// converting the same tiles.
    pub unsafe fn tiles(&self, range: Range<usize>) -> Result<()> {
        let lines = self.plan.scratch_bytes().div_ceil(LINE);
        if lines == 0 {
            // SAFETY: this function's contract, and the plan uses no scratch memory.
            return unsafe { self.walk(range, std::ptr::null_mut()) };
        }
        let mut scratch = SCRATCH.try_with(Cell::take).unwrap_or_default();
        if scratch.capacity() < lines {
            scratch = try_vec(lines)?;
        }
        // SAFETY: this function's contract, and the scratch memory is as large as planned.
        let result = unsafe { self.walk(range, scratch.as_mut_ptr().cast()) };
        _ = SCRATCH.try_with(|kept| kept.set(scratch));
        result
    }

    unsafe fn walk(&self, range: Range<usize>, scratch: *mut u8) -> Result<()> {
        let plan = self.plan;
        let mut odometer = Odometer::new(&plan.loops, range.start);
        for _ in range {
            let patch = self.patch(&mut odometer);
            // SAFETY: the tile lies within the planned axes, and `scratch` can hold it.
            unsafe {
                match &plan.staging {
                    None => {
                        let dst = self.dst.offset(patch.at.dst);
                        self.move_tile(&patch, dst, self.run.store, scratch);
                    }
                    Some(staging) if scratch.is_null() => {
                        self.write_from_source(&patch, staging)?
                    }
                    Some(staging) => {
                        self.prefetch_edges(&patch, staging);
                        self.move_tile(&patch, scratch, Store::Cached, std::ptr::null_mut());
                        self.write_from_scratch(&patch, staging, scratch)?;
                    }
                }
            }
        }
        Ok(())
    }

    /// The tile at the odometer's position, which then moves on.
    #[inline]
    fn patch(&self, odometer: &mut Odometer<'_>) -> Patch {
        let plan = self.plan;
        let at = plan.origin + odometer.offset;
        let (own, left) = plan.along.steps(&odometer.position);
        let rows = plan.across.inner * plan.across.steps(&odometer.position).0;
        let start = self.dst.addr().wrapping_add_signed(at.dst);
        let overlap = plan.overlap.at(start);
        let steps = left.min(own + overlap);
        let elements = plan.along.inner * plan.unit_elements;
        let follows = overlap > 0 && !plan.along.is_first(&odometer.position);
        odometer.advance();
        let next =
            plan.prefetches.then(|| self.src.wrapping_offset((plan.origin + odometer.offset).src));
        Patch { at, steps, rows, own: own * elements, moved: steps * elements, follows, next }
    }

    /// Rearranges a tile into `dst`. Only the banded mover, which is never staged, needs `scratch`.
    unsafe fn move_tile(&self, patch: &Patch, dst: *mut u8, store: Store, scratch: *mut u8) {
        let (plan, Patch { at, steps, rows, next, .. }) = (self.plan, *patch);
        let (src, unit) = (self.src.wrapping_offset(at.src), plan.unit);
        let len = steps * plan.along.inner;
        let columns = &plan.columns[..len.min(plan.columns.len())];
        let tile = Tile { src, dst, unit, columns, rows: &plan.rows[..rows], next };
        // SAFETY: the planner's tables describe the tile, and it chose a kernel that suits them.
        unsafe {
            match &plan.mover {
                Mover::None => {}
                Mover::Fill => {
                    for alike in tile.rows.chunk_by(|row, next| row.src == next.src) {
                        let element = std::slice::from_raw_parts(src.offset(alike[0].src), unit);
                        let pattern = Pattern::new(element);
                        for row in alike {
                            store.fill(&pattern, dst.offset(row.dst), len * unit);
                        }
                    }
                }
                Mover::Gather(kernel) | Mover::Strips(kernel) => kernel(&tile),
                Mover::Transpose { kernel, edge, clash, .. } => {
                    let missing_steps = plan.across.block - rows / plan.across.inner;
                    let rows = &plan.rows[..plan.rows.len() - missing_steps * plan.rows_per_step];
                    let room = plan.src_end - at.src;
                    transpose::move_within(&Tile { rows, ..tile }, room, *kernel, *edge, *clash);
                }
                Mover::Bands(bands) => {
                    let own = patch.own / plan.unit_elements;
                    bands.run(&Overlapping { tile, own, follows: patch.follows }, scratch);
                }
                Mover::Shuffle { steps: period, edge, .. } if steps < *period => edge(&tile),
                Mover::Shuffle { kernel, steps: period, step, .. } => {
                    let start = steps - period;
                    let last = (start as isize * step, start * plan.along.inner * unit);
                    let last = (!steps.is_multiple_of(*period)).then_some(last);
                    let step = *period as isize * step;
                    kernel.run(&tile, &Periods { count: steps / period, step, last });
                }
            }
        }
    }

    /// A tile's runs, and which elements of each it has.
    #[inline]
    fn runs<'s>(&self, patch: &Patch, staging: &'s Staging) -> (&'s [Offset], Range<usize>) {
        let (whole, across) = (staging.joined * patch.own, &self.plan.across);
        let Some(backwards) = staging.shortens else {
            return (&staging.runs[..patch.rows / staging.joined], 0..whole);
        };
        let len = whole / across.block * (patch.rows / across.inner);
        (&staging.runs, if backwards { whole - len..whole } else { 0..len })
    }

    /// Which elements of the run at `place` this tile writes, if not just `own`. Where tiles overlap,
    /// the border between two moves up to the next cache line, so that both stream whole lines.
    #[inline]
    fn written(&self, patch: &Patch, place: Offset, own: &Range<usize>) -> Range<usize> {
        if !patch.follows && patch.moved == patch.own {
            return own.clone();
        }
        let start = self.dst.addr().wrapping_add_signed(place.dst);
        let shift = self.values.to.size().ilog2();
        let border = |at: usize| {
            let to_line = start.wrapping_add(at << shift).wrapping_neg() % LINE;
            (at + (to_line >> shift)).min(patch.moved)
        };
        (if patch.follows { border(0) } else { 0 })..border(patch.own)
    }

    /// Asks for the lines that runs cover only in part, since those cannot be streamed.
    fn prefetch_edges(&self, patch: &Patch, staging: &Staging) {
        if self.run.store == Store::Cached || (patch.follows && patch.moved > patch.own) {
            return;
        }
        let (runs, own) = self.runs(patch, staging);
        for place in runs.iter().map(|&run| patch.at + run) {
            let written = self.written(patch, place, &own);
            for edge in [written.start, written.end] {
                let edge = self.dst.wrapping_offset((place + self.plan.step * edge as isize).dst);
                prefetch_partial_line(edge);
            }
        }
    }

    /// Asks for the start of a run of the destination, unless it is streamed. A store to a line that
    /// is not in the cache has to wait for it.
    #[inline]
    fn prefetch_run(&self, place: Offset, own: &Range<usize>) {
        if self.run.store == Store::Cached {
            let start = self.dst.wrapping_offset((place + self.plan.step * own.start as isize).dst);
            let len = (own.len() * self.values.to.size()).min(LONGEST_FETCH);
            (0..len + LINE - 1).step_by(LINE).for_each(|at| prefetch(start.wrapping_add(at)));
        }
    }

    unsafe fn write_from_source(&self, patch: &Patch, staging: &Staging) -> Result<()> {
        let runs = &staging.runs[..patch.rows];
        let source = |run: &Offset| self.src.wrapping_offset(patch.at.src + run.src);
        let lead = (patch.own * self.plan.unit).min(8 * LINE);
        for (i, run) in runs.iter().enumerate() {
            // The processor finds the rest of a run by itself, but cannot guess where one starts.
            if let Some(next) = patch.next {
                let following = runs.get(i + 1).map_or(next, source);
                (0..lead).step_by(LINE).for_each(|at| prefetch(following.wrapping_add(at)));
            }
            // SAFETY: the run is dense in the source, and the caller vouches for the tile.
            unsafe { self.write(source(run), patch.at + *run, patch.own)? };
        }
        Ok(())
    }

    unsafe fn write_from_scratch(
        &self,
        patch: &Patch,
        staging: &Staging,
        scratch: *const u8,
    ) -> Result<()> {
        let (plan, (runs, own)) = (self.plan, self.runs(patch, staging));
        // Reading and writing memory at once is faster than taking turns.
        let (next, columns) = match patch.next {
            Some(next) if staging.fetches_ahead => (next, &plan.columns[..]),
            _ => (self.src, &[][..]),
        };
        let span =
            plan.rows.last().map_or(0, |row| row.src as usize).min(LONGEST_FETCH) + plan.unit;
        let mut shares = columns.chunks(columns.len().div_ceil(runs.len()).max(1));
        for (i, &run) in runs.iter().enumerate() {
            for &column in shares.next().unwrap_or_default() {
                prefetch_bytes(next.wrapping_offset(column), span + LINE - 1);
            }
            if plan.prefetches
                && let Some(&later) = runs.get(i + RUNS_AHEAD)
            {
                self.prefetch_run(patch.at + later, &own);
            }
            let written = self.written(patch, patch.at + run, &own);
            // SAFETY: the mover has just filled these runs, and the caller vouches for the tile.
            // The tile before this one ends what it writes where this one starts.
            unsafe {
                let from = scratch.add(i * staging.pitch + written.start * self.values.from.size());
                self.write(
                    from,
                    patch.at + run + plan.step * written.start as isize,
                    written.len(),
                )?;
            }
        }
        Ok(())
    }

    #[inline(always)]
    unsafe fn write(&self, src: *const u8, at: Offset, count: usize) -> Result<()> {
        let (dst, channel) = (self.dst.wrapping_offset(at.dst), at.channel as usize);
        // SAFETY: the caller vouches for `count` elements on both sides.
        unsafe { self.values.write(src, dst, count, channel, &self.run) }
    }
}
