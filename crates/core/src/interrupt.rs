//! Lets a host stop long work, as Python does on Ctrl-C.

use std::cell::RefCell;
use std::rc::Rc;

use scopeguard::defer;

use crate::error::{Result, bail};

type Check = Rc<dyn Fn() -> bool>;

thread_local! {
    static CHECK: RefCell<Option<Check>> = const { RefCell::new(None) };
}

/// Runs `work`, whose checkpoints on this thread fail once `should_stop` returns true.
///
/// Checkpoints come as often as every few microseconds, so a costly check must pace itself.
pub fn interruptible<R>(should_stop: impl Fn() -> bool + 'static, work: impl FnOnce() -> R) -> R {
    let outer = CHECK.try_with(|check| check.replace(Some(Rc::new(should_stop))));
    defer! { _ = CHECK.try_with(|check| check.replace(outer.ok().flatten())); }
    work()
}

/// Fails if this thread's host wants the work stopped. Long loops call it between steps.
pub fn checkpoint() -> Result<()> {
    let check = CHECK.try_with(|check| check.borrow().clone()).ok().flatten();
    if check.is_some_and(|should_stop| should_stop()) {
        bail!(Interrupted, "interrupted");
    }
    Ok(())
}

/// [`checkpoint`] at each `turn` of a loop that is a multiple of `period`. Even a check that finds
/// nothing costs more than a turn over a short row does.
#[inline(always)]
pub fn checkpoint_every(period: usize, turn: usize) -> Result<()> {
    if turn.is_multiple_of(period) { checkpoint() } else { Ok(()) }
}
