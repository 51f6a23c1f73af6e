//! Smooth warm-up, as Guava's `RateLimiter` defines it.
//!
//! With W the warm-up period and f the cold factor, a cold limiter stores permits worth W/2 + 2W/(f + 1)
//! of time at the full rate. The last W/2 of them cost the normal price; above those the price rises in a
//! line to f times that. While idle, the store refills in W.
//!
//! The level is the backlog. `extra` is the *warmth*: the units taken from the store, so zero is cold.
//! W is the rule's `extent`, which is a multiple of 2(f + 1) and at most 2^62, and f is its `size`.

use super::meter::{Algorithm, Demand, Meter};
use super::{Delaying, LimitRule, Limiter};
use crate::error::or_panic;
use crate::math::{div_small, fraction_of, mul_small, saturating_add, saturating_sub};
use crate::{Duration, Rate, Verdict};

/// A pacer that starts slow, reaches its full rate as it is used, and cools again while idle.
/// It protects something with a cold cache.
///
/// ```
/// use weir_core::{Duration, Instant, Rate, WarmUp};
///
/// let mut pacer = WarmUp::new(Rate::per_second(10), Duration::from_secs(1), 3);
/// assert!(pacer.try_acquire(Instant::ZERO, 1).is_ok());
/// // Once warm, the gap will be 100 ms.
/// assert_eq!(pacer.usage(Instant::ZERO).reset_after(), Duration::from_millis(280));
/// ```
pub type WarmUp = Limiter<Warming>;

impl WarmUp {
    /// A pacer that reaches `rate` after `warm_up` of steady use, from `cold_factor` times slower (3 is usual).
    ///
    /// # Panics
    /// If `warm_up` is zero or too long to count exactly, or `cold_factor` is not from 1 to 100.
    pub const fn new(rate: Rate, warm_up: Duration, cold_factor: u32) -> Self {
        Self::from_rule(or_panic!(LimitRule::warm_up(rate, warm_up, cold_factor)))
    }
}

/// The units on the sloping part of the price curve.
fn slope_width(rule: &LimitRule) -> u64 {
    div_small(rule.extent << 1, rule.size.wrapping_add(1))
}

/// All the units that a cold limiter stores.
pub(super) fn store_size(rule: &LimitRule) -> u64 {
    slope_width(rule).wrapping_add(rule.extent / 2)
}

/// What is left of `warmth` after an idle time, in units.
fn cooled(rule: &LimitRule, warmth: u64, idle: u64) -> u64 {
    if idle >= rule.extent {
        return 0;
    }
    // The store refills in W, so it gains idle/2 + 2 * idle/(f + 1), which is rounded down once.
    let refilled = idle.wrapping_add(div_small(idle << 2, rule.size.wrapping_add(1))) / 2;
    // Warmth is capped only here, so that until now a refund could undo a charge exactly.
    saturating_sub(warmth.min(store_size(rule)), refilled)
}

/// What it would cost, above the normal price, to get fully warm from `warmth`. A call pays the difference
/// between two values of this, so rounding never adds up over a run of calls.
fn surcharge_left(rule: &LimitRule, width: u64, warmth: u64) -> u64 {
    if warmth >= width {
        return 0;
    }
    // A triangle with base `left` and height (f - 1) * left / width.
    let left = width.wrapping_sub(warmth);
    fraction_of(mul_small(left, rule.size.wrapping_sub(1)), left, width) / 2
}

/// The price of `units` that take the limiter up from `warmth`.
fn price(rule: &LimitRule, warmth: u64, units: u64) -> u64 {
    let width = slope_width(rule);
    let before = surcharge_left(rule, width, warmth);
    let after = surcharge_left(rule, width, saturating_add(warmth, units));
    saturating_add(units, saturating_sub(before, after))
}

#[derive(Clone, Copy, Debug)]
pub struct Warming;

impl Delaying for Warming {}

impl Algorithm for Warming {
    fn pass_time(meter: &mut Meter<'_>, elapsed: Duration) {
        let (rule, head) = (meter.rule, &mut *meter.head);
        let drained = rule.units_in(elapsed);
        let idle = saturating_sub(drained, head.level);
        head.level = saturating_sub(head.level, drained);
        if idle > 0 {
            head.extra = cooled(rule, head.extra, idle);
        }
    }

    #[inline]
    fn judge(meter: &mut Meter<'_>, demand: Demand) -> Verdict {
        meter.pace(demand)
    }

    fn charge(meter: &mut Meter<'_>, cost: u32) -> u64 {
        let units = meter.rule.units_for(cost);
        meter.head.level = saturating_add(meter.head.level, price(meter.rule, meter.head.extra, units));
        meter.head.extra = saturating_add(meter.head.extra, units);
        meter.backlog_end()
    }

    fn refund(meter: &mut Meter<'_>, mark: u64, cost: u32) {
        if mark == meter.backlog_end() {
            let units = meter.rule.units_for(cost).min(meter.head.extra);
            meter.head.extra = meter.head.extra.wrapping_sub(units);
            meter.head.level = meter.head.level.saturating_sub(price(meter.rule, meter.head.extra, units));
        }
    }

    fn remaining(meter: &mut Meter<'_>) -> (u32, Duration) {
        meter.pacer_remaining()
    }

    fn is_rested(meter: &mut Meter<'_>) -> bool {
        meter.head.level == 0 && meter.head.extra == 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::math::any_size;

    #[test]
    fn prices_and_cooling_agree_with_128_bit_arithmetic() {
        let mut random = fastrand::Rng::with_seed(1);
        let longest =
            LimitRule::warm_up(Rate::new(1 << 20, Duration::TICK), Duration::from_micros(1 << 39), 3);
        assert_eq!(longest.unwrap().extent, 1 << 62);
        check(&longest.unwrap(), &mut random);

        for _ in 0..20_000 {
            let [count, period, length] = [32, 17, 17].map(|shift| (any_size(&mut random) >> shift).max(1));
            let rate = Rate::new(count as u32, Duration::from_micros(period));
            if let Ok(rule) = LimitRule::warm_up(rate, Duration::from_micros(length), random.u32(1..=100)) {
                check(&rule, &mut random);
            }
        }
    }

    fn check(rule: &LimitRule, random: &mut fastrand::Rng) {
        let (length, factor) = (u128::from(rule.extent), u128::from(rule.size));
        let width = 2 * length / (factor + 1);
        let store = width + length / 2;
        let surcharge = |warmth| width.saturating_sub(warmth).pow(2) * (factor - 1) / (2 * width);
        // The corners of the curve, points along it, and numbers far from it.
        let mut number = || match random.u8(..3) {
            0 => ([0, width, store, length][random.usize(..4)] + random.u128(..3)).saturating_sub(1),
            1 => random.u128(..=store),
            _ => any_size(random).into(),
        };
        for _ in 0..50 {
            let (warmth, units) = (number(), number());
            let due = (units + surcharge(warmth) - surcharge(warmth + units)).min(u64::MAX.into());
            let left = warmth.min(store).saturating_sub(units * store / length);
            let (warmth, units) = (warmth as u64, units as u64);
            assert_eq!(price(rule, warmth, units), due as u64, "{rule:?}, {warmth}, {units}");
            assert_eq!(cooled(rule, warmth, units), left as u64, "{rule:?}, {warmth}, {units}");
        }
    }
}
