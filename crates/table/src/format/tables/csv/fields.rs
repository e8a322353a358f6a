//! Splits a row into its fields, by RFC 4180. A quote within a field that has none around it is text.

use std::borrow::Cow;

use crate::format::tables::text::{Fault, find};

#[derive(Clone, Copy)]
pub(super) struct Dialect {
    pub separator: u8,
    /// A line feed, with any carriage returns before it, or else a carriage return alone.
    pub newline: u8,
}

#[derive(Clone, Copy)]
pub(super) struct Field<'a> {
    /// Without the quotes around it.
    pub bytes: &'a [u8],
    pub is_quoted: bool,
    has_doubled_quotes: bool,
}

impl<'a> Field<'a> {
    #[inline(always)]
    pub fn write_to(self, out: &mut Vec<u8>) {
        let mut start = 0;
        if self.has_doubled_quotes {
            for quote in memchr::memchr_iter(b'"', self.bytes).step_by(2) {
                out.extend_from_slice(&self.bytes[start..=quote]);
                start = quote + 2;
            }
        }
        out.extend_from_slice(&self.bytes[start..]);
    }

    pub fn text(self) -> Cow<'a, [u8]> {
        if !self.has_doubled_quotes {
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

    #[inline(always)]
    fn unquoted(&mut self, start: usize) -> &'a [u8] {
        let Dialect { separator, newline } = self.dialect;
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

    fn quoted(&mut self) -> Field<'a> {
        let start = self.at + 1;
        let mut end = find(self.bytes, start, |byte| byte == b'"');
        let mut has_doubled_quotes = false;
        while self.bytes.get(end + 1) == Some(&b'"') {
            has_doubled_quotes = true;
            end = find(self.bytes, end + 2, |byte| byte == b'"');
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
        Field { bytes: &self.bytes[start..end], is_quoted: true, has_doubled_quotes }
    }
}

impl<'a> Iterator for Fields<'a> {
    type Item = Field<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Field<'a>> {
        if self.has_ended {
            return None;
        }
        if self.bytes.get(self.at) == Some(&b'"') {
            return Some(self.quoted());
        }
        Some(Field { bytes: self.unquoted(self.at), is_quoted: false, has_doubled_quotes: false })
    }
}
