//! Rows that are no tensors: text, bytes, lists and structs.

mod arrow;
mod cell;
mod fetching;
mod items;
mod jagged;
mod reading;
mod text;
mod types;

pub(crate) use super::steps::MissingFile;
pub use arrow::{with_cells, with_values};
pub use cell::Cell;
pub(crate) use fetching::Fetched;
pub(super) use jagged::{padded, real_depths};
pub(super) use reading::{bytes_in, nested_in, text_in};
pub use text::Text;
pub(super) use types::{common_type, is_file_struct};
