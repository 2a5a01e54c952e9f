//! The fence by itself, on the real kernel, with the features of new kernels and of old ones.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::Result;
use bowline_core::host::Home;
use bowline_core::lease::{Ballot, Timing};
use bowline_lab::plan::{vip4, vip6};
use bowline_lab::{Host, Network, Switch, wait_until};
use bowline_linux::fence::{Features, Fence, Gate, Layout, Secret};
use bowline_linux::interfaces::Interfaces;
use bowline_linux::neighbours::Neighbours;
use bowline_linux::schedule::tick;

const OLD_KERNEL: Features = Features { egress_hook: false, arp_family: false, persistence: false };

/// A host that has fenced addresses, with the gate shut.
struct Fenced {
    network: Network,
    host: Host,
    client: Host,
    vips: Vec<IpAddr>,
    home: Home,
    fence: Option<Fence>,
    gate: Gate,
}

fn this_kernel() -> Features {
    Network::new().unwrap().add_host("trial").unwrap().run(Features::detect).unwrap()
}

fn short() -> Timing {
    Timing::new(Duration::from_millis(200), tick()).unwrap()
}

fn long() -> Timing {
    Timing::new(Duration::from_secs(600), tick()).unwrap()
}

impl Fenced {
    fn new(features: Features, vips: Vec<IpAddr>) -> Result<Self> {
        let network = Network::new()?;
        let (host, client) = (network.add_host("node")?, network.add_host("client")?);
        let secret = Secret([7; 16]);
        let (mut fence, mut gate, mut interfaces) = host.run(|| {
            Ok((Fence::new("t", secret, features)?, Gate::connect(secret)?, Interfaces::open("t")?))
        })?;
        let link = interfaces.read()?.0.answering_links().next().unwrap().clone();
        fence.install(&layout(&host, &vips)?)?;
        gate.fence(&vips)?;
        for vip in &vips {
            interfaces.add((*vip, link.index), 600)?;
        }
        let home = Home { index: link.index, mac: link.mac.unwrap(), source: None };
        Ok(Self { network, host, client, vips, home, fence: Some(fence), gate })
    }

    fn dual_stack(features: Features) -> Result<Self> {
        Self::new(features, vec![vip4(1), vip6(1)])
    }

    fn open(&mut self, ballot: u64, timing: Timing) -> Result<()> {
        self.gate.start_ticket(Ballot(ballot), timing)?;
        Ok(self.gate.open(Ballot(ballot), timing, &self.vips)?)
    }

    fn answered(&self) -> Result<usize> {
        Ok(self.network.who_answers(&self.vips)?.iter().filter(|hosts| !hosts.is_empty()).count())
    }

    fn wait_until_all_answer(&self) -> Result<()> {
        wait_until("every address answers", || Ok(self.answered()? == self.vips.len()))
    }
}

fn layout(host: &Host, vips: &[IpAddr]) -> Result<Layout> {
    let (machine, _) = host.run(|| Interfaces::open("t")?.read())?;
    Ok(Layout::new([short(), long()].into(), &machine, vips))
}

#[test]
fn an_address_answers_only_between_a_grant_and_a_release() -> Result<()> {
    for features in [this_kernel(), OLD_KERNEL] {
        let mut node = Fenced::dual_stack(features)?;
        assert_eq!(node.answered()?, 0);
        node.open(1, long())?;
        node.wait_until_all_answer()?;
        for vip in &node.vips {
            wait_until("the client reaches it", || node.client.reaches(*vip))?;
        }

        node.gate.shut(&node.vips)?;
        assert_eq!(node.answered()?, 0);
        for vip in &node.vips {
            assert!(!node.client.reaches(*vip)? && !node.host.reaches(*vip)?, "{vip} with {features:?}");
        }
        wait_until("the node's own address answers", || node.client.reaches(node.host.ipv4()))?;
    }
    Ok(())
}

#[test]
fn the_gate_shuts_by_itself() -> Result<()> {
    let mut node = Fenced::dual_stack(this_kernel())?;
    node.open(1, long())?;
    node.wait_until_all_answer()?;
    node.gate.start_ticket(Ballot(2), long())?;
    node.gate.open(Ballot(2), short(), &node.vips)?;
    wait_until("the addresses fall silent", || Ok(node.answered()? == 0))
}

#[test]
fn a_grant_without_a_live_ticket_opens_nothing() -> Result<()> {
    let mut node = Fenced::dual_stack(this_kernel())?;
    node.gate.start_ticket(Ballot(1), short())?;
    std::thread::sleep(short().ticket + short().tick * 10);
    node.gate.start_ticket(Ballot(2), long())?;
    for expired_or_never_started in [1, 3] {
        node.gate.open(Ballot(expired_or_never_started), long(), &node.vips)?;
    }
    assert_eq!(node.answered()?, 0);
    Ok(())
}

#[test]
fn a_command_without_the_secret_opens_nothing() -> Result<()> {
    let mut node = Fenced::dual_stack(this_kernel())?;
    node.gate = node.host.run(|| Gate::connect(Secret([8; 16])))?;
    node.open(1, long())?;
    assert_eq!(node.answered()?, 0);
    Ok(())
}

#[test]
fn an_announcement_with_the_gate_shut_never_reaches_the_wire() -> Result<()> {
    let mut node = Fenced::dual_stack(this_kernel())?;
    let (neighbours, capture) = (node.host.run(Neighbours::open)?, node.network.capture()?);
    for vip in &node.vips {
        assert!(neighbours.announce(*vip, &node.home).is_err());
    }
    node.open(1, long())?;
    for vip in &node.vips {
        neighbours.announce(*vip, &node.home)?;
        wait_until("the announcement is seen", || Ok(!capture.announcements(*vip).is_empty()))?;
        assert_eq!(capture.announcements(*vip).len(), 1);
    }
    Ok(())
}

#[test]
fn the_fence_outlasts_a_flush_or_its_owner_but_not_both() -> Result<()> {
    for features in [this_kernel(), OLD_KERNEL] {
        let mut node = Fenced::dual_stack(features)?;
        node.host.nft("flush ruleset")?;
        assert_eq!(node.answered()?, 0);
        let anew = node.fence.as_mut().unwrap().install(&layout(&node.host, &node.vips)?)?;
        assert_eq!(anew, !features.persistence);
        node.gate.fence(&node.vips)?;

        node.fence = None;
        wait_until("the tables to lose their owner", || {
            Ok(!node.host.nft("list ruleset")?.contains("owner"))
        })?;
        assert_eq!(node.answered()?, 0);
        node.host.nft("flush ruleset")?;
        node.wait_until_all_answer()?;
    }
    Ok(())
}

#[test]
fn a_table_that_was_emptied_is_made_anew_and_a_whole_one_is_left_alone() -> Result<()> {
    let mut node = Fenced::dual_stack(OLD_KERNEL)?;
    let layout = layout(&node.host, &node.vips)?;
    let fence = node.fence.as_mut().unwrap();
    node.host.nft("add table inet other")?;
    assert!(!fence.install(&layout)?);
    node.host.nft("flush chain inet bowline-t to-vip")?;
    assert!(fence.install(&layout)?);
    assert!(node.host.nft("list chain inet bowline-t to-vip")?.contains("drop"));

    node.fence.take().unwrap().remove()?;
    assert_eq!(node.host.nft("list tables")?.trim(), "table inet other");
    Ok(())
}

#[test]
fn a_new_interface_is_fenced_without_shutting_the_gate() -> Result<()> {
    for features in [this_kernel(), OLD_KERNEL] {
        let mut node = Fenced::dual_stack(features)?;
        node.open(1, long())?;
        node.host.add_nic(Switch::First)?;
        assert!(!node.fence.as_mut().unwrap().install(&layout(&node.host, &node.vips)?)?);
        node.wait_until_all_answer()?;
        node.gate.shut(&node.vips)?;
        assert_eq!(node.answered()?, 0);
    }
    Ok(())
}

#[test]
fn a_thousand_addresses_of_each_family_are_fenced_at_once_and_opened_one_by_one() -> Result<()> {
    let mut node = Fenced::new(this_kernel(), (1..=1000).map(vip4).chain((1..=1000).map(vip6)).collect())?;
    let all = std::mem::take(&mut node.vips);
    let (opened, shut): (Vec<IpAddr>, Vec<IpAddr>) = all.chunks(2).map(|pair| (pair[0], pair[1])).unzip();
    node.vips = opened.clone();
    node.open(1, long())?;
    for (opened, shut) in opened.chunks(50).zip(shut.chunks(50)) {
        node.vips = opened.into();
        node.wait_until_all_answer()?;
        node.vips = shut.into();
        assert_eq!(node.answered()?, 0);
    }
    Ok(())
}
