//! How often things may happen: retries, Diffie-Hellman work, and replies to whoever might be a stranger.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::IpAddr;
use std::time::Duration;

use rand::RngExt;
use rand::rngs::StdRng;

use crate::time::Instant;

const FIRST_RETRY: Duration = Duration::from_millis(20);
const SLOWEST_RETRY: Duration = Duration::from_secs(1);

/// Several times what the work takes, so that most of the thread's time stays free for leases.
pub const HANDSHAKE_COST: Duration = Duration::from_millis(2);
pub const TAG_KEY_COST: Duration = Duration::from_micros(400);
const BURST: Duration = Duration::from_millis(8);

const SOURCE_SLOTS: usize = 1024;
const SOURCE_WINDOW: Duration = Duration::from_millis(250);
const REPLIES_PER_WINDOW: u8 = 4;

/// Due at its start, then after pauses that double.
#[derive(Clone, Copy)]
pub struct Backoff {
    pub due: Instant,
    pub tries: u32,
}

#[derive(Default)]
pub struct Budget {
    spent_until: Instant,
}

/// Counts replies per source address in fixed memory. Addresses share slots, differently in each window,
/// so a flood from one never shuts out another for long.
#[derive(Default)]
pub struct SourceLimit {
    replies: Vec<u8>,
    salt: u64,
    window_ends: Instant,
}

impl Backoff {
    pub fn starting(due: Instant) -> Self {
        Self { due, tries: 0 }
    }

    /// Returns whether a try is due, and if so counts it.
    pub fn fire(&mut self, rng: &mut StdRng, now: Instant) -> bool {
        if now < self.due {
            return false;
        }
        let pause = FIRST_RETRY.saturating_mul(2_u32.saturating_pow(self.tries)).min(SLOWEST_RETRY);
        self.due = now + pause.mul_f64(rng.random_range(0.75..1.0));
        self.tries = self.tries.saturating_add(1);
        true
    }

    pub fn is_slowest(&self) -> bool {
        FIRST_RETRY.saturating_mul(2_u32.saturating_pow(self.tries)) >= SLOWEST_RETRY * 2
    }
}

impl Budget {
    pub fn due(&self) -> Instant {
        Instant::ZERO + (self.spent_until - (Instant::ZERO + BURST))
    }

    pub fn spend(&mut self, cost: Duration, now: Instant) {
        self.spent_until = self.spent_until.max(now) + cost;
    }
}

impl SourceLimit {
    pub fn admit(&mut self, source: IpAddr, rng: &mut StdRng, now: Instant) -> bool {
        if now >= self.window_ends {
            *self =
                Self { replies: vec![0; SOURCE_SLOTS], salt: rng.random(), window_ends: now + SOURCE_WINDOW };
        }
        let mut hasher = DefaultHasher::new();
        (self.salt, source).hash(&mut hasher);
        let replies = &mut self.replies[hasher.finish() as usize % SOURCE_SLOTS];
        *replies = replies.saturating_add(1);
        *replies <= REPLIES_PER_WINDOW
    }
}
