//! Memory for many small results that are kept together, and then read at random.
#![allow(unsafe_code)]

use std::sync::Mutex;

use stridewise_core::error::Result;
use stridewise_core::memory::{ALIGNMENT, Allocator, Buffer, Pool};
use stridewise_core::threads::lock;

/// The pool gives a block of this size huge pages, which are quicker to touch first and to look up.
const SLAB_BYTES: usize = 8 << 20;

/// Hands out parts of large blocks, each of which lasts until all its parts are dropped.
#[derive(Default)]
pub(crate) struct Slabs(Mutex<Room>);

#[derive(Default)]
struct Room {
    /// What is left of the latest block.
    free: Option<Buffer>,
    /// The bytes that are still expected. Beyond them, each result gets a block of its own.
    expected: usize,
}

impl Slabs {
    pub fn expecting(nbytes: usize) -> Self {
        Self(Room { free: None, expected: nbytes }.into())
    }
}

// SAFETY: a block is aligned and writable, and each aligned part of it is handed out once.
unsafe impl Allocator for Slabs {
    unsafe fn allocate(&self, len: usize) -> Result<Buffer> {
        let size = len.next_multiple_of(ALIGNMENT);
        let mut room = lock(&self.0);
        let free = match room.free.take().filter(|free| free.len() >= size) {
            Some(free) => free,
            // SAFETY: only parts are handed on, which the caller writes.
            None => unsafe { Pool.allocate(room.expected.min(SLAB_BYTES).max(size))? },
        };
        room.expected = room.expected.saturating_sub(len);
        room.free = Some(free.slice(size..free.len())?);
        // SAFETY: `free` keeps the bytes alive, and no other part has them.
        Ok(unsafe { Buffer::from_raw_parts(free.as_ptr().cast_mut(), len, true, free) })
    }
}
