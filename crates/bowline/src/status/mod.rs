//! What `status` shows. These types are its JSON, so fields are only ever added.

mod problems;
mod text;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::net::IpAddr;

use bowline_core::cluster::{Cluster, Node, Role};
use bowline_core::key::PublicKey;
use bowline_core::lease::{NodeView, View, majority};
use serde::{Deserialize, Serialize};

/// A sentence names this many things, and counts the rest.
const LISTED: usize = 4;

/// What the lease thread knows.
#[derive(Default)]
pub struct Facts {
    pub view: View,
    pub found_at: BTreeMap<PublicKey, IpAddr>,
    pub rejected_datagrams: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Status {
    pub cluster: String,
    pub node: String,
    pub quorum: Quorum,
    pub voters: Voters,
    pub vips: Vec<VipStatus>,
    pub nodes: Vec<NodeStatus>,
    pub problems: Vec<String>,
    pub counters: Counters,
}

#[derive(Serialize, Deserialize)]
pub struct Quorum {
    pub voters: usize,
    /// Not counting a cloned voter.
    pub reachable: usize,
    /// How many more voters may fail.
    pub tolerates: usize,
}

#[derive(Serialize, Deserialize)]
pub struct Voters {
    /// Empty until the voters have first met.
    pub current: Vec<String>,
    pub wanted: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct VipStatus {
    pub name: String,
    pub address: IpAddr,
    pub holder: Option<String>,
    /// The MAC address of a machine that answers for the VIP without a lease.
    pub outsider: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct NodeStatus {
    pub name: String,
    pub role: Role,
    pub address: Option<IpAddr>,
    pub found_at: Option<IpAddr>,
    pub zone: Option<String>,
    pub reachable: bool,
    pub cloned: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Counters {
    pub gate_closures: u64,
    pub rejected_datagrams: u64,
}

impl Status {
    /// `troubles` are those of this node alone.
    pub fn new(cluster: &Cluster, me: &Node, facts: &Facts, troubles: Vec<String>) -> Self {
        let view = &facts.view;
        let seen =
            |key: Option<&PublicKey>| key.and_then(|key| view.nodes.get(key)).copied().unwrap_or_default();
        let names = |keys: &[PublicKey]| {
            let mut names: Vec<String> = keys.iter().map(|key| name_of(key, cluster)).collect();
            names.sort();
            names
        };
        let wanted: Vec<PublicKey> =
            cluster.nodes.iter().filter(|n| n.role.votes()).filter_map(|n| n.key).collect();
        let current: Vec<PublicKey> = view.voters.iter().flat_map(|set| &set.keys).copied().collect();
        let voters = if current.is_empty() { &wanted } else { &current };
        let voters_that = |are: fn(NodeView) -> bool| -> Vec<PublicKey> {
            voters.iter().copied().filter(|key| are(seen(Some(key)))).collect()
        };
        let reachable = voters_that(|node| node.reachable && !node.cloned).len();

        let vips = cluster.vips.iter().map(|vip| {
            let seen = view.vips.get(&vip.address).copied().unwrap_or_default();
            VipStatus {
                name: vip.name.clone(),
                address: vip.address,
                holder: seen.holder.map(|key| name_of(&key, cluster)),
                outsider: seen.outsider.map(|mac| mac.to_string()),
            }
        });
        let nodes = cluster.nodes.iter().map(|node| NodeStatus {
            name: node.name.clone(),
            role: node.role,
            address: node.address,
            found_at: node.key.and_then(|key| facts.found_at.get(&key)).copied(),
            zone: node.zone.clone(),
            reachable: seen(node.key.as_ref()).reachable,
            cloned: seen(node.key.as_ref()).cloned,
        });
        let mut status = Self {
            cluster: cluster.name.clone(),
            node: me.name.clone(),
            quorum: Quorum {
                voters: voters.len(),
                reachable,
                tolerates: reachable.saturating_sub(majority(voters.len())),
            },
            voters: Voters { current: names(&current), wanted: names(&wanted) },
            vips: vips.collect(),
            nodes: nodes.collect(),
            problems: Vec::new(),
            counters: Counters {
                gate_closures: view.gate_closures,
                rejected_datagrams: facts.rejected_datagrams,
            },
        };
        let silent = names(&voters_that(|node| !node.reachable));
        let starting = names(&voters_that(|node| node.reachable && !node.cloned && !node.ready));
        status.problems = [problems::find(&status, &silent, &starting, cluster.peer_port), troubles].concat();
        status
    }

    pub fn has_majority(&self) -> bool {
        self.quorum.reachable >= majority(self.quorum.voters)
    }

    pub fn is_serving(&self) -> bool {
        self.has_majority() && self.vips.iter().all(|vip| vip.holder.is_some())
    }

    /// Whether forcing the file's voters is both needed and of any use.
    pub fn check_force(&self) -> Result<(), String> {
        let answering = |node: &&NodeStatus| node.role.votes() && node.reachable && !node.cloned;
        if self.has_majority() {
            return Err("a majority of the voters answers, so nothing needs forcing\n  \
                 = help: edit the cluster file and reload the agents; the voters follow it by themselves"
                .into());
        }
        if self.nodes.iter().filter(answering).count() < majority(self.voters.wanted.len()) {
            return Err(format!(
                "the voters in the cluster file ({}) have no majority either\n  \
                 = help: remove the lost nodes from the file, reload the agent with SIGHUP, and try again",
                self.voters.wanted.join(", ")
            ));
        }
        Ok(())
    }
}

/// A voter that has left the file has only its key.
pub fn name_of(key: &PublicKey, cluster: &Cluster) -> String {
    cluster
        .nodes
        .iter()
        .find(|node| node.key == Some(*key))
        .map_or_else(|| key.to_string(), |node| node.name.clone())
}

/// "a", "a and b", "a, b, c, d and 7 more".
pub fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    let mut items = items.into_iter();
    let mut named: Vec<String> = items.by_ref().take(LISTED).map(|item| item.to_string()).collect();
    named.extend(Some(items.count()).filter(|more| *more > 0).map(|more| format!("{more} more")));
    match named.split_last() {
        Some((last, others)) if !others.is_empty() => format!("{} and {last}", others.join(", ")),
        _ => named.concat(),
    }
}
