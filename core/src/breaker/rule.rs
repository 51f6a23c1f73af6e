//! A breaker's settings, and the criteria for opening.

use bytemuck::{Pod, Zeroable};

use super::circuit::CircuitHead;
use super::history::Tally;
use crate::error::require;
use crate::limiter::rule::{LimitRule, Method};
use crate::time::Span;
use crate::{ConfigError, Duration, Share};

/// A breaker's settings, as plain data that is stored beside its state. Zero means "not set".
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[repr(C)]
pub struct BreakerRule {
    failure_rate: Share,
    slow_rate: Share,
    /// Unset for a count window.
    pub(super) window: Span,
    pub(super) slow_call: Span,
    open_for: Span,
    max_open_for: Span,
    pub(super) probe_timeout: Span,
    /// The calls in a count window, or the buckets in a time window.
    pub(super) size: u16,
    min_calls: u16,
    failure_count: u16,
    pub(super) consecutive_failures: u16,
    pub(super) probes: u16,
}

/// Defines a builder method for a duration setting.
macro_rules! duration_setting {
    ($name:ident, $field:literal, $message:literal) => {
        #[doc = concat!("See [`Breaker::", $field, "`](crate::Breaker::", $field, ").")]
        pub const fn $name(self, $name: Duration) -> Result<Self, ConfigError> {
            require!($name.is_setting(), $field, $message);
            Ok(Self { $name: Span::new($name), ..self })
        }
    };
}

const fn is_count(count: u32) -> bool {
    count >= 1 && count <= u16::MAX as u32
}

impl BreakerRule {
    /// No breaker at all.
    pub const NONE: Self = Self {
        failure_rate: Share::NONE,
        slow_rate: Share::NONE,
        window: Span::UNSET,
        slow_call: Span::UNSET,
        open_for: Span::UNSET,
        max_open_for: Span::UNSET,
        probe_timeout: Span::UNSET,
        size: 0,
        min_calls: 0,
        failure_count: 0,
        consecutive_failures: 0,
        probes: 0,
    };

    const DEFAULTS: Self = Self {
        open_for: Span::new(Duration::from_secs(5)),
        probe_timeout: Span::new(Duration::from_secs(60)),
        min_calls: 20,
        probes: 1,
        ..Self::NONE
    };

    /// See [`CountBreaker`](crate::CountBreaker).
    pub const fn count_window(calls: u32) -> Result<Self, ConfigError> {
        require!(is_count(calls), "window_calls", "window_calls must be from 1 to 65535");
        Self { size: calls as u16, ..Self::DEFAULTS }.min_calls(Self::DEFAULTS.min_calls as u32)
    }

    /// See [`TimeBreaker`](crate::TimeBreaker).
    pub const fn time_window(window: Duration, buckets: u32) -> Result<Self, ConfigError> {
        require!(window.is_setting(), "window", "window must be from 1us to 3000d");
        require!(buckets >= 1 && buckets <= 1_024, "buckets", "buckets must be from 1 to 1024");
        require!(buckets as u64 <= window.as_micros(), "buckets", "each bucket must last at least 1us");
        Ok(Self { window: Span::new(window), size: buckets as u16, ..Self::DEFAULTS })
    }

    /// See [`Breaker::min_calls`](crate::Breaker::min_calls).
    pub const fn min_calls(self, calls: u32) -> Result<Self, ConfigError> {
        require!(is_count(calls), "min_calls", "min_calls must be from 1 to 65535");
        let fits = self.window.is_set() || calls <= self.size as u32;
        Ok(Self { min_calls: if fits { calls as u16 } else { self.size }, ..self })
    }

    /// See [`Breaker::failure_rate`](crate::Breaker::failure_rate).
    pub const fn failure_rate(self, failure_rate: Share) -> Result<Self, ConfigError> {
        require!(
            failure_rate.as_millionths() > 0,
            "failure_rate",
            "a failure_rate of 0 would open the breaker with no failures; to open on the first, use consecutive_failures: 1"
        );
        Ok(Self { failure_rate, ..self })
    }

    /// See [`Breaker::slow_rate`](crate::Breaker::slow_rate). `slow_call` must be set first.
    pub const fn slow_rate(self, slow_rate: Share) -> Result<Self, ConfigError> {
        require!(
            self.slow_call.is_set(),
            "slow_rate",
            "slow_rate needs slow_call, which says how slow is slow"
        );
        require!(
            slow_rate.as_millionths() > 0,
            "slow_rate",
            "a slow_rate of 0 would open the breaker with no slow calls"
        );
        Ok(Self { slow_rate, ..self })
    }

    /// See [`Breaker::failure_count`](crate::Breaker::failure_count).
    pub const fn failure_count(self, failures: u32) -> Result<Self, ConfigError> {
        require!(is_count(failures), "failure_count", "failure_count must be from 1 to 65535");
        require!(
            self.window.is_set() || failures <= self.size as u32,
            "failure_count",
            "failure_count is more than window_calls, so it could never be reached"
        );
        Ok(Self { failure_count: failures as u16, ..self })
    }

    /// See [`Breaker::consecutive_failures`](crate::Breaker::consecutive_failures).
    pub const fn consecutive_failures(self, failures: u32) -> Result<Self, ConfigError> {
        require!(is_count(failures), "consecutive_failures", "consecutive_failures must be from 1 to 65535");
        Ok(Self { consecutive_failures: failures as u16, ..self })
    }

    /// How many calls test the other side before the breaker closes.
    pub const fn probes(self, probes: u32) -> Result<Self, ConfigError> {
        require!(probes >= 1 && probes <= 256, "probes", "probes must be from 1 to 256");
        Ok(Self { probes: probes as u16, ..self })
    }

    duration_setting!(slow_call, "slow_call", "slow_call must be from 1us to 3000d");
    duration_setting!(open_for, "open_for", "open_for must be from 1us to 3000d");
    duration_setting!(max_open_for, "max_open_for", "max_open_for must be from 1us to 3000d");
    duration_setting!(probe_timeout, "probe_timeout", "probe_timeout must be from 1us to 3000d");

    /// The rule of a table that has this breaker for each key. It holds the settings that a slot's layout, and its
    /// conversion to other settings, depend on.
    pub const fn table(&self) -> LimitRule {
        LimitRule::breakers(self.size, self.window.get(), self.probes, (self.open_for, self.max_open_for))
    }

    /// This rule with the settings that a [table](Self::table) holds, if it is a table of breakers.
    pub(crate) fn in_table(&self, table: &LimitRule) -> Option<Self> {
        let window =
            if table.period == 0 { Span::UNSET } else { Span::new(Duration::from_micros(table.period)) };
        let (size, probes, open_for, max_open_for) =
            (table.size, table.count as u16, table.max_wait, table.block_for);
        (table.method() == Method::Breakers).then_some(Self {
            window,
            size,
            probes,
            open_for,
            max_open_for,
            ..*self
        })
    }

    /// How many words each breaker of such a table takes.
    #[inline(never)]
    pub(crate) const fn slot_words(table: &LimitRule) -> usize {
        let history =
            (table.size as usize).wrapping_mul(if table.period == 0 { 1 } else { size_of::<Tally>() });
        (size_of::<CircuitHead>() / 8)
            .wrapping_add(table.count as u16 as usize)
            .wrapping_add(history.div_ceil(8))
    }

    /// How long it stays open the first time.
    pub const fn first_wait(&self) -> Duration {
        self.open_for.get()
    }

    /// The results that it needs before it judges a window.
    pub const fn fewest_calls(&self) -> u16 {
        self.min_calls
    }

    /// The failure rate at which it opens: the one that is set or, with no criterion at all, a half.
    #[inline]
    pub fn failure_share(&self) -> Option<Share> {
        if self.failure_rate != Share::NONE {
            return Some(self.failure_rate);
        }
        (self.slow_rate == Share::NONE && !self.counts_failures()).then_some(const { Share::percent(50) })
    }

    #[inline]
    pub(crate) const fn is_set(&self) -> bool {
        self.size > 0
    }

    /// How long a call may take before it is slow.
    #[inline]
    pub(crate) const fn slow_after(&self) -> Duration {
        self.slow_call.or_for_ever()
    }

    /// How many bytes its window takes.
    #[inline]
    pub(crate) const fn history_bytes(&self) -> usize {
        (self.size as usize).wrapping_mul(if self.window.is_set() { size_of::<Tally>() } else { 1 })
    }

    #[inline]
    pub(crate) const fn timer_count(&self) -> usize {
        self.probes as usize
    }

    #[inline]
    fn counts_failures(&self) -> bool {
        self.failure_count != 0 || self.consecutive_failures != 0
    }

    /// Only a window with a failure or a slow call in it comes here.
    #[inline(never)]
    pub(super) fn rates_reached(&self, tally: Tally) -> bool {
        let failure_rate = self.failure_share().unwrap_or(Share::NONE);
        failure_rate.is_reached(tally.failures, tally.calls)
            || self.slow_rate.is_reached(tally.slow, tally.calls)
    }

    #[inline]
    pub(super) fn has_enough_calls(&self, tally: Tally) -> bool {
        tally.calls >= self.min_calls.into()
    }

    /// Whether a closed breaker opens.
    #[inline]
    pub(super) fn trips(&self, tally: Tally, streak: u16) -> bool {
        let reached = |threshold: u16, count: u32| threshold != 0 && count >= threshold.into();
        reached(self.consecutive_failures, streak.into())
            || (tally.failures | tally.slow != 0
                && self.has_enough_calls(tally)
                && (reached(self.failure_count, tally.failures) || self.rates_reached(tally)))
    }

    /// Whether a breaker opens again once all its probes have reported.
    pub(super) fn reopens(&self, probes: Tally) -> bool {
        (self.counts_failures() && probes.failures > 0) || self.rates_reached(probes)
    }

    /// How long it stays open after this many failed probings in a row.
    pub(super) fn wait_after(&self, failed_probings: u8) -> Duration {
        let longest = self.max_open_for.get().max(self.open_for.get());
        let mut wait = self.open_for.get();
        for _ in 0..failed_probings {
            if wait >= longest {
                break;
            }
            wait = wait + wait;
        }
        wait.min(longest)
    }
}
