//! Rate limiters. Each algorithm has a file; this one holds the type that owns a limiter's state.

pub(crate) mod atomic;
pub(crate) mod calendar;
pub(crate) mod convert;
mod drain;
pub(crate) mod fixed_window;
pub(crate) mod leaky_bucket;
pub(crate) mod meter;
pub(crate) mod off_time;
pub(crate) mod outlook;
pub(crate) mod paced_queue;
pub(crate) mod rule;
pub(crate) mod sliding_log;
pub(crate) mod sliding_window;
pub(crate) mod slots;
pub(crate) mod snapshot;
pub(crate) mod token_bucket;
pub(crate) mod warm_up;
mod window;

use core::marker::PhantomData;

use bytemuck::bytes_of;

use self::convert::OldMeter;
use self::meter::{Algorithm, Demand, Head, Meter, Receipt};
use self::rule::LimitRule;
use crate::error::or_panic;
use crate::math::IS_TINY;
use crate::saved::{Bytes, Handover, Kind, Persist, Reader, Writer};
use crate::wait::Line;
use crate::wait::forecast::{Forecast, Scope, Waiters};
use crate::{Call, ConfigError, Duration, Instant, Policy, Refusal, Tuning, Update, Verdict};

/// The algorithms with an allowance to spend: token buckets and windows.
pub trait Allowance: Algorithm {}

/// The algorithms that can delay a call: token buckets and pacers.
pub trait Delaying: Algorithm {}

/// Storage for a limiter's ring.
pub trait RingStorage: Copy {
    const EMPTY: Self;

    fn words(rings: &[Self]) -> &[u64];
    fn words_mut(rings: &mut [Self]) -> &mut [u64];
}

impl<const N: usize> RingStorage for [u64; N] {
    const EMPTY: Self = [0; N];

    #[inline]
    fn words(rings: &[Self]) -> &[u64] {
        rings.as_flattened()
    }

    #[inline]
    fn words_mut(rings: &mut [Self]) -> &mut [u64] {
        rings.as_flattened_mut()
    }
}

impl<const N: usize> RingStorage for [[u64; 2]; N] {
    const EMPTY: Self = [[0; 2]; N];

    #[inline]
    fn words(rings: &[Self]) -> &[u64] {
        rings.as_flattened().as_flattened()
    }

    #[inline]
    fn words_mut(rings: &mut [Self]) -> &mut [u64] {
        rings.as_flattened_mut().as_flattened_mut()
    }
}

/// How much of a limit is left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Usage {
    pub(crate) limit: u32,
    pub(crate) remaining: u32,
    pub(crate) reset_after: Duration,
}

impl Usage {
    pub(crate) const NOTHING: Self = Self { limit: 0, remaining: 0, reset_after: Duration::ZERO };

    /// What is left to a key that is blocked for this long.
    pub(crate) fn blocked_for(self, time: Duration) -> Self {
        let remaining = if time.is_zero() { self.remaining } else { 0 };
        Self { remaining, reset_after: self.reset_after.max(time), ..self }
    }

    /// The most that can be admitted at once: the burst, the window's count, or 1 for a pacer.
    pub const fn limit(&self) -> u32 {
        self.limit
    }

    /// How much of that is left, the reserve included.
    pub const fn remaining(&self) -> u32 {
        self.remaining
    }

    /// The time until all of it is back, rounded up. A bulkhead cannot know, and gives zero.
    pub const fn reset_after(&self) -> Duration {
        self.reset_after
    }
}

/// A limiter's settings and state. Name one through its alias: [`TokenBucket`](crate::TokenBucket),
/// [`LeakyBucket`](crate::LeakyBucket), [`WarmUp`](crate::WarmUp), [`FixedWindow`](crate::FixedWindow),
/// [`SlidingWindow`](crate::SlidingWindow), [`SlidingLog`](crate::SlidingLog) or
/// [`ExpiringBulkhead`](crate::ExpiringBulkhead).
///
/// [`try_acquire`](Self::try_acquire) is the short way to use one. For priorities, delays and refunds, use
/// the methods of [`Guard`](crate::Guard).
#[derive(Clone, Debug)]
#[repr(C)]
pub struct Limiter<A, R = [u64; 0]> {
    pub(crate) rule: LimitRule,
    head: Head,
    ring: R,
    algorithm: PhantomData<A>,
}

impl<A: Algorithm, R: RingStorage> Limiter<A, R> {
    pub(crate) const fn from_rule(rule: LimitRule) -> Self {
        Self { rule, head: Head::NEW, ring: R::EMPTY, algorithm: PhantomData }
    }

    /// Charges 1 for each call, whatever its cost.
    #[must_use]
    pub const fn count_calls(self) -> Self {
        Self::from_rule(self.rule.count_calls())
    }

    #[inline]
    fn meter(&mut self) -> Meter<'_> {
        Meter {
            rule: &self.rule,
            head: &mut self.head,
            ring: R::words_mut(core::slice::from_mut(&mut self.ring)),
        }
    }

    #[inline]
    fn meter_at(&mut self, now: Instant) -> Meter<'_> {
        let mut meter = self.meter();
        meter.advance::<A>(now);
        meter
    }

    /// Spends `cost` if it can be had at once. It never delays.
    ///
    /// A bulkhead's slot would never be released, so this does not compile:
    ///
    /// ```compile_fail,E0080
    /// let _ = weir_core::ExpiringBulkhead::new(1).try_acquire(weir_core::Instant::ZERO, 1);
    /// ```
    #[inline]
    pub fn try_acquire(&mut self, now: Instant, cost: u32) -> Result<(), Refusal> {
        const { Meter::assert_needs_no_release::<A>() }
        self.check_and_commit(now, &Call::new().cost(cost).max_wait(Duration::ZERO)).map(drop)
    }

    /// What this call would be told, without spending anything or starting a lock-out.
    pub fn peek(&mut self, now: Instant, call: &Call<'_>) -> Verdict {
        let demand = Demand::of(call, &self.rule);
        self.meter_at(now).peek::<A>(demand)
    }

    /// How much is left.
    pub fn usage(&mut self, now: Instant) -> Usage {
        self.meter_at(now).usage::<A>()
    }

    /// Spends `cost` whether or not it is there. Later calls wait until the debt is paid, or has left the window.
    pub fn charge(&mut self, now: Instant, cost: u32) {
        const { Meter::assert_needs_no_release::<A>() }
        self.meter_at(now).commit::<A>(cost, Duration::ZERO);
    }

    /// Takes on the settings of `new`, and keeps what has been spent: a bucket keeps the tokens that it has
    /// left, up to the new burst.
    pub fn reconfigure(&mut self, now: Instant, new: Self) {
        let Self { rule, head, ring, .. } = core::mem::replace(self, new);
        let ring = Bytes(bytemuck::must_cast_slice(R::words(core::slice::from_ref(&ring))));
        self.adopt(&OldMeter { rule, head, ring }, Handover::reload(now));
    }

    fn adopt(&mut self, old: &OldMeter<'_>, handover: Handover) {
        *self = Self::from_rule(self.rule);
        self.rule.carry_over(&old.rule, handover.not_before(old.head.seen));
        self.meter().adopt(old, handover);
    }
}

impl<A: Allowance, R: RingStorage> Limiter<A, R> {
    /// Keeps the last `reserve` units for [critical](crate::Priority::Critical) calls.
    ///
    /// # Panics
    /// If that is more than the limiter holds.
    #[must_use]
    pub const fn reserve(self, reserve: u32) -> Self {
        Self::from_rule(or_panic!(self.rule.reserve(reserve)))
    }

    /// Begins as if the whole allowance had been spent at the moment of first use.
    #[must_use]
    pub const fn start_empty(self) -> Self {
        Self::from_rule(or_panic!(self.rule.start_empty()))
    }

    /// After refusing a call, refuses all for this long. Calls in that time do not extend it.
    /// Where there is a reserve, critical calls are exempt.
    ///
    /// # Panics
    /// If it is zero or over 3,000 days.
    #[must_use]
    pub const fn block_for(self, block_for: Duration) -> Self {
        Self::from_rule(or_panic!(self.rule.block_for(block_for)))
    }
}

impl<A: Delaying> Limiter<A> {
    /// Delays a call by up to this long, where it would otherwise be refused.
    ///
    /// # Panics
    /// If it is over 3,000 days.
    #[must_use]
    pub const fn max_wait(self, max_wait: Duration) -> Self {
        Self::from_rule(or_panic!(self.rule.max_wait(max_wait)))
    }

    /// Delays a call by up to the time that `queue` units take to drain, where it would otherwise be refused.
    /// With [`max_wait`](Self::max_wait) too, the shorter applies.
    #[must_use]
    pub const fn queue(self, queue: u32) -> Self {
        Self::from_rule(or_panic!(self.rule.queue(queue)))
    }
}

impl<A: Algorithm, R: RingStorage> Policy for Limiter<A, R> {
    type Claim = Receipt;

    const FOLLOWS_CALLS: bool = A::HOLDS_SLOTS;

    #[inline]
    fn check(&mut self, now: Instant, call: &Call<'_>) -> Verdict {
        let demand = Demand::of(call, &self.rule);
        self.meter_at(now).check::<A>(demand)
    }

    #[inline]
    fn commit(&mut self, _: Instant, call: &Call<'_>, _: Duration) -> Result<Receipt, Refusal> {
        Ok(self.meter().commit::<A>(call.cost, call.max_wait))
    }

    #[inline]
    fn check_and_commit(&mut self, now: Instant, call: &Call<'_>) -> Result<(Receipt, Duration), Refusal> {
        if IS_TINY {
            let wait = self.check(now, call)?;
            return Ok((self.commit(now, call, wait)?, wait));
        }
        if self.rule.is_plain() && call.max_wait.is_zero() {
            return Ok((self.meter().spend_fast::<A>(now, call.cost)?, Duration::ZERO));
        }
        let manner = (call.get_priority(), call.has_waited, call.waits_out_refusals);
        self.meter().spend::<A>(now, call.cost, manner, call.max_wait)
    }

    #[inline(always)]
    fn update(&mut self, now: Instant, receipt: &mut Receipt, update: Update) {
        if Meter::handles(A::HOLDS_SLOTS, update) {
            self.meter_at(now).update::<A>(receipt, update);
        }
    }

    fn forecast(&mut self, now: Instant, call: &Call<'_>, waiters: &mut Waiters<'_>) -> Forecast {
        let (line, rule) = (Line::at(self), self.rule);
        waiters.limit((line, Scope::Limit), &rule, call, &mut |question| {
            self.meter_at(now).outlook::<A>(question)
        })
    }

    fn lines_freed(&self, _: &Receipt, update: Update, visit: &mut dyn FnMut(Line)) {
        if Meter::handles(false, update) {
            visit(Line::at(self));
        }
    }

    fn tune(&mut self, now: Instant, tuning: Tuning) -> Result<(), ConfigError> {
        self.reconfigure(now, Self::from_rule(self.rule.tuned(tuning)?));
        Ok(())
    }

    #[inline]
    fn latest(&self) -> Instant {
        self.head.seen
    }

    #[inline]
    fn needs_time(&self, ending: Option<crate::Outcome>) -> bool {
        ending.is_none() || A::HOLDS_SLOTS
    }
}

impl<A: Algorithm, R: RingStorage> Persist for Limiter<A, R> {
    fn write_state(&self, writer: &mut Writer<'_>) {
        let ring = bytemuck::must_cast_slice(R::words(core::slice::from_ref(&self.ring)));
        writer.record(Kind::Limit, 0, &[bytes_of(&self.rule), bytes_of(&self.head), ring]);
    }

    fn read_state(&mut self, reader: &mut Reader<'_>) {
        // A bulkhead goes on counting the calls that are in flight here.
        if let Some(old) = reader.next(Kind::Limit).and_then(OldMeter::read).filter(|_| !A::HOLDS_SLOTS) {
            self.adopt(&old, reader.handover);
        }
    }
}

#[cfg(feature = "defmt")]
impl<A, R> defmt::Format for Limiter<A, R> {
    fn format(&self, out: defmt::Formatter<'_>) {
        defmt::write!(out, "Limiter {{ rule: {}, state: {} }}", self.rule, self.head);
    }
}
