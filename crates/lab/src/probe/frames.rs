//! The frames that probes send and read.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use etherparse::{
    ArpEthIpv4Packet, ArpOperation, Icmpv4Type, Icmpv6Type, NetSlice, PacketBuilder, SlicedPacket,
    TransportSlice,
};

use crate::plan::SWITCH_MAC;

/// A question's tag is in its sender's address, which the answer repeats. Each such address costs a holder an
/// entry in a neighbour table whose size is limited for the whole machine, so there are few.
pub const TAGS: u64 = 8;
/// Askers that work at the same time have a lane of tags each, so that none counts another's answers.
pub const LANES: u64 = 16;

/// A host's statement that it has an address: ARP from it, or a neighbour advertisement for it.
pub struct Claim {
    pub address: IpAddr,
    to: IpAddr,
}

impl Claim {
    pub fn read(frame: &[u8]) -> Option<Self> {
        let packet = SlicedPacket::from_ethernet(frame).ok()?;
        match (packet.net?, packet.transport) {
            (NetSlice::Arp(arp), _) => {
                let arp = arp.to_packet().try_eth_ipv4().ok()?;
                Some(Self { address: arp.sender_ipv4.into(), to: arp.target_ipv4.into() })
            }
            (NetSlice::Ipv6(ip), Some(TransportSlice::Icmpv6(icmp))) => {
                let Icmpv6Type::NeighborAdvertisement(_) = icmp.icmp_type() else { return None };
                let address = IpAddr::from(*icmp.payload().first_chunk::<16>()?);
                Some(Self { address, to: ip.header().destination_addr().into() })
            }
            _ => None,
        }
    }

    /// Whether it is gratuitous ARP, or an advertisement to all nodes.
    pub fn is_announcement(&self) -> bool {
        self.to == self.address || self.to.is_multicast()
    }

    /// The tag of the [`question`] in `lane` that this answers.
    pub fn tag(&self, lane: u64) -> Option<u64> {
        (0..TAGS).find(|&tag| self.to == asker4(lane, tag) || self.to == asker6(lane, tag))
    }
}

/// An ordinary ARP request or neighbour solicitation for `vip`.
pub fn question(vip: IpAddr, lane: u64, tag: u64) -> Vec<u8> {
    let mut frame = Vec::new();
    let written = match vip {
        IpAddr::V4(vip) => {
            let request = ArpEthIpv4Packet {
                operation: ArpOperation::REQUEST,
                sender_mac: SWITCH_MAC,
                sender_ipv4: asker4(lane, tag).octets(),
                target_mac: [0; 6],
                target_ipv4: vip.octets(),
            };
            PacketBuilder::ethernet2(SWITCH_MAC, [0xff; 6]).arp(request.into()).write(&mut frame)
        }
        IpAddr::V6(vip) => {
            const SOURCE_MAC_OPTION: [u8; 2] = [1, 1];
            let [.., a, b, c] = vip.octets();
            let solicited_node = [0xff, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0xff, a, b, c];
            PacketBuilder::ethernet2(SWITCH_MAC, [0x33, 0x33, 0xff, a, b, c])
                .ipv6(asker6(lane, tag).octets(), solicited_node, 255)
                .icmpv6(Icmpv6Type::NeighborSolicitation)
                .write(&mut frame, &[&vip.octets()[..], &SOURCE_MAC_OPTION, &SWITCH_MAC].concat())
        }
    };
    written.expect("a question is far shorter than any limit");
    frame
}

/// The sender and the id of an echo reply.
pub fn echo_reply(frame: &[u8]) -> Option<(IpAddr, u16)> {
    let packet = SlicedPacket::from_ethernet(frame).ok()?;
    match (packet.net?, packet.transport?) {
        (NetSlice::Ipv4(ip), TransportSlice::Icmpv4(icmp)) => match icmp.icmp_type() {
            Icmpv4Type::EchoReply(echo) => Some((ip.header().source_addr().into(), echo.id)),
            _ => None,
        },
        (NetSlice::Ipv6(ip), TransportSlice::Icmpv6(icmp)) => match icmp.icmp_type() {
            Icmpv6Type::EchoReply(echo) => Some((ip.header().source_addr().into(), echo.id)),
            _ => None,
        },
        _ => None,
    }
}

fn asker4(lane: u64, tag: u64) -> Ipv4Addr {
    Ipv4Addr::new(10, 77, 255, (1 + lane * TAGS + tag) as u8)
}

fn asker6(lane: u64, tag: u64) -> Ipv6Addr {
    Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0xffff, (1 + lane * TAGS + tag) as u16)
}
