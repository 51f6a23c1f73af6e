//! What the current response says of the upstream's health.

use weir_core::Outcome;
use weir_rules::http::{Exchange, GRPC_STATUSES};

use crate::{Map, Proxy};

fn number<T: std::str::FromStr>(proxy: &impl Proxy, map: Map, name: &str) -> Option<T> {
    str::from_utf8(&proxy.header(map, name)?).ok()?.parse().ok()
}

pub fn status(proxy: &impl Proxy) -> u16 {
    number(proxy, Map::Response, ":status").unwrap_or(502)
}

/// The HTTP status that a `grpc-status` stands for.
pub fn grpc_status(proxy: &impl Proxy, map: Map) -> Option<u16> {
    number(proxy, map, "grpc-status").map(|code: usize| GRPC_STATUSES.get(code).copied().unwrap_or(500))
}

pub fn is_grpc(proxy: &impl Proxy) -> bool {
    proxy.header(Map::Response, "content-type").is_some_and(|kind| kind.starts_with(b"application/grpc"))
}

enum Author {
    Upstream,
    /// Envoy, because the upstream could not be reached, reset the stream or was too slow.
    EnvoyForUpstream,
    /// Another filter, or Envoy for a reason of its own.
    Other,
}

fn author(proxy: &impl Proxy) -> Author {
    let details = proxy.property(&["response", "code_details"]).unwrap_or_default();
    let blames = [&b"upstream_"[..], b"no_healthy_upstream", b"response_timeout"];
    match &details[..] {
        // The last two stand in for an upstream, when someone is trying the rules out.
        b"via_upstream" | b"direct_response" | b"fault_filter_abort" => Author::Upstream,
        details if blames.iter().any(|start| details.starts_with(start)) => Author::EnvoyForUpstream,
        _ => Author::Other,
    }
}

/// Asking who wrote a response is dear, so it is done only for errors.
pub fn outcome(proxy: &impl Proxy, exchange: &Exchange, status: u16) -> Outcome {
    match if status < 400 { Author::Upstream } else { author(proxy) } {
        Author::Upstream => exchange.outcome(status),
        Author::EnvoyForUpstream => Outcome::Failure,
        Author::Other => Outcome::Ignored,
    }
}

/// Whether the upstream is why a response stopped short.
pub fn was_reset(proxy: &impl Proxy) -> bool {
    matches!(author(proxy), Author::EnvoyForUpstream)
}
