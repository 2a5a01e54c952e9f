//! Who holds what, as the voters report it. It serves `status`; no lease depends on it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use super::addresses::Addresses;
use super::message::Report;
use super::plan::Plan;
use super::voter::Voter;
use super::voter_set::VoterSet;
use crate::key::PublicKey;
use crate::time::Instant;

/// Changes are collected for this long, which keeps reports out of the way of a takeover.
const DELAY: Duration = Duration::from_millis(5);
/// Everything is reported again this often, since reports can be lost.
const REFRESH: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Holders {
    /// For each voter, whom it grants each address.
    reported: BTreeMap<PublicKey, BTreeMap<IpAddr, PublicKey>>,
    changed: BTreeSet<IpAddr>,
    report_at: Option<Instant>,
    refresh_at: Instant,
}

impl Holders {
    pub fn handle_report(&mut self, from: PublicKey, report: &Report, plan: &Plan) {
        let reported = self.reported.entry(from).or_default();
        for address in report.addresses.iter() {
            match report.holder.filter(|_| plan.vips.contains_key(address)) {
                Some(holder) => reported.insert(*address, holder),
                None => reported.remove(address),
            };
        }
    }

    /// This node's own promise for `address` has changed.
    pub fn handle_change(&mut self, address: IpAddr, now: Instant) {
        self.changed.insert(address);
        self.report_at.get_or_insert(now + DELAY);
    }

    /// The reports that every node should get now.
    pub fn handle_timeout(&mut self, voter: &Voter, plan: &Plan, now: Instant) -> Vec<Report> {
        if self.refresh_at <= now {
            self.refresh_at = now + REFRESH;
            self.changed.extend(plan.vips.keys());
        } else if self.report_at.is_none_or(|at| now < at) {
            return Vec::new();
        }
        self.report_at = None;
        reports(voter, std::mem::take(&mut self.changed))
    }

    pub fn poll_timeout(&self) -> Option<Instant> {
        self.report_at
    }

    /// The node that a majority of `voters` names, counting only those that are `heard`.
    pub fn holder(
        &self,
        address: &IpAddr,
        voters: &VoterSet,
        heard: impl Fn(&PublicKey) -> bool,
    ) -> Option<PublicKey> {
        let named_by =
            |voter: &PublicKey| self.reported.get(voter).filter(|_| heard(voter))?.get(address).copied();
        let mut named = voters.keys.iter().filter_map(named_by);
        named.find(|holder| voters.has_majority(|voter| named_by(voter) == Some(*holder)))
    }
}

pub fn reports(voter: &Voter, addresses: impl IntoIterator<Item = IpAddr>) -> Vec<Report> {
    let mut by_holder: BTreeMap<Option<PublicKey>, Vec<IpAddr>> = BTreeMap::new();
    for address in addresses {
        by_holder.entry(voter.holder(&address)).or_default().push(address);
    }
    let lists = by_holder.into_iter().flat_map(|(holder, addresses)| {
        Addresses::split(addresses).into_iter().map(move |addresses| Report { holder, addresses })
    });
    lists.collect()
}
