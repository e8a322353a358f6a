//! The banded mover: a large transpose that goes past the cache, straight into its destination.
//!
//! Memory is only fast while it is read and written at once, and in few streams. So the mover goes
//! down a *band* of a few columns, a short *slice* of rows at a time. It transposes each slice into
//! a stage in the cache, and between those reads it streams out the slice before.
//!
//! Only whole cache lines can be streamed, and a row may start anywhere in one. So what a band
//! leaves of a row's last line is *held*, and goes before the next band's bytes in the stage.
#![cfg_attr(not(target_arch = "x86_64"), allow(dead_code, reason = "only x86 streams"))]

#[cfg(target_arch = "x86_64")]
mod staged;
#[cfg(target_arch = "x86_64")]
mod walk;

use super::gather::Tile;
use super::vector::LANE;
use super::{Isa, LINE};

/// The bytes that a slice has of each of its rows, and of each of its columns.
#[derive(Clone, Copy)]
struct Shape {
    width: usize,
    depth: usize,
}

/// Two stages of this shape fit the first-level cache, if units have four bytes or more.
const SHALLOW: Shape = Shape { width: LONGEST_SIDE, depth: LONGEST_SIDE / 2 };
/// A band of smaller units has more columns than the processor can follow, so each is read further.
const DEEP: Shape = Shape { width: LONGEST_SIDE, depth: LONGEST_SIDE };
/// Columns that compete for the same cache sets evict each other, unless they are few.
const NARROW: Shape = Shape { width: LONGEST_SIDE / 2, depth: LONGEST_SIDE };
const LONGEST_SIDE: usize = 4 * LINE;
/// A row of a stage: a held line, and then the band's bytes.
const PITCH: usize = LINE + LONGEST_SIDE;

/// A band's last slice takes in the rows that would be too few to fill a lane.
const fn stage_bytes(unit: usize) -> usize {
    (LONGEST_SIDE + LANE) / unit * PITCH
}

/// A tile, and how it shares its first and last lines with its neighbours along the rows.
///
/// The border between two tiles moves up to the next cache line, in each row. For that, a tile has
/// the columns of one more line than its `own`, or as many as there are.
#[derive(Clone, Copy)]
pub(crate) struct Overlapping<'a> {
    pub tile: Tile<'a>,
    pub own: usize,
    /// Whether the tile before this one reaches into it.
    pub follows: bool,
}

/// The banded mover for units of one size.
#[derive(Clone, Copy)]
pub(crate) struct Bands {
    kernel: unsafe fn(&Overlapping<'_>, Shape, scratch: *mut u8),
    shape: Shape,
    unit: usize,
}

impl Bands {
    /// The mover for `unit`, if there is one.
    pub fn new(isa: Isa, unit: usize, columns_clash: bool) -> Option<Self> {
        let kernel = match isa {
            Isa::Portable => None,
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2 | Isa::Avx512 => walk::kernel(unit),
            #[cfg(target_arch = "aarch64")]
            Isa::Neon => None,
        };
        let shape = match unit {
            _ if columns_clash => NARROW,
            1 | 2 => DEEP,
            _ => SHALLOW,
        };
        Some(Self { kernel: kernel?, shape, unit })
    }

    /// Room for two stages, and for what each of a tile's `rows` carries.
    pub fn scratch_bytes(&self, rows: usize) -> usize {
        2 * stage_bytes(self.unit) + rows * LINE
    }

    /// Moves a tile.
    ///
    /// # Safety
    ///
    /// [`Tile`]'s contract, and `rows[i].src == i * unit`. `scratch` must have
    /// [`Bands::scratch_bytes`]. This thread must fence before anything else touches the rows.
    pub unsafe fn run(&self, tile: &Overlapping<'_>, scratch: *mut u8) {
        // SAFETY: this function's contract, and the kernel came from an `Isa` that has it.
        unsafe { (self.kernel)(tile, self.shape, scratch) }
    }
}
