//! What a client of a VIP experiences: it pings every millisecond through its kernel's neighbour cache.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use bowline_linux::sandbox::{Namespace, Tap};
use etherparse::{IcmpEchoHeader, Icmpv4Header, Icmpv4Type, Icmpv6Header, Icmpv6Type};
use socket2::{Domain, Protocol, Socket, Type};

use super::{Ticker, frames};
use crate::switches::Switches;
use crate::{Host, wait_until};

const INTERVAL: Duration = Duration::from_millis(1);
/// A shorter silence from one and the same host is jitter.
const NOTABLE: Duration = Duration::from_millis(5);

pub struct ClientProbe(Ticker<Client>);

#[derive(Clone, Debug, Default)]
pub struct ClientReport {
    pub sent: u64,
    pub answered: u64,
    /// Every change of host, and every silence over 5 ms, including one that has not ended.
    pub gaps: Vec<Gap>,
    /// The longest time in which the probe itself failed to send.
    pub worst_stall: Duration,
}

/// The time between two answers.
#[derive(Clone, Debug)]
pub struct Gap {
    pub began: Instant,
    pub length: Duration,
    /// Who answered before; `None` at the start.
    pub from: Option<String>,
    /// Who answered after; `None` if nobody has yet.
    pub to: Option<String>,
    /// The probe's own longest stall in it, by which `length` may be too long.
    pub stall: Duration,
}

struct Client {
    vip: IpAddr,
    id: u16,
    socket: Socket,
    tap: Tap,
    switches: Arc<Switches>,
    report: ClientReport,
    last_sent: Instant,
    /// The silence since the last answer.
    open: Gap,
}

impl ClientProbe {
    pub(crate) fn start(namespace: &Namespace, switches: Arc<Switches>, vip: IpAddr) -> Result<Self> {
        let (domain, protocol) =
            if vip.is_ipv4() { (Domain::IPV4, Protocol::ICMPV4) } else { (Domain::IPV6, Protocol::ICMPV6) };
        let socket = namespace.run(|| Socket::new(domain, Type::RAW.nonblocking(), Some(protocol)))?;
        let tap = Tap::control(namespace)?;
        let now = Instant::now();
        let (report, open) = (ClientReport::default(), Gap::after(None, now));
        let client = Client { vip, id: rand::random(), socket, tap, switches, report, last_sent: now, open };
        Ticker::start(INTERVAL, client, Client::step).map(Self)
    }

    /// Waits for a new answer from `host`.
    pub fn wait_for_answer_from(&self, host: &Host) -> Result<()> {
        let (since, vip) = (Instant::now(), self.0.state().vip);
        wait_until(&format!("{host} to serve the client at {vip}"), || {
            let open = &self.0.state().open;
            Ok(open.began > since && open.from.as_deref() == Some(host.name()))
        })
    }

    /// Waits for a new answer from anyone, and returns the name of its host.
    pub fn wait_for_answer(&self) -> Result<String> {
        let (since, vip) = (Instant::now(), self.0.state().vip);
        crate::wait_for(&format!("the client to be served at {vip}"), || {
            let open = &self.0.state().open;
            Ok(open.from.clone().filter(|_| open.began > since))
        })
    }

    /// What has been seen so far.
    pub fn report(&self) -> ClientReport {
        let client = self.0.state();
        let mut report = client.report.clone();
        let length = client.last_sent.saturating_duration_since(client.open.began);
        report.gaps.extend((length > NOTABLE).then(|| Gap { length, ..client.open.clone() }));
        report
    }

    pub fn finish(mut self) -> Result<ClientReport> {
        self.0.stop()?;
        Ok(self.report())
    }
}

impl ClientReport {
    pub fn longest_gap(&self) -> Duration {
        self.gaps.iter().map(|gap| gap.length).max().unwrap_or_default()
    }

    /// The gaps after which another host answered.
    pub fn moves(&self) -> impl Iterator<Item = &Gap> {
        self.gaps.iter().filter(|gap| gap.from.is_some() && gap.to.is_some() && gap.from != gap.to)
    }
}

impl Gap {
    fn after(from: Option<String>, began: Instant) -> Self {
        Self { began, length: Duration::ZERO, from, to: None, stall: Duration::ZERO }
    }
}

impl Client {
    fn step(&mut self) -> Result<()> {
        let now = Instant::now();
        let stall = (now - self.last_sent).saturating_sub(INTERVAL);
        self.last_sent = now;
        self.open.stall = self.open.stall.max(stall);
        self.report.worst_stall = self.report.worst_stall.max(stall);
        self.report.sent += 1;
        // A request that the kernel can't deliver or queue is part of the outage.
        self.socket.send_to(&self.request(), &SocketAddr::new(self.vip, 0).into()).ok();

        for captured in self.tap.drain()? {
            if frames::echo_reply(&captured.frame) == Some((self.vip, self.id)) {
                let port = self.switches.find(|port| port.nic_mac() == captured.frame[6..12]);
                self.handle_answer(port.map_or_else(|| "unknown".into(), |port| port.host), captured.at);
            }
        }
        Ok(())
    }

    fn request(&self) -> Vec<u8> {
        let echo = IcmpEchoHeader { id: self.id, seq: self.report.sent as u16 };
        match self.vip {
            IpAddr::V4(_) => {
                Icmpv4Header::with_checksum(Icmpv4Type::EchoRequest(echo), &[]).to_bytes().to_vec()
            }
            // The kernel fills in this checksum.
            IpAddr::V6(_) => Icmpv6Header::new(Icmpv6Type::EchoRequest(echo)).to_bytes().to_vec(),
        }
    }

    fn handle_answer(&mut self, host: String, at: Instant) {
        self.report.answered += 1;
        let gap = std::mem::replace(&mut self.open, Gap::after(Some(host.clone()), at));
        let length = at.saturating_duration_since(gap.began);
        if length > NOTABLE || gap.from.as_ref().is_some_and(|before| *before != host) {
            self.report.gaps.push(Gap { length, to: Some(host), ..gap });
        }
    }
}
