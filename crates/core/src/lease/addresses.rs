//! Lists of addresses that fit in one datagram.

use std::net::{IpAddr, Ipv6Addr};
use std::ops::Deref;

use serde::{Deserialize, Serialize};

/// With this many, a reply that refuses each one still fits in a datagram.
const MOST: usize = 400;
const MOST_BYTES: usize = 1000;

/// Ascending, without repeats. Sent as differences, so that neighbours cost a byte each.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "Differences", try_from = "Differences")]
pub struct Addresses(Vec<IpAddr>);

impl Addresses {
    /// As few lists as hold `all`.
    pub fn split(all: impl IntoIterator<Item = IpAddr>) -> Vec<Self> {
        let mut all: Vec<IpAddr> = all.into_iter().collect();
        all.sort_unstable();
        all.dedup();

        let mut lists = Vec::new();
        let mut rest = &all[..];
        while !rest.is_empty() {
            let mut bytes = 0;
            let fitting = differences(rest).take(MOST).take_while(|difference| {
                bytes += (difference | 1).ilog2() as usize / 7 + 1;
                bytes <= MOST_BYTES
            });
            let (list, after) = rest.split_at(fitting.count());
            lists.push(Self(list.to_vec()));
            rest = after;
        }
        lists
    }
}

impl Deref for Addresses {
    type Target = [IpAddr];

    fn deref(&self) -> &[IpAddr] {
        &self.0
    }
}

/// An address as the key of a map that every renewal searches. `IpAddr` compares IPv6 in eight parts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Bits(u128);

/// The cluster file refuses IPv4-mapped addresses, so no two VIPs have the same bits.
impl From<IpAddr> for Bits {
    fn from(address: IpAddr) -> Self {
        match address {
            IpAddr::V4(v4) => Self(v4.to_ipv6_mapped().to_bits()),
            IpAddr::V6(v6) => Self(v6.to_bits()),
        }
    }
}

impl From<Bits> for IpAddr {
    fn from(bits: Bits) -> Self {
        Ipv6Addr::from_bits(bits.0).to_canonical()
    }
}

#[derive(Serialize, Deserialize)]
struct Differences {
    v4: Vec<u128>,
    v6: Vec<u128>,
}

impl From<Addresses> for Differences {
    fn from(Addresses(list): Addresses) -> Self {
        let (v4, v6) = list.split_at(list.partition_point(IpAddr::is_ipv4));
        Self { v4: differences(v4).collect(), v6: differences(v6).collect() }
    }
}

impl TryFrom<Differences> for Addresses {
    type Error = &'static str;

    fn try_from(Differences { v4, v6 }: Differences) -> Result<Self, Self::Error> {
        let v4 = sums(v4).map(|bits| Some(IpAddr::V4(u32::try_from(bits?).ok()?.into())));
        let v6 = sums(v6).map(|bits| Some(IpAddr::V6(bits?.into())));
        let list: Option<Vec<IpAddr>> = v4.chain(v6).collect();
        list.filter(|list| list.len() <= MOST && list.is_sorted_by(|a, b| a < b))
            .map(Self)
            .ok_or("not an ascending list of addresses")
    }
}

/// The first address of each family counts from zero.
fn differences(list: &[IpAddr]) -> impl Iterator<Item = u128> {
    let mut last = [0, 0];
    list.iter().map(move |address| {
        let (family, bits) = match address {
            IpAddr::V4(v4) => (0, v4.to_bits().into()),
            IpAddr::V6(v6) => (1, v6.to_bits()),
        };
        bits - std::mem::replace(&mut last[family], bits)
    })
}

fn sums(differences: Vec<u128>) -> impl Iterator<Item = Option<u128>> {
    let mut sum = 0u128;
    differences.into_iter().map(move |difference| {
        sum = sum.checked_add(difference)?;
        Some(sum)
    })
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn any_addresses_survive_the_wire_in_lists_of_bounded_size() {
        let mut rng = StdRng::seed_from_u64(1);
        for spread in [0, 20, 100, 118] {
            let mut all: Vec<IpAddr> = (0..1500)
                .map(|_| match rng.random() {
                    true => IpAddr::V4(rng.random::<u32>().into()),
                    false => IpAddr::V6((rng.random::<u128>() >> spread).into()),
                })
                .collect();
            let mut received = Vec::new();
            for list in Addresses::split(all.clone()) {
                let bytes = postcard::to_stdvec(&list).unwrap();
                assert!(bytes.len() <= MOST_BYTES + 4);
                received.extend_from_slice(&postcard::from_bytes::<Addresses>(&bytes).unwrap());
            }
            all.sort();
            all.dedup();
            assert_eq!(received, all);
        }
    }

    #[test]
    fn repeats_and_overflows_are_refused() {
        for (v4, v6) in [(vec![1, 0], vec![]), (vec![1 << 32], vec![]), (vec![], vec![u128::MAX, 1])] {
            assert!(Addresses::try_from(Differences { v4, v6 }).is_err());
        }
    }
}
