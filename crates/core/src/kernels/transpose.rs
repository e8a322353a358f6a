//! The transposing mover, for tiles whose rows start one unit apart in the source.

use super::gather::{Mover, Row, Tile};
use super::vector::{LANE, Vector};
use super::{Isa, LINE, prefetch};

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

fn build<const UNIT: usize, const SIDE: usize>(isa: Isa) -> Option<Mover> {
    match isa {
        Isa::Portable => None,
        #[cfg(target_arch = "x86_64")]
        Isa::Avx2 => Some(avx2::<UNIT, SIDE>),
        #[cfg(target_arch = "aarch64")]
        Isa::Neon => Some(transpose::<std::arch::aarch64::uint8x16_t, UNIT, SIDE>),
    }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
unsafe fn avx2<const UNIT: usize, const SIDE: usize>(tile: &Tile<'_>) {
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
        let starts = |from: *const u8, left: usize| -> [[*const u8; 2]; SIDE] {
            let start = |j: usize| from.wrapping_offset(*columns.get_unchecked(left + j));
            std::array::from_fn(|k| [start(k), start(k + strip - SIDE)])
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

/// Transposes the `SIDE` rows from `top` of the columns that begin at `starts`.
#[inline(always)]
unsafe fn block<V: Vector, const UNIT: usize, const SIDE: usize>(
    starts: &[[*const u8; 2]; SIDE],
    top: usize,
    rows: &[Row],
    dst: *mut u8,
) {
    // SAFETY: the caller vouches for these rows of these columns.
    unsafe {
        let mut block = [V::load_lanes(starts[0][0], starts[0][0]); SIDE];
        for (register, [first, second]) in block.iter_mut().zip(starts) {
            *register = V::load_lanes(first.add(top * UNIT), second.add(top * UNIT));
        }
        let block = transposed::<V, UNIT, SIDE>(block);
        for (register, row) in block.iter().zip(rows.get_unchecked(top..top + SIDE)) {
            register.store(dst.wrapping_offset(row.dst));
        }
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
