//! The least or greatest value, and where it first occurs.
//!
//! Flipping bits of each value turns a minimum into a maximum and an unsigned order into a signed
//! one, so one kernel for each width serves all four.
#![allow(unsafe_code)]

use std::array;
use std::hint::select_unpredictable as select;

use crate::kernels::LINE;
use crate::kernels::reduce::{Fold, Lane, STREAMS, Streams, lane_struct, streams};

/// How much of a run is read again to find where its extreme lies.
const RANGE_BYTES: usize = 2048;

/// A value after its bits were flipped, so that the wanted extreme is the greatest key. NaN is
/// above everything, so it wins in both directions.
pub(crate) trait Key: Lane + PartialOrd + Send + Sync {
    const IS_INTEGER: bool = true;

    /// The bits to flip so that the wanted extreme becomes the greatest key.
    fn mask(greatest: bool, unsigned: bool) -> Self;

    /// From a value to its key, or back.
    fn flip(self, mask: Self) -> Self;

    /// Whether this key is strictly above `other`.
    #[inline(always)]
    fn beats(self, other: Self) -> bool {
        self > other
    }

    #[inline(always)]
    fn greater(self, other: Self) -> Self {
        if other > self { other } else { self }
    }
}

macro_rules! integer_keys {
    ($($integer:ty),*) => {$(
        impl Key for $integer {
            fn mask(greatest: bool, unsigned: bool) -> Self {
                let reversal = if greatest { 0 } else { !0 };
                let sign_bit = if unsigned { Self::MIN } else { 0 };
                reversal ^ sign_bit
            }

            #[inline(always)]
            fn flip(self, mask: Self) -> Self {
                self ^ mask
            }
        }
    )*};
}

macro_rules! float_keys {
    ($($float:ty),*) => {$(
        impl Key for $float {
            const IS_INTEGER: bool = false;

            fn mask(greatest: bool, _: bool) -> Self {
                // Negative zero has only its sign bit set.
                if greatest { 0.0 } else { -0.0 }
            }

            #[inline(always)]
            fn flip(self, mask: Self) -> Self {
                Self::from_bits(self.to_bits() ^ mask.to_bits())
            }

            #[inline(always)]
            fn beats(self, other: Self) -> bool {
                // "Not at most" is also true of a NaN. `&` spares the loop a branch.
                !self.le(&other) & !other.is_nan()
            }

            #[inline(always)]
            fn greater(self, other: Self) -> Self {
                let kept = select(other > self, other, self);
                select(other.is_nan(), other, kept)
            }
        }
    )*};
}

integer_keys!(i8, i16, i32, i64);
float_keys!(f32, f64);

/// A boolean, for which any byte but zero is true. Other bytes have the key `i8`.
impl Key for u8 {
    fn mask(greatest: bool, _: bool) -> Self {
        u8::from(!greatest)
    }

    #[inline(always)]
    fn flip(self, mask: Self) -> Self {
        self.min(1) ^ mask
    }
}

/// The extreme that this [`Key::mask`] picks.
#[derive(Clone, Copy)]
pub(crate) struct Extreme<T>(pub T);

impl<T: Key> Fold for Extreme<T> {
    type Input = T;
    type Lane = T;
    type Total = T;
    type Output = T;

    const IS_INTEGER: bool = T::IS_INTEGER;
    const TRANSPOSES: bool = true;

    #[inline(always)]
    fn start(self, first: T) -> T {
        first.flip(self.0)
    }

    #[inline(always)]
    fn step(self, best: T, value: T, _: u32) -> T {
        best.greater(value.flip(self.0))
    }

    #[inline(always)]
    fn combine(self, a: T, b: T, _: u32) -> T {
        a.greater(b)
    }

    #[inline(always)]
    fn total(self, best: T, _: usize, _: usize) -> T {
        best
    }

    fn merge(self, earlier: T, later: T) -> T {
        earlier.greater(later)
    }

    #[inline(always)]
    fn output(self, best: T) -> T {
        best.flip(self.0)
    }
}

/// The first position of the extreme that this [`Key::mask`] picks.
#[derive(Clone, Copy)]
pub(crate) struct Position<T>(pub T);

lane_struct! {
    /// The greatest key so far, and its first position: in the block for a lane, and in the whole
    /// reduction for a total.
    Best<T, P> { key: T, position: P }
}

impl<T: Key> Fold for Position<T> {
    type Input = T;
    type Lane = Best<T, u32>;
    type Total = Best<T, usize>;
    type Output = i64;

    const IS_ORDERED: bool = true;

    #[inline(always)]
    fn start(self, first: T) -> Self::Lane {
        Best { key: first.flip(self.0), position: 0 }
    }

    #[inline(always)]
    fn step(self, best: Self::Lane, value: T, position: u32) -> Self::Lane {
        let key = value.flip(self.0);
        let wins = key.beats(best.key);
        Best { key: select(wins, key, best.key), position: select(wins, position, best.position) }
    }

    #[inline(always)]
    fn combine(self, a: Self::Lane, b: Self::Lane, distance: u32) -> Self::Lane {
        let position = b.position + distance;
        let wins_tie = !a.key.beats(b.key) & (position < a.position);
        let wins = b.key.beats(a.key) | wins_tie;
        Best { key: select(wins, b.key, a.key), position: select(wins, position, a.position) }
    }

    #[inline(always)]
    fn total(self, best: Self::Lane, start: usize, _: usize) -> Self::Total {
        Best { key: best.key, position: start + best.position as usize }
    }

    fn merge(self, earlier: Self::Total, later: Self::Total) -> Self::Total {
        if later.key.beats(earlier.key) { later } else { earlier }
    }

    #[inline(always)]
    fn output(self, best: Self::Total) -> i64 {
        best.position as i64
    }

    /// Carrying positions along costs more than the comparisons, so this finds the first range
    /// that has the extreme, and then searches that alone.
    #[inline(always)]
    unsafe fn totals(self, runs: Streams) -> [Self::Total; STREAMS] {
        let range_len = RANGE_BYTES / size_of::<T>();
        // SAFETY: the runs have a first value, and the parts lie within them.
        unsafe {
            // Until the search, a position is that of the range's start in its run.
            let first = |run| Best { key: runs.read::<T>(run, 0).flip(self.0), position: 0 };
            let mut found = array::from_fn(first);
            for at in (0..runs.count).step_by(range_len) {
                let keys = streams::lanes(Extreme(self.0), runs.part::<T>(at, range_len));
                for (earlier, key) in found.iter_mut().zip(keys) {
                    *earlier = self.merge(*earlier, Best { key, position: at });
                }
            }
            for (run, best) in found.iter_mut().enumerate() {
                let part = runs.part::<T>(best.position, range_len);
                best.position = part.starts[run] + self.search(best.key, part, run);
            }
            found
        }
    }
}

impl<T: Key> Position<T> {
    /// Where `best`, the greatest key of one of the `runs`, first occurs in it.
    ///
    /// # Safety
    ///
    /// The run must be readable.
    #[inline(always)]
    unsafe fn search(self, best: T, runs: Streams, run: usize) -> usize {
        let line = LINE / size_of::<T>();
        // SAFETY: every position that is passed lies below the count.
        let is_behind = |at| best.beats(unsafe { runs.read::<T>(run, at) }.flip(self.0));
        // Whole lines are passed over first, in a loop that has no branch and so vectorises.
        let mut at = 0;
        while at + line < runs.count {
            let mut all_behind = true;
            for column in 0..line {
                all_behind &= is_behind(at + column);
            }
            if !all_behind {
                break;
            }
            at += line;
        }
        while at + 1 < runs.count && is_behind(at) {
            at += 1;
        }
        at
    }
}
