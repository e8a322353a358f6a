//! The moments and the range of some values in one pass, with NaN left out.

use std::marker::PhantomData;

use super::Real;
use super::moments::{Moments, Sums, Variance};
use crate::kernels::reduce::{Fold, Lane, lane_struct};

/// The moments and the range of the values that are not NaN.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Summary {
    pub moments: Moments,
    pub min: f64,
    pub max: f64,
}

impl Summary {
    fn merge(self, later: Self) -> Self {
        let bounds = |summary: Self| Bounds { min: summary.min, max: summary.max };
        let Bounds { min, max } = bounds(self).widen(bounds(later));
        Self { moments: self.moments.join(later.moments), min, max }
    }
}

lane_struct! {
    /// The least and the greatest of some values.
    Bounds<T> { min: T, max: T }
}

impl<T: Copy + PartialOrd> Bounds<T> {
    #[inline(always)]
    fn of(value: T) -> Self {
        Self { min: value, max: value }
    }

    /// The bounds that cover both. A NaN in `other` changes nothing.
    #[inline(always)]
    fn widen(self, other: Self) -> Self {
        Self {
            min: if other.min < self.min { other.min } else { self.min },
            max: if other.max > self.max { other.max } else { self.max },
        }
    }
}

/// Makes a [`Summary`].
#[derive(Clone, Copy, Default)]
pub(crate) struct Summarise<T>(PhantomData<T>);

lane_struct! {
    /// What is known of the floats so far.
    FloatTally<T> {
        /// The block's first value. If that is NaN, the first number that this lane meets.
        origin: T,
        /// The values that are not NaN.
        count: i32,
        /// Of their distances from `origin`.
        sums: Sums<f64>,
        bounds: Bounds<T>,
    }
}

impl<T: Real> Fold for Summarise<T> {
    type Input = T;
    type Lane = FloatTally<T>;
    type Total = Summary;
    type Output = Summary;

    const BLOCK: usize = Variance::<T>::BLOCK;
    const IS_INTEGER: bool = false;

    #[inline(always)]
    fn start(self, first: T) -> Self::Lane {
        let empty =
            Bounds { min: T::round_from(f64::INFINITY), max: T::round_from(f64::NEG_INFINITY) };
        FloatTally { origin: first, count: 0, sums: Sums::of(0.0), bounds: empty }
    }

    #[inline(always)]
    fn step(self, lane: Self::Lane, value: T, _: u32) -> Self::Lane {
        let origin = if lane.origin.into().is_nan() { value } else { lane.origin };
        let is_number = !value.into().is_nan();
        let distance = if is_number { value.into() - origin.into() } else { 0.0 };
        FloatTally {
            origin,
            count: lane.count + i32::from(is_number),
            sums: lane.sums.plus(Sums::of(distance)),
            bounds: lane.bounds.widen(Bounds::of(value)),
        }
    }

    #[inline(always)]
    fn combine(self, a: Self::Lane, b: Self::Lane, _: u32) -> Self::Lane {
        let origin = if a.count == 0 { b.origin } else { a.origin };
        // From the common origin, each of `b`'s distances is longer by `gap`.
        let gap = if b.count == 0 { 0.0 } else { b.origin.into() - origin.into() };
        let sum = b.sums.sum + gap * f64::from(b.count);
        let squares = b.sums.squares + gap * (b.sums.sum + sum);
        FloatTally {
            origin,
            count: a.count + b.count,
            sums: a.sums.plus(Sums { sum, squares }),
            bounds: a.bounds.widen(b.bounds),
        }
    }

    #[inline(always)]
    fn total(self, lane: Self::Lane, _: usize, _: usize) -> Summary {
        let moments = Moments::around(lane.origin.into(), lane.sums, lane.count.into());
        Summary { moments, min: lane.bounds.min.into(), max: lane.bounds.max.into() }
    }

    fn merge(self, earlier: Summary, later: Summary) -> Summary {
        earlier.merge(later)
    }

    #[inline(always)]
    fn output(self, summary: Summary) -> Summary {
        summary
    }
}

lane_struct! {
    /// What is known of the integers so far. Their sums are exact, and so need no origin.
    IntegerTally<T> { sums: Sums<T>, bounds: Bounds<T> }
}

impl Fold for Summarise<u8> {
    type Input = u8;
    type Lane = IntegerTally<i32>;
    type Total = Summary;
    type Output = Summary;

    #[inline(always)]
    fn start(self, first: u8) -> Self::Lane {
        IntegerTally { sums: Sums::of(0), bounds: Bounds::of(first.into()) }
    }

    #[inline(always)]
    fn step(self, lane: Self::Lane, value: u8, _: u32) -> Self::Lane {
        let value = i32::from(value);
        self.combine(lane, IntegerTally { sums: Sums::of(value), bounds: Bounds::of(value) }, 0)
    }

    #[inline(always)]
    fn combine(self, a: Self::Lane, b: Self::Lane, _: u32) -> Self::Lane {
        IntegerTally { sums: a.sums.plus(b.sums), bounds: a.bounds.widen(b.bounds) }
    }

    #[inline(always)]
    fn total(self, lane: Self::Lane, _: usize, count: usize) -> Summary {
        let Bounds { min, max } = lane.bounds;
        Summary { moments: Moments::exact(lane.sums, count), min: min.into(), max: max.into() }
    }

    fn merge(self, earlier: Summary, later: Summary) -> Summary {
        earlier.merge(later)
    }

    #[inline(always)]
    fn output(self, summary: Summary) -> Summary {
        summary
    }
}
