//! Namespaces, virtual links and wire taps, for the lab.

#![allow(unsafe_code)]

mod links;
mod namespace;
mod tap;

use std::io;

pub use links::{Links, Mac, Veth};
pub use namespace::{Namespace, cover_with_memory, isolate_process};
pub use tap::{Captured, Tap};

/// Puts the calling thread ahead of all ordinary ones. Needs `CAP_SYS_NICE` or an `RLIMIT_RTPRIO`.
pub fn run_in_real_time(priority: i32) -> io::Result<()> {
    // SAFETY: `sched_param` is plain integers, and the call only reads it.
    let outcome = unsafe {
        let mut parameters: libc::sched_param = std::mem::zeroed();
        parameters.sched_priority = priority;
        libc::pthread_setschedparam(libc::pthread_self(), libc::SCHED_FIFO, &parameters)
    };
    if outcome == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(outcome)) }
}
