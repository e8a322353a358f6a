//! Means and variances in one pass.
//!
//! A lane sums the values' distances from its block's first value, and their squares. So a large
//! mean costs no precision, and a constant has exactly no variance.

use std::marker::PhantomData;
use std::ops::{Add, Mul};

use super::Real;
use crate::kernels::reduce::{Fold, Lane, lane_struct};

lane_struct! {
    /// The sum of some numbers, and the sum of their squares.
    Sums<T> { sum: T, squares: T }
}

impl<T: Copy + Add<Output = T> + Mul<Output = T>> Sums<T> {
    #[inline(always)]
    pub fn of(value: T) -> Self {
        Self { sum: value, squares: value * value }
    }

    #[inline(always)]
    pub fn plus(self, other: Self) -> Self {
        Self { sum: self.sum + other.sum, squares: self.squares + other.squares }
    }
}

/// The count, mean and spread of some values.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Moments {
    pub count: f64,
    /// A number near the values. The mean is kept as its distance from this, which rounds less.
    pub origin: f64,
    /// The mean, less `origin`.
    pub offset: f64,
    /// The sum of the squared distances from the mean.
    pub squares: f64,
}

impl Moments {
    /// From the sum of the distances from `origin`, and the sum of their squares.
    #[inline(always)]
    pub(super) fn around(origin: f64, Sums { sum, squares }: Sums<f64>, count: f64) -> Self {
        let offset = sum / count;
        // Squares that overflowed stay infinite, where subtracting could make them NaN.
        let overflowed = (squares == f64::INFINITY) & sum.is_finite();
        let squares = if overflowed { squares } else { squares - offset * sum };
        Self { count, origin, offset, squares: if squares < 0.0 { 0.0 } else { squares } }
    }

    /// From the sum of a block of bytes and the sum of their squares, with no cancellation.
    #[inline(always)]
    pub(super) fn exact(Sums { sum, squares }: Sums<i32>, count: usize) -> Self {
        let (sum, squares, count) = (f64::from(sum), f64::from(squares), count as f64);
        let squares = (squares * count - sum * sum) / count;
        Self { count, origin: 0.0, offset: sum / count, squares }
    }

    /// The moments of both sides' values, by Chan's rule. Each side must have some.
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

lane_struct! {
    /// The sums of the values' distances from `origin`.
    Distances<T> { origin: T, sums: Sums<T> }
}

impl<T: Real> Fold for Variance<T> {
    type Input = T;
    type Lane = Distances<f64>;
    type Total = Moments;
    type Output = T;

    /// An outlier at a block's start magnifies rounding errors by up to the block's length, which
    /// only an `f64` result would show.
    const BLOCK: usize = if size_of::<T>() == 8 { 1 << 11 } else { 1 << 15 };
    const IS_INTEGER: bool = false;
    const TRANSPOSES: bool = true;

    #[inline(always)]
    fn start(self, first: T) -> Self::Lane {
        Distances { origin: first.into(), sums: Sums::of(0.0) }
    }

    #[inline(always)]
    fn step(self, lane: Self::Lane, value: T, _: u32) -> Self::Lane {
        Distances { sums: lane.sums.plus(Sums::of(value.into() - lane.origin)), ..lane }
    }

    #[inline(always)]
    fn combine(self, a: Self::Lane, b: Self::Lane, _: u32) -> Self::Lane {
        Distances { sums: a.sums.plus(b.sums), ..a }
    }

    #[inline(always)]
    fn total(self, lane: Self::Lane, _: usize, count: usize) -> Moments {
        Moments::around(lane.origin, lane.sums, count as f64)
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
    type Lane = Sums<i32>;
    type Total = Moments;
    type Output = f64;

    #[inline(always)]
    fn start(self, _: u8) -> Sums<i32> {
        Sums::of(0)
    }

    #[inline(always)]
    fn step(self, sums: Sums<i32>, value: u8, _: u32) -> Sums<i32> {
        sums.plus(Sums::of(value.into()))
    }

    #[inline(always)]
    fn combine(self, a: Sums<i32>, b: Sums<i32>, _: u32) -> Sums<i32> {
        a.plus(b)
    }

    #[inline(always)]
    fn total(self, sums: Sums<i32>, _: usize, count: usize) -> Moments {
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
        isa.has_avx2().then_some(crate::kernels::reduce::bytes::add_powers)
    }
}
