//! Finds where rows end, without parsing them.

use memchr::{memchr, memchr_iter, memrchr};

use super::find;

/// What ends a row, and what is open at the place that it has come to.
#[derive(Clone, Copy)]
pub(in crate::format::tables) enum Framing {
    /// Every line feed.
    Lines,
    /// A line break outside quotes.
    Delimited(Quotes),
    /// A comma between the items of a JSON array.
    Array(Nesting),
}

/// How a file of CSV marks its fields and rows.
#[derive(Clone, Copy)]
pub(in crate::format::tables) struct Dialect {
    pub separator: u8,
    /// A line feed, with any carriage returns before it, or else a carriage return alone.
    pub newline: u8,
    pub quote: Option<u8>,
    /// Whether spaces before a field are no part of it, as in `a, b`.
    pub is_spaced: bool,
}

#[derive(Clone, Copy)]
pub(in crate::format::tables) struct Quotes {
    dialect: Dialect,
    is_open: bool,
    /// A quote opens only at the start of a field, or right after one that closed, as its double.
    may_open: bool,
}

#[derive(Clone, Copy)]
pub(in crate::format::tables) struct Nesting {
    depth: usize,
    is_in_string: bool,
    is_escaped: bool,
}

impl Framing {
    pub fn delimited(dialect: Dialect) -> Self {
        Self::Delimited(Quotes { dialect, is_open: false, may_open: true })
    }

    /// For the text after an array's opening bracket.
    pub fn array() -> Self {
        Self::Array(Nesting { depth: 1, is_in_string: false, is_escaped: false })
    }

    /// The byte by which lines are counted.
    pub fn newline(&self) -> u8 {
        if let Self::Delimited(quotes) = self { quotes.dialect.newline } else { b'\n' }
    }

    /// Whether it is within an array that has not been closed.
    pub fn is_in_array(&self) -> bool {
        matches!(self, Self::Array(nesting) if nesting.depth > 0)
    }

    /// Goes as far as the first end of a row, and says where that is. Without one it goes through all.
    pub fn first_end(&mut self, bytes: &[u8]) -> Option<usize> {
        match self {
            Self::Lines => memchr(b'\n', bytes).map(|at| at + 1),
            Self::Delimited(quotes) => quotes.scan(bytes, true),
            Self::Array(nesting) => nesting.scan(bytes, true),
        }
    }

    /// Goes through all of `bytes`, and says where the last end of a row is.
    pub fn last_end(&mut self, bytes: &[u8]) -> Option<usize> {
        match self {
            Self::Lines => memrchr(b'\n', bytes).map(|at| at + 1),
            Self::Delimited(quotes) => quotes.scan(bytes, false),
            Self::Array(nesting) => nesting.scan(bytes, false),
        }
    }
}

impl Quotes {
    fn scan(&mut self, bytes: &[u8], stops_at_first: bool) -> Option<usize> {
        let Dialect { separator, newline, quote, is_spaced } = self.dialect;
        let is_border = |byte: u8| byte == separator || byte == newline;
        let mut end = None;
        // Where the text outside quotes began, and whether a quote there would open.
        let mut outside = 0;
        let mut may_open = self.may_open;
        for quote in quote.into_iter().flat_map(|q| memchr_iter(q, bytes)).chain([bytes.len()]) {
            if self.is_open && quote < bytes.len() {
                self.is_open = false;
                outside = quote + 1;
                may_open = true;
            } else if !self.is_open {
                let gap = &bytes[outside..quote];
                let found = match gap {
                    [] => None,
                    [only] => (*only == newline).then_some(0),
                    _ if stops_at_first => memchr(newline, gap),
                    _ => memrchr(newline, gap),
                };
                end = found.map(|at| outside + at + 1).or(end);
                if stops_at_first && end.is_some() {
                    self.may_open = true;
                    return end;
                }
                let last = gap.iter().rfind(|&&byte| !(is_spaced && byte == b' '));
                self.may_open = last.map_or(may_open, |&last| is_border(last));
                self.is_open = self.may_open && quote < bytes.len();
                outside = bytes.len().min(quote + 1);
                may_open = false;
            }
        }
        end
    }
}

impl Nesting {
    fn scan(&mut self, bytes: &[u8], stops_at_first: bool) -> Option<usize> {
        let mut end = None;
        let mut at = 0;
        while at < bytes.len() {
            if self.is_escaped {
                self.is_escaped = false;
            } else if self.is_in_string {
                at = find(bytes, at, |byte| (byte == b'"') | (byte == b'\\'));
                self.is_escaped = bytes.get(at) == Some(&b'\\');
                self.is_in_string = bytes.get(at) != Some(&b'"');
            } else {
                match bytes[at] {
                    b'"' => self.is_in_string = true,
                    // Whatever follows the array stays with its last row, and is refused there.
                    _ if self.depth == 0 => {}
                    b'{' | b'[' => self.depth += 1,
                    b'}' | b']' => self.depth -= 1,
                    b',' if self.depth == 1 && stops_at_first => return Some(at + 1),
                    b',' if self.depth == 1 => end = Some(at + 1),
                    _ => {}
                }
            }
            at += 1;
        }
        end
    }
}
