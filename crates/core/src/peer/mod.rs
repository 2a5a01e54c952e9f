//! Authenticated datagrams between nodes, addressed by key. `docs/peers.md` describes the protocol.
//!
//! A beacon or a declared address suggests where to *knock*. The *answer* proves that path and names the
//! run behind it. Only then comes the Noise handshake, so a stranger never gets as far as its cost.

mod beacon;
mod handshake;
mod local;
mod pace;
mod paths;
mod remote;
mod run;
mod session;
#[cfg(test)]
mod tests;
mod wire;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::SocketAddr;
use std::time::Duration;

use self::beacon::Beacons;
use self::local::Local;
use self::pace::Budget;
use self::remote::Remote;
use self::wire::{Datagram, Greeting, Kind, Signed};
use crate::key::{PeerId, PrivateKey, PublicKey, RunId};
use crate::time::Instant;

pub const MAX_DATAGRAM: usize = 1200;
pub const MAX_PAYLOAD: usize = 1152;

/// Leaves the caller room for its own work when many timers are due at once.
const TIMERS_PER_CALL: usize = 32;
/// Spreads out the datagrams when every contact's paths are checked.
const CHECK_SPACING: Duration = Duration::from_micros(200);

/// A key that is heard.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Contact {
    pub key: PublicKey,
    pub declared: Option<SocketAddr>,
    /// Whether we seek a session, rather than only accept one.
    pub wanted: bool,
}

/// Which of a peer's paths a payload takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Paths {
    Best,
    /// The receiver drops the duplicates.
    All,
}

/// One run's sessions with all others. After any call that takes `now`, drain `poll_transmit` and
/// `poll_connected`, and re-arm `poll_timeout`.
pub struct Peers {
    local: Local,
    beacons: Beacons,
    numbers: BTreeMap<PublicKey, Number>,
    remotes: BTreeMap<Number, Remote>,
    last_number: Number,
    timers: BTreeSet<(Instant, Number)>,
    /// All Diffie-Hellman work waits in these two queues, each contact at most once, for the budget.
    awaiting_tag_key: VecDeque<Number>,
    awaiting_handshake: VecDeque<Number>,
    budget: Budget,
    beaconing: BTreeSet<PublicKey>,
    rejected: u64,
}

/// This run's short name for a contact. It is never reused.
type Number = u32;

/// A datagram that changed nothing.
#[derive(Debug)]
struct Rejected;

impl Peers {
    pub fn new(cluster_name: &str, identity: PrivateKey, run: RunId, seed: [u8; 32], now: Instant) -> Self {
        let local = Local::new(cluster_name, identity, run, seed, now);
        let mut peers = Self {
            beacons: Beacons::new(&local, now),
            local,
            numbers: BTreeMap::new(),
            remotes: BTreeMap::new(),
            last_number: 0,
            timers: BTreeSet::new(),
            awaiting_tag_key: VecDeque::new(),
            awaiting_handshake: VecDeque::new(),
            budget: Budget::default(),
            beaconing: BTreeSet::new(),
            rejected: 0,
        };
        peers.set_contacts(Vec::new(), now);
        peers
    }

    /// Replaces the keys that are heard; one that left is locked out at once. Our own key is always heard,
    /// so that clones meet. Contacts are sought in the order given, so list the voters first.
    pub fn set_contacts(&mut self, mut contacts: Vec<Contact>, now: Instant) {
        let own = self.local.id.key;
        contacts.retain(|contact| contact.key != own);
        contacts.push(Contact { key: own, declared: None, wanted: false });

        let listed: BTreeSet<_> = contacts.iter().map(|contact| contact.key).collect();
        for (_, number) in self.numbers.extract_if(.., |key, _| !listed.contains(key)) {
            self.remotes.remove(&number);
        }
        self.timers.retain(|(_, number)| self.remotes.contains_key(number));
        self.local.connected.retain(|peer| listed.contains(&peer.key));

        for mut contact in contacts {
            contact.declared = contact.declared.map(wire::canonical);
            let number = *self.numbers.entry(contact.key).or_insert_with(|| {
                self.last_number += 1;
                self.remotes.insert(self.last_number, Remote::new(self.last_number, contact.key, now));
                self.last_number
            });
            let wanted = contact.wanted;
            if self.with_remote(number, |remote, _| remote.set_contact(contact, now)) == Some(true) && wanted
            {
                self.beacons.hurry(now);
                self.request_tag_key(number);
            }
        }
        self.work(now);
    }

    /// Sets where beacons go. Call it whenever links or addresses change: it also checks every path.
    pub fn set_beacon_targets(&mut self, targets: Vec<SocketAddr>, now: Instant) {
        self.beacons.set_targets(targets, now);
        let known = self.remotes.iter().filter(|(_, remote)| remote.is_of_interest());
        let mut at = now;
        for number in known.map(|(number, _)| *number).collect::<Vec<_>>() {
            self.with_remote(number, |remote, _| remote.check_paths(at));
            at = at + CHECK_SPACING;
        }
    }

    /// Returns the payload, if the datagram carries one that is authentic and new.
    pub fn handle_datagram(
        &mut self,
        from: SocketAddr,
        datagram: &[u8],
        now: Instant,
    ) -> Option<(PeerId, Vec<u8>)> {
        let from = wire::canonical(from);
        let outcome = match wire::decode(datagram) {
            Some(Datagram::Transport(transport)) => self
                .with_remote(transport.session.contact, |remote, local| {
                    remote.handle_transport(local, from, &transport, now)
                })
                .unwrap_or(Err(Rejected)),
            Some(Datagram::Greeting(signed)) => self.handle_greeting(from, &signed, now).map(|()| None),
            None => Err(Rejected),
        };
        self.rejected += u64::from(outcome.is_err());
        outcome.ok().flatten()
    }

    /// Drops the payload if there is no session with `to`. It must not exceed [`MAX_PAYLOAD`].
    pub fn send(&mut self, to: PeerId, payload: &[u8], paths: Paths, _now: Instant) {
        debug_assert!(payload.len() <= MAX_PAYLOAD, "a payload of {} bytes is too long", payload.len());
        let remote = self.numbers.get(&to.key).and_then(|number| self.remotes.get_mut(number));
        if let Some(run) = remote.and_then(|remote| remote.run_mut(to.run)) {
            run.send(&mut self.local, payload, paths);
        }
    }

    /// Does a bounded amount of work, so `poll_timeout` may be due again at once.
    pub fn handle_timeout(&mut self, now: Instant) {
        self.work(now);
        self.beacons.handle_timeout(&mut self.local, now, || {
            self.remotes.values().any(|remote| remote.is_missing(now))
        });
        for _ in 0..TIMERS_PER_CALL {
            let Some(&(_, number)) = self.timers.first().filter(|(at, _)| *at <= now) else { break };
            self.with_remote(number, |remote, local| remote.handle_timeout(local, now));
        }
    }

    pub fn poll_timeout(&self) -> Option<Instant> {
        let has_work = !self.awaiting_tag_key.is_empty() || !self.awaiting_handshake.is_empty();
        let timer = self.timers.first().map(|(at, _)| *at);
        [timer, self.beacons.poll_timeout(), has_work.then(|| self.budget.due())].into_iter().flatten().min()
    }

    pub fn poll_transmit(&mut self) -> Option<(SocketAddr, Vec<u8>)> {
        self.local.outbox.pop_front()
    }

    /// A run that has its first session, or is heard again after a long silence. Rekeying isn't reported.
    pub fn poll_connected(&mut self) -> Option<PeerId> {
        self.local.connected.pop_front()
    }

    /// A listed key whose beacon has arrived. It proves nothing, since anyone can forge one.
    pub fn poll_beacon(&mut self) -> Option<PublicKey> {
        self.beaconing.pop_first()
    }

    /// Where the key's most recently heard run is, by a routable address if it has one.
    pub fn found_at(&self, key: &PublicKey) -> Option<SocketAddr> {
        self.remotes.get(self.numbers.get(key)?)?.found_at()
    }

    /// Datagrams ignored so far. That includes harmless ones, such as the duplicates of [`Paths::All`].
    pub fn rejected(&self) -> u64 {
        self.rejected
    }

    fn handle_greeting(&mut self, from: SocketAddr, signed: &Signed, now: Instant) -> Result<(), Rejected> {
        let Greeting { kind, key, sent, .. } = signed.greeting;
        let Some(&number) = self.numbers.get(&key) else {
            if kind == Kind::Beacon && signed.verify(&self.local.cluster).is_ok() {
                self.beacons.handle_unlisted(now);
            }
            return Err(Rejected);
        };
        let is_own = PeerId { key, run: sent.run } == self.local.id;
        if kind == Kind::Beacon {
            signed.verify(&self.local.cluster)?;
            self.beaconing.insert(key);
            let remote = &self.remotes[&number];
            if is_own || !remote.is_news(&self.local, sent.run, from, now) {
                return Ok(());
            }
        } else if is_own {
            return Err(Rejected);
        }
        if self.request_tag_key(number) {
            self.work(now);
        }
        self.with_remote(number, |remote, local| remote.handle_greeting(local, from, signed, now))
            .ok_or(Rejected)??;
        self.work(now);
        Ok(())
    }

    /// Returns whether the key is newly in the queue.
    fn request_tag_key(&mut self, number: Number) -> bool {
        let is_new = self.remotes.get_mut(&number).is_some_and(Remote::request_tag_key);
        if is_new {
            self.awaiting_tag_key.push_back(number);
        }
        is_new
    }

    /// The queues take turns, so that the first contacts connect while the last still lack their tag key.
    fn work(&mut self, now: Instant) {
        while self.budget.due() <= now {
            let handshake = self.awaiting_handshake.pop_front();
            if let Some(number) = handshake {
                self.budget.spend(pace::HANDSHAKE_COST, now);
                self.with_remote(number, |remote, local| {
                    remote.is_queued = false;
                    remote.advance_handshake(local, now);
                });
            }
            if let Some(number) = self.awaiting_tag_key.pop_front() {
                self.budget.spend(pace::TAG_KEY_COST, now);
                self.with_remote(number, |remote, local| remote.derive_tag_key(local));
            } else if handshake.is_none() {
                return;
            }
        }
    }

    /// Every change to a remote that can move its timer or give it work goes through here.
    fn with_remote<T>(
        &mut self,
        number: Number,
        change: impl FnOnce(&mut Remote, &mut Local) -> T,
    ) -> Option<T> {
        let remote = self.remotes.get_mut(&number)?;
        let before = remote.poll_timeout();
        let result = change(remote, &mut self.local);
        let after = remote.poll_timeout();
        if before != after {
            if let Some(at) = before {
                self.timers.remove(&(at, number));
            }
            self.timers.extend(after.map(|at| (at, number)));
        }
        if !remote.is_queued && remote.has_handshake_work() {
            remote.is_queued = true;
            self.awaiting_handshake.push_back(number);
        }
        Some(result)
    }
}
