//! A network of client addresses.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use crate::read::Complaint;

/// A network, or one address.
#[derive(Clone, Copy, Debug)]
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

    pub fn contains(self, address: IpAddr) -> bool {
        masked(address, self.prefix) == self.first
    }
}

impl fmt::Display for Network {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}/{}", self.first, self.prefix)
    }
}
