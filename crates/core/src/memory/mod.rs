//! Memory: shared buffers, and the allocators behind them.
#![allow(unsafe_code)]

mod allocator;
mod block;
mod buffer;
mod foreign;
mod pooled;
mod workspace;

pub use allocator::{Allocator, Pool, SharedAllocator, allocating_from};
pub(crate) use block::zeroed;
pub use block::{get_pool_limit, set_pool_limit};
pub use buffer::Buffer;
pub use pooled::PooledBytes;
pub use workspace::{Cycle, Workspace};

use crate::error::{Result, error};

/// The alignment of all memory that we allocate: a cache line.
pub const ALIGNMENT: usize = 64;

/// An empty vector with room for `len` items, or an error where `Vec` would abort.
pub fn try_vec<T>(len: usize) -> Result<Vec<T>> {
    let mut vector = Vec::new();
    try_reserve(&mut vector, len)?;
    block::prefer_huge_pages(vector.spare_capacity_mut());
    Ok(vector)
}

/// The items as a vector, or an error where `collect` would abort.
#[inline]
pub fn try_collect<T>(items: impl ExactSizeIterator<Item = T>) -> Result<Vec<T>> {
    let mut vector = try_vec(items.len())?;
    vector.extend(items);
    Ok(vector)
}

/// Makes room for `more` items, or gives an error where `Vec` would abort.
pub fn try_reserve<T>(vector: &mut Vec<T>, more: usize) -> Result<()> {
    vector.try_reserve(more).map_err(|_| out_of_memory(more.saturating_mul(size_of::<T>())))
}

fn out_of_memory(nbytes: usize) -> crate::error::Error {
    error!(Memory, "cannot allocate {nbytes} bytes")
}
