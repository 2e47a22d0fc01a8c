//! Waiting for conditions. A check says "not yet" by failing, so a time-out can tell what it last saw.

use std::fmt;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

/// Far more than anything needs, since the machine may be very busy, and since the product waits 90 s for a write
/// that it was killed in the middle of. It costs time only when a scenario fails.
const PATIENCE: Duration = seconds(210);
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

pub const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// Repeats the check until it succeeds, and returns what it found.
pub fn wait_until<T>(what: &str, check: impl FnMut() -> Result<T>) -> Result<T> {
    wait_up_to(PATIENCE, what, check)
}

pub fn wait_up_to<T>(limit: Duration, what: &str, mut check: impl FnMut() -> Result<T>) -> Result<T> {
    let start = Instant::now();
    let mut pause = FIRST_PAUSE;
    loop {
        match check() {
            Ok(found) => return Ok(found),
            Err(error) if error.is::<GaveUp>() => return Err(error.context(format!("while waiting until {what}"))),
            Err(error) if start.elapsed() > limit => {
                return Err(error.context(format!("waited {limit:?} in vain until {what}")));
            }
            Err(_) => sleep(pause),
        }
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
}

/// Repeats the check for a while, and fails as soon as it does. This is how to show that nothing happens.
pub fn holds_for(span: Duration, what: &str, mut check: impl FnMut() -> Result<()>) -> Result<()> {
    let start = Instant::now();
    loop {
        let is_last = start.elapsed() >= span;
        check().with_context(|| format!("after {:.1?} it no longer held that {what}", start.elapsed()))?;
        if is_last {
            return Ok(());
        }
        sleep(LONGEST_PAUSE);
    }
}

/// Marks an error as final, so that a surrounding wait ends at once: for a rule that must hold all along.
pub fn give_up(error: anyhow::Error) -> anyhow::Error {
    error.context(GaveUp)
}

#[derive(Debug)]
struct GaveUp;

impl fmt::Display for GaveUp {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("gave up")
    }
}
