//! Announces held addresses, and keeps watch for outsiders that answer for them.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use super::message::Mac;
use crate::time::Instant;

/// The first repeat of an announcement. Each further one waits four times as long, up to `LONGEST_PAUSE`.
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// Reunions restart the announcements no more often than this.
const CALM: Duration = Duration::from_millis(100);
/// A holder asks the link for its own addresses this often, which finds outsiders that never announce.
const PATROL: Duration = Duration::from_secs(2);
/// Each so many addresses lengthen the patrol by as much again, which bounds the broadcasts.
const PATROL_SIZE: usize = 100;
/// A sighting that isn't repeated this much later may have been the previous holder's last packet.
const CONFIRMATION: Duration = Duration::from_millis(100);

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Herald {
    /// When each held address is announced next, and the pause after that.
    held: BTreeMap<IpAddr, (Instant, Duration)>,
    announce_at: Option<Instant>,
    calm_until: Instant,
    patrol_at: Instant,
    sightings: BTreeMap<IpAddr, Sighting>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Sighting {
    mac: Mac,
    first: Instant,
    last: Instant,
}

#[derive(Default)]
pub struct Due {
    pub announce: Vec<IpAddr>,
    pub probe: Vec<IpAddr>,
}

impl Herald {
    pub fn hold(&mut self, addresses: &[IpAddr], now: Instant) {
        for address in addresses {
            self.held.insert(*address, (now, FIRST_PAUSE));
            self.sightings.remove(address);
        }
        self.announce_at = Some(now);
    }

    pub fn forget(&mut self, addresses: &[IpAddr]) {
        for address in addresses {
            self.held.remove(address);
            self.sightings.remove(address);
        }
    }

    /// These addresses have a holder, and it is for that node to watch them.
    pub fn handle_taken(&mut self, addresses: &[IpAddr]) {
        self.sightings.retain(|address, _| self.held.contains_key(address) || !addresses.contains(address));
    }

    /// A partition may have healed, and clients beyond it still send to the previous holder.
    pub fn announce_again(&mut self, now: Instant) {
        let at = now.max(self.calm_until);
        self.calm_until = self.calm_until.max(now + CALM);
        for next in self.held.values_mut() {
            *next = (next.0.min(at), FIRST_PAUSE);
        }
        self.rearm();
    }

    /// Returns whether this makes `mac` a known outsider.
    pub fn handle_sighting(&mut self, address: IpAddr, mac: Mac, now: Instant) -> bool {
        let sighting = self.sightings.entry(address).or_insert(Sighting { mac, first: now, last: now });
        let known = sighting.is_confirmed();
        // Another machine than a known outsider may be the node that has just won the address.
        if !known || sighting.mac == mac {
            *sighting = Sighting { mac, first: sighting.first, last: now };
        }
        if let Some(next) = self.held.get_mut(&address) {
            // Clients may have heard it too, so the holder has the last word.
            next.0 = next.0.min(now + CALM);
            self.announce_at = self.announce_at.min(Some(next.0));
            if !sighting.is_confirmed() {
                self.patrol_at = self.patrol_at.min(now + CONFIRMATION);
            }
        }
        !known && sighting.is_confirmed()
    }

    pub fn handle_timeout(&mut self, now: Instant) -> Due {
        let patrol = PATROL * (1 + self.held.len() / PATROL_SIZE) as u32;
        self.sightings
            .retain(|_, s| now - s.last < if s.is_confirmed() { patrol * 3 / 2 } else { CONFIRMATION * 10 });

        let mut due = Due::default();
        if self.announce_at.is_some_and(|at| at <= now) {
            for (address, next) in self.held.iter_mut().filter(|(_, next)| next.0 <= now) {
                *next = (now + next.1, (next.1 * 4).min(LONGEST_PAUSE));
                due.announce.push(*address);
            }
            self.rearm();
        }
        if self.patrol_at <= now {
            self.patrol_at = now + patrol;
            due.probe = self.held.keys().copied().collect();
        }
        due
    }

    pub fn poll_timeout(&self) -> Option<Instant> {
        self.announce_at.map(|at| at.min(self.patrol_at))
    }

    pub fn outsiders(&self) -> impl Iterator<Item = (IpAddr, Mac)> {
        self.sightings.iter().filter(|(_, s)| s.is_confirmed()).map(|(address, s)| (*address, s.mac))
    }

    pub fn held(&self) -> BTreeSet<IpAddr> {
        self.held.keys().copied().collect()
    }

    fn rearm(&mut self) {
        self.announce_at = self.held.values().map(|next| next.0).min();
    }
}

impl Sighting {
    fn is_confirmed(&self) -> bool {
        self.last - self.first >= CONFIRMATION
    }
}
