//! What one node knows of the cluster, for `status`.

use std::collections::BTreeMap;
use std::net::IpAddr;

use super::message::Mac;
use super::voter_set::VoterSet;
use crate::key::PublicKey;

#[derive(Clone, Debug, Default)]
pub struct View {
    /// `None` until the voters have first met.
    pub voters: Option<VoterSet>,
    /// The nodes in the file, and any voter that it no longer lists.
    pub nodes: BTreeMap<PublicKey, NodeView>,
    pub vips: BTreeMap<IpAddr, VipView>,
    pub gate_closures: u64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct NodeView {
    pub reachable: bool,
    /// Two live agents have its key, so it has no vote.
    pub cloned: bool,
    /// It is known to be able to grant leases, so it isn't sitting out after a start.
    pub ready: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct VipView {
    pub holder: Option<PublicKey>,
    pub outsider: Option<Mac>,
}
