//! The keys from one handshake, and the window that lets each datagram through once.

use snow::StatelessTransportState;

use super::wire::{SessionId, Transport};
use super::{MAX_DATAGRAM, MAX_PAYLOAD, Rejected};

pub struct Session {
    pub id: SessionId,
    /// Whether the peer has been seen to use it. Until then it may be lost on the peer, or a replay.
    pub is_confirmed: bool,
    peer_id: SessionId,
    noise: StatelessTransportState,
    sent: u64,
    window: Window,
}

/// The first byte of the plaintext.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Content {
    Payload = 0,
    Ping = 1,
    Pong = 2,
}

pub struct Opened {
    /// `None` for content that a later release added.
    pub content: Option<Content>,
    pub payload: Vec<u8>,
    /// False for a datagram that a later one overtook.
    pub is_newest: bool,
}

/// Bit `n` of `seen` stands for the counter `next - 1 - n`.
#[derive(Default)]
struct Window {
    next: u64,
    seen: u128,
}

impl Session {
    pub fn new(id: SessionId, peer_id: SessionId, noise: StatelessTransportState) -> Self {
        Self { id, is_confirmed: false, peer_id, noise, sent: 0, window: Window::default() }
    }

    pub fn seal(&mut self, content: Content, payload: &[u8]) -> Option<Vec<u8>> {
        if payload.len() > MAX_PAYLOAD {
            return None;
        }
        let counter = self.sent;
        let mut buffer = [0; MAX_DATAGRAM];
        let len =
            self.noise.write_message(counter, &[&[content as u8], payload].concat(), &mut buffer).ok()?;
        self.sent += 1;
        Some(Transport { session: self.peer_id, counter, ciphertext: &buffer[..len] }.encode())
    }

    pub fn open(&mut self, transport: &Transport) -> Result<Opened, Rejected> {
        let window = self.window.with(transport.counter).ok_or(Rejected)?;
        let mut buffer = [0; MAX_DATAGRAM];
        let len = self
            .noise
            .read_message(transport.counter, transport.ciphertext, &mut buffer)
            .map_err(|_| Rejected)?;
        let (first, payload) = buffer[..len].split_first().ok_or(Rejected)?;
        let is_newest = window.next > self.window.next;
        self.window = window;
        let content =
            [Content::Payload, Content::Ping, Content::Pong].into_iter().find(|c| *c as u8 == *first);
        Ok(Opened { content, payload: payload.to_vec(), is_newest })
    }
}

impl Window {
    /// The window after `counter`, or `None` if that was seen before or is too old to tell.
    fn with(&self, counter: u64) -> Option<Self> {
        let next = self.next.max(counter.checked_add(1)?);
        let seen = shift(self.seen, next - self.next);
        let bit = shift(1, next - 1 - counter);
        (bit & !seen != 0).then_some(Self { next, seen: seen | bit })
    }
}

fn shift(bits: u128, by: u64) -> u128 {
    bits.unbounded_shl(u32::try_from(by).unwrap_or(u32::MAX))
}
