//! What a request says of its client. Envoy takes the request's headers away once it has gone upstream, so they are
//! read on arrival. Each is a call to the host, so only those that can matter are.

use weir_core::{Duration, Instant};
use weir_rules::http::Client;

use crate::response::number;
use crate::{Map, Proxy};

/// Envoy's timers can fire a little early, and `grpc_timeout_header_offset` shortens a client's deadline.
const DEADLINE_SLACK: Duration = Duration::from_millis(250);
/// Envoy obeys these from an internal client.
const ENVOY_TIMEOUTS: [&str; 3] = [
    "x-envoy-upstream-rq-timeout-ms",
    "x-envoy-upstream-rq-per-try-timeout-ms",
    "x-envoy-upstream-stream-duration-ms",
];

#[derive(Default)]
pub struct ClientState {
    /// Whether it has more of its request to send.
    pub is_uploading: bool,
    pub is_grpc: bool,
    /// To Envoy, a request for a WebSocket or another tunnel is one whose body never ends.
    wants_tunnel: bool,
    /// The earliest deadline that it set for itself.
    pub deadline: Option<Instant>,
}

impl ClientState {
    /// Reads the current request. Its deadline matters only to a breaker or an adaptive bulkhead.
    pub fn read(proxy: &impl Proxy, now: Instant, has_body: bool, judges_upstream: bool) -> Self {
        let header = |name| proxy.header(Map::Request, name);
        let kind = has_body.then(|| header("content-type")).flatten();
        let is_grpc = kind.as_ref().is_some_and(|kind| kind.starts_with(b"application/grpc"));
        let wants_tunnel = has_body
            && kind.is_none()
            && (header("upgrade").is_some() || header(":method").is_some_and(|method| method == b"CONNECT"));
        let deadline = judges_upstream.then(|| timeout(proxy)).flatten().map(|timeout| now + timeout);
        Self { is_uploading: has_body, is_grpc, wants_tunnel, deadline }
    }

    /// What it is doing now, given whether a good response has begun.
    pub fn at(&self, now: Instant, has_response: bool) -> Client {
        if self.wants_tunnel && has_response {
            Client::Tunnelling
        } else if self.is_uploading && !self.wants_tunnel {
            Client::Sending
        } else if self.deadline.is_some_and(|deadline| deadline <= now + DEADLINE_SLACK) {
            Client::PastDeadline
        } else {
            Client::Waiting
        }
    }
}

fn timeout(proxy: &impl Proxy) -> Option<Duration> {
    let header = |name| proxy.header(Map::Request, name);
    let names: &[&str] = if header("x-envoy-internal").is_some() { &ENVOY_TIMEOUTS } else { &[] };
    let millis = names.iter().filter_map(|name| number::<u64>(&header(name)?));
    let grpc = header("grpc-timeout").and_then(|text| grpc_timeout_micros(&text));
    // To Envoy, zero is no timeout.
    let micros = millis.map(|millis| millis.saturating_mul(1_000)).chain(grpc).filter(|micros| *micros > 0);
    micros.min().map(Duration::from_micros)
}

fn grpc_timeout_micros(text: &[u8]) -> Option<u64> {
    let (unit, count) = text.split_last()?;
    let count: u64 = number(count)?;
    let micros = match unit {
        b'H' => 3_600_000_000,
        b'M' => 60_000_000,
        b'S' => 1_000_000,
        b'm' => 1_000,
        b'u' => 1,
        b'n' => return Some(count.div_ceil(1_000)),
        _ => return None,
    };
    Some(count.saturating_mul(micros))
}
