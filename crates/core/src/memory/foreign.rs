//! Drops the owners of other libraries' memory within a bounded stack.
//!
//! An array that passes back and forth between us and another library becomes a chain of owners,
//! each holding the one before. Dropping it link inside link would overflow the stack.

use std::any::Any;
use std::cell::{Cell, RefCell};

use scopeguard::defer;

/// How many owners may be dropping one inside another. Deeper ones wait for the outermost.
const MOST_NESTED_DROPS: usize = 16;

thread_local! {
    static NESTED_DROPS: Cell<usize> = const { Cell::new(0) };
    static WAITING: RefCell<Vec<Box<dyn Any>>> = const { RefCell::new(Vec::new()) };
}

/// An owner that may hold other buffers of ours.
pub(super) struct ForeignOwner<T: Any>(pub Option<T>);

impl<T: Any> Drop for ForeignOwner<T> {
    fn drop(&mut self) {
        let owner = self.0.take();
        let depth = NESTED_DROPS.get();
        if depth >= MOST_NESTED_DROPS {
            // A thread that is ending may have lost its list, and then drops the owner here.
            _ = WAITING.try_with(|waiting| waiting.borrow_mut().push(Box::new(owner)));
            return;
        }
        NESTED_DROPS.set(depth + 1);
        defer! { NESTED_DROPS.set(depth); }
        drop(owner);
        while depth == 0
            && let Ok(Some(next)) = WAITING.try_with(|waiting| waiting.borrow_mut().pop())
        {
            drop(next);
        }
    }
}
