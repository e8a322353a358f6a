//! Rows to padded or packed batches.
//!
//! Every operation first surveys the rows, which checks all arguments and finds the result's
//! shape, and then has the copy engine write each row into its place.
#![allow(unsafe_code)]

mod assembly;
mod bound;
pub(crate) mod collator;
mod early;
mod extents;
mod field;
mod form;
mod grid;
mod input;
mod jagged;
mod labels;
mod lists;
mod options;
mod output;
mod pack;
mod packing;
mod pad;
mod rows;
mod sequences;
mod short;
mod slot;
mod survey;
mod writing;

pub(crate) use bound::{Bound, Packs, Picks, ROW_NAMES};
pub use collator::Collator;
pub(crate) use early::Known;
pub use field::Field;
pub use input::Input;
pub use options::{Collate, Extents, Nulls, Side};
pub use output::{Batch, Output};
pub use pack::Packed;
pub use packing::Packing;
pub use pad::{Padded, Padding};
