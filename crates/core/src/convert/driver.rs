//! Runs a plan: moves each tile, then writes its rows out.

use std::cell::Cell;
use std::mem::MaybeUninit;
use std::ops::Range;

use super::axes::{Odometer, Offset};
use super::plan::{Mover, Plan};
use super::values::{Run, Values};
use crate::Result;
use crate::kernels::gather::Tile;
use crate::kernels::shuffle::Places;
use crate::kernels::store::{Pattern, Store};
use crate::kernels::{LINE, prefetch, prefetch_far, transpose};
use crate::memory::try_vec;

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
    /// The source of the next tile.
    next: *const u8,
}

impl Driver<'_> {
    /// Converts a range of the plan's tiles.
    ///
    /// # Safety
    ///
    /// The pointers must be valid for the axes that were planned, and no other thread may be
    /// converting the same tiles.
    pub unsafe fn tiles(&self, range: Range<usize>) -> Result<()> {
        let lines = self.plan.scratch.div_ceil(LINE);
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
                if let Mover::None = plan.mover {
                    self.write_from_source(&patch)?;
                } else if scratch.is_null() {
                    self.move_tile(&patch, self.dst.offset(patch.at.dst), self.run.store);
                } else {
                    self.prefetch_edges(&patch);
                    self.move_tile(&patch, scratch, Store::Cached);
                    self.write_from_scratch(&patch, scratch)?;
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
        let starts = self.dst.addr().wrapping_add_signed(at.dst) | plan.border_bits;
        let shifts = plan.overlap > 0 && !starts.is_multiple_of(LINE);
        let steps = if shifts { left.min(own + plan.overlap) } else { own };
        let elements = plan.along.inner * plan.unit_elements;
        let follows = shifts && !plan.along.is_first(&odometer.position);
        odometer.advance();
        let next = self.src.wrapping_offset((plan.origin + odometer.offset).src);
        Patch { at, steps, rows, own: own * elements, moved: steps * elements, follows, next }
    }

    /// Rearranges a tile into `dst`.
    unsafe fn move_tile(&self, patch: &Patch, dst: *mut u8, store: Store) {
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
                    for row in tile.rows {
                        let element = std::slice::from_raw_parts(src.offset(row.src), unit);
                        store.fill(&Pattern::new(element), dst.offset(row.dst), len * unit);
                    }
                }
                Mover::Gather { kernel, strip } => {
                    for (i, columns) in columns.chunks(*strip).enumerate() {
                        kernel(&Tile { columns, dst: dst.add(i * strip * unit), ..tile });
                    }
                }
                Mover::Transpose { kernel, edge } => {
                    let is_large = len.min(rows) >= transpose::smallest_side(unit);
                    (if is_large { kernel } else { edge })(&tile);
                }
                Mover::Shuffle { steps: period, edge, .. } if steps < *period => edge(&tile),
                Mover::Shuffle { kernel, steps: period, step, .. } => {
                    let start = steps - period;
                    let last = (start as isize * step, start * plan.along.inner * unit);
                    let last = (!steps.is_multiple_of(*period)).then_some(last);
                    let step = *period as isize * step;
                    kernel.run(&tile, &Places { count: steps / period, step, last });
                }
            }
        }
    }

    /// Which of the moved elements of the row at `place` this tile writes. Where tiles overlap,
    /// the border between two moves up to the next cache line, so that both stream whole lines.
    #[inline]
    fn window(&self, patch: &Patch, place: Offset) -> Range<usize> {
        if !patch.follows && patch.moved == patch.own {
            return 0..patch.own;
        }
        let (start, shift) =
            (self.dst.addr().wrapping_add_signed(place.dst), self.values.to.size().ilog2());
        let border = |at: usize| {
            let to_line = start.wrapping_add(at << shift).wrapping_neg() % LINE;
            (at + (to_line >> shift)).min(patch.moved)
        };
        (if patch.follows { border(0) } else { 0 })..border(patch.own)
    }

    /// Asks for the lines that rows cover only in part, since those cannot be streamed.
    fn prefetch_edges(&self, patch: &Patch) {
        let is_inner = patch.follows && patch.moved > patch.own;
        if self.run.store == Store::Cached || self.plan.joined > 1 || is_inner {
            return;
        }
        for &place in &self.plan.places[..patch.rows] {
            let (place, window) = (patch.at + place, self.window(patch, patch.at + place));
            for edge in [window.start, window.end] {
                let edge = self.dst.wrapping_offset((place + self.plan.step * edge as isize).dst);
                if !edge.addr().is_multiple_of(LINE) {
                    prefetch(edge);
                }
            }
        }
    }

    unsafe fn write_from_source(&self, patch: &Patch) -> Result<()> {
        let places = &self.plan.places[..patch.rows];
        let source = |place: &Offset| self.src.wrapping_offset(patch.at.src + place.src);
        let lead = (patch.own * self.plan.unit).min(8 * LINE);
        for (i, place) in places.iter().enumerate() {
            // The processor finds the rest of a row by itself, but cannot guess where one starts.
            let following = places.get(i + 1).map_or(patch.next, source);
            (0..lead).step_by(LINE).for_each(|offset| prefetch(following.wrapping_add(offset)));
            // SAFETY: the row is dense in the source, and the caller vouches for the tile.
            unsafe { self.write(source(place), patch.at + *place, patch.own)? };
        }
        Ok(())
    }

    unsafe fn write_from_scratch(&self, patch: &Patch, scratch: *const u8) -> Result<()> {
        let (plan, rows) = (self.plan, patch.rows);
        // Reading and writing memory at once is faster than taking turns.
        let fetches = if plan.fetches_ahead { plan.columns.len() } else { 0 };
        let mut shares =
            plan.columns[..fetches].chunks(fetches.div_ceil(rows.div_ceil(plan.joined)).max(1));
        for i in (0..rows).step_by(plan.joined) {
            for &column in shares.next().unwrap_or_default() {
                let start = patch.next.wrapping_offset(column);
                (0..rows * plan.unit + LINE - 1)
                    .step_by(LINE)
                    .for_each(|at| prefetch_far(start.wrapping_add(at)));
            }
            let place = patch.at + plan.places[i];
            let window = self.window(patch, place);
            let count = window.len() * plan.joined.min(rows - i);
            // SAFETY: the mover has just filled these rows, and the caller vouches for the tile.
            // The tile before this one ends its window where this one starts.
            unsafe {
                let from =
                    scratch.offset(plan.rows[i].dst).add(window.start * self.values.from.size());
                self.write(from, place + plan.step * window.start as isize, count)?;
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
