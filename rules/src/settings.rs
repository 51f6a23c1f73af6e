//! Turns each section into the core's settings, and refuses the combinations that make no sense.

use weir_core::internal::step::SystemStep;
use weir_core::internal::{
    AdaptiveRule, Allows, BreakerRule, Calendar, LimitRule, RetryRule, SystemRule, WhenDown,
};
use weir_core::{ConfigError, Duration, Gauge, Rate};

use crate::error::{At, Problem};
use crate::file::*;
use crate::http::last_good::Bounds;
use crate::http::responses::check_head;
use crate::key::KeySource;
use crate::rate::{LimitRate, Period};
use crate::values::{OwnRate, is_token};
use crate::{Heap, Host};

/// Applies each listed setting that the section gives, through the rule's method of the same name.
macro_rules! apply {
    ($at:ident, $rule:ident, $section:ident: $($setting:ident $(.$part:tt)?),+) => {$(
        if let Some(value) = $section.$setting {
            $rule = $at.check($rule.$setting(value $(.$part)?))?;
        }
    )+};
}

/// What a limit, one of its overrides or one of its tiers allows.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Terms {
    pub rate: LimitRate,
    pub burst: Option<u32>,
    pub allows: Allows,
}

impl LimitSection {
    /// Its own terms, or those of an override or a tier.
    pub fn terms(&self, at: At<'_>, own: Option<&OwnRate>) -> Result<Terms, Problem> {
        let settings = own.and_then(|own| own.0.as_ref());
        let rate = settings.and_then(|own| own.rate).or(self.rate);
        let rate = rate.ok_or_else(|| at.fault("rate", "a limit needs a rate, such as 100/s"))?;
        let allows = match own {
            Some(OwnRate(None)) => Allows::Everything,
            _ if rate.count == 0 => Allows::Nothing,
            _ => Allows::Rate,
        };
        Ok(Terms { rate, burst: settings.and_then(|own| own.burst).or(self.burst), allows })
    }

    pub fn entries(&self, rate: LimitRate) -> u32 {
        self.entries.unwrap_or(rate.count.clamp(1, if self.key.is_some() { 32 } else { 1_024 }))
    }

    /// The rule for a limit like this one, but on these terms. A log has this many `entries`, or as many as suit its rate.
    pub fn rule(&self, at: At<'_>, terms: Terms, entries: Option<u32>) -> Result<LimitRule, Problem> {
        let (burst, entries) = (terms.burst, entries.unwrap_or(self.entries(terms.rate)));
        // A rate of zero is never asked, but its rule keeps what was spent before.
        let count = if terms.rate.count == 0 { self.reserve.unwrap_or(0).max(1) } else { terms.rate.count };
        let rate = Rate::new(count, terms.rate.length());
        at.require(
            terms.rate.period != Period::Month || self.algorithm == Algorithm::FixedWindow,
            "rate",
            "a month is the calendar's, so it needs algorithm: fixed_window; for a rolling one, write /30d",
        )?;
        for (is_given, field, owner) in [
            (burst.is_some(), "burst", Algorithm::TokenBucket),
            (self.warm_up.is_some(), "warm_up", Algorithm::WarmUp),
            (self.cold_factor.is_some(), "cold_factor", Algorithm::WarmUp),
            (self.buckets.is_some(), "buckets", Algorithm::SlidingWindow),
            (self.utc_offset.is_some(), "utc_offset", Algorithm::FixedWindow),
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
            // A small bucket would be full again, and forget it.
            Algorithm::TokenBucket if terms.rate.count == 0 => {
                let most = ((1 << 51) / rate.period().as_micros()).min(u32::MAX.into()) as u32;
                LimitRule::token_bucket(rate, burst.unwrap_or(most.max(count)))
            }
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
            Algorithm::FixedWindow => Ok(match terms.rate.calendar(self.utc_offset.unwrap_or_default()) {
                calendar if calendar == Calendar::default() => LimitRule::fixed_window(rate),
                calendar => LimitRule::fixed_window(rate).on_calendar(calendar),
            }),
            Algorithm::SlidingWindow => {
                LimitRule::sliding_window(rate, self.buckets.unwrap_or(DEFAULT_BUCKETS))
            }
            Algorithm::SlidingLog => LimitRule::sliding_log(rate, entries),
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

/// The `max_keys` of a limit, a bulkhead or a breaker, once it is found sound.
pub(crate) fn max_keys(
    at: At<'_>,
    key: Option<&KeySource>,
    max_keys: Option<u32>,
) -> Result<Option<u32>, Problem> {
    at.require(key.is_some() || max_keys.is_none(), "max_keys", "max_keys needs a key, such as key: ip")?;
    at.require(max_keys != Some(0), "max_keys", "max_keys must be at least 1")?;
    Ok(max_keys)
}

impl BulkheadSection {
    pub fn rule(&self, at: At<'_>, host: &Host) -> Result<LimitRule, Problem> {
        let calls = self
            .max_concurrent
            .ok_or_else(|| at.fault("max_concurrent", "a bulkhead needs max_concurrent"))?;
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
                !matches.is_empty(),
                "match",
                "this list is empty; to take every request, write match: {}",
            )?;
            matches.with_fields().try_for_each(|(field, one)| one.check(At(&format!("{}.{field}", at.0))))?;
        }
        at.require(
            self.cost_header.as_deref().is_none_or(is_token),
            "cost_header",
            "a header has a one-word name",
        )?;
        let Some(fallback) = &self.fallback else { return Ok(()) };
        let has_causes = fallback.on.as_ref().is_none_or(|on| (1..=32).contains(&on.len()));
        at.require(has_causes, "fallback.on", "this lists from 1 to 32 causes; for all, leave it out")?;
        check_head(At(&format!("{}.fallback", at.0)), fallback.status, &fallback.headers)
    }
}

impl LastGoodSection {
    /// `resource` is the identity of the one that it is in.
    pub fn bounds(&self, at: At<'_>, resource: u64) -> Result<Bounds, Problem> {
        let max_age = self.max_age.filter(|age| !age.is_zero());
        let max_age =
            max_age.ok_or_else(|| at.fault("max_age", "last_good needs a max_age, such as 5min"))?;
        let max_bytes = self.max_bytes.unwrap_or(DEFAULT_LAST_GOOD_BYTES);
        let max_entries = self.max_entries.unwrap_or(DEFAULT_LAST_GOOD_ENTRIES);
        at.require((1..=4 << 20).contains(&max_bytes), "max_bytes", "max_bytes must be from 1 to 4194304")?;
        at.require((1..=4_096).contains(&max_entries), "max_entries", "max_entries must be from 1 to 4096")?;
        Ok(Bounds { resource, max_age, max_bytes, max_entries })
    }
}
