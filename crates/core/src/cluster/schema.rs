//! The tables of the cluster file, and the keys that each may have.

use super::value;

/// One kind of table.
pub struct Schema {
    /// How messages name it.
    pub title: &'static str,
    /// Each key that it may have, with an example of its use.
    pub keys: &'static [(&'static str, &'static str)],
}

const LEASE: (&str, &str) = ("lease", r#"lease = "200ms""#);
const INTERFACE: (&str, &str) = ("interface", r#"interface = "eth0""#);
const ANNOUNCE: (&str, &str) = ("announce", r#"announce = "link""#);
const ADDRESSES: (&str, &str) = ("address", r#"address = "192.168.1.50", or ["192.168.1.50", "fd00::50"]"#);

pub const TOP: Schema = Schema {
    title: "the top level",
    keys: &[
        ("name", r#"name = "home", above the first table"#),
        LEASE,
        ("peer_port", "peer_port = 6744"),
        ("endpoint", "[endpoint], with its `address` on the next line"),
        ("network", "[network], with its keys on the next lines"),
        ("node", "[[node]], in double brackets, above the keys of each node"),
        ("vip", "[[vip]], in double brackets, above the keys of each VIP"),
    ],
};
pub const ENDPOINT: Schema =
    Schema { title: "[endpoint]", keys: &[ADDRESSES, ("port", "port = 6443"), LEASE, INTERFACE, ANNOUNCE] };
pub const NETWORK: Schema = Schema {
    title: "[network]",
    keys: &[("subnet", r#"subnet = "10.250.0.0/24""#), ("via", r#"via = "host""#)],
};
pub const NODE: Schema = Schema {
    title: "[[node]]",
    keys: &[
        ("name", r#"name = "cp1""#),
        ("role", r#"role = "control-plane", or "worker" or "witness""#),
        ("key", r#"key = "…", with the line that `bowline keygen` prints on that node"#),
        ("address", r#"address = "10.250.0.1""#),
        ("zone", r#"zone = "pve1""#),
        ("ssh", r#"ssh = "root@203.0.113.7""#),
        INTERFACE,
    ],
};
pub const VIP: Schema = Schema {
    title: "[[vip]]",
    keys: &[
        ("name", r#"name = "db""#),
        ADDRESSES,
        ("nodes", r#"nodes = ["cp1", "cp2"], naming those that may hold the VIP"#),
        LEASE,
        INTERFACE,
        ANNOUNCE,
        ("check", "check = { tcp = 5432 }"),
    ],
};

impl Schema {
    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        self.keys.iter().map(|(name, _)| *name)
    }

    pub fn has(&self, key: &str) -> bool {
        self.names().any(|name| name == key)
    }

    pub fn nearest(&self, key: &str) -> Option<&'static str> {
        value::nearest(key, self.names())
    }
}
