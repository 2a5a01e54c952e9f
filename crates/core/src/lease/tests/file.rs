//! Cluster files for tests, with nodes by number.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use super::{LEASE, key, vip};
use crate::key::PublicKey;
use crate::lease::voter_set::digest;
use crate::lease::{Plan, PlannedVip};

pub fn keys(nodes: impl IntoIterator<Item = usize>) -> BTreeSet<PublicKey> {
    nodes.into_iter().map(key).collect()
}

/// Has `vip(0)`, at the default lease, which any node may hold.
pub fn file(nodes: impl IntoIterator<Item = usize>, voters: impl IntoIterator<Item = usize>) -> Plan {
    Plan { nodes: keys(nodes), voters: keys(voters), ..Plan::default() }.with_vip(vip(0), LEASE)
}

impl Plan {
    pub(super) fn with_vip(mut self, address: IpAddr, lease: Duration) -> Self {
        let candidates = Arc::new(self.nodes.clone());
        self.vips.insert(address, PlannedVip { lease, candidates, seed: digest([address.to_string()]) });
        self
    }

    pub(super) fn held_by(mut self, nodes: impl IntoIterator<Item = usize>) -> Self {
        let candidates = Arc::new(keys(nodes));
        self.vips.values_mut().for_each(|vip| vip.candidates = candidates.clone());
        self
    }
}
