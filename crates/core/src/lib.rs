//! The tensor, layout and copy engine under stridewise.
//!
//! Depend on `stridewise` instead. Only what it re-exports is part of the interface: the rest is
//! public for the other stridewise crates, and changes without notice.

#[cfg(target_endian = "big")]
compile_error!("stridewise supports little-endian targets only");

pub mod along;
pub mod choices;
pub mod convert;
pub mod dlpack;
pub mod dtype;
pub mod error;
pub mod guard;
pub mod interrupt;
pub mod kernels;
pub mod layout;
pub mod memory;
pub mod process;
pub mod reduce;
pub mod shape_info;
pub mod stopwatch;
pub mod tensor;
pub mod threads;
pub mod warnings;
