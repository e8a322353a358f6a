//! The general mover: any tile, one unit at a time, for units of any width.

use super::{Isa, build_for, prefetch};

/// Where one row of a tile starts, in bytes from the tile's own pointers.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Row {
    pub src: isize,
    pub dst: isize,
}

/// A block of units to move. Unit `j` of a row goes from `src + row.src + columns[j]` to
/// `dst + row.dst + j * unit`.
///
/// A mover needs all those to be valid, and the source's to be apart from the destination's.
#[derive(Clone, Copy)]
pub(crate) struct Tile<'a> {
    pub src: *const u8,
    pub dst: *mut u8,
    /// The bytes that move as one: an element, or a run of them that is dense on both sides.
    pub unit: usize,
    pub columns: &'a [isize],
    pub rows: &'a [Row],
    /// The source of the tile that comes next, to prefetch. It need not be valid.
    pub next: *const u8,
}

/// Moves a [`Tile`].
pub(crate) type Mover = unsafe fn(&Tile<'_>);

/// The mover for units of `unit` bytes.
pub(crate) fn mover(isa: Isa, unit: usize) -> Mover {
    match unit {
        1 => build::<Exact<1>>(Isa::Portable),
        2 => build::<Exact<2>>(Isa::Portable),
        3 => build::<Ends<2>>(Isa::Portable),
        4 => build::<Exact<4>>(Isa::Portable),
        5..8 => build::<Ends<4>>(Isa::Portable),
        8 => build::<Exact<8>>(Isa::Portable),
        9..16 => build::<Ends<8>>(Isa::Portable),
        16 => build::<Exact<16>>(Isa::Portable),
        17..=32 => build::<Ends<16>>(Isa::Portable),
        33..=64 => build::<Ends<32>>(isa),
        _ => build::<Long>(isa),
    }
}

fn build<U: Unit>(isa: Isa) -> Mover {
    build_for!(isa, fn<U: Unit>(tile: &Tile<'_>) {
        let Tile { src, dst, columns, rows, next, .. } = *tile;
        let unit = U::bytes(tile.unit);
        let ahead = next.addr().wrapping_sub(src.addr());
        for row in rows {
            let (src, dst) = (src.wrapping_offset(row.src), dst.wrapping_offset(row.dst));
            for (j, &column) in columns.iter().enumerate() {
                // SAFETY: these are the addresses that `Tile` describes.
                unsafe { U::copy(src.wrapping_offset(column), dst.add(j * unit), unit, ahead) };
            }
        }
    })
}

/// A way to copy the units of a range of widths.
trait Unit {
    #[inline(always)]
    fn bytes(unit: usize) -> usize {
        unit
    }

    /// Both pointers must be valid for `unit` bytes. The next tile lies `ahead` of this one.
    unsafe fn copy(src: *const u8, dst: *mut u8, unit: usize, ahead: usize);
}

struct Exact<const N: usize>;

impl<const N: usize> Unit for Exact<N> {
    #[inline(always)]
    fn bytes(_: usize) -> usize {
        N
    }

    #[inline(always)]
    unsafe fn copy(src: *const u8, dst: *mut u8, _: usize, _: usize) {
        // SAFETY: the unit has `N` bytes.
        unsafe { std::ptr::copy_nonoverlapping(src, dst, N) }
    }
}

/// Units of `N` to `2 * N` bytes, as two overlapping copies.
struct Ends<const N: usize>;

impl<const N: usize> Unit for Ends<N> {
    #[inline(always)]
    unsafe fn copy(src: *const u8, dst: *mut u8, unit: usize, ahead: usize) {
        if N >= 16 {
            prefetch(src.wrapping_add(ahead));
        }
        // SAFETY: the unit has at least `N` bytes.
        unsafe {
            std::ptr::copy_nonoverlapping(src, dst, N);
            std::ptr::copy_nonoverlapping(src.add(unit - N), dst.add(unit - N), N);
        }
    }
}

/// Units of more than 64 bytes.
struct Long;

impl Unit for Long {
    #[inline(always)]
    unsafe fn copy(src: *const u8, dst: *mut u8, unit: usize, ahead: usize) {
        let mut at = 0;
        // SAFETY: each piece of 64 bytes lies within the unit.
        unsafe {
            while at < unit - 64 {
                Ends::<32>::copy(src.add(at), dst.add(at), 64, ahead);
                at += 64;
            }
            Ends::<32>::copy(src.add(unit - 64), dst.add(unit - 64), 64, ahead);
        }
    }
}

/// Spreads `count` dense elements of `size` bytes, one every `step` bytes.
///
/// # Safety
///
/// All those addresses must be valid, and `size` must be a dtype's.
pub(crate) unsafe fn scatter(src: *const u8, dst: *mut u8, count: usize, size: usize, step: isize) {
    unsafe fn each<const N: usize>(src: *const u8, dst: *mut u8, count: usize, step: isize) {
        for i in 0..count {
            // SAFETY: the outer function's contract.
            unsafe {
                std::ptr::copy_nonoverlapping(src.add(i * N), dst.offset(i as isize * step), N)
            };
        }
    }
    // SAFETY: `N` is the element's size.
    unsafe {
        match size {
            1 => each::<1>(src, dst, count, step),
            2 => each::<2>(src, dst, count, step),
            4 => each::<4>(src, dst, count, step),
            8 => each::<8>(src, dst, count, step),
            _ => each::<16>(src, dst, count, step),
        }
    }
}
