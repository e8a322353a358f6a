//! The arithmetic of each reduction, one value at a time.

mod extremes;
mod moments;
mod summary;
mod sums;

pub(super) use extremes::{Extreme, Key, Position};
pub(super) use moments::{Moments, Variance};
pub(super) use summary::{Summarise, Summary};
pub(super) use sums::{Count, Find, FloatSum, IntegerSum};

/// A float that kernels read in place. They compute with it in `f64`.
pub(super) trait Real: Key + Into<f64> {
    fn round_from(value: f64) -> Self;
}

impl Real for f32 {
    #[inline(always)]
    fn round_from(value: f64) -> Self {
        value as f32
    }
}

impl Real for f64 {
    #[inline(always)]
    fn round_from(value: f64) -> Self {
        value
    }
}
