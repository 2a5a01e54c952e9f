//! The longest lease that a voter may have granted for each address.
//!
//! Promises are never written to disk. A restarted voter instead sits out as long as any could last, so it
//! grants a length only once that length is stored.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use super::addresses::Bits;
use crate::cluster::{MAX_LEASE, MAX_VIPS};
use crate::time::Instant;

/// A length that nobody asks for any more is forgotten no sooner than this.
const REVIEW: Duration = Duration::from_secs(5);
/// Twice what a cluster file may list, since two files can be in use at once.
const MOST: usize = 2 * MAX_VIPS;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Lengths {
    entries: BTreeMap<Bits, Entry>,
    changed: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Entry {
    /// In the cluster file.
    declared: Duration,
    /// The longest request since the last review.
    asked: Duration,
    /// What the disk should say.
    wanted: Duration,
    /// The least that the disk can say after a crash.
    safe: Duration,
    quiet_until: Instant,
    review_at: Instant,
}

impl Lengths {
    pub fn new(stored: &BTreeMap<IpAddr, u32>, now: Instant) -> Self {
        let entries = stored.iter().map(|(address, ms)| {
            let safe = Duration::from_millis((*ms).into());
            let review_at = now + safe.max(REVIEW);
            (
                Bits::from(*address),
                Entry { wanted: safe, safe, quiet_until: now + safe, review_at, ..Entry::default() },
            )
        });
        Self { entries: entries.collect(), changed: false }
    }

    pub fn declare(&mut self, leases: impl IntoIterator<Item = (IpAddr, Duration)>) {
        for entry in self.entries.values_mut() {
            entry.declared = Duration::ZERO;
        }
        for (address, lease) in leases {
            let entry = self.entries.entry(address.into()).or_default();
            entry.declared = lease;
            self.changed |= entry.raise(lease);
        }
    }

    /// Grants nothing until any lease of a known length has ended.
    pub fn sit_out(&mut self, now: Instant) {
        for entry in self.entries.values_mut() {
            entry.quiet_until = entry.quiet_until.max(now + entry.wanted);
        }
    }

    /// Whether `lease` may be granted now. If it is longer than what is stored, storing it begins.
    pub fn request(&mut self, address: IpAddr, lease: Duration, now: Instant) -> bool {
        if lease > MAX_LEASE || (self.entries.len() >= MOST && !self.entries.contains_key(&address.into())) {
            return false;
        }
        let entry = self.entries.entry(address.into()).or_default();
        entry.asked = entry.asked.max(lease);
        self.changed |= entry.raise(lease);
        entry.allows(lease, now)
    }

    /// Whether the length that the file gives `address` may be granted now.
    pub fn is_ready(&self, address: IpAddr, now: Instant) -> bool {
        self.entries.get(&address.into()).is_some_and(|entry| entry.allows(entry.declared, now))
    }

    pub fn knows(&self, address: &IpAddr) -> bool {
        self.entries.contains_key(&Bits::from(*address))
    }

    pub fn quiet_until(&self) -> Instant {
        self.entries.values().map(|entry| entry.quiet_until).max().unwrap_or_default()
    }

    /// Lowers lengths that no live promise can have. Reviews are at least one such length apart.
    pub fn review(&mut self, now: Instant) {
        self.entries.retain(|_, entry| {
            if now < entry.review_at.max(entry.quiet_until) {
                return true;
            }
            let needed = entry.declared.max(std::mem::take(&mut entry.asked));
            self.changed |= needed != entry.wanted;
            entry.wanted = needed;
            entry.safe = entry.safe.min(needed);
            entry.review_at = now + needed.max(REVIEW);
            !needed.is_zero()
        });
    }

    /// Whether `to_store` has changed since the last call.
    pub fn take_changed(&mut self) -> bool {
        std::mem::take(&mut self.changed)
    }

    pub fn to_store(&self) -> BTreeMap<IpAddr, u32> {
        self.entries
            .iter()
            .map(|(address, entry)| (IpAddr::from(*address), entry.wanted.as_millis() as u32))
            .collect()
    }

    /// The current `to_store` is on disk, and no other write is under way.
    pub fn handle_stored(&mut self) {
        for entry in self.entries.values_mut() {
            entry.safe = entry.wanted;
        }
    }
}

impl Entry {
    fn raise(&mut self, lease: Duration) -> bool {
        let longer = lease > self.wanted;
        self.wanted = self.wanted.max(lease);
        longer
    }

    fn allows(&self, lease: Duration, now: Instant) -> bool {
        lease <= self.safe && now >= self.quiet_until
    }
}
