//! Pure functions from bytes or tensors to tensors. Nothing here knows of a row, a field or a
//! random draw.
//!
//! Depend on `stridewise` instead. Only what it re-exports is part of the interface: the rest is
//! public for the other stridewise crates, and changes without notice.

#[cfg(feature = "audio")]
pub mod audio;
#[cfg(feature = "image")]
pub mod image;
#[cfg(feature = "text")]
pub mod text;
