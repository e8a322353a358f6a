//! What the transposing and shuffling kernels need of a vector register.

/// The bytes of a lane. Vector instructions rearrange bytes within a lane, never across.
pub(super) const LANE: usize = 16;

/// A register of one or two lanes.
///
/// # Safety
///
/// Every method needs the processor to have the implementing type's instruction set, and its
/// pointers to be valid for the bytes that it moves. They need no alignment.
pub(super) trait Vector: Copy {
    const LANES: usize;

    /// Loads the first lane from `first` and the second, if there is one, from `second`.
    unsafe fn load_lanes(first: *const u8, second: *const u8) -> Self;

    unsafe fn load(from: *const u8) -> Self;

    unsafe fn store(self, to: *mut u8);

    /// Interleaves the `WIDTH`-byte elements of each lane: the low halves, then the high halves.
    unsafe fn zip<const WIDTH: usize>(self, other: Self) -> (Self, Self);

    /// Picks bytes of each lane by index. An index of `0x80` gives zero.
    unsafe fn pick(self, indices: Self) -> Self;

    unsafe fn or(self, other: Self) -> Self;
}
