//! Trying a policy out before enforcing it.

use crate::math::bump;
use crate::policy::{Notice, Terms, forward, forward_state};
use crate::wait::Line;
use crate::wait::forecast::{Forecast, Waiters};
use crate::{Call, Duration, Instant, Policy, Refusal, Update, Verdict};

/// Runs a policy and counts what it would refuse, but never refuses, delays or times out a call.
///
/// A call that would have been refused spends nothing and its outcome is not recorded, so the policy sees
/// just what it would see if it were enforced.
///
/// ```
/// use weir_core::{Call, DryRun, Guard, Instant, Rate, TokenBucket};
///
/// let mut trial = DryRun::new(TokenBucket::new(Rate::per_second(1), 1));
/// assert!((0..3).all(|_| trial.admit(Instant::ZERO, &Call::new()).is_ok()));
/// assert_eq!(trial.would_refuse(), 2);
/// ```
#[derive(Clone, Debug)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct DryRun<P> {
    inner: P,
    would_refuse: u64,
}

impl<P> DryRun<P> {
    /// A dry run of this policy.
    pub const fn new(inner: P) -> Self {
        Self { inner, would_refuse: 0 }
    }

    /// How many calls the policy would have refused.
    pub const fn would_refuse(&self) -> u64 {
        self.would_refuse
    }

    /// The policy inside.
    pub const fn inner(&mut self) -> &mut P {
        &mut self.inner
    }
}

#[deny(clippy::missing_trait_methods)]
impl<P: Policy> Policy for DryRun<P> {
    type Claim = Option<P::Claim>;

    const FOLLOWS_CALLS: bool = P::FOLLOWS_CALLS;

    fn check(&mut self, _: Instant, _: &Call<'_>) -> Verdict {
        Ok(Duration::ZERO)
    }

    fn commit(&mut self, now: Instant, call: &Call<'_>, _: Duration) -> Result<Self::Claim, Refusal> {
        let admitted = self.inner.check_and_commit(now, &Call { may_ask_again: false, ..*call });
        Ok(admitted.inspect_err(|_| bump(&mut self.would_refuse)).ok().map(|(claim, _)| claim))
    }

    fn check_and_commit(
        &mut self,
        now: Instant,
        call: &Call<'_>,
    ) -> Result<(Self::Claim, Duration), Refusal> {
        Ok((self.commit(now, call, Duration::ZERO)?, Duration::ZERO))
    }

    fn recheck(&mut self, _: Instant, _: &Call<'_>, _: &mut Self::Claim) -> Result<(), Refusal> {
        Ok(())
    }

    /// The other policies' refusals are not this one's to count.
    fn notice(&mut self, now: Instant, call: &Call<'_>, notice: Notice) {
        if !matches!(notice, Notice::Refused(_)) {
            self.inner.notice(now, call, notice);
        }
    }

    fn forecast(&mut self, _: Instant, _: &Call<'_>, _: &mut Waiters<'_>) -> Forecast {
        Forecast::CLEAR
    }

    fn lines_freed(&self, _: &Self::Claim, _: Update, _: &mut dyn FnMut(Line)) {}

    fn update(&mut self, now: Instant, claim: &mut Self::Claim, update: Update) {
        if let Some(claim) = claim {
            self.inner.update(now, claim, update);
        }
    }

    fn terms(&self, claim: &Self::Claim) -> Terms {
        claim.map_or(Terms::NONE, |claim| Terms {
            slow_call: self.inner.terms(&claim).slow_call,
            ..Terms::NONE
        })
    }

    forward!(never_pending, retries, tune, latest, needs_time, poll_event);
}

forward_state!(DryRun<P>);
