//! What a client is told: statuses, `Retry-After` and the RateLimit headers.

use std::borrow::Cow;

use weir_core::internal::{Cause, Quota};
use weir_core::{Duration, Rate, Reason};

use super::count;
use crate::file::{Dialect, FallbackSection};

/// Headers, with their names in lower case.
pub type Headers = Vec<(Cow<'static, str>, String)>;

/// The HTTP status that each gRPC status stands for, by its number.
pub const GRPC_STATUSES: [u16; 17] =
    [200, 499, 500, 400, 504, 404, 409, 403, 429, 400, 409, 400, 501, 500, 503, 500, 401];

/// A response that Weir gives itself.
#[derive(Debug)]
pub struct Reply {
    /// Its status.
    pub status: u16,
    /// Its headers.
    pub headers: Headers,
    /// Its body.
    pub body: String,
    /// Why Weir is answering: a reason, `failed` or `timed_out`.
    pub reason: &'static str,
    /// The gRPC status that says the same.
    pub grpc_status: u8,
    /// Whether it is the resource's fallback.
    pub is_fallback: bool,
}

/// How a limit is described to clients.
#[derive(Clone, Debug)]
pub(crate) struct Policy {
    pub limit: u64,
    /// With its quotes.
    name: String,
    /// How many calls its window allows.
    count: u64,
    /// The value of `RateLimit-Policy`.
    statement: String,
}

/// Rounded up, so that a client that obeys is not refused again.
fn seconds(time: Duration) -> u64 {
    time.as_micros().div_ceil(1_000_000)
}

pub(super) fn add(headers: &mut Headers, name: impl Into<Cow<'static, str>>, value: String) {
    headers.push((name.into(), value));
}

impl Dialect {
    /// The header that says how much is left.
    pub(super) const fn remaining_header(self) -> Option<&'static str> {
        match self {
            Self::Draft11 | Self::Draft12 => Some("ratelimit"),
            Self::XRateLimit => Some("x-ratelimit-remaining"),
            Self::None => None,
        }
    }
}

/// The least that such a header says is left, in any dialect and among all the limits that it lists.
pub(super) fn least_remaining(header: &[u8]) -> Option<u32> {
    let parts = header.split(|byte| b",;".contains(byte)).map(<[u8]>::trim_ascii);
    parts.filter_map(|part| count(if let [b'r' | b'a', b'=', left @ ..] = part { left } else { part })).min()
}

impl Policy {
    pub fn new(limit: u64, name: &str, rate: Rate) -> Self {
        // What cannot stand between a header's quotes becomes an underscore.
        let plain = name.replace(|letter| !matches!(letter, ' '..='~') || matches!(letter, '"' | '\\'), "_");
        let name = format!("\"{plain}\"");
        let (count, period) = (u64::from(rate.count()), rate.period().as_micros());
        // The window is in whole seconds, so 5/100ms is told as 50 in 1.
        let window = seconds(rate.period());
        let count =
            if period % 1_000_000 == 0 { count } else { count.saturating_mul(window * 1_000_000) / period };
        Self { limit, count, statement: format!("{name};q={count};w={window}"), name }
    }

    pub(super) fn describe(
        &self,
        dialect: Dialect,
        quota: Quota,
        wait: Option<Duration>,
        headers: &mut Headers,
    ) {
        let remaining = u64::from(quota.usage.remaining());
        let reset = seconds(wait.filter(|_| quota.has_refused).unwrap_or(quota.usage.reset_after()));

        let (left, time) = match dialect {
            Dialect::None => return,
            Dialect::XRateLimit => {
                add(headers, "x-ratelimit-limit", self.count.to_string());
                add(headers, "x-ratelimit-remaining", remaining.to_string());
                return add(headers, "x-ratelimit-reset", reset.to_string());
            }
            Dialect::Draft11 => (";r=", ";t="),
            Dialect::Draft12 => (";a=", ";w="),
        };
        add(headers, "ratelimit-policy", self.statement.clone());
        // Every response has this, and `format!` takes several times as long.
        let [mut first, mut second] = [itoa::Buffer::new(); 2];
        add(
            headers,
            "ratelimit",
            [&self.name, left, first.format(remaining), time, second.format(reset)].concat(),
        );
    }
}

impl Reply {
    /// The reply to a request that has no response of its own. A denied caller gets no fallback.
    pub(super) fn new(cause: Cause, fallback: Option<&FallbackSection>) -> Self {
        let (status, reason, wait) = match cause {
            Cause::Refused(refusal) => {
                let status = match refusal.reason() {
                    Reason::RateLimited | Reason::Blocked | Reason::TooCostly => 429,
                    Reason::Denied => 403,
                    _ => 503,
                };
                (status, refusal.reason().name(), refusal.retry_after())
            }
            Cause::TimedOut => (504, "timed_out", None),
            _ => (502, "failed", None),
        };
        let grpc_status =
            GRPC_STATUSES.iter().position(|known| *known == status).map_or(14, |code| code as u8);
        let mut reply = Self {
            status,
            reason,
            grpc_status,
            headers: Vec::new(),
            body: format!("{reason}\n"),
            is_fallback: false,
        };
        match fallback.filter(|_| status != 403) {
            Some(FallbackSection { status, headers, body }) => {
                (reply.status, reply.body, reply.is_fallback) = (status.unwrap_or(200), body.clone(), true);
                for (name, value) in headers.iter() {
                    add(&mut reply.headers, name.to_ascii_lowercase(), value.clone());
                }
            }
            None => add(&mut reply.headers, "content-type", "text/plain".into()),
        }
        add(&mut reply.headers, "x-weir-reason", reason.into());
        // On a redirect it would tell the client to wait before following.
        if let Some(wait) = wait.filter(|_| reply.status >= 400 && !reply.has("retry-after")) {
            add(&mut reply.headers, "retry-after", seconds(wait).to_string());
        }
        // A cache must not keep a stand-in after the real thing is back.
        if reply.is_fallback && !reply.has("cache-control") {
            add(&mut reply.headers, "cache-control", "no-store".into());
        }
        reply
    }

    fn has(&self, header: &str) -> bool {
        self.headers.iter().any(|(name, _)| name == header)
    }
}
