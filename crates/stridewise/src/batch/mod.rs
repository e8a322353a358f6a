//! Rows to padded or packed batches.
//!
//! Every operation first surveys the rows, which checks all arguments and finds the result's
//! shape, and then has the copy engine write each row into its place.
#![allow(unsafe_code)]

pub(crate) mod collator;
mod field;
mod options;
mod pack;
mod pad;
mod slot;
mod survey;
mod writing;

pub use collator::{Batch, Collator, Output};
pub(crate) use collator::{Input, Source};
pub use field::Field;
pub use options::{Collate, Extents, Nulls, Side};
pub use pack::{Packed, Packing};
pub use pad::{Padded, Padding};
