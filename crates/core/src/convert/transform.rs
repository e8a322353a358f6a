//! The engine's front: one conversion, ready to run on any pair of layouts.

use std::ops::Range;

use super::axes::{self, Axes, Axis, Offset};
use super::constants::{Normalisation, Tables};
use super::driver::Driver;
use super::plan::Plan;
use super::recent::{Request, with_plan};
use super::tiling::{ELEMENT_COST, Job, TASKS_PER_THREAD};
use super::values::{Run, Values};
use crate::dtype::{DType, Scalar};
use crate::error::Result;
use crate::kernels::gather::{self, Row, Tile};
use crate::kernels::store::{Pattern, Store};
use crate::kernels::{Caches, Isa, gaps};
use crate::threads::{get_num_threads, parallel_ranges};

/// A plain copy of less traffic than this is done before a second thread could wake.
const PARALLEL_FROM: usize = 1 << 20;
const SMALLEST_TASK: usize = 128 << 10;
/// Long enough that two threads seldom fault on the same huge page.
const LARGEST_TASK: usize = 16 << 20;
const FEW: usize = 64;
/// Runs of one channel shorter than this are worth tables with an entry per element.
const SHORT_CHANNEL_RUN: usize = 64;
const LONGEST_STRETCHED_PERIOD: usize = 16 << 10;

/// The two sides of one copy, with strides in elements and in the source's order of axes.
#[derive(Clone, Copy)]
pub struct Operands<'a> {
    /// The extents of both.
    pub shape: &'a [usize],
    /// The source's first element.
    pub src: *const u8,
    /// The source's strides.
    pub src_strides: &'a [isize],
    /// The destination's first element.
    pub dst: *mut u8,
    /// The destination's strides.
    pub dst_strides: &'a [isize],
}

// SAFETY: the pointers are only used by unsafe functions, whose callers say who may write.
unsafe impl Sync for Operands<'_> {}

/// A conversion between two dtypes, with its constants.
pub struct Transform {
    pub(super) values: Values,
    channel_axis: Option<usize>,
    store: Store,
}

impl Transform {
    /// A plain cast, which raises on overflow.
    #[inline]
    pub fn cast(from: DType, to: DType) -> Result<Self> {
        Self::new(from, to, &Normalisation::default(), None, false)
    }

    #[inline]
    pub(super) fn new(
        from: DType,
        to: DType,
        normalisation: &Normalisation,
        channel_axis: Option<usize>,
        saturate: bool,
    ) -> Result<Self> {
        let values = Values::new(from, to, normalisation, saturate)?;
        let channel_axis =
            channel_axis.filter(|_| values.tables.as_ref().is_some_and(|t| t.period > 1));
        Ok(Self { values, channel_axis, store: Store::Cached })
    }

    /// Whether the destination gets the source's very bits.
    #[inline]
    pub fn only_moves(&self) -> bool {
        self.values.only_moves()
    }

    /// Prepares for an output of `nbytes` in all, which may be streamed past the cache. From then
    /// on every copy must be made inside [`Transform::share`].
    #[inline]
    pub fn expect_output(&mut self, nbytes: usize) {
        self.store = Store::for_output(Isa::current(), nbytes);
    }

    /// Splits `count` items that take as long as copying `nbytes` into ranges, and runs `task` on each,
    /// on several threads if that pays.
    #[inline]
    pub fn share(
        &self,
        count: usize,
        nbytes: usize,
        task: &(dyn Fn(Range<usize>) -> Result<()> + Sync),
    ) -> Result<()> {
        let fenced = |range| {
            let result = task(range);
            self.store.fence();
            result
        };
        if nbytes < PARALLEL_FROM || count < 2 {
            return fenced(0..count);
        }
        let task_bytes =
            (nbytes / (TASKS_PER_THREAD * get_num_threads())).clamp(SMALLEST_TASK, LARGEST_TASK);
        parallel_ranges(count, count.div_ceil(nbytes / task_bytes), &fenced)
    }

    /// Converts every element of the source into the destination, on several threads if that pays.
    ///
    /// # Safety
    ///
    /// The source must be readable from its lowest element to its highest, and each element of the
    /// destination writable, at an address of its own, and unused by others. The two must be
    /// apart, or else the same elements of one dtype if the conversion does more than move. The
    /// channel axis must have as many indices as the constants.
    #[inline(always)]
    pub unsafe fn copy(&self, operands: &Operands<'_>) -> Result<()> {
        // SAFETY: this function's contract; a run is all of the elements, dense on both sides.
        unsafe {
            match self.as_short_run(operands) {
                Some(0) => Ok(()),
                Some(count) => self.write_run(operands.src, operands.dst, count),
                None => self.copy_planned(operands),
            }
        }
    }

    /// [`Transform::copy`] for `count` elements that are dense on both sides.
    ///
    /// # Safety
    ///
    /// That of [`Transform::copy`], and no constant may be per channel.
    #[inline(always)]
    pub unsafe fn copy_run(&self, src: *const u8, dst: *mut u8, count: usize) -> Result<()> {
        let operands = Operands { shape: &[count], src, src_strides: &[1], dst, dst_strides: &[1] };
        // SAFETY: this function's contract.
        unsafe { self.copy(&operands) }
    }

    /// Converts `count` dense elements on this thread. Per-channel constants start at the first.
    ///
    /// # Safety
    ///
    /// That of [`Transform::copy`], and a channel axis must be the run's innermost.
    #[inline(always)]
    pub(super) unsafe fn write_run(
        &self,
        src: *const u8,
        dst: *mut u8,
        count: usize,
    ) -> Result<()> {
        let run = self.run(self.values.to.size() as isize, self.channel_axis.is_some(), None);
        // SAFETY: this function's contract.
        unsafe { self.values.write(src, dst, count, 0, &run) }
    }

    /// [`Transform::copy`], where that writes the whole of an output.
    #[inline]
    pub(super) unsafe fn copy_whole(&mut self, operands: &Operands<'_>) -> Result<()> {
        self.expect_output(operands.shape.iter().product::<usize>() * self.values.to.size());
        // SAFETY: the caller's promise.
        let result = unsafe { self.copy(operands) };
        self.store.fence();
        result
    }

    /// The number of elements, if they need no plan: none, or one dense run for one thread.
    #[inline(always)]
    fn as_short_run(&self, operands: &Operands<'_>) -> Option<usize> {
        let Operands { shape, src_strides, dst_strides, .. } = *operands;
        let (mut count, mut dense) =
            (1, self.channel_axis.is_none_or(|axis| axis + 1 == shape.len()));
        for ((&extent, &src), &dst) in shape.iter().zip(src_strides).zip(dst_strides).rev() {
            dense &= extent == 1 || (src == count as isize && dst == count as isize);
            count *= extent;
        }
        let cost = self.values.from.size() + self.values.to.size() + ELEMENT_COST;
        (count == 0 || (dense && count.saturating_mul(cost) < PARALLEL_FROM)).then_some(count)
    }

    #[inline]
    fn run<'a>(&'a self, dst_step: isize, cycles: bool, tables: Option<&'a Tables>) -> Run<'a> {
        Run {
            dst_step,
            cycles,
            tables: tables.or(self.values.tables.as_deref()),
            store: self.store,
        }
    }

    /// Moves a few elements as the rows of one tile, which takes less time than planning would.
    unsafe fn move_few(&self, operands: &Operands<'_>) {
        let Operands { shape, src, src_strides, dst, dst_strides } = *operands;
        let unit = self.values.to.size();
        let (mut rows, mut filled) = ([Row { src: 0, dst: 0 }; FEW], 1);
        for ((&extent, src), dst) in shape.iter().zip(src_strides).zip(dst_strides).rev() {
            for i in filled..filled * extent {
                let before = rows[i - filled];
                rows[i] = Row {
                    src: before.src + src * unit as isize,
                    dst: before.dst + dst * unit as isize,
                };
            }
            filled *= extent;
        }
        let tile = Tile { src, dst, unit, columns: &[0], rows: &rows[..filled], next: None };
        // SAFETY: the rows are the operands' elements, which the caller vouches for.
        unsafe { gather::strip_mover(Isa::Portable, unit)(&tile) }
    }

    unsafe fn copy_planned(&self, operands: &Operands<'_>) -> Result<()> {
        if self.values.only_moves() && operands.shape.iter().product::<usize>() <= FEW {
            // SAFETY: `copy`'s contract, and the operands are not empty.
            unsafe { self.move_few(operands) };
            return Ok(());
        }
        let (request, tables) = self.request(operands)?;
        // SAFETY: `copy`'s contract, and the plan was made for these operands' layouts.
        with_plan(request, |plan| unsafe {
            self.execute(plan, tables.as_ref(), operands.src, operands.dst)
        })
    }

    /// What to plan for operands that are not empty. The plan may need tables of its own.
    #[inline]
    pub(super) fn request(&self, operands: &Operands<'_>) -> Result<(Request, Option<Tables>)> {
        let (src_size, dst_size) = (self.values.from.size(), self.values.to.size());
        let mut axes = Axes::new();
        for (axis, &extent) in operands.shape.iter().enumerate().filter(|(_, extent)| **extent > 1)
        {
            let step = Offset {
                src: operands.src_strides[axis] * src_size as isize,
                dst: operands.dst_strides[axis] * dst_size as isize,
                channel: (self.channel_axis == Some(axis)).into(),
            };
            axes.push(Axis { extent, step });
        }
        let (mut origin, mut tables) = (Offset::default(), None);
        if self.channel_axis.is_some() {
            origin = axes::order(&mut axes);
            tables = self.stretch_channels(&mut axes)?;
        }
        let period =
            tables.as_ref().or(self.values.tables.as_deref()).map_or(1, |tables| tables.period);
        let job = Job {
            isa: Isa::current(),
            caches: Caches::current(),
            threads: get_num_threads(),
            src_size,
            dst_size,
            period,
            computes: !self.values.only_moves(),
            streams: self.store != Store::Cached,
            reads_gaps: gaps::are_readable(),
            traffic: axes::count(&axes).saturating_mul(src_size + dst_size),
        };
        Ok((Request { axes, origin, job }, tables))
    }

    /// Where each channel's run is short, makes every element of it a channel of its own, so that
    /// the axes can merge into long rows again.
    fn stretch_channels(&self, axes: &mut Axes) -> Result<Option<Tables>> {
        let channel = axes.iter().position(|axis| axis.step.channel != 0);
        let (Some(tables), Some(channel @ 1..)) = (&self.values.tables, channel) else {
            return Ok(None);
        };
        let (run, period) = (axes::count(&axes[..channel]), axes::count(&axes[..=channel]));
        if run >= SHORT_CHANNEL_RUN || period > LONGEST_STRETCHED_PERIOD.min(axes::count(axes) / 4)
        {
            return Ok(None);
        }
        let mut step = 1;
        for axis in &mut axes[..=channel] {
            axis.step.channel = step;
            step *= axis.extent as isize;
        }
        tables.stretched(run).map(Some)
    }

    /// The pointers must meet [`Transform::copy`]'s contract for the layouts that were planned.
    pub(super) unsafe fn execute(
        &self,
        plan: &Plan,
        tables: Option<&Tables>,
        src: *const u8,
        dst: *mut u8,
    ) -> Result<()> {
        let run = self.run(plan.step.dst, plan.step.channel != 0, tables);
        let driver = Driver { plan, values: &self.values, run, src, dst };
        let tiles = axes::count(&plan.loops);
        // SAFETY: this function's contract, and the ranges never meet.
        let task = |range| unsafe { driver.tiles(range) };
        if plan.work < PARALLEL_FROM { task(0..tiles) } else { self.share(tiles, plan.work, &task) }
    }

    /// What writes `value` into this conversion's output, as padding.
    pub fn filler(&self, value: Scalar) -> Result<Filler> {
        let dtype = self.values.to;
        let pattern = Pattern::new(&value.encode(dtype)?[..dtype.size()]);
        Ok(Filler { pattern, transform: Self { store: self.store, ..Self::cast(dtype, dtype)? } })
    }
}

/// Writes one value over regions of an output, under the rules of the [`Transform`] that made it.
pub struct Filler {
    pattern: Pattern,
    transform: Transform,
}

impl Filler {
    /// Fills `count` dense elements.
    ///
    /// # Safety
    ///
    /// They must be writable, and unused by others.
    #[inline]
    pub unsafe fn fill_dense(&self, dst: *mut u8, count: usize) {
        let Transform { values, store, .. } = &self.transform;
        // SAFETY: this function's contract.
        unsafe { store.fill(&self.pattern, dst, count * values.to.size()) }
    }

    /// [`Filler::fill_dense`], for elements that may be written again.
    ///
    /// # Safety
    ///
    /// They must be writable, and unused by others.
    #[inline]
    pub unsafe fn fill_cached(&self, dst: *mut u8, count: usize) {
        // SAFETY: this function's contract.
        unsafe { Store::Cached.fill(&self.pattern, dst, count * self.transform.values.to.size()) }
    }

    /// Fills a strided region.
    ///
    /// # Safety
    ///
    /// That of [`Transform::copy`] for its destination.
    pub unsafe fn fill(&self, dst: *mut u8, shape: &[usize], dst_strides: &[isize]) -> Result<()> {
        if let ([count], [1]) = (shape, dst_strides) {
            // SAFETY: the region is dense, and the caller vouches for it.
            unsafe { self.fill_dense(dst, *count) };
            return Ok(());
        }
        let (src, src_strides) =
            (self.pattern.as_ptr(), &[0; crate::layout::MAX_RANK][..shape.len()]);
        // SAFETY: the source is one element that we own, and the caller vouches for the rest.
        unsafe { self.transform.copy(&Operands { shape, src, src_strides, dst, dst_strides }) }
    }
}
