//! The one rule by which dtypes join: the result is the narrowest that loses no value of either.

use super::{DType, Kind};

#[doc(hidden)]
impl DType {
    /// Whether this type has every value of `narrow`.
    pub fn holds(self, narrow: Self) -> bool {
        match (self.kind(), narrow.kind()) {
            _ if self == narrow => true,
            (Kind::Complex, Kind::Complex) => self.size() > narrow.size(),
            (Kind::Complex | Kind::Bool, _) | (_, Kind::Complex) => false,
            (_, Kind::Bool) => true,
            (Kind::Unsigned, Kind::Signed) | (Kind::Signed | Kind::Unsigned, Kind::Float) => false,
            // Sizes double, which gives a signed type the bit for an unsigned one's top digit, and a
            // float more digits than the whole of an integer has.
            _ => self.size() > narrow.size(),
        }
    }

    /// The narrowest type that has every value of both, if any has.
    pub fn join(self, other: Self) -> Option<Self> {
        let holds_both = |wide: &Self| wide.holds(self) && wide.holds(other);
        // Of types of one size the first wins, and `ALL` has integers before floats.
        let narrowest =
            || Self::ALL.iter().copied().filter(holds_both).min_by_key(|wide| wide.size());
        [self, other].into_iter().find(holds_both).or_else(narrowest)
    }

    /// [`DType::join`] for the stored rows of one column, which must all be integers, all real or
    /// all complex. Booleans or floats among integers are more likely a mistake than a wider type.
    pub fn join_within_kind(self, other: Self) -> Option<Self> {
        let is_one_kind = self.kind() == other.kind() || (self.is_integer() && other.is_integer());
        self.join(other).filter(|_| is_one_kind)
    }
}
