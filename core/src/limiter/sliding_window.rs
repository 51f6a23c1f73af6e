//! The sliding window. Its ring holds what each bucket has spent, and its level is their sum.

use super::meter::{Algorithm, Demand, Meter};
use super::{Allowance, LimitRule, Limiter};
use crate::error::or_panic;
use crate::{Duration, Rate, Reason, Refusal, Verdict};

/// Counts over the current aligned bucket and the `BUCKETS - 1` before it, in 8 bytes a bucket.
///
/// It is approximate: a true window of one period can hold up to twice the count. Where that matters,
/// use a [`SlidingLog`](crate::SlidingLog).
///
/// ```
/// use weir_core::{Duration, Instant, Rate, SlidingWindow};
///
/// let mut limit = SlidingWindow::<10>::new(Rate::per_second(5));
/// assert!(limit.try_acquire(Instant::from_millis(950), 5).is_ok());
///
/// let refusal = limit.try_acquire(Instant::from_millis(1000), 1).unwrap_err();
/// assert_eq!(refusal.retry_after(), Some(Duration::from_millis(900)));
/// ```
pub type SlidingWindow<const BUCKETS: usize = 10> = Limiter<Sliding, [u64; BUCKETS]>;

impl<const BUCKETS: usize> SlidingWindow<BUCKETS> {
    /// A limit of the rate's count over its period.
    ///
    /// # Panics
    /// If `BUCKETS` is not from 1 to 1,024, or a bucket would last under a microsecond.
    pub const fn new(rate: Rate) -> Self {
        Self::from_rule(or_panic!(LimitRule::sliding_window(rate, BUCKETS as u32)))
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Sliding;

impl Sliding {
    /// Charges the bucket that was current `age` ago, unless it has left the window.
    pub(super) fn charge_past(meter: &mut Meter<'_>, age: Duration, amount: u64) {
        let position = meter.position();
        if let Some(back) = position.buckets_back(age) {
            Self::add(meter, position.place(back), amount);
        }
    }

    /// Gives back a charge whose bucket is not known. What stays then expires no sooner than it should.
    #[cfg(feature = "std")]
    pub(crate) fn refund_oldest(meter: &mut Meter<'_>, mut amount: u32) {
        let position = meter.position();
        for back in (0..meter.ring.len()).rev() {
            amount -= Self::take(meter, position.place(back), amount);
        }
    }

    /// Takes up to `amount` out of a bucket, and returns how much that was.
    fn take(meter: &mut Meter<'_>, place: usize, amount: u32) -> u32 {
        let Some(spent) = meter.ring.get_mut(place) else { return 0 };
        let taken = (*spent).min(amount.into());
        *spent = spent.wrapping_sub(taken);
        meter.head.level = meter.head.level.saturating_sub(taken);
        taken as u32
    }

    #[inline]
    fn add(meter: &mut Meter<'_>, place: usize, amount: u64) {
        if let Some(spent) = meter.ring.get_mut(place) {
            *spent = spent.saturating_add(amount);
            meter.head.level = meter.head.level.saturating_add(amount);
        }
    }

    /// The time until `amount` has left the window.
    fn time_to_expire(meter: &Meter<'_>, mut amount: u64) -> Duration {
        let position = meter.position();
        let mut ahead = 0usize;
        for back in (0..meter.ring.len()).rev() {
            if amount == 0 {
                break;
            }
            amount = amount.saturating_sub(meter.ring.get(position.place(back)).copied().unwrap_or(0));
            ahead = ahead.wrapping_add(1);
        }
        position.until(ahead)
    }
}

impl Allowance for Sliding {}

impl Algorithm for Sliding {
    fn pass_time(meter: &mut Meter<'_>, elapsed: Duration) {
        if meter.head.level == 0 {
            return;
        }
        for place in meter.position().renewed_within(elapsed) {
            let expired = meter.ring.get_mut(place).map_or(0, core::mem::take);
            meter.head.level = meter.head.level.saturating_sub(expired);
        }
    }

    fn judge(meter: &mut Meter<'_>, demand: Demand) -> Verdict {
        match meter.overdraft(meter.head.level, demand)? {
            0 => Ok(Duration::ZERO),
            overdraft => Err(Refusal::after(Reason::RateLimited, Self::time_to_expire(meter, overdraft))),
        }
    }

    fn charge(meter: &mut Meter<'_>, cost: u32) -> u64 {
        Self::add(meter, meter.position().bucket, cost.into());
        meter.head.seen.as_micros()
    }

    fn refund(meter: &mut Meter<'_>, mark: u64, cost: u32) {
        let position = meter.position();
        if let Some(back) = position.buckets_back(meter.age_of(mark)) {
            Self::take(meter, position.place(back), cost);
        }
    }

    fn remaining(meter: &mut Meter<'_>) -> (u32, Duration) {
        (meter.unspent(meter.head.level), Self::time_to_expire(meter, meter.head.level))
    }
}
