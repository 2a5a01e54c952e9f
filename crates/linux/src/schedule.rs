//! Clocks and priorities.

use std::io;
use std::time::Duration;

use bowline_core::time::Instant;
use rustix::time::{ClockId, Timespec, clock_getres, clock_gettime};

/// A clock that NTP never speeds up, so that a voter's promise can't end early.
pub fn now() -> Instant {
    Instant::ZERO + duration(clock_gettime(ClockId::MonotonicRaw))
}

/// The unit of the kernel's timers.
pub fn tick() -> Duration {
    duration(clock_getres(ClockId::MonotonicCoarse))
}

/// Runs the calling thread before every ordinary one. `priority` is from 1 to 99.
#[expect(unsafe_code)]
pub fn real_time(priority: i32) -> io::Result<()> {
    let parameters = libc::sched_param { sched_priority: priority };
    // SAFETY: the kernel only reads `parameters`, which outlives the call.
    check(unsafe { libc::sched_setscheduler(0, libc::SCHED_FIFO | libc::SCHED_RESET_ON_FORK, &parameters) })
}

/// Keeps the program's code in memory once used, so that memory pressure can't make it wait for a disk.
#[expect(unsafe_code)]
pub fn stay_in_memory() -> io::Result<()> {
    // SAFETY: takes no pointer, and changes nothing that the program can observe.
    check(unsafe { libc::mlockall(libc::MCL_CURRENT | libc::MCL_ONFAULT) })
}

fn check(result: i32) -> io::Result<()> {
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

fn duration(time: Timespec) -> Duration {
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}
