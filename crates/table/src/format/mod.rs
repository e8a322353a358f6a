//! What the bytes of a file mean: tables, or named tensors.

pub mod bundle;
mod bytes;
mod sniff;
pub mod tables;

pub use sniff::Format;
pub(crate) use sniff::{SNIFFED_BYTES, sniff_head};
