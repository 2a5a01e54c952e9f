//! Our own end of every conversation: who we are, and what waits for the caller.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::pace::SourceLimit;
use super::wire::{Greeting, Kind, Stamp, TagKey};
use crate::key::{PeerId, PrivateKey, PublicKey, RunId};
use crate::time::Instant;

pub struct Local {
    pub id: PeerId,
    pub identity: PrivateKey,
    pub cluster: TagKey,
    pub rng: StdRng,
    pub outbox: VecDeque<(SocketAddr, Vec<u8>)>,
    pub connected: VecDeque<PeerId>,
    sources: SourceLimit,
    last_stamp: Instant,
}

impl Local {
    pub fn new(cluster_name: &str, identity: PrivateKey, run: RunId, seed: [u8; 32], now: Instant) -> Self {
        Self {
            id: PeerId { key: identity.public(), run },
            identity,
            cluster: TagKey::of_cluster(cluster_name),
            rng: StdRng::from_seed(seed),
            outbox: VecDeque::new(),
            connected: VecDeque::new(),
            sources: SourceLimit::default(),
            last_stamp: now,
        }
    }

    /// Costs one Diffie-Hellman operation.
    pub fn tag_key_for(&mut self, key: PublicKey) -> TagKey {
        let secret = x25519_dalek::StaticSecret::from(*self.identity.as_bytes());
        let shared = secret.diffie_hellman(&key.0.into());
        if !shared.was_contributory() {
            // Anybody could speak for a key of small order, such as all zeros, so nobody may.
            return TagKey(self.rng.random());
        }
        TagKey::of_pair(&self.cluster, shared.as_bytes())
    }

    pub fn knock(&mut self, key: &TagKey, to: SocketAddr, now: Instant) {
        self.greet(Kind::Knock, Stamp::NONE, key, to, now);
    }

    pub fn greet(&mut self, kind: Kind, echo: Stamp, key: &TagKey, to: SocketAddr, now: Instant) {
        let datagram = self.greeting(kind, echo, to, now).encode(key);
        self.outbox.push_back((to, datagram));
    }

    /// Stamps never repeat, so that a receiver can tell a new greeting from a replayed one.
    pub fn greeting(&mut self, kind: Kind, echo: Stamp, to: SocketAddr, now: Instant) -> Greeting {
        self.last_stamp = now.max(self.last_stamp + Duration::from_nanos(1));
        Greeting { kind, key: self.id.key, sent: Stamp { run: self.id.run, at: self.last_stamp, to }, echo }
    }

    pub fn is_recent(&self, echo: &Stamp, max_age: Duration, now: Instant) -> bool {
        echo.run == self.id.run && echo.at <= self.last_stamp && now - echo.at <= max_age
    }

    /// Whether to reply to a datagram that may be a replay or a forgery.
    pub fn may_reply(&mut self, to: SocketAddr, now: Instant) -> bool {
        self.sources.admit(to.ip(), &mut self.rng, now)
    }
}
