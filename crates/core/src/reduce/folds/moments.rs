//! Means and variances in one pass.
//!
//! A lane sums the values' distances from its block's first value, and their squares. So a large
//! mean costs no precision, and a constant has exactly no variance.

use std::marker::PhantomData;

use super::Real;
use crate::kernels::reduce::Fold;

/// The count, mean and spread of some values.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Moments {
    pub count: f64,
    /// A number near the values. The mean is kept as its distance from this, which rounds less.
    pub origin: f64,
    pub offset: f64,
    /// The sum of the squared distances from the mean.
    pub squares: f64,
}

impl Moments {
    /// From the sum of the distances from `origin`, and the sum of their squares.
    #[inline(always)]
    fn around(origin: f64, (sum, squares): (f64, f64), count: f64) -> Self {
        let offset = sum / count;
        let overflowed = (squares == f64::INFINITY) & sum.is_finite();
        let squares = if overflowed { squares } else { squares - offset * sum };
        Self { count, origin, offset, squares: if squares < 0.0 { 0.0 } else { squares } }
    }

    /// From the sum of a block of bytes and the sum of their squares, with no cancellation.
    #[inline(always)]
    fn exact((sum, squares): (i32, i32), count: usize) -> Self {
        let (sum, squares, count) = (f64::from(sum), f64::from(squares), count as f64);
        let squares = (squares * count - sum * sum) / count;
        Self { count, origin: 0.0, offset: sum / count, squares }
    }

    /// Chan's rule, for two sides that both have values.
    #[inline]
    fn merge(self, other: Self) -> Self {
        let count = self.count + other.count;
        let gap = (other.origin - self.origin) + (other.offset - self.offset);
        let shift = gap * (other.count / count);
        let squares = self.squares + other.squares + gap * shift * self.count;
        Self { count, origin: self.origin, offset: self.offset + shift, squares }
    }

    /// [`Moments::merge`], where either side may have no values.
    pub fn join(self, other: Self) -> Self {
        match (self.count, other.count) {
            (_, 0.0) => self,
            (0.0, _) => other,
            _ => self.merge(other),
        }
    }
}

/// The squared distances from the mean over `divisor`, or the root of that.
#[derive(Clone, Copy)]
pub(crate) struct Variance<T> {
    divisor: f64,
    root: bool,
    input: PhantomData<T>,
}

impl<T> Variance<T> {
    pub fn new(divisor: f64, root: bool) -> Self {
        Self { divisor, root, input: PhantomData }
    }

    #[inline(always)]
    fn of(&self, squares: f64) -> f64 {
        let variance = squares / self.divisor;
        if self.root { variance.sqrt() } else { variance }
    }
}

impl<T: Real> Fold for Variance<T> {
    type Input = T;
    type Lane = (f64, (f64, f64));
    type Total = Moments;
    type Output = T;

    /// An outlier at a block's start magnifies rounding errors by up to the block's length, which
    /// only an `f64` result would show.
    const BLOCK: usize = if size_of::<T>() == 8 { 1 << 11 } else { 1 << 15 };
    const IS_INTEGER: bool = false;
    const TRANSPOSES: bool = true;

    #[inline(always)]
    fn start(self, first: T) -> Self::Lane {
        (first.into(), (0.0, 0.0))
    }

    #[inline(always)]
    fn step(self, (origin, (sum, squares)): Self::Lane, value: T, _: u32) -> Self::Lane {
        let distance = value.into() - origin;
        (origin, (sum + distance, squares + distance * distance))
    }

    #[inline(always)]
    fn combine(self, (origin, a): Self::Lane, (_, b): Self::Lane, _: u32) -> Self::Lane {
        (origin, (a.0 + b.0, a.1 + b.1))
    }

    #[inline(always)]
    fn total(self, (origin, sums): Self::Lane, _: usize, count: usize) -> Moments {
        Moments::around(origin, sums, count as f64)
    }

    fn merge(self, earlier: Moments, later: Moments) -> Moments {
        earlier.merge(later)
    }

    #[inline(always)]
    fn output(self, moments: Moments) -> T {
        T::round_from(self.of(moments.squares))
    }
}

/// Bytes need no origin: a block's sums are exact in 32 bits.
impl Fold for Variance<u8> {
    type Input = u8;
    type Lane = (i32, i32);
    type Total = Moments;
    type Output = f64;

    #[inline(always)]
    fn start(self, _: u8) -> (i32, i32) {
        (0, 0)
    }

    #[inline(always)]
    fn step(self, (sum, squares): (i32, i32), value: u8, _: u32) -> (i32, i32) {
        let value = i32::from(value);
        (sum + value, squares + value * value)
    }

    #[inline(always)]
    fn combine(self, a: (i32, i32), b: (i32, i32), _: u32) -> (i32, i32) {
        (a.0 + b.0, a.1 + b.1)
    }

    #[inline(always)]
    fn total(self, sums: (i32, i32), _: usize, count: usize) -> Moments {
        Moments::exact(sums, count)
    }

    fn merge(self, earlier: Moments, later: Moments) -> Moments {
        earlier.merge(later)
    }

    #[inline(always)]
    fn output(self, moments: Moments) -> f64 {
        self.of(moments.squares)
    }

    #[cfg(target_arch = "x86_64")]
    fn shortcut(isa: crate::kernels::Isa) -> Option<crate::kernels::reduce::Shortcut<Self>> {
        use crate::kernels::{Isa, reduce::bytes};
        (isa == Isa::Avx2).then_some(bytes::add_powers)
    }
}

/// The moments and the range of the values that are not NaN.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Summary {
    pub moments: Moments,
    pub min: f64,
    pub max: f64,
}

/// Makes a [`Summary`].
#[derive(Clone, Copy, Default)]
pub(crate) struct Summarise<T>(PhantomData<T>);

impl<T: Real> Fold for Summarise<T> {
    type Input = T;
    /// The origin and the count, the two sums, and the range. A lane's origin is NaN until it meets
    /// a number.
    type Lane = ((T, i32), ((f64, f64), (T, T)));
    type Total = Summary;
    type Output = Summary;

    const BLOCK: usize = Variance::<T>::BLOCK;
    const IS_INTEGER: bool = false;

    #[inline(always)]
    fn start(self, first: T) -> Self::Lane {
        let range = (T::round_from(f64::INFINITY), T::round_from(f64::NEG_INFINITY));
        ((first, 0), ((0.0, 0.0), range))
    }

    #[inline(always)]
    fn step(self, lane: Self::Lane, value: T, _: u32) -> Self::Lane {
        let ((origin, count), ((sum, squares), range)) = lane;
        let origin = if origin.into().is_nan() { value } else { origin };
        let is_number = !value.into().is_nan();
        let distance = if is_number { value.into() - origin.into() } else { 0.0 };
        let sums = (sum + distance, squares + distance * distance);
        ((origin, count + i32::from(is_number)), (sums, widen(range, (value, value))))
    }

    #[inline(always)]
    fn combine(self, a: Self::Lane, b: Self::Lane, _: u32) -> Self::Lane {
        let (((origin, count), (sums, range)), ((other, more), ((sum, squares), wider))) = (a, b);
        let origin = if count == 0 { other } else { origin };
        let gap = if more == 0 { 0.0 } else { other.into() - origin.into() };
        let moved = sum + gap * f64::from(more);
        let sums = (sums.0 + moved, sums.1 + (squares + gap * (sum + moved)));
        ((origin, count + more), (sums, widen(range, wider)))
    }

    #[inline(always)]
    fn total(self, ((origin, count), (sums, range)): Self::Lane, _: usize, _: usize) -> Summary {
        let moments = Moments::around(origin.into(), sums, count.into());
        Summary { moments, min: range.0.into(), max: range.1.into() }
    }

    fn merge(self, earlier: Summary, later: Summary) -> Summary {
        let (min, max) = widen((earlier.min, earlier.max), (later.min, later.max));
        Summary { moments: earlier.moments.join(later.moments), min, max }
    }

    #[inline(always)]
    fn output(self, summary: Summary) -> Summary {
        summary
    }
}

impl Fold for Summarise<u8> {
    type Input = u8;
    type Lane = ((i32, i32), (i32, i32));
    type Total = Summary;
    type Output = Summary;

    #[inline(always)]
    fn start(self, first: u8) -> Self::Lane {
        ((0, 0), (first.into(), first.into()))
    }

    #[inline(always)]
    fn step(self, lane: Self::Lane, value: u8, _: u32) -> Self::Lane {
        let value = i32::from(value);
        self.combine(lane, ((value, value * value), (value, value)), 0)
    }

    #[inline(always)]
    fn combine(self, (a, range): Self::Lane, (b, wider): Self::Lane, _: u32) -> Self::Lane {
        ((a.0 + b.0, a.1 + b.1), widen(range, wider))
    }

    #[inline(always)]
    fn total(self, (sums, (min, max)): Self::Lane, _: usize, count: usize) -> Summary {
        Summary { moments: Moments::exact(sums, count), min: min.into(), max: max.into() }
    }

    fn merge(self, earlier: Summary, later: Summary) -> Summary {
        Summarise::<f64>::default().merge(earlier, later)
    }

    #[inline(always)]
    fn output(self, summary: Summary) -> Summary {
        summary
    }
}

/// The range that covers both. A NaN in `other` changes nothing.
#[inline(always)]
fn widen<T: PartialOrd>((min, max): (T, T), other: (T, T)) -> (T, T) {
    (if other.0 < min { other.0 } else { min }, if other.1 > max { other.1 } else { max })
}
