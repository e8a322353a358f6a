//! How one row is made.
//!
//! An [`Expr`] is a tree of steps over stored columns. A `Program` lists the steps of several
//! expressions, each once. Bound to a table's columns, it makes rows one at a time.
//!
//! To add a step, give it a file in `steps` with a type that implements `Step`, and the method of
//! [`Expr`] that adds it.

/// Implements `From` for each of some types, by wrapping it in one variant of an enum.
macro_rules! variant_from {
    ($target:ident::$variant:ident: $($rust:ty),*) => {$(
        impl From<$rust> for $target {
            fn from(value: $rust) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}
pub(crate) use variant_from;

#[cfg(feature = "audio")]
pub mod audio;
mod call;
pub mod compute;
mod context;
mod draws;
mod dtypes;
#[cfg(any(feature = "audio", feature = "image"))]
mod encoded;
mod evaluator;
mod expression;
mod fragment;
mod headers;
#[cfg(feature = "image")]
mod image;
mod lists;
mod loose;
mod measure;
mod outline;
mod program;
pub mod rows;
mod stack;
mod step;
mod steps;
mod stored;
#[cfg(feature = "text")]
pub mod text;
mod value;
pub mod window;

pub use call::{Argument, Call};
pub(crate) use context::Context;
pub(crate) use draws::Draws;
pub(crate) use dtypes::common_dtype;
pub(crate) use evaluator::Evaluator;
pub use expression::{Expr, col};
#[cfg(feature = "image")]
pub use image::*;
pub use loose::LooseBuilder;
pub(crate) use outline::{Holds, Outline};
pub use program::Leaf;
pub(crate) use program::Program;
pub(crate) use rows::Text;
pub use rows::{Cell, with_values};
pub(crate) use stack::{SMALL_ROW, Stack};
pub(crate) use step::{Move, Placement, Properties, Step};
pub use steps::{CropSize, ListItem, RowFunction, concat_list};
pub use stored::StoredColumn;
pub(crate) use value::Value;
pub use window::Edge;
