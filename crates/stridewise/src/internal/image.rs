//! What an image's header says, without its pixels.

#[cfg(feature = "image")]
pub use crate::expr::headers::*;
