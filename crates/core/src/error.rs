//! The one error type.

use std::fmt::{self, Display};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;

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
///
/// One that comes from the operating system or another library keeps that error as its
/// [`source`](std::error::Error::source).
#[derive(Clone, Debug)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug)]
struct Details {
    kind: ErrorKind,
    message: String,
    row: Option<Row>,
    os_code: Option<i32>,
    cause: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

/// The row that a message names.
#[derive(Clone, Copy, Debug)]
struct Row {
    number: usize,
    /// How far from the message's end its name starts. Messages grow only at the front.
    from_end: usize,
}

// An error's cause is only ever read, so a panic cannot leave it half changed.
impl UnwindSafe for Error {}
impl RefUnwindSafe for Error {}

impl Error {
    /// An error of `kind` with this message.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let message = message.into();
        Self(Box::new(Details { kind, message, row: None, os_code: None, cause: None }))
    }

    /// An [`ErrorKind::Io`] error with the operating system's `code`, such as `ENOENT`.
    #[cold]
    #[doc(hidden)]
    pub fn os(code: i32, message: impl Into<String>) -> Self {
        let mut error = Self::new(ErrorKind::Io, message);
        error.0.os_code = Some(code);
        error
    }

    /// The class of the error.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The row at fault, if one is.
    pub fn row(&self) -> Option<usize> {
        self.0.row.map(|row| row.number)
    }

    /// The operating system's code for an [`ErrorKind::Io`] error.
    pub fn raw_os_error(&self) -> Option<i32> {
        self.0.os_code
    }

    /// Puts `place` (a file, a column, an argument) before the message.
    #[cold]
    #[doc(hidden)]
    pub fn within(mut self, place: impl Display) -> Self {
        self.0.message = format!("{place}: {}", self.0.message);
        self
    }

    /// Names the row at fault, in the message and for [`Error::row`].
    #[cold]
    #[doc(hidden)]
    pub fn at_row(self, number: usize) -> Self {
        let mut error = self.within(row_name(number));
        error.0.row = Some(Row { number, from_end: error.0.message.len() });
        error
    }

    /// Replaces the "row N" that [`Error::at_row`] wrote by `name(N)`, and forgets the number. If
    /// a name says more than that, and the message has it already, it is given only once.
    #[cold]
    #[doc(hidden)]
    pub fn rename_row(mut self, name: impl FnOnce(usize) -> String) -> Self {
        if let Some(Row { number, from_end }) = self.0.row.take() {
            let (start, name) = (self.0.message.len() - from_end, name(number));
            let mut rest = self.0.message.split_off(start + row_name(number).len());
            if !name.starts_with("row ") {
                rest = rest.replacen(&format!(": {name}: "), ": ", 1);
            }
            self.0.message.truncate(start);
            self.0.message.extend([name, rest]);
        }
        self
    }

    /// Changes the number of the row at fault, in the message and for [`Error::row`].
    #[cold]
    #[doc(hidden)]
    pub fn renumber_row(self, renumber: impl FnOnce(usize) -> usize) -> Self {
        let Some(old) = self.0.row else { return self };
        let start = self.0.message.len() - old.from_end;
        let number = renumber(old.number);
        let mut error = self.rename_row(|_| row_name(number));
        error.0.row = Some(Row { number, from_end: error.0.message.len() - start });
        error
    }

    /// Keeps `cause` as this error's source. The message stays as it is.
    #[cold]
    #[doc(hidden)]
    pub fn caused_by(mut self, cause: impl std::error::Error + Send + Sync + 'static) -> Self {
        self.0.cause = Some(Arc::new(cause));
        self
    }

    /// Blames a file for bad contents. Failures of the machine keep their kind.
    #[cold]
    #[doc(hidden)]
    pub fn into_format(mut self) -> Self {
        if !matches!(self.0.kind, ErrorKind::Memory | ErrorKind::Io | ErrorKind::Interrupted) {
            self.0.kind = ErrorKind::Format;
        }
        self
    }
}

fn row_name(number: usize) -> String {
    format!("row {number}")
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.cause.as_deref().map(|cause| cause as _)
    }
}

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
            converted.caused_by(error)
        })
    }
}

/// Makes an [`Error`] from a kind and a format string.
#[macro_export]
macro_rules! error {
    ($kind:ident, $($message:tt)*) => {
        $crate::error::Error::new($crate::error::ErrorKind::$kind, format!($($message)*))
    };
}

/// Returns an [`Error`] made from a kind and a format string.
#[macro_export]
macro_rules! bail {
    ($($arguments:tt)*) => {
        return Err($crate::error!($($arguments)*).into())
    };
}

pub use {bail, error};
