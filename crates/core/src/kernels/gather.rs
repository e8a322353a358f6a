//! The general mover: any tile, one unit at a time, for units of any width.

use super::{Isa, LINE, build_for, prefetch};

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
    /// The source of the tile that comes next, if prefetching pays. It need not be valid.
    pub next: Option<*const u8>,
}

impl Tile<'_> {
    /// How far ahead of any of this tile's source to prefetch.
    #[inline(always)]
    pub(super) fn ahead(&self) -> Option<usize> {
        self.next.map(|next| next.addr().wrapping_sub(self.src.addr()))
    }
}

/// Moves a [`Tile`].
pub(crate) type Mover = unsafe fn(&Tile<'_>);

/// The columns that a strip mover goes down at once: as many as a cache set has lines.
const STRIP: usize = 8;

/// Gives `$build::<U>(isa)` for the [`Unit`] of `$unit` bytes. Only wide ones gain from AVX2.
macro_rules! by_width {
    ($build:ident, $isa:expr, $unit:expr) => {
        match $unit {
            1 => $build::<Exact<1>>(Isa::Portable),
            2 => $build::<Exact<2>>(Isa::Portable),
            3 => $build::<Ends<2>>(Isa::Portable),
            4 => $build::<Exact<4>>(Isa::Portable),
            5..8 => $build::<Ends<4>>(Isa::Portable),
            8 => $build::<Exact<8>>(Isa::Portable),
            9..16 => $build::<Ends<8>>(Isa::Portable),
            16 => $build::<Exact<16>>(Isa::Portable),
            17..=32 => $build::<Ends<16>>(Isa::Portable),
            33..=64 => $build::<Ends<32>>($isa),
            _ => $build::<Long>($isa),
        }
    };
}

/// The mover for units of `unit` bytes that finishes each row before the next.
pub(crate) fn mover(isa: Isa, unit: usize) -> Mover {
    by_width!(by_rows, isa, unit)
}

/// The mover for units of `unit` bytes that goes down a few columns at once, for tiles whose
/// columns lie far apart in the source.
pub(crate) fn strip_mover(isa: Isa, unit: usize) -> Mover {
    if unit >= LINE { mover(isa, unit) } else { by_width!(by_strips, isa, unit) }
}

/// Copies a unit from each of `sources`, end to end, to `dst`. All must be valid, and apart from it.
pub(crate) type Collector = unsafe fn(sources: &[*const u8], dst: *mut u8, unit: usize);

/// The collector for units of `unit` bytes.
pub(crate) fn collector(isa: Isa, unit: usize) -> Collector {
    by_width!(by_addresses, isa, unit)
}

fn by_addresses<U: Unit>(isa: Isa) -> Collector {
    build_for!(isa, fn<U: Unit>(sources: &[*const u8], dst: *mut u8, unit: usize) {
        let unit = U::bytes(unit);
        for (j, &src) in sources.iter().enumerate() {
            // SAFETY: `Collector`'s contract.
            unsafe { U::copy(src, dst.add(j * unit), unit, None) };
        }
    })
}

fn by_rows<U: Unit>(isa: Isa) -> Mover {
    build_for!(isa, fn<U: Unit>(tile: &Tile<'_>) {
        // SAFETY: `Tile`'s contract.
        unsafe { move_columns::<U>(tile, tile.columns, 0) }
    })
}

fn by_strips<U: Unit>(isa: Isa) -> Mover {
    build_for!(isa, fn<U: Unit>(tile: &Tile<'_>) {
        // SAFETY: `Tile`'s contract, and each call starts where the one before stopped.
        unsafe {
            let done = move_strips::<U, STRIP>(tile, 0);
            let done = move_strips::<U, { STRIP / 2 }>(tile, done);
            let done = move_strips::<U, { STRIP / 4 }>(tile, done);
            move_strips::<U, 1>(tile, done);
        }
    })
}

/// Moves whole strips of `N` columns from column `first` on, and gives the first that is left.
#[inline(always)]
unsafe fn move_strips<U: Unit, const N: usize>(tile: &Tile<'_>, mut first: usize) -> usize {
    // A copy of the offsets can stay in registers.
    for &strip in tile.columns[first..].as_chunks::<N>().0 {
        // SAFETY: `Tile`'s contract, and these columns start at `first`.
        unsafe { move_columns::<U>(tile, &strip, first) };
        first += N;
    }
    first
}

/// Moves the `columns` of `tile` that start at its `first`.
#[inline(always)]
unsafe fn move_columns<U: Unit>(tile: &Tile<'_>, columns: &[isize], first: usize) {
    let (Tile { src, dst, rows, .. }, unit, ahead) = (*tile, U::bytes(tile.unit), tile.ahead());
    for row in rows {
        let src = src.wrapping_offset(row.src);
        let dst = dst.wrapping_offset(row.dst).wrapping_add(first * unit);
        for (j, &column) in columns.iter().enumerate() {
            // SAFETY: these are the addresses that `Tile` describes.
            unsafe { U::copy(src.wrapping_offset(column), dst.add(j * unit), unit, ahead) };
        }
    }
}

/// A way to copy the units of a range of widths.
trait Unit {
    #[inline(always)]
    fn bytes(unit: usize) -> usize {
        unit
    }

    /// Both pointers must be valid for `unit` bytes. The next tile lies `ahead` of this one.
    unsafe fn copy(src: *const u8, dst: *mut u8, unit: usize, ahead: Option<usize>);
}

struct Exact<const N: usize>;

impl<const N: usize> Unit for Exact<N> {
    #[inline(always)]
    fn bytes(_: usize) -> usize {
        N
    }

    #[inline(always)]
    unsafe fn copy(src: *const u8, dst: *mut u8, _: usize, _: Option<usize>) {
        // SAFETY: the unit has `N` bytes.
        unsafe { std::ptr::copy_nonoverlapping(src, dst, N) }
    }
}

/// Units of `N` to `2 * N` bytes, as two overlapping copies.
struct Ends<const N: usize>;

impl<const N: usize> Unit for Ends<N> {
    #[inline(always)]
    unsafe fn copy(src: *const u8, dst: *mut u8, unit: usize, ahead: Option<usize>) {
        if N >= 16
            && let Some(ahead) = ahead
        {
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
    unsafe fn copy(src: *const u8, dst: *mut u8, unit: usize, ahead: Option<usize>) {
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
