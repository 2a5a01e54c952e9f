//! One Noise handshake with one run. Each side repeats its last message until the other's next arrives, so
//! a duplicate never needs a reply.

use std::time::Duration;

use rand::RngExt;
use snow::{Builder, HandshakeState};

use super::Number;
use super::local::Local;
use super::pace::Backoff;
use super::session::Session;
use super::wire::{Kind, NOISE_LEN, SessionId, Stamp, TagKey};
use crate::key::PeerId;
use crate::time::Instant;

const PATTERN: &str = "Noise_KK_25519_ChaChaPoly_BLAKE2s";
/// Long enough for a wait in the queue of a voter that a thousand workers have just found.
pub const STEP_TIMEOUT: Duration = Duration::from_secs(5);

/// The other end of a handshake.
#[derive(Clone, Copy)]
pub struct Party {
    pub id: PeerId,
    pub number: Number,
    pub tag_key: TagKey,
}

pub enum Handshake {
    /// Waits for the budget to initiate, in reply to the answer with this stamp.
    ToInitiate(Stamp),
    /// Waits for the budget to respond to this initiation.
    ToRespond(Stamp, [u8; NOISE_LEN]),
    Waiting(Box<Waiting>),
}

pub struct Waiting {
    pub awaited: Awaited,
    pub session: SessionId,
    pub retry: Backoff,
    pub expires: Instant,
}

pub enum Awaited {
    Response { noise: Box<HandshakeState>, initiation: Vec<u8>, sent: Stamp },
    Ping { response: Vec<u8> },
    Pong,
}

impl Handshake {
    pub fn initiate(local: &mut Local, party: &Party, answer: Stamp, now: Instant) -> Option<Self> {
        let mut noise = Box::new(start(local, party, true)?);
        let (session, message) = write(local, party, &mut noise)?;
        let greeting = local.greeting(Kind::Initiation(message), answer, Stamp::NONE.to, now);
        let initiation = greeting.encode(&party.tag_key);
        Some(Self::waiting(Awaited::Response { noise, initiation, sent: greeting.sent }, session, now))
    }

    pub fn respond(
        local: &mut Local,
        party: &Party,
        initiation: Stamp,
        message: &[u8],
        now: Instant,
    ) -> Option<(Self, Session)> {
        let mut noise = start(local, party, false)?;
        let peer_session = read(&mut noise, message)?;
        let (id, message) = write(local, party, &mut noise)?;
        let session = Session::new(id, peer_session, noise.into_stateless_transport_mode().ok()?);
        let greeting = local.greeting(Kind::Response(message), initiation, Stamp::NONE.to, now);
        Some((Self::waiting(Awaited::Ping { response: greeting.encode(&party.tag_key) }, id, now), session))
    }

    pub fn awaits_response(&self) -> Option<Stamp> {
        let Self::Waiting(waiting) = self else { return None };
        let Awaited::Response { sent, .. } = waiting.awaited else { return None };
        Some(sent)
    }

    pub fn finish(self, message: &[u8], now: Instant) -> Option<(Self, Session)> {
        let Self::Waiting(waiting) = self else { return None };
        let Awaited::Response { mut noise, .. } = waiting.awaited else { return None };
        let peer_session = read(&mut noise, message)?;
        let session =
            Session::new(waiting.session, peer_session, noise.into_stateless_transport_mode().ok()?);
        Some((Self::waiting(Awaited::Pong, waiting.session, now), session))
    }

    fn waiting(awaited: Awaited, session: SessionId, now: Instant) -> Self {
        let (retry, expires) = (Backoff::starting(now), now + STEP_TIMEOUT);
        Self::Waiting(Box::new(Waiting { awaited, session, retry, expires }))
    }
}

/// The prologue binds the session to the protocol version, the cluster's name and both runs.
fn start(local: &Local, party: &Party, is_initiator: bool) -> Option<HandshakeState> {
    let (ours, theirs) = (local.id.run.0.to_be_bytes(), party.id.run.0.to_be_bytes());
    let (first, second) = if is_initiator { (ours, theirs) } else { (theirs, ours) };
    let prologue = [&local.cluster.0[..], &first, &second].concat();
    let builder = Builder::new(PATTERN.parse().ok()?)
        .prologue(&prologue)
        .and_then(|builder| builder.local_private_key(local.identity.as_bytes()))
        .and_then(|builder| builder.remote_public_key(&party.id.key.0))
        .ok()?;
    if is_initiator { builder.build_initiator() } else { builder.build_responder() }.ok()
}

fn write(
    local: &mut Local,
    party: &Party,
    noise: &mut HandshakeState,
) -> Option<(SessionId, [u8; NOISE_LEN])> {
    let id = SessionId { contact: party.number, random: local.rng.random() };
    let mut message = [0; NOISE_LEN];
    noise.write_message(&id.to_bytes(), &mut message).ok()?;
    Some((id, message))
}

fn read(noise: &mut HandshakeState, message: &[u8]) -> Option<SessionId> {
    let mut id = [0; 8];
    noise.read_message(message, &mut id).ok()?;
    Some(SessionId::from_bytes(id))
}
