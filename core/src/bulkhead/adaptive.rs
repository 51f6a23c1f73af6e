//! A bulkhead that finds its own limit.

use super::estimator::{AdaptiveRule, Estimator};
use crate::error::or_panic;
use crate::{
    Call, ConfigError, Duration, Instant, Policy, Reason, Refusal, Setting, Tuning, Update, Verdict,
};

/// A bulkhead whose limit follows what the service behind it can take, judged by latency and timeouts.
///
/// The *baseline* is the service's mean latency when nothing queues. While the limit is in use, it moves to where
/// latency is about 1.35 times the baseline: every worker is busy, and the queue is short. Now and then under
/// overload the limit halves to measure the baseline afresh, for about a hundred calls or four latencies, whichever
/// is longer. Under light load it keeps to at least twice the calls in flight. It starts at 16, or the nearest that
/// the settings allow, and climbs only as calls end, so a large service has calls refused in its first seconds.
///
/// A [failure](crate::Outcome::Failure) counts as time spent for nothing, unless it took under half the baseline. So
/// does a [cancelled](crate::Outcome::Cancelled) call that ran for twice the baseline. While three in four of the
/// calls that count end in these ways, the limit keeps halving. Nothing is learnt from a call until it ends, so
/// give calls a [`Timeout`](crate::Timeout). What it has learnt is not saved by [`Persist`](crate::Persist).
///
/// [`Low`](crate::Priority::Low) calls may fill three quarters of the limit, so they are shed first.
/// [`Critical`](crate::Priority::Critical) calls may pass it by a quarter, but never pass `max_concurrent`.
///
/// ```
/// use weir_core::{AdaptiveBulkhead, Call, Duration, Guard, Instant, Outcome};
///
/// let mut bulkhead = AdaptiveBulkhead::new(4, 500);
/// assert_eq!(bulkhead.limit(), 16);
///
/// // Every call times out.
/// let mut now = Instant::ZERO;
/// for _ in 0..100 {
///     let mut ticket = bulkhead.admit(now, &Call::new())?;
///     now = now + Duration::from_secs(1);
///     bulkhead.finish(now, &mut ticket, Outcome::Failure);
/// }
/// assert_eq!(bulkhead.limit(), 4);
/// # Ok::<(), weir_core::Refusal>(())
/// ```
#[derive(Clone, Debug)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct AdaptiveBulkhead {
    rule: AdaptiveRule,
    estimator: Estimator,
    in_flight: u32,
}

impl AdaptiveBulkhead {
    /// A limit that stays from `min_concurrent` to `max_concurrent`. If in doubt, make the first 4.
    ///
    /// # Panics
    /// Unless 1 ≤ `min_concurrent` ≤ `max_concurrent` ≤ 65,535.
    pub const fn new(min_concurrent: u32, max_concurrent: u32) -> Self {
        let rule = or_panic!(AdaptiveRule::new(min_concurrent, max_concurrent));
        Self { rule, estimator: Estimator::NEW, in_flight: 0 }
    }

    /// The present limit, for calls of normal priority.
    pub fn limit(&self) -> u32 {
        self.estimator.limit(&self.rule)
    }

    /// How many calls hold a slot.
    pub const fn in_flight(&self) -> u32 {
        self.in_flight
    }

    /// Takes on the bounds of `new`. It keeps what it has learnt, and the calls in flight keep their slots.
    pub const fn reconfigure(&mut self, new: Self) {
        self.rule = new.rule;
    }
}

impl Policy for AdaptiveBulkhead {
    type Claim = ();

    const ONLY_REFUSES: bool = true;

    #[inline]
    fn check(&mut self, _: Instant, call: &Call<'_>) -> Verdict {
        if self.in_flight < self.estimator.limit_for(&self.rule, call.get_priority()) {
            Ok(Duration::ZERO)
        } else {
            Err(Refusal::new(Reason::BulkheadFull))
        }
    }

    #[inline]
    fn commit(&mut self, _: Instant, _: &Call<'_>, _: Duration) -> Result<(), Refusal> {
        self.in_flight = self.in_flight.saturating_add(1);
        Ok(())
    }

    #[inline]
    fn update(&mut self, now: Instant, (): &mut (), update: Update) {
        match update {
            Update::Ended(outcome, latency) => self.estimator.record(&self.rule, now, outcome, latency),
            Update::Released => self.in_flight = self.in_flight.saturating_sub(1),
            _ => {}
        }
    }

    fn tune(&mut self, _: Instant, tuning: Tuning) -> Result<(), ConfigError> {
        let Tuning { policy: 0, setting: Setting::MaxConcurrent(calls) } = tuning else {
            return Err(Tuning::MISPLACED);
        };
        self.rule = AdaptiveRule::new(self.rule.min_concurrent(), calls)?;
        Ok(())
    }
}

crate::snapshot::no_state!(AdaptiveBulkhead);
