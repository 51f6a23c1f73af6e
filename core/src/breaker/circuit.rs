//! The breaker's state machine, over state that may be kept anywhere.

use bytemuck::{Pod, Zeroable};

use super::BreakerState::{self, Closed, HalfOpen, Open};
use super::history::{Mark, Tally, Window};
use super::rule::BreakerRule;
use crate::policy::Terms;
use crate::{Duration, Force, Instant, Outcome, Reason, Refusal, Verdict};

/// While half-open, each probe has a timer: its deadline, or one of these.
const UNSENT: Instant = Instant::ZERO;
const REPORTED: Instant = Instant::MAX;

/// The numbers are stored, and zero is a new breaker.
const CLOSED: u8 = 0;
const OPEN: u8 = 1;
const HALF_OPEN: u8 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[repr(C)]
pub struct CircuitHead {
    pub(crate) seen: Instant,
    /// The window's results while closed, and the probes' while half-open.
    pub(super) tally: Tally,
    /// Counts changes of state, so that a result from an earlier one can be told apart.
    pub(super) epoch: u32,
    /// Failures in a row.
    pub(super) streak: u16,
    pub(super) cursor: u16,
    phase: u8,
    /// Not zero while an operator holds it open or closed.
    pub(super) forced: u8,
    pub(super) failed_probings: u8,
    pub(crate) unreported: Transitions,
}

/// The last four states entered, two bits each, newest lowest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[repr(transparent)]
pub(crate) struct Transitions(u8);

impl Transitions {
    fn push(&mut self, phase: u8) {
        self.0 = self.0 << 2 | phase.wrapping_add(1);
    }

    /// Takes the oldest.
    #[inline]
    pub fn poll(&mut self) -> Option<BreakerState> {
        let shift = self.0.checked_ilog2()? & !1;
        let entered = self.0.wrapping_shr(shift);
        self.0 ^= entered.wrapping_shl(shift);
        Some(CircuitHead::state_of(entered.wrapping_sub(1)))
    }
}

impl CircuitHead {
    pub(crate) const NEW: Self = Self {
        seen: Instant::ZERO,
        tally: Tally::EMPTY,
        epoch: 0,
        streak: 0,
        cursor: 0,
        phase: CLOSED,
        forced: 0,
        failed_probings: 0,
        unreported: Transitions(0),
    };

    #[inline]
    pub(crate) const fn state(&self) -> BreakerState {
        Self::state_of(self.phase)
    }

    /// Whether an operator holds it open or closed.
    #[inline]
    pub(crate) const fn is_forced(&self) -> bool {
        self.forced != 0
    }

    #[inline]
    pub(super) fn see(&mut self, now: Instant) {
        if now > self.seen {
            self.seen = now;
        }
    }

    /// The pass for a call that changes nothing by being admitted.
    #[inline]
    pub(crate) fn free_pass(&self) -> Option<Pass> {
        (self.phase == CLOSED).then_some(Pass::free(self.epoch))
    }

    /// A count window that is full of successes stays so after one more, which is a healthy service's usual case.
    #[inline]
    pub(super) fn is_unmoved_by<W: Window>(&self, rule: &BreakerRule, outcome: Outcome) -> bool {
        let is_spotless = self.tally == Tally { calls: rule.size.into(), ..Tally::EMPTY };
        outcome == Outcome::Success
            && self.phase == CLOSED
            && is_spotless
            && !W::is_timed(rule)
            && !rule.slow_call.is_set()
    }

    #[inline]
    const fn state_of(phase: u8) -> BreakerState {
        match phase {
            CLOSED => Closed,
            OPEN => Open,
            _ => HalfOpen,
        }
    }
}

/// Ties a call to the breaker state that admitted it.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Pass {
    epoch: u32,
    /// Its timer, if it is a probe. This is not an `Option`, whose padding makes a ticket slow to copy.
    probe: u32,
}

impl Pass {
    const NO_PROBE: u32 = u32::MAX;

    /// That of a call through a closed breaker.
    #[inline]
    pub(crate) const fn free(epoch: u32) -> Self {
        Self { epoch, probe: Self::NO_PROBE }
    }

    #[inline]
    pub(crate) const fn epoch(self) -> u32 {
        self.epoch
    }

    #[inline]
    pub(crate) fn is_probe(self) -> bool {
        self.probe != Self::NO_PROBE
    }

    #[inline]
    pub(crate) fn terms(self, rule: &BreakerRule) -> Terms {
        Terms { slow_call: rule.slow_after(), is_probe: self.is_probe(), ..Terms::NONE }
    }
}

pub(crate) struct Circuit<'a> {
    pub rule: &'a BreakerRule,
    pub head: &'a mut CircuitHead,
    /// One for each probe. Outside probing, the first is when the wait or the current bucket ends.
    pub timers: &'a mut [Instant],
    pub history: &'a mut [u8],
}

impl Circuit<'_> {
    #[inline]
    pub(super) fn timer(&self) -> Instant {
        self.timers.first().copied().unwrap_or(Instant::ZERO)
    }

    #[inline]
    pub(super) fn set_timer(&mut self, at: Instant) {
        if let Some(timer) = self.timers.first_mut() {
            *timer = at;
        }
    }

    #[cold]
    fn enter(&mut self, phase: u8) {
        let head = &mut *self.head;
        if phase != head.phase {
            head.unreported.push(phase);
        }
        (head.phase, head.epoch) = (phase, head.epoch.wrapping_add(1));
        (head.tally, head.streak, head.cursor) = (Tally::EMPTY, 0, 0);
        if phase == HALF_OPEN {
            self.timers.fill(UNSENT);
        } else {
            self.set_timer(Instant::ZERO);
        }
        if phase == CLOSED {
            self.head.failed_probings = 0;
            self.history.fill(0);
        }
    }

    #[cold]
    pub(super) fn open(&mut self, at: Instant) {
        self.enter(OPEN);
        self.set_timer(at + self.rule.wait_after(self.head.failed_probings));
    }

    pub(super) fn restart_probing(&mut self) {
        self.enter(HALF_OPEN);
    }

    pub fn force(&mut self, force: Force) {
        if force != Force::Auto || self.head.forced != 0 {
            self.enter(if force == Force::Open { OPEN } else { CLOSED });
            self.head.forced = (force != Force::Auto).into();
        }
    }

    #[inline]
    pub fn advance(&mut self, now: Instant) {
        self.head.see(now);
        if self.head.phase == HALF_OPEN {
            self.expire_probes();
        }
    }

    /// A lost probe counts as slow too, or a breaker that watches only slowness would close on it.
    fn expire_probes(&mut self) {
        let mut last_deadline = UNSENT;
        for timer in self.timers.iter_mut() {
            if *timer <= self.head.seen && *timer != UNSENT && *timer != REPORTED {
                last_deadline = last_deadline.max(core::mem::replace(timer, REPORTED));
                self.head.tally = self.head.tally.plus(Mark::new(true, true).tally());
            }
        }
        if last_deadline != UNSENT {
            self.judge_probes(last_deadline);
        }
    }

    fn judge_probes(&mut self, at: Instant) {
        if self.head.tally.calls < self.rule.probes.into() {
            return;
        }
        if self.rule.reopens(self.head.tally) {
            self.head.failed_probings = self.head.failed_probings.saturating_add(1);
            self.open(at);
        } else {
            self.enter(CLOSED);
        }
    }

    #[inline]
    pub fn check(&self) -> Verdict {
        let refusal = |wait| Err(Refusal::after(Reason::BreakerOpen, wait));
        match self.head.phase {
            CLOSED => Ok(Duration::ZERO),
            OPEN if self.head.forced != 0 => refusal(Duration::ZERO),
            OPEN if self.head.seen < self.timer() => refusal(self.timer() - self.head.seen),
            OPEN => Ok(Duration::ZERO),
            _ if self.timers.contains(&UNSENT) => Ok(Duration::ZERO),
            // That depends on how the probes fare.
            _ => refusal(Duration::ZERO),
        }
    }

    /// Admits a call that has passed [`Self::check`].
    #[inline]
    pub fn commit(&mut self, wait: Duration) -> Pass {
        self.head.free_pass().unwrap_or_else(|| self.send_probe(wait))
    }

    #[cold]
    fn send_probe(&mut self, wait: Duration) -> Pass {
        if self.head.phase == OPEN {
            self.enter(HALF_OPEN);
        }
        let deadline = self.head.seen + wait + self.rule.probe_timeout.get();
        let unsent = (0..Pass::NO_PROBE).zip(self.timers.iter_mut()).find(|(_, timer)| **timer == UNSENT);
        let probe = unsent.map_or(Pass::NO_PROBE, |(probe, timer)| {
            *timer = deadline;
            probe
        });
        Pass { epoch: self.head.epoch, probe }
    }

    /// Whether the state has stayed the same since this pass was given.
    #[inline]
    pub fn is_current(&self, pass: Pass) -> bool {
        pass.epoch == self.head.epoch
    }

    /// A delayed call keeps its pass unless the state has changed, in which case it asks afresh.
    pub fn recheck(&mut self, pass: &mut Pass) -> Result<(), Refusal> {
        if !self.is_current(*pass) {
            self.check()?;
            *pass = self.commit(Duration::ZERO);
        }
        Ok(())
    }

    #[inline]
    pub fn record<W: Window>(&mut self, pass: Pass, outcome: Outcome, latency: Duration) {
        if pass.epoch != self.head.epoch || self.head.forced != 0 {
            return;
        }
        let slow = !latency.is_zero() && latency > self.rule.slow_after();
        let mark = match outcome {
            Outcome::Success => Some(Mark::new(false, slow)),
            Outcome::Failure => Some(Mark::new(true, slow)),
            Outcome::Cancelled if slow => Some(Mark::new(false, true)),
            Outcome::Cancelled | Outcome::Ignored => None,
        };
        if pass.is_probe() {
            return self.record_probe(pass.probe as usize, mark);
        }
        let Some(mark) = mark else { return };
        match outcome {
            Outcome::Success => self.head.streak = 0,
            Outcome::Failure => self.head.streak = self.head.streak.saturating_add(1),
            Outcome::Cancelled | Outcome::Ignored => {}
        }
        self.remember::<W>(mark);
        if self.rule.trips(self.head.tally, self.head.streak) {
            self.open(self.head.seen);
        }
    }

    #[cold]
    fn record_probe(&mut self, probe: usize, mark: Option<Mark>) {
        let Some(timer) = self.timers.get_mut(probe).filter(|timer| **timer != REPORTED) else {
            return;
        };
        *timer = if mark.is_some() { REPORTED } else { UNSENT };
        if let Some(mark) = mark {
            self.head.tally = self.head.tally.plus(mark.tally());
            self.judge_probes(self.head.seen);
        }
    }

    /// Carries the probes over from an old breaker's timers. After a restart, those that were out are sent again.
    pub(super) fn carry_probe(timer: Instant, is_restart: bool) -> Instant {
        if is_restart && timer != REPORTED { UNSENT } else { timer }
    }
}

/// A closed count window needs the time only to note when it opens.
#[inline]
pub(crate) fn needs_time<W: Window>(rule: &BreakerRule, head: &CircuitHead, ending: Option<Outcome>) -> bool {
    let could_open = || match ending {
        None => false,
        Some(Outcome::Failure) => true,
        // With a full set of calls and no criterion reached, a success only lowers the rates.
        Some(_) => {
            head.tally.failures | head.tally.slow != 0
                && (!rule.has_enough_calls(head.tally) || rule.trips(head.tally, 0))
        }
    };
    head.phase != CLOSED || W::is_timed(rule) || rule.slow_call.is_set() || could_open()
}
