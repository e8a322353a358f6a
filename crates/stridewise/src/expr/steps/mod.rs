//! The steps, each with the method or function that adds it to an expression.

mod apply;
mod cast;
mod concat_list;
mod crop;
mod fill_null;
pub(super) mod flip;
mod full_like;
mod pad_jagged;
mod sample;
mod select;
mod slice;

pub use apply::RowFunction;
pub use concat_list::{ListItem, concat_list};
pub use crop::CropSize;
