//! The responses that Weir gives itself: refusals, timeouts and fallbacks.

use std::borrow::Cow;

use weir_core::internal::{Cause, Quota};
use weir_core::{Duration, Instant, Reason};

use super::Exchange;
use super::last_good::Shelf;
use super::template::{Place, Value};
use crate::Mode;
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
    pub body: Vec<u8>,
    /// Why Weir is answering: a reason, `failed` or `timed_out`.
    pub reason: &'static str,
    /// The gRPC status that says the same.
    pub grpc_status: u8,
    /// Whether it is the resource's fallback.
    pub is_fallback: bool,
}

/// Rounded up, so that a client that obeys is not refused again.
pub(super) fn seconds(time: Duration) -> u64 {
    time.as_micros().div_ceil(1_000_000)
}

pub(super) fn add(headers: &mut Headers, name: impl Into<Cow<'static, str>>, value: String) {
    headers.push((name.into(), value));
}

/// Why a request has no response of its own, and what answering it may need.
#[allow(missing_debug_implementations)]
pub struct Occasion<'a> {
    /// What became of it.
    pub cause: Cause,
    /// What its decision said was left.
    pub quota: Option<Quota>,
    /// The [identity](weir_core::internal::Plan::limit_at) of the limit that refused it.
    pub limit: Option<u64>,
    /// The last good responses, and the time by which their ages go.
    pub last_good: Option<(&'a mut dyn Shelf, Instant)>,
}

impl Occasion<'_> {
    fn wait(&self) -> Option<Duration> {
        if let Cause::Refused(refusal) = self.cause { refusal.retry_after() } else { None }
    }
}

impl Reply {
    fn plain(cause: Cause) -> Self {
        let (status, reason) = match cause {
            Cause::Refused(refusal) => {
                let status = match refusal.reason() {
                    Reason::RateLimited | Reason::Blocked | Reason::TooCostly => 429,
                    Reason::Denied => 403,
                    _ => 503,
                };
                (status, refusal.reason().name())
            }
            Cause::TimedOut => (504, "timed_out"),
            _ => (502, "failed"),
        };
        let grpc_status =
            GRPC_STATUSES.iter().position(|known| *known == status).map_or(14, |code| code as u8);
        let body = [reason.as_bytes(), b"\n"].concat();
        Self { status, reason, grpc_status, headers: Vec::new(), body, is_fallback: false }
    }

    fn add_unless_present(&mut self, header: &'static str, value: String) {
        if !self.headers.iter().any(|(name, _)| name == header) {
            add(&mut self.headers, header, value);
        }
    }
}

impl Exchange {
    fn fallback(&self) -> Option<&FallbackSection> {
        self.section().filter(|section| section.mode != Mode::DryRun)?.fallback.as_ref()
    }

    /// The resource's fallback, if it has one for this occasion. Without one, a failure keeps its own response.
    pub fn stand_in(&self, occasion: &mut Occasion<'_>) -> Option<Reply> {
        let (fallback, mut reply) = (self.fallback()?, Reply::plain(occasion.cause));
        if !fallback.answers(reply.reason) {
            return None;
        }
        let stale = self.lookup.as_ref().zip(occasion.last_good.as_mut());
        if stale.and_then(|(lookup, (shelf, now))| lookup.recall(*shelf, *now, &mut reply)).is_none() {
            let FallbackSection { status, headers, body, .. } =
                Some(fallback).filter(|it| it.has_fixed_response())?;
            (reply.status, reply.body) = (status.unwrap_or(200), body.as_bytes().into());
            for (name, value) in headers.iter() {
                add(&mut reply.headers, name.to_ascii_lowercase(), value.clone());
            }
        }
        Some(self.finish(Reply { is_fallback: true, ..reply }, occasion))
    }

    /// What to answer when there is no response to pass on.
    pub fn reply(&self, occasion: &mut Occasion<'_>) -> Reply {
        if let Some(reply) = self.stand_in(occasion) {
            return reply;
        }
        let mut reply = Reply::plain(occasion.cause);
        let reason = reply.reason;
        if let Some(response) =
            self.endpoint().responses.find(reason).or_else(|| self.rules.index.responses.find(reason))
        {
            response.apply(&mut reply, &|value| match value {
                Value::Reason => Some(reason.into()),
                Value::RetryAfter => occasion.wait().map(|wait| seconds(wait).to_string().into()),
                Value::Limit => self.rules.limit_label(occasion.limit?).map(Vec::from),
                Value::Resource => self.resource().map(Vec::from),
                Value::Key(name) => self.key(name).map(Vec::from),
            });
        }
        reply.add_unless_present("content-type", "text/plain".into());
        self.finish(reply, occasion)
    }

    fn finish(&self, mut reply: Reply, occasion: &Occasion<'_>) -> Reply {
        add(&mut reply.headers, "x-weir-reason", reply.reason.into());
        let limit = occasion.limit.filter(|_| self.rules.file.dialect() != Dialect::None);
        if let Some(label) = limit.and_then(|limit| self.rules.limit_label(limit)) {
            add(&mut reply.headers, "x-weir-limit", Place::Header.escape(label.as_bytes()));
        }
        // On a redirect it would tell the client to wait before following.
        if let Some(wait) = occasion.wait().filter(|_| reply.status >= 400) {
            reply.add_unless_present("retry-after", seconds(wait).to_string());
        }
        // A cache must not keep a stand-in after the real thing is back.
        if reply.is_fallback || !matches!(reply.status, 403 | 429 | 500..) {
            reply.add_unless_present("cache-control", "no-store".into());
        }
        self.describe(occasion.quota, occasion.wait(), &mut reply.headers);
        reply
    }
}
