//! The sizes of this machine's caches, from which tiles take theirs.

use crate::process::Setting;

/// The bytes of one core's data caches.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Caches {
    pub first: usize,
    pub second: usize,
}

impl Caches {
    /// A virtual machine may report anything, and scratch memory must stay small, so each size is
    /// kept within bounds. If the system does not tell, it is the lower one.
    #[inline]
    pub fn current() -> Self {
        static FIRST: Setting = Setting::new();
        static SECOND: Setting = Setting::new();
        Self {
            first: FIRST.get(|| reported_bytes("index0").unwrap_or(0).clamp(32 << 10, 128 << 10)),
            second: SECOND.get(|| reported_bytes("index2").unwrap_or(0).clamp(512 << 10, 2 << 20)),
        }
    }
}

/// Linux lists the first level's data and instruction caches and then the second level, in KiB.
#[cold]
fn reported_bytes(entry: &str) -> Option<usize> {
    let path = format!("/sys/devices/system/cpu/cpu0/cache/{entry}/size");
    let text = std::fs::read_to_string(path).ok()?;
    text.trim().strip_suffix('K')?.parse::<usize>().ok()?.checked_mul(1 << 10)
}
