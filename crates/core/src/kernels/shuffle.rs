//! The shuffling mover, for rows that repeat a short pattern of nearby source bytes.
//!
//! One kernel serves interleaving, de-interleaving, reversal, small steps and byte swaps: each
//! output register is the union of a few source windows, each rearranged by a byte shuffle.

use super::gather::Tile;
use super::vector::{LANE, Vector};
use super::{Isa, prefetch};

const MOST_LANES: usize = 2;
const ZERO: u8 = 0x80;

/// One source window for each lane of a register, and which of its bytes go where.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Tap {
    indices: [[u8; LANE]; MOST_LANES],
    windows: [isize; MOST_LANES],
}

/// How to write one period of a row.
pub(crate) struct Shuffle {
    isa: Isa,
    /// `depth` taps for each register of the period.
    taps: Vec<Tap>,
    depth: usize,
    /// The period's bytes in the destination.
    bytes: usize,
}

impl Shuffle {
    /// The bytes of a register, which a period must have at least, if `isa` can shuffle.
    pub fn register_bytes(isa: Isa) -> Option<usize> {
        match isa {
            Isa::Portable => None,
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2 => Some(2 * LANE),
            #[cfg(target_arch = "aarch64")]
            Isa::Neon => Some(LANE),
        }
    }

    /// The shuffle for a period of units at the source offsets `period`, if it beats moving them
    /// one by one. Every window lies between the period's lowest and highest source byte.
    pub fn new(isa: Isa, unit: usize, period: &[isize]) -> Option<Self> {
        let (register, bytes) = (Self::register_bytes(isa)?, period.len() * unit);
        let last_window = period.iter().max()? + unit as isize - LANE as isize;
        if bytes < register || last_window < *period.iter().min()? {
            return None;
        }
        let sources: Vec<isize> = period.iter().flat_map(|&at| at..at + unit as isize).collect();
        let lanes = || {
            let starts = (0..bytes).step_by(register).map(|start| start.min(bytes - register));
            starts.map(|start| sources[start..start + register].chunks(LANE))
        };
        let depth = lanes().flatten().map(|lane| windows(lane, last_window).count()).max()?;
        if depth * unit > LANE + LANE / 4 || (unit >= 8 && depth > 1) {
            return None;
        }
        let idle = Tap { indices: [[ZERO; LANE]; MOST_LANES], windows: [last_window; MOST_LANES] };
        let mut taps = vec![idle; bytes.div_ceil(register) * depth];
        for (taps, lanes) in taps.chunks_mut(depth).zip(lanes()) {
            for (side, lane) in lanes.enumerate() {
                for (tap, window) in taps.iter_mut().zip(windows(lane, last_window)) {
                    tap.windows[side] = window;
                    for (index, &source) in tap.indices[side].iter_mut().zip(lane) {
                        let within = (window..window + LANE as isize).contains(&source);
                        *index = if within { (source - window) as u8 } else { ZERO };
                    }
                }
            }
        }
        Some(Self { isa, taps, depth, bytes })
    }

    /// Writes, in each row of `tile`, one period at each of `places`. The tile's columns are unused.
    ///
    /// # Safety
    ///
    /// At each place, the period's destination and the whole span of its source must be valid.
    pub unsafe fn run(&self, tile: &Tile<'_>, places: &Places) {
        #[cfg(target_arch = "x86_64")]
        #[target_feature(enable = "avx2")]
        unsafe fn avx2(shuffle: &Shuffle, tile: &Tile<'_>, places: &Places) {
            // SAFETY: the outer function's contract, and AVX2 is enabled.
            unsafe { shuffle.by_depth::<std::arch::x86_64::__m256i>(tile, places) }
        }
        match self.isa {
            Isa::Portable => unreachable!("`new` makes no portable shuffle"),
            #[cfg(target_arch = "x86_64")]
            // SAFETY: this function's contract, and the variant proves the instruction set.
            Isa::Avx2 => unsafe { avx2(self, tile, places) },
            #[cfg(target_arch = "aarch64")]
            // SAFETY: this function's contract, and the variant proves the instruction set.
            Isa::Neon => unsafe { self.by_depth::<std::arch::aarch64::uint8x16_t>(tile, places) },
        }
    }

    /// Gives the compiler the usual depths as constants, so that it unrolls the taps.
    #[inline(always)]
    unsafe fn by_depth<V: Vector>(&self, tile: &Tile<'_>, places: &Places) {
        // SAFETY: `run`'s contract.
        unsafe {
            match self.depth {
                1 => self.rows::<V>(tile, places, 1),
                2 => self.rows::<V>(tile, places, 2),
                3 => self.rows::<V>(tile, places, 3),
                4 => self.rows::<V>(tile, places, 4),
                depth => self.rows::<V>(tile, places, depth),
            }
        }
    }

    /// Writes one register of the period at every place before the next, so that its taps stay in
    /// registers. The tile is small enough to stay in the first-level cache meanwhile.
    #[inline(always)]
    unsafe fn rows<V: Vector>(&self, tile: &Tile<'_>, places: &Places, depth: usize) {
        let register = V::LANES * LANE;
        let ahead = tile.next.addr().wrapping_sub(tile.src.addr());
        for row in tile.rows {
            for (index, taps) in self.taps.chunks_exact(depth).enumerate() {
                let src = tile.src.wrapping_offset(row.src);
                let at = (index * register).min(self.bytes - register);
                let dst = tile.dst.wrapping_offset(row.dst).wrapping_add(at);
                let write = |from: isize, to: usize| {
                    let src = src.wrapping_offset(from);
                    prefetch(src.wrapping_offset(taps[0].windows[0]).wrapping_add(ahead));
                    // SAFETY: by `new`, the windows lie within the period's span, and the register
                    // within its destination.
                    unsafe { combine::<V>(src, taps, depth).store(dst.add(to)) }
                };
                (0..places.count).for_each(|i| write(i as isize * places.step, i * self.bytes));
                if let Some((from, to)) = places.last {
                    write(from, to);
                }
            }
        }
    }
}

/// Where in a row the periods lie.
pub(crate) struct Places {
    /// How many lie end to end from the row's start.
    pub count: usize,
    /// The source bytes from one of those to the next.
    pub step: isize,
    /// The source and destination offsets of one more, which overlaps them to finish the row.
    pub last: Option<(isize, usize)>,
}

#[inline(always)]
unsafe fn combine<V: Vector>(src: *const u8, taps: &[Tap], depth: usize) -> V {
    // SAFETY: the caller vouches for the windows, and passes `depth` taps.
    unsafe {
        let tap = |k: usize| taps.get_unchecked(k);
        let mut sum = tap(0).apply::<V>(src);
        for k in 1..depth {
            sum = sum.or(tap(k).apply(src));
        }
        sum
    }
}

impl Tap {
    #[inline(always)]
    unsafe fn apply<V: Vector>(&self, src: *const u8) -> V {
        let [first, second] = self.windows;
        // SAFETY: the caller vouches for the windows, and `indices` fills the widest register.
        unsafe {
            let window = V::load_lanes(src.wrapping_offset(first), src.wrapping_offset(second));
            window.pick(V::load(self.indices.as_ptr().cast()))
        }
    }
}

/// The fewest windows, none starting past `last`, that cover the source offsets of one lane.
fn windows(lane: &[isize], last: isize) -> impl Iterator<Item = isize> {
    let from =
        move |low: isize| lane.iter().copied().filter(|&at| at >= low).min().map(|at| at.min(last));
    std::iter::successors(from(isize::MIN), move |window| from(window + LANE as isize))
}
