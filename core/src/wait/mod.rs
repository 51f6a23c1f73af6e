//! Waiting, of every kind: for a limiter, in a bulkhead's queue, and for a pause or a refusal to end.
//!
//! A waiting call spends nothing. It has a place in the [`Line`] of whatever holds it up, and only the first in a line
//! asks the guard. So a call is charged at the moment that it starts, under the settings of that moment, and neither a
//! cancellation nor a late timer can bring two starts together.
//!
//! - [`list`] keeps the lines in order, in storage that the host provides.
//! - [`forecast`] is how policies say what holds a call up.
//! - [`admission`] takes one call from its arrival to its start.

pub(crate) mod admission;
pub(crate) mod forecast;
#[cfg(feature = "std")]
pub(crate) mod heap;
pub(crate) mod list;
mod places;
mod tree;

use self::admission::{Admission, Progress};
use self::list::WaitList;
use crate::keyed::table::Tag;
use crate::policy::{Terms, forward};
use crate::{Call, Duration, Instant, Policy, Refusal, Ticket, Update};

/// Names the calls that wait for one thing: a limit, one key's share of it, a bulkhead, or the end of a refusal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Line(pub u64);

impl Line {
    /// The line of a policy in a tuple, which has no name. A guard cannot move while calls wait for it.
    pub(crate) fn at<T>(policy: &T) -> Self {
        Self(core::ptr::from_ref(policy).addr() as u64)
    }

    /// One key's part of this line.
    pub(crate) fn for_key(self, tag: Tag) -> Self {
        Self(self.0 ^ bytemuck::must_cast::<_, u64>(tag) >> 2)
    }

    /// Where a queue's waiters stand while their leases are fetched. Each has been promised a slot.
    #[cfg(feature = "std")]
    const fn aside(self) -> Self {
        Self(self.0 ^ 1 << 63)
    }
}

/// A guard together with its wait list. A call that ends through it wakes whoever waits for what the call held.
#[derive(Debug)]
pub struct Waiting<'a, P, W: ?Sized> {
    inner: &'a mut P,
    list: &'a mut W,
    waiter: Option<u64>,
}

impl<'a, P: Policy, W: WaitList + ?Sized> Waiting<'a, P, W> {
    /// The guard as one caller uses it. The list wakes that caller by the number `waiter`. A caller that cannot be woken
    /// has none: it can sleep until a limiter is ready, but takes no place in any line.
    #[inline(always)]
    pub const fn new(guard: &'a mut P, list: &'a mut W, waiter: Option<u64>) -> Self {
        Self { inner: guard, list, waiter }
    }

    /// The guard itself.
    pub const fn guard(&mut self) -> &mut P {
        self.inner
    }

    /// The guard, for a change from outside, such as new settings. Its waiters ask again afterwards.
    #[inline]
    pub fn guard_to_change(&mut self) -> &mut P {
        if !self.list.is_empty() {
            self.list.wake_firsts();
        }
        self.inner
    }

    /// The wait list.
    pub const fn list(&mut self) -> &mut W {
        self.list
    }

    /// Admits a call that will not wait, unless what it needs is due to calls that do.
    #[inline(always)]
    pub fn admit_now(&mut self, now: Instant, call: &Call<'_>) -> Result<Ticket<P::Claim>, Refusal> {
        let mut answer = Err(Refusal::CONTENDED);
        self.admit_now_into(now, call, &mut answer);
        answer
    }

    #[inline(always)]
    pub(crate) fn admit_now_into(
        &mut self,
        now: Instant,
        call: &Call<'_>,
        answer: &mut Result<Ticket<P::Claim>, Refusal>,
    ) {
        let call = call.max_wait(Duration::ZERO);
        if self.list.is_empty() {
            return self.inner.admit_into(now, &call, answer);
        }
        // Unpacked and packed again, or the compiler passes the usual case through memory as well.
        *answer = match self.admit_behind_waiters(now, call) {
            Ok(ticket) => Ok(ticket),
            Err(refusal) => Err(refusal),
        };
    }

    #[cold]
    fn admit_behind_waiters(&mut self, now: Instant, call: Call<'_>) -> Result<Ticket<P::Claim>, Refusal> {
        let mut admission = Admission::new(now, &call);
        match admission.poll(self, now, &call) {
            Progress::Ready(decision) => decision,
            Progress::Wait(_) => {
                admission.cancel(self, now, &call);
                Err(Refusal::CONTENDED)
            }
        }
    }
}

impl<P: Policy, W: WaitList + ?Sized> Waiting<'_, P, W> {
    #[inline(never)]
    fn wake_after(&mut self, claim: &P::Claim, update: Update) {
        // A probe may have closed the breaker, before the time at which waiters expected that.
        // Nobody waits for one key's probe, and there may be thousands of lines.
        let is_awaited = |terms: Terms| terms.is_probe && !terms.is_for_key;
        if matches!(update, Update::Ended(..)) && is_awaited(self.inner.terms(claim)) {
            self.list.wake_firsts();
        }
        self.inner.lines_freed(claim, update, &mut |line| self.list.wake_first(line));
    }
}

#[deny(clippy::missing_trait_methods)]
impl<P: Policy, W: WaitList + ?Sized> Policy for Waiting<'_, P, W> {
    type Claim = P::Claim;

    const FOLLOWS_CALLS: bool = P::FOLLOWS_CALLS;
    const ONLY_REFUSES: bool = P::ONLY_REFUSES;
    const REFUSES_BY_KEY: bool = P::REFUSES_BY_KEY;

    #[inline(always)]
    fn update(&mut self, now: Instant, claim: &mut P::Claim, update: Update) {
        self.inner.update(now, claim, update);
        if !self.list.is_empty() {
            self.wake_after(claim, update);
        }
    }

    forward!(check, commit, check_and_commit, recheck, notice, forecast, lines_freed, terms, retries);
    forward!(own_admit, poll_admit, tune, latest, needs_time, poll_event);
}
