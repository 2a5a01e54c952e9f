//! The datagram that works the gate, as the agent writes it and as the rules read it.

use std::net::IpAddr;

use bowline_core::lease::Timing;

/// Offsets count from the IPv4 header; the payload begins after it and the UDP header.
pub const SECRET_AT: u32 = 28;
pub const CODE_AT: u32 = SECRET_AT + 16;
pub const TICKET_AT: u32 = CODE_AT + 4;
/// Between the ticket and the addresses lies a serial number, which no rule reads.
const ADDRESSES_AT: u32 = TICKET_AT + 8;

/// Random for each run. Only who may read the ruleset can learn it, and they may change the ruleset anyway.
/// A packet mark would do as well, but CNIs have claimed most of its bits.
#[derive(Clone, Copy)]
pub struct Secret(pub [u8; 16]);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Command {
    Check,
    Ticket(Timing),
    Open(Timing, Version),
    Shut(Version),
    Fence(Version),
    Unfence(Version),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    V4,
    V6,
}

impl Command {
    /// A lease of at most ten minutes fits in the upper 24 bits.
    pub fn code(self) -> [u8; 4] {
        let (kind, timing) = match self {
            Self::Check => (0, None),
            Self::Ticket(timing) => (1, Some(timing)),
            Self::Open(timing, version) => (2 + version as u32, Some(timing)),
            Self::Shut(version) => (4 + version as u32, None),
            Self::Fence(version) => (6 + version as u32, None),
            Self::Unfence(version) => (8 + version as u32, None),
        };
        (timing.map_or(0, |timing| timing.lease.as_millis() as u32) << 8 | kind).to_be_bytes()
    }

    pub fn payload(self, secret: Secret, ticket: u32, serial: u32, addresses: &[IpAddr]) -> Vec<u8> {
        let mut payload =
            [&secret.0[..], &self.code(), &ticket.to_be_bytes(), &serial.to_be_bytes()].concat();
        for address in addresses {
            match address {
                IpAddr::V4(address) => payload.extend(address.octets()),
                IpAddr::V6(address) => payload.extend(address.octets()),
            }
        }
        payload
    }
}

impl Version {
    pub const BOTH: [Self; 2] = [Self::V4, Self::V6];

    pub fn of(address: &IpAddr) -> Self {
        if address.is_ipv4() { Self::V4 } else { Self::V6 }
    }

    pub fn length(self) -> u32 {
        if self == Self::V4 { 4 } else { 16 }
    }

    /// Where a datagram's addresses lie: as many as a rule can reach.
    pub fn slots(self) -> impl Iterator<Item = u32> + Clone {
        (ADDRESSES_AT..=255).step_by(self.length() as usize)
    }
}
