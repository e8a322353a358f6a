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
        // A tap costs about as much as moving a unit and a half.
        if depth > 1 && depth * unit > LANE * 3 / 4 {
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

    // No closures here: they would be compiled without the caller's instruction set.
    #[inline(always)]
    unsafe fn rows<V: Vector>(&self, tile: &Tile<'_>, places: &Places, depth: usize) {
        let (register, bytes, ahead) = (V::LANES * LANE, self.bytes, tile.ahead());
        let (all, Places { count, step, last }) = (&self.taps[..], *places);
        // A copy of the taps of a period of one register can stay in registers.
        let few: [Tap; 4] = std::array::from_fn(|k| all[k.min(depth - 1)]);
        let quick = if bytes == register && depth <= few.len() { count } else { 0 };
        for row in tile.rows {
            let src = tile.src.wrapping_offset(row.src);
            let dst = tile.dst.wrapping_offset(row.dst);
            // SAFETY: by `new`, the windows lie within a period's span, and each register within
            // its destination. There are `depth` taps for each register.
            unsafe {
                for i in 0..quick {
                    let src = src.wrapping_offset(i as isize * step);
                    combine::<V>(src, few.as_ptr(), depth, ahead).store(dst.add(i * register));
                }
                for i in quick..count + usize::from(last.is_some()) {
                    let (from, to) =
                        last.filter(|_| i == count).unwrap_or((i as isize * step, i * bytes));
                    let (src, mut taps, mut at) = (src.wrapping_offset(from), all.as_ptr(), 0);
                    while at < bytes {
                        combine::<V>(src, taps, depth, ahead)
                            .store(dst.add(to + at.min(bytes - register)));
                        (taps, at) = (taps.add(depth), at + register);
                    }
                }
            }
        }
    }
}

/// Where in a row the periods lie.
#[derive(Clone, Copy)]
pub(crate) struct Places {
    /// How many lie end to end from the row's start.
    pub count: usize,
    /// The source bytes from one of those to the next.
    pub step: isize,
    /// The source and destination offsets of one more, which overlaps them to finish the row.
    pub last: Option<(isize, usize)>,
}

#[inline(always)]
unsafe fn combine<V: Vector>(
    src: *const u8,
    taps: *const Tap,
    depth: usize,
    ahead: Option<usize>,
) -> V {
    // SAFETY: the caller vouches for the windows, and passes `depth` taps.
    unsafe {
        if let Some(ahead) = ahead {
            // Windows that are adjacent in the source share their lines.
            prefetch(src.wrapping_offset((*taps).windows[0]).wrapping_add(ahead));
            if depth > 2 {
                prefetch(src.wrapping_offset((*taps).windows[V::LANES - 1]).wrapping_add(ahead));
            }
        }
        let mut sum = (*taps).apply::<V>(src);
        for k in 1..depth {
            sum = sum.or((*taps.add(k)).apply(src));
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
