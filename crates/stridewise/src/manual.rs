//! The pages of the manual that have Rust blocks, so that those run as doctests.

#[doc = include_str!("../../../docs/native.md")]
mod native {}

#[doc = include_str!("../../../docs/training.md")]
mod training {}
