//! The HTTP side of a rule file, for the JavaScript middleware and the proxy filter. It may change in any release.

mod blame;
pub(crate) mod client;
mod path;
pub(crate) mod reply;
pub(crate) mod route;

use std::cell::LazyCell;
use std::net::IpAddr;
use std::sync::Arc;

use weir_core::internal::{Cause, Quota};
use weir_core::{Call, Duration, NamedKey, Outcome};

pub use self::blame::{Client, Ending};
pub use self::client::address;
pub use self::reply::{GRPC_STATUSES, Headers, Reply};
use self::reply::{Policy, least_remaining};
use self::route::Router;
use crate::file::{Dialect, ResourceSection};
use crate::values::Status;
use crate::{KeyPart, Problem, RuleFile};

/// A request, as its host has it.
pub trait Request {
    /// A header by its name in lower case, or one of `:method`, `:authority` and `:path`.
    fn header(&self, name: &str) -> Option<Vec<u8>>;

    /// X-Forwarded-For, as it arrived.
    fn forwarded_for(&self) -> Option<Vec<u8>> {
        self.header("x-forwarded-for")
    }

    /// The address at the other end of the connection, as text.
    fn peer(&self) -> Option<Vec<u8>>;

    /// The kind of key that only the host knows: `key`, or a `property`.
    fn key(&self, part: &KeyPart) -> Option<Vec<u8>>;
}

/// What is worked out at load, so that a request searches for little.
#[derive(Clone, Debug, Default)]
pub(crate) struct Index {
    pub router: Router,
    /// One for each resource.
    pub endpoints: Vec<Endpoint>,
    /// Sorted by limit.
    pub policies: Vec<Policy>,
    /// The addresses that overrides and access lists name, as keys, sorted.
    pub listed_clients: Vec<Vec<u8>>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Endpoint {
    /// A bit for each of the file's key sources that the resource uses.
    pub key_sources: u64,
    /// Each status that brings a refund, with the position of the limit that gives it.
    pub refunds: Vec<(Status, usize)>,
}

impl RuleFile {
    /// The resources that no request can match.
    #[doc(hidden)]
    pub fn unmatched_resources(&self) -> impl Iterator<Item = &str> {
        self.file
            .resources
            .iter()
            .filter(|(_, section)| section.matches.is_none())
            .map(|(name, _)| name.as_str())
    }

    /// The position of the resource that a request matches.
    #[doc(hidden)]
    pub fn route(&self, request: &dyn Request) -> Option<usize> {
        self.index.router.resource(request)
    }

    /// The key of a client: its address or, in IPv6, its network, unless the rules name the address itself.
    pub(crate) fn client_key(&self, client: IpAddr) -> Vec<u8> {
        let exact = client.to_string().into_bytes();
        if client.is_ipv4() || self.index.listed_clients.binary_search(&exact).is_ok() {
            return exact;
        }
        self.file.http.as_ref().unwrap_or(&Default::default()).network_of(client).to_string().into_bytes()
    }

    /// Whether `X-Forwarded-For` is read.
    #[doc(hidden)]
    pub fn trusts_hops(&self) -> bool {
        self.file.http.as_ref().is_some_and(|http| http.trusted_hops > 0)
    }

    /// Whether the address that Envoy gives is the client's, wherever Envoy found it.
    #[doc(hidden)]
    pub fn trusts_envoy(&self) -> bool {
        self.file.http.as_ref().is_some_and(|http| http.trust_envoy)
    }

    /// Whether requests need a key that only their host knows. They all go to the resource at this position or,
    /// with none, each to the one that it matches.
    #[doc(hidden)]
    pub fn needs_host_key(&self, resource: Option<usize>) -> bool {
        let is_from_host = |part: &KeyPart| matches!(part, KeyPart::Given | KeyPart::Property(_));
        let mut used = 0;
        for (position, (_, section)) in self.file.resources.iter().enumerate() {
            if resource.map_or(section.matches.is_some(), |only| only == position) {
                used |= self.index.endpoints[position].key_sources;
            }
        }
        let mut sources = self.key_sources().enumerate();
        sources.any(|(bit, source)| used >> bit & 1 != 0 && source.parts().iter().any(is_from_host))
    }

    /// Whether the resource at this position has `retry`.
    #[doc(hidden)]
    pub fn retries(&self, resource: usize) -> bool {
        self.file.resources.get(resource).is_some_and(|(_, section)| section.retry.is_some())
    }

    /// The [warnings](Self::warnings) about what requests match.
    #[doc(hidden)]
    pub fn route_warnings(&self) -> Vec<Problem> {
        self.file.route_warnings()
    }
}

/// One request, from its headers to its response. It keeps the rules that it arrived under.
#[derive(Clone, Debug)]
pub struct Exchange {
    rules: Arc<RuleFile>,
    resource: Option<usize>,
    /// The identity of each key's name, with what [`KeySource::join`](crate::KeySource::join) gave.
    keys: Vec<(u64, (Vec<u8>, bool))>,
    cost: u32,
    is_exempt: bool,
}

impl Exchange {
    /// Reads a request. It is a call to the resource at this position, or to none.
    pub fn new(rules: &Arc<RuleFile>, request: &dyn Request, resource: Option<usize>) -> Self {
        let (index, http) = (&rules.index, &rules.file.http);
        let mut exchange =
            Self { rules: rules.clone(), resource, keys: Vec::new(), cost: 1, is_exempt: false };
        let Some((endpoint, (_, section))) = resource
            .and_then(|position| index.endpoints.get(position).zip(rules.file.resources.get(position)))
        else {
            return exchange;
        };

        let direct = Default::default();
        let http = http.as_ref().unwrap_or(&direct);
        let client = LazyCell::new(|| http.client(request));
        let client_key = || client.map(|client| rules.client_key(client));
        for (bit, (name, source)) in rules.key_sources.iter().enumerate() {
            if endpoint.key_sources >> bit & 1 != 0
                && let Some(found) = source.join(&mut |part| part.find(request, &client_key))
            {
                exchange.keys.push((*name, found));
            }
        }
        exchange.is_exempt =
            http.exempt.iter().any(|network| client.is_some_and(|client| network.contains(client)));
        let stated = section.cost_header.as_ref().and_then(|name| request.header(&name.to_ascii_lowercase()));
        // A client writes this, so zero is not free.
        exchange.cost =
            stated.and_then(|text| count(&text)).map(|cost| cost.max(1)).or(section.cost).unwrap_or(1);
        exchange
    }

    /// Its resource's name.
    pub fn resource(&self) -> Option<&str> {
        self.rules.name(self.resource)
    }

    fn section(&self) -> Option<&ResourceSection> {
        self.rules.file.resources.get(self.resource?).map(|(_, section)| section)
    }

    /// Its keys, for [`call`](Self::call).
    pub fn keys(&self) -> Vec<NamedKey<'_>> {
        self.keys
            .iter()
            .map(|(name, (key, is_partial))| NamedKey::identified(*name, key.into(), *is_partial))
            .collect()
    }

    /// Gives a call this request's keys and cost. It asks for its quota if the response will tell of it.
    pub fn call<'a>(&self, call: Call<'a>, keys: &'a [NamedKey<'a>]) -> Call<'a> {
        let tells_quota = self.rules.file.dialect() != Dialect::None;
        call.keys(keys).cost(self.cost).exempt(self.is_exempt).with_quota(tells_quota)
    }

    /// How an ending counts.
    pub fn outcome(&self, ending: Ending, client: Client) -> Outcome {
        self.rules.outcome(self.resource, ending, client)
    }

    /// Whether a breaker or an adaptive bulkhead judges the upstream by it.
    pub fn judges_upstream(&self) -> bool {
        let is_adaptive =
            |section: &ResourceSection| section.bulkhead.as_ref().is_some_and(|slots| slots.adaptive);
        self.section().is_some_and(|section| section.breaker.is_some() || is_adaptive(section))
    }

    /// A bit for the position of each limit that gives its charge back on this status.
    pub fn refunds(&self, status: u16) -> u8 {
        let endpoint = self.resource.and_then(|position| self.rules.index.endpoints.get(position));
        let refunds = endpoint.iter().flat_map(|endpoint| &endpoint.refunds);
        refunds
            .filter(|(on, _)| on.covers(status))
            .fold(0, |positions, (_, position)| positions | 1 << position)
    }

    /// Whether a failed response is replaced.
    pub fn has_fallback(&self) -> bool {
        self.section()
            .is_some_and(|section| section.fallback.is_some() && section.mode != crate::Mode::DryRun)
    }

    /// What to answer when there is no response to pass on.
    pub fn reply(&self, cause: Cause, quota: Option<Quota>) -> Reply {
        let mut reply = Reply::new(cause, self.section().and_then(|section| section.fallback.as_ref()));
        let wait = if let Cause::Refused(refusal) = cause { refusal.retry_after() } else { None };
        self.describe(quota, wait, &mut reply.headers);
        reply
    }

    /// The headers to set on the response of a request that was admitted. `present` gives all of one of the
    /// response's own headers.
    ///
    /// A client must not be told that it has more left than the upstream said. So there are none for the
    /// upstream's own 429, or where its headers are as strict as ours or cannot be read.
    pub fn headers(
        &self,
        quota: Option<Quota>,
        status: u16,
        present: &dyn Fn(&str) -> Option<Vec<u8>>,
    ) -> Headers {
        let (dialect, mut headers) = (self.rules.file.dialect(), Vec::new());
        let is_strictest = |quota: &Quota| {
            let theirs = dialect.remaining_header().and_then(present);
            theirs.is_none_or(|theirs| least_remaining(&theirs) > Some(quota.usage.remaining()))
        };
        self.describe(quota.filter(|quota| status != 429 && is_strictest(quota)), None, &mut headers);
        headers
    }

    fn describe(&self, quota: Option<Quota>, wait: Option<Duration>, headers: &mut Headers) {
        let (Some(quota), policies) = (quota, &self.rules.index.policies) else { return };
        if let Ok(found) = policies.binary_search_by_key(&quota.limit, |policy| policy.limit) {
            policies[found].describe(self.rules.file.dialect(), quota, wait, headers);
        }
    }
}

/// Reads a header's whole number. One that is too large to hold is the largest.
fn count(text: &[u8]) -> Option<u32> {
    let digits = Some(text.trim_ascii()).filter(|digits| !digits.is_empty())?;
    let push = |count: u32, digit: &u8| {
        Some(count.saturating_mul(10).saturating_add(char::from(*digit).to_digit(10)?))
    };
    digits.iter().try_fold(0, push)
}
