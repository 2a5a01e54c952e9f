use std::collections::BTreeSet;
use std::net::SocketAddr;

use super::net::{Net, RTT, ms, v4, v6, wanted};
use super::{KNOCK, SEEDS, sent};
use crate::peer::paths::MAX_PATHS;
use crate::peer::{Contact, Paths};

/// Where host 0 sends a payload for host 1.
fn targets(net: &mut Net, paths: Paths) -> Vec<SocketAddr> {
    let before = net.wire.len();
    net.send(0, 1, b"where", paths);
    net.wire[before..].iter().map(|packet| packet.to).collect()
}

fn link_in_use(net: &mut Net) -> u8 {
    if targets(net, Paths::Best) == [v4(1, 1)] { 1 } else { 2 }
}

fn cut(net: &mut Net, link: u8) {
    net.blocked.extend([(v4(link, 0), v4(link, 1)), (v4(link, 1), v4(link, 0))]);
}

#[test]
fn all_takes_every_path_and_arrives_once() {
    let mut net = Net::new(0);
    for host in 0..2 {
        net.start("home", host, vec![v4(1, host), v6(1, host), v4(2, host)], vec![wanted(1 - host)]);
    }
    net.run(ms(3000));
    assert_eq!(BTreeSet::from_iter(targets(&mut net, Paths::All)), [v4(1, 1), v6(1, 1), v4(2, 1)].into());
    net.run(RTT);
    assert_eq!(net.count(1, b"where"), 1);
}

#[test]
fn both_ends_settle_on_one_path_even_if_they_send_at_the_same_moments() {
    for seed in SEEDS {
        let mut net = Net::settled(seed, 2, &[1, 2]);
        net.hosts.iter_mut().for_each(|host| host.chatters = false);
        // Each end checks its paths, and takes whichever answers first.
        (0..2).for_each(|host| net.renumber(host, vec![v4(1, host), v4(2, host)]));
        for round in 0..100 {
            if round == 50 {
                net.wire.clear();
            }
            net.run(ms(200));
            assert!(net.carries(0, 1));
        }
        assert_eq!(sent(&net, KNOCK), 0, "seed {seed}");
        assert_eq!(targets(&mut net, Paths::Best).len(), 1);
    }
}

#[test]
fn the_reply_to_a_retry_on_all_paths_gets_through_at_once() {
    for seed in SEEDS {
        let mut net = Net::settled(seed, 2, &[1, 2]);
        let link = link_in_use(&mut net);
        cut(&mut net, link);
        net.send(0, 1, b"request", Paths::All);
        net.expect(RTT, |net| net.count(1, b"request") == 1);
        net.send(1, 0, b"reply", Paths::Best);
        net.expect(RTT, |net| net.count(0, b"reply") == 1);
        net.run(RTT);
        assert_eq!(targets(&mut net, Paths::Best), [v4(3 - link, 1)]);
    }
}

#[test]
fn best_leaves_a_path_that_dies_in_either_direction_or_both() {
    for seed in SEEDS {
        let mut net = Net::settled(seed, 2, &[1, 2]);
        let link = link_in_use(&mut net);
        cut(&mut net, link);
        match seed % 3 {
            0 => net.blocked.pop_first(),
            1 => net.blocked.pop_last(),
            _ => None,
        };
        net.run(ms(920));
        for _ in 0..20 {
            assert!(net.carries(0, 1), "seed {seed}");
            net.run(ms(100));
        }
    }
}

#[test]
fn a_dead_declared_address_is_left_and_learned_again_when_it_returns() {
    let mut net = Net::new(0);
    net.start_without_beacons("home", 1, vec![v4(1, 0), v4(2, 0)], vec![wanted(0)]);
    let contact = Contact { declared: Some(v4(1, 1)), ..wanted(0) };
    net.act(0, |peers, now| peers.set_contacts(vec![contact], now));
    net.start("home", 0, vec![v4(1, 1), v4(2, 1)], vec![wanted(1)]);
    net.run(ms(3000));
    net.act(1, |peers, now| peers.set_beacon_targets(Vec::new(), now));
    cut(&mut net, 1);
    net.act(0, |peers, now| peers.set_beacon_targets(Vec::new(), now));
    net.run(ms(2000));
    assert_eq!(targets(&mut net, Paths::All), [v4(2, 1)]);

    net.blocked.clear();
    net.run(ms(5100));
    assert_eq!(targets(&mut net, Paths::All), [v4(2, 1), v4(1, 1)]);
}

#[test]
fn a_node_that_loses_carrier_is_on_its_other_link_within_two_round_trips() {
    for seed in SEEDS {
        let mut net = Net::settled(seed, 2, &[1, 2]);
        let link = link_in_use(&mut net);
        cut(&mut net, link);
        net.renumber(0, vec![v4(3 - link, 0)]);
        net.blocked.insert((v4(3 - link, 0), v4(link, 1)));
        net.run(RTT);
        net.send(0, 1, b"release", Paths::Best);
        net.expect(RTT, |net| net.count(1, b"release") == 1);
        assert!(net.carries(0, 1));
    }
}

#[test]
fn a_changed_address_is_followed_without_any_beacon() {
    let mut net = Net::settled(0, 2, &[1]);
    net.renumber_quietly(1, vec![v4(7, 77)]);
    net.run(ms(200) + RTT * 2);
    assert_eq!(targets(&mut net, Paths::Best), [v4(7, 77)]);
    assert_eq!(net.hosts[0].peers.found_at(&wanted(1).key), Some(v4(7, 77)));
}

#[test]
fn nodes_that_all_swap_addresses_keep_their_sessions() {
    for seed in SEEDS {
        let mut net = Net::settled(seed, 3, &[1]);
        for round in 1..=10 {
            (0..3).for_each(|host| net.renumber(host, vec![v4(1, (host + round) % 3 + round / 4 * 3)]));
            net.run(ms(50));
            assert!(
                net.carries(0, 1) && net.carries(1, 2) && net.carries(0, 2),
                "seed {seed}, round {round}"
            );
            net.run(ms(1000));
            assert_eq!(targets(&mut net, Paths::All).len(), 1);
        }
        assert_eq!(sent(&net, super::INITIATION), 0);
    }
}

#[test]
fn the_paths_to_a_peer_are_bounded() {
    let mut net = Net::settled(0, 2, &[1, 2, 3, 4, 5, 6, 7, 8, 9]);
    net.run(ms(10_000));
    assert_eq!(targets(&mut net, Paths::All).len(), MAX_PATHS);
    assert!(net.carries(0, 1));
}

#[test]
fn a_routable_address_is_shown_though_a_link_local_one_is_in_use() {
    let mut net = Net::new(0);
    for host in 0..2 {
        net.start("home", host, vec![v6(1, host), v4(1, host)], vec![wanted(1 - host)]);
    }
    cut(&mut net, 1);
    net.run(ms(1000));
    net.blocked.clear();
    net.run(ms(6000));
    assert_eq!(targets(&mut net, Paths::Best), [v6(1, 1)]);
    assert_eq!(net.hosts[0].peers.found_at(&wanted(1).key), Some(v4(1, 1)));
}

#[test]
fn an_ipv4_source_from_a_dual_stack_socket_is_the_same_path() {
    let mut net = Net::settled(0, 2, &[1]);
    net.loss = 1.0;
    net.send(1, 0, b"mapped", Paths::Best);
    let packet = net.wire.remove(0);
    net.inject(0, "[::ffff:10.1.0.1]:6744".parse().unwrap(), &packet.bytes);
    assert_eq!((net.count(0, b"mapped"), net.wire.len()), (1, 0));
}
