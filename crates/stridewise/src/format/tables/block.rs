//! Memory for decoded bytes.
#![allow(unsafe_code)]

use std::ops::{Deref, DerefMut, Range};

use crate::internal::BufferMethods;
use crate::{Buffer, Result};

/// Aligned bytes from the pool, which hold anything until they are written.
pub(super) struct Block(Buffer);

impl Block {
    pub fn new(len: usize) -> Result<Self> {
        // SAFETY: the bytes are ours alone. Small blocks come from the heap, and are initialised
        // here; larger ones are mapped pages, which always are. Callers freeze what they wrote.
        unsafe {
            let buffer = Buffer::uninit(len, None)?;
            buffer.as_ptr().cast_mut().write_bytes(0, len.min(128 << 10));
            Ok(Self(buffer))
        }
    }

    /// Shares `written`, in which no byte may be left from the block's earlier use.
    pub fn freeze(self, written: Range<usize>) -> Result<Buffer> {
        self.0.into_readonly().slice(written)
    }
}

impl Deref for Block {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.0.as_slice()
    }
}

impl DerefMut for Block {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: the buffer is writable and initialised, and has no other view until it is frozen.
        unsafe { std::slice::from_raw_parts_mut(self.0.as_ptr().cast_mut(), self.0.len()) }
    }
}
