//! A network of client addresses.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use weir_core::internal::Networks;

use crate::Heap;
use crate::read::Complaint;

/// A network, or one address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Network {
    first: IpAddr,
    prefix: u32,
}

/// The first address of the network of this size that an address is in.
pub(crate) fn masked(address: IpAddr, prefix: u32) -> IpAddr {
    match address {
        IpAddr::V4(v4) => Ipv4Addr::from_bits(v4.to_bits() & !u32::MAX.unbounded_shr(prefix)).into(),
        IpAddr::V6(v6) => Ipv6Addr::from_bits(v6.to_bits() & !u128::MAX.unbounded_shr(prefix)).into(),
    }
}

impl Network {
    pub const NONE: Self = Self { first: IpAddr::V4(Ipv4Addr::UNSPECIFIED), prefix: 32 };

    pub fn read(text: &str) -> Result<Self, Complaint> {
        let mut parts = text.splitn(2, '/');
        let first: IpAddr = parts.next().unwrap_or_default().parse().map_err(|_| Complaint::Range)?;
        let bits = if first.is_ipv4() { 32 } else { 128 };
        let prefix = parts.next().map_or(Ok(bits), str::parse).ok().filter(|prefix| *prefix <= bits);
        let prefix = prefix.ok_or(Complaint::Range)?;
        if masked(first, prefix) != first {
            return Err(Complaint::Because(format!("this network begins at {}", masked(first, prefix))));
        }
        // Clients' addresses are in this form.
        let mapping_bits = if first.to_canonical() == first { 0 } else { 96 };
        Ok(Self { first: first.to_canonical(), prefix: prefix - mapping_bits })
    }

    fn last(self) -> IpAddr {
        match self.first {
            IpAddr::V4(v4) => Ipv4Addr::from_bits(v4.to_bits() | u32::MAX.unbounded_shr(self.prefix)).into(),
            IpAddr::V6(v6) => Ipv6Addr::from_bits(v6.to_bits() | u128::MAX.unbounded_shr(self.prefix)).into(),
        }
    }

    pub fn only_address(self) -> Option<IpAddr> {
        Some(self.first).filter(|first| *first == self.last())
    }
}

/// Puts networks in order of first address, and then the widest first.
pub(crate) fn sort(networks: &mut [(Network, u64)]) {
    crate::order::sort(networks, |(Network { first, prefix }, _)| match first {
        IpAddr::V4(v4) => [&[4], &v4.octets()[..], &[*prefix as u8]].concat(),
        IpAddr::V6(v6) => [&[6], &v6.octets()[..], &[*prefix as u8]].concat(),
    });
}

/// A table in which an address finds the value of the narrowest network that it is in.
pub(crate) fn table(mut networks: Vec<(Network, u64)>) -> Networks<Heap> {
    sort(&mut networks);
    table_of_sorted(networks)
}

pub(crate) fn table_of_sorted(networks: Vec<(Network, u64)>) -> Networks<Heap> {
    let mut table = Networks::new(crate::http::address);
    for (network, value) in networks {
        table.push(network.first..=network.last(), value).expect("out of memory");
    }
    table
}

impl fmt::Display for Network {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}/{}", self.first, self.prefix)
    }
}
