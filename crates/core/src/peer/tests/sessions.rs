use super::net::{Net, RTT, ms, v4, wanted};
use super::{INITIATION, KNOCK, RESPONSE, TRANSPORT, sent};
use crate::peer::{MAX_PAYLOAD, Paths};

#[test]
fn payloads_from_empty_to_the_largest_arrive_whole_and_unreadable_on_the_way() {
    let mut net = Net::settled(0, 2, &[1]);
    for payload in [Vec::new(), vec![7; MAX_PAYLOAD]] {
        net.send(0, 1, &payload, Paths::Best);
        net.run(RTT);
        assert!(net.hosts[1].received.contains(&(net.hosts[0].id, payload)));
    }
    assert!(!net.wire.iter().any(|packet| packet.bytes.windows(8).any(|window| window == [7; 8])));
}

#[test]
fn reordered_datagrams_arrive_once_unless_they_are_far_behind() {
    let mut net = Net::settled(0, 2, &[1]);
    net.loss = 1.0;
    (0..200).for_each(|number| net.send(0, 1, &[number], Paths::Best));
    let packets = net.wire.clone();
    for packet in packets.iter().rev().chain(&packets) {
        net.inject(1, packet.from, &packet.bytes);
    }
    for number in 0..200 {
        assert_eq!(net.count(1, &[number]), usize::from(number >= 200 - 128), "{number}");
    }
}

#[test]
fn rekeying_loses_no_datagram_and_is_not_reported() {
    for seed in 0..3 {
        let mut net = Net::settled(seed, 2, &[1]);
        net.delay = ms(40);
        net.hosts.iter_mut().for_each(|host| host.chatters = false);
        net.hosts.iter_mut().for_each(|host| host.received.clear());
        for _ in 0..40_000 {
            net.send(0, 1, b"steady", Paths::Best);
            net.send(1, 0, b"steady", Paths::Best);
            net.run(ms(15));
        }
        net.run(ms(40));
        assert_eq!((net.count(0, b"steady"), net.count(1, b"steady")), (40_000, 40_000));
        assert!(net.hosts.iter().all(|host| host.connected.len() == 1));

        let to_one = net.wire.iter().filter(|packet| packet.bytes[1] == TRANSPORT && packet.to == v4(1, 1));
        let sessions: std::collections::BTreeSet<_> = to_one.map(|packet| &packet.bytes[2..10]).collect();
        assert!((4..=6).contains(&sessions.len()), "{}", sessions.len());
    }
}

#[test]
fn a_partition_at_any_step_of_a_handshake_is_survived() {
    for is_rekey in [false, true] {
        for step in 0..24 {
            let mut net = Net::cluster(step, 2, &[1]);
            if is_rekey {
                net.run(ms(119_000));
                net.wire.clear();
                let has_begun = (0..280_000).any(|_| {
                    net.wire.clear();
                    net.run(RTT / 8);
                    sent(&net, KNOCK) > 0
                });
                assert!(has_begun);
            }
            net.run(RTT / 8 * step as u32);
            net.loss = 1.0;
            net.run(ms(if step % 2 == 0 { 4500 } else { 12_000 }));
            net.loss = 0.0;
            net.expect_traffic(0, 1, ms(1220));
        }
    }
}

#[test]
fn a_session_outlives_a_silent_layer_above() {
    let mut net = Net::settled(0, 2, &[1]);
    net.hosts.iter_mut().for_each(|host| host.chatters = false);
    net.run(ms(100_000));
    assert!(net.carries(0, 1));
    assert_eq!(sent(&net, INITIATION), 0);
}

#[test]
fn a_response_counts_for_nothing_until_the_initiator_uses_it() {
    let mut net = Net::cluster(0, 2, &[1]);
    while sent(&net, RESPONSE) == 0 {
        net.run(RTT / 20);
    }
    net.loss = 1.0;
    let responder = usize::from(net.wire.iter().any(|p| p.bytes[1] == RESPONSE && p.from == v4(1, 1)));
    net.run(ms(1000));
    let before = net.wire.len();
    net.send(responder, 1 - responder, b"early", Paths::All);
    assert_eq!(net.wire.len(), before);
    assert!(net.hosts[responder].connected.is_empty());
    assert_eq!(net.hosts[responder].peers.found_at(&wanted(1 - responder).key), None);
}

#[test]
fn a_key_that_leaves_the_list_is_locked_out_at_once_until_it_returns() {
    let mut net = Net::settled(0, 3, &[1]);
    net.send(1, 0, b"in flight", Paths::Best);
    net.act(0, |peers, now| peers.set_contacts(vec![wanted(2)], now));
    net.hosts[0].received.clear();
    net.wire.clear();
    assert!(net.carries(0, 2));
    net.run(ms(5000));
    assert!(net.hosts[0].received.iter().all(|(from, _)| *from == net.hosts[2].id));
    assert!(!net.wire.iter().any(|packet| packet.from == v4(1, 0) && packet.to == v4(1, 1)));
    assert_eq!(net.hosts[0].peers.found_at(&wanted(1).key), None);

    net.act(0, |peers, now| peers.set_contacts(vec![wanted(1), wanted(2)], now));
    net.run(RTT * 4);
    assert!(net.carries(0, 1));
}

#[test]
fn setting_the_same_contacts_again_sends_nothing() {
    let mut net = Net::settled(0, 3, &[1]);
    let due = net.hosts[0].peers.poll_timeout();
    net.act(0, |peers, now| peers.set_contacts((0..3).map(wanted).collect(), now));
    assert_eq!((net.wire.len(), net.hosts[0].peers.poll_timeout()), (0, due));
}
