//! Sums, means, counts and the search for a true or a false value.

use std::marker::PhantomData;
use std::num::Wrapping;
use std::ops::Add;

use super::Real;
use crate::kernels::reduce::{Fold, Lane};

/// The sum in `f64`, over `divisor` if there is one.
#[derive(Clone, Copy)]
pub(crate) struct FloatSum<T> {
    divisor: Option<f64>,
    input: PhantomData<T>,
}

impl<T> FloatSum<T> {
    pub fn new(divisor: Option<f64>) -> Self {
        Self { divisor, input: PhantomData }
    }
}

impl<T: Real> Fold for FloatSum<T> {
    type Input = T;
    type Lane = f64;
    type Total = f64;
    type Output = T;

    const IS_INTEGER: bool = false;

    #[inline(always)]
    fn start(self, _: T) -> f64 {
        0.0
    }

    #[inline(always)]
    fn step(self, sum: f64, value: T, _: u32) -> f64 {
        sum + value.into()
    }

    #[inline(always)]
    fn combine(self, a: f64, b: f64, _: u32) -> f64 {
        a + b
    }

    #[inline(always)]
    fn total(self, sum: f64, _: usize, _: usize) -> f64 {
        sum
    }

    fn merge(self, earlier: f64, later: f64) -> f64 {
        earlier + later
    }

    #[inline(always)]
    fn output(self, sum: f64) -> T {
        T::round_from(self.divisor.map_or(sum, |divisor| sum / divisor))
    }
}

/// The sum of `T` in lanes of `L`, wrapping at 64 bits. With a `divisor`, the output is the bits of
/// the quotient as an `f64`.
#[derive(Clone, Copy)]
pub(crate) struct IntegerSum<T, L> {
    divisor: Option<f64>,
    types: PhantomData<(T, L)>,
}

impl<T, L> IntegerSum<T, L> {
    pub fn new(divisor: Option<f64>) -> Self {
        Self { divisor, types: PhantomData }
    }
}

impl<T: Copy + Sync, L: Lane + Default + Sync + From<T> + Into<i64>> Fold for IntegerSum<T, L>
where
    Wrapping<L>: Add<Output = Wrapping<L>>,
{
    type Input = T;
    type Lane = L;
    type Total = i64;
    type Output = i64;

    const TRANSPOSES: bool = true;

    #[inline(always)]
    fn start(self, _: T) -> L {
        L::default()
    }

    #[inline(always)]
    fn step(self, sum: L, value: T, _: u32) -> L {
        self.combine(sum, value.into(), 0)
    }

    #[inline(always)]
    fn combine(self, a: L, b: L, _: u32) -> L {
        (Wrapping(a) + Wrapping(b)).0
    }

    #[inline(always)]
    fn total(self, sum: L, _: usize, _: usize) -> i64 {
        sum.into()
    }

    fn merge(self, earlier: i64, later: i64) -> i64 {
        earlier.wrapping_add(later)
    }

    #[inline(always)]
    fn output(self, sum: i64) -> i64 {
        self.divisor.map_or(sum, |divisor| (sum as f64 / divisor).to_bits() as i64)
    }
}

/// The number of bytes that are not zero.
#[derive(Clone, Copy)]
pub(crate) struct Count;

impl Fold for Count {
    type Input = u8;
    type Lane = u16;
    type Total = i64;
    type Output = i64;

    #[inline(always)]
    fn start(self, _: u8) -> u16 {
        0
    }

    #[inline(always)]
    fn step(self, count: u16, value: u8, _: u32) -> u16 {
        count + u16::from(value.min(1))
    }

    #[inline(always)]
    fn combine(self, a: u16, b: u16, _: u32) -> u16 {
        a + b
    }

    #[inline(always)]
    fn total(self, count: u16, _: usize, _: usize) -> i64 {
        count.into()
    }

    fn merge(self, earlier: i64, later: i64) -> i64 {
        earlier + later
    }

    #[inline(always)]
    fn output(self, count: i64) -> i64 {
        count
    }
}

/// Searches for a true value, which makes `any`, or for a false one, which makes `all`. The output
/// is the boolean searched for if it occurs, and else its opposite.
#[derive(Clone, Copy)]
pub(crate) struct Find(pub bool);

impl Fold for Find {
    type Input = u8;
    type Lane = u8;
    type Total = bool;
    type Output = bool;

    #[inline(always)]
    fn start(self, _: u8) -> u8 {
        0
    }

    #[inline(always)]
    fn step(self, found: u8, value: u8, _: u32) -> u8 {
        let is_wanted = value.min(1) ^ u8::from(!self.0);
        found | is_wanted
    }

    #[inline(always)]
    fn combine(self, a: u8, b: u8, _: u32) -> u8 {
        a | b
    }

    #[inline(always)]
    fn total(self, found: u8, _: usize, _: usize) -> bool {
        found != 0
    }

    fn merge(self, earlier: bool, later: bool) -> bool {
        earlier | later
    }

    #[inline(always)]
    fn output(self, found: bool) -> bool {
        found == self.0
    }

    fn is_settled(self, found: bool) -> bool {
        found
    }
}
