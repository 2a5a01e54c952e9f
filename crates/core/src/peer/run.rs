//! One run of another agent: its sessions, and when to replace them.

use std::net::SocketAddr;
use std::ops::Range;
use std::time::Duration;

use rand::RngExt;

use super::handshake::{Awaited, Handshake, Party};
use super::local::Local;
use super::paths::PathSet;
use super::session::{Content, Session};
use super::wire::{Greeting, NOISE_LEN, SessionId, Stamp, Transport};
use super::{Paths, Rejected};
use crate::time::Instant;

/// A little over the longest pause of the layer above. After this much silence the paths are checked.
pub const QUIET: Duration = Duration::from_millis(700);
/// A run that answers knocks, but no ping for this long, has lost our session.
const LOST: Duration = Duration::from_millis(1500);
const FORGOTTEN: Duration = Duration::from_secs(30);
const REKEY_AFTER: Range<Duration> = Duration::from_secs(120)..Duration::from_secs(180);
/// The one in use, the one before it for datagrams still on their way, and the next.
const MAX_SESSIONS: usize = 3;

pub struct Run {
    pub party: Party,
    pub paths: PathSet,
    /// The latest datagram in a session, or else when the run became known.
    pub heard: Instant,
    /// We send on the last one that is confirmed, and receive on all.
    sessions: Vec<Session>,
    handshake: Option<Handshake>,
    /// By the peer's clock.
    newest_initiation: Instant,
    /// When a handshake last gave us keys.
    keyed: Instant,
    rekey_at: Instant,
    no_check_before: Instant,
}

impl Run {
    /// `echo` is our stamp, as the run returned it.
    pub fn new(party: Party, echo: &Stamp, now: Instant) -> Self {
        Self {
            party,
            paths: PathSet::new(echo.to),
            heard: now,
            sessions: Vec::new(),
            handshake: None,
            newest_initiation: Instant::ZERO,
            keyed: Instant::ZERO,
            rekey_at: now + FORGOTTEN,
            no_check_before: now,
        }
    }

    pub fn is_connected(&self) -> bool {
        self.sessions.iter().any(|session| session.is_confirmed)
    }

    pub fn is_forgotten(&self, now: Instant) -> bool {
        now >= self.heard + FORGOTTEN
    }

    pub fn has_session(&self, id: SessionId) -> bool {
        self.sessions.iter().any(|session| session.id == id)
    }

    pub fn send(&mut self, local: &mut Local, payload: &[u8], paths: Paths) {
        self.seal(local, None, Content::Payload, payload, paths);
    }

    pub fn handle_answer(&mut self, answer: &Greeting, now: Instant) -> Result<(), Rejected> {
        self.paths.prove(answer.echo.to, answer.echo.at, now)?;
        if self.handshake.is_none() && self.needs_handshake(now) {
            self.handshake = Some(Handshake::ToInitiate(answer.sent));
        }
        Ok(())
    }

    pub fn handle_initiation(
        &mut self,
        local: &Local,
        initiation: &Greeting,
        message: [u8; NOISE_LEN],
        now: Instant,
    ) -> Result<(), Rejected> {
        let Greeting { sent, echo, .. } = *initiation;
        if sent.at <= self.newest_initiation || echo.at < self.keyed {
            return Err(Rejected);
        }
        self.newest_initiation = sent.at;
        // The path may have newer proof already.
        self.paths.prove(echo.to, echo.at, now).ok();
        let is_crossing = self.handshake.as_ref().and_then(Handshake::awaits_response).is_some();
        if !is_crossing || local.id < self.party.id {
            self.handshake = Some(Handshake::ToRespond(sent, message));
        }
        Ok(())
    }

    pub fn handle_response(
        &mut self,
        local: &mut Local,
        echo: Stamp,
        message: &[u8],
        now: Instant,
    ) -> Result<(), Rejected> {
        let handshake = self.handshake.take_if(|handshake| handshake.awaits_response() == Some(echo));
        let (next, session) =
            handshake.and_then(|handshake| handshake.finish(message, now)).ok_or(Rejected)?;
        self.add_session(session, now);
        self.handshake = Some(next);
        self.repeat_handshake(local, now);
        Ok(())
    }

    pub fn handle_transport(
        &mut self,
        local: &mut Local,
        from: SocketAddr,
        transport: &Transport,
        now: Instant,
    ) -> Result<Option<Vec<u8>>, Rejected> {
        let id = transport.session;
        let was_connected = self.is_connected() && now - self.heard < LOST;
        let session = self.sessions.iter_mut().find(|session| session.id == id).ok_or(Rejected)?;
        let opened = session.open(transport)?;
        if !session.is_confirmed {
            session.is_confirmed = true;
            self.rekey_at = now + local.rng.random_range(REKEY_AFTER);
            self.handshake
                .take_if(|step| matches!(step, Handshake::Waiting(waiting) if waiting.session == id));
        }
        if !was_connected {
            local.connected.push_back(self.party.id);
        }
        self.heard = now;
        if opened.is_newest && self.paths.heard_from(from, &mut local.rng, now) {
            local.knock(&self.party.tag_key, from, now);
        }
        if opened.content == Some(Content::Ping) {
            self.seal(local, Some(id), Content::Pong, &[], Paths::All);
        }
        Ok((opened.content == Some(Content::Payload)).then_some(opened.payload))
    }

    pub fn has_handshake_work(&self) -> bool {
        matches!(self.handshake, Some(Handshake::ToInitiate(..) | Handshake::ToRespond(..)))
    }

    /// Does the Diffie-Hellman work that the handshake waits for.
    pub fn advance_handshake(&mut self, local: &mut Local, now: Instant) {
        self.handshake = match self.handshake.take() {
            Some(Handshake::ToInitiate(_)) if !self.needs_handshake(now) => None,
            Some(Handshake::ToInitiate(answer)) => Handshake::initiate(local, &self.party, answer, now),
            Some(Handshake::ToRespond(initiation, message)) => {
                Handshake::respond(local, &self.party, initiation, &message, now).map(|(next, session)| {
                    self.add_session(session, now);
                    next
                })
            }
            other => other,
        };
        self.repeat_handshake(local, now);
    }

    pub fn handle_timeout(&mut self, local: &mut Local, now: Instant) {
        self.handshake.take_if(|step| matches!(step, Handshake::Waiting(waiting) if now >= waiting.expires));
        self.repeat_handshake(local, now);

        if self.paths.check_due().is_none() && now >= self.next_check() {
            self.paths.start_check(now);
        }
        if self.paths.check_due().is_none_or(|due| now < due) {
            return;
        }
        self.no_check_before = now + QUIET;
        // The ping goes first: its pong then shows that the session is alive before an answer asks for a new one.
        if now - self.heard >= QUIET {
            self.seal(local, None, Content::Ping, &[], Paths::All);
        }
        for address in self.paths.advance_check(&mut local.rng, now) {
            local.knock(&self.party.tag_key, address, now);
        }
    }

    pub fn poll_timeout(&self) -> Instant {
        let next = self.paths.check_due().unwrap_or(self.next_check()).min(self.heard + FORGOTTEN);
        match &self.handshake {
            Some(Handshake::Waiting(waiting)) => next.min(waiting.retry.due).min(waiting.expires),
            _ => next,
        }
    }

    /// Rekeying starts with a check too, since an initiation must echo a recent answer.
    fn next_check(&self) -> Instant {
        (self.heard + QUIET).min(self.rekey_at).max(self.no_check_before)
    }

    fn needs_handshake(&self, now: Instant) -> bool {
        !self.is_connected() || now >= self.rekey_at || now - self.heard >= LOST
    }

    fn add_session(&mut self, session: Session, now: Instant) {
        if self.sessions.len() == MAX_SESSIONS {
            let in_use = self.sessions.iter().rposition(|session| session.is_confirmed);
            self.sessions.remove(usize::from(in_use == Some(0)));
        }
        self.sessions.push(session);
        self.keyed = now;
    }

    fn repeat_handshake(&mut self, local: &mut Local, now: Instant) {
        let Some(Handshake::Waiting(waiting)) = &mut self.handshake else { return };
        if !waiting.retry.fire(&mut local.rng, now) {
            return;
        }
        let session = waiting.session;
        match &waiting.awaited {
            Awaited::Response { initiation: datagram, .. } | Awaited::Ping { response: datagram } => {
                local.outbox.extend(self.paths.select(Paths::All).map(|to| (to, datagram.clone())));
            }
            Awaited::Pong => self.seal(local, Some(session), Content::Ping, &[], Paths::All),
        }
    }

    /// Sends on the session `id`, or else on the one in use.
    fn seal(
        &mut self,
        local: &mut Local,
        id: Option<SessionId>,
        content: Content,
        payload: &[u8],
        paths: Paths,
    ) {
        let session =
            self.sessions.iter_mut().rfind(|session| id.map_or(session.is_confirmed, |id| session.id == id));
        if let Some(datagram) = session.and_then(|session| session.seal(content, payload)) {
            local.outbox.extend(self.paths.select(paths).map(|to| (to, datagram.clone())));
        }
    }
}
