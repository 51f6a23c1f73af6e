//! Weir as a proxy-wasm filter. Each of the proxy's workers runs a [`Filter`], and they share one state.
//!
//! The filter reaches its host only through [`Proxy`], so tests can run several against a simulated one.

#![allow(missing_debug_implementations)]

mod active;
mod client;
#[cfg(target_family = "wasm")]
mod envoy;
mod filter;
mod fleet;
mod last_good;
mod loading;
mod metrics;
mod open_keys;
mod outage;
mod property;
mod request;
mod response;
mod retired;
mod shared;
mod stream;
mod waiters;
mod warnings;

use weir_core::Duration;
use weir_rules::http::Reply;

pub use crate::filter::Filter;
pub use crate::retired::Retired;

/// Which of a stream's header maps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Map {
    Request,
    Response,
    Trailers,
}

/// The kinds of metric.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Metric {
    Counter,
    Gauge,
}

/// The answer to a [call](Proxy::call).
pub struct Answer {
    /// `None` if there was none.
    pub status: Option<u16>,
    /// Its ETag.
    pub tag: Option<String>,
    /// Its body.
    pub body: Vec<u8>,
}

/// Why a [call](Proxy::call) could not begin.
#[derive(Clone, Copy, Debug)]
pub enum CallError {
    /// The proxy has no cluster of that name.
    NoCluster,
    /// It has, and failed at once.
    NotSent,
}

/// What the filter needs of its host. Headers and properties are those of the current stream.
pub trait Proxy: Clone {
    /// A clock that never steps, and that every worker shares.
    fn monotonic_time(&self) -> Duration;
    /// The time since the Unix epoch.
    fn unix_time(&self) -> Duration;
    /// Random bits.
    fn random(&self) -> u64;
    /// Has [`Filter::tick`] called after this long, in place of the time that was set before.
    fn tick_after(&self, delay: Duration);
    /// Writes a warning to the proxy's log.
    fn warn(&self, message: &str);

    /// A shared value and its version.
    fn get(&self, key: &str) -> Option<(Vec<u8>, u32)>;
    /// Writes a shared value if it is still at this version, or still missing. Says whether it did.
    fn swap(&self, key: &str, value: &[u8], version: Option<u32>) -> bool;

    /// A header or a trailer.
    fn header(&self, map: Map, name: &str) -> Option<Vec<u8>>;
    /// Every line of a header, where [`header`](Self::header) gives only the first.
    fn header_lines(&self, map: Map, name: &str) -> Vec<Vec<u8>>;
    /// Every line of every header, unless one is not UTF-8.
    fn all_headers(&self, map: Map) -> Option<Vec<(String, String)>>;
    /// The part of the response's body that has just come, given its length.
    fn response_body(&self, length: usize) -> Vec<u8>;
    /// Sets a header of the response.
    fn set_header(&self, name: &str, value: &str);
    /// One of the proxy's properties.
    fn property(&self, path: &[&str]) -> Option<Vec<u8>>;
    /// Gives a stream's access log a value, which it has under `wasm.` and this name.
    fn set_property(&self, stream: u32, name: &str, value: &str);
    /// Lets a paused request go on.
    fn resume(&self, stream: u32);
    /// Answers a request.
    fn reply(&self, stream: u32, reply: &Reply);

    /// Sends an HTTP request to a cluster. Returns the number with which [`Filter::answer`] will be called.
    fn call(
        &self,
        cluster: &str,
        headers: &[(&str, &str)],
        body: &[u8],
        timeout: Duration,
    ) -> Result<u32, CallError>;

    /// Defines a metric, or finds it, and returns its number.
    fn define_metric(&self, kind: Metric, name: &str) -> u32;
    /// Adds to a metric.
    fn add_to_metric(&self, metric: u32, amount: i64);
    /// Sets a gauge.
    fn set_metric(&self, metric: u32, value: u64);
}
