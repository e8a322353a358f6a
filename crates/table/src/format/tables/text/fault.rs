//! What is wrong with one row.

use stridewise_core::error::{Error, ErrorKind};

use crate::format::tables::blocks::Misfit;

/// The most characters of a value that a message shows.
const MOST_SHOWN: usize = 40;

/// Small, since every step of a parser may return one.
#[derive(Debug)]
pub(in crate::format::tables) struct Fault(Box<Details>);

#[derive(Debug)]
struct Details {
    kind: Kind,
    message: String,
    /// The names that lead to the value, innermost first.
    path: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Broken,
    Misfit,
    Fatal,
}

impl Fault {
    /// The row is damaged, and the others are not.
    #[cold]
    pub fn broken(message: impl Into<String>) -> Self {
        Self::new(Kind::Broken, message.into())
    }

    /// The row is sound, but the schema has no place for a value. Leaving such rows out would bias
    /// the rest, so it is never a bad row.
    #[cold]
    pub fn misfit(message: impl Into<String>) -> Self {
        Self::new(Kind::Misfit, message.into())
    }

    /// The rows after it cannot be trusted either, or a limit is reached.
    #[cold]
    pub fn fatal(message: impl Into<String>) -> Self {
        Self::new(Kind::Fatal, message.into())
    }

    fn new(kind: Kind, message: String) -> Self {
        Self(Box::new(Details { kind, message, path: Vec::new() }))
    }

    pub fn is_bad_row(&self) -> bool {
        self.0.kind == Kind::Broken
    }

    pub fn is_misfit(&self) -> bool {
        self.0.kind == Kind::Misfit
    }

    /// The same damage, where it hurts other rows too.
    #[cold]
    pub fn spreading(mut self) -> Self {
        if self.is_bad_row() {
            self.0.kind = Kind::Fatal;
        }
        self
    }

    /// Names the column or the key that the value is under.
    #[cold]
    pub fn under(mut self, name: &str) -> Self {
        self.0.path.push(name.to_owned());
        self
    }

    #[cold]
    pub fn adding(mut self, more: &str) -> Self {
        self.0.message.push_str(more);
        self
    }
}

#[doc(hidden)]
impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        let Details { kind, message, mut path } = *fault.0;
        let mut error = Error::new(ErrorKind::Format, message);
        if !path.is_empty() {
            path.reverse();
            error = error.within(format_args!("column {:?}", path.join(".")));
        }
        if kind == Kind::Misfit { error.caused_by(Misfit) } else { error }
    }
}

/// The start of some text, fit for a message.
pub(in crate::format::tables) fn shown(text: &[u8]) -> String {
    let start = String::from_utf8_lossy(&text[..text.len().min(4 * MOST_SHOWN + 4)]);
    let mut shown = String::new();
    for letter in start.chars().take(MOST_SHOWN) {
        match letter {
            '"' | '\'' | '\\' => shown.push(letter),
            _ => shown.extend(letter.escape_debug()),
        }
    }
    if start.chars().count() > MOST_SHOWN { shown + "..." } else { shown }
}
