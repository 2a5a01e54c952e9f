//! Sends commands to the fence, over loopback to the sending socket itself.
//!
//! A datagram that comes back has passed every table, so its effect is in force. The rules drop one that
//! they couldn't carry out.

use std::io;
use std::net::{IpAddr, Ipv4Addr, UdpSocket};
use std::time::{Duration, Instant};

use bowline_core::lease::{Ballot, Timing};

use super::command::{Command, Secret, Version};

/// Loopback normally delivers within the send. An overloaded kernel may put it off.
const ECHO_WAIT: Duration = Duration::from_millis(100);
/// Longer than any ticket, and than loopback could put off a datagram on a running kernel.
const DOUBT: Duration = Duration::from_secs(2);

pub struct Gate {
    socket: UdpSocket,
    secret: Secret,
    serial: u32,
    /// Until then, a command that never came back could still undo a `shut` or a `fence`.
    in_doubt_until: Instant,
}

impl Gate {
    pub fn connect(secret: Secret) -> io::Result<Self> {
        let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
        socket.connect(socket.local_addr()?)?;
        socket.set_read_timeout(Some(ECHO_WAIT))?;
        Ok(Self { socket, secret, serial: 0, in_doubt_until: Instant::now() })
    }

    /// Fails if a firewall keeps commands from coming back.
    pub fn check(&mut self) -> io::Result<()> {
        self.send(Command::Check, Ballot(0), &[])
    }

    pub fn start_ticket(&mut self, ballot: Ballot, timing: Timing) -> io::Result<()> {
        self.send(Command::Ticket(timing), ballot, &[])
    }

    /// Opens the gate for `timing.gate`. With a dead ticket it succeeds and does nothing.
    pub fn open(&mut self, ballot: Ballot, timing: Timing, addresses: &[IpAddr]) -> io::Result<()> {
        self.loosen(|version| Command::Open(timing, version), ballot, addresses)
    }

    /// Succeeds only if the gate is shut and stays so.
    pub fn shut(&mut self, addresses: &[IpAddr]) -> io::Result<()> {
        self.tighten(Command::Shut, addresses)
    }

    /// Silences these addresses whenever their gate is shut. Call before the node has them.
    pub fn fence(&mut self, addresses: &[IpAddr]) -> io::Result<()> {
        self.tighten(Command::Fence, addresses)
    }

    /// Call once the node no longer has these addresses.
    pub fn unfence(&mut self, addresses: &[IpAddr]) -> io::Result<()> {
        self.loosen(Command::Unfence, Ballot(0), addresses)
    }

    fn loosen(
        &mut self,
        command: impl Fn(Version) -> Command,
        ballot: Ballot,
        addresses: &[IpAddr],
    ) -> io::Result<()> {
        self.send_all(command, ballot, addresses)
            .inspect_err(|_| self.in_doubt_until = Instant::now() + DOUBT)
    }

    fn tighten(&mut self, command: impl Fn(Version) -> Command, addresses: &[IpAddr]) -> io::Result<()> {
        let in_doubt = Instant::now() < self.in_doubt_until;
        self.send_all(command, Ballot(0), addresses)?;
        if in_doubt { Err(io::ErrorKind::TimedOut.into()) } else { Ok(()) }
    }

    fn send_all(
        &mut self,
        command: impl Fn(Version) -> Command,
        ballot: Ballot,
        addresses: &[IpAddr],
    ) -> io::Result<()> {
        for run in addresses.chunk_by(|a, b| a.is_ipv4() == b.is_ipv4()) {
            let version = Version::of(&run[0]);
            for chunk in run.chunks(version.slots().count()) {
                self.send(command(version), ballot, chunk)?;
            }
        }
        Ok(())
    }

    fn send(&mut self, command: Command, ballot: Ballot, addresses: &[IpAddr]) -> io::Result<()> {
        self.serial = self.serial.wrapping_add(1);
        // A ticket is long dead when its 32-bit number comes round again.
        let payload = command.payload(self.secret, ballot.0 as u32, self.serial, addresses);
        self.socket.send(&payload)?;
        let mut echo = [0; 256];
        loop {
            match self.socket.recv(&mut echo) {
                Ok(length) if echo[..length] == payload => return Ok(()),
                Err(error) if error.kind() != io::ErrorKind::Interrupted => return Err(error),
                _ => {}
            }
        }
    }
}
