//! Numbers as people and as scripts read them.

use indicatif::{DecimalBytes, HumanCount};
use serde_json::{Value, json};
use stridewise::{Result, Scalar};
use stridewise_core::error::error;

/// Such as `12,345`.
pub(crate) fn grouped(count: usize) -> String {
    HumanCount(count as u64).to_string()
}

/// Such as `1 row` or `12,345 rows`.
pub(crate) fn counted(count: usize, noun: &str) -> String {
    let ending = match count {
        1 => "",
        _ if noun.ends_with("ch") => "es",
        _ => "s",
    };
    format!("{} {noun}{ending}", grouped(count))
}

/// Such as `1.50 MB`.
pub(crate) fn size(nbytes: usize) -> String {
    DecimalBytes(nbytes as u64).to_string()
}

/// An integer in full, or a float to five figures.
pub(crate) fn rounded(number: impl Into<Scalar>) -> String {
    let value = match number.into() {
        Scalar::Int(value) => return value.to_string(),
        float => float.to_f64(),
    };
    let short = format!("{value:.4e}").parse().unwrap_or(value);
    let is_plain = short == 0.0 || (1e-4..1e6).contains(&short.abs());
    if is_plain { format!("{short}") } else { format!("{short:e}") }
}

/// JSON has no numbers for NaN and the infinities, so they are the words that most parsers of
/// floats take.
pub(crate) fn to_json(number: impl Into<Scalar>) -> Value {
    match number.into() {
        Scalar::Int(value) => json!(value),
        float => match float.to_f64() {
            value if value.is_nan() => json!("NaN"),
            f64::INFINITY => json!("Infinity"),
            f64::NEG_INFINITY => json!("-Infinity"),
            value => json!(value),
        },
    }
}

/// The bytes of a size such as `500MB` or `2GiB`.
pub(crate) fn parse_size(text: &str) -> Result<usize> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = unit.to_ascii_uppercase();
    let unit = unit.strip_suffix('B').unwrap_or(&unit);
    let (prefix, base) = unit.strip_suffix('I').map_or((unit, 1000_f64), |prefix| (prefix, 1024.0));
    let power = ["", "K", "M", "G", "T"].iter().position(|&known| known == prefix);
    let nbytes =
        number.trim().parse::<f64>().ok().zip(power).map(|(n, power)| n * base.powi(power as i32));
    let nbytes = nbytes.filter(|&nbytes| nbytes >= 1.0);
    nbytes
        .map(|nbytes| nbytes as usize)
        .ok_or_else(|| error!(Value, "a size is like 500MB or 2GiB"))
}
