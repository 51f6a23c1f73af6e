//! One policy that is part of several guards.

use super::lock::{Lock, SectionLock};
use crate::policy::{Notice, Terms, forward, withdraw};
use crate::run::retry::RetryRequest;
use crate::saved::{Reader, Writer};
use crate::wait::Line;
use crate::wait::forecast::{Forecast, Waiters};
use crate::{
    Call, ConfigError, Duration, Event, Instant, Outcome, Persist, Policy, Refusal, Snapshot, Tuning, Update,
    Verdict,
};

/// A policy in a `static` that several guards have in common, such as one daily budget for three bands.
/// Put a reference to it in each guard's tuple. A call is still charged to all of its guard's policies, or to none.
///
/// Each guard has its own waiters, so calls that wait for it keep their order only within one guard.
///
/// ```
/// use weir_core::{FixedWindow, ManualClock, Rate, Shared, SharedPolicy, TokenBucket};
///
/// type Band = Shared<(TokenBucket, &'static SharedPolicy<FixedWindow>), ManualClock>;
///
/// static DAILY: SharedPolicy<FixedWindow> = SharedPolicy::new(FixedWindow::new(Rate::per_day(1)));
/// static BANDS: [Band; 2] =
///     [const { Shared::with_clock((TokenBucket::new(Rate::per_hour(5), 5), &DAILY), ManualClock::new()) }; 2];
///
/// assert!(BANDS[0].try_acquire().is_ok());
/// assert!(BANDS[1].try_acquire().is_err());
/// ```
#[derive(Debug)]
pub struct SharedPolicy<P>(SectionLock<P>);

impl<P> SharedPolicy<P> {
    /// Shares a policy, behind a critical section.
    pub const fn new(policy: P) -> Self {
        Self(SectionLock::new(policy))
    }

    /// Runs `action` on the policy. To have a guard's waiters notice a change, make it inside that guard's `with`.
    ///
    /// # Panics
    /// If it is called from inside itself.
    pub fn with<T>(&self, action: impl FnOnce(&mut P) -> T) -> T {
        self.enter(action).expect("a shared policy was entered from inside its own lock")
    }

    #[inline]
    fn enter<T>(&self, action: impl FnOnce(&mut P) -> T) -> Option<T> {
        self.0.with(|policy, _| action(policy))
    }
}

#[cfg(feature = "defmt")]
impl<P: defmt::Format + Clone> defmt::Format for SharedPolicy<P> {
    fn format(&self, out: defmt::Formatter<'_>) {
        defmt::write!(out, "{}", self.enter(|policy| policy.clone()));
    }
}

#[deny(clippy::missing_trait_methods)]
impl<P: Policy> Policy for &SharedPolicy<P> {
    type Claim = P::Claim;

    const FOLLOWS_CALLS: bool = P::FOLLOWS_CALLS;
    const ONLY_REFUSES: bool = P::ONLY_REFUSES;
    const REFUSES_BY_KEY: bool = P::REFUSES_BY_KEY;

    fn check(&mut self, now: Instant, call: &Call<'_>) -> Verdict {
        self.enter(|policy| policy.check(now, call)).unwrap_or(Err(Refusal::CONTENDED))
    }

    /// It asks again: unless the guard's own lock is a critical section, another guard may have come in between.
    fn commit(&mut self, now: Instant, call: &Call<'_>, wait: Duration) -> Result<P::Claim, Refusal> {
        let (mut claim, needed) = self.check_and_commit(now, call)?;
        if needed > wait {
            withdraw(self, now, &mut claim);
            return Err(Refusal::CONTENDED);
        }
        Ok(claim)
    }

    fn check_and_commit(&mut self, now: Instant, call: &Call<'_>) -> Result<(P::Claim, Duration), Refusal> {
        self.enter(|policy| policy.check_and_commit(now, call)).unwrap_or(Err(Refusal::CONTENDED))
    }

    forward!(never_pending);

    fn recheck(&mut self, now: Instant, call: &Call<'_>, claim: &mut P::Claim) -> Result<(), Refusal> {
        self.enter(|policy| policy.recheck(now, call, claim)).unwrap_or(Err(Refusal::CONTENDED))
    }

    #[inline(always)]
    fn update(&mut self, now: Instant, claim: &mut P::Claim, update: Update) {
        self.enter(|policy| policy.update(now, claim, update));
    }

    fn notice(&mut self, now: Instant, call: &Call<'_>, notice: Notice) {
        self.enter(|policy| policy.notice(now, call, notice));
    }

    fn forecast(&mut self, now: Instant, call: &Call<'_>, waiters: &mut Waiters<'_>) -> Forecast {
        self.enter(|policy| policy.forecast(now, call, waiters)).unwrap_or(Forecast::CLEAR)
    }

    fn lines_freed(&self, claim: &P::Claim, update: Update, visit: &mut dyn FnMut(Line)) {
        self.enter(|policy| policy.lines_freed(claim, update, visit));
    }

    fn terms(&self, claim: &P::Claim) -> Terms {
        self.enter(|policy| policy.terms(claim)).unwrap_or(Terms::NONE)
    }

    fn run_deadline(&self, call: &Call<'_>) -> Duration {
        self.enter(|policy| policy.run_deadline(call)).unwrap_or(Duration::MAX)
    }

    fn grant_retry(&mut self, now: Instant, call: &Call<'_>, request: &RetryRequest) -> Option<Duration> {
        self.enter(|policy| policy.grant_retry(now, call, request))?
    }

    fn tune(&mut self, now: Instant, tuning: Tuning) -> Result<(), ConfigError> {
        self.enter(|policy| policy.tune(now, tuning)).unwrap_or(Err(Tuning::MISPLACED))
    }

    fn latest(&self) -> Instant {
        self.enter(|policy| policy.latest()).unwrap_or_default()
    }

    fn needs_time(&self, ending: Option<Outcome>) -> bool {
        self.enter(|policy| policy.needs_time(ending)).unwrap_or(true)
    }

    fn poll_event(&mut self) -> Option<Event> {
        self.enter(|policy| policy.poll_event())?
    }
}

/// Each guard that has it saves a copy. [`Named`](crate::Named) can save several guards with one.
impl<P: Persist> Persist for &SharedPolicy<P> {
    fn write_state(&self, writer: &mut Writer<'_>) {
        self.with(|policy| policy.write_state(writer));
    }

    fn read_state(&mut self, reader: &mut Reader<'_>) {
        self.with(|policy| policy.read_state(reader));
    }
}

impl<P: Snapshot> Snapshot for &SharedPolicy<P> {
    const STATE_LEN: usize = P::STATE_LEN;

    fn settings(&self, visit: &mut dyn FnMut(&[u8])) {
        self.with(|policy| policy.settings(visit));
    }

    fn pack(&mut self, now: Instant, state: &mut [u8]) {
        self.with(|policy| policy.pack(now, state));
    }

    fn unpack(&mut self, now: Instant, elapsed: Duration, state: &[u8]) {
        self.with(|policy| policy.unpack(now, elapsed, state));
    }
}
