//! Announcements, and machines outside the cluster that answer for a VIP.

use std::time::Duration;

use super::file::file;
use super::world::{OUTSIDER, World};
use super::{ms, secs, vip};
use crate::lease::{Action, Event};

fn announcements(world: &World, since: Duration) -> Vec<(Duration, usize)> {
    let announced = world.log.iter().filter(|e| e.0 >= since && matches!(e.2, Action::Announce(_)));
    announced.map(|entry| (entry.0 - since, entry.1)).collect()
}

fn outsiders_reported(world: &World) -> Vec<&Event> {
    let events = world.log.iter().filter_map(|entry| match &entry.2 {
        Action::Report(event @ Event::Outsider(..)) => Some(event),
        _ => None,
    });
    events.collect()
}

#[test]
fn a_new_holder_announces_at_once_and_then_ever_less_often() {
    let mut world = World::settled(0, &file(0..3, 0..3));
    let (old, since) = (world.holder(vip(0)).unwrap(), world.now);
    world.set_willing(old, false);
    world.run(secs(10));
    let sent = announcements(&world, since);
    assert!(sent.iter().all(|(_, host)| Some(*host) == world.holder(vip(0))));
    assert!(sent[0].0 < ms(2) && sent[2].0 < ms(150) && sent.len() < 8, "{sent:?}");
}

#[test]
fn the_holder_announces_again_when_a_partition_heals() {
    // A worker that holds never talks to the other worker, and learns of its return from the voters.
    for (holder, away) in [(0, 1), (0, 4), (3, 1), (3, 4)] {
        let mut world = World::settled(0, &file(0..5, 0..3).held_by([holder]));
        world.isolate(away);
        world.run(secs(45));
        let since = world.now;
        assert_eq!(announcements(&world, since - secs(5)), []);
        world.cuts.clear();
        world.run(ms(1500));
        assert!(announcements(&world, since).len() >= 2, "{holder} holds, {away} is back");
    }
}

#[test]
fn a_first_claim_waits_for_an_outsider_to_go_and_names_it() {
    let mut world = World::new(0, 4, &file(0..4, 0..3).held_by(0..3));
    world.outsiders.insert(vip(0));
    (0..4).for_each(|host| world.start(host));
    world.run(secs(20));
    assert!(!world.log.iter().any(|entry| matches!(entry.2, Action::Hold(_))));
    assert!((0..4).all(|host| world.view(host).vips[&vip(0)].outsider == Some(OUTSIDER)));
    assert_eq!(outsiders_reported(&world), [&Event::Outsider(vip(0), OUTSIDER); 3]);

    world.outsiders.clear();
    world.wait(ms(400), |world| world.holder(vip(0)).is_some());
    let named =
        |world: &World| (0..4).filter_map(|host| world.view(host).vips[&vip(0)].outsider).collect::<Vec<_>>();
    world.wait(ms(700), |world| {
        assert!(named(world).iter().all(|mac| *mac == OUTSIDER), "the new holder is named as an outsider");
        named(world).is_empty()
    });
}

#[test]
fn an_outsider_that_comes_later_is_reported_once_and_not_yielded_to() {
    let mut world = World::settled(0, &file(0..3, 0..3));
    world.undisturbed(secs(20), |world| world.outsiders.extend([vip(0)]));
    assert_eq!(outsiders_reported(&world), [&Event::Outsider(vip(0), OUTSIDER)]);
    assert!((0..3).all(|host| world.view(host).vips[&vip(0)].outsider == Some(OUTSIDER)));

    let old = world.holder(vip(0)).unwrap();
    world.power_off(old);
    world.wait(ms(210), |world| world.holder(vip(0)).is_some());
}

#[test]
fn a_node_of_the_cluster_is_never_reported_as_an_outsider() {
    for seed in 0..30 {
        let mut world = World::settled(seed, &file(0..5, 0..3));
        let old = world.holder(vip(0)).unwrap();
        match seed % 3 {
            0 => world.set_willing(old, false),
            1 => world.pause(old, ms(300)),
            _ => world.isolate(old),
        }
        world.run(secs(1));
        world.cuts.clear();
        world.run(secs(3));
        assert_eq!(outsiders_reported(&world), [] as [&Event; 0], "seed {seed}");
    }
}
