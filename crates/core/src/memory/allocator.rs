//! Where the memory of a result comes from: the pool, a workspace, or a front's own source.

use std::cell::RefCell;
use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;

use scopeguard::defer;

use super::{Buffer, block};
use crate::error::Result;

/// A source of memory.
///
/// # Safety
///
/// Each buffer must have exactly the length asked for, be writable, start at a multiple of
/// [`ALIGNMENT`](super::ALIGNMENT), and share no byte with anything else that is in use.
pub unsafe trait Allocator: Send + Sync {
    /// `len` bytes of anything.
    ///
    /// # Safety
    ///
    /// Every byte must be written before it is read or handed to a user.
    unsafe fn allocate(&self, len: usize) -> Result<Buffer>;
}

/// The process's own memory, whose large blocks are recycled. Scratch memory always comes from it.
#[derive(Clone, Copy, Debug)]
pub struct Pool;

// SAFETY: a block is aligned, and is lent to one owner at a time.
unsafe impl Allocator for Pool {
    #[inline]
    unsafe fn allocate(&self, len: usize) -> Result<Buffer> {
        // SAFETY: the caller's promise.
        unsafe { block::uninit(len) }
    }
}

/// An allocator that options can hold. By default it is the [`Pool`].
#[derive(Clone, Default)]
pub struct SharedAllocator(Option<Arc<dyn Allocator>>);

// An allocator is shared between threads, so it has to outlive a panic in any of them.
impl UnwindSafe for SharedAllocator {}
impl RefUnwindSafe for SharedAllocator {}

thread_local! {
    static SCOPED: RefCell<SharedAllocator> = const { RefCell::new(SharedAllocator(None)) };
}

impl SharedAllocator {
    /// Whether this is the [`Pool`].
    pub fn is_pool(&self) -> bool {
        self.0.is_none()
    }

    /// This allocator if one was chosen, or else that of this thread's [`allocating_from`].
    #[inline]
    pub(crate) fn or_scoped(&self) -> Self {
        if self.is_pool() {
            SCOPED.try_with(|scoped| scoped.borrow().clone()).unwrap_or_default()
        } else {
            self.clone()
        }
    }
}

/// Runs `work`, whose batches on this thread come from `allocator` unless they name a workspace.
pub fn allocating_from<R>(allocator: &Arc<dyn Allocator>, work: impl FnOnce() -> R) -> R {
    let outer = SCOPED.replace(allocator.clone().into());
    defer! { SCOPED.set(outer); }
    work()
}

impl From<Arc<dyn Allocator>> for SharedAllocator {
    fn from(allocator: Arc<dyn Allocator>) -> Self {
        Self(Some(allocator))
    }
}

impl fmt::Debug for SharedAllocator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.is_pool() { "Pool" } else { "Allocator" })
    }
}

// SAFETY: it passes on the buffers of another allocator.
unsafe impl Allocator for SharedAllocator {
    #[inline]
    unsafe fn allocate(&self, len: usize) -> Result<Buffer> {
        // SAFETY: the caller's promise.
        unsafe {
            match &self.0 {
                Some(allocator) => allocator.allocate(len),
                None => Pool.allocate(len),
            }
        }
    }
}

// SAFETY: it passes on the buffers of another allocator.
unsafe impl<A: Allocator + ?Sized> Allocator for &A {
    #[inline]
    unsafe fn allocate(&self, len: usize) -> Result<Buffer> {
        // SAFETY: the caller's promise.
        unsafe { A::allocate(self, len) }
    }
}
