//! Other limits for a few named keys.

use crate::policy::{Notice, Terms};
use crate::run::retry::RetryRequest;
use crate::saved::{Persist, Reader, Writer};
use crate::snapshot::{Packer, Unpacker};
use crate::wait::Line;
use crate::wait::forecast::{Forecast, Waiters};
use crate::{
    Call, ConfigError, Duration, Event, Instant, Key, Outcome, Policy, Refusal, Setting, Snapshot, Tuning,
    Update, Verdict,
};

/// A keyed limiter in which `N` named keys have limiters of their own.
///
/// ```
/// use weir_core::{Call, Guard, Instant, Key, Keyed, Overrides, Rate, TokenBucket};
///
/// let everyone: Keyed<TokenBucket, 32> = Keyed::new(TokenBucket::new(Rate::per_second(10), 10), 7);
/// let partner = (Key::text("partner"), TokenBucket::new(Rate::per_second(90), 90));
/// let mut tenants = Overrides::new(everyone, [partner]);
///
/// assert!(tenants.admit(Instant::ZERO, &Call::new().key("partner").cost(50)).is_ok());
/// assert!(tenants.admit(Instant::ZERO, &Call::new().key("other").cost(50)).is_err());
/// ```
#[derive(Clone, Debug)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Overrides<K, L, const N: usize> {
    everyone: K,
    named: [(Key<'static>, L); N],
}

/// Which limiter of an [`Overrides`] admitted a call.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Chosen<K, L> {
    Everyone(K),
    Named(usize, L),
}

impl<K: Policy, L: Policy, const N: usize> Overrides<K, L, N> {
    /// Calls with one of the `named` keys go to its limiter, and all others to `everyone`.
    pub const fn new(everyone: K, named: [(Key<'static>, L); N]) -> Self {
        Self { everyone, named }
    }

    /// The limiter for the keys that are not named.
    pub const fn everyone(&mut self) -> &mut K {
        &mut self.everyone
    }

    /// A named key's own limiter.
    pub fn named<'k>(&mut self, key: impl Into<Key<'k>>) -> Option<&mut L> {
        self.find(Some(key.into())).map(|(_, limiter)| limiter)
    }

    fn position(&self, key: Option<Key<'_>>) -> Option<usize> {
        self.named.iter().position(|(name, _)| Some(*name) == key)
    }

    fn find(&mut self, key: Option<Key<'_>>) -> Option<(usize, &mut L)> {
        let index = self.position(key)?;
        Some((index, &mut self.named.get_mut(index)?.1))
    }
}

/// Evaluates `$action` with the policy that a call's key chooses.
macro_rules! by_key {
    ($overrides:ident, $call:ident, |$policy:ident| $action:expr) => {
        match $overrides.find($call.key) {
            Some((_, $policy)) => $action,
            None => {
                let $policy = &mut $overrides.everyone;
                $action
            }
        }
    };
}

/// Evaluates `$action` with the policy that gave a claim, and its own part of the claim.
macro_rules! by_claim {
    ($everyone:expr, $named:expr, |$policy:ident, $claim:ident| $action:expr, $otherwise:expr) => {
        match $claim {
            Chosen::Everyone($claim) => {
                let $policy = $everyone;
                $action
            }
            Chosen::Named(index, $claim) => {
                $named.into_iter().nth(*index).map_or($otherwise, |(_, $policy)| $action)
            }
        }
    };
}

#[deny(clippy::missing_trait_methods)]
impl<K: Policy, L: Policy, const N: usize> Policy for Overrides<K, L, N> {
    type Claim = Chosen<K::Claim, L::Claim>;

    const FOLLOWS_CALLS: bool = K::FOLLOWS_CALLS || L::FOLLOWS_CALLS;

    fn check(&mut self, now: Instant, call: &Call<'_>) -> Verdict {
        by_key!(self, call, |policy| policy.check(now, call))
    }

    fn commit(&mut self, now: Instant, call: &Call<'_>, wait: Duration) -> Result<Self::Claim, Refusal> {
        match self.find(call.key) {
            Some((index, limiter)) => {
                limiter.commit(now, call, wait).map(|claim| Chosen::Named(index, claim))
            }
            None => self.everyone.commit(now, call, wait).map(Chosen::Everyone),
        }
    }

    fn check_and_commit(
        &mut self,
        now: Instant,
        call: &Call<'_>,
    ) -> Result<(Self::Claim, Duration), Refusal> {
        let wait = self.check(now, call)?;
        Ok((self.commit(now, call, wait)?, wait))
    }

    crate::policy::forward!(never_pending);

    fn recheck(&mut self, now: Instant, call: &Call<'_>, claim: &mut Self::Claim) -> Result<(), Refusal> {
        by_claim!(
            &mut self.everyone,
            &mut self.named,
            |policy, claim| policy.recheck(now, call, claim),
            Ok(())
        )
    }

    fn update(&mut self, now: Instant, claim: &mut Self::Claim, update: Update) {
        by_claim!(&mut self.everyone, &mut self.named, |policy, claim| policy.update(now, claim, update), ());
    }

    fn notice(&mut self, now: Instant, call: &Call<'_>, notice: Notice) {
        by_key!(self, call, |policy| policy.notice(now, call, notice));
    }

    fn forecast(&mut self, now: Instant, call: &Call<'_>, waiters: &mut Waiters<'_>) -> Forecast {
        by_key!(self, call, |policy| policy.forecast(now, call, waiters))
    }

    fn lines_freed(&self, claim: &Self::Claim, update: Update, visit: &mut dyn FnMut(Line)) {
        by_claim!(&self.everyone, &self.named, |policy, claim| policy.lines_freed(claim, update, visit), ());
    }

    fn terms(&self, claim: &Self::Claim) -> Terms {
        by_claim!(&self.everyone, &self.named, |policy, claim| policy.terms(claim), Terms::NONE)
    }

    fn run_deadline(&self, call: &Call<'_>) -> Duration {
        match self.position(call.key).and_then(|index| self.named.get(index)) {
            Some((_, policy)) => policy.run_deadline(call),
            None => self.everyone.run_deadline(call),
        }
    }

    fn grant_retry(&mut self, now: Instant, call: &Call<'_>, request: &RetryRequest) -> Option<Duration> {
        by_key!(self, call, |policy| policy.grant_retry(now, call, request))
    }

    /// A named key keeps its own settings, unless the tuning is for its override.
    fn tune(&mut self, now: Instant, tuning: Tuning) -> Result<(), ConfigError> {
        let (index, setting) = match tuning.setting {
            Setting::OverrideRate(index, rate) => (index, Setting::Rate(rate)),
            Setting::OverrideRateAndBurst(index, rate, burst) => (index, Setting::RateAndBurst(rate, burst)),
            _ => return self.everyone.tune(now, tuning),
        };
        let missing = ConfigError::new("overrides", "the limit has no override in that position");
        self.named.get_mut(usize::from(index)).ok_or(missing)?.1.tune(now, Tuning { setting, ..tuning })
    }

    fn latest(&self) -> Instant {
        self.named.iter().fold(self.everyone.latest(), |latest, (_, limiter)| latest.max(limiter.latest()))
    }

    fn needs_time(&self, ending: Option<Outcome>) -> bool {
        self.everyone.needs_time(ending) || self.named.iter().any(|(_, policy)| policy.needs_time(ending))
    }

    fn poll_event(&mut self) -> Option<Event> {
        self.everyone
            .poll_event()
            .or_else(|| self.named.iter_mut().find_map(|(_, policy)| policy.poll_event()))
    }
}

impl<K: Persist, L: Persist, const N: usize> Persist for Overrides<K, L, N> {
    fn write_state(&self, writer: &mut Writer<'_>) {
        self.everyone.write_state(writer);
        writer.named(&self.named);
    }

    fn read_state(&mut self, reader: &mut Reader<'_>) {
        self.everyone.read_state(reader);
        reader.named(&mut self.named);
    }
}

impl<K: Snapshot, L: Snapshot, const N: usize> Snapshot for Overrides<K, L, N> {
    const STATE_LEN: usize = K::STATE_LEN + N * L::STATE_LEN;

    fn settings(&self, visit: &mut dyn FnMut(&[u8])) {
        self.everyone.settings(visit);
        for (key, policy) in &self.named {
            key.visit_bytes(visit);
            policy.settings(visit);
        }
    }

    fn pack(&mut self, now: Instant, state: &mut [u8]) {
        let mut rest = Packer(state);
        self.everyone.pack(now, rest.take(K::STATE_LEN));
        self.named.iter_mut().for_each(|(_, policy)| policy.pack(now, rest.take(L::STATE_LEN)));
    }

    fn unpack(&mut self, now: Instant, elapsed: Duration, state: &[u8]) {
        let mut rest = Unpacker(state);
        self.everyone.unpack(now, elapsed, rest.take(K::STATE_LEN));
        self.named.iter_mut().for_each(|(_, policy)| policy.unpack(now, elapsed, rest.take(L::STATE_LEN)));
    }
}
