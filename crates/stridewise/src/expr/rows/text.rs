//! A string that is shared, and may be a view of a column.
#![allow(unsafe_code)]

use std::any::Any;
use std::fmt;
use std::ops::{Deref, Range};
use std::sync::Arc;

/// Text that is cheap to clone.
#[derive(Clone)]
pub struct Text {
    text: *const str,
    owner: Arc<dyn Any + Send + Sync>,
    is_remote: bool,
}

// SAFETY: the text is never written, and its owner, which is `Send + Sync`, keeps it alive.
unsafe impl Send for Text {}
// SAFETY: as for `Send`.
unsafe impl Sync for Text {}

impl Text {
    /// # Safety
    ///
    /// `text` must be borrowed from the value that `owner` points to.
    pub(super) unsafe fn view(text: &str, owner: Arc<dyn Any + Send + Sync>) -> Self {
        Self { text, owner, is_remote: false }
    }

    /// A view of these bytes of it, which begin and end between characters.
    pub(crate) fn part(&self, bytes: Range<usize>) -> Self {
        Self { text: &self[bytes], owner: self.owner.clone(), is_remote: self.is_remote }
    }

    /// Whether it is the path in a struct of `bytes` and `path` that came from a URL.
    pub(super) fn is_remote(&self) -> bool {
        self.is_remote
    }

    pub(super) fn into_remote(self) -> Self {
        Self { is_remote: true, ..self }
    }
}

impl Deref for Text {
    type Target = str;

    fn deref(&self) -> &str {
        // SAFETY: the text is borrowed from the owner's value, which is shared and so stays in place.
        unsafe { &*self.text }
    }
}

impl From<String> for Text {
    fn from(text: String) -> Self {
        let owner = Arc::new(text);
        // SAFETY: the text is the owner's own.
        unsafe { Self::view(&owner, owner.clone()) }
    }
}

impl From<&str> for Text {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

impl fmt::Debug for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&**self, f)
    }
}
