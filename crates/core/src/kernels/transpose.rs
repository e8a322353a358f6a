//! The transposing mover, for tiles whose rows start one unit apart in the source.

use super::gather::{Mover, Tile};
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
    for left in (0..columns.len()).step_by(strip) {
        let (ahead, later) = match left + strip {
            end if end >= columns.len() => (next, 0),
            end => (src, end.min(columns.len() - strip)),
        };
        let left = left.min(columns.len() - strip);
        let (now, later) = (&columns[left..][..strip], &columns[later..][..strip]);
        for top in (0..rows.len()).step_by(SIDE) {
            if (top * UNIT).is_multiple_of(LINE) {
                let ahead = ahead.wrapping_add(top * UNIT);
                later.iter().for_each(|&column| prefetch(ahead.wrapping_offset(column)));
            }
            let top = top.min(rows.len() - SIDE);
            let from = src.wrapping_add(top * UNIT);
            // SAFETY: a lane is `SIDE` rows of one column, which are adjacent in the source, and
            // a register is `strip` columns of one row, which are adjacent in the destination.
            unsafe {
                let mut block = [V::load_lanes(from.offset(now[0]), from.offset(now[0])); SIDE];
                for (k, register) in block.iter_mut().enumerate() {
                    let second = now[k + strip - SIDE];
                    *register = V::load_lanes(from.offset(now[k]), from.offset(second));
                }
                for _ in 0..SIDE.ilog2() {
                    let before = block;
                    for k in 0..SIDE / 2 {
                        (block[2 * k], block[2 * k + 1]) =
                            before[k].zip::<UNIT>(before[k + SIDE / 2]);
                    }
                }
                for (register, row) in block.iter().zip(rows.get_unchecked(top..top + SIDE)) {
                    register.store(dst.offset(row.dst).add(left * UNIT));
                }
            }
        }
    }
}
