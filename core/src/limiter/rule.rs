//! A limiter's settings, in one shape for every algorithm.

use bytemuck::{Pod, Zeroable};

use super::calendar::Calendar;
use crate::breaker::rule::BreakerRule;
use crate::error::require;
use crate::math::{div_floor, div_rem};
use crate::time::Span;
use crate::{ConfigError, Duration, Rate, Setting, Tuning};

/// The most units that a burst, a cost or a backlog may come to, so that the sum of three fits in 64 bits.
pub(crate) const MAX_UNITS: u64 = 1 << 62;

/// Which algorithm a rule is for. The numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    TokenBucket = 0,
    LeakyBucket = 1,
    WarmUp = 2,
    FixedWindow = 3,
    SlidingWindow = 4,
    SlidingLog = 5,
    Slots = 6,
    /// Not a limiter: each slot of the table is a [breaker](crate::breaker::slot).
    Breakers = 7,
    /// It is stored as a fixed window, which is what an earlier release's worker then takes it for.
    Monthly,
}

const STARTS_EMPTY: u8 = 1;
const COUNTS_CALLS: u8 = 2;
const HAS_MAX_WAIT: u8 = 4;
const HAS_QUEUE: u8 = 8;
const IS_ALIGNED: u8 = 16;
const HAS_RESERVE: u8 = 32;
const LOCKS_OUT: u8 = 64;
const HAS_TIERS: u8 = 128;

/// A limiter's settings, as plain data that is stored beside its state.
///
/// The algorithms that drain (the buckets and warm-up) count in *units*, chosen so that nothing is
/// rounded: each microsecond drains `count` units, and each token is `period` units.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[repr(C)]
pub struct LimitRule {
    method: u8,
    flags: u8,
    /// A window's buckets, a log's entries, or a warm-up's cold factor.
    pub(crate) size: u16,
    pub(crate) count: u32,
    pub(crate) period: u64,
    /// A token bucket's capacity or a warm-up's length, in units; or, in microseconds, a window's offset or when a
    /// bulkhead's `max_hold` last changed.
    pub(crate) extent: u64,
    /// The most that can be admitted at once.
    pub(crate) limit: u32,
    pub(crate) reserve: u32,
    /// For a fixed window, which has no queue, its [`Calendar`].
    queue: u32,
    pub(crate) max_wait: Span,
    pub(crate) block_for: Span,
}

impl LimitRule {
    /// The most buckets in a sliding window.
    pub const MAX_BUCKETS: u32 = 1_024;
    /// The most entries in a sliding log.
    pub const MAX_ENTRIES: u32 = 4_096;

    /// No limit at all.
    pub(crate) const NONE: Self = Self::new(Method::FixedWindow, Rate::per_second(1), 0);

    const fn new(method: Method, rate: Rate, limit: u32) -> Self {
        Self {
            method: method as u8,
            flags: 0,
            size: 0,
            count: rate.count(),
            period: rate.period().as_micros(),
            extent: 0,
            limit,
            reserve: 0,
            queue: 0,
            max_wait: Span::UNSET,
            block_for: Span::UNSET,
        }
    }

    /// See [`TokenBucket`](crate::TokenBucket).
    #[cfg_attr(target_os = "none", inline(always))] // So that a caller who drops the message does not link it.
    pub const fn token_bucket(rate: Rate, burst: u32) -> Result<Self, ConfigError> {
        require!(burst > 0, "burst", "burst must be at least 1");
        let rule = Self::new(Method::TokenBucket, rate.reduced(), burst);
        let capacity = rule.period.saturating_mul(burst as u64);
        require!(
            capacity <= MAX_UNITS,
            "burst",
            "this burst is too large to count exactly at this rate; use a rounder rate"
        );
        Ok(Self { extent: capacity, ..rule })
    }

    /// See [`LeakyBucket`](crate::LeakyBucket).
    pub const fn leaky_bucket(rate: Rate) -> Self {
        Self::new(Method::LeakyBucket, rate.reduced(), 1)
    }

    /// See [`WarmUp`](crate::WarmUp).
    pub const fn warm_up(rate: Rate, warm_up: Duration, cold_factor: u32) -> Result<Self, ConfigError> {
        require!(warm_up.is_setting(), "warm_up", "warm_up must be from 1us to 3000d");
        require!(cold_factor >= 1 && cold_factor <= 100, "cold_factor", "cold_factor must be from 1 to 100");
        let rule = Self::new(Method::WarmUp, rate.reduced(), 1);
        // The first factor makes the curve's corners and each microsecond's cooling whole numbers of units.
        // The second makes a unit at most a 2,000th of a microsecond.
        let scale = (2 * (cold_factor as u64 + 1)) << rule.count.leading_zeros().saturating_sub(22);
        let (count, period) = (rule.count as u64 * scale, rule.period.saturating_mul(scale));
        let length = warm_up.as_micros().saturating_mul(count);
        require!(
            count <= u32::MAX as u64 && period <= MAX_UNITS && length <= MAX_UNITS,
            "warm_up",
            "this warm-up is too long to count exactly at this rate; shorten it, or use a rounder rate"
        );
        Ok(Self { count: count as u32, period, extent: length, size: cold_factor as u16, ..rule })
    }

    /// See [`FixedWindow`](crate::FixedWindow).
    pub const fn fixed_window(rate: Rate) -> Self {
        Self { size: 1, ..Self::new(Method::FixedWindow, rate, rate.count()) }
    }

    /// See [`SlidingWindow`](crate::SlidingWindow).
    pub const fn sliding_window(rate: Rate, buckets: u32) -> Result<Self, ConfigError> {
        require!(buckets >= 1 && buckets <= Self::MAX_BUCKETS, "buckets", "buckets must be from 1 to 1024");
        require!(
            buckets as u64 <= rate.period().as_micros(),
            "buckets",
            "each bucket must last at least 1us"
        );
        Ok(Self { size: buckets as u16, ..Self::new(Method::SlidingWindow, rate, rate.count()) })
    }

    /// See [`SlidingLog`](crate::SlidingLog).
    pub const fn sliding_log(rate: Rate, entries: u32) -> Result<Self, ConfigError> {
        require!(entries >= 1 && entries <= Self::MAX_ENTRIES, "entries", "entries must be from 1 to 4096");
        Ok(Self { size: entries as u16, ..Self::new(Method::SlidingLog, rate, rate.count()) })
    }

    /// See [`ExpiringBulkhead`](crate::ExpiringBulkhead). Without `max_hold`, slots never expire.
    pub const fn slots(max_concurrent: u32, max_hold: Option<Duration>) -> Result<Self, ConfigError> {
        require!(max_concurrent > 0, "max_concurrent", "max_concurrent must be at least 1");
        let mut rule = Self::new(Method::Slots, Rate::per_second(1), max_concurrent);
        rule.flags = COUNTS_CALLS;
        rule.period = 0;
        if let Some(max_hold) = max_hold {
            require!(max_hold.is_setting(), "max_hold", "max_hold must be from 1us to 3000d");
            rule.period = max_hold.as_micros().div_ceil(super::slots::GENERATIONS - 1);
        }
        Ok(rule)
    }

    /// Keeps this many units for critical calls.
    pub const fn reserve(self, reserve: u32) -> Result<Self, ConfigError> {
        require!(self.is_allowance(), "reserve", "only a token bucket or a window can keep a reserve");
        require!(reserve <= self.limit, "reserve", "reserve cannot be more than the limit holds");
        Ok(Self { reserve, ..self.flagged(HAS_RESERVE) })
    }

    /// Begins with nothing to spend.
    pub const fn start_empty(self) -> Result<Self, ConfigError> {
        require!(self.is_allowance(), "start", "only a token bucket or a window can start empty");
        Ok(self.flagged(STARTS_EMPTY))
    }

    /// Locks out a caller who is refused.
    pub const fn block_for(self, block_for: Duration) -> Result<Self, ConfigError> {
        require!(self.is_allowance(), "block_for", "only a token bucket or a window can lock a key out");
        require!(block_for.is_setting(), "block_for", "block_for must be from 1us to 3000d");
        Ok(Self { block_for: Span::new(block_for), ..self.flagged(LOCKS_OUT) })
    }

    /// Delays a call by up to this long.
    pub const fn max_wait(self, max_wait: Duration) -> Result<Self, ConfigError> {
        require!(self.drains(), "max_wait", "only token_bucket, leaky_bucket and warm_up can delay a call");
        let max_wait = if max_wait.is_zero() { Span::UNSET } else { Span::new(max_wait) };
        require!(max_wait.is_valid(), "max_wait", "max_wait can be at most 3000d");
        Ok(Self { max_wait, ..self.flagged(HAS_MAX_WAIT) })
    }

    /// Delays a call by up to the time that this many units take to drain.
    pub const fn queue(self, queue: u32) -> Result<Self, ConfigError> {
        require!(self.drains(), "queue", "only token_bucket, leaky_bucket and warm_up can delay a call");
        Ok(Self { queue, ..self.flagged(HAS_QUEUE) })
    }

    /// Charges 1 for each call, whatever its cost.
    pub const fn count_calls(self) -> Self {
        self.flagged(COUNTS_CALLS)
    }

    /// Aligns a fixed window to another timeline, on which the clock's zero falls at `offset`.
    /// Any other rule is unchanged.
    pub const fn aligned(self, offset: Duration) -> Self {
        if !self.is_fixed_window() {
            return self;
        }
        Self { extent: self.calendar().offset(offset, self.period), ..self.flagged(IS_ALIGNED) }
    }

    /// Has a fixed window follow a calendar, on a clock whose zero is the Unix epoch unless it is then [aligned](Self::aligned).
    pub const fn on_calendar(self, calendar: Calendar) -> Self {
        let period = if calendar.is_monthly { Calendar::SHORTEST_MONTH.as_micros() } else { self.period };
        Self { queue: calendar.to_bits(), period, ..self }.aligned(Duration::ZERO)
    }

    /// Marks it as one of a limit's tiers. Its table then has a rule for each key.
    pub const fn tiered(self) -> Self {
        self.flagged(HAS_TIERS)
    }

    /// The rule of a table of breakers. See [`BreakerRule::table`](crate::internal::BreakerRule::table).
    pub(crate) const fn breakers(size: u16, window: Duration, probes: u16, waits: (Span, Span)) -> Self {
        let (count, period, (max_wait, block_for)) = (probes as u32, window.as_micros(), waits);
        Self {
            size,
            count,
            period,
            max_wait,
            block_for,
            ..Self::new(Method::Breakers, Rate::per_second(1), 1)
        }
    }

    /// This rule with another rate, and all else as it is.
    pub(crate) fn tuned(self, tuning: Tuning) -> Result<Self, ConfigError> {
        let (0, setting) = (tuning.policy, tuning.setting) else { return Err(Tuning::MISPLACED) };
        let base = match (self.method(), setting) {
            (Method::TokenBucket, Setting::RateAndBurst(rate, burst)) => Self::token_bucket(rate, burst)?,
            (Method::TokenBucket, Setting::Rate(rate)) => Self::token_bucket(rate, self.limit)?,
            (Method::LeakyBucket, Setting::Rate(rate)) => Self::leaky_bucket(rate),
            (Method::WarmUp, Setting::Rate(rate)) => {
                let warm_up = Duration::from_micros(div_floor(self.extent, self.count.into()));
                Self::warm_up(rate, warm_up, self.size.into())?
            }
            (Method::FixedWindow, Setting::Rate(rate)) => {
                // The offset is kept only as far as it lies in one period.
                let period = rate.period().as_micros();
                let is_known = !self.has(IS_ALIGNED) || div_rem(self.period, period).1 == 0;
                require!(
                    is_known,
                    "rate",
                    "a window on UTC can be tuned only to a period that divides its own"
                );
                Self { extent: div_rem(self.extent, period).1, ..Self::fixed_window(rate) }
            }
            (Method::SlidingWindow, Setting::Rate(rate)) => Self::sliding_window(rate, self.size.into())?,
            (Method::SlidingLog, Setting::Rate(rate)) => Self::sliding_log(rate, self.size.into())?,
            (Method::Slots, Setting::MaxConcurrent(calls)) => {
                Self { period: self.period, ..Self::slots(calls, None)? }
            }
            _ => return Err(Tuning::MISPLACED),
        };
        require!(self.reserve <= base.limit, "reserve", "reserve cannot be more than the limit holds");
        Ok(Self { count: base.count, period: base.period, extent: base.extent, limit: base.limit, ..self })
    }

    #[inline]
    pub(crate) const fn is_set(&self) -> bool {
        self.limit > 0
    }

    const fn flagged(self, flag: u8) -> Self {
        Self { flags: self.flags | flag, ..self }
    }

    #[inline]
    const fn has(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    #[inline]
    pub(crate) const fn method(&self) -> Method {
        match self.method {
            0 => Method::TokenBucket,
            1 => Method::LeakyBucket,
            2 => Method::WarmUp,
            3 if self.calendar().is_monthly => Method::Monthly,
            3 => Method::FixedWindow,
            4 => Method::SlidingWindow,
            5 => Method::SlidingLog,
            7 => Method::Breakers,
            _ => Method::Slots,
        }
    }

    #[inline]
    pub(crate) const fn is_fixed_window(&self) -> bool {
        self.method == Method::FixedWindow as u8
    }

    #[inline]
    pub(crate) const fn calendar(&self) -> Calendar {
        Calendar::from_bits(if self.is_fixed_window() { self.queue } else { 0 })
    }

    #[inline]
    pub(crate) const fn has_tiers(&self) -> bool {
        self.has(HAS_TIERS)
    }

    /// Whether state under the other rule can take the place of state under this one, with its ring as it is.
    pub(crate) const fn has_same_state_as(&self, other: &Self) -> bool {
        self.method == other.method
            && (self.ring_words() == 0 || self.size == other.size && self.period == other.period)
    }

    pub(crate) const fn drains(&self) -> bool {
        matches!(self.method(), Method::TokenBucket | Method::LeakyBucket | Method::WarmUp)
    }

    #[inline]
    pub(crate) const fn holds_slots(&self) -> bool {
        matches!(self.method(), Method::Slots)
    }

    const fn is_allowance(&self) -> bool {
        !matches!(self.method(), Method::LeakyBucket | Method::WarmUp | Method::Slots)
    }

    /// Whether its windows are aligned to the clock's zero, which a restart moves.
    pub(crate) const fn follows_clock_zero(&self) -> bool {
        self.has_grid() && !self.has(IS_ALIGNED)
    }

    pub(crate) const fn has_grid(&self) -> bool {
        matches!(self.method(), Method::FixedWindow | Method::Monthly | Method::SlidingWindow)
    }

    #[inline]
    pub(crate) const fn starts_empty(&self) -> bool {
        self.has(STARTS_EMPTY)
    }

    #[inline]
    pub(crate) const fn locks_out(&self) -> bool {
        self.has(LOCKS_OUT)
    }

    /// Whether a call that will not wait faces the algorithm and nothing else.
    #[inline]
    pub(crate) const fn is_plain(&self) -> bool {
        !self.has(STARTS_EMPTY | COUNTS_CALLS | HAS_RESERVE | LOCKS_OUT)
    }

    /// Whether a refusal can change the state, so that a shared store must write it back.
    #[inline]
    pub(crate) const fn remembers_refusals(&self) -> bool {
        self.has(STARTS_EMPTY | LOCKS_OUT)
    }

    /// Whether it ever delays a call, instead of refusing it.
    #[inline]
    pub(crate) const fn can_delay(&self) -> bool {
        !self.longest_wait().is_zero() && self.longest_queue() > 0
    }

    #[inline]
    pub(crate) const fn counts_calls(&self) -> bool {
        self.has(COUNTS_CALLS)
    }

    /// What a call of this cost is charged.
    #[inline]
    pub(crate) const fn price(&self, cost: u32) -> u32 {
        if self.counts_calls() { 1 } else { cost }
    }

    #[inline]
    pub(crate) const fn longest_wait(&self) -> Duration {
        if self.has(HAS_QUEUE) && !self.has(HAS_MAX_WAIT) { Duration::MAX } else { self.max_wait.get() }
    }

    /// In tokens.
    #[inline]
    pub(crate) const fn longest_queue(&self) -> u64 {
        if self.has(HAS_QUEUE) { self.queue as u64 } else { u64::MAX }
    }

    /// How many words of ring go with each head.
    #[inline]
    pub(crate) const fn ring_words(&self) -> usize {
        match self.method() {
            Method::SlidingWindow => self.size as usize,
            Method::SlidingLog => (self.size as usize).wrapping_mul(2),
            Method::Breakers => BreakerRule::slot_words(self),
            _ => 0,
        }
    }
}
