//! Which rules the shared cells follow.
//!
//! Envoy configures the filter with rules that it may then reject, runs old and new rules side by side while a
//! listener drains, and brings old ones back without configuring anything. So rules take over only by serving a
//! request: if they were configured after those that reign, or if the request is on a newer connection than those
//! have seen, since a draining listener gets no new connections.

use bytemuck::{Pod, Zeroable};
use weir_core::{Duration, Instant};

use crate::Proxy;
use crate::shared::Shared;

/// Workers change listeners one by one, so for a moment the old one may still get the newest connection.
const GRACE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Reign {
    /// A hash of the rules' text.
    rules: u64,
    pub generation: u64,
    pub since: Instant,
    configured_at: Instant,
    newest_connection: u64,
}

/// One worker's rules, as a candidate to reign.
#[derive(Clone, Copy)]
pub struct Candidate {
    pub rules: u64,
    pub configured_at: Instant,
}

impl Candidate {
    /// The reign, if it is ours. Serving a request on this connection may take it over.
    pub fn reign<P: Proxy>(self, shared: &mut Shared<P>, now: Instant, connection: u64) -> Option<Reign> {
        let reign = shared.update("reign", |stored: Option<Reign>| {
            let reign = stored.unwrap_or(Reign::zeroed());
            let is_newest = connection > reign.newest_connection;
            let newest_connection = reign.newest_connection.max(connection);
            let is_wanted =
                self.configured_at > reign.configured_at || is_newest && now >= reign.since + GRACE;
            if stored.is_none() || reign.rules != self.rules && is_wanted {
                // Rules that are brought back outrank those that they replace, though those were configured later.
                let configured_at =
                    if self.configured_at > reign.configured_at { self.configured_at } else { now };
                let generation = reign.generation + 1;
                Some(Reign { rules: self.rules, generation, since: now, configured_at, newest_connection })
            } else {
                is_newest.then_some(Reign { newest_connection, ..reign })
            }
        });
        reign.filter(|reign| reign.rules == self.rules)
    }
}
