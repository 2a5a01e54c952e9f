//! The kernel's side of bowline: netlink, nftables, packets and namespaces. All `unsafe` is here.

pub mod netlink;
pub mod sandbox;
