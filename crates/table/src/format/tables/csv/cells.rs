//! What the text of a field means.

use arrow_schema::DataType;

use super::fields::Field;
use crate::format::tables::text::{Builder, Fault, Number, NumberKinds, Values, shown};

/// What R, Excel and databases write for a missing value. In a column of text they are text.
const MISSING: [&[u8]; 8] = [b"", b"NA", b"N/A", b"n/a", b"#N/A", b"NULL", b"null", b"\\N"];

fn boolean(text: &[u8]) -> Option<bool> {
    match text {
        b"true" | b"True" | b"TRUE" => Some(true),
        b"false" | b"False" | b"FALSE" => Some(false),
        _ => None,
    }
}

/// The number that `text` is, unless it may be a code: `007` and `+4930123` would lose something.
pub(super) fn plain_number(text: &[u8]) -> Option<Number> {
    if let Some((number, _)) = Number::scan(text, 0).filter(|&(_, end)| end == text.len()) {
        return Some(number);
    }
    let digits = text.strip_prefix(b"-").or(text.strip_prefix(b"+")).unwrap_or(text);
    let has_leading_zero = matches!(digits, [b'0', b'0'..=b'9', ..]);
    Number::parse(text).filter(|number| matches!(number, Number::Float(_)) && !has_leading_zero)
}

/// Whether `text` is like `1.200`, which is over a thousand to those who write `0,5`.
fn may_be_grouped(text: &[u8]) -> bool {
    let digits = text.strip_prefix(b"-").unwrap_or(text);
    let is_short = (5..=7).contains(&digits.len()) && !digits.contains(&b'e');
    is_short && matches!(digits, [b'1'..=b'9', .., b'.', _, _, _])
}

/// Whether `text` is like `0,5` or `1.234,25`.
fn has_decimal_comma(text: &[u8]) -> bool {
    if !text.last().is_some_and(u8::is_ascii_digit) {
        return false;
    }
    let mut sides = text.strip_prefix(b"-").unwrap_or(text).split(|&byte| byte == b',');
    let (Some(whole @ [_, ..]), Some(decimals), None) = (sides.next(), sides.next(), sides.next())
    else {
        return false;
    };
    whole.iter().filter(|&&byte| byte != b'.').chain(decimals).all(u8::is_ascii_digit)
}

/// Adds a field to its column. Only a type that the user gave makes a number of a code.
#[inline(always)]
pub(super) fn push(column: &mut Builder, field: Field<'_>, is_learnt: bool) -> Result<(), Fault> {
    let (Values::Text(strings) | Values::Json(strings)) = &mut column.values else {
        return push_parsed(column, field.bytes.trim_ascii(), is_learnt);
    };
    if field.bytes.is_empty() && !field.is_quoted {
        return column.push_null();
    }
    field.write_to(&mut strings.bytes);
    strings.end();
    column.len += 1;
    Ok(())
}

fn push_parsed(column: &mut Builder, text: &[u8], is_learnt: bool) -> Result<(), Fault> {
    if MISSING.contains(&text) {
        return column.push_null();
    }
    let fits = match &mut column.values {
        Values::Bool(values) => {
            let digit = || (!is_learnt && matches!(text, b"0" | b"1")).then(|| text == b"1");
            if let Some(value) = boolean(text).or_else(digit) {
                values.push(value);
                column.len += 1;
                return Ok(());
            }
            false
        }
        Values::Time(_) => column.push_time(text),
        _ => {
            let number = if is_learnt { plain_number(text) } else { Number::parse(text) };
            number.is_some_and(|number| column.push_number(number))
        }
    };
    if fits { Ok(()) } else { Err(column.misfit(&format!("\"{}\"", shown(text)))) }
}

/// The kinds of values that a column has had.
#[derive(Clone, Copy, Default)]
pub(super) struct Kinds {
    numbers: Option<NumberKinds>,
    has_booleans: bool,
    has_text: bool,
    /// Whether a missing value was spelled out, which is text if there is nothing else.
    has_words: bool,
    pub has_decimal_commas: bool,
    /// Whether a float's point can only be a decimal one.
    has_sure_float: bool,
}

impl Kinds {
    pub fn add(&mut self, field: Field<'_>) {
        let text = field.bytes.trim_ascii();
        if self.has_text {
            self.has_decimal_commas = self.has_decimal_commas || has_decimal_comma(text);
        } else if MISSING.contains(&text) {
            self.has_words |= field.is_quoted || !field.bytes.is_empty();
        } else if let Some(number) = plain_number(text) {
            self.numbers.get_or_insert_default().add(number);
            self.has_sure_float |= matches!(number, Number::Float(_)) && !may_be_grouped(text);
        } else if boolean(text).is_some() {
            self.has_booleans = true;
        } else {
            self.has_text = true;
            self.has_decimal_commas = has_decimal_comma(text);
        }
    }

    pub fn merge(&mut self, other: Self) {
        if let Some(numbers) = other.numbers {
            self.numbers.get_or_insert_default().merge(numbers);
        }
        self.has_booleans |= other.has_booleans;
        self.has_text |= other.has_text;
        self.has_words |= other.has_words;
        self.has_decimal_commas |= other.has_decimal_commas;
        self.has_sure_float |= other.has_sure_float;
    }

    /// Whether it has had no value that tells its type.
    pub fn is_open(self) -> bool {
        self.numbers.is_none() && !self.has_booleans && !self.has_text
    }

    /// Beside a column with decimal commas, numbers whose points may mark thousands stay text.
    pub fn data_type(self, is_beside_decimal_commas: bool) -> DataType {
        let is_unclear = is_beside_decimal_commas && !self.has_sure_float;
        match (self.numbers, self.has_booleans) {
            _ if self.has_text => DataType::Utf8,
            (Some(numbers), false) => match numbers.data_type() {
                Some(DataType::Float64) if is_unclear => DataType::Utf8,
                own => own.unwrap_or(DataType::Utf8),
            },
            (None, true) => DataType::Boolean,
            (None, false) if !self.has_words => DataType::Null,
            _ => DataType::Utf8,
        }
    }
}
