//! An engine as one call uses it, for a host that keeps each call's state in a place of its own.

use core::task::Poll;

use super::Engine;
use super::claim::Claim;
use super::decide::{Answer, Decision, Quota};
use super::lists::Lists;
use super::store::Store;
use crate::policy::{Terms, forward};
use crate::wait::Line;
use crate::{Call, Duration, Instant, Policy, Refusal, Update, Verdict};

/// What an engine has told one call. It is plain data, so it can be sent between threads.
#[derive(Clone, Copy, Debug, Default)]
pub struct CallState {
    /// What the call holds, once it is admitted.
    pub claim: Claim,
    /// The quota of its latest decision that had one.
    pub quota: Option<Quota>,
    /// Whether only the fleet's store can admit it, until the engine has followed that up.
    pub(super) is_pending: bool,
    /// Names what it has demanded from cluster limits. Zero if nothing.
    pub(super) demands: u64,
}

impl CallState {
    #[inline(always)]
    fn keep(&mut self, Decision { answer, quota }: Decision) -> Answer {
        self.quota = quota.or(self.quota);
        answer
    }
}

/// An engine as a policy that leaves each decision, and the claim, in a [`CallState`]. So a host can use an
/// [`Admission`](crate::wait::admission::Admission) or a [`Run`](crate::run::Run), and still see the whole decision.
#[allow(missing_debug_implementations)]
pub struct ForCall<'a, L: Lists, S> {
    inner: &'a mut Engine<L, S>,
    state: &'a mut CallState,
}

impl<L: Lists, S: Store> Engine<L, S> {
    /// This engine, for the one call whose state this is.
    #[doc(hidden)]
    #[inline(always)]
    pub const fn for_call<'a>(&'a mut self, state: &'a mut CallState) -> ForCall<'a, L, S> {
        self.local.demands = state.demands;
        ForCall { inner: self, state }
    }
}

impl<L: Lists, S> Drop for ForCall<'_, L, S> {
    #[inline(always)]
    fn drop(&mut self) {
        (self.inner.local.demands, self.inner.local.promised_slots) = (0, 0);
    }
}

impl<L: Lists, S: Store> ForCall<'_, L, S> {
    /// Call this after each attempt to admit the call, and when it gives up. If it is pending, its tokens are fetched,
    /// and it is woken as `waiter`. Otherwise, any that were kept for it go back.
    #[cfg(feature = "std")]
    #[inline(always)]
    pub fn follow_up(&mut self, now: Instant, call: &Call<'_>, waiter: u64) {
        self.inner.follow_up(now, self.state, call, waiter);
    }

    #[inline(always)]
    fn admit_after(&mut self, now: Instant, call: &Call<'_>, wait: Duration) -> Answer {
        self.state.claim = Claim::default();
        let decision = self.inner.evaluate(now, call, Some(wait), &mut self.state.claim);
        self.state.is_pending = decision.answer == Answer::Pending;
        self.state.keep(decision)
    }
}

#[deny(clippy::missing_trait_methods)]
impl<L: Lists, S: Store> Policy for ForCall<'_, L, S> {
    type Claim = ();

    fn check(&mut self, now: Instant, call: &Call<'_>) -> Verdict {
        let decision = self.inner.evaluate(now, call, None, &mut Claim::default());
        self.state.keep(decision).unless_refused()
    }

    fn commit(&mut self, now: Instant, call: &Call<'_>, wait: Duration) -> Result<(), Refusal> {
        self.admit_after(now, call, wait).verdict().map(drop)
    }

    #[inline]
    fn check_and_commit(&mut self, now: Instant, call: &Call<'_>) -> Result<((), Duration), Refusal> {
        Ok(((), self.admit_after(now, call, Duration::ZERO).verdict()?))
    }

    #[inline]
    fn poll_admit(&mut self, now: Instant, call: &Call<'_>) -> Poll<Result<((), Duration), Refusal>> {
        self.admit_after(now, call, Duration::ZERO).poll().map_ok(|wait| ((), wait))
    }

    fn recheck(&mut self, now: Instant, call: &Call<'_>, (): &mut ()) -> Result<(), Refusal> {
        self.inner.recheck(now, call, &mut self.state.claim)
    }

    fn update(&mut self, now: Instant, (): &mut (), update: Update) {
        self.inner.update(now, &mut self.state.claim, update);
    }

    fn lines_freed(&self, (): &(), update: Update, visit: &mut dyn FnMut(Line)) {
        self.inner.lines_freed(&self.state.claim, update, visit);
    }

    #[inline]
    fn terms(&self, (): &()) -> Terms {
        self.inner.terms(&self.state.claim)
    }

    forward!(own_admit, notice, forecast, retries, tune, latest, needs_time, poll_event);
}
