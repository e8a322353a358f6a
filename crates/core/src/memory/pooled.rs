//! Recycled memory that safe code can fill.

use std::ops::{Deref, DerefMut, Range};

use super::{Buffer, block};
use crate::error::Result;

/// Aligned bytes from the pool. They are safe to read, but hold leftovers until they are written.
#[derive(Debug)]
pub struct PooledBytes(Buffer);

impl PooledBytes {
    /// `len` bytes of any value.
    pub fn new(len: usize) -> Result<Self> {
        block::initialised(len).map(Self)
    }

    /// Shares `written` as a read-only buffer. No leftover may remain in that range, or a user
    /// would see the data of some earlier call.
    pub fn freeze(self, written: Range<usize>) -> Result<Buffer> {
        self.0.into_readonly().slice(written)
    }

    /// All the bytes as a writable buffer, once every one has been written.
    pub fn into_buffer(self) -> Buffer {
        self.0
    }
}

impl Deref for PooledBytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.0.as_slice()
    }
}

impl DerefMut for PooledBytes {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: the buffer is writable and initialised, and has no other view while we hold it.
        unsafe { std::slice::from_raw_parts_mut(self.0.as_ptr().cast_mut(), self.0.len()) }
    }
}
