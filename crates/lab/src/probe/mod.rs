//! Probes, which judge from the wire, and the thread that each runs on.

pub mod capture;
pub mod client;
mod frames;
pub mod observer;
pub mod timeline;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use bowline_linux::schedule;

/// Above a real-time agent's, so that one which spins can't hide from the probes.
const PRIORITY: i32 = 60;

/// Repeats a step on a thread of its own, in real time where that is permitted, until dropped.
struct Ticker<T> {
    shared: Arc<(Mutex<T>, AtomicBool)>,
    thread: Option<JoinHandle<Result<()>>>,
}

impl<T: Send + 'static> Ticker<T> {
    /// Takes the first step before it returns, and a last one when it is stopped.
    fn start(interval: Duration, mut state: T, step: fn(&mut T) -> Result<()>) -> Result<Self> {
        step(&mut state)?;
        let shared = Arc::new((Mutex::new(state), AtomicBool::new(false)));
        let theirs = shared.clone();
        let thread = thread::spawn(move || {
            schedule::real_time(PRIORITY).ok();
            let (state, stop) = &*theirs;
            let mut rest = interval;
            loop {
                thread::sleep(rest);
                let (began, last) = (Instant::now(), stop.load(Ordering::Relaxed));
                step(&mut state.lock().unwrap())?;
                if last {
                    return Ok(());
                }
                // A step that overruns must still leave the processor to what is being measured.
                rest = interval.saturating_sub(began.elapsed()).max(interval / 2);
            }
        });
        Ok(Self { shared, thread: Some(thread) })
    }

    fn state(&self) -> MutexGuard<'_, T> {
        self.shared.0.lock().unwrap()
    }

    /// Fails if a step did: a probe that went blind has proved nothing.
    fn stop(&mut self) -> Result<()> {
        self.shared.1.store(true, Ordering::Relaxed);
        self.thread.take().and_then(|thread| thread.join().ok()).context("a probe's thread panicked")?
    }
}

impl<T> Drop for Ticker<T> {
    fn drop(&mut self) {
        self.shared.1.store(true, Ordering::Relaxed);
        self.thread.take().map(JoinHandle::join);
    }
}
