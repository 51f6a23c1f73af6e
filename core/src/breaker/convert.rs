//! Carries a breaker's state over to other settings.

use super::BreakerState;
use super::circuit::{Circuit, CircuitHead};
use super::history::{AnyWindow, Mark, Tally, Window};
use super::rule::BreakerRule;
use crate::saved::{Bytes, Handover};
use crate::snapshot::Packer;
use crate::{Duration, Instant};

/// A breaker as it was.
pub(crate) struct OldCircuit<'a> {
    pub rule: BreakerRule,
    pub head: CircuitHead,
    pub timers: Bytes<'a>,
    pub history: Bytes<'a>,
}

impl<'a> OldCircuit<'a> {
    pub fn read(mut bytes: Bytes<'a>) -> Option<Self> {
        Self::with(bytes.read()?, bytes.read()?, bytes)
    }

    /// `bytes` are its timers and its window.
    pub fn with(rule: BreakerRule, head: CircuitHead, mut bytes: Bytes<'a>) -> Option<Self> {
        let timers = bytes.take(rule.timer_count().wrapping_mul(size_of::<Instant>()))?;
        Some(Self { rule, head, timers, history: bytes.take(rule.history_bytes())? })
    }

    fn timer(&self, index: usize) -> Instant {
        self.timers.at(index).unwrap_or(Instant::ZERO)
    }
}

impl Circuit<'_> {
    /// Takes on the state of `old`. The breaker must be new.
    pub(crate) fn adopt(&mut self, old: &OldCircuit<'_>, handover: Handover) {
        self.adopt_within::<AnyWindow>(old, handover);
    }

    /// Writes a [snapshot](crate::Snapshot)'s state: the head, the timers and the window, as they are.
    pub(crate) fn pack(&mut self, now: Instant, state: &mut [u8]) {
        self.head.see(now);
        let mut state = Packer(state);
        state.bytes(bytemuck::bytes_of(self.head));
        state.bytes(bytemuck::must_cast_slice(self.timers));
        state.bytes(self.history);
    }

    pub(crate) fn unpack<W: Window>(&mut self, now: Instant, elapsed: Duration, state: &[u8]) {
        let mut state = Bytes(state);
        if let Some(old) = state.read().and_then(|head| OldCircuit::with(*self.rule, head, state)) {
            self.clear();
            self.adopt_within::<W>(&old, Handover::wake(old.head.seen, elapsed, now));
        }
    }

    /// Makes it ready to [adopt](Self::adopt).
    pub(crate) fn clear(&mut self) {
        self.timers.fill(Instant::ZERO);
        self.history.fill(0);
    }

    /// Adopts a breaker whose window, like its own, is a `W`. The code for other windows is not linked.
    fn adopt_within<W: Window>(&mut self, old: &OldCircuit<'_>, handover: Handover) {
        let handover = handover.not_before(old.head.seen);
        *self.head = old.head;
        self.head.seen = handover.now;
        match old.head.state() {
            BreakerState::Closed => self.adopt_window::<W>(old, handover.then),
            // A shorter wait is how an operator gets an open breaker to try again sooner.
            BreakerState::Open => {
                let longest = handover.now + self.rule.wait_after(old.head.failed_probings);
                self.set_timer(handover.carry(old.timer(0)).min(longest));
            }
            BreakerState::HalfOpen if old.rule.probes != self.rule.probes => self.restart_probing(),
            BreakerState::HalfOpen => {
                for (index, timer) in (0..old.rule.timer_count()).zip(self.timers.iter_mut()) {
                    *timer = Self::carry_probe(old.timer(index), handover.is_restart);
                }
            }
        }
    }

    fn adopt_window<W: Window>(&mut self, old: &OldCircuit<'_>, then: Instant) {
        (self.head.tally, self.head.cursor) = (Tally::EMPTY, 0);
        match (W::is_timed(&old.rule), W::is_timed(self.rule)) {
            (false, false) => {
                let (newer, older) =
                    old.history.0.split_at_checked(old.head.cursor.into()).unwrap_or_default();
                older
                    .iter()
                    .chain(newer)
                    .filter(|mark| **mark != 0)
                    .for_each(|mark| self.push_mark(Mark(*mark)));
            }
            (false, true) => self.add_past(Duration::ZERO, old.head.tally),
            // A time window does not know the order of its results.
            (true, false) => {}
            (true, true) => {
                let position = old.rule.grid().locate(then);
                let idle = then - old.timer(0) + Duration::from_micros((then >= old.timer(0)).into());
                for back in position.buckets_back(idle).unwrap_or(usize::MAX)..old.rule.size.into() {
                    self.add_past(
                        position.age_of(back),
                        old.history.at(position.place(back)).unwrap_or_default(),
                    );
                }
            }
        }
    }

    fn add_past(&mut self, age: Duration, tally: Tally) {
        self.roll_buckets();
        let position = self.rule.grid().locate(self.head.seen);
        if let Some(back) = position.buckets_back(age) {
            self.add_to_bucket(position.place(back), tally);
        }
    }
}
