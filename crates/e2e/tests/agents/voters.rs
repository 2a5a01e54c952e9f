//! Changing who votes, with files that reach the nodes at different times.

use std::time::Duration;

use anyhow::Result;
use bowline_e2e::lab;
use bowline_lab::{ClusterFile, Node, Role, Switch};

use crate::watch::{AFTERMATH, Watch, wait_until_whole};

/// Long enough for a node to act on its new file while the others still have the old one.
const STAGGER: Duration = Duration::from_millis(300);

fn with_voters(file: ClusterFile, voters: &[Node]) -> ClusterFile {
    ClusterFile { nodes: voters.iter().map(|node| node.entry(Role::ControlPlane)).collect(), ..file }
}

fn wait_for_voters(voters: &[Node]) -> Result<()> {
    voters.iter().try_for_each(|node| {
        node.wait_for_status(&format!("the voters {voters:?}"), |status| {
            let current = status["voters"]["current"].as_array().cloned().unwrap_or_default();
            current.len() == voters.len() && voters.iter().all(|voter| current.contains(&voter.name().into()))
        })
        .map(drop)
    })
}

#[test]
fn voters_that_are_added_count_towards_the_majority() -> Result<()> {
    let cluster = lab()?.dual_stack().build()?;
    let watch = Watch::start(&cluster)?;
    let old = cluster.nodes();
    let new = [cluster.add_node("cp4", Switch::First)?, cluster.add_node("cp5", Switch::First)?];
    let file = with_voters(cluster.file(), &cluster.nodes());
    for node in &new {
        node.configure(&file)?;
        node.start()?;
    }
    for node in old.iter().rev() {
        watch.observer.watch(STAGGER)?;
        node.reload(&file)?;
    }
    wait_for_voters(&cluster.nodes())?;

    old[..2].iter().try_for_each(Node::kill)?;
    watch.observer.watch(AFTERMATH)?;
    watch.finish().map(drop)
}

#[test]
fn a_holder_that_is_removed_and_never_told_loses_the_vip() -> Result<()> {
    let cluster = lab()?.dual_stack().control_planes(4).build()?;
    let watch = Watch::start(&cluster)?;
    wait_until_whole(&cluster)?;
    let removed = cluster.holder()?;
    let rest = cluster.others(&removed);
    for node in &rest {
        node.reload(&with_voters(cluster.file(), &rest))?;
        watch.observer.watch(STAGGER)?;
    }
    wait_for_voters(&rest)?;
    let holder = cluster.wait_for_new_holder(&removed)?;

    // Two of three are a majority, as two of four were not.
    holder.kill()?;
    assert_ne!(cluster.wait_for_new_holder(&holder)?, removed);
    watch.finish().map(drop)
}

#[test]
fn a_new_file_on_the_far_side_of_a_partition_makes_no_second_majority() -> Result<()> {
    let cluster = lab()?.dual_stack().build()?;
    let watch = Watch::start(&cluster)?;
    wait_until_whole(&cluster)?;
    let near = [cluster.node("cp1")?, cluster.node("cp2")?];
    let far = [
        cluster.node("cp3")?,
        cluster.add_node("cp4", Switch::First)?,
        cluster.add_node("cp5", Switch::First)?,
    ];
    cluster.network().partition(&near.each_ref().map(Node::host), &far.each_ref().map(Node::host))?;

    // Two of the old three and three of the new five are both majorities.
    let file = with_voters(cluster.file(), &cluster.nodes());
    far[0].reload(&file)?;
    far[1..].iter().try_for_each(|node| node.configure(&file).and_then(|()| node.start()))?;
    watch.observer.watch(2 * AFTERMATH)?;
    assert!(cluster.holders()?.iter().all(|holder| near.contains(holder)));

    cluster.network().heal()?;
    near.iter().try_for_each(|node| node.reload(&file))?;
    wait_for_voters(&cluster.nodes())?;
    watch.finish().map(drop)
}

#[test]
fn a_voter_that_was_away_during_a_change_adopts_the_new_set() -> Result<()> {
    let cluster = lab()?.dual_stack().build()?;
    let watch = Watch::start(&cluster)?;
    wait_until_whole(&cluster)?;
    let away = cluster.node("cp1")?;
    let present = cluster.others(&away);
    away.power_off()?;
    let new = [cluster.add_node("cp4", Switch::First)?, cluster.add_node("cp5", Switch::First)?];
    let file = with_voters(cluster.file(), &cluster.nodes());
    new.iter().try_for_each(|node| node.configure(&file).and_then(|()| node.start()))?;
    present.iter().try_for_each(|node| node.reload(&file))?;
    present[0].wait_for_status("five voters", |status| status["quorum"]["voters"] == 5)?;

    away.configure(&file)?;
    away.power_on()?;
    wait_for_voters(&cluster.nodes())?;
    watch.finish().map(drop)
}

#[test]
fn only_force_voters_revives_a_cluster_whose_majority_is_gone_for_good() -> Result<()> {
    let cluster = lab()?.dual_stack().build()?;
    let watch = Watch::start(&cluster)?;
    wait_until_whole(&cluster)?;
    let survivor = cluster.node("cp2")?;
    cluster.others(&survivor).iter().try_for_each(|node| node.power_off())?;
    watch.wait_until_nobody_answers()?;

    let alone = std::slice::from_ref(&survivor);
    survivor.reload(&with_voters(cluster.file(), alone))?;
    survivor
        .wait_for_status("the new file", |status| status["voters"]["wanted"] == serde_json::json!(["cp2"]))?;
    assert!(!survivor.output(survivor.command(&["force-voters"]))?.status.success(), "nobody said yes");
    watch.assert_silence(AFTERMATH)?;

    let forced = survivor.output(survivor.command(&["force-voters", "--yes"]))?;
    assert!(forced.status.success(), "{forced:?}");
    wait_for_voters(alone)?;
    watch.wait_until_served()?;

    survivor.power_off()?;
    survivor.power_on()?;
    watch.finish().map(drop)
}

#[test]
fn new_voters_that_outnumber_a_running_one_wait_for_it_to_list_them() -> Result<()> {
    /// Twice as long as most of a file's voters wait for the rest.
    const FOUNDING: Duration = Duration::from_secs(6);
    let cluster = lab()?.dual_stack().control_planes(1).build()?;
    let watch = Watch::start(&cluster)?;
    let first = cluster.holder()?;
    let new = [cluster.add_node("cp2", Switch::First)?, cluster.add_node("cp3", Switch::First)?];
    let file = with_voters(cluster.file(), &cluster.nodes());
    for node in &new {
        node.configure(&file)?;
        node.start()?;
    }
    watch.observer.watch(FOUNDING)?;

    // A second cluster would take the VIP as soon as it fell silent, and keep it.
    first.freeze()?;
    watch.observer.watch(Duration::from_secs(1))?;
    first.thaw()?;
    assert_eq!(cluster.holder()?, first);
    for node in &new {
        assert_eq!(node.status()?["voters"]["current"].as_array().map(Vec::len), Some(0));
    }

    first.reload(&file)?;
    wait_for_voters(&cluster.nodes())?;
    watch.finish().map(drop)
}
