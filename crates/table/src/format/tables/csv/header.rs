//! Reads the names of a file's columns, and tells when its first line is something else.

use std::collections::HashSet;

use memchr::{memchr, memchr_iter, memchr2};
use stridewise_core::error::{Error, Result, bail};

use super::cells::plain_number;
use super::fields::Fields;
use crate::format::tables::blocks::ByteStream;
use crate::format::tables::format_options::FormatOptions;
use crate::format::tables::listing::{Spelling, some_of};
use crate::format::tables::text::{Dialect, Fault, Framing, Splitter, not_utf8, shown};

const USUAL_SEPARATORS: [u8; 4] = *b",;\t|";

/// What the start of a file says.
pub(super) struct Header {
    pub dialect: Dialect,
    /// A name for each field. Spreadsheets add columns without names or values, which are left out.
    pub names: Vec<Option<String>>,
    /// The line as it is written, which is empty if the user gave the names.
    pub text: Vec<u8>,
}

impl Header {
    /// Leaves the stream at the first row. A file without any line has no names.
    pub fn read(
        splitter: &mut Splitter,
        stream: &mut ByteStream,
        mut dialect: Dialect,
        options: &FormatOptions,
    ) -> Result<Self> {
        let chunk = splitter.begin(stream)?;
        let start = chunk.as_slice();
        let has_bare_returns = memchr2(b'\r', b'\n', start).is_some_and(|at| {
            let next = start[at..].iter().find(|&&byte| byte != b'\r');
            next.is_some_and(|&byte| byte != b'\n')
                && start[..at].iter().filter(|&&b| Some(b) == dialect.quote).count() % 2 == 0
        });
        dialect.newline = if has_bare_returns { b'\r' } else { b'\n' };
        // Excel reads this line, and so some programs write it.
        if let [b's' | b'S', b'e' | b'E', b'p' | b'P', b'=', own, b'\r' | b'\n', ..] = *start
            && own.is_ascii()
            && !b"\"\r\n".contains(&own)
        {
            dialect.separator = own;
            splitter.framing = Framing::delimited(dialect);
            splitter.next_row(stream)?;
        }
        splitter.framing = Framing::delimited(dialect);
        if let Some(names) = &options.names {
            let names = names.iter().cloned().map(Some).collect();
            return Ok(Self { dialect, names, text: Vec::new() });
        }
        loop {
            let line = splitter.line();
            let text = splitter.next_row(stream)?;
            if text.is_empty() || !Fields::new(&text, 0, dialect).has_ended {
                let mut separators = memchr_iter(dialect.separator, &text).peekable();
                dialect.is_spaced = dialect.separator != b' '
                    && separators.peek().is_some()
                    && separators.all(|at| text.get(at + 1) == Some(&b' '));
                splitter.framing = Framing::delimited(dialect);
                let names = names_in(&text, dialect, options);
                let names = names.map_err(|error| error.within(format_args!("line {line}")))?;
                return Ok(Self { dialect, names, text: text.trim_ascii_end().to_vec() });
            }
        }
    }

    /// The fault of a `row` with another `count` of fields. It may be one of the file's first.
    #[cold]
    pub fn uneven(
        &self,
        row: &[u8],
        count: usize,
        is_early: bool,
        options: &FormatOptions,
    ) -> Fault {
        let (own, option) = (self.names.len(), options.spelling.option("names"));
        let source = if self.text.is_empty() { option } else { "the header".into() };
        let fields = if count == 1 { "field" } else { "fields" };
        let fault = Fault::broken(format!("the row has {count} {fields}, but {source} has {own}"));
        let other = other_separator(row, self.dialect).filter(|_| count == 1 && is_early);
        match other {
            Some(other) => fault.adding(&format!(": {}", separator_remedy(other, options))),
            None if is_early && count > own && !self.text.is_empty() => fault.adding(&format!(
                ". If `{}` is a title or a comment above the header, remove it",
                shown(&self.text)
            )),
            None => fault,
        }
    }
}

fn names_in(text: &[u8], dialect: Dialect, options: &FormatOptions) -> Result<Vec<Option<String>>> {
    if let Err(fault) = std::str::from_utf8(text) {
        return Err(not_utf8(text[fault.valid_up_to()]).into());
    }
    let mut fields = Fields::new(text, 0, dialect);
    let name = |field: super::fields::Field<'_>| {
        let name = String::from_utf8_lossy(&field.text()).into_owned();
        if field.is_quoted { name } else { name.trim().to_owned() }
    };
    let names: Vec<_> = fields.by_ref().map(name).collect();
    let is_suspect = names.len() == 1 && options.separator.is_none() || fields.fault.is_some();
    if let Some(other) = other_separator(text, dialect).filter(|_| is_suspect) {
        bail!(
            Format,
            "the header `{}` has no {:?} between its names: {}. If it is a title above the header, \
             remove it",
            shown(text.trim_ascii_end()),
            char::from(dialect.separator),
            separator_remedy(other, options)
        );
    }
    if let Some(fault) = fields.fault {
        return Err(Error::from(fault));
    }
    // pandas numbers the columns that have no names.
    let is_numbering = names.iter().zip(0..).all(|(name, number)| *name == number.to_string());
    let is_number = |name: &String| plain_number(name.as_bytes()).is_some();
    let mut seen = HashSet::new();
    let repeated = names.iter().find(|name| !name.is_empty() && !seen.insert(*name));
    let remedy = format!("if the file has no header, pass {}", options.spelling.option("names"));
    if !is_numbering && names.iter().all(is_number) {
        bail!(Format, "the header is only numbers, {}: {remedy}", some_of(&names));
    }
    if let Some(name) = repeated {
        bail!(Format, "two columns are named {name:?}: rename one, or {remedy}");
    }
    // The index that pandas and R write has no name either.
    let has_index = names.get(1).is_some_and(|second| !second.is_empty());
    let kept = |(place, name): (usize, String)| {
        (!name.is_empty() || place == 0 && has_index).then_some(name)
    };
    Ok(names.into_iter().enumerate().map(kept).collect())
}

/// The usual separator that splits `row` into the most fields, if the dialect's does not split it.
fn other_separator(row: &[u8], dialect: Dialect) -> Option<u8> {
    let count = |separator| {
        let mut fields = Fields::new(row, 0, Dialect { separator, ..dialect });
        let count = fields.by_ref().count();
        if fields.fault.is_some() { 0 } else { count }
    };
    let others = USUAL_SEPARATORS.into_iter().filter(|&other| memchr(other, row).is_some());
    others.filter(|&other| count(other) > count(dialect.separator).max(1)).max_by_key(|&s| count(s))
}

/// What to add to a fault of quotes.
pub(super) fn quote_remedy(options: &FormatOptions) -> &'static str {
    match options.spelling {
        Spelling::Keywords => ". If quotes are only text in this file, pass quote_char=None",
        Spelling::Flags => ". If quotes are only text in this file, pass --quote-char none",
    }
}

fn separator_remedy(separator: u8, options: &FormatOptions) -> String {
    let setting = match (options.spelling, separator) {
        (Spelling::Flags, b'\t') => "--separator tab".into(),
        (Spelling::Flags, _) => format!("--separator '{}'", char::from(separator)),
        (spelling, _) => spelling.setting("separator", &char::from(separator).to_string()),
    };
    format!("if {:?} separates the fields, pass {setting}", char::from(separator))
}
