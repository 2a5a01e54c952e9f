//! Waiting for a condition, with a deadline.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

/// Long enough that only a real failure reaches it, however busy the machine.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// `what` completes "waited for …".
pub fn wait_until(what: &str, mut holds: impl FnMut() -> Result<bool>) -> Result<()> {
    wait_for(what, || Ok(holds()?.then_some(())))
}

pub fn wait_for<T>(what: &str, find: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    wait_within(PATIENCE, what, find)
}

pub fn wait_within<T>(limit: Duration, what: &str, mut find: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let start = Instant::now();
    loop {
        if let Some(found) = find()? {
            return Ok(found);
        }
        ensure!(start.elapsed() < limit, "waited {limit:?} in vain for {what}");
        thread::sleep((start.elapsed() / 10).clamp(Duration::from_millis(1), Duration::from_millis(50)));
    }
}
