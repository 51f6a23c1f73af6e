//! The active configuration: the rules that the shared cells follow.
//!
//! Envoy configures the filter with rules that it may then reject, runs old and new rules side by side while a
//! listener drains, and brings old ones back without configuring anything. So rules become active only by serving a
//! request: if they were configured after the active ones, or if the request is on a newer connection than those
//! have seen, since a draining listener gets no new connections.

use bytemuck::{Pod, Zeroable};
use weir_core::{Duration, Instant};

use crate::Proxy;
use crate::shared::Shared;

/// The record's name in the shared data, where workers of other releases look for it.
const RECORD: &str = "reign";
/// Workers change listeners one by one, so for a moment the old one may still get the newest connection.
const GRACE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Active {
    /// A hash of the rules' text.
    rules: u64,
    pub generation: u64,
    pub since: Instant,
    configured_at: Instant,
    newest_connection: u64,
}

/// One worker's rules.
#[derive(Clone, Copy)]
pub struct Configuration {
    /// A hash of their text.
    pub rules: u64,
    pub configured_at: Instant,
}

impl Configuration {
    /// The active configuration, if it is this one. Serving a request on this connection may make it so.
    pub fn activate<P: Proxy>(self, shared: &mut Shared<P>, now: Instant, connection: u64) -> Option<Active> {
        let active = shared.update(RECORD, |stored: Option<Active>| {
            let active = stored.unwrap_or(Active::zeroed());
            let is_newest = connection > active.newest_connection;
            let newest_connection = active.newest_connection.max(connection);
            let is_wanted =
                self.configured_at > active.configured_at || is_newest && now >= active.since + GRACE;
            if stored.is_none() || active.rules != self.rules && is_wanted {
                // Rules that are brought back outrank those that they replace, though those were configured later.
                let configured_at =
                    if self.configured_at > active.configured_at { self.configured_at } else { now };
                let generation = active.generation + 1;
                Some(Active { rules: self.rules, generation, since: now, configured_at, newest_connection })
            } else {
                is_newest.then_some(Active { newest_connection, ..active })
            }
        });
        active.filter(|active| active.rules == self.rules)
    }
}
