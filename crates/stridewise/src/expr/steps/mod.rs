//! The steps, each with the method or function that adds it to an expression.

mod apply;
mod cast;
mod concat_list;
mod crop;
mod fill_null;
mod fill_null_from;
mod fill_null_with;
pub(super) mod flip;
mod full_like;
mod pad_jagged;
mod read_bytes;
mod sample;
mod select;
mod slice;

pub use apply::RowFunction;
pub use concat_list::{ListItem, concat_list};
pub use crop::CropSize;
pub(super) use fill_null_with::FillNullWith;
pub(crate) use read_bytes::MissingFile;
pub(super) use read_bytes::ReadBytes;
