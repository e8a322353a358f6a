//! Drops the owners of other libraries' memory within a bounded stack.
//!
//! An array that passes back and forth between us and another library becomes a chain of owners,
//! each holding the one before. Dropping it link inside link would overflow the stack.

use std::any::Any;
use std::cell::{Cell, RefCell};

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
        struct Restore(usize);
        impl Drop for Restore {
            fn drop(&mut self) {
                NESTED_DROPS.set(self.0);
            }
        }
        let (owner, depth) = (self.0.take(), NESTED_DROPS.get());
        if depth >= MOST_NESTED_DROPS {
            // A thread that is ending may have lost its list, and then drops the owner here.
            _ = WAITING.try_with(|waiting| waiting.borrow_mut().push(Box::new(owner)));
            return;
        }
        let _restore = Restore(NESTED_DROPS.replace(depth + 1));
        drop(owner);
        while depth == 0
            && let Ok(Some(next)) = WAITING.try_with(|waiting| waiting.borrow_mut().pop())
        {
            drop(next);
        }
    }
}
