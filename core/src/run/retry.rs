//! Retries: how many, how far apart, and how many in all.

use bytemuck::{Pod, Zeroable, bytes_of};

use crate::error::{or_panic, require};
use crate::math::{scale_floor, widening_mul};
use crate::policy::Notice;
use crate::run::fault::Cause;
use crate::saved::{Bytes, Handover, Kind, Persist, Reader, Writer};
use crate::snapshot::Packer;
use crate::time::Span;
use crate::{Call, ConfigError, Duration, Instant, Key, Policy, Reason, Refusal, Share, Snapshot, Verdict};

/// A [`Run`](crate::run::Run)'s request for another attempt.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct RetryRequest {
    /// How many attempts there have been.
    pub attempts: u32,
    /// What became of the last.
    pub cause: Cause,
    /// The least pause that the other side, or a refusal, asked for.
    pub retry_after: Duration,
    /// What is left of the run's deadline.
    pub time_left: Duration,
}

/// A retry's settings, as plain data that is stored beside its state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[repr(C)]
pub struct RetryRule {
    attempts: u32,
    jitter: Share,
    budget: Share,
    /// Zero for no budget.
    budget_burst: u16,
    factor: u8,
    retries_refusals: u8,
    backoff: Span,
    max_backoff: Span,
    deadline: Span,
    max_retry_after: Span,
}

impl RetryRule {
    /// No retries, and no pauses.
    pub const NONE: Self = Self {
        attempts: 0,
        jitter: Share::percent(50),
        budget: Share::NONE,
        budget_burst: 0,
        factor: 2,
        retries_refusals: 0,
        backoff: Span::new(Duration::from_millis(100)),
        max_backoff: Span::new(Duration::from_secs(30)),
        deadline: Span::UNSET,
        max_retry_after: Span::new(Duration::from_secs(60)),
    };

    /// See [`Retry::new`].
    pub const fn new(attempts: u32) -> Result<Self, ConfigError> {
        require!(attempts > 0, "attempts", "attempts counts the first call, so it must be at least 1");
        Ok(Self { attempts, ..Self::NONE })
    }

    /// See [`Retry::backoff`].
    pub const fn backoff(self, backoff: Duration) -> Result<Self, ConfigError> {
        require!(backoff.is_zero() || backoff.is_setting(), "backoff", "backoff can be at most 3000d");
        let backoff = if backoff.is_zero() { Span::UNSET } else { Span::new(backoff) };
        Ok(Self { backoff, ..self })
    }

    /// See [`Retry::max_backoff`].
    pub const fn max_backoff(self, max_backoff: Duration) -> Result<Self, ConfigError> {
        require!(max_backoff.is_setting(), "max_backoff", "max_backoff must be from 1us to 3000d");
        Ok(Self { max_backoff: Span::new(max_backoff), ..self })
    }

    /// See [`Retry::factor`].
    pub const fn factor(self, factor: u32) -> Result<Self, ConfigError> {
        require!(factor >= 1 && factor <= 100, "factor", "factor must be from 1 to 100");
        Ok(Self { factor: factor as u8, ..self })
    }

    /// See [`Retry::jitter`].
    pub const fn jitter(self, jitter: Share) -> Self {
        Self { jitter, ..self }
    }

    /// See [`Retry::budget`].
    pub const fn budget(self, budget: Share, burst: u32) -> Result<Self, ConfigError> {
        require!(
            burst >= 1 && burst <= u16::MAX as u32,
            "budget_burst",
            "budget_burst must be from 1 to 65535"
        );
        Ok(Self { budget, budget_burst: burst as u16, ..self })
    }

    /// See [`Retry::deadline`].
    pub const fn deadline(self, deadline: Duration) -> Result<Self, ConfigError> {
        require!(deadline.is_setting(), "deadline", "deadline must be from 1us to 3000d");
        Ok(Self { deadline: Span::new(deadline), ..self })
    }

    /// See [`Retry::max_retry_after`].
    pub const fn max_retry_after(self, longest: Duration) -> Result<Self, ConfigError> {
        require!(longest.is_setting(), "max_retry_after", "max_retry_after must be from 1us to 3000d");
        Ok(Self { max_retry_after: Span::new(longest), ..self })
    }

    /// See [`Retry::on_refusal`].
    pub const fn on_refusal(self) -> Self {
        Self { retries_refusals: 1, ..self }
    }

    /// The first pause and the longest, before jitter.
    pub fn backoff_range(&self) -> (Duration, Duration) {
        (self.backoff.get(), self.max_backoff.get())
    }

    #[inline]
    pub(crate) const fn has_budget(&self) -> bool {
        self.budget_burst > 0
    }

    #[inline]
    pub(crate) const fn matters_only_on_failure(&self) -> bool {
        !self.has_budget() && !self.deadline.is_set()
    }

    pub(crate) const fn longest_pause(&self) -> Duration {
        self.max_retry_after.get()
    }

    pub(crate) const fn run_deadline(&self) -> Duration {
        self.deadline.or_for_ever()
    }

    /// The pause after this many attempts, before jitter. 48 doublings pass any cap, which bounds the loop.
    fn backoff_after(&self, attempts: u32) -> u64 {
        let (first, cap) = (self.backoff.get().as_micros(), self.max_backoff.get().as_micros());
        (1..attempts.min(50)).fold(first.min(cap), |pause, _| pause.wrapping_mul(self.factor.into()).min(cap))
    }
}

/// Large and odd, so that devices with consecutive seeds do not draw the same numbers.
const JITTER_STEP: u64 = 0x9e37_79b9_7f4a_7c15;
/// A wrapping multiplication by this undoes one by the step.
const JITTER_STEP_INVERSE: u64 = 0xf1de_83e1_9937_733d;

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[repr(C)]
pub(crate) struct RetryState {
    pub seen: Instant,
    paused_until: Instant,
    /// The budget spent, in millionths of a retry.
    spent: u64,
    /// The jitter's seed, stepped for each draw.
    random: u64,
}

impl RetryState {
    pub const fn new(seed: u64) -> Self {
        Self { seen: Instant::ZERO, paused_until: Instant::ZERO, spent: 0, random: seed }
    }

    #[inline]
    fn pause_left(&mut self, now: Instant) -> Duration {
        self.seen = self.seen.max(now);
        self.paused_until - self.seen
    }

    #[inline]
    pub fn check(&mut self, now: Instant) -> Verdict {
        match self.pause_left(now) {
            Duration::ZERO => Ok(Duration::ZERO),
            left => Err(Refusal::after(Reason::Paused, left)),
        }
    }

    /// Each first attempt earns its share of a retry.
    #[inline]
    pub fn commit(&mut self, rule: &RetryRule, call: &Call<'_>) {
        if !call.is_retry {
            self.spent = self.spent.saturating_sub(rule.budget.as_millionths().into());
        }
    }

    pub fn pause(&mut self, rule: &RetryRule, now: Instant, pause: Duration) {
        let left = self.pause_left(now);
        self.paused_until = self.seen + pause.min(rule.max_retry_after.get()).max(left);
    }

    pub fn grant(&mut self, rule: &RetryRule, now: Instant, request: &RetryRequest) -> Option<Duration> {
        let is_retriable = match request.cause {
            Cause::Refused(refusal) => rule.retries_refusals != 0 && !refusal.reason().is_final(),
            _ => true,
        };
        // Coming back before the other side said to would only be refused again.
        if !is_retriable
            || request.attempts >= rule.attempts
            || request.retry_after > rule.max_retry_after.get()
        {
            return None;
        }

        let backoff = rule.backoff_after(request.attempts);
        let spread = scale_floor(backoff, rule.jitter.as_millionths().into(), Share::WHOLE.into());
        self.random = self.random.wrapping_add(JITTER_STEP);
        let jitter = scale_floor(spread, Key::Number(self.random).hash(0), u64::MAX);
        let pause = Duration::from_micros(backoff.saturating_sub(jitter))
            .max(request.retry_after)
            .max(self.pause_left(now));

        let spent = self.spent.saturating_add(Share::WHOLE.into());
        let is_affordable =
            !rule.has_budget() || spent <= widening_mul(rule.budget_burst.into(), Share::WHOLE);
        if !is_affordable || pause >= request.time_left {
            return None;
        }
        if rule.has_budget() {
            self.spent = spent;
        }
        Some(pause)
    }

    pub fn adopt(&mut self, rule: &RetryRule, old: Self, handover: Handover) {
        let handover = handover.not_before(old.seen);
        let spent = old.spent.min(widening_mul(rule.budget_burst.into(), Share::WHOLE));
        // Saved state may be another device's, so a new seed wins. The same seed goes on where it was, or a device
        // that sleeps would draw the same pauses at each waking.
        let is_new_seed = handover.is_restart && !old.follows(self);
        let random = if is_new_seed { self.random } else { old.random };
        *self = Self { seen: handover.now, paused_until: handover.carry(old.paused_until), spent, random };
    }

    /// Whether this is `earlier` after some more draws. Another seed is all but certain to be too many steps away.
    fn follows(&self, earlier: &Self) -> bool {
        let draws = self.random.wrapping_sub(earlier.random).wrapping_mul(JITTER_STEP_INVERSE);
        draws <= u32::MAX.into()
    }
}

/// Lets a shared guard's `run` try again after a failure or a timeout. It goes in the guard's tuple, since
/// its budget, and a pause that the other side asks for, hold for all of the guard's calls.
///
/// # Panics
/// The builder methods panic on a value outside its stated range, and on a duration over 3,000 days.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Retry {
    rule: RetryRule,
    state: RetryState,
}

impl Retry {
    /// A retry with settings that have been checked.
    #[doc(hidden)]
    pub const fn from_rule(rule: RetryRule) -> Self {
        Self { rule, state: RetryState::new(0) }
    }

    /// Up to this many attempts, the first included.
    pub const fn new(attempts: u32) -> Self {
        Self::from_rule(or_panic!(RetryRule::new(attempts)))
    }

    /// The pause before the first retry: 100 ms by default.
    #[must_use]
    pub const fn backoff(self, backoff: Duration) -> Self {
        Self { rule: or_panic!(self.rule.backoff(backoff)), ..self }
    }

    /// Each pause is this many times the last, from 1 to 100: 2 by default.
    #[must_use]
    pub const fn factor(self, factor: u32) -> Self {
        Self { rule: or_panic!(self.rule.factor(factor)), ..self }
    }

    /// The pauses stop growing here: 30 seconds by default.
    #[must_use]
    pub const fn max_backoff(self, max_backoff: Duration) -> Self {
        Self { rule: or_panic!(self.rule.max_backoff(max_backoff)), ..self }
    }

    /// Shortens each pause at random, by up to this share of it: 50% by default.
    #[must_use]
    pub const fn jitter(self, jitter: Share) -> Self {
        Self { rule: self.rule.jitter(jitter), ..self }
    }

    /// Seeds the jitter. Give each device its own, such as its serial number, or they will all retry in step.
    /// It wins over the seed of any state that is restored.
    #[must_use]
    pub const fn seed(self, seed: u64) -> Self {
        Self { state: RetryState::new(seed), ..self }
    }

    /// Holds retries to this share of first attempts, after a `burst` of from 1 to 65,535.
    /// By default there is no budget.
    #[must_use]
    pub const fn budget(self, budget: Share, burst: u32) -> Self {
        Self { rule: or_panic!(self.rule.budget(budget, burst)), ..self }
    }

    /// Ends a run this long after it began, waits and attempts included.
    #[must_use]
    pub const fn deadline(self, deadline: Duration) -> Self {
        Self { rule: or_panic!(self.rule.deadline(deadline)), ..self }
    }

    /// The longest that a `Retry-After` may pause the guard: 60 seconds by default. A call that is told to
    /// wait longer is not retried.
    #[must_use]
    pub const fn max_retry_after(self, longest: Duration) -> Self {
        Self { rule: or_panic!(self.rule.max_retry_after(longest)), ..self }
    }

    /// Also retries a call that the guard refused, unless waiting cannot help.
    #[must_use]
    pub const fn on_refusal(self) -> Self {
        Self { rule: self.rule.on_refusal(), ..self }
    }
}

impl Policy for Retry {
    type Claim = ();

    const FOLLOWS_CALLS: bool = false;
    const ONLY_REFUSES: bool = true;

    fn check(&mut self, now: Instant, _: &Call<'_>) -> Verdict {
        self.state.check(now)
    }

    fn commit(&mut self, _: Instant, call: &Call<'_>, _: Duration) -> Result<(), Refusal> {
        self.state.commit(&self.rule, call);
        Ok(())
    }

    fn recheck(&mut self, now: Instant, _: &Call<'_>, (): &mut ()) -> Result<(), Refusal> {
        self.state.check(now).map(drop)
    }

    fn notice(&mut self, now: Instant, _: &Call<'_>, notice: Notice) {
        if let Notice::Pause(pause) = notice {
            self.state.pause(&self.rule, now, pause);
        }
    }

    fn run_deadline(&self, _: &Call<'_>) -> Duration {
        self.rule.run_deadline()
    }

    fn grant_retry(&mut self, now: Instant, _: &Call<'_>, request: &RetryRequest) -> Option<Duration> {
        self.state.grant(&self.rule, now, request)
    }

    fn latest(&self) -> Instant {
        self.state.seen
    }
}

impl Persist for Retry {
    fn write_state(&self, writer: &mut Writer<'_>) {
        writer.record(Kind::Retry, 0, &[bytes_of(&self.state)]);
    }

    fn read_state(&mut self, reader: &mut Reader<'_>) {
        if let Some(old) = reader.next(Kind::Retry).and_then(|mut bytes| bytes.read()) {
            self.state.adopt(&self.rule, old, reader.handover);
        }
    }
}

impl Snapshot for Retry {
    const STATE_LEN: usize = size_of::<RetryState>();

    fn settings(&self, visit: &mut dyn FnMut(&[u8])) {
        visit(bytes_of(&self.rule));
    }

    fn pack(&mut self, now: Instant, state: &mut [u8]) {
        self.state.seen = self.state.seen.max(now);
        Packer(state).bytes(bytes_of(&self.state));
    }

    fn unpack(&mut self, now: Instant, elapsed: Duration, state: &[u8]) {
        if let Some(old) = Bytes(state).read::<RetryState>() {
            self.state.adopt(&self.rule, old, Handover::wake(old.seen, elapsed, now));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn backoff_stays_at_its_cap_for_any_attempt() {
        let rule = RetryRule::NONE.backoff(Duration::from_secs(2)).unwrap();
        for attempts in [31, 32, 64, 1_025, u32::MAX] {
            assert_eq!(rule.backoff_after(attempts), 30_000_000);
        }
    }
}
