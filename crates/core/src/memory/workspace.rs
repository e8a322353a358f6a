//! An arena for the outputs of one cycle of a loop.

use std::fmt;
use std::sync::{Arc, Mutex};

use super::{ALIGNMENT, Allocator, Buffer, Pool, SharedAllocator};
use crate::error::Result;
use crate::threads::lock;

/// An aligned arena that spills what does not fit and grows to hold it the next time.
///
/// A tensor that outlives its cycle stays valid: the arena then moves to another block. Clones
/// share the arena, and threads may share it too.
///
/// ```
/// # use stridewise_core::dtype::DType;
/// # use stridewise_core::layout::Layout;
/// # use stridewise_core::memory::Workspace;
/// let workspace = Workspace::new(128)?;
/// for spilled in [1152, 0] {
///     let _cycle = workspace.cycle()?;
///     for _ in 0..10 {
///         workspace.zeros(&[32], DType::Float32)?;
///     }
///     assert_eq!(workspace.spilled(), spilled);
/// }
/// assert_eq!(workspace.capacity(), 1280);
/// # Ok::<(), stridewise_core::error::Error>(())
/// ```
#[derive(Clone)]
pub struct Workspace(Arc<Mutex<State>>);

struct State {
    /// It is only ever read through the claims on it.
    arena: Buffer,
    used: usize,
    spilled: usize,
    open_cycles: usize,
}

fn new_arena(capacity: usize) -> Result<Buffer> {
    // SAFETY: whoever claims some of the bytes must write them before they are read.
    unsafe { Pool.allocate(capacity) }
}

impl Workspace {
    /// A workspace that starts with room for `nbytes`.
    pub fn new(nbytes: usize) -> Result<Self> {
        let state = State { arena: new_arena(nbytes)?, used: 0, spilled: 0, open_cycles: 0 };
        Ok(Self(Arc::new(Mutex::new(state))))
    }

    /// The bytes that a cycle can take without spilling.
    pub fn capacity(&self) -> usize {
        lock(&self.0).arena.len()
    }

    /// The bytes that did not fit in the latest cycle.
    pub fn spilled(&self) -> usize {
        lock(&self.0).spilled
    }

    /// Begins a cycle, which ends when the result is dropped. A cycle begun inside another is
    /// part of it.
    pub fn cycle(&self) -> Result<Cycle> {
        let mut state = lock(&self.0);
        if state.open_cycles == 0 {
            if !state.arena.is_unique() {
                state.arena = new_arena(state.arena.len())?;
            }
            (state.used, state.spilled) = (0, 0);
        }
        state.open_cycles += 1;
        Ok(Cycle(self.clone()))
    }
}

impl State {
    /// The next `len` bytes and what keeps them alive, or `None` if they spill.
    fn claim(&mut self, len: usize) -> Option<(Buffer, *mut u8)> {
        let rounded = len.checked_next_multiple_of(ALIGNMENT)?;
        if self.used.saturating_add(len) > self.arena.len() {
            self.spilled = self.spilled.saturating_add(rounded);
            return None;
        }
        let start = self.arena.as_ptr().wrapping_add(self.used).cast_mut();
        self.used += rounded;
        Some((self.arena.clone(), start))
    }
}

// SAFETY: claims are aligned and apart, and an arena is only reused once no claim holds it.
unsafe impl Allocator for Mutex<State> {
    unsafe fn allocate(&self, len: usize) -> Result<Buffer> {
        let claim = lock(self).claim(len);
        match claim {
            // SAFETY: the claim is ours alone, and is not handed out again while `arena` is held.
            Some((arena, start)) => Ok(unsafe { Buffer::owned(start, len, arena) }),
            // SAFETY: the caller's promise.
            None => unsafe { Pool.allocate(len) },
        }
    }
}

impl From<&Workspace> for SharedAllocator {
    fn from(workspace: &Workspace) -> Self {
        Self::from(workspace.0.clone() as Arc<dyn Allocator>)
    }
}

impl fmt::Debug for Workspace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Workspace");
        fields.field("capacity", &self.capacity()).field("spilled", &self.spilled()).finish()
    }
}

/// One cycle of a [`Workspace`]. Dropping it grows the workspace to hold what the cycle took.
#[derive(Debug)]
#[must_use = "the cycle ends when this is dropped"]
pub struct Cycle(Workspace);

impl Drop for Cycle {
    fn drop(&mut self) {
        let mut state = lock(&self.0.0);
        state.open_cycles -= 1;
        // A workspace that cannot grow goes on spilling, and the spill reports the failure.
        if state.open_cycles == 0
            && state.spilled > 0
            && let Ok(grown) = new_arena(state.used.saturating_add(state.spilled))
        {
            (state.arena, state.used) = (grown, 0);
        }
    }
}
