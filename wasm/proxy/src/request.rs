//! The current request, as the rules' HTTP side reads it.

use std::cell::{Cell, OnceCell};
use std::net::IpAddr;

use weir_rules::KeyPart;
use weir_rules::http::{Request, address};

use crate::{Map, Proxy};

const FORWARDED_FOR: &str = "x-forwarded-for";

pub struct Current<'a, P> {
    proxy: &'a P,
    source: OnceCell<Option<Vec<u8>>>,
    /// Whether the client's address was wanted, and Envoy knew only what the client itself had written.
    pub was_misled: Cell<bool>,
}

impl<'a, P: Proxy> Current<'a, P> {
    pub fn new(proxy: &'a P) -> Self {
        Self { proxy, source: OnceCell::new(), was_misled: Cell::new(false) }
    }

    fn source(&self) -> Option<&[u8]> {
        self.source.get_or_init(|| self.proxy.property(&["source", "address"])).as_deref()
    }

    /// An address that Envoy took from X-Forwarded-For, and not from the connection, has port 0.
    fn source_is_hearsay(&self) -> bool {
        self.source().is_some_and(|source| source.ends_with(b":0"))
    }

    /// For a peer on loopback, Envoy adds the machine's address instead. It writes no space and no port.
    fn ends_with_own_address(&self, forwarded: &[u8]) -> bool {
        let last = forwarded.iter().rposition(|byte| *byte == b',').map(|comma| &forwarded[comma + 1..]);
        self.source().and_then(address).is_some_and(|source| source.is_loopback())
            && last
                .and_then(|last| str::from_utf8(last).ok())
                .is_some_and(|last| last.parse::<IpAddr>().is_ok())
    }

    fn ends_with_source(&self, forwarded: &[u8]) -> bool {
        let last = forwarded.rsplit(|byte| *byte == b',').next().and_then(address);
        last.is_some() && last == self.source().and_then(address)
    }
}

impl<P: Proxy> Request for Current<'_, P> {
    fn header(&self, name: &str) -> Option<Vec<u8>> {
        self.proxy.header(Map::Request, name)
    }

    /// With `use_remote_address`, Envoy has already added its own entry, which is no hop in front of it.
    fn forwarded_for(&self) -> Option<Vec<u8>> {
        let mut forwarded = self.header(FORWARDED_FOR)?;
        if !self.source_is_hearsay()
            && (self.ends_with_source(&forwarded) || self.ends_with_own_address(&forwarded))
        {
            forwarded.truncate(forwarded.iter().rposition(|byte| *byte == b',')?);
        }
        Some(forwarded)
    }

    /// Without `use_remote_address`, Envoy believes the last entry, whoever wrote it. An earlier one is its source
    /// only where it has been told to trust that many hops.
    fn peer(&self) -> Option<Vec<u8>> {
        let is_forgeable = self.source_is_hearsay()
            && self.header(FORWARDED_FOR).is_some_and(|forwarded| self.ends_with_source(&forwarded));
        self.was_misled.set(is_forgeable);
        self.source().filter(|_| !is_forgeable).map(Vec::from)
    }

    fn key(&self, part: &KeyPart) -> Option<Vec<u8>> {
        let KeyPart::Property(path) = part else { return None };
        // The names of filters have dots in them.
        let separator = if path.contains('/') { '/' } else { '.' };
        self.proxy.property(&path.split(separator).collect::<Vec<_>>())
    }
}

/// Envoy numbers its connections in the order that it accepts them.
pub fn connection(proxy: &impl Proxy) -> u64 {
    let id = proxy.property(&["connection", "id"]);
    id.and_then(|id| id.try_into().ok()).map_or(0, u64::from_le_bytes)
}
