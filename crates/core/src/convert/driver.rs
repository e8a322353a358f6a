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
use crate::kernels::{LINE, prefetch, transpose};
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
            let at = plan.origin + odometer.offset;
            let steps = plan.along.steps(&odometer.position);
            let rows = plan.across.inner * plan.across.steps(&odometer.position);
            let count = steps * plan.along.inner * plan.unit_elements;
            odometer.advance();
            let next = self.src.wrapping_offset((plan.origin + odometer.offset).src);
            // SAFETY: the tile lies within the planned axes, and `scratch` can hold it.
            unsafe {
                if let Mover::None = plan.mover {
                    self.write_from_source(at, rows, count, next)?;
                } else if scratch.is_null() {
                    self.move_tile(at, self.dst.offset(at.dst), steps, rows, next);
                } else {
                    self.prefetch_edges(at, rows, count);
                    self.move_tile(at, scratch, steps, rows, next);
                    self.write_from_scratch(at, rows, count, scratch)?;
                }
            }
        }
        Ok(())
    }

    /// Rearranges the tile at `at` into `dst`, with `steps` indices of its columns' blocked axis.
    unsafe fn move_tile(
        &self,
        at: Offset,
        dst: *mut u8,
        steps: usize,
        rows: usize,
        next: *const u8,
    ) {
        let plan = self.plan;
        let (src, unit, len) =
            (self.src.wrapping_offset(at.src), plan.unit, steps * plan.along.inner);
        let columns = &plan.columns[..len.min(plan.columns.len())];
        let tile = Tile { src, dst, unit, columns, rows: &plan.rows[..rows], next };
        // SAFETY: the planner's tables describe the tile, and it chose a kernel that suits them.
        unsafe {
            match &plan.mover {
                Mover::None => {}
                Mover::Fill => {
                    for row in tile.rows {
                        let pattern =
                            Pattern::new(std::slice::from_raw_parts(src.offset(row.src), unit));
                        Store::Cached.fill(&pattern, dst.offset(row.dst), len * unit);
                    }
                }
                Mover::Gather { kernel, strip } => {
                    for (i, columns) in columns.chunks(*strip).enumerate() {
                        kernel(&Tile { columns, dst: dst.add(i * strip * unit), ..tile });
                    }
                }
                Mover::Transpose { kernel, edge } => {
                    (if len.min(rows) >= transpose::smallest_side(unit) { kernel } else { edge })(
                        &tile,
                    );
                }
                Mover::Shuffle { steps: period, edge, .. } if steps < *period => edge(&tile),
                Mover::Shuffle { kernel, steps: period, step, .. } => {
                    let start = steps - period;
                    let last = (start as isize * step, start * plan.along.inner * unit);
                    let last = (!steps.is_multiple_of(*period)).then_some(last);
                    kernel.run(
                        &tile,
                        &Places { count: steps / period, step: *period as isize * step, last },
                    );
                }
            }
        }
    }

    /// Asks for the lines that rows cover only in part, since those cannot be streamed.
    fn prefetch_edges(&self, at: Offset, rows: usize, count: usize) {
        if self.run.store == Store::Cached || self.plan.joined > 1 || super::knob("EDGE", 1) == 0 {
            return;
        }
        for place in &self.plan.places[..rows] {
            let start = self.dst.wrapping_offset(at.dst + place.dst);
            for edge in [start, start.wrapping_offset(count as isize * self.run.dst_step)] {
                if !edge.addr().is_multiple_of(LINE) {
                    prefetch(edge);
                }
            }
        }
    }

    unsafe fn write_from_source(
        &self,
        at: Offset,
        rows: usize,
        count: usize,
        next: *const u8,
    ) -> Result<()> {
        let places = &self.plan.places[..rows];
        let lead = (count * self.plan.unit).min(8 * LINE);
        for (i, &place) in places.iter().enumerate() {
            // The processor finds the rest of a row by itself, but cannot guess where one starts.
            let following =
                places.get(i + 1).map_or(next, |row| self.src.wrapping_offset(at.src + row.src));
            (0..lead).step_by(LINE).for_each(|offset| prefetch(following.wrapping_add(offset)));
            // SAFETY: the row is dense in the source, and the caller vouches for the tile.
            unsafe { self.write(self.src.offset(at.src + place.src), at + place, count)? };
        }
        Ok(())
    }

    unsafe fn write_from_scratch(
        &self,
        at: Offset,
        rows: usize,
        count: usize,
        scratch: *const u8,
    ) -> Result<()> {
        let plan = self.plan;
        for i in (0..rows).step_by(plan.joined) {
            let joined = plan.joined.min(rows - i);
            // SAFETY: the mover has just filled these rows, and the caller vouches for the tile.
            unsafe {
                self.write(scratch.offset(plan.rows[i].dst), at + plan.places[i], joined * count)?
            };
        }
        Ok(())
    }

    #[inline(always)]
    unsafe fn write(&self, src: *const u8, at: Offset, count: usize) -> Result<()> {
        // SAFETY: the caller vouches for `count` elements on both sides.
        unsafe {
            self.values.write(src, self.dst.offset(at.dst), count, at.channel as usize, &self.run)
        }
    }
}
