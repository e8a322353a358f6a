//! What the readers of a file have found out, kept to spare each other the work.

use std::sync::Mutex;

/// No row depends on what it holds. So its lock is never waited for, since a fork may have caught it
/// held.
#[derive(Default)]
pub(super) struct Memo<T>(Mutex<T>);

impl<T> Memo<T> {
    /// What `work` makes of the contents, unless they stay locked.
    pub fn with<U>(&self, work: impl FnOnce(&mut T) -> U) -> Option<U> {
        const TRIES: usize = 100;
        let lock = |_| self.0.try_lock().inspect_err(|_| std::thread::yield_now()).ok();
        (0..TRIES).find_map(lock).map(|mut known| work(&mut known))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lock_that_is_held_for_ever_is_passed_over() {
        let memo = Memo(Mutex::new(7));
        assert_eq!(memo.with(|known| *known), Some(7));
        std::mem::forget(memo.0.lock());
        assert_eq!(memo.with(|known| *known), None);
    }
}
