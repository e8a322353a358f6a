//! Keeps the pool's workers off their caller's core.
//!
//! In a virtual machine Linux takes an idle core for a busy one, and wakes a thread on the core of
//! its waker. The two then take turns for milliseconds, longer than most jobs last.
#![allow(unsafe_code)]

use std::thread::JoinHandle;

/// The pool's workers, which never end.
#[derive(Default)]
pub(crate) struct Placement {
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

    /// Lets the workers run on every core that this thread may, but the one that it is on.
    #[cfg(target_os = "linux")]
    pub fn avoid_this_core(&mut self) {
        use std::os::unix::thread::JoinHandleExt;

        let size = size_of::<libc::cpu_set_t>();
        // SAFETY: an all-zero set is valid, each call gets its true size, the core is checked to
        // be within it, and the threads are alive. A failure only leaves them where they were.
        unsafe {
            let core = usize::try_from(libc::sched_getcpu()).ok().filter(|&core| core < 8 * size);
            let Some(core) = core.filter(|&core| self.avoided != Some(core)) else { return };
            self.avoided = Some(core);
            let mut cores: libc::cpu_set_t = std::mem::zeroed();
            if libc::sched_getaffinity(0, size, &mut cores) != 0 || libc::CPU_COUNT(&cores) < 2 {
                return;
            }
            libc::CPU_CLR(core, &mut cores);
            for worker in &self.workers {
                libc::pthread_setaffinity_np(worker.as_pthread_t() as _, size, &cores);
            }
        }
    }

    #[cfg(not(target_os = "linux"))]
    pub fn avoid_this_core(&mut self) {}
}
