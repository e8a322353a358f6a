//! What the other stridewise crates share. No part of the public interface.
#![allow(missing_docs)]

mod methods;

pub use methods::*;

pub use crate::convert::{Filler, Operands, Transform, check_out_shape};
pub use crate::dtype::Kind;
pub use crate::interrupt::{checkpoint, interruptible};
pub use crate::kernels::{has_avx2, prefetch, prefetch_far};
pub use crate::layout::{Dims, permutation, wrap_axis, wrap_index};
pub use crate::memory::{
    ALIGNMENT, Allocator, Pool, PooledBytes, SharedAllocator, allocating_from, try_reserve, try_vec,
};
pub use crate::process::{PerProcess, process_id};
pub use crate::threads::{alone, default_to_one_thread, lock, parallel_for};
pub use crate::warnings::{take_warnings, warn};
