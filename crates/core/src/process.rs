//! Global state that a forked child starts afresh.
#![allow(unsafe_code)]

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicUsize};

/// A lazily made value that belongs to one process.
///
/// A child of `fork` inherits the parent's locks in whatever state other threads left them, and
/// none of those threads. So the child abandons the parent's value untouched and makes its own.
pub struct PerProcess<T> {
    value: AtomicPtr<(u32, T)>,
    make: fn() -> T,
}

impl<T: Default + Send + Sync> PerProcess<T> {
    /// [`PerProcess::with`] the default value.
    #[allow(clippy::new_without_default)]
    pub const fn new() -> Self {
        Self::with(T::default)
    }
}

impl<T: Send + Sync> PerProcess<T> {
    /// For a `static`. The value is made on first use, and never dropped.
    pub const fn with(make: fn() -> T) -> Self {
        Self { value: AtomicPtr::new(std::ptr::null_mut()), make }
    }

    /// This process's value.
    pub fn get(&self) -> &'static T {
        let id = process_id();
        loop {
            let seen = self.value.load(Acquire);
            // SAFETY: a published pointer comes from `Box::into_raw` below and is never freed.
            if let Some((_, value)) = unsafe { seen.as_ref() }.filter(|(owner, _)| *owner == id) {
                return value;
            }
            let fresh = Box::into_raw(Box::new((id, (self.make)())));
            if self.value.compare_exchange(seen, fresh, AcqRel, Acquire).is_err() {
                // SAFETY: another thread won the race, so this box was never published.
                drop(unsafe { Box::from_raw(fresh) });
            }
        }
    }
}

/// The process's id, which is kept until a fork, since asking for it costs a system call.
pub fn process_id() -> u32 {
    static ID: AtomicU32 = AtomicU32::new(0);
    extern "C" fn forget() {
        ID.store(0, Relaxed);
    }
    let known = ID.load(Acquire);
    if known != 0 {
        return known;
    }
    // SAFETY: the handler only stores to an atomic, and it does no harm to register it again.
    if unsafe { libc::pthread_atfork(None, None, Some(forget)) } != 0 {
        return std::process::id();
    }
    let id = std::process::id();
    ID.store(id, Release);
    id
}

/// A count that starts from the environment and that users can change.
///
/// It takes no lock, so a fork can never catch it half made.
pub(crate) struct Setting(AtomicUsize);

impl Setting {
    const UNSET: usize = usize::MAX;

    pub const fn new() -> Self {
        Self(AtomicUsize::new(Self::UNSET))
    }

    #[inline]
    pub fn get(&self, initial: impl FnOnce() -> usize) -> usize {
        if self.0.load(Relaxed) == Self::UNSET {
            let value = initial().min(Self::UNSET - 1);
            _ = self.0.compare_exchange(Self::UNSET, value, Relaxed, Relaxed);
        }
        self.0.load(Relaxed)
    }

    pub fn set(&self, value: usize) {
        self.0.store(value.min(Self::UNSET - 1), Relaxed);
    }
}

/// The count in an environment variable, if it holds one.
pub(crate) fn count_from_env(name: &str) -> Option<usize> {
    std::env::var(name).ok()?.trim().parse().ok()
}
