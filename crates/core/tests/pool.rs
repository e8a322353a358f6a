//! How callers share the pool. The thread count belongs to the process, so this file has one test.

use std::collections::HashSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use stridewise_core::error::{Result, bail};
use stridewise_core::threads::{lock, parallel_for, set_num_threads};

/// A loop of short naps that goes on until it is stopped, and knows which threads are in a task.
#[derive(Default)]
struct Endless {
    inside: Mutex<HashSet<thread::ThreadId>>,
    is_stopped: AtomicBool,
}

impl Endless {
    fn run(&self) {
        let nap = |_| {
            if self.is_stopped.load(Ordering::Relaxed) {
                bail!(Interrupted, "stopped");
            }
            lock(&self.inside).insert(thread::current().id());
            thread::sleep(Duration::from_millis(2));
            lock(&self.inside).remove(&thread::current().id());
            Ok(())
        };
        assert!(parallel_for(1 << 30, &nap).is_err());
    }

    fn stop(&self) {
        self.is_stopped.store(true, Ordering::Relaxed);
    }
}

/// Whether the two loops come to have these numbers of threads.
fn come_to(loops: &[Endless; 2], threads: [usize; 2]) -> bool {
    let start = Instant::now();
    while start.elapsed() < Duration::from_secs(20) {
        if loops.each_ref().map(|one| lock(&one.inside).len()) == threads {
            return true;
        }
        thread::sleep(Duration::from_millis(1));
    }
    false
}

#[test]
fn a_second_caller_gets_half_of_the_threads_and_then_all() -> Result<()> {
    set_num_threads(6)?;
    let loops = [Endless::default(), Endless::default()];
    let stages = thread::scope(|scope| {
        scope.spawn(|| loops[0].run());
        let first_alone = come_to(&loops, [6, 0]);
        scope.spawn(|| loops[1].run());
        let shared = come_to(&loops, [3, 3]);
        loops[0].stop();
        let second_alone = come_to(&loops, [0, 6]);
        loops[1].stop();
        [first_alone, shared, second_alone]
    });
    assert_eq!(stages, [true; 3]);
    Ok(())
}
