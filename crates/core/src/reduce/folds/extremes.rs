//! The least or greatest value, and where it first occurs.
//!
//! Flipping bits of each value turns a minimum into a maximum and an unsigned order into a signed
//! one, so one kernel for each width serves all four.

use std::hint::select_unpredictable as select;

use crate::kernels::reduce::{Fold, Lane};

/// A number in the order of a maximum, where NaN is above everything.
pub(crate) trait Key: Lane + PartialOrd + Send + Sync {
    /// The bits to flip so that the wanted extreme becomes the greatest key.
    fn mask(greatest: bool, unsigned: bool) -> Self;

    fn flip(self, mask: Self) -> Self;

    fn beats(self, other: Self) -> bool;

    fn greater(self, other: Self) -> Self;
}

macro_rules! integer_keys {
    ($($integer:ty),*) => {$(
        impl Key for $integer {
            fn mask(greatest: bool, unsigned: bool) -> Self {
                (if greatest { 0 } else { -1 }) ^ (if unsigned { Self::MIN } else { 0 })
            }

            #[inline(always)]
            fn flip(self, mask: Self) -> Self {
                self ^ mask
            }

            #[inline(always)]
            fn beats(self, other: Self) -> bool {
                self > other
            }

            #[inline(always)]
            fn greater(self, other: Self) -> Self {
                self.max(other)
            }
        }
    )*};
}

macro_rules! float_keys {
    ($($float:ty),*) => {$(
        impl Key for $float {
            fn mask(greatest: bool, _: bool) -> Self {
                if greatest { 0.0 } else { -0.0 }
            }

            #[inline(always)]
            fn flip(self, mask: Self) -> Self {
                Self::from_bits(self.to_bits() ^ mask.to_bits())
            }

            #[inline(always)]
            fn beats(self, other: Self) -> bool {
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

/// The extreme that this [`Key::mask`] picks.
#[derive(Clone, Copy)]
pub(crate) struct Extreme<T>(pub T);

impl<T: Key> Fold for Extreme<T> {
    type Input = T;
    type Lane = T;
    type Total = T;
    type Output = T;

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

impl<T: Key> Fold for Position<T> {
    type Input = T;
    type Lane = (T, u32);
    type Total = (T, usize);
    type Output = i64;

    #[inline(always)]
    fn start(self, first: T) -> (T, u32) {
        (first.flip(self.0), 0)
    }

    #[inline(always)]
    fn step(self, (best, at): (T, u32), value: T, position: u32) -> (T, u32) {
        let key = value.flip(self.0);
        let wins = key.beats(best);
        (select(wins, key, best), select(wins, position, at))
    }

    #[inline(always)]
    fn combine(self, a: (T, u32), b: (T, u32), distance: u32) -> (T, u32) {
        let position = b.1 + distance;
        let wins = b.0.beats(a.0) | (!a.0.beats(b.0) & (position < a.1));
        (select(wins, b.0, a.0), select(wins, position, a.1))
    }

    #[inline(always)]
    fn total(self, (best, at): (T, u32), start: usize, _: usize) -> (T, usize) {
        (best, start + at as usize)
    }

    fn merge(self, earlier: (T, usize), later: (T, usize)) -> (T, usize) {
        if later.0.beats(earlier.0) { later } else { earlier }
    }

    #[inline(always)]
    fn output(self, (_, at): (T, usize)) -> i64 {
        at as i64
    }
}
