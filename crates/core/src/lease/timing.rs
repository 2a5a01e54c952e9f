//! How a lease is divided between the kernel's two timers.

use std::time::Duration;

/// The holder's clock may run this fraction slower than a voter's. It is the fastest that chrony slews.
const DRIFT_DIVISOR: u32 = 12;
/// A long lease gains nothing from waiting longer than this for a grant.
const LONGEST_TICKET: Duration = Duration::from_secs(1);

/// `ticket + gate`, stretched by one kernel tick and by clock drift, ends before `lease` does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timing {
    /// How long a voter's promise lasts.
    pub lease: Duration,
    /// How long after asking a grant can still open the gate.
    pub ticket: Duration,
    /// How long a grant keeps the gate open.
    pub gate: Duration,
    /// The kernel's timers can end this much early.
    pub tick: Duration,
}

/// Raise `lease` in the cluster file.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("this kernel's timers need a lease of at least {}ms", .shortest.as_millis())]
pub struct LeaseTooShort {
    pub shortest: Duration,
}

impl Timing {
    /// `tick` is the length of the kernel's timer tick.
    pub fn new(lease: Duration, tick: Duration) -> Result<Self, LeaseTooShort> {
        Self::divide(lease, tick).ok_or_else(|| {
            let shortest =
                (1..).map(Duration::from_millis).find(|lease| Self::divide(*lease, tick).is_some());
            LeaseTooShort { shortest: shortest.unwrap_or(Duration::MAX) }
        })
    }

    /// How long after asking a grant is certain to find its ticket alive.
    pub(super) fn patience(&self) -> Duration {
        self.ticket.saturating_sub(self.tick)
    }

    /// How long a grant is certain to keep the gate open.
    pub(super) fn surely_open(&self) -> Duration {
        self.gate.saturating_sub(self.tick)
    }

    pub(super) fn renewal(&self) -> Duration {
        (self.lease / 4).min(self.surely_open() / 2)
    }

    pub(super) fn retry(&self) -> Duration {
        (self.renewal() / 4).clamp(Duration::from_millis(2), Duration::from_millis(50))
    }

    /// The kernel rounds down to whole ticks, and some versions take zero ticks to mean for ever.
    fn divide(lease: Duration, tick: Duration) -> Option<Self> {
        let budget = (lease - lease / DRIFT_DIVISOR).checked_sub(tick)?;
        let ticks = |span: Duration| (span.as_nanos() / tick.as_nanos()) as u32;
        let whole_ms =
            |count: u32| Duration::from_millis((tick * count).as_nanos().div_ceil(1_000_000) as u64);

        let ticket = whole_ms(ticks((budget / 4).min(LONGEST_TICKET)).max(2));
        let rest = Duration::from_millis(budget.checked_sub(ticket)?.as_millis() as u64);
        (ticks(rest) >= 3).then(|| Self { lease, ticket, gate: whole_ms(ticks(rest)), tick })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);

    #[test]
    fn the_gate_shuts_inside_every_lease_on_every_common_kernel() {
        for hz in [100, 250, 300, 1000] {
            let tick = Duration::from_secs(1) / hz;
            for lease in (70..3000).chain([60_000, 600_000]).map(|ms| MS * ms) {
                let timing = Timing::new(lease, tick).unwrap();
                let on_a_slow_clock = (timing.ticket + timing.gate + tick) * 12 / 11;
                assert!(on_a_slow_clock <= lease, "{timing:?}");
                assert!(timing.ticket >= tick * 2 && timing.renewal() < timing.surely_open(), "{timing:?}");
            }
        }
    }

    #[test]
    fn a_lease_that_the_tick_cannot_divide_is_refused_with_the_shortest_that_works() {
        assert!(Timing::new(MS * 30, MS * 4).is_ok());
        assert_eq!(Timing::new(MS * 30, MS * 10), Err(LeaseTooShort { shortest: MS * 66 }));
    }
}
