//! Numbers as JSON writes them, which is also how CSV must for a column to be learnt as numbers.

use arrow_schema::DataType;

/// So many digits always fit a `u64`.
const MOST_DIGITS: usize = 19;
/// Up to this, every integer is a float64.
const MOST_EXACT: u64 = 1 << f64::MANTISSA_DIGITS;
/// The powers of ten that are float64s.
const POWERS: [f64; 23] = [
    1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15, 1e16,
    1e17, 1e18, 1e19, 1e20, 1e21, 1e22,
];

#[derive(Clone, Copy)]
pub(in crate::format::tables) enum Number {
    Signed(i64),
    /// An integer that only a `u64` holds.
    Unsigned(u64),
    Float(f64),
    /// One that no type holds: an integer of more than 64 bits, or a float beyond the largest.
    Huge,
}

impl Number {
    /// The number that begins at `start`, and where it ends. It has no plus sign or leading zero.
    #[inline(always)]
    pub fn scan(bytes: &[u8], start: usize) -> Option<(Self, usize)> {
        Self::scan_by(bytes, start, Self::of_float, Self::of_long_integer)
    }

    /// Where the number that begins at `start` ends.
    #[inline(always)]
    pub fn pass(bytes: &[u8], start: usize) -> Option<usize> {
        Self::scan_by(bytes, start, |_| Self::Huge, |_| Self::Huge).map(|(_, end)| end)
    }

    /// The two functions work out the values that take more than a few instructions.
    #[inline(always)]
    fn scan_by(
        bytes: &[u8],
        start: usize,
        of_float: impl Fn(&[u8]) -> Self,
        of_long_integer: impl Fn(&[u8]) -> Self,
    ) -> Option<(Self, usize)> {
        let is_negative = bytes.get(start) == Some(&b'-');
        let first = start + usize::from(is_negative);
        let (mut digits, mut at) = digits_from(bytes, first, 0);
        let mut count = at - first;
        if count == 0 || count > 1 && bytes[first] == b'0' {
            return None;
        }
        let mut decimals = 0;
        if bytes.get(at) == Some(&b'.') {
            let point = at + 1;
            (digits, at) = digits_from(bytes, point, digits);
            decimals = at - point;
            count += decimals;
            if decimals == 0 {
                return None;
            }
        }
        if bytes.get(at).is_some_and(|letter| letter | 0x20 == b'e') {
            let first = at + 1 + usize::from(matches!(bytes.get(at + 1), Some(b'+' | b'-')));
            let (_, end) = digits_from(bytes, first, 0);
            return (end > first).then(|| (of_float(&bytes[start..end]), end));
        }
        let number = match decimals {
            0 if count < MOST_DIGITS => {
                Self::Signed(if is_negative { -(digits as i64) } else { digits as i64 })
            }
            0 => of_long_integer(&bytes[start..at]),
            // Both sides are exact, so the quotient is rounded only once.
            _ if count <= MOST_DIGITS && digits <= MOST_EXACT => {
                let size = digits as f64 / POWERS[decimals];
                Self::Float(if is_negative { -size } else { size })
            }
            _ => of_float(&bytes[start..at]),
        };
        Some((number, at))
    }

    /// Any number that Rust reads, such as `007`, `+5`, `.5` or `inf`.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let number = std::str::from_utf8(text).ok()?.parse::<f64>().ok()?;
        Some(match text.iter().all(|byte| byte.is_ascii_digit() || b"+-".contains(byte)) {
            true => Self::of_long_integer(text),
            false if number.is_infinite() && text.iter().any(u8::is_ascii_digit) => Self::Huge,
            false => Self::Float(number),
        })
    }

    fn of_float(text: &[u8]) -> Self {
        let number = std::str::from_utf8(text).ok().and_then(|text| text.parse::<f64>().ok());
        number.filter(|number| number.is_finite()).map_or(Self::Huge, Self::Float)
    }

    fn of_long_integer(text: &[u8]) -> Self {
        let text = std::str::from_utf8(text).unwrap_or_default();
        // JavaScript writes floats of up to 21 digits without an exponent.
        let float = || text.parse::<f64>().ok().filter(|float| float.to_string() == text);
        let integer = text.parse().map(Self::Signed).or_else(|_| text.parse().map(Self::Unsigned));
        integer.ok().or_else(|| float().map(Self::Float)).unwrap_or(Self::Huge)
    }

    /// The same value as a float64, if there is one.
    #[inline(always)]
    pub fn as_float(self) -> Option<f64> {
        match self {
            Self::Float(value) => Some(value),
            Self::Signed(value) if value.unsigned_abs() <= MOST_EXACT => Some(value as f64),
            Self::Signed(value) => Some(value as f64).filter(|&f| f as i128 == value.into()),
            Self::Unsigned(value) => Some(value as f64).filter(|&f| f as i128 == value.into()),
            Self::Huge => None,
        }
    }
}

/// Appends the digits from `at` on to `value`, which wraps, and says where they end.
#[inline(always)]
fn digits_from(bytes: &[u8], mut at: usize, mut value: u64) -> (u64, usize) {
    const EACH: u64 = u64::from_le_bytes([1; 8]);
    const SCALES: [u64; 9] =
        [1, 10, 100, 1000, 10_000, 100_000, 1_000_000, 10_000_000, 100_000_000];
    // Eight bytes at a time, since a branch for each digit would often be mispredicted.
    while let Some(&word) = bytes.get(at..).and_then(<[u8]>::first_chunk) {
        let digits = u64::from_le_bytes(word) ^ (EACH * u64::from(b'0'));
        // A byte above 9 gets its top bit. Its carry can only spoil those after it.
        let others = (digits.wrapping_add(EACH * (0x80 - 10)) | digits) & (EACH * 0x80);
        let count = others.trailing_zeros() / 8;
        let digits = digits.unbounded_shl(64 - 8 * count);
        // Each product joins neighbours: digits into pairs, those into fours, and those into one.
        let pairs = digits.wrapping_mul(10 << 8 | 1) >> 8 & 0x00ff_00ff_00ff_00ff;
        let fours = pairs.wrapping_mul(100 << 16 | 1) >> 16 & 0x0000_ffff_0000_ffff;
        let all = fours.wrapping_mul(10_000 << 32 | 1) >> 32;
        value = value.wrapping_mul(SCALES[count as usize]).wrapping_add(all);
        at += count as usize;
        if count < 8 {
            return (value, at);
        }
    }
    while let Some(digit) = bytes.get(at).map(|byte| byte.wrapping_sub(b'0')).filter(|&d| d < 10) {
        value = value.wrapping_mul(10).wrapping_add(digit.into());
        at += 1;
    }
    (value, at)
}

/// The types that some numbers have ruled out.
#[derive(Clone, Copy, Default)]
pub(in crate::format::tables) struct NumberKinds {
    not_signed: bool,
    not_unsigned: bool,
    not_float: bool,
}

impl NumberKinds {
    pub fn add(&mut self, number: Number) {
        self.not_signed |= !matches!(number, Number::Signed(_));
        self.not_unsigned |= !matches!(number, Number::Signed(0..) | Number::Unsigned(_));
        self.not_float |= number.as_float().is_none();
    }

    pub fn merge(&mut self, other: Self) {
        self.not_signed |= other.not_signed;
        self.not_unsigned |= other.not_unsigned;
        self.not_float |= other.not_float;
    }

    /// The type that holds them all, if any does.
    pub fn data_type(self) -> Option<DataType> {
        match self {
            Self { not_signed: false, .. } => Some(DataType::Int64),
            Self { not_unsigned: false, .. } => Some(DataType::UInt64),
            Self { not_float: false, .. } => Some(DataType::Float64),
            _ => None,
        }
    }
}
