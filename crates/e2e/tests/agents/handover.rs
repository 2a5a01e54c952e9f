//! A holder that knows it is going hands over without waiting for its lease to end.

use std::time::{Duration, Instant};

use anyhow::Result;
use bowline_e2e::lab;
use bowline_lab::{Cluster, Node, Switch};

use crate::watch::{Watch, wait_until_whole};

const LEASE: Duration = Duration::from_secs(5);

fn cluster() -> Result<Cluster> {
    lab()?.dual_stack().lease(&format!("{}s", LEASE.as_secs())).build()
}

fn hands_over(cluster: &Cluster, leave: impl Fn(&Node) -> Result<()>) -> Result<()> {
    let watch = Watch::start(cluster)?;
    wait_until_whole(cluster)?;
    let holder = cluster.holder()?;
    let left = Instant::now();
    leave(&holder)?;
    cluster.wait_for_new_holder(&holder)?;
    let timeline = watch.finish()?;

    // A lease is renewed before half of it has passed, so one that ran out would have taken longer.
    assert!(timeline.tenures.iter().all(|tenure| tenure.first < left + LEASE / 2), "{timeline}");
    Ok(())
}

#[test]
fn sigterm_hands_over_at_once() -> Result<()> {
    hands_over(&cluster()?, |holder| {
        assert_eq!(holder.terminate()?.code(), Some(0));
        Ok(())
    })
}

#[test]
fn a_holder_that_loses_carrier_hands_over_through_its_declared_network() -> Result<()> {
    let cluster = cluster()?;
    let mut file = cluster.file();
    for (node, entry) in cluster.nodes().iter().zip(&mut file.nodes) {
        node.add_nic(Switch::Second)?;
        entry.address = Some(node.addresses_on(Switch::Second)[0]);
    }
    cluster.nodes().iter().try_for_each(|node| node.configure(&file))?;
    hands_over(&cluster, |holder| holder.pull_cable())
}

#[test]
fn a_holder_that_loses_carrier_hands_over_through_a_network_found_by_beacon() -> Result<()> {
    let cluster = cluster()?;
    cluster.nodes().iter().try_for_each(|node| node.add_nic(Switch::Second).map(drop))?;
    hands_over(&cluster, |holder| holder.pull_cable())
}
