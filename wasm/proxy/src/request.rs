//! The current request, as the rules' HTTP side reads it.

use std::cell::OnceCell;
use std::net::IpAddr;

use weir_rules::KeyPart;
use weir_rules::http::{Request, address};

use crate::warnings::Warnings;
use crate::{Map, Proxy, property};

const FORWARDED_FOR: &str = "x-forwarded-for";
const FORGEABLE: &str = "Envoy found a client's address at the end of X-Forwarded-For, which the client may have \
    written, so such clients count as having no address and share one allowance; set use_remote_address in Envoy, \
    or http.trust_envoy in the rules if Envoy is configured to find the real address";

pub struct Current<'a, P> {
    proxy: &'a P,
    warnings: &'a Warnings<P>,
    /// The rules' `http.trust_envoy`.
    trusts_envoy: bool,
    source: OnceCell<Option<Vec<u8>>>,
}

impl<'a, P: Proxy> Current<'a, P> {
    pub fn new(proxy: &'a P, warnings: &'a Warnings<P>, trusts_envoy: bool) -> Self {
        Self { proxy, warnings, trusts_envoy, source: OnceCell::new() }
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
        if name != "cookie" {
            return self.proxy.header(Map::Request, name);
        }
        Some(self.proxy.header_lines(Map::Request, name).join(&b"; "[..]))
    }

    fn whole_header(&self, name: &str) -> Option<Vec<u8>> {
        let lines = self.proxy.header_lines(Map::Request, name);
        (!lines.is_empty()).then(|| lines.join(&b", "[..]))
    }

    fn all_headers(&self) -> Option<Vec<(String, String)>> {
        self.proxy.all_headers(Map::Request)
    }

    fn claim(&self, path: &[&str]) -> Option<Vec<u8>> {
        let claim = property::claim(self.proxy, path);
        if claim.is_none() {
            self.warnings.check_once("jwt", || property::claim_problem(self.proxy));
        }
        claim
    }

    /// The JWT filter takes a token out of the request once it has verified it.
    fn is_signed_in(&self) -> bool {
        property::has_token(self.proxy)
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

    /// Without `use_remote_address`, Envoy believes the last entry, whoever wrote it. A filter cannot tell that from
    /// an Envoy that has been told to trust the entry, so the rules must say so.
    fn peer(&self) -> Option<Vec<u8>> {
        let is_forgeable = !self.trusts_envoy
            && self.source_is_hearsay()
            && self.header(FORWARDED_FOR).is_some_and(|forwarded| self.ends_with_source(&forwarded));
        if is_forgeable {
            self.warnings.check_once(FORWARDED_FOR, || Some(FORGEABLE.into()));
        }
        self.source().filter(|_| !is_forgeable).map(Vec::from)
    }

    fn key(&self, part: &KeyPart) -> Option<Vec<u8>> {
        let KeyPart::Property(path) = part else { return None };
        property::key(self.proxy, path, self.warnings)
    }
}

/// Envoy numbers its connections in the order that it accepts them.
pub fn connection(proxy: &impl Proxy) -> u64 {
    let id = proxy.property(&["connection", "id"]);
    id.and_then(|id| id.try_into().ok()).map_or(0, u64::from_le_bytes)
}
