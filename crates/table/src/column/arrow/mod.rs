//! Arrow at a column's edge. A dialect only describes its storage; a few storages do the work.

mod decoder;
mod dialects;
mod elements;
mod encoding;
mod extents;
pub(super) mod ffi;
mod flat;
pub(crate) mod lists;
pub(crate) mod measure;
mod nested;
mod null_type;

use std::fmt;

use arrow_schema::ArrowError;
use stridewise_core::choices::choices;
use stridewise_core::error::{Error, error};

pub(crate) use decoder::Decoder;
pub(crate) use dialects::ray::pickle_to_json;
pub(crate) use dialects::{Holds, dialect_of, holds, holds_tensors};
pub use elements::{arrow_buffer_of, native_dtype};
pub(crate) use elements::{cast_numbers, native_type};
#[cfg(feature = "parquet")]
pub(crate) use elements::{pack_bits, unpack_bits};
pub(crate) use encoding::{Encoding, FixedShapes};
pub(crate) use extents::{SHAPE_KEY, SharedExtents};
pub(crate) use lists::with_item;
pub use lists::{Lists, item_field};

choices! {
    /// A way to write a column in Arrow. Reading needs no such choice.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    #[non_exhaustive]
    pub enum Dialect for "dialect" {
        /// Arrow's canonical fixed- and variable-shape tensor types.
        #[default]
        Arrow = "arrow",
        /// Ray Data's tensor types.
        Ray = "ray",
        /// A plain list for each axis.
        List = "list",
        /// `struct<dims, data>`, the one dialect whose rows may differ in rank.
        Numbuf = "numbuf",
        /// Each column of a table in the Arrow type that it came in. Tensors that came in none are
        /// written as for [`Dialect::Arrow`].
        Keep = "keep",
    }
}

impl fmt::Display for Dialect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// One of arrow-rs's errors as ours.
pub(crate) fn arrow_error(error: ArrowError) -> Error {
    let ours = match error {
        ArrowError::MemoryError(_) => error!(Memory, "{error}"),
        ArrowError::OffsetOverflowError(_) => error!(Overflow, "{error}"),
        ArrowError::IoError(_, ref cause) if cause.kind() == std::io::ErrorKind::OutOfMemory => {
            error!(Memory, "{error}")
        }
        _ => error!(Value, "{error}"),
    };
    ours.caused_by(error)
}
