//! Files.

mod bundle;
mod tables;

pub use bundle::*;
pub use tables::*;
