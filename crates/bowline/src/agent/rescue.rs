//! Gets the lease thread off a core that the kernel won't give up.
//!
//! A real-time thread wakes on its last core, expecting to pre-empt whatever runs there. Most server kernels
//! can't be pre-empted, and a large nftables transaction keeps a core for longer than a lease. So two threads
//! sleep on two cores, and when the lease thread is overdue, the one that can run pulls it over.

use std::io;
use std::os::fd::{AsFd as _, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bowline_linux::schedule;
use rustix::thread::{CpuSet, Pid, gettid, sched_getaffinity, sched_setaffinity};
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create, timerfd_settime,
};

use super::inbox::wait;

/// At the default lease, a holder or a voter wakes more often than this, and the gate lasts twice as long.
/// Pulling a thread that is merely asleep does no harm.
const OVERDUE: Timespec = Timespec { tv_sec: 0, tv_nsec: 65_000_000 };
/// Setting a timer is dear on a virtual machine, so a burst of work sets it once.
const BURST: Duration = Duration::from_millis(5);
/// How long a thread stays on the core that it was pulled to.
const STAY: Duration = Duration::from_secs(1);

pub struct Rescue {
    alarm: Arc<OwnedFd>,
    set_at: Instant,
}

impl Rescue {
    /// Watches over the calling thread. `priority` must be below its own, or it would be pushed back at once.
    pub fn start(priority: i32) -> io::Result<Self> {
        let alarm = Arc::new(timerfd_create(
            TimerfdClockId::Monotonic,
            TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK,
        )?);
        let (thread, allowed) = (gettid(), sched_getaffinity(None)?);
        let cores = (0..CpuSet::MAX_CPU).rev().filter(|core| allowed.is_set(*core));
        for core in cores.take(if allowed.count() > 1 { 2 } else { 0 }) {
            let alarm = alarm.clone();
            // If a call is refused, the lease thread is no worse off than without a rescuer.
            std::thread::Builder::new()
                .name("rescue".into())
                .spawn(move || watch(&alarm, thread, core, &allowed, priority))?;
        }
        Ok(Self { alarm, set_at: Instant::now() })
    }

    /// The watched thread is running.
    pub fn put_off(&mut self) {
        if self.set_at.elapsed() > BURST {
            self.set_at = Instant::now();
            let once = Itimerspec { it_interval: Timespec::default(), it_value: OVERDUE };
            let _ = timerfd_settime(&self.alarm, TimerfdTimerFlags::empty(), &once);
        }
    }
}

fn watch(alarm: &OwnedFd, thread: Pid, core: usize, allowed: &CpuSet, priority: i32) -> io::Result<()> {
    let mut here = CpuSet::new();
    here.set(core);
    sched_setaffinity(None, &here)?;
    schedule::real_time(priority)?;
    let mut pulled = false;
    loop {
        if !wait(&[alarm.as_fd()], pulled.then_some(STAY))[0] {
            sched_setaffinity(Some(thread), allowed)?;
            pulled = false;
        } else if rustix::io::read(alarm, &mut [0; 8]).is_ok() {
            sched_setaffinity(Some(thread), &here)?;
            pulled = true;
        }
    }
}
