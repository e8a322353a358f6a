//! Keeps the pool's workers off their caller's core, unless `STRIDEWISE_AFFINITY=0`.
//!
//! In a virtual machine Linux takes an idle core for a busy one, and wakes a thread on the core of
//! its waker. The two then take turns for milliseconds, longer than most jobs last.
#![allow(unsafe_code)]

use std::thread::JoinHandle;

use crate::process::{Setting, count_from_env};

static AFFINITY: Setting = Setting::new();

/// The pool's workers, which never end.
#[derive(Default)]
pub(super) struct Placement {
    workers: Vec<JoinHandle<()>>,
    /// The core that they all avoid.
    avoided: Option<usize>,
}

impl Placement {
    pub fn len(&self) -> usize {
        self.workers.len()
    }

    pub fn add(&mut self, worker: JoinHandle<()>) {
        self.workers.push(worker);
        self.avoided = None;
    }

    /// Lets the workers run on every core that this thread may, but `core`.
    pub fn avoid(&mut self, core: usize) {
        let is_allowed = AFFINITY.get(|| count_from_env("STRIDEWISE_AFFINITY").unwrap_or(1)) != 0;
        if is_allowed && self.avoided != Some(core) {
            self.avoided = Some(core);
            keep_off(core, &self.workers);
        }
    }
}

/// The core that this thread is on, where the system tells.
#[cfg(target_os = "linux")]
pub(super) fn current_core() -> Option<usize> {
    // SAFETY: the call has no requirements.
    unsafe { libc::sched_getcpu() }.try_into().ok()
}

/// The cores that a process is allowed on, where the system tells. 0 stands for this thread.
#[cfg(target_os = "linux")]
pub(super) fn allowed_cores(process: u32) -> Option<usize> {
    // SAFETY: an all-zero set is valid, and the call gets its true size.
    unsafe {
        let mut cores: libc::cpu_set_t = std::mem::zeroed();
        let status = libc::sched_getaffinity(process as _, size_of_val(&cores), &mut cores);
        (status == 0).then(|| libc::CPU_COUNT(&cores) as usize)
    }
}

#[cfg(target_os = "linux")]
fn keep_off(core: usize, workers: &[JoinHandle<()>]) {
    use std::os::unix::thread::JoinHandleExt;

    let size = size_of::<libc::cpu_set_t>();
    if core >= 8 * size {
        return;
    }
    // SAFETY: an all-zero set is valid, each call gets its true size, the core is within it, and
    // the threads are alive. A failure only leaves them where they were.
    unsafe {
        let mut cores: libc::cpu_set_t = std::mem::zeroed();
        if libc::sched_getaffinity(0, size, &mut cores) != 0 || libc::CPU_COUNT(&cores) < 2 {
            return;
        }
        libc::CPU_CLR(core, &mut cores);
        for worker in workers {
            libc::pthread_setaffinity_np(worker.as_pthread_t() as _, size, &cores);
        }
    }
}

#[cfg(not(target_os = "linux"))]
pub(super) fn current_core() -> Option<usize> {
    None
}

#[cfg(not(target_os = "linux"))]
pub(super) fn allowed_cores(_: u32) -> Option<usize> {
    None
}

#[cfg(not(target_os = "linux"))]
fn keep_off(_: usize, _: &[JoinHandle<()>]) {}
