//! Bytes with a shared owner.

use std::any::Any;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use super::ALIGNMENT;
use super::foreign::ForeignOwner;
use crate::dtype::Element;
use crate::error::{Result, bail};

/// A range of bytes, kept alive by an owner of any type: our own block, a `Vec`, a mapped file,
/// another library's array. Clones share the bytes.
#[derive(Clone)]
pub struct Buffer {
    start: *mut u8,
    len: usize,
    writable: bool,
    owner: Arc<dyn Any + Send + Sync>,
}

// SAFETY: the owner is `Send + Sync` and keeps the bytes valid on any thread. Safe code writes
// them only through the one buffer that holds the owner.
unsafe impl Send for Buffer {}
// SAFETY: as for `Send`.
unsafe impl Sync for Buffer {}

impl Buffer {
    /// Wraps foreign memory. `owner` is dropped, on any thread, when the last view dies.
    ///
    /// # Safety
    ///
    /// `start` must be valid for reads of `len` bytes (and writes, if `writable`) until `owner`
    /// is dropped; it may be null if `len` is 0. Others must not write the bytes while an
    /// operation or a borrowed slice uses them, nor read them while one writes.
    pub unsafe fn from_raw_parts(
        start: *mut u8,
        len: usize,
        writable: bool,
        owner: impl Any + Send + Sync,
    ) -> Self {
        // An empty buffer still needs an aligned address that is not null.
        let start =
            if start.is_null() { std::ptr::without_provenance_mut(ALIGNMENT) } else { start };
        Self { start, len, writable, owner: Arc::new(ForeignOwner(Some(owner))) }
    }

    /// Wraps writable memory of our own, whose `owner` holds no foreign buffer.
    ///
    /// # Safety
    ///
    /// That of [`Buffer::from_raw_parts`], and `start` must not be null.
    #[inline]
    pub(super) unsafe fn owned(start: *mut u8, len: usize, owner: impl Any + Send + Sync) -> Self {
        Self { start, len, writable: true, owner: Arc::new(owner) }
    }

    /// Takes over a vector without copying it.
    pub fn from_vec<T: Element>(mut values: Vec<T>) -> Self {
        let (start, len) = (values.as_mut_ptr().cast(), size_of_val(values.as_slice()));
        // SAFETY: moving the vector into the owner leaves its elements where they are, and it is
        // never read as `T` again.
        unsafe { Self::owned(start, len, values) }
    }

    /// The number of bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no bytes.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The address of the first byte.
    #[inline]
    pub fn as_ptr(&self) -> *const u8 {
        self.start
    }

    /// The bytes.
    #[inline]
    pub fn as_slice(&self) -> &[u8] {
        // SAFETY: every constructor promises `len` readable bytes that nobody writes meanwhile.
        unsafe { std::slice::from_raw_parts(self.start, self.len) }
    }

    /// A part of the bytes, with the same owner.
    pub fn slice(&self, range: Range<usize>) -> Result<Self> {
        if range.start > range.end || range.end > self.len {
            bail!(Index, "bytes {range:?} are outside a buffer of {}", self.len);
        }
        Ok(Self { start: self.start.wrapping_add(range.start), len: range.len(), ..self.clone() })
    }

    /// The same bytes, which no view of the result may write.
    pub fn into_readonly(self) -> Self {
        Self { writable: false, ..self }
    }

    #[inline]
    pub(crate) fn is_writable(&self) -> bool {
        self.writable
    }

    /// The owner that [`Buffer::from_raw_parts`] was given, if it is a `T`.
    #[doc(hidden)]
    pub fn owner<T: Any>(&self) -> Option<&T> {
        self.owner.downcast_ref::<ForeignOwner<T>>()?.0.as_ref()
    }

    pub(crate) fn is_unique(&mut self) -> bool {
        Arc::get_mut(&mut self.owner).is_some()
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Buffer");
        fields.field("len", &self.len).field("writable", &self.writable).finish_non_exhaustive()
    }
}
