//! The fence: nftables rules that silence a VIP unless its lease is live. See `docs/fence.md`.
//!
//! [`Fence`] installs the rules by transaction, which is rare and may be slow. [`Gate`] works them by
//! datagram, which takes microseconds and no lock.

mod command;
mod gate;
mod rules;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::{IpAddr, Ipv4Addr};

use bowline_core::host::Host;
use bowline_core::lease::Timing;
pub use command::Secret;
pub use gate::Gate;

use crate::netlink::Netlink;
use crate::nft::{self, Chain, Family, Table, TableFlags, Transaction};

const PERSISTENT: TableFlags = TableFlags::Owner.union(TableFlags::Persisent);

/// What the rules depend on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layout {
    pub timings: BTreeSet<Timing>,
    /// Each interface that can answer ARP, by index.
    links: BTreeMap<u32, String>,
    vips: BTreeSet<Ipv4Addr>,
}

/// What only some kernels have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Features {
    /// From Linux 5.16. It also stops an announcement that a stalled agent sends too late.
    pub egress_hook: bool,
    /// It covers a new interface before the agent has seen it.
    pub arp_family: bool,
    /// From Linux 6.9: one table can survive both `nft flush ruleset` and the agent.
    pub persistence: bool,
}

/// Without persistence every table exists twice: an owned one survives a flush, a plain one the agent.
pub struct Fence {
    netlink: Netlink,
    secret: Secret,
    features: Features,
    tables: Vec<Installed>,
    /// The last layout installed, and the ruleset's generation when it was found whole.
    checked: Option<(Layout, u32)>,
}

struct Installed {
    table: Table,
    chains: BTreeMap<String, Chain>,
}

impl Layout {
    pub fn new<'a>(
        timings: BTreeSet<Timing>,
        host: &Host,
        vips: impl IntoIterator<Item = &'a IpAddr>,
    ) -> Self {
        let links = host.answering_links().map(|link| (link.index, link.name.clone())).collect();
        let vips =
            vips.into_iter().filter_map(|vip| if let IpAddr::V4(vip) = vip { Some(*vip) } else { None });
        Self { timings, links, vips: vips.collect() }
    }

    pub fn covers(&self, vip: &IpAddr, link: u32) -> bool {
        self.links.contains_key(&link) && !matches!(vip, IpAddr::V4(vip) if !self.vips.contains(vip))
    }
}

impl Features {
    pub fn detect() -> io::Result<Self> {
        let mut netlink = Netlink::netfilter()?;
        let mut has = |family, flags, hook| {
            let table = Table { family, name: "bowline-trial".into(), flags };
            let mut trial = Transaction::default();
            trial.add_table(&table);
            trial.add_chain(&table, "trial", Some(&hook));
            match trial.rehearse(&mut netlink) {
                Err(error) if matches!(error.raw_os_error(), Some(libc::EOPNOTSUPP | libc::ENOENT)) => {
                    Ok(false)
                }
                other => other.map(|()| true),
            }
        };
        Ok(Self {
            egress_hook: has(Family::NetDev, TableFlags::empty(), rules::link_hook("lo", true))?,
            arp_family: has(Family::ARP, TableFlags::empty(), rules::arp_hook())?,
            persistence: has(Family::NetDev, PERSISTENT, rules::link_hook("lo", false))?,
        })
    }
}

impl Fence {
    pub fn new(cluster: &str, secret: Secret, features: Features) -> io::Result<Self> {
        let families =
            [Family::Inet, Family::NetDev].into_iter().chain(features.arp_family.then_some(Family::ARP));
        let kinds: &[_] = if features.persistence {
            &[("", PERSISTENT)]
        } else {
            &[("-live", TableFlags::Owner), ("", TableFlags::empty())]
        };
        let tables = families.flat_map(|family| {
            kinds.iter().map(move |&(suffix, flags)| Installed {
                table: Table { family, name: format!("bowline-{cluster}{suffix}"), flags },
                chains: BTreeMap::new(),
            })
        });
        Ok(Self { netlink: Netlink::netfilter()?, secret, features, tables: tables.collect(), checked: None })
    }

    /// Makes the kernel match `layout`, with no transaction if it does. Returns whether a table had to be
    /// made anew, which leaves it with no address fenced and no gate open.
    ///
    /// The first call replaces what an earlier run left, so remove that run's addresses before it.
    pub fn install(&mut self, layout: &Layout) -> io::Result<bool> {
        let generation = nft::generation(&mut self.netlink)?;
        let before = self.checked.as_ref().map(|(layout, _)| layout);
        if self.checked.as_ref().is_some_and(|checked| checked.1 == generation && checked.0 == *layout) {
            return Ok(false);
        }

        let mut transaction = Transaction::default();
        let mut anew = false;
        let mut after = Vec::new();
        for installed in &self.tables {
            let table = &installed.table;
            let wanted = rules::chains(table.family, layout, self.secret, self.features);
            let mut present = nft::count_rules(&mut self.netlink, table)?;
            // An owned table is never made anew: it is what fences the addresses meanwhile.
            let fresh =
                before.is_none() || (table.flags.is_empty() && installed.is_damaged(&wanted, &present));
            if fresh {
                if nft::exists(&mut self.netlink, table)? {
                    transaction.delete_table(table);
                }
                transaction.add_table(table);
                rules::sets(table.family).iter().for_each(|set| transaction.add_set(table, set));
                present.clear();
                anew = true;
            }
            if table.family == Family::ARP
                && (fresh || before.is_some_and(|before| before.vips != layout.vips))
            {
                let keys: Vec<Vec<u8>> = layout.vips.iter().map(|vip| vip.octets().into()).collect();
                transaction.replace_elements(table, rules::VIPS.name, &keys);
            }
            installed.update(&wanted, &present, &mut transaction);
            after.push(wanted);
        }
        transaction.commit(&mut self.netlink)?;

        for (installed, chains) in self.tables.iter_mut().zip(after) {
            installed.chains = chains;
        }
        self.checked = Some((layout.clone(), generation));
        Ok(anew)
    }

    /// Whether another program could remove any of it.
    pub fn is_removable(&self) -> bool {
        !self.features.persistence
    }

    /// Call only once every VIP is off its interface.
    pub fn remove(mut self) -> io::Result<()> {
        let mut transaction = Transaction::default();
        for Installed { table, .. } in &self.tables {
            if nft::exists(&mut self.netlink, table)? {
                transaction.delete_table(table);
            }
        }
        transaction.commit(&mut self.netlink)
    }
}

impl Installed {
    fn is_damaged(&self, wanted: &BTreeMap<String, Chain>, present: &BTreeMap<String, usize>) -> bool {
        let mut kept = self.chains.iter().filter(|(name, _)| wanted.contains_key(*name));
        kept.any(|(name, chain)| present.get(name) != Some(&chain.rules.len()))
    }

    /// Only hooks go out of use, so no rule refers to a chain that is deleted.
    fn update(
        &self,
        wanted: &BTreeMap<String, Chain>,
        present: &BTreeMap<String, usize>,
        transaction: &mut Transaction,
    ) {
        for name in present.keys().filter(|name| !wanted.contains_key(*name)) {
            transaction.delete_chain(&self.table, name);
        }
        for (name, chain) in wanted.iter().filter(|(name, _)| !present.contains_key(*name)) {
            transaction.add_chain(&self.table, name, chain.hook.as_ref());
        }
        for (name, chain) in wanted {
            if !present.contains_key(name) || self.chains.get(name) != Some(chain) {
                transaction.replace_rules(&self.table, name, &chain.rules);
            }
        }
    }
}
