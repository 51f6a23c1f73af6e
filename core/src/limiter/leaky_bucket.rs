//! The leaky bucket. Its level is the backlog of admitted calls.

use super::meter::{Algorithm, Demand, Meter};
use super::{Delaying, LimitRule, Limiter};
use crate::{Duration, Rate, Verdict};

/// Spaces calls evenly, with no burst: a call starts once those before it have drained, each taking
/// cost / rate. Give it a [`queue`](Limiter::queue) or a [`max_wait`](Limiter::max_wait) to delay calls
/// that it would otherwise refuse.
///
/// ```
/// use weir_core::{Call, Guard, Instant, LeakyBucket, Rate};
///
/// let mut pacer = LeakyBucket::new(Rate::per_second(10)).queue(2);
/// let mut wait = || pacer.admit(Instant::ZERO, &Call::new()).ok().map(|ticket| ticket.wait().as_micros());
/// assert_eq!([wait(), wait(), wait(), wait()], [Some(0), Some(100_000), Some(200_000), None]);
/// ```
pub type LeakyBucket = Limiter<Leak>;

impl LeakyBucket {
    /// A bucket that drains at `rate`.
    pub const fn new(rate: Rate) -> Self {
        Self::from_rule(LimitRule::leaky_bucket(rate))
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Leak;

impl Delaying for Leak {}

impl Algorithm for Leak {
    #[inline]
    fn pass_time(meter: &mut Meter<'_>, elapsed: Duration) {
        meter.drain(elapsed);
    }

    #[inline]
    fn judge(meter: &mut Meter<'_>, demand: Demand) -> Verdict {
        meter.pace(demand)
    }

    #[inline]
    fn charge(meter: &mut Meter<'_>, cost: u32) -> u64 {
        meter.head.level = meter.head.level.saturating_add(meter.rule.units_for(cost));
        meter.backlog_end()
    }

    /// Later calls already have their starts, so giving back an earlier gap would let two calls share one.
    fn refund(meter: &mut Meter<'_>, mark: u64, cost: u32) {
        if mark == meter.backlog_end() {
            meter.head.level = meter.head.level.saturating_sub(meter.rule.units_for(cost));
        }
    }

    fn remaining(meter: &mut Meter<'_>) -> (u32, Duration) {
        meter.pacer_remaining()
    }
}
