//! A reference model of the fence's timers, and of the clock that drives them.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use crate::lease::{Ballot, Timing};
use crate::time::Instant;

/// Outlives the agent. All instants are on the host's own clock.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Kernel {
    /// Whether a gate stays open for a tick after its time, as when the tick comes late.
    pub late: bool,
    tickets: BTreeMap<Ballot, Instant>,
    gates: BTreeMap<IpAddr, Instant>,
}

impl Kernel {
    pub fn new(late: bool) -> Self {
        Self { late, ..Self::default() }
    }

    pub fn start_ticket(&mut self, ballot: Ballot, timing: Timing, now: Instant) {
        self.expire(now);
        self.tickets.insert(ballot, end(now, timing.ticket, timing.tick));
    }

    pub fn open(&mut self, ballot: Ballot, timing: Timing, addresses: &[IpAddr], now: Instant) {
        if self.tickets.get(&ballot).is_some_and(|end| now < *end) {
            let end = end(now, timing.gate, timing.tick) + timing.tick * self.late.into();
            self.gates.extend(addresses.iter().map(|address| (*address, end)));
        }
    }

    pub fn shut(&mut self, addresses: &[IpAddr]) {
        for address in addresses {
            self.gates.remove(address);
        }
    }

    pub fn is_open(&self, address: &IpAddr, now: Instant) -> bool {
        self.gates.get(address).is_some_and(|end| now < *end)
    }

    pub fn expire(&mut self, now: Instant) {
        self.tickets.retain(|_, end| now < *end);
        self.gates.retain(|_, end| now < *end);
    }
}

/// The kernel counts whole ticks, from the last one.
fn end(now: Instant, span: Duration, tick: Duration) -> Instant {
    let ticks = (now - Instant::ZERO).as_nanos() / tick.as_nanos() + span.as_nanos() / tick.as_nanos();
    Instant::ZERO + Duration::from_nanos((ticks * tick.as_nanos()) as u64)
}

/// One host's clock, as a function of true time.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    pub start: Instant,
    /// From `SLOWEST` to `TRUE`.
    pub rate: u64,
}

impl Clock {
    pub const TRUE: u64 = 1200;
    pub const SLOWEST: u64 = 1100;

    pub fn read(&self, time: Duration) -> Instant {
        self.start + Duration::from_nanos(time.as_nanos() as u64 * self.rate / Self::TRUE)
    }

    /// The true time at which it first shows `instant`.
    pub fn reaches(&self, instant: Instant) -> Duration {
        Duration::from_nanos(((instant - self.start).as_nanos() as u64 * Self::TRUE).div_ceil(self.rate))
    }
}

/// A planted bug: the timers fill the lease as if all clocks ran alike.
pub fn without_drift_margin(timing: Timing) -> Timing {
    Timing { gate: timing.lease - timing.ticket - timing.tick, ..timing }
}
