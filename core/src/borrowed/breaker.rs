//! A breaker in borrowed storage.

use bytemuck::{bytes_of, must_cast_slice, must_cast_slice_mut};

use crate::breaker::circuit::{Circuit, CircuitHead, Pass};
use crate::breaker::convert::OldCircuit;
use crate::breaker::history::Window;
use crate::breaker::rule::BreakerRule;
use crate::saved::{Kind, Reader, Writer};
use crate::{
    Breaker, BreakerState, Call, Duration, Force, Instant, Outcome, Persist, Policy, Refusal, Update, Verdict,
};

/// A breaker's functions, with one kind of window.
#[derive(Debug)]
pub struct BreakerKind {
    check: fn(&mut BorrowedBreaker<'_>, Instant) -> Verdict,
    commit: fn(&mut BorrowedBreaker<'_>, Duration) -> Pass,
    recheck: fn(&mut BorrowedBreaker<'_>, Instant, &mut Pass) -> Result<(), Refusal>,
    record: fn(&mut BorrowedBreaker<'_>, Instant, Pass, Outcome, Duration),
    unpack: fn(&mut BorrowedBreaker<'_>, Instant, Duration, &[u8]),
}

impl<W: Window, const PROBES: usize> Breaker<W, PROBES> {
    /// Its kind of window, for a [`BorrowedBreaker`].
    #[doc(hidden)]
    pub const KIND: BreakerKind = BreakerKind {
        check: |breaker, now| breaker.circuit_at(now).check(),
        commit: |breaker, wait| breaker.circuit().commit(wait),
        recheck: |breaker, now, pass| breaker.circuit_at(now).recheck(pass),
        record: |breaker, now, pass, outcome, latency| {
            breaker.circuit_at(now).record::<W>(pass, outcome, latency)
        },
        unpack: |breaker, now, elapsed, state| breaker.circuit().unpack::<W>(now, elapsed, state),
    };
}

/// It decides and saves as a [`Breaker`] of the same size does.
#[derive(Debug)]
pub struct BorrowedBreaker<'a> {
    head: CircuitHead,
    rule: BreakerRule,
    kind: &'static BreakerKind,
    /// The timers, and then the window.
    storage: &'a mut [u64],
}

impl BreakerRule {
    const fn storage_bytes(&self) -> usize {
        self.timer_count().wrapping_mul(size_of::<Instant>()).wrapping_add(self.history_bytes())
    }

    /// The bytes of state in a snapshot of a breaker with this rule.
    pub const fn state_len(&self) -> usize {
        size_of::<CircuitHead>().wrapping_add(self.storage_bytes())
    }
}

impl<'a> BorrowedBreaker<'a> {
    /// A new breaker, unless the storage is too small. The rule must be one for this kind's window.
    pub fn new(kind: &'static BreakerKind, rule: BreakerRule, storage: &'a mut [u64]) -> Option<Self> {
        let storage = storage.get_mut(..rule.storage_bytes().div_ceil(8))?;
        storage.fill(0);
        Some(Self { head: CircuitHead::NEW, rule, kind, storage })
    }

    fn circuit(&mut self) -> Circuit<'_> {
        let (timers, rest) = self.storage.split_at_mut_checked(self.rule.timer_count()).unwrap_or_default();
        let history = must_cast_slice_mut(rest).get_mut(..self.rule.history_bytes()).unwrap_or_default();
        Circuit { rule: &self.rule, head: &mut self.head, timers: must_cast_slice_mut(timers), history }
    }

    fn circuit_at(&mut self, now: Instant) -> Circuit<'_> {
        let mut circuit = self.circuit();
        circuit.advance(now);
        circuit
    }

    /// See [`Breaker::state`].
    pub fn state(&mut self, now: Instant) -> BreakerState {
        self.circuit_at(now).head.state()
    }

    /// See [`Breaker::force`].
    pub fn force(&mut self, force: Force) {
        self.circuit().force(force);
    }

    /// See [`Snapshot::STATE_LEN`](crate::Snapshot::STATE_LEN).
    pub const fn state_len(&self) -> usize {
        self.rule.state_len()
    }

    /// See [`Snapshot::settings`](crate::Snapshot::settings).
    pub fn settings(&self, visit: &mut dyn FnMut(&[u8])) {
        visit(bytes_of(&self.rule));
    }

    /// See [`Snapshot::pack`](crate::Snapshot::pack).
    pub fn pack(&mut self, now: Instant, state: &mut [u8]) {
        self.circuit().pack(now, state);
    }

    /// See [`Snapshot::unpack`](crate::Snapshot::unpack).
    pub fn unpack(&mut self, now: Instant, elapsed: Duration, state: &[u8]) {
        (self.kind.unpack)(self, now, elapsed, state);
    }
}

impl Policy for BorrowedBreaker<'_> {
    type Claim = Pass;

    #[inline]
    fn check(&mut self, now: Instant, _: &Call<'_>) -> Verdict {
        (self.kind.check)(self, now)
    }

    #[inline]
    fn commit(&mut self, _: Instant, _: &Call<'_>, wait: Duration) -> Result<Pass, Refusal> {
        Ok((self.kind.commit)(self, wait))
    }

    #[inline]
    fn recheck(&mut self, now: Instant, _: &Call<'_>, pass: &mut Pass) -> Result<(), Refusal> {
        (self.kind.recheck)(self, now, pass)
    }

    #[inline]
    fn update(&mut self, now: Instant, pass: &mut Pass, update: Update) {
        if let Update::Ended(outcome, latency) = update {
            (self.kind.record)(self, now, *pass, outcome, latency);
        }
    }

    #[inline]
    fn latest(&self) -> Instant {
        self.head.seen
    }
}

impl Persist for BorrowedBreaker<'_> {
    fn write_state(&self, writer: &mut Writer<'_>) {
        let storage = must_cast_slice(self.storage).get(..self.rule.storage_bytes()).unwrap_or_default();
        writer.record(Kind::Breaker, 0, &[bytes_of(&self.rule), bytes_of(&self.head), storage]);
    }

    fn read_state(&mut self, reader: &mut Reader<'_>) {
        if let Some(old) = reader.next(Kind::Breaker).and_then(OldCircuit::read) {
            self.circuit().clear();
            self.circuit().adopt(&old, reader.handover);
        }
    }
}
