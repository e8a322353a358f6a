//! Splits a row into its fields, by RFC 4180. A quote within a field that has none around it is text.

use std::borrow::Cow;

use crate::format::tables::text::{Dialect, Fault, find, places};

#[derive(Clone, Copy)]
pub(super) struct Field<'a> {
    /// Without the quotes around it.
    pub bytes: &'a [u8],
    pub is_quoted: bool,
    /// The quote, if any lie within it, each written twice.
    doubled: Option<u8>,
}

impl<'a> Field<'a> {
    #[inline(always)]
    pub fn write_to(self, out: &mut Vec<u8>) {
        let mut start = 0;
        if let Some(quote) = self.doubled {
            for quote in memchr::memchr_iter(quote, self.bytes).step_by(2) {
                out.extend_from_slice(&self.bytes[start..=quote]);
                start = quote + 2;
            }
        }
        out.extend_from_slice(&self.bytes[start..]);
    }

    pub fn text(self) -> Cow<'a, [u8]> {
        if self.doubled.is_none() {
            return self.bytes.into();
        }
        let mut text = Vec::new();
        self.write_to(&mut text);
        text.into()
    }
}

/// The fields of one row.
pub(super) struct Fields<'a> {
    pub bytes: &'a [u8],
    pub at: usize,
    pub has_ended: bool,
    dialect: Dialect,
    /// What is wrong with its quotes.
    pub fault: Option<Fault>,
}

impl<'a> Fields<'a> {
    /// Those of the row at `start`. A blank line has none.
    #[inline(always)]
    pub fn new(bytes: &'a [u8], start: usize, dialect: Dialect) -> Self {
        let mut fields = Self { bytes, at: start, has_ended: false, dialect, fault: None };
        if bytes.get(start).is_none_or(|&first| first <= b' ') {
            let is_blank = |byte: &&u8| {
                b" \t\r".contains(byte) && ![dialect.separator, dialect.newline].contains(byte)
            };
            let end = start + bytes[start..].iter().take_while(is_blank).count();
            if bytes.get(end).is_none_or(|&byte| byte == dialect.newline) {
                fields.end_at(end);
            }
        }
        fields
    }

    /// Ends the field, if a separator or the end of the row is at `end`.
    #[inline(always)]
    pub fn end_at(&mut self, mut end: usize) -> bool {
        if self.bytes.get(end) == Some(&self.dialect.separator) {
            self.at = end + 1;
            return true;
        }
        while self.dialect.newline == b'\n' && self.bytes.get(end) == Some(&b'\r') {
            end += 1;
        }
        self.has_ended = self.bytes.get(end).is_none_or(|&byte| byte == self.dialect.newline);
        if self.has_ended {
            self.at = self.bytes.len().min(end + 1);
        }
        self.has_ended
    }

    /// Passes `count` fields, and says whether the row had so many.
    #[inline(always)]
    pub fn pass(&mut self, mut count: usize) -> bool {
        let Dialect { separator, newline, quote, .. } = self.dialect;
        let quote = quote.unwrap_or(newline);
        while count > 0 && !self.has_ended {
            // Up to the next quote or line break, it is enough to count separators.
            let mut at = self.at;
            while let Some(block) = self.bytes.get(at..).and_then(<[u8]>::first_chunk) {
                let stops = places(block, |byte| (byte == newline) | (byte == quote));
                let before_stop = stops.wrapping_sub(1) & !stops;
                let mut ends = places(block, |byte| byte == separator) & before_stop;
                let found = ends.count_ones() as usize;
                if found >= count {
                    (1..count).for_each(|_| ends &= ends - 1);
                    self.at = at + ends.trailing_zeros() as usize + 1;
                    return true;
                }
                count -= found;
                let after_last = at + (u64::BITS - ends.leading_zeros()) as usize;
                self.at = if found > 0 { after_last } else { self.at };
                if stops != 0 {
                    break;
                }
                at += block.len();
            }
            self.next();
            count -= 1;
        }
        count == 0
    }

    #[inline(always)]
    fn unquoted(&mut self, start: usize) -> &'a [u8] {
        let Dialect { separator, newline, .. } = self.dialect;
        let end = find(self.bytes, start, |byte| (byte == separator) | (byte == newline));
        self.end_at(end);
        let mut bytes = &self.bytes[start..end];
        while self.has_ended
            && let [rest @ .., b'\r'] = bytes
        {
            bytes = rest;
        }
        bytes
    }

    fn quoted(&mut self, quote: u8) -> Field<'a> {
        let start = self.at + 1;
        let mut end = find(self.bytes, start, |byte| byte == quote);
        let mut doubled = None;
        while self.bytes.get(end + 1) == Some(&quote) {
            doubled = Some(quote);
            end = find(self.bytes, end + 2, |byte| byte == quote);
        }
        if end == self.bytes.len() {
            self.fault = Some(Fault::fatal("a quote is never closed: the file may be cut short"));
            self.end_at(end);
        } else if !self.end_at(end + 1) {
            self.fault = Some(Fault::broken(
                "text follows a closing quote. A field that begins with a quote must end with one, \
                 and any between them must be doubled",
            ));
            self.unquoted(end + 1);
        }
        Field { bytes: &self.bytes[start..end], is_quoted: true, doubled }
    }
}

impl<'a> Iterator for Fields<'a> {
    type Item = Field<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Field<'a>> {
        if self.has_ended {
            return None;
        }
        while self.dialect.is_spaced && self.bytes.get(self.at) == Some(&b' ') {
            self.at += 1;
        }
        if let Some(quote) = self.dialect.quote.filter(|q| self.bytes.get(self.at) == Some(q)) {
            return Some(self.quoted(quote));
        }
        Some(Field { bytes: self.unquoted(self.at), is_quoted: false, doubled: None })
    }
}
