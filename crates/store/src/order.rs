//! The order in which people number their files.

use std::cmp::Ordering;
use std::path::Path;

/// Compares paths with each run of digits taken as a number, so `part-2` precedes `part-10`.
pub fn natural_order(a: &Path, b: &Path) -> Ordering {
    tokens(a).cmp(tokens(b)).then_with(|| a.cmp(b))
}

/// A key for each run of digits and for each other byte. Numbers sort where digits do, and among
/// themselves by length first, so they may be of any size.
fn tokens(path: &Path) -> impl Iterator<Item = (u8, usize, &[u8])> {
    let bytes = path.as_os_str().as_encoded_bytes();
    bytes.chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit()).map(|token| {
        if !token[0].is_ascii_digit() {
            return (token[0], 0, token);
        }
        let digits = &token[token.iter().take_while(|&&digit| digit == b'0').count()..];
        (b'0', digits.len(), digits)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_sort_by_value() {
        let sorted = ["a", "a.x", "a0", "a02", "a2", "a2b1", "a10", "a99999999999999999999", "ab"];
        let mut names = sorted;
        names.reverse();
        names.sort_by(|a, b| natural_order(a.as_ref(), b.as_ref()));
        assert_eq!(names, sorted);
    }
}
