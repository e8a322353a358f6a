//! The way through a tile, band by band and slice by slice, and each slice's way into a stage.

use std::arch::x86_64::__m256i;
use std::ops::Range;
use std::ptr::copy_nonoverlapping;

use super::staged::Staged;
use super::{Overlapping, PITCH, Shape, stage_bytes};
use crate::kernels::gather::Tile;
use crate::kernels::transpose::{load_block, strip_starts};
use crate::kernels::vector::Vector;
use crate::kernels::{LINE, prefetch_far};

/// The kernel for `unit`, if there is one. It needs AVX2, and gains nothing from AVX-512.
pub(super) fn kernel(unit: usize) -> Option<unsafe fn(&Overlapping<'_>, Shape, *mut u8)> {
    match unit {
        1 => Some(by_bands::<1, 16>),
        2 => Some(by_bands::<2, 8>),
        4 => Some(by_bands::<4, 4>),
        8 => Some(by_bands::<8, 2>),
        _ => None,
    }
}

/// Some rows of a band.
#[derive(Clone)]
pub(super) struct Slice {
    pub columns: Range<usize>,
    pub rows: Range<usize>,
    pub is_in_last_band: bool,
}

/// How a tile is cut into slices.
struct Cuts {
    /// The columns that hold what the tile writes.
    columns: Range<usize>,
    rows: usize,
    /// Whether bands may end within a line. If not, the second starts at column `head`.
    carries: bool,
    head: usize,
    /// The columns and rows of a whole slice, and the fewest rows that are worth one.
    width: usize,
    depth: usize,
    least_depth: usize,
}

impl Cuts {
    #[inline(always)]
    fn new<const UNIT: usize, const SIDE: usize>(whole: &Overlapping<'_>, shape: Shape) -> Self {
        let Overlapping { tile, own, follows } = *whole;
        // If all rows reach a line at the same column, bands can start there and carry nothing.
        let carries = !tile.dst.addr().is_multiple_of(UNIT)
            || tile.rows.iter().any(|row| !(row.dst as usize).is_multiple_of(LINE));
        let next_line = |column: usize| {
            column + tile.dst.addr().wrapping_add(column * UNIT).wrapping_neg() % LINE / UNIT
        };
        let (head, end) =
            if carries { (0, own + LINE / UNIT) } else { (next_line(0), next_line(own)) };
        let end = end.min(tile.columns.len());
        let columns = if follows { head..end } else { 0..end };
        let (width, depth) = (shape.width / UNIT, shape.depth / UNIT);
        Self { columns, rows: tile.rows.len(), carries, head, width, depth, least_depth: SIDE }
    }

    /// The slice that starts at this column and this row, if the tile has one.
    #[inline(always)]
    fn slice(&self, left: usize, top: usize) -> Option<Slice> {
        let right = if left < self.head { self.head } else { left + self.width };
        let is_last = self.rows - top < self.depth + self.least_depth;
        (left < self.columns.end).then(|| Slice {
            columns: left..right.min(self.columns.end),
            rows: top..if is_last { self.rows } else { top + self.depth },
            is_in_last_band: right >= self.columns.end,
        })
    }

    #[inline(always)]
    fn first(&self) -> Option<Slice> {
        self.slice(self.columns.start, 0)
    }

    #[inline(always)]
    fn after(&self, slice: &Slice) -> Option<Slice> {
        if slice.rows.end < self.rows {
            self.slice(slice.columns.start, slice.rows.end)
        } else {
            self.slice(slice.columns.end, 0)
        }
    }
}

/// # Safety
///
/// That of [`Bands::run`](super::Bands::run), and `SIDE` units must fill a lane.
#[target_feature(enable = "avx2")]
unsafe fn by_bands<const UNIT: usize, const SIDE: usize>(
    whole: &Overlapping<'_>,
    shape: Shape,
    scratch: *mut u8,
) {
    let (tile, cuts) = (&whole.tile, Cuts::new::<UNIT, SIDE>(whole, shape));
    let (mut stage, mut other_stage) = (scratch, scratch.wrapping_add(stage_bytes(UNIT)));
    let held = scratch.wrapping_add(2 * stage_bytes(UNIT));
    let (mut next, mut waiting) = (cuts.first(), Staged::NOTHING);
    while let Some(slice) = next {
        next = cuts.after(&slice);
        let mut ahead = match &next {
            Some(next) => Ahead::new(tile, tile.src, next),
            None => {
                Ahead::new(tile, tile.next.unwrap_or(tile.src), &cuts.first().expect("a slice"))
            }
        };
        let staged = Staged::new(whole, &slice, stage);
        staged.prefetch_partial_lines();
        // SAFETY: the stage has a row, and `held` a line, for each of the slice's rows. Lines are
        // held as bytes, which need not be initialised. What waits is in the other stage.
        unsafe {
            if cuts.carries && slice.columns.start > 0 {
                for (i, row) in slice.rows.clone().enumerate() {
                    copy_nonoverlapping(held.add(row * LINE), stage.add(i * PITCH), LINE);
                }
            }
            if tile.columns.len() >= __m256i::LANES * SIDE && tile.rows.len() >= SIDE {
                fill_by_blocks::<UNIT, SIDE>(tile, &slice, stage, &mut ahead, &mut waiting);
            } else {
                fill_by_units(tile, &slice, stage);
            }
            waiting.write_all();
            if cuts.carries && !slice.is_in_last_band {
                for (i, row) in slice.rows.enumerate() {
                    let last_line = stage.add(i * PITCH + shape.width);
                    copy_nonoverlapping(last_line, held.add(row * LINE), LINE);
                }
            }
        }
        waiting = staged;
        (stage, other_stage) = (other_stage, stage);
    }
    // SAFETY: the last slice is in its stage.
    unsafe { waiting.write_all() };
}

/// Transposes a slice into `stage`. Each turn reads a line's worth of each column of a strip, and
/// does its share of fetching what is `ahead` and of writing what is `waiting`.
///
/// # Safety
///
/// That of [`by_bands`]. The tile must be as wide as a strip, and the slice have `SIDE` rows.
#[inline(always)]
unsafe fn fill_by_blocks<const UNIT: usize, const SIDE: usize>(
    tile: &Tile<'_>,
    slice: &Slice,
    stage: *mut u8,
    ahead: &mut Ahead<'_>,
    waiting: &mut Staged<'_>,
) {
    let (strip, Slice { columns, rows, .. }) = (__m256i::LANES * SIDE, slice.clone());
    let turns = columns.len().div_ceil(strip) * rows.len().div_ceil(LINE / UNIT);
    let share = waiting.len().div_ceil(turns);
    for left in columns.clone().step_by(strip) {
        // The tile's last strip overlaps the one before it, and so may cover held bytes.
        let left = left.min(tile.columns.len() - strip);
        let starts = strip_starts::<__m256i, SIDE>(tile.src, &tile.columns[left..left + strip]);
        let corner = stage.wrapping_add(LINE + left * UNIT - columns.start * UNIT);
        let mut top = rows.start;
        while top < rows.end {
            ahead.fetch(strip);
            let turn_end = rows.end.min(top + LINE / UNIT);
            while top < turn_end {
                // The slice's last block overlaps the one before it too.
                let at = top.min(rows.end - SIDE);
                // SAFETY: these rows of these columns are in the tile. A band is whole strips at
                // most, so they have a place in the stage.
                unsafe {
                    let block = load_block::<__m256i, UNIT, SIDE>(&starts, at);
                    for (k, register) in block.iter().enumerate() {
                        register.store(corner.add((at - rows.start + k) * PITCH));
                    }
                }
                top += SIDE;
            }
            // SAFETY: the caller's promise.
            unsafe { waiting.write(share) };
        }
    }
}

/// Fills the stage for a tile that is too small for registers, under the contract of [`by_bands`].
#[cold]
unsafe fn fill_by_units(tile: &Tile<'_>, slice: &Slice, stage: *mut u8) {
    for (i, row) in tile.rows[slice.rows.clone()].iter().enumerate() {
        for (j, &column) in tile.columns[slice.columns.clone()].iter().enumerate() {
            // SAFETY: this unit is in the tile, and has this place in the stage.
            unsafe {
                let place = stage.add(i * PITCH + LINE + j * tile.unit);
                copy_nonoverlapping(tile.src.offset(row.src + column), place, tile.unit);
            }
        }
    }
}

/// What has not yet been asked for of the next slice's source.
struct Ahead<'a> {
    src: *const u8,
    columns: &'a [isize],
    /// The bytes of each column, and how many of them are done in the first strip.
    bytes: usize,
    done: usize,
}

impl<'a> Ahead<'a> {
    /// For a `slice` of the tile of this shape that starts at `src`.
    #[inline(always)]
    fn new(tile: &Tile<'a>, src: *const u8, slice: &Slice) -> Self {
        Self {
            // A line that two slices share is fetched for the earlier.
            src: src.wrapping_add(slice.rows.start * tile.unit + LINE - 1),
            columns: &tile.columns[slice.columns.clone()],
            bytes: slice.rows.len() * tile.unit,
            done: 0,
        }
    }

    /// Asks for one more line of each column of a strip.
    #[inline(always)]
    fn fetch(&mut self, strip: usize) {
        let Some((now, later)) = self.columns.split_at_checked(strip) else { return };
        for &column in now {
            prefetch_far(self.src.wrapping_add(self.done).wrapping_offset(column));
        }
        self.done += LINE;
        if self.done >= self.bytes {
            (self.columns, self.done) = (later, 0);
        }
    }
}
