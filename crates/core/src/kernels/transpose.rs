//! The transposing mover, for tiles whose rows start one unit apart in the source.

use std::mem::MaybeUninit;

use super::gather::{Mover, Row, Tile};
use super::vector::{LANE, Vector};
use super::{Isa, LINE, prefetch, prefetch_bytes};

/// The destination of a row that is only a gap between the others, and is read but not written.
pub(crate) const GAP: isize = isize::MIN;
/// The most rows of a tile that [`through_copy`] takes.
pub(crate) const MOST_COPIED_ROWS: usize = 1536;
/// The bytes of one row of the strip that any transposing mover goes down.
const WIDEST_STRIP: usize = 2 * LANE;
/// How many columns ahead [`through_copy`] asks for the source.
const COLUMNS_AHEAD: usize = 8;

/// The units on a side of the smallest tile that a transposing mover takes.
pub(crate) const fn smallest_side(unit: usize) -> usize {
    LANE.div_ceil(unit)
}

/// The transposing mover for `unit`, if there is one.
///
/// Beyond [`Tile`]'s contract it needs `rows[i].src == i * unit`, and both sides to have at least
/// [`smallest_side`] units.
pub(crate) fn mover(isa: Isa, unit: usize) -> Option<Mover> {
    match unit {
        1 => build::<1, 16>(isa),
        2 => build::<2, 8>(isa),
        4 => build::<4, 4>(isa),
        8 => build::<8, 2>(isa),
        _ => None,
    }
}

/// Moves a tile of any size: as much as it can with the transposing `kernel`, and the rest with `edge`.
/// If its last rows are gaps, those are read only within `room` bytes of the tile's source.
///
/// # Safety
///
/// That of `kernel`, but for the tile's size. If its columns `clash`, that of [`through_copy`].
#[inline]
pub(crate) unsafe fn move_within(
    tile: &Tile<'_>,
    room: isize,
    kernel: Mover,
    edge: Mover,
    clash: bool,
) {
    let Tile { unit, columns, rows, .. } = *tile;
    let mut width = columns.len();
    if rows.last().is_some_and(|row| row.dst == GAP) {
        let last_start = room - (rows.len() * unit) as isize;
        // Without an early exit, the usual case is told in vectors.
        if columns.iter().fold(0, |signs, &column| signs | (last_start - column)) < 0 {
            width = columns.iter().take_while(|&&column| column <= last_start).count();
        }
    }
    if width.min(rows.len()) < smallest_side(unit) {
        width = 0;
    }
    let (most, rest) = columns.split_at(width);
    // SAFETY: the two parts divide the tile's columns between them, and `edge` gets no gaps.
    unsafe {
        match (most.is_empty(), clash) {
            (true, _) => {}
            (false, false) => kernel(&Tile { columns: most, ..*tile }),
            (false, true) => through_copy(kernel, &Tile { columns: most, ..*tile }),
        }
        if !rest.is_empty() {
            let dst = tile.dst.wrapping_add(width * unit);
            for rows in rows.split(|row| row.dst == GAP) {
                edge(&Tile { dst, columns: rest, rows, ..*tile });
            }
        }
    }
}

/// Runs the transposing `mover` on a tile whose columns compete for the same cache sets.
///
/// The mover comes back to each line of a strip several times, and would find it evicted by the
/// other columns. So each strip is first copied, a column at a time, to where its lines do not clash.
///
/// # Safety
///
/// That of `mover`. The tile may have at most [`MOST_COPIED_ROWS`] rows.
unsafe fn through_copy(mover: Mover, tile: &Tile<'_>) {
    #[repr(align(64))]
    struct Strip([MaybeUninit<u8>; WIDEST_STRIP * (MOST_COPIED_ROWS + 2 * LINE)]);

    let Tile { src, dst, unit, columns, rows, next } = *tile;
    let (width, column_bytes) = ((WIDEST_STRIP / unit).min(columns.len()), rows.len() * unit);
    assert!(rows.len() <= MOST_COPIED_ROWS);
    // An odd number of lines spreads the columns over all cache sets.
    let pitch = (column_bytes.div_ceil(LINE) | 1) * LINE;
    let places: [isize; WIDEST_STRIP] = std::array::from_fn(|k| (k * pitch) as isize);
    let mut strip = Strip([MaybeUninit::uninit(); _]);
    let strip = strip.0.as_mut_ptr().cast::<u8>();
    for left in (0..columns.len()).step_by(width) {
        // The last strip overlaps the one before it.
        let left = left.min(columns.len() - width);
        for (k, &column) in columns[left..left + width].iter().enumerate() {
            if let Some(next) = next {
                let ahead = left + k + COLUMNS_AHEAD;
                let later = match columns.get(ahead) {
                    Some(&column) => src.wrapping_offset(column),
                    None => next.wrapping_offset(columns[ahead % columns.len()]),
                };
                prefetch_bytes(later, column_bytes + LINE - 1);
            }
            // SAFETY: a column's units are adjacent in the source, and its place has room for them.
            unsafe {
                strip.add(k * pitch).copy_from_nonoverlapping(src.offset(column), column_bytes)
            };
        }
        let (dst, columns) = (dst.wrapping_add(left * unit), &places[..width]);
        // SAFETY: the strip now holds these columns of the tile, and is at least a lane wide.
        unsafe { mover(&Tile { src: strip, dst, columns, next: None, ..*tile }) };
    }
}

fn build<const UNIT: usize, const SIDE: usize>(isa: Isa) -> Option<Mover> {
    match isa {
        Isa::Portable => None,
        #[cfg(target_arch = "x86_64")]
        Isa::Avx2 => Some(avx2::<UNIT, SIDE>),
        #[cfg(target_arch = "x86_64")]
        Isa::Avx512 => Some(avx512::<UNIT, SIDE>),
        #[cfg(target_arch = "aarch64")]
        Isa::Neon => Some(transpose::<std::arch::aarch64::uint8x16_t, UNIT, SIDE>),
    }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
unsafe fn avx2<const UNIT: usize, const SIDE: usize>(tile: &Tile<'_>) {
    // SAFETY: the mover's contract, and AVX2 is enabled.
    unsafe { by_width::<UNIT, SIDE>(tile) }
}

/// AVX-512 has twice the registers, so that a block of bytes fits them. Its wider ones gain nothing.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512f,avx512bw,avx512vl")]
unsafe fn avx512<const UNIT: usize, const SIDE: usize>(tile: &Tile<'_>) {
    // SAFETY: the mover's contract, and AVX-512 includes AVX2.
    unsafe { by_width::<UNIT, SIDE>(tile) }
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
unsafe fn by_width<const UNIT: usize, const SIDE: usize>(tile: &Tile<'_>) {
    use std::arch::x86_64::{__m128i, __m256i};
    // SAFETY: AVX2 covers both registers, and the tile is wide enough for the one chosen.
    unsafe {
        if tile.columns.len() >= 2 * SIDE {
            transpose::<__m256i, UNIT, SIDE>(tile);
        } else {
            transpose::<__m128i, UNIT, SIDE>(tile);
        }
    }
}

/// Goes down one strip of columns at a time, so that the source is read in a few long streams,
/// and prefetches the next strip. The last block on each side overlaps the one before it.
#[inline(always)]
unsafe fn transpose<V: Vector, const UNIT: usize, const SIDE: usize>(tile: &Tile<'_>) {
    let Tile { src, dst, columns, rows, next, .. } = *tile;
    let strip = SIDE * V::LANES;
    let (last_left, last_top) = (columns.len() - strip, rows.len() - SIDE);
    let mut left = 0;
    // SAFETY: no strip starts past `last_left` and no block past `last_top`, so all are in the
    // tile. A lane is `SIDE` rows of one column, which are adjacent in the source, and a register
    // is `strip` columns of one row, which are adjacent in the destination.
    unsafe {
        let starts = |from: *const u8, left: usize| {
            strip_starts::<V, SIDE>(from, columns.get_unchecked(left..left + strip))
        };
        loop {
            let (now, to) = (starts(src, left), dst.wrapping_add(left * UNIT));
            let following = (left + strip).min(last_left);
            let mut top = 0;
            if let Some(next) = next {
                let later = if left < last_left { starts(src, following) } else { starts(next, 0) };
                while top + LINE / UNIT <= rows.len() {
                    for lanes in &later {
                        lanes[..V::LANES]
                            .iter()
                            .for_each(|lane| prefetch(lane.wrapping_add(top * UNIT)));
                    }
                    for _ in 0..LINE / LANE {
                        block::<V, UNIT, SIDE>(&now, top, rows, to);
                        top += SIDE;
                    }
                }
            }
            while top < rows.len() {
                block::<V, UNIT, SIDE>(&now, top.min(last_top), rows, to);
                top += SIDE;
            }
            if left == last_left {
                return;
            }
            left = following;
        }
    }
}

/// Where each lane of each register of a block begins, for a strip of these `columns`.
#[inline(always)]
pub(super) fn strip_starts<V: Vector, const SIDE: usize>(
    src: *const u8,
    columns: &[isize],
) -> [[*const u8; 2]; SIDE] {
    let (mut starts, columns) = ([[src; 2]; SIDE], &columns[..V::LANES * SIDE]);
    for (k, lanes) in starts.iter_mut().enumerate() {
        let last_lane = k + (V::LANES - 1) * SIDE;
        *lanes = [src.wrapping_offset(columns[k]), src.wrapping_offset(columns[last_lane])];
    }
    starts
}

/// Moves the `SIDE` rows from `top` of the columns that begin at `starts`.
#[inline(always)]
unsafe fn block<V: Vector, const UNIT: usize, const SIDE: usize>(
    starts: &[[*const u8; 2]; SIDE],
    top: usize,
    rows: &[Row],
    dst: *mut u8,
) {
    // SAFETY: the caller vouches for these rows of these columns.
    unsafe {
        let block = load_block::<V, UNIT, SIDE>(starts, top);
        for (register, row) in block.iter().zip(rows.get_unchecked(top..top + SIDE)) {
            if row.dst != GAP {
                register.store(dst.wrapping_offset(row.dst));
            }
        }
    }
}

/// The `SIDE` rows from `top` of the columns that begin at `starts`, a register for each.
///
/// # Safety
///
/// They must be readable, and the processor must have `V`'s instruction set.
#[inline(always)]
pub(super) unsafe fn load_block<V: Vector, const UNIT: usize, const SIDE: usize>(
    starts: &[[*const u8; 2]; SIDE],
    top: usize,
) -> [V; SIDE] {
    // SAFETY: this function's contract.
    unsafe {
        let mut block = [V::load_lanes(starts[0][0], starts[0][0]); SIDE];
        for (register, [first, second]) in block.iter_mut().zip(starts) {
            *register = V::load_lanes(first.add(top * UNIT), second.add(top * UNIT));
        }
        transposed::<V, UNIT, SIDE>(block)
    }
}

/// Transposes the square of `SIDE` units a side in each lane of the registers.
///
/// # Safety
///
/// The processor must have `V`'s instruction set.
#[inline(always)]
pub(super) unsafe fn transposed<V: Vector, const UNIT: usize, const SIDE: usize>(
    mut block: [V; SIDE],
) -> [V; SIDE] {
    for _ in 0..SIDE.ilog2() {
        let before = block;
        for k in 0..SIDE / 2 {
            // SAFETY: the caller's.
            (block[2 * k], block[2 * k + 1]) =
                unsafe { before[k].zip::<UNIT>(before[k + SIDE / 2]) };
        }
    }
    block
}
