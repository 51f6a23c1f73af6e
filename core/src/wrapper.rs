//! Putting a policy inside one of your own.

use crate::policy::{Notice, Terms, forward};
use crate::run::retry::RetryRequest;
use crate::saved::{Reader, Writer};
use crate::wait::Line;
use crate::wait::forecast::{Forecast, Waiters};
use crate::{
    Call, ConfigError, Duration, Event, Instant, Outcome, Persist, Policy, Refusal, Tuning, Update, Verdict,
};

/// A type that holds a policy, and watches or changes what it is told.
///
/// Every wrapper is a [`Policy`], and can be [saved](Persist) if the policy inside can. That one keeps its timeouts,
/// retries, queues, events and tuning. To refuse calls for a reason of your own, put a `Policy` beside it in a tuple.
///
/// ```
/// use weir_core::{Call, Guard, Instant, Policy, Priority, Rate, TokenBucket, Wrapper};
///
/// /// Charges double for background work.
/// struct Surcharge<P>(P);
///
/// impl<P: Policy> Wrapper for Surcharge<P> {
///     type Inner = P;
///
///     fn wrapped(&self) -> &P {
///         &self.0
///     }
///
///     fn wrapped_mut(&mut self) -> &mut P {
///         &mut self.0
///     }
///
///     fn map_call<'a>(&self, call: Call<'a>) -> Call<'a> {
///         if call.get_priority() == Priority::Low { call.cost(call.get_cost().saturating_mul(2)) } else { call }
///     }
/// }
///
/// let mut guard = Surcharge(TokenBucket::new(Rate::per_second(1), 5));
/// guard.admit(Instant::ZERO, &Call::new().priority(Priority::Low))?;
/// assert_eq!(guard.0.usage(Instant::ZERO).remaining(), 3);
/// # Ok::<(), weir_core::Refusal>(())
/// ```
#[allow(unused_variables)]
pub trait Wrapper {
    /// The policy inside, which may be a tuple.
    type Inner: Policy;

    /// The policy inside.
    fn wrapped(&self) -> &Self::Inner;

    /// The same policy, to change.
    fn wrapped_mut(&mut self) -> &mut Self::Inner;

    /// The call as the policy inside should see it, with another key, cost or priority. It is asked several times for
    /// one call, and must give the same answer each time.
    #[inline]
    fn map_call<'a>(&self, call: Call<'a>) -> Call<'a> {
        call
    }

    /// How the policy inside should count a call that has ended. It is asked once for each admitted call.
    #[inline]
    fn map_outcome(&mut self, now: Instant, outcome: Outcome, latency: Duration) -> Outcome {
        outcome
    }

    /// Hears of each admission.
    #[inline]
    fn on_admitted(&mut self, now: Instant, call: &Call<'_>) {}

    /// Hears of each refusal once, however often the call asked while it waited. Wrap the whole guard for this, since
    /// inside a tuple it would hear of only some of the other policies' refusals.
    #[inline]
    fn on_refused(&mut self, now: Instant, call: &Call<'_>, refusal: Refusal) {}
}

/// A call that may ask again has not been refused yet. If it ever is, a [`Notice`] says so.
#[inline]
fn report(wrapper: &mut impl Wrapper, now: Instant, call: &Call<'_>, refusal: &Refusal) {
    if !call.may_ask_again {
        wrapper.on_refused(now, call, *refusal);
    }
}

#[diagnostic::do_not_recommend]
#[deny(clippy::missing_trait_methods)]
impl<W: Wrapper> Policy for W {
    type Claim = <W::Inner as Policy>::Claim;

    const ONLY_REFUSES: bool = W::Inner::ONLY_REFUSES;
    const REFUSES_BY_KEY: bool = W::Inner::REFUSES_BY_KEY;

    fn check(&mut self, now: Instant, call: &Call<'_>) -> Verdict {
        let mapped = self.map_call(*call);
        self.wrapped_mut().check(now, &mapped).inspect_err(|refusal| report(self, now, call, refusal))
    }

    fn commit(&mut self, now: Instant, call: &Call<'_>, wait: Duration) -> Result<Self::Claim, Refusal> {
        let mapped = self.map_call(*call);
        let claim = self.wrapped_mut().commit(now, &mapped, wait);
        claim.inspect(|_| self.on_admitted(now, call)).inspect_err(|refusal| report(self, now, call, refusal))
    }

    fn check_and_commit(
        &mut self,
        now: Instant,
        call: &Call<'_>,
    ) -> Result<(Self::Claim, Duration), Refusal> {
        let mapped = self.map_call(*call);
        let claim = self.wrapped_mut().check_and_commit(now, &mapped);
        claim.inspect(|_| self.on_admitted(now, call)).inspect_err(|refusal| report(self, now, call, refusal))
    }

    forward!(never_pending);

    fn recheck(&mut self, now: Instant, call: &Call<'_>, claim: &mut Self::Claim) -> Result<(), Refusal> {
        let mapped = self.map_call(*call);
        self.wrapped_mut()
            .recheck(now, &mapped, claim)
            .inspect_err(|refusal| report(self, now, call, refusal))
    }

    fn update(&mut self, now: Instant, claim: &mut Self::Claim, mut update: Update) {
        if let Update::Ended(outcome, latency) = &mut update {
            *outcome = self.map_outcome(now, *outcome, *latency);
        }
        self.wrapped_mut().update(now, claim, update);
    }

    fn notice(&mut self, now: Instant, call: &Call<'_>, notice: Notice) {
        if let Notice::Refused(refusal) = notice {
            self.on_refused(now, call, refusal);
        }
        let mapped = self.map_call(*call);
        self.wrapped_mut().notice(now, &mapped, notice);
    }

    fn forecast(&mut self, now: Instant, call: &Call<'_>, waiters: &mut Waiters<'_>) -> Forecast {
        let mapped = self.map_call(*call);
        if let Some(priority) = mapped.priority {
            waiters.set_priority(priority);
        }
        self.wrapped_mut().forecast(now, &mapped, waiters)
    }

    fn lines_freed(&self, claim: &Self::Claim, update: Update, visit: &mut dyn FnMut(Line)) {
        self.wrapped().lines_freed(claim, update, visit);
    }

    fn terms(&self, claim: &Self::Claim) -> Terms {
        self.wrapped().terms(claim)
    }

    fn run_deadline(&self, call: &Call<'_>) -> Duration {
        self.wrapped().run_deadline(&self.map_call(*call))
    }

    fn grant_retry(&mut self, now: Instant, call: &Call<'_>, request: &RetryRequest) -> Option<Duration> {
        let mapped = self.map_call(*call);
        self.wrapped_mut().grant_retry(now, &mapped, request)
    }

    fn tune(&mut self, now: Instant, tuning: Tuning) -> Result<(), ConfigError> {
        self.wrapped_mut().tune(now, tuning)
    }

    fn latest(&self) -> Instant {
        self.wrapped().latest()
    }

    /// The wrapper's own methods are given the time.
    fn needs_time(&self, _: Option<Outcome>) -> bool {
        true
    }

    fn poll_event(&mut self) -> Option<Event> {
        self.wrapped_mut().poll_event()
    }
}

#[diagnostic::do_not_recommend]
impl<W: Wrapper<Inner: Persist>> Persist for W {
    fn write_state(&self, writer: &mut Writer<'_>) {
        self.wrapped().write_state(writer);
    }

    fn read_state(&mut self, reader: &mut Reader<'_>) {
        self.wrapped_mut().read_state(reader);
    }
}
