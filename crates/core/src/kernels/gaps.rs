//! Whether a kernel may read the bytes between a view's elements.
//!
//! The fastest movers load whole registers and throw the gaps away. That is a data race if another
//! thread is writing the gaps, as it may be while interleaved views are lent to several threads. A
//! lent view can be passed to any thread and any operation, so the ban holds for the whole process.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

// Whatever hands a view to another thread also orders this count before the view's use.
static BANS: AtomicUsize = AtomicUsize::new(0);

/// Whether a plan that is made now may read gaps.
#[inline]
pub(crate) fn are_readable() -> bool {
    BANS.load(Relaxed) == 0
}

/// While one lives, new plans read nothing but elements. Their results are the same.
pub(crate) struct Ban(());

impl Ban {
    pub fn new() -> Self {
        BANS.fetch_add(1, Relaxed);
        Self(())
    }
}

impl Drop for Ban {
    fn drop(&mut self) {
        BANS.fetch_sub(1, Relaxed);
    }
}
