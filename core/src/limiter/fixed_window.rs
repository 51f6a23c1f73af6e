//! The fixed window. Its level is what the current window has spent.

use super::meter::{Algorithm, Demand, Meter};
use super::{Allowance, LimitRule, Limiter};
use crate::{Duration, Rate, Reason, Refusal, Verdict};

/// A quota for each period, counted from the clock's zero. Across a boundary it can admit twice its count
/// in a moment.
///
/// ```
/// use weir_core::{FixedWindow, Instant, Rate};
///
/// let mut quota = FixedWindow::new(Rate::per_second(100));
/// assert!(quota.try_acquire(Instant::from_millis(999), 100).is_ok());
/// assert!(quota.try_acquire(Instant::from_millis(999), 1).is_err());
/// assert!(quota.try_acquire(Instant::from_millis(1000), 100).is_ok());
/// ```
pub type FixedWindow = Limiter<Fixed>;

impl FixedWindow {
    /// A quota of the rate's count in each of its periods.
    pub const fn new(rate: Rate) -> Self {
        Self::from_rule(LimitRule::fixed_window(rate))
    }

    /// Aligns the windows to UTC, given the Unix time at which the clock read zero. It can then be
    /// [tuned](crate::Policy::tune) only to a period that divides its own.
    #[must_use]
    pub const fn aligned_to_utc(self, clock_zero: Duration) -> Self {
        Self::from_rule(self.rule.aligned(clock_zero))
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Fixed;

impl Allowance for Fixed {}

#[inline]
fn until_next_window(meter: &Meter<'_>) -> Duration {
    Duration::from_micros(meter.rule.period.wrapping_sub(meter.rule.grid().phase_of(meter.head.seen)))
}

impl Algorithm for Fixed {
    #[inline(always)]
    fn pass_time(meter: &mut Meter<'_>, elapsed: Duration) {
        if meter.head.level != 0 && elapsed.as_micros() > meter.rule.grid().phase_of(meter.head.seen) {
            meter.head.level = 0;
        }
    }

    #[inline(always)]
    fn judge(meter: &mut Meter<'_>, demand: Demand) -> Verdict {
        match meter.overdraft(meter.head.level, demand)? {
            0 => Ok(Duration::ZERO),
            _ => Err(Refusal::after(Reason::RateLimited, until_next_window(meter))),
        }
    }

    #[inline(always)]
    fn charge(meter: &mut Meter<'_>, cost: u32) -> u64 {
        meter.head.level = meter.head.level.saturating_add(cost.into());
        meter.head.seen.as_micros()
    }

    fn refund(meter: &mut Meter<'_>, mark: u64, cost: u32) {
        if meter.age_of(mark).as_micros() <= meter.rule.grid().phase_of(meter.head.seen) {
            meter.head.level = meter.head.level.saturating_sub(cost.into());
        }
    }

    fn remaining(meter: &mut Meter<'_>) -> (u32, Duration) {
        let reset_after = if meter.head.level == 0 { Duration::ZERO } else { until_next_window(meter) };
        (meter.unspent(meter.head.level), reset_after)
    }
}
