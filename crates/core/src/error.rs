//! The one error type.

use std::fmt::{self, Display};

/// The result of any operation that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, in the terms a caller would branch on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A wrong shape, axis or option.
    Value,
    /// A dtype that the operation cannot take.
    Type,
    /// An index out of range.
    Index,
    /// An unknown column or tensor name.
    Key,
    /// A value or a size that does not fit its type.
    Overflow,
    /// An allocation that failed.
    Memory,
    /// A failure of the operating system.
    Io,
    /// Memory that cannot be shared or written as asked.
    Buffer,
    /// A broken or unsupported file.
    Format,
    /// The host asked for the work to stop.
    Interrupted,
}

/// An error whose message names the cause and the offending values.
#[derive(Clone, Debug)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug)]
struct Details {
    kind: ErrorKind,
    message: String,
    row: Option<usize>,
    os_code: Option<i32>,
}

impl Error {
    /// An error of `kind` with this message.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new(Details { kind, message: message.into(), row: None, os_code: None }))
    }

    /// The class of the error.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The row at fault, if one is.
    pub fn row(&self) -> Option<usize> {
        self.0.row
    }

    /// The operating system's code for an [`ErrorKind::Io`] error.
    pub fn raw_os_error(&self) -> Option<i32> {
        self.0.os_code
    }

    /// Puts `place` (a file, a column, an argument) before the message.
    #[cold]
    pub(crate) fn within(mut self, place: impl Display) -> Self {
        self.0.message = format!("{place}: {}", self.0.message);
        self
    }

    /// Names the row at fault, in the message and for [`Error::row`].
    #[cold]
    pub(crate) fn at_row(mut self, row: usize) -> Self {
        self.0.row = Some(row);
        self.within(format_args!("row {row}"))
    }

    /// Blames a file for bad contents. Failures of the machine keep their kind.
    #[cold]
    pub(crate) fn into_format(mut self) -> Self {
        if !matches!(self.0.kind, ErrorKind::Memory | ErrorKind::Io | ErrorKind::Interrupted) {
            self.0.kind = ErrorKind::Format;
        }
        self
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl std::error::Error for Error {}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        let kind = match error.kind() {
            std::io::ErrorKind::OutOfMemory => ErrorKind::Memory,
            _ => ErrorKind::Io,
        };
        // One of our own errors may have passed through a `Read` or `Write`.
        error.downcast::<Self>().unwrap_or_else(|error| {
            let mut converted = Self::new(kind, error.to_string());
            converted.0.os_code = error.raw_os_error();
            converted
        })
    }
}

/// Makes an [`Error`] from a kind and a format string.
#[macro_export]
macro_rules! error {
    ($kind:ident, $($message:tt)*) => {
        $crate::Error::new($crate::ErrorKind::$kind, format!($($message)*))
    };
}

/// Returns an [`Error`] made from a kind and a format string.
#[macro_export]
macro_rules! bail {
    ($($arguments:tt)*) => {
        return Err($crate::error!($($arguments)*).into())
    };
}
