//! Turns each section into the core's settings, and refuses the combinations that make no sense.

use std::net::IpAddr;

use weir_core::internal::step::SystemStep;
use weir_core::internal::{AdaptiveRule, BreakerRule, LimitRule, RetryRule, SystemRule, WhenDown};
use weir_core::{ConfigError, Duration, Gauge, Rate};

use crate::error::{At, Problem};
use crate::file::*;
use crate::key::{KeyPart, KeySource};
use crate::values::is_token;
use crate::{Heap, Host};

/// Applies each listed setting that the section gives, through the rule's method of the same name.
macro_rules! apply {
    ($at:ident, $rule:ident, $section:ident: $($setting:ident $(.$part:tt)?),+) => {$(
        if let Some(value) = $section.$setting {
            $rule = $at.check($rule.$setting(value $(.$part)?))?;
        }
    )+};
}

impl LimitSection {
    pub fn rate(&self, at: At<'_>) -> Result<Rate, Problem> {
        self.rate.ok_or_else(|| at.fault("rate", "a limit needs a rate, such as 100/s"))
    }

    pub fn entries(&self, rate: Rate) -> u32 {
        self.entries.unwrap_or(rate.count().min(if self.key.is_some() { 32 } else { 1_024 }))
    }

    /// The rule for a limit like this one, but with this rate and burst.
    pub fn rule(&self, at: At<'_>, rate: Rate, burst: Option<u32>) -> Result<LimitRule, Problem> {
        for (is_given, field, owner) in [
            (burst.is_some(), "burst", Algorithm::TokenBucket),
            (self.warm_up.is_some(), "warm_up", Algorithm::WarmUp),
            (self.cold_factor.is_some(), "cold_factor", Algorithm::WarmUp),
            (self.buckets.is_some(), "buckets", Algorithm::SlidingWindow),
            (self.entries.is_some(), "entries", Algorithm::SlidingLog),
        ] {
            if is_given && self.algorithm != owner {
                return Err(at.fault(
                    field,
                    &format!(
                        "{field} is a setting of {}, and this limit is a {}",
                        owner.name(),
                        self.algorithm.name()
                    ),
                ));
            }
        }
        at.require(self.refund_on.len() <= 32, "refund_on", "there can be at most 32 of these")?;
        at.require(
            self.cluster || self.when_down == WhenDown::Local,
            "when_down",
            "when_down needs cluster: true",
        )?;

        let mut rule = at.check(match self.algorithm {
            Algorithm::TokenBucket => LimitRule::token_bucket(rate, burst.unwrap_or(rate.count())),
            Algorithm::LeakyBucket => Ok(LimitRule::leaky_bucket(rate)),
            Algorithm::WarmUp => {
                let warm_up = self.warm_up.ok_or_else(|| {
                    at.fault(
                        "warm_up",
                        "a warm_up limit needs to know how long it takes, such as warm_up: 30s",
                    )
                })?;
                LimitRule::warm_up(rate, warm_up, self.cold_factor.unwrap_or(DEFAULT_COLD_FACTOR))
            }
            Algorithm::FixedWindow => Ok(LimitRule::fixed_window(rate)),
            Algorithm::SlidingWindow => {
                LimitRule::sliding_window(rate, self.buckets.unwrap_or(DEFAULT_BUCKETS))
            }
            Algorithm::SlidingLog => LimitRule::sliding_log(rate, self.entries(rate)),
        })?;
        if self.cluster {
            at.check(rule.for_cluster())?;
            at.require(
                self.queue.or(self.reserve).is_none() && self.start == Start::Full,
                "cluster",
                "a cluster limit cannot have queue, reserve or start",
            )?;
        }
        apply!(at, rule, self: max_wait, queue, reserve, block_for);
        if self.start == Start::Empty {
            rule = at.check(rule.start_empty())?;
        }
        Ok(if self.counts == Counts::Calls { rule.count_calls() } else { rule })
    }
}

/// The `max_keys` of a limit or a bulkhead, once it is found sound.
pub(crate) fn max_keys(
    at: At<'_>,
    key: Option<&KeySource>,
    max_keys: Option<u32>,
) -> Result<Option<u32>, Problem> {
    at.require(key.is_some() || max_keys.is_none(), "max_keys", "max_keys needs a key, such as key: ip")?;
    at.require(max_keys != Some(0), "max_keys", "max_keys must be at least 1")?;
    Ok(max_keys)
}

/// A key that an override or an access list names, as calls will bring it. One that could never match is an error.
pub(crate) fn listed_key(
    at: At<'_>,
    field: &str,
    source: &KeySource,
    name: &str,
) -> Result<Vec<u8>, Problem> {
    at.require(source.parts().len() == 1, field, "keys can be listed only where the key has a single part")?;
    if source.parts() != [KeyPart::Ip] {
        return Ok(name.into());
    }
    match name.parse::<IpAddr>() {
        Ok(address) => Ok(address.to_canonical().to_string().into()),
        Err(_) => Err(at.fault(field, &format!("the key is ip, and \"{name}\" is not a single address"))),
    }
}

impl BulkheadSection {
    pub fn rule(&self, at: At<'_>, host: &Host) -> Result<LimitRule, Problem> {
        let calls = self
            .max_concurrent
            .ok_or_else(|| at.fault("max_concurrent", "a bulkhead needs max_concurrent"))?;
        at.require(
            self.queue == 0 || self.key.is_none(),
            "queue",
            "a bulkhead with a key cannot have a queue",
        )?;
        at.require(
            self.queue > 0 || self.max_wait.is_none(),
            "max_wait",
            "max_wait needs a queue for calls to wait in, such as queue: 10",
        )?;
        at.check(LimitRule::slots(calls, self.max_hold.or(host.slot_expiry)))
    }

    pub fn adaptive_rule(&self, at: At<'_>) -> Result<Option<AdaptiveRule>, Problem> {
        let has_needless_floor = !self.adaptive && self.min_concurrent.is_some();
        at.require(!has_needless_floor, "min_concurrent", "min_concurrent needs adaptive: true")?;
        at.require(
            !self.adaptive || self.key.is_none(),
            "adaptive",
            "a bulkhead with a key cannot be adaptive",
        )?;
        let most = self.max_concurrent.unwrap_or_default();
        let least = self.min_concurrent.unwrap_or(AdaptiveRule::DEFAULT_MIN_CONCURRENT.min(most));
        self.adaptive.then(|| at.check(AdaptiveRule::new(least, most))).transpose()
    }
}

impl BreakerSection {
    pub fn rule(&self, at: At<'_>) -> Result<BreakerRule, Problem> {
        let mut rule = at.check(match self.window_calls {
            Some(calls) => {
                at.require(
                    self.window.is_none(),
                    "window",
                    "a breaker has window or window_calls, not both",
                )?;
                at.require(
                    self.buckets.is_none(),
                    "buckets",
                    "buckets go with window, not with window_calls",
                )?;
                BreakerRule::count_window(calls)
            }
            None => BreakerRule::time_window(
                self.window.unwrap_or(DEFAULT_WINDOW),
                self.buckets.unwrap_or(DEFAULT_BUCKETS),
            ),
        })?;
        apply!(at, rule, self: min_calls, failure_rate.0, slow_call, slow_rate.0, failure_count, consecutive_failures);
        apply!(at, rule, self: open_for, max_open_for, probes, probe_timeout);
        let can_grow = self.max_open_for.is_none_or(|longest| longest >= rule.first_wait());
        at.require(can_grow, "max_open_for", "max_open_for cannot be less than open_for")?;
        Ok(rule)
    }
}

impl RetrySection {
    pub fn rule(&self, at: At<'_>) -> Result<RetryRule, Problem> {
        let mut rule = at.check(RetryRule::new(self.attempts.unwrap_or(DEFAULT_ATTEMPTS)))?;
        apply!(at, rule, self: backoff, factor, max_backoff, deadline, max_retry_after);
        at.require(
            self.budget.is_some() || self.budget_burst.is_none(),
            "budget_burst",
            "budget_burst needs a budget, such as budget: 0.2",
        )?;
        if let Some(budget) = self.budget {
            rule = at.check(rule.budget(budget.0, self.budget_burst.unwrap_or(DEFAULT_BUDGET_BURST)))?;
        }
        rule = self.jitter.map_or(rule, |jitter| rule.jitter(jitter.0));
        Ok(if self.on_refusal { rule.on_refusal() } else { rule })
    }
}

impl SystemSection {
    pub fn rule(&self, at: At<'_>, host: &Host) -> Result<SystemRule, Problem> {
        at.require(
            self.max_concurrent.is_some() || self.max_hold.is_none(),
            "max_hold",
            "max_hold needs max_concurrent",
        )?;
        let with_cap = |calls| -> Result<_, ConfigError> {
            SystemRule::NONE.max_concurrent(calls, self.max_hold.or(host.slot_expiry))
        };
        let mut rule = at.check(self.max_concurrent.map_or(Ok(SystemRule::NONE), with_cap))?;
        apply!(at, rule, self: max_rate, max_latency, step);
        Ok(rule)
    }

    pub fn step(&self, at: At<'_>, host: &Host) -> Result<SystemStep<Heap>, Problem> {
        let mut step = SystemStep::new(self.rule(at, host)?);
        step.renews_slots = self.max_hold.is_none();
        at.require(self.gauges.len() <= 16, "gauges", "there can be at most 16 gauges")?;
        for (name, section) in self.gauges.iter() {
            let fault = |message| at.fault(&format!("gauges.{name}"), message);
            let (threshold, gauge): (_, fn(i64) -> Gauge) = match (section.above, section.below) {
                (Some(threshold), None) => (threshold, Gauge::above),
                (None, Some(threshold)) => (threshold, Gauge::below),
                _ => return Err(fault("a gauge has either above or below")),
            };
            if !(-9e12..=9e12).contains(&threshold) {
                return Err(fault("a gauge's threshold must be from -9e12 to 9e12"));
            }
            let gauge = gauge(crate::gauge_reading(threshold).0);
            step.add_gauge(name, if section.sheds == Sheds::Low { gauge.sheds_only_low() } else { gauge });
        }
        Ok(step)
    }
}

impl ResourceSection {
    pub fn timeout(&self, at: At<'_>) -> Result<Duration, Problem> {
        at.require(
            self.timeout != Some(Duration::ZERO),
            "timeout",
            "timeout must be at least 1us; for none, leave it out",
        )?;
        Ok(self.timeout.unwrap_or(Duration::MAX))
    }

    /// Checks the parts that only an HTTP host uses.
    pub fn check_http(&self, at: At<'_>) -> Result<(), Problem> {
        if let Some(matches) = &self.matches {
            at.require(
                matches.path.is_none() || matches.path_prefix.is_none(),
                "match",
                "a match has path or path_prefix, not both",
            )?;
            for (field, path) in [("match.path", &matches.path), ("match.path_prefix", &matches.path_prefix)]
            {
                let is_plain =
                    path.as_ref().is_none_or(|path| path.starts_with('/') && !path.contains(['?', '#', '*']));
                at.require(is_plain, field, "a path begins with /, and has no query and no wildcard")?;
            }
            at.require(matches.methods.len() <= 32, "match.methods", "there can be at most 32 of these")?;
            let is_method =
                |method: &String| is_token(method) && !method.bytes().any(|byte| byte.is_ascii_lowercase());
            at.require(
                matches.methods.iter().all(is_method),
                "match.methods",
                "a method is one word in capitals, such as POST",
            )?;
            let is_host = matches.host.as_ref().is_none_or(|host| {
                let has_port = host.contains(':') && !host.ends_with(']');
                !host.is_empty() && !host.contains(['/', ' ', '*']) && !has_port
            });
            at.require(
                is_host,
                "match.host",
                "a host is a name such as api.example.com, with no scheme, port or wildcard",
            )?;
        }
        at.require(
            self.cost_header.as_deref().is_none_or(is_token),
            "cost_header",
            "a header has a one-word name",
        )?;
        if let Some(fallback) = &self.fallback {
            at.require(
                fallback.status.is_none_or(|status| (200..600).contains(&status)),
                "fallback.status",
                "a status is from 200 to 599",
            )?;
            for (name, value) in fallback.headers.iter() {
                let is_header =
                    is_token(name) && value.bytes().all(|byte| matches!(byte, b' '..=b'~' | b'\t'));
                at.require(
                    is_header,
                    &format!("fallback.headers.{name}"),
                    "a header has a one-word name, and a value in ASCII on one line",
                )?;
            }
        }
        Ok(())
    }
}
