//! The caller's side of a policy: admission, and a ticket that makes each later step count once.

use crate::{Call, Duration, Instant, Outcome, Policy, Refusal, Update};

/// Proof that a call was admitted. It is plain data: nothing happens when it is dropped.
///
/// Each step on a ticket counts once, however often it is repeated. Copies do not know of each other, so
/// keep to one.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Ticket<C> {
    pub(crate) claim: C,
    pub(crate) start: Instant,
    pub(crate) wait: Duration,
    recorded: bool,
    released: bool,
    settled: bool,
}

impl<C> Ticket<C> {
    /// How long the call must wait before it starts. If that is not zero, [`Guard::wake`] comes next.
    #[inline]
    pub const fn wait(&self) -> Duration {
        self.wait
    }

    /// When the call starts. Latency, the timeout and a probe's deadline run from here.
    #[inline]
    pub const fn start(&self) -> Instant {
        self.start
    }

    /// Makes the latency this long if the call is recorded `now`, for one that is judged after it was timed.
    #[doc(hidden)]
    pub fn set_latency(&mut self, now: Instant, latency: Duration) {
        self.start = Instant::from_micros(now.as_micros().saturating_sub(latency.as_micros()));
    }

    /// What the policy remembers about the call.
    #[doc(hidden)]
    #[inline]
    pub const fn claim(&self) -> &C {
        &self.claim
    }

    #[inline(always)]
    pub(crate) const fn new(claim: C, start: Instant, wait: Duration) -> Self {
        Self { claim, start, wait, recorded: false, released: false, settled: false }
    }

    #[inline]
    pub(crate) const fn is_finished(&self) -> bool {
        self.recorded && self.released
    }
}

/// Sets a flag, and says whether it was clear.
#[inline]
fn first_time(done: &mut bool) -> bool {
    !core::mem::replace(done, true)
}

/// Guards calls with a policy, or a tuple of them, given the time. Every [`Policy`] has these methods.
///
/// ```
/// use weir_core::{Bulkhead, Call, CountBreaker, Guard, Instant, Outcome, Rate, Reason, TokenBucket};
///
/// let mut guard = (CountBreaker::<10>::new(), Bulkhead::new(1), TokenBucket::new(Rate::per_second(10), 5));
///
/// let mut ticket = guard.admit(Instant::ZERO, &Call::new())?;
/// assert_eq!(guard.admit(Instant::ZERO, &Call::new()).unwrap_err().reason(), Reason::BulkheadFull);
/// guard.finish(Instant::from_millis(3), &mut ticket, Outcome::Success);
/// # Ok::<(), weir_core::Refusal>(())
/// ```
pub trait Guard: Policy {
    /// Admits the call, perhaps after a [wait](Ticket::wait), or refuses it and spends nothing.
    ///
    /// A wait is a reservation, which keeps its time whatever happens meanwhile. The `acquire` and `run` of a shared
    /// guard do better: their waiters move up when one cancels, follow new settings, and stay paced after a stall.
    #[inline(always)]
    fn admit(&mut self, now: Instant, call: &Call<'_>) -> Result<Ticket<Self::Claim>, Refusal> {
        let now = now.max(self.latest());
        let (claim, wait) = self.check_and_commit(now, call)?;
        Ok(Ticket::new(claim, now + wait, wait))
    }

    /// Starts a delayed call, unless a breaker has opened or a switch been thrown in the meantime.
    /// A refusal withdraws the ticket.
    fn wake(
        &mut self,
        now: Instant,
        call: &Call<'_>,
        ticket: &mut Ticket<Self::Claim>,
    ) -> Result<(), Refusal> {
        let now = now.max(self.latest());
        ticket.start = now;
        self.recheck(now, call, &mut ticket.claim).inspect_err(|_| self.withdraw(now, ticket))
    }

    /// Reports how the call ended. It keeps its slots, since work that has timed out may still be running.
    #[inline(always)]
    fn record(&mut self, now: Instant, ticket: &mut Ticket<Self::Claim>, outcome: Outcome) {
        if first_time(&mut ticket.recorded) {
            let now = now.max(self.latest());
            let latency = now - ticket.start;
            let timed_out = outcome == Outcome::Cancelled && latency >= self.terms(&ticket.claim).timeout;
            let outcome = if timed_out { Outcome::Failure } else { outcome };
            self.update(now, &mut ticket.claim, Update::Ended(outcome, latency));
        }
    }

    /// Frees the call's slots.
    #[inline(always)]
    fn release(&mut self, now: Instant, ticket: &mut Ticket<Self::Claim>) {
        if first_time(&mut ticket.released) {
            self.update(now, &mut ticket.claim, Update::Released);
        }
    }

    /// Reports how the call ended, and frees its slots.
    #[inline(always)]
    fn finish(&mut self, now: Instant, ticket: &mut Ticket<Self::Claim>, outcome: Outcome) {
        self.record(now, ticket, outcome);
        self.release(now, ticket);
    }

    /// Gives the call's real cost. The excess is charged as debt, and a shortfall is refunded.
    /// A ticket is settled or refunded once.
    fn settle(&mut self, now: Instant, ticket: &mut Ticket<Self::Claim>, cost: u32) {
        if first_time(&mut ticket.settled) {
            self.update(now, &mut ticket.claim, Update::Settled(cost));
        }
    }

    /// Gives back all that the call was charged, where a limiter still can: a reservation only if it is the
    /// latest, and a window only while the charge is inside it.
    fn refund(&mut self, now: Instant, ticket: &mut Ticket<Self::Claim>) {
        if first_time(&mut ticket.settled) {
            self.update(now, &mut ticket.claim, Update::Refunded);
        }
    }

    /// Keeps the slots of a long call from expiring. Call it more often than `max_hold`.
    fn renew(&mut self, now: Instant, ticket: &mut Ticket<Self::Claim>) {
        if !ticket.released {
            self.update(now, &mut ticket.claim, Update::Renewed);
        }
    }

    /// Takes back a call that will never start: it is refunded, ignored and released.
    fn withdraw(&mut self, now: Instant, ticket: &mut Ticket<Self::Claim>) {
        self.refund(now, ticket);
        self.finish(now, ticket, Outcome::Ignored);
    }
}

impl<P: Policy + ?Sized> Guard for P {}
