//! What a thread keeps for the length of a long piece of work, and gives back at its end.
//!
//! The Python front keeps a thread's interpreter state so. A thread-local's destructor would run too
//! late for that: while another thread waits for this one, perhaps with the lock that it needs.

use std::cell::Cell;

use scopeguard::defer;

thread_local! {
    static CAN_CLEAN_UP: Cell<bool> = const { Cell::new(false) };
    static CLEAN_UP: Cell<Option<fn()>> = const { Cell::new(None) };
}

/// Runs `work`, and then the function that it has given to [`clean_up_later`], if any.
pub fn cleaning_up(work: impl FnOnce()) {
    CAN_CLEAN_UP.set(true);
    defer! {
        CAN_CLEAN_UP.set(false);
        CLEAN_UP.take().inspect(|clean_up| clean_up());
    }
    work();
}

/// Has `clean_up` run when this thread's work ends, and says whether it will. Only the first call
/// within a [`cleaning_up`] succeeds.
pub fn clean_up_later(clean_up: fn()) -> bool {
    let is_taken_on = CAN_CLEAN_UP.replace(false);
    if is_taken_on {
        CLEAN_UP.set(Some(clean_up));
    }
    is_taken_on
}
