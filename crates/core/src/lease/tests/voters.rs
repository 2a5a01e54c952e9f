//! Founding, changing and forcing the voter set, and clones.

use std::net::Ipv6Addr;

use super::file::file;
use super::host::{Host, Input};
use super::world::World;
use super::{LEASE, key, ms, secs, vip};
use crate::cluster::{MAX_NODES, MAX_VOTERS};
use crate::lease::Plan;
use crate::peer::MAX_PAYLOAD;

/// Adds the next host to the world, and starts it with `file`.
fn join(world: &mut World, file: &Plan) {
    world.hosts.push(Host::new(key(world.hosts.len()), file.clone()));
    world.start(world.hosts.len() - 1);
}

#[track_caller]
fn assert_voters(world: &World, hosts: impl IntoIterator<Item = usize>, file: &Plan) {
    for host in hosts {
        assert_eq!(world.view(host).voters.map(|set| set.keys), Some(file.voters.clone()), "host {host}");
    }
}

#[test]
fn most_of_the_voters_found_a_cluster_and_fewer_do_not() {
    let plan = file(0..3, 0..3);
    let mut world = World::new(0, 3, &plan);
    world.start(0);
    world.run(secs(5));
    assert_eq!((world.view(0).voters, world.holder(vip(0))), (None, None));
    world.start(1);
    world.wait(secs(4), |world| world.holder(vip(0)).is_some());
    world.undisturbed(secs(2), |world| world.start(2));
    assert_voters(&world, 0..3, &plan);
}

#[test]
fn one_voter_grows_to_three_and_shrinks_again_without_a_move() {
    for seed in 0..10 {
        let (one, three) = (file([0], [0]), file(0..3, 0..3));
        let mut world = World::settled(seed, &one);
        world.undisturbed(secs(4), |world| {
            world.reload(0, &three);
            (1..3).for_each(|_| join(world, &three));
        });
        assert_voters(&world, 0..3, &three);
        assert_eq!(world.chosen.len(), 3);

        let one = file(0..3, [0]);
        world.undisturbed(secs(4), |world| (0..3).for_each(|host| world.reload(host, &one)));
        assert_voters(&world, 0..3, &one);
        world.undisturbed(secs(2), |world| (1..3).for_each(|host| world.power_off(host)));
    }
}

#[test]
fn new_voters_that_start_too_early_wait_for_the_vip_and_then_join() {
    // Which of the two sets prevails depends on the order of the keys.
    for first in [0, 2] {
        let three = file(0..3, 0..3);
        let mut world = World::new(0, 3, &three);
        world.reload(first, &file([first], [first]));
        world.start(first);
        world.run(secs(2));
        // This breaks the assumption about founding, so step 0 has two sets.
        world.chosen.clear();
        world.undisturbed(secs(5), |world| (0..3).filter(|h| *h != first).for_each(|host| world.start(host)));
        world.chosen.clear();
        world.reload(first, &three);
        world.run(secs(3));
        world.undisturbed(secs(2), |_| {});
        assert_voters(&world, 0..3, &three);
    }
}

#[test]
fn one_voter_cannot_retire_most_of_the_others_by_itself() {
    let old = file(0..3, 0..3).held_by([0]);
    let mut world = World::settled(0, &old);
    world.undisturbed(secs(5), |world| world.reload(0, &file([0], [0])));
    assert_voters(&world, 0..3, &old);
}

#[test]
fn a_dead_voter_is_replaced_without_a_move() {
    for seed in 0..10 {
        let holder = if seed % 2 == 0 { 0 } else { 3 };
        let mut world = World::settled(seed, &file(0..4, 0..3).held_by([holder]));
        let replaced = file([0, 1, 3, 4], [0, 1, 4]).held_by([holder]);
        world.undisturbed(secs(1), |world| world.power_off(2));
        world.undisturbed(secs(1), |world| join(world, &replaced));
        for host in [0, 1, 3] {
            world.undisturbed(secs(2), |world| world.reload(host, &replaced));
        }
        assert_voters(&world, [0, 1, 3, 4], &replaced);
        world.undisturbed(secs(2), |world| world.power_off(1));
    }
}

#[test]
fn a_voter_that_has_left_the_file_is_heard_until_the_step_is_agreed() {
    let mut world = World::settled(0, &file(0..2, 0..2).held_by([0]));
    let alone = file([0], [0]);
    world.undisturbed(secs(3), |world| world.reload(0, &alone));
    assert_voters(&world, [0], &alone);
    assert_eq!(world.view(0).nodes.len(), 1);
}

#[test]
fn a_new_voter_is_not_added_until_it_runs() {
    let (old, new) = (file(0..3, 0..3), file(0..4, 0..4));
    let mut world = World::settled(0, &old);
    world.undisturbed(secs(5), |world| (0..3).for_each(|host| world.reload(host, &new)));
    assert_voters(&world, 0..3, &old);
    world.undisturbed(secs(3), |world| join(world, &new));
    assert_voters(&world, 0..4, &new);
}

#[test]
fn a_file_on_a_minority_changes_no_voter() {
    let old = file(0..4, 0..3);
    let mut world = World::settled(0, &old);
    world.undisturbed(secs(5), |world| {
        [0, 3].into_iter().for_each(|host| world.reload(host, &file(0..4, [0, 3])))
    });
    assert_voters(&world, 0..4, &old);
}

#[test]
fn a_node_that_was_away_for_several_steps_catches_up() {
    let mut world = World::settled(0, &file(0..6, 0..3).held_by([5]));
    let new = file(0..6, 2..5).held_by([5]);
    world.undisturbed(secs(8), |world| {
        world.power_off(2);
        (0..6).for_each(|host| world.reload(host, &new));
    });
    assert_eq!(world.chosen.len(), 5);
    world.undisturbed(secs(2), |world| world.start(2));
    assert_voters(&world, 0..6, &new);
    world.undisturbed(secs(2), |world| world.power_off(3));
}

#[test]
fn a_holder_that_is_cut_off_with_a_long_lease_is_not_overtaken_by_new_voters() {
    let lasting = |voters| file(0..5, voters).with_vip(vip(0), secs(10)).held_by(3..5);
    let mut world = World::settled(0, &lasting(vec![0]));
    world.one_link = false;
    let old = world.holder(vip(0)).unwrap();
    world.isolate(old);
    (0..5).for_each(|host| world.reload(host, &lasting(vec![1, 2])));
    world.wait(secs(12), |world| world.holder(vip(0)) == Some(7 - old));
    world.run(secs(25));
    assert_voters(&world, 0..3, &lasting(vec![1, 2]));
}

#[test]
fn a_holder_that_never_hears_of_the_new_voters_gets_no_grant_from_the_old() {
    let mut world = World::settled(0, &file(0..5, [0]).held_by(3..5));
    world.one_link = false;
    let old = world.holder(vip(0)).unwrap();
    world.laggard = Some(old);
    let new = file(0..5, 1..3).held_by(3..5);
    (0..5).for_each(|host| world.reload(host, &new));
    world.run(secs(5));
    assert_voters(&world, 0..3, &new);
    assert_eq!(world.holder(vip(0)), Some(7 - old));
}

#[test]
fn forcing_the_voters_revives_a_cluster_whose_majority_is_gone() {
    let mut world = World::settled(0, &file(0..4, 0..3));
    let rest = file([0, 3], [0]);
    (1..3).for_each(|host| world.power_off(host));
    [0, 3].into_iter().for_each(|host| world.reload(host, &rest));
    world.run(secs(10));
    assert_eq!(world.holder(vip(0)), None);

    world.hosts[0].tell(Input::ForceVoters);
    assert!(world.wait(secs(1), |world| world.holder(vip(0)).is_some()) >= LEASE);
    assert_voters(&world, [0, 3], &rest);
    world.start(0);
    assert_eq!(world.view(0).voters.map(|set| set.generation), Some(1));
}

#[test]
fn forced_voters_wait_for_the_last_lease_of_the_old_ones() {
    let lasting = |voter, holder| file(0..3, [voter]).with_vip(vip(0), secs(10)).held_by([holder]);
    let mut world = World::settled(0, &lasting(0, 1));
    world.one_link = false;
    world.power_off(0);
    world.isolate(1);
    world.reload(2, &lasting(2, 2));
    world.hosts[2].tell(Input::ForceVoters);
    world.wait(secs(11), |world| world.holder(vip(0)) == Some(2));
}

#[test]
fn a_cloned_voter_has_no_vote_until_one_of_the_two_is_gone() {
    let mut world = World::settled(0, &file(0..3, 0..3).held_by([0]));
    world.undisturbed(secs(3), |world| assert_eq!(world.clone_host(2), 3));
    assert!((0..4).all(|host| world.view(host).nodes[&key(2)].cloned));

    world.power_off(1);
    world.run(secs(2));
    assert_eq!(world.holder(vip(0)), None);
    world.power_off(2);
    world.wait(secs(4), |world| world.holder(vip(0)).is_some());
    assert!(!world.view(0).nodes[&key(2)].cloned);
}

#[test]
fn a_clone_of_the_holder_gets_nothing() {
    for candidates in [0..3, 3..5] {
        let mut world = World::settled(0, &file(0..5, 0..3).held_by(candidates));
        let holder = world.holder(vip(0)).unwrap();
        world.undisturbed(secs(5), |world| assert_eq!(world.clone_host(holder), 5));
    }
}

#[test]
fn a_clone_that_outlives_its_original_sits_out_the_originals_last_promise() {
    let mut world = World::settled(0, &file(0..3, [0]).with_vip(vip(0), secs(10)).held_by(1..3));
    world.one_link = false;
    let old = world.holder(vip(0)).unwrap();
    // The two meet late, and the original grants until they do.
    let clone = world.clone_host(0);
    world.isolate(clone);
    world.run(secs(7));
    world.cuts.clear();
    world.isolate(old);
    world.run(ms(300));
    world.power_off(0);
    world.wait(secs(12), |world| world.holder(vip(0)) == Some(3 - old));
}

#[test]
fn the_heartbeats_of_the_largest_cluster_fit_in_a_datagram() {
    let addresses = (1..=8).map(|n| Ipv6Addr::from_bits(u128::MAX / n).into());
    let plan = |voters| addresses.clone().fold(file(0..MAX_NODES, voters), |plan, a| plan.with_vip(a, LEASE));
    let mut world = World::new(0, MAX_VOTERS + 2, &plan(0..MAX_VOTERS));
    world.outsiders.extend(addresses.clone());
    (0..=MAX_VOTERS).for_each(|host| world.start(host));
    world.run(ms(1500));
    // The world refuses any message over the limit. A node that can't answer is sent the set in full.
    world.start(MAX_VOTERS + 1);
    world.run(ms(50));
    world.cuts.extend((0..=MAX_VOTERS).map(|to| (MAX_VOTERS + 1, to)));
    let new = plan(1..MAX_VOTERS + 1);
    (0..=MAX_VOTERS).for_each(|host| world.reload(host, &new));
    world.run(ms(1500));
    assert_voters(&world, [1], &new);
    assert!(world.largest_message > MAX_PAYLOAD * 3 / 4);
}
