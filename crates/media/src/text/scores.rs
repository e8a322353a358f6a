//! Writes a Unigram model's scores so that tokenizers reads the very same floats.
//!
//! It reads a number by dividing its digits by a power of ten, which rounds twice, and so misses a
//! quarter of T5's scores by one bit. That bit decides between splits of equal score, as of `....`.

use std::fmt::Write;

use serde_json::Value;

/// The JSON of `pieces`, each of which is a token and its score.
pub(super) fn written_exactly(pieces: &[Value]) -> String {
    let mut json = String::from("[");
    for (number, piece) in pieces.iter().enumerate() {
        json.push_str(if number == 0 { "" } else { "," });
        _ = match piece[1].as_f64().and_then(as_quotient) {
            Some((digits, power)) => write!(json, "[{},{digits:.0}e-{power}]", piece[0]),
            None => write!(json, "{piece}"),
        };
    }
    json + "]"
}

/// A whole number of at most 64 bits, and a power of ten by which it divides to give `score`.
fn as_quotient(score: f64) -> Option<(f64, u32)> {
    // No greater power of ten is a float.
    (0..=22).rev().find_map(|power| {
        let divisor = 10_u128.pow(power) as f64;
        let near = (score * divisor).round();
        let fits = |digits: &f64| {
            digits.fract() == 0.0 && digits.abs() < u64::MAX as f64 && digits / divisor == score
        };
        [near, near.next_up(), near.next_down()]
            .into_iter()
            .find(fits)
            .map(|digits| (digits, power))
    })
}
