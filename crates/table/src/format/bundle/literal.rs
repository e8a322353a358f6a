//! The Python literals of an npy header. They are parsed, never evaluated.

use stridewise_core::error::{Error, Result, bail, error};

/// Only the fields of structured types nest.
const MAX_DEPTH: usize = 32;

#[derive(Debug, PartialEq)]
pub(super) enum Literal<'a> {
    /// What lies between the quotes, escapes and all.
    Text(&'a [u8]),
    Bool(bool),
    /// Clamped to the type's range.
    Int(i128),
    /// A tuple or a list.
    Sequence(Vec<Self>),
}

/// The keys and values of the dict that is all of `text`.
pub(super) fn parse_dict(text: &[u8]) -> Result<Vec<(Literal<'_>, Literal<'_>)>> {
    let mut parser = Parser(text);
    parser.expect("{")?;
    let pairs = parser.items("}", |parser| {
        let key = parser.literal(0)?;
        parser.expect(":")?;
        Ok((key, parser.literal(0)?))
    })?;
    if !parser.0.trim_ascii().is_empty() {
        return Err(parser.unexpected("the end"));
    }
    Ok(pairs)
}

/// The text that is left.
struct Parser<'a>(&'a [u8]);

impl<'a> Parser<'a> {
    fn literal(&mut self, depth: usize) -> Result<Literal<'a>> {
        if depth > MAX_DEPTH {
            bail!(Format, "nesting is deeper than the limit of {MAX_DEPTH}");
        }
        for (open, close) in [("(", ")"), ("[", "]")] {
            if self.eat(open) {
                return self
                    .items(close, |parser| parser.literal(depth + 1))
                    .map(Literal::Sequence);
            }
        }
        for (word, value) in [("True", true), ("False", false)] {
            if self.eat(word) {
                return Ok(Literal::Bool(value));
            }
        }
        for (open, quote) in [("'", b'\''), ("\"", b'"'), ("u'", b'\''), ("u\"", b'"')] {
            if self.eat(open) {
                return self.text(quote);
            }
        }
        self.integer()
    }

    /// Items up to `close`, between commas, with or without one after the last.
    fn items<T>(&mut self, close: &str, item: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat(close) {
            items.push(item(self)?);
            if !self.eat(",") {
                self.expect(close)?;
                break;
            }
        }
        Ok(items)
    }

    fn text(&mut self, quote: u8) -> Result<Literal<'a>> {
        let mut end = 0;
        while *self.0.get(end).ok_or_else(|| self.unexpected("a closing quote"))? != quote {
            end += if self.0[end] == b'\\' { 2 } else { 1 };
        }
        let text = &self.0[..end];
        self.0 = &self.0[end + 1..];
        Ok(Literal::Text(text))
    }

    fn integer(&mut self) -> Result<Literal<'a>> {
        let sign = if self.eat("-") { -1 } else { 1 };
        let (digits, rest) =
            self.0.split_at(self.0.iter().take_while(|byte| byte.is_ascii_digit()).count());
        if digits.is_empty() {
            return Err(self.unexpected("a value"));
        }
        // Python 2 marked long integers.
        self.0 = rest.strip_prefix(b"L").unwrap_or(rest);
        let append =
            |n: i128, digit: &u8| n.saturating_mul(10).saturating_add((digit - b'0').into());
        Ok(Literal::Int(sign * digits.iter().fold(0, append)))
    }

    fn eat(&mut self, token: &str) -> bool {
        self.0 = self.0.trim_ascii_start();
        self.0.strip_prefix(token.as_bytes()).map(|rest| self.0 = rest).is_some()
    }

    fn expect(&mut self, token: &str) -> Result<()> {
        if self.eat(token) { Ok(()) } else { Err(self.unexpected(&format!("`{token}`"))) }
    }

    fn unexpected(&self, wanted: &str) -> Error {
        let found = self.0[..self.0.len().min(24)].escape_ascii();
        error!(Format, "expected {wanted}, found \"{found}\"")
    }
}
