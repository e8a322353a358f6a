//! The narrow float formats, to and from `f32`, without branches so that loops over them vectorise.

/// The bit layout of a float format with a narrower exponent than `f32`'s.
#[derive(Clone, Copy)]
pub(crate) struct Format {
    exponent_bits: u32,
    mantissa_bits: u32,
    /// The code of infinity, or of NaN where the format has no infinity.
    overflow: u32,
    nan: u32,
    /// The largest finite value.
    pub max: f32,
}

pub(crate) const F16: Format =
    Format { exponent_bits: 5, mantissa_bits: 10, overflow: 0x7c00, nan: 0x7e00, max: 65504.0 };
pub(crate) const E5M2: Format =
    Format { exponent_bits: 5, mantissa_bits: 2, overflow: 0x7c, nan: 0x7e, max: 57344.0 };
pub(crate) const E4M3FN: Format =
    Format { exponent_bits: 4, mantissa_bits: 3, overflow: 0x7f, nan: 0x7f, max: 448.0 };
pub(crate) const BF16_MAX: f32 = f32::from_bits(0x7f7f_0000);

/// The bits that the code of any narrow float fits.
const CODE: u32 = 0xffff;
const MAGNITUDE: u32 = 0x7fff_ffff;
const INFINITY: u32 = 0x7f80_0000;
const QUIET_NAN: u32 = 0x7fc0_0000;

impl Format {
    const fn bias(self) -> u32 {
        (1 << (self.exponent_bits - 1)) - 1
    }

    const fn sign_bit(self) -> u32 {
        self.exponent_bits + self.mantissa_bits
    }

    /// The power of two whose last place in `f32` is this format's smallest subnormal.
    const fn subnormal_anchor(self) -> f32 {
        f32::from_bits((127 + 24 - self.bias() - self.mantissa_bits) << 23)
    }

    /// Only float16 carries a NaN's payload across a cast, as the processors that convert it do.
    const fn payload_mask(self) -> u32 {
        if self.mantissa_bits == F16.mantissa_bits { 0x3ff } else { 0 }
    }

    /// Rounds to nearest, ties to even.
    #[inline(always)]
    pub fn encode(self, value: f32) -> u32 {
        let dropped = 23 - self.mantissa_bits;
        let magnitude = value.to_bits() & MAGNITUDE;
        let smallest_normal = (128 - self.bias()) << 23;
        let bounded = magnitude.min((self.overflow << dropped) + ((127 - self.bias()) << 23));
        // The anchor's last place is the result's, so adding it makes the processor do the rounding.
        // The sum's low bits then count the result's last places, and may carry into its exponent.
        // They start from an even number that turns the exponent's bias into this format's.
        let exponent = (bounded & INFINITY).max(smallest_normal);
        let rebias = (smallest_normal >> dropped).wrapping_neg() & CODE;
        let anchor = exponent + (dropped << 23) + rebias;
        let places = (f32::from_bits(bounded) + f32::from_bits(anchor)).to_bits();
        let finite = places.wrapping_add(exponent >> dropped) & CODE;
        let nan = self.nan | ((magnitude >> dropped) & self.payload_mask());
        let code = if self.nan != self.overflow && value.is_nan() { nan } else { finite };
        code | ((value.to_bits() >> 31) << self.sign_bit())
    }

    /// Exact.
    #[inline(always)]
    pub fn decode(self, code: u32) -> f32 {
        let dropped = 23 - self.mantissa_bits;
        let magnitude = code & ((1 << self.sign_bit()) - 1);
        let normal = (magnitude << dropped) + ((127 - self.bias()) << 23);
        let anchor = self.subnormal_anchor();
        let subnormal = (f32::from_bits(anchor.to_bits() + magnitude) - anchor).to_bits();
        let finite = if magnitude >> self.mantissa_bits == 0 { subnormal } else { normal };
        let is_infinite = magnitude == self.overflow && self.overflow != self.nan;
        let nan = QUIET_NAN | ((magnitude & self.payload_mask()) << dropped);
        let special = if is_infinite { INFINITY } else { nan };
        let bits = if magnitude >= self.overflow { special } else { finite };
        f32::from_bits(bits | ((code >> self.sign_bit()) << 31))
    }
}

/// Rounds to nearest, ties to even.
#[inline(always)]
pub(crate) fn encode_bf16(value: f32) -> u32 {
    let bits = value.to_bits();
    let rounded = bits.wrapping_add(0x7fff + ((bits >> 16) & 1));
    (if value.is_nan() { (bits & !MAGNITUDE) | QUIET_NAN } else { rounded }) >> 16
}

#[inline(always)]
pub(crate) fn decode_bf16(code: u32) -> f32 {
    f32::from_bits(code << 16)
}

/// Truncates, and sets the last bit if anything was lost. Rounding that again, to a format at
/// least two bits narrower, gives what one rounding of `value` would.
#[inline(always)]
pub(crate) fn round_to_odd(value: f64) -> f32 {
    let nearest = value as f32;
    let back = f64::from(nearest);
    let (above, below) = (back.abs() > value.abs(), back.abs() < value.abs());
    f32::from_bits((nearest.to_bits() - u32::from(above)) | u32::from(above | below))
}

/// [`round_to_odd`] for an integer's magnitude, which `f64` may not hold either.
#[inline(always)]
pub(crate) fn integer_to_odd(magnitude: u64) -> f32 {
    const LOW: u64 = (1 << 11) - 1;
    let sticky = (magnitude & !LOW) | (u64::from(magnitude & LOW != 0) << 11);
    round_to_odd(if magnitude >> 53 == 0 { magnitude } else { sticky } as f64)
}

/// `value as f64`, from operations that have vector forms before AVX-512.
#[inline(always)]
pub(crate) fn u64_to_f64(value: u64) -> f64 {
    join_halves(value, 0.0)
}

/// `value as f64`, from operations that have vector forms before AVX-512.
#[inline(always)]
pub(crate) fn i64_to_f64(value: i64) -> f64 {
    join_halves(value as u64 ^ (1 << 63), (1u64 << 63) as f64)
}

/// `value - bias`, rounded once. Each half goes exactly into the mantissa of a power of two, and
/// only their sum rounds.
#[inline(always)]
fn join_halves(value: u64, bias: f64) -> f64 {
    const LOW: f64 = (1u64 << 52) as f64;
    const HIGH: f64 = (1u128 << 84) as f64;
    let low = f64::from_bits(LOW.to_bits() | (value & 0xffff_ffff));
    let high = f64::from_bits(HIGH.to_bits() | (value >> 32));
    (high - (HIGH + bias + LOW)) + low
}
