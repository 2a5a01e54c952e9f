use std::collections::BTreeSet;

use rand::RngExt;
use rand::seq::IndexedRandom;

use super::net::{Net, Packet, RTT, identity, ms, v4, wanted};
use super::{BEACON, INITIATION, KNOCK, RESPONSE, SEEDS, TRANSPORT, sent};
use crate::key::{PublicKey, RunId};
use crate::peer::wire::{Greeting, Kind, NOISE_LEN, Stamp, TagKey};
use crate::peer::{Contact, Paths};

const STRANGER: usize = 666;

/// Two connected hosts, and all that host 1 has sent: a datagram of every kind.
fn recorded(seed: u64, duration: u64) -> (Net, Vec<Packet>) {
    for seed in seed * 100..seed * 100 + 100 {
        let mut net = Net::cluster(seed, 2, &[1]);
        net.run(ms(duration));
        let packets: Vec<_> = net.wire.drain(..).filter(|packet| packet.from == v4(1, 1)).collect();
        if packets.iter().map(|packet| packet.bytes[1]).collect::<BTreeSet<_>>().len() == 6 {
            return (net, packets);
        }
    }
    panic!("no two handshakes crossed");
}

/// What someone who has read the cluster file can make.
fn forged(net: &mut Net, kind: Kind, key: PublicKey) -> Vec<u8> {
    let sent = Stamp { run: RunId(net.rng.random()), at: net.now, to: v4(1, 0) };
    let echo = Stamp { run: net.hosts[0].id.run, at: crate::time::Instant::ZERO, to: v4(1, STRANGER) };
    Greeting { kind, key, sent, echo }.encode(&TagKey::of_cluster("home"))
}

#[test]
fn replays_from_anywhere_deliver_nothing_redirect_nothing_and_start_no_handshake() {
    // Both while the recording's stamps are recent and when they no longer are.
    for (seed, age) in (0..6).zip([50, 1000, 15_000].into_iter().cycle()) {
        let (mut net, packets) = recorded(seed, age);
        net.hosts[1].chatters = false;
        net.run(RTT);
        net.hosts[0].received.clear();
        for packet in &packets {
            net.inject(0, packet.from, &packet.bytes);
            net.inject(0, v4(1, STRANGER), &packet.bytes);
        }
        net.run(ms(3000));
        assert!(net.hosts[0].received.is_empty());
        net.send(0, 1, b"secret", Paths::All);
        assert!(!net.wire.iter().any(|packet| packet.to == v4(1, STRANGER) && packet.bytes[1] == TRANSPORT));
        assert_eq!(sent(&net, INITIATION) + sent(&net, RESPONSE), 0);
        assert_eq!(net.hosts[0].connected.len(), 1);
    }
}

#[test]
fn a_recording_does_not_bring_a_dead_run_back_to_a_restarted_node() {
    let (mut net, packets) = recorded(0, 500);
    net.renumber(1, Vec::new());
    let again = net.start("home", 0, vec![v4(1, 0)], vec![wanted(1)]);
    for packet in &packets {
        net.inject(again, packet.from, &packet.bytes);
        net.run(RTT);
    }
    assert!(net.hosts[again].connected.is_empty() && net.hosts[again].received.is_empty());
    assert_eq!(sent(&net, INITIATION) + sent(&net, RESPONSE), 0);
}

#[test]
fn a_copy_that_overtakes_its_original_redirects_nothing() {
    let mut net = Net::settled(0, 2, &[1]);
    net.send(1, 0, b"raced", Paths::Best);
    let packet = net.wire.remove(0);
    net.inject(0, v4(1, STRANGER), &packet.bytes);
    assert!(net.carries(0, 1));
    net.run(ms(3000));
    assert_eq!(net.count(0, b"raced"), 1);
    let to_stranger = net.wire.iter().filter(|packet| packet.to == v4(1, STRANGER));
    assert_eq!(to_stranger.map(|packet| packet.bytes[1]).collect::<Vec<_>>(), [KNOCK]);
}

#[test]
fn a_stranger_gets_at_most_one_reply_no_larger_than_what_it_sent() {
    let (mut net, packets) = recorded(0, 3000);
    let mut replies = 0;
    for (number, packet) in packets.iter().enumerate() {
        let source = v4(9, number);
        net.inject(0, source, &packet.bytes);
        net.run(ms(1500));
        let sizes: Vec<_> = net.wire.iter().filter(|p| p.to == source).map(|p| p.bytes.len()).collect();
        assert!(sizes.len() <= 1 && sizes.iter().sum::<usize>() <= packet.bytes.len());
        replies += sizes.len();
    }
    assert!(replies > 0);
}

#[test]
fn a_flood_neither_disturbs_a_session_nor_delays_a_handshake() {
    for seed in SEEDS {
        let (mut net, packets) = recorded(seed, 3000);
        let mut flood: Vec<_> = packets.into_iter().map(|packet| packet.bytes).collect();
        for kind in [Kind::Beacon, Kind::Knock, Kind::Answer, Kind::Initiation([9; NOISE_LEN])] {
            flood.extend((0..2).map(|key| forged(&mut net, kind, wanted(key).key)));
        }
        let mut clone = None;
        for tick in 0..500 {
            flood.iter().for_each(|bytes| net.inject(0, v4(1, STRANGER), bytes));
            assert!(net.carries(0, 1));
            if tick == 490 {
                assert_eq!(sent(&net, INITIATION) + sent(&net, RESPONSE), 0);
                clone = Some(net.start("home", 1, vec![v4(1, 9)], vec![wanted(0)]));
            }
        }
        assert!(net.are_connected(&[0, clone.unwrap()]));
        assert!(net.wire.iter().filter(|packet| packet.to == v4(1, STRANGER)).count() <= 12);
    }
}

#[test]
fn a_flood_from_every_address_keeps_no_state_and_does_not_shut_out_a_knock() {
    let mut net = Net::new(0);
    net.start_without_beacons("home", 0, vec![v4(1, 0)], vec![wanted(1)]);
    net.run(ms(1));
    for source in 0..20_000 {
        let beacon = forged(&mut net, Kind::Beacon, wanted(1).key);
        net.inject(0, v4(9, source), &beacon);
    }
    assert!(sent(&net, KNOCK) <= 4096);
    assert_eq!(net.hosts[0].peers.poll_timeout(), None);

    net.start("home", 1, vec![v4(2, 1)], vec![Contact { declared: Some(v4(1, 0)), ..wanted(0) }]);
    net.expect(ms(20) + RTT * 4, |net| net.are_connected(&[0, 1]));
}

#[test]
fn a_node_that_is_not_listed_gets_no_reply() {
    let mut net = Net::settled(0, 2, &[1]);
    let contact = Contact { declared: Some(v4(1, 0)), ..wanted(0) };
    let stranger = net.start("home", STRANGER, vec![v4(1, STRANGER)], vec![contact]);
    net.run(ms(5000));
    assert!(net.hosts[stranger].connected.is_empty());
    assert!(!net.wire.iter().any(|packet| packet.to == v4(1, STRANGER)));
}

#[test]
fn nobody_can_speak_for_a_listed_key_of_all_zeros() {
    let mut net = Net::new(0);
    let zeros = PublicKey([0; 32]);
    net.start("home", 0, vec![v4(1, 0)], vec![Contact { key: zeros, ..wanted(1) }]);
    let shared = x25519_dalek::x25519(*identity(0).as_bytes(), zeros.0);
    let knock = Greeting { kind: Kind::Knock, key: zeros, sent: Stamp::NONE, echo: Stamp::NONE };
    net.inject(0, v4(1, STRANGER), &knock.encode(&TagKey::of_pair(&TagKey::of_cluster("home"), &shared)));
    assert_eq!((net.hosts[0].peers.rejected(), net.wire.len()), (1, 0));
}

#[test]
fn every_mutated_datagram_is_rejected_without_a_reply() {
    let (mut net, mut packets) = recorded(0, 3000);
    // One that was never delivered, so that the replay window is not what stops its mutants.
    net.loss = 1.0;
    net.send(1, 0, b"held back", Paths::Best);
    let held = net.wire.remove(0);
    packets.retain(|packet| packet.bytes[1] != TRANSPORT);
    packets.extend(std::iter::repeat_n(held.clone(), 5));
    assert!(packets.iter().any(|packet| packet.bytes[1] == BEACON));
    net.hosts[0].received.clear();

    for number in 0..50_000 {
        let original = &packets.choose(&mut net.rng).unwrap().bytes;
        let mut bytes = original.clone();
        let at = net.rng.random_range(0..bytes.len());
        match number % 6 {
            0 => bytes[at] ^= 1 << net.rng.random_range(0..8),
            1 => bytes.truncate(at),
            2 => bytes.resize(net.rng.random_range(0..2000), 0),
            3 => net.rng.fill(&mut bytes[at..]),
            4 => bytes[at..].iter_mut().take(8).for_each(|byte| *byte = 0xff),
            _ => bytes[at % 2] = net.rng.random_range(0..8),
        }
        if bytes != *original {
            let before = net.hosts[0].peers.rejected();
            net.inject(0, v4(9, number), &bytes);
            assert_eq!(net.hosts[0].peers.rejected(), before + 1, "mutant {number}");
        }
    }
    assert!(net.wire.is_empty() && net.hosts[0].received.is_empty());
    net.inject(0, held.from, &held.bytes);
    assert_eq!(net.count(0, b"held back"), 1);
}
