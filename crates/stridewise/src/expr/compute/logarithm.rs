//! Natural logarithms without branches or tables, so that a loop over them is vectorised. They are
//! within one unit in the last place, and the same on every machine, which the C library's are not.
//!
//! A positive `x` is `2^k * (1 + f)`, with `1 + f` between `1 / sqrt(2)` and `sqrt(2)`. With
//! `s = f / (2 + f)`, `log(1 + f)` is `2 * atanh(s)`, whose series converges quickly since `|s| < 0.172`.

use std::f64::consts::FRAC_1_SQRT_2;

const FRACTION_BITS: u32 = f64::MANTISSA_DIGITS - 1;
const EXPONENT_BIAS: f64 = 1023.0;
/// A float whose last bit counts 1. It turns a small integer into a float, which AVX2 cannot convert.
const UNIT_BITS: f64 = (1_u64 << FRACTION_BITS) as f64;

/// `log(2)` as a sum. The first part has few digits, so its product with any exponent is exact.
const LN_2_HEAD: f64 = 744_261_117.0 / (1 << 30) as f64;
const LN_2_TAIL: f64 = 8.893_134_238_886_677e-10;

/// The terms of the series after its first. The next would be under a hundredth of the last place.
const TERMS: u8 = 10;
/// The same for a result that is rounded to float32, where the next is under a twentieth.
const SHORT_TERMS: u8 = 4;

#[inline(always)]
pub(super) fn log(x: f64) -> f64 {
    let is_subnormal = x < f64::MIN_POSITIVE;
    let normal = if is_subnormal { x * UNIT_BITS } else { x };
    let doublings = if is_subnormal { f64::from(FRACTION_BITS) } else { 0.0 };
    or_special(x, log_of_normal::<TERMS>(normal, doublings, 0.0))
}

/// `log(1 + x)`, which is exact also where that sum would round.
#[inline(always)]
pub(super) fn log1p(x: f64) -> f64 {
    let sum = 1.0 + x;
    let lost = if x > 1.0 { 1.0 - (sum - x) } else { x - (sum - 1.0) };
    // The sign keeps -0 as it is.
    or_special(sum, log_of_normal::<TERMS>(sum, 0.0, lost / sum).copysign(x))
}

/// [`log`] of a float32, none of which is subnormal as a float64.
#[inline(always)]
pub(super) fn short_log(x: f64) -> f64 {
    or_special(x, log_of_normal::<SHORT_TERMS>(x, 0.0, 0.0))
}

/// [`log1p`] of a float32. The sum loses a digit that counts only where it is nearly 1.
#[inline(always)]
pub(super) fn short_log1p(x: f64) -> f64 {
    let sum = 1.0 + x;
    let lost = if x > 1.0 { 0.0 } else { x - (sum - 1.0) };
    or_special(sum, log_of_normal::<SHORT_TERMS>(sum, 0.0, lost).copysign(x))
}

/// `usual` if `x` is positive and finite, and otherwise the logarithm of `x`.
#[inline(always)]
fn or_special(x: f64, usual: f64) -> f64 {
    let of_positive = if x < f64::INFINITY { usual } else { x };
    let of_others = if x == 0.0 { f64::NEG_INFINITY } else { f64::NAN };
    if x > 0.0 { of_positive } else { of_others }
}

/// `log(x / 2^doublings) + correction`, for a small correction.
#[inline(always)]
fn log_of_normal<const COUNT: u8>(x: f64, doublings: f64, correction: f64) -> f64 {
    // This carries into the exponent just if the fraction is above that of `sqrt(2)`.
    let shifted = x.to_bits().wrapping_add(1_f64.to_bits() - FRAC_1_SQRT_2.to_bits());
    let exponent = f64::from_bits(UNIT_BITS.to_bits() | shifted >> FRACTION_BITS) - UNIT_BITS;
    let k = exponent - EXPONENT_BIAS - doublings;
    let f = f64::from_bits((shifted & ((1 << FRACTION_BITS) - 1)) + FRAC_1_SQRT_2.to_bits()) - 1.0;

    let s = f / (2.0 + f);
    let square = s * s;
    let fourth = square * square;
    // The odd and the even terms are summed apart, so that neither sum waits for the other.
    let (mut odd, mut even) = (0.0, 0.0);
    let mut term = COUNT;
    while term > 0 {
        even = even * fourth + 2.0 / f64::from(2 * term + 1);
        odd = odd * fourth + 2.0 / f64::from(2 * term - 1);
        term -= 2;
    }
    let series = odd * square + even * fourth;
    // The first term, `2s`, is `f - f²/2 + s f²/2`. So the largest part, `f`, is exact, and is added late.
    let half_square = 0.5 * f * f;
    let small = s * (half_square + series) + (k * LN_2_TAIL + correction);
    (small - half_square) + f + k * LN_2_HEAD
}
