//! The shuffling mover, for rows that repeat a short pattern of nearby source bytes.
//!
//! One kernel serves interleaving, de-interleaving, reversal, small steps and byte swaps: each
//! output register is the union of a few loads of the source, each rearranged by a byte shuffle.

use super::gather::Tile;
use super::vector::{LANE, Vector};
use super::{Isa, LINE, prefetch};

const MOST_LANES: usize = 2;
const WIDEST_REGISTER: usize = 64;

/// One load of the source for each lane of a register, and which of its bytes go where.
#[derive(Clone, Copy)]
#[repr(C, align(16))]
struct Tap {
    indices: [u8; WIDEST_REGISTER],
    loads: [isize; MOST_LANES],
}

/// The registers of one instruction set, as a shuffle uses them.
#[derive(Clone, Copy)]
pub(crate) struct Registers {
    /// The bytes of one, which a period must have at least.
    pub bytes: usize,
    /// The bytes within which one instruction rearranges.
    lane: usize,
    /// Whether the top bit of an index is set for a byte that is taken, or for one that is not.
    marks_taken: bool,
    /// With more taps than this, a register of 1-byte units is filled sooner a unit at a time.
    most_taps: usize,
    kernel: unsafe fn(&Shuffle, &Tile<'_>, &Periods),
}

impl Registers {
    /// Those that `isa` can shuffle with, widest first.
    pub fn of(isa: Isa) -> &'static [Self] {
        match isa {
            Isa::Portable => &[],
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2 => &[x86::AVX2],
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512 => &[x86::AVX512, x86::AVX2],
            #[cfg(target_arch = "aarch64")]
            Isa::Neon => &[Self {
                bytes: LANE,
                lane: LANE,
                marks_taken: false,
                most_taps: 12,
                kernel: Shuffle::by_depth::<std::arch::aarch64::uint8x16_t>,
            }],
        }
    }

    /// The index that takes byte `at` of a load, or no byte.
    fn index(&self, at: Option<usize>) -> u8 {
        const TOP_BIT: u8 = 0x80;
        at.unwrap_or(0) as u8 | if at.is_some() == self.marks_taken { TOP_BIT } else { 0 }
    }
}

/// How to write one period of a row.
pub(crate) struct Shuffle {
    registers: Registers,
    /// `depth` taps for each register of the period.
    taps: Vec<Tap>,
    depth: usize,
    /// The period's bytes in the destination.
    bytes: usize,
}

impl Shuffle {
    /// The shuffle for a period of units at the source offsets `period`, if it beats moving them
    /// one by one. Every load lies between the period's lowest and highest source byte.
    pub fn new(registers: Registers, unit: usize, period: &[isize]) -> Option<Self> {
        let (Registers { bytes: register, lane: width, .. }, bytes) =
            (registers, period.len() * unit);
        let last_load = period.iter().max()? + unit as isize - width as isize;
        if bytes < register || last_load < *period.iter().min()? {
            return None;
        }
        let sources: Vec<isize> = period.iter().flat_map(|&at| at..at + unit as isize).collect();
        let lanes = || {
            let starts = (0..bytes).step_by(register).map(|start| start.min(bytes - register));
            starts.map(|start| sources[start..start + register].chunks(width))
        };
        let deepest = (registers.most_taps / unit).max(1);
        let mut depth = 0;
        for lane in lanes().flatten() {
            depth = depth.max(loads(lane, last_load).take(deepest + 1).count());
            if depth > deepest {
                return None;
            }
        }
        let indices = [registers.index(None); WIDEST_REGISTER];
        let idle = Tap { indices, loads: [last_load; MOST_LANES] };
        let mut taps = vec![idle; bytes.div_ceil(register) * depth];
        for (taps, lanes) in taps.chunks_mut(depth).zip(lanes()) {
            for (side, lane) in lanes.enumerate() {
                for (tap, load) in taps.iter_mut().zip(loads(lane, last_load)) {
                    tap.loads[side] = load;
                    for (index, &source) in tap.indices[side * width..].iter_mut().zip(lane) {
                        let at = (source - load) as usize;
                        *index = registers.index((at < width).then_some(at));
                    }
                }
            }
        }
        Some(Self { registers, taps, depth, bytes })
    }

    /// Writes, in each row of `tile`, one period at each of `places`. The tile's columns are unused.
    ///
    /// # Safety
    ///
    /// At each place, the period's destination and the whole span of its source must be valid.
    pub unsafe fn run(&self, tile: &Tile<'_>, places: &Periods) {
        // SAFETY: this function's contract, and the registers came from an `Isa` that has them.
        unsafe { (self.registers.kernel)(self, tile, places) }
    }

    /// Gives the compiler the usual depths as constants, so that it unrolls the taps.
    #[inline(always)]
    unsafe fn by_depth<V: Picker>(&self, tile: &Tile<'_>, places: &Periods) {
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
    unsafe fn rows<V: Picker>(&self, tile: &Tile<'_>, places: &Periods, depth: usize) {
        let (register, bytes, ahead) = (size_of::<V>(), self.bytes, tile.ahead());
        let (all, Periods { count, step, last }) = (&self.taps[..], *places);
        // A copy of the taps of a period of one register can stay in registers.
        let few: [Tap; 4] = std::array::from_fn(|k| all[k.min(depth - 1)]);
        let quick = if bytes == register && depth <= few.len() { count } else { 0 };
        for row in tile.rows {
            let src = tile.src.wrapping_offset(row.src);
            let dst = tile.dst.wrapping_offset(row.dst);
            // SAFETY: by `new`, the loads lie within a period's span, and each register within
            // its destination. There are `depth` taps for each register.
            unsafe {
                for i in 0..quick {
                    let src = src.wrapping_offset(i as isize * step);
                    combine::<V>(src, few.as_ptr(), depth, ahead).write(dst.add(i * register));
                }
                for i in quick..count + usize::from(last.is_some()) {
                    let (from, to) =
                        last.filter(|_| i == count).unwrap_or((i as isize * step, i * bytes));
                    let (src, mut taps, mut at) = (src.wrapping_offset(from), all.as_ptr(), 0);
                    while at < bytes {
                        combine::<V>(src, taps, depth, ahead)
                            .write(dst.add(to + at.min(bytes - register)));
                        (taps, at) = (taps.add(depth), at + register);
                    }
                }
            }
        }
    }
}

/// Where in a row the periods lie.
#[derive(Clone, Copy)]
pub(crate) struct Periods {
    /// How many lie end to end from the row's start.
    pub count: usize,
    /// The source bytes from one of those to the next.
    pub step: isize,
    /// The source and destination offsets of one more, which overlaps them to finish the row.
    pub last: Option<(isize, usize)>,
}

/// One register of output, from its `depth` taps.
#[inline(always)]
unsafe fn combine<V: Picker>(
    src: *const u8,
    taps: *const Tap,
    depth: usize,
    ahead: Option<usize>,
) -> V {
    // SAFETY: the caller vouches for the loads, and passes `depth` taps.
    unsafe {
        if let Some(ahead) = ahead {
            let later = src.wrapping_add(ahead);
            if size_of::<V>() == LINE {
                for k in 0..depth {
                    prefetch(later.wrapping_offset((*taps.add(k)).loads[0]));
                }
            } else {
                // Short loads that are adjacent in the source share their lines.
                prefetch(later.wrapping_offset((*taps).loads[0]));
                if depth > 2 {
                    prefetch(later.wrapping_offset((*taps).loads[size_of::<V>() / LANE - 1]));
                }
            }
        }
        let mut picked = V::pick_from(src, &*taps, None);
        for k in 1..depth {
            picked = V::pick_from(src, &*taps.add(k), Some(picked));
        }
        picked
    }
}

/// A register that can collect the bytes of taps. The contract is that of [`Vector`].
trait Picker: Copy {
    /// The bytes that `tap` takes from `src`, and in the other places those of `earlier` taps.
    unsafe fn pick_from(src: *const u8, tap: &Tap, earlier: Option<Self>) -> Self;

    #[inline(always)]
    unsafe fn write(self, to: *mut u8) {
        // SAFETY: the trait's contract.
        unsafe { to.cast::<Self>().write_unaligned(self) }
    }
}

impl<V: Vector> Picker for V {
    #[inline(always)]
    unsafe fn pick_from(src: *const u8, tap: &Tap, earlier: Option<Self>) -> Self {
        let [first, second] = tap.loads;
        // SAFETY: the trait's contract, and `indices` fills the widest register.
        unsafe {
            let loaded = V::load_lanes(src.wrapping_offset(first), src.wrapping_offset(second));
            let picked = loaded.pick(V::load(tap.indices.as_ptr()));
            match earlier {
                Some(earlier) => earlier.or(picked),
                None => picked,
            }
        }
    }
}

/// The fewest loads as wide as `lane`, none starting past `last`, that cover its source offsets.
fn loads(lane: &[isize], last: isize) -> impl Iterator<Item = isize> {
    let from =
        move |low: isize| lane.iter().copied().filter(|&at| at >= low).min().map(|at| at.min(last));
    std::iter::successors(from(isize::MIN), move |load| from(load + lane.len() as isize))
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use super::{LANE, Periods, Picker, Registers, Shuffle, Tap, Tile};

    pub const AVX2: Registers =
        Registers { bytes: 2 * LANE, lane: LANE, marks_taken: false, most_taps: 12, kernel: avx2 };
    pub const AVX512: Registers = Registers {
        bytes: 4 * LANE,
        lane: 4 * LANE,
        marks_taken: true,
        most_taps: 18,
        kernel: avx512,
    };

    #[target_feature(enable = "avx2")]
    unsafe fn avx2(shuffle: &Shuffle, tile: &Tile<'_>, places: &Periods) {
        // SAFETY: the contract of `Shuffle::run`, and AVX2 is enabled.
        unsafe { shuffle.by_depth::<__m256i>(tile, places) }
    }

    #[target_feature(enable = "avx512f,avx512bw,avx512vbmi")]
    unsafe fn avx512(shuffle: &Shuffle, tile: &Tile<'_>, places: &Periods) {
        // SAFETY: the contract of `Shuffle::run`, and AVX-512 is enabled.
        unsafe { shuffle.by_depth::<__m512i>(tile, places) }
    }

    impl Picker for __m512i {
        #[inline(always)]
        unsafe fn pick_from(src: *const u8, tap: &Tap, earlier: Option<Self>) -> Self {
            // SAFETY: the trait's contract, and `indices` fills the register.
            unsafe {
                let loaded = _mm512_loadu_si512(src.wrapping_offset(tap.loads[0]).cast());
                let indices = _mm512_loadu_si512(tap.indices.as_ptr().cast());
                let taken = _mm512_movepi8_mask(indices);
                match earlier {
                    Some(earlier) => _mm512_mask_permutexvar_epi8(earlier, taken, indices, loaded),
                    // Later taps replace the bytes that this one does not take.
                    None => _mm512_permutexvar_epi8(indices, loaded),
                }
            }
        }
    }
}
