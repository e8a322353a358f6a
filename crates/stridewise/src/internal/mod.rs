//! What the Python, C and command-line fronts share with this crate. It is no part of the public
//! interface, and changes without notice.
//!
//! A trait here only lets the fronts call a type's private methods, which are documented where they
//! are defined. `use stridewise::internal::*` brings them all into scope.
#![allow(missing_docs)]

mod batch;
mod bundle;
mod column;
mod loader;
mod reading;
mod source;
mod store;
mod table;
mod writing;

pub use batch::*;
pub use bundle::*;
pub use column::*;
pub use loader::*;
pub use reading::*;
pub use source::*;
pub use store::*;
pub use stridewise_core::internal::*;
pub use stridewise_core::{bail, error};
pub use table::*;
pub use writing::*;

#[cfg(feature = "image")]
pub use crate::expr::headers::*;
