//! When a failed request is made again, for every file system.
//!
//! A file system only says which of its errors may pass, with [`transient`] or [`busy`]. A `Retry`
//! then decides how long to pause, and when to give up.

use std::error::Error as StdError;
use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use stridewise_core::error::{Error, Result, error};
use stridewise_core::interrupt::checkpoint;
use stridewise_core::threads::CHECKPOINT_INTERVAL;

const MAX_RETRIES: &str = "max_retries";
const RETRY_SECONDS: &str = "retry_seconds";
/// The storage options that set `RetryLimits`.
pub const RETRY_OPTIONS: [&str; 2] = [MAX_RETRIES, RETRY_SECONDS];

const DEFAULT_TIME: Duration = Duration::from_secs(300);
/// The most time that goes to an address which may be wrong.
const OPENING_TIME: Duration = Duration::from_secs(8);
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(4);

/// The cause of an error that may pass.
#[derive(Debug)]
struct Transient {
    at: Instant,
    /// The least pause, if a server has answered that it is busy.
    busy_for: Option<Duration>,
}

impl fmt::Display for Transient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the store was not available")
    }
}

impl StdError for Transient {}

/// Marks an error that may pass: a connection that failed, a timeout, or a server's own failure.
pub fn transient(error: Error) -> Error {
    error.caused_by(Transient { at: Instant::now(), busy_for: None })
}

/// Marks the error of a server that asks for a later try, with HTTP 429 or 503. That shows its
/// address to be right. `retry_after` is the wait that it names.
pub fn busy(error: Error, retry_after: Option<Duration>) -> Error {
    let busy_for = Some(retry_after.unwrap_or_default());
    error.caused_by(Transient { at: Instant::now(), busy_for })
}

fn transience(error: &Error) -> Option<&Transient> {
    error.source()?.downcast_ref()
}

/// Whether another try may succeed.
pub fn is_transient(error: &Error) -> bool {
    transience(error).is_some()
}

/// Whether work that was done ahead gave up on a store before its result was `due`. The store may
/// be back by now, so such work is done again.
pub fn gave_up_before(error: &Error, due: Instant) -> bool {
    transience(error).is_some_and(|failure| failure.at < due)
}

/// What is known of the address that a request goes to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    /// It may be wrong, and nobody wants to wait minutes to hear that.
    Opening,
    /// It has worked, so a failure is an outage.
    Open,
}

/// How long and how often a request is retried. The first limit that is reached ends it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RetryLimits {
    time: Duration,
    retries: usize,
}

impl RetryLimits {
    /// The limits that these storage options set. Other options are passed over.
    pub fn new(options: &[(String, String)]) -> Result<Self> {
        let mut limits = Self { time: DEFAULT_TIME, retries: usize::MAX };
        for (name, value) in options {
            if name.eq_ignore_ascii_case(MAX_RETRIES) {
                let refusal = |_| error!(Value, "{MAX_RETRIES} must be a count, not {value:?}");
                limits.retries = value.parse().map_err(refusal)?;
            } else if name.eq_ignore_ascii_case(RETRY_SECONDS) {
                let refusal = || error!(Value, "{RETRY_SECONDS} must be 0 or more, not {value:?}");
                let seconds = value.parse().ok().filter(|&seconds: &f64| seconds >= 0.0);
                let time = Duration::try_from_secs_f64(seconds.ok_or_else(refusal)?);
                limits.time = time.unwrap_or(Duration::MAX);
            }
        }
        Ok(limits)
    }

    /// Begins the account of one request.
    pub fn start(self, stage: Stage) -> Retry {
        Retry { limits: self, stage, first_failure: None, retries: 0 }
    }

    /// Calls `attempt` on this thread until it succeeds or is given up. An interruption ends a pause.
    pub fn run<T>(self, stage: Stage, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
        let mut retry = self.start(stage);
        loop {
            let pause = match attempt() {
                Ok(result) => return Ok(result),
                Err(error) => retry.pause_after(error)?,
            };
            let start = Instant::now();
            while let Some(left) = pause.checked_sub(start.elapsed()) {
                std::thread::sleep(left.min(CHECKPOINT_INTERVAL));
                checkpoint()?;
            }
        }
    }
}

/// The failures in a row of one request.
pub(crate) struct Retry {
    limits: RetryLimits,
    stage: Stage,
    first_failure: Option<Instant>,
    retries: usize,
}

impl Retry {
    /// How long to wait before the next try, or the error to raise if there is to be none.
    pub fn pause_after(&mut self, error: Error) -> Result<Duration> {
        let Some(&Transient { busy_for, .. }) = transience(&error) else { return Err(error) };
        if busy_for.is_some() {
            self.stage = Stage::Open;
        }
        let is_in_doubt = self.stage == Stage::Opening && self.limits.time > OPENING_TIME;
        let time = if is_in_doubt { OPENING_TIME } else { self.limits.time };
        let elapsed = self.first_failure.get_or_insert_with(Instant::now).elapsed();
        let left = time.saturating_sub(elapsed);
        let least = busy_for.unwrap_or_default();
        let remedy = if self.retries >= self.limits.retries {
            format!("the storage option {MAX_RETRIES} allows no more")
        } else if least < left {
            let pause = self.backoff().clamp(least, left);
            self.retries += 1;
            return Ok(pause);
        } else if is_in_doubt {
            "check the address".to_owned()
        } else if least.is_zero() {
            format!("the storage option {RETRY_SECONDS} waits for longer")
        } else {
            let asked = least.as_secs();
            format!("it asks for a wait of {asked} s, which a larger {RETRY_SECONDS} allows")
        };
        let tries = self.retries + 1;
        let seconds = elapsed.as_secs_f32();
        let message = format!("{error}. Gave up at try {tries}, after {seconds:.1} s: {remedy}");
        Err(transient(Error::os(error.raw_os_error().unwrap_or(libc::EIO), message)))
    }

    /// Doubles each time. Its second half is random, so that ranks do not all come back together.
    fn backoff(&self) -> Duration {
        let full = FIRST_PAUSE.saturating_mul(1 << self.retries.min(16)).min(LONGEST_PAUSE);
        let random = RandomState::new().hash_one(()) as f64 / u64::MAX as f64;
        full.mul_f64(0.5 + random / 2.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The account of a request that has been failing for a minute.
    fn after_a_minute(stage: Stage) -> Retry {
        let first_failure = Instant::now().checked_sub(Duration::from_secs(60));
        Retry { first_failure, ..RetryLimits::new(&[]).unwrap().start(stage) }
    }

    #[test]
    fn only_an_address_that_is_known_to_be_right_is_waited_for() {
        let lost = || Error::os(libc::ECONNREFUSED, "refused");
        assert!(after_a_minute(Stage::Open).pause_after(lost()).is_err());
        assert!(after_a_minute(Stage::Open).pause_after(transient(lost())).is_ok());
        assert!(after_a_minute(Stage::Opening).pause_after(transient(lost())).is_err());
        assert!(after_a_minute(Stage::Opening).pause_after(busy(lost(), None)).is_ok());
    }

    #[test]
    fn a_wait_that_is_asked_for_is_kept_or_ends_the_tries() {
        let pause = |seconds| {
            let error = busy(Error::os(libc::EIO, "busy"), Some(Duration::from_secs(seconds)));
            after_a_minute(Stage::Open).pause_after(error).ok()
        };
        assert_eq!(pause(200), Some(Duration::from_secs(200)));
        assert_eq!(pause(250), None);
    }
}
