//! Memory: shared buffers, the recycling pool behind them, and workspaces.
#![allow(unsafe_code)]

mod block;
mod buffer;
mod workspace;

pub use block::{get_pool_limit, set_pool_limit};
pub use buffer::Buffer;
pub use workspace::{Cycle, Workspace};

use crate::{Result, error};

/// The alignment of all memory that we allocate: a cache line.
pub const ALIGNMENT: usize = 64;

/// An empty vector with room for `len` items, or an error where `Vec` would abort.
pub fn try_vec<T>(len: usize) -> Result<Vec<T>> {
    let mut vector = Vec::new();
    try_reserve(&mut vector, len)?;
    Ok(vector)
}

/// Makes room for `more` items, or gives an error where `Vec` would abort.
pub fn try_reserve<T>(vector: &mut Vec<T>, more: usize) -> Result<()> {
    vector.try_reserve(more).map_err(|_| out_of_memory(more.saturating_mul(size_of::<T>())))
}

fn out_of_memory(nbytes: usize) -> crate::Error {
    error!(Memory, "cannot allocate {nbytes} bytes")
}
