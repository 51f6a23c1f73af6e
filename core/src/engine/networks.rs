//! Finds the narrowest of many networks that a client is in.

use core::net::IpAddr;
use core::ops::RangeInclusive;

use super::lists::Lists;
use crate::{Call, Key};

/// The name of the [key](crate::NamedKey) that holds a client's whole address. An IPv6 client's `ip` is only its prefix.
pub const ADDRESS: u64 = u64::MAX;

struct Network {
    addresses: RangeInclusive<IpAddr>,
    /// The position of the narrowest network that this one is inside.
    parent: Option<u32>,
    value: u64,
}

/// Networks, each with a value. Any two are apart, or else one is inside the other.
pub struct Networks<L: Lists> {
    list: L::List<Network>,
    read_address: fn(&[u8]) -> Option<IpAddr>,
}

impl<L: Lists> Default for Networks<L> {
    fn default() -> Self {
        Self::new(|_| None)
    }
}

impl<L: Lists> core::fmt::Debug for Networks<L> {
    fn fmt(&self, out: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        write!(out, "{} networks", self.list.len())
    }
}

impl<L: Lists> Networks<L> {
    /// The host says how to read a key as an address, since the standard parser cannot be shown not to panic.
    pub fn new(read_address: fn(&[u8]) -> Option<IpAddr>) -> Self {
        Self { list: L::empty(), read_address }
    }

    /// Adds a network, unless there is no memory. They come in order of first address, and then the widest first.
    pub fn push(&mut self, addresses: RangeInclusive<IpAddr>, value: u64) -> Option<()> {
        let parent = self.narrowest(*addresses.start());
        if parent
            .and_then(|parent| self.list.get(parent as usize))
            .is_some_and(|it| it.addresses == addresses)
        {
            return Some(());
        }
        L::push(&mut self.list, Network { addresses, parent, value })
    }

    /// Whether it has none.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    /// Each parent has a shorter prefix, so there are at most 128 steps up.
    fn narrowest(&self, address: IpAddr) -> Option<u32> {
        let begun = self.list.partition_point(|network| *network.addresses.start() <= address);
        let mut position = begun.checked_sub(1)? as u32;
        loop {
            let network = self.list.get(position as usize)?;
            if address <= *network.addresses.end() {
                return Some(position);
            }
            position = network.parent?;
        }
    }

    /// The value of the narrowest network that has this address.
    pub fn find(&self, address: IpAddr) -> Option<u64> {
        self.list.get(self.narrowest(address.to_canonical())? as usize).map(|network| network.value)
    }

    /// The same for a call, whose `ip` is this key.
    #[inline(never)]
    pub(super) fn find_client(&self, call: &Call<'_>, key: Option<Key<'_>>) -> Option<u64> {
        let Key::Bytes(text) = call.named_key(ADDRESS).or(key).filter(|_| !self.is_empty())? else {
            return None;
        };
        self.find((self.read_address)(text)?)
    }
}
