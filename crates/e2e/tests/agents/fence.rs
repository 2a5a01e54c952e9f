//! The holder's kernel: what the fence stops, what it leaves alone, and what happens without it.

use std::net::{IpAddr, UdpSocket};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context as _, Result};
use bowline_e2e::lab;
use bowline_lab::plan::vip4;
use bowline_lab::{ClusterFile, Node, Switch, VipEntry, wait_until};

use crate::watch::{AFTERMATH, STEADY_LEASE, Watch, wait_until_whole};

fn tables(node: &Node) -> Result<Vec<String>> {
    let mut tables: Vec<_> = node.nft("list tables")?.lines().map(String::from).collect();
    tables.sort();
    Ok(tables)
}

#[test]
fn without_the_fence_two_holders_are_seen_until_the_address_expires() -> Result<()> {
    for family in [0, 1] {
        let cluster = lab()?.dual_stack().start()?;
        wait_until_whole(&cluster)?;
        let vip = cluster.vips()[family];
        let holder = cluster.holder_of(vip)?;
        let observer = cluster.observe()?;
        holder.kill()?;
        holder.nft("flush ruleset")?;

        cluster.wait_for_new_holder(&holder)?;
        wait_until("the address to expire", || Ok(!holder.has_address(vip)?))?;
        let timeline = observer.finish()?;
        let of_the_holder = |hosts: &[String]| hosts.iter().any(|host| host == holder.name());
        let seen =
            timeline.overlaps().iter().any(|overlap| overlap.vip == vip && of_the_holder(&overlap.hosts));
        assert!(seen, "the check can't fail:\n{timeline}");
    }
    Ok(())
}

#[test]
fn a_dead_holders_address_disappears() -> Result<()> {
    let cluster = lab()?.dual_stack().lease(STEADY_LEASE).start()?;
    let holders: Vec<_> = cluster.vips().into_iter().zip(cluster.holders()?).collect();
    for (vip, holder) in &holders {
        assert!(holder.has_address(*vip)?);
    }
    cluster.nodes().iter().try_for_each(Node::kill)?;
    holders
        .iter()
        .try_for_each(|(vip, holder)| wait_until("the address to go", || Ok(!holder.has_address(*vip)?)))
}

#[test]
fn a_nic_that_appears_later_is_fenced_too() -> Result<()> {
    for while_frozen in [false, true] {
        let cluster = lab()?.dual_stack().build()?;
        let watch = Watch::start(&cluster)?;
        wait_until_whole(&cluster)?;
        let holder = cluster.holder()?;
        let add_nics =
            || [Switch::First, Switch::Second].iter().try_for_each(|&on| holder.add_nic(on).map(drop));
        if !while_frozen {
            add_nics()?;
            watch.observer.watch(Duration::from_millis(300))?;
        }
        holder.freeze()?;
        // Made permanent, so that only the fence can be what silences the host.
        for vip in cluster.vips() {
            if holder.has_address(vip)? {
                holder.add_address(vip)?;
            }
        }
        if while_frozen {
            add_nics()?;
        }
        cluster.wait_for_new_holder(&holder)?;
        watch.observer.watch(Duration::from_millis(300))?;
        watch.finish()?;
    }
    Ok(())
}

#[test]
fn every_node_and_every_pod_reaches_the_vip_before_and_after_a_move() -> Result<()> {
    let cluster = lab()?.dual_stack().build()?;
    let nodes = cluster.nodes();
    let pods = nodes.iter().map(|node| cluster.network().add_pod(node)).collect::<Result<Vec<_>>>()?;
    let all_reach_the_vip = || {
        for (node, pod) in nodes.iter().zip(&pods) {
            for vip in cluster.vips() {
                wait_until(&format!("{node} to reach {vip}"), || node.reaches(vip))?;
                wait_until(&format!("the pod on {node} to reach {vip}"), || pod.reaches(vip))?;
            }
        }
        anyhow::Ok(())
    };
    let watch = Watch::start(&cluster)?;
    all_reach_the_vip()?;
    for lose_it in [Node::freeze, Node::kill] {
        wait_until_whole(&cluster)?;
        let holder = cluster.holder()?;
        lose_it(&holder)?;
        cluster.wait_for_new_holder(&holder)?;
        all_reach_the_vip()?;
        holder.thaw()?;
        all_reach_the_vip()?;
    }
    watch.finish().map(drop)
}

#[test]
fn the_vip_is_never_the_source_of_the_holders_outgoing_traffic() -> Result<()> {
    let cluster = lab()?.dual_stack().lease(STEADY_LEASE).build()?;
    let capture = cluster.network().capture()?;
    cluster.start()?;
    let client = [cluster.client().ipv4(), cluster.client().ipv6()];
    for ((vip, client), any) in cluster.vips().into_iter().zip(client).zip(["0.0.0.0:0", "[::]:0"]) {
        let holder = cluster.holder_of(vip)?;
        let beyond: IpAddr = if vip.is_ipv4() { "10.78.0.250" } else { "fd77:0:0:1::250" }.parse()?;
        holder.add_route(beyond.into(), client)?;
        // IPv6 prefers the source that shares the longest prefix with the destination.
        let beside: IpAddr = if vip.is_ipv4() { "10.77.0.251" } else { "fd77::251" }.parse()?;
        for destination in [client, beyond, beside] {
            let socket = holder.run(|| UdpSocket::bind(any))?;
            socket.connect((destination, 9))?;
            assert_ne!(socket.local_addr()?.ip(), vip, "towards {destination}");
        }
    }
    std::thread::sleep(AFTERMATH);
    let sources: Vec<_> = capture.finish()?.iter().filter_map(|frame| Some(frame.udp()?.0.ip())).collect();
    assert!(!sources.is_empty());
    assert_eq!(sources.iter().find(|source| cluster.vips().contains(source)), None);
    Ok(())
}

#[test]
fn a_node_that_cannot_install_the_fence_holds_nothing_and_says_why() -> Result<()> {
    let only_cp1 = VipEntry { nodes: vec!["cp1".into()], ..VipEntry::new("db", vip4(1)) };
    let cluster = lab()?.vip(only_cp1).build()?;
    let observer = cluster.observe()?;
    let powerless = cluster.node("cp1")?;
    let agent = powerless.command(&["agent"]);
    let mut command = Command::new("setpriv");
    command.args(["--bounding-set=-net_admin", "--inh-caps=-net_admin"]);
    command.arg(agent.get_program()).args(agent.get_args());
    powerless.start_with(command)?;
    cluster.others(&powerless).iter().try_for_each(Node::start)?;

    cluster.holder()?;
    let status = powerless
        .wait_for_status("why", |status| status["problems"].to_string().contains("CAP_NET_ADMIN"))?;
    assert!(!status.healthy);
    observer.watch(AFTERMATH)?;
    assert!(powerless.log()?.contains("CAP_NET_ADMIN"));
    let timeline = observer.finish()?;
    assert!(
        timeline.tenures.iter().all(|tenure| tenure.host != "cp1" && tenure.vip != vip4(1)),
        "{timeline}"
    );
    Ok(())
}

#[test]
fn the_fence_is_whole_after_a_flush_and_still_outlives_the_agent() -> Result<()> {
    let cluster = lab()?.dual_stack().build()?;
    let watch = Watch::start(&cluster)?;
    wait_until_whole(&cluster)?;
    let before = tables(&cluster.holder()?)?;
    assert!(before.contains(&"table inet bowline-lab".into()), "{before:?}");
    cluster.nodes().iter().try_for_each(|node| node.nft("flush ruleset").map(drop))?;
    for node in cluster.nodes() {
        wait_until("the tables to return", || Ok(tables(&node)? == before))?;
    }
    watch.wait_until_served()?;

    let holder = cluster.holder()?;
    holder.kill()?;
    cluster.wait_for_new_holder(&holder)?;
    watch.finish().map(drop)
}

#[test]
fn a_flush_while_the_agent_is_frozen_opens_nothing() -> Result<()> {
    let cluster = lab()?.dual_stack().build()?;
    let watch = Watch::start(&cluster)?;
    wait_until_whole(&cluster)?;
    let holder = cluster.holder()?;
    holder.freeze()?;
    holder.nft("flush ruleset")?;
    cluster.wait_for_new_holder(&holder)?;
    holder.thaw()?;
    wait_until_whole(&cluster)?;
    watch.finish().map(drop)
}

#[test]
fn an_address_that_is_deleted_under_the_holder_is_put_back() -> Result<()> {
    let cluster = lab()?.dual_stack().lease(STEADY_LEASE).build()?;
    let watch = Watch::start(&cluster)?;
    for vip in cluster.vips() {
        let holder = cluster.holder_of(vip)?;
        holder.remove_address(vip)?;
        assert_eq!(cluster.holder_of(vip)?, holder);
    }
    watch.finish().map(drop)
}

#[test]
fn renewing_commits_no_transaction_and_leaves_the_ruleset_readable() -> Result<()> {
    let cluster = lab()?.dual_stack().lease(STEADY_LEASE).start()?;
    let holder = cluster.holder()?;
    assert!(holder.nft("list ruleset")?.contains("table inet bowline-lab {"));

    // Reading the generation takes a transaction of its own.
    let next_generation = |table: &str| {
        let mut command = Command::new("nft");
        command.args(["--echo", "--handle", "add", "table", "inet", table]);
        let text = String::from_utf8(holder.output(command)?.stdout)?;
        let number =
            text.split_once("new generation ").and_then(|(_, rest)| rest.split(' ').next()?.parse().ok());
        number.with_context(|| format!("no generation in {text:?}"))
    };
    let watch = Watch::new(&cluster)?;
    let before: u32 = next_generation("before")?;
    watch.observer.watch(Duration::from_secs(3))?;
    assert_eq!(next_generation("after")?, before + 1);
    watch.finish_unmoved()
}

#[test]
fn a_firewall_that_drops_the_gates_commands_makes_the_node_give_way_and_say_why() -> Result<()> {
    let cluster = lab()?.dual_stack().build()?;
    let watch = Watch::start(&cluster)?;
    wait_until_whole(&cluster)?;
    let holder = cluster.holder()?;
    holder.nft("add table ip wall; add chain ip wall in { type filter hook input priority 0; }; add rule ip wall in iif lo drop")?;
    cluster.wait_for_new_holder(&holder)?;
    holder.wait_for_status("why", |status| status["problems"].to_string().contains("firewall"))?;
    holder.nft("delete table ip wall")?;
    holder.wait_for_status("recovery", |status| status["problems"].as_array().is_some_and(Vec::is_empty))?;
    watch.finish().map(drop)
}

#[test]
fn a_killed_agents_fence_is_removed_by_a_later_run_that_has_no_vip() -> Result<()> {
    let cluster = lab()?.control_planes(1).start()?;
    let node = cluster.holder()?;
    node.kill()?;
    assert!(!tables(&node)?.is_empty());
    node.configure(&ClusterFile { endpoint: Vec::new(), ..cluster.file() })?;
    node.start()?;
    node.wait_for_status("the new file", |status| status["vips"].as_array().is_some_and(Vec::is_empty))?;
    node.terminate()?;
    assert_eq!(tables(&node)?, [""; 0]);
    Ok(())
}

#[test]
fn a_clean_stop_removes_what_the_agent_made_and_nothing_else() -> Result<()> {
    let cluster = lab()?.dual_stack().control_planes(1).build()?;
    let node = cluster.node("cp1")?;
    node.nft("add table inet theirs")?;
    node.add_address(vip4(7))?;
    cluster.start()?;

    assert_eq!(node.terminate()?.code(), Some(0));
    assert_eq!(tables(&node)?, ["table inet theirs"]);
    for vip in cluster.vips() {
        assert!(!node.has_address(vip)?);
    }
    for address in [node.ipv4(), node.ipv6(), vip4(7)] {
        assert!(node.has_address(address)?);
    }
    Ok(())
}
