//! The token bucket. Its level is the tokens that are missing, so a new bucket is full.

use super::meter::{Algorithm, Demand, Meter};
use super::{Allowance, Delaying, LimitRule, Limiter};
use crate::error::or_panic;
use crate::math::{clamp_u32, div_floor, saturating_add, saturating_sub, wrapping_mul};
use crate::{ConfigError, Duration, Rate, Verdict};

/// Allows a burst, then a steady rate. It starts full and refills continuously, losing nothing to rounding.
///
/// ```
/// use weir_core::{Duration, Instant, Rate, TokenBucket};
///
/// let mut radio = TokenBucket::new(Rate::per_second(3), 2);
/// assert!(radio.try_acquire(Instant::ZERO, 2).is_ok());
///
/// let refusal = radio.try_acquire(Instant::ZERO, 1).unwrap_err();
/// assert_eq!(refusal.retry_after(), Some(Duration::from_micros(333_334)));
/// ```
pub type TokenBucket = Limiter<Tokens>;

impl TokenBucket {
    /// A bucket that holds `burst` tokens and regains them at `rate`.
    ///
    /// # Panics
    /// If `burst` is zero, or `burst` × the period in microseconds passes 2⁶² with the rate in lowest terms.
    pub const fn new(rate: Rate, burst: u32) -> Self {
        or_panic!(Self::try_new(rate, burst))
    }

    /// The same, with an error for a burst that is out of range.
    pub const fn try_new(rate: Rate, burst: u32) -> Result<Self, ConfigError> {
        match LimitRule::token_bucket(rate, burst) {
            Ok(rule) => Ok(Self::from_rule(rule)),
            Err(error) => Err(error),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Tokens;

impl Allowance for Tokens {}
impl Delaying for Tokens {}

impl Algorithm for Tokens {
    #[inline]
    fn pass_time(meter: &mut Meter<'_>, elapsed: Duration) {
        meter.drain(elapsed);
    }

    #[cfg_attr(not(target_family = "wasm"), inline)]
    #[cfg_attr(target_family = "wasm", inline(always))]
    fn judge(meter: &mut Meter<'_>, demand: Demand) -> Verdict {
        let rule = meter.rule;
        // What fits the burst fits the capacity, so neither step wraps.
        let highest_level = rule.extent.wrapping_sub(wrapping_mul(rule.period, demand.room_needed(rule)?));
        if meter.head.level <= highest_level {
            return Ok(Duration::ZERO);
        }
        rule.after_draining(meter.head.level.wrapping_sub(highest_level), demand)
    }

    #[inline]
    fn charge(meter: &mut Meter<'_>, cost: u32) -> u64 {
        Self::charge_at_once(meter, cost);
        if meter.head.level > meter.rule.extent { meter.backlog_end() } else { 0 }
    }

    #[inline]
    fn charge_at_once(meter: &mut Meter<'_>, cost: u32) -> u64 {
        meter.head.level = saturating_add(meter.head.level, meter.rule.units_for(cost));
        0
    }

    /// A reservation that has others behind it is not given back before its time. They keep their starts, so a new
    /// call would be given the start of one of them.
    fn refund(meter: &mut Meter<'_>, mark: u64, cost: u32) {
        let reserved_since = meter.backlog_end().wrapping_sub(mark);
        if reserved_since == 0 || saturating_sub(meter.head.level, reserved_since) <= meter.rule.extent {
            meter.head.level = saturating_sub(meter.head.level, meter.rule.units_for(cost));
        }
    }

    fn remaining(meter: &mut Meter<'_>) -> (u32, Duration) {
        let (rule, level) = (meter.rule, meter.head.level);
        (clamp_u32(div_floor(rule.extent.saturating_sub(level), rule.period)), rule.time_to_drain(level))
    }
}
