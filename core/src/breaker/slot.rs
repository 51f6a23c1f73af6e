//! One key's breaker, in a slot of a table.
//!
//! The slot's ring is the circuit. Its head's level is how much longer that is worth remembering, and its `extra` is when
//! the key's pause ends.

use super::BreakerState;
use super::circuit::{Circuit, CircuitHead};
use super::convert::OldCircuit;
use super::rule::BreakerRule;
use crate::limiter::convert::OldMeter;
use crate::limiter::meter::{Algorithm, Demand, Head, Meter};
use crate::saved::Handover;
use crate::{Duration, Instant, Reason, Refusal, Verdict};

/// How long after its last news a key that has been failing is remembered, beyond its breaker's own times.
const MEMORY_OF_TROUBLE: Duration = Duration::from_secs(3_600);
/// The same for a count window that has only successes.
const MEMORY_OF_SUCCESS: Duration = Duration::from_secs(60);

/// All that a table does with such a slot is to let it age.
#[derive(Clone, Copy, Debug)]
pub struct Ageing;

impl Algorithm for Ageing {
    fn pass_time(meter: &mut Meter<'_>, elapsed: Duration) {
        meter.head.level = meter.head.level.saturating_sub(elapsed.as_micros());
    }

    fn judge(_: &mut Meter<'_>, _: Demand) -> Verdict {
        Ok(Duration::ZERO)
    }

    fn charge(_: &mut Meter<'_>, _: u32) -> u64 {
        0
    }

    fn refund(_: &mut Meter<'_>, _: u64, _: u32) {}

    fn remaining(_: &mut Meter<'_>) -> (u32, Duration) {
        (0, Duration::ZERO)
    }
}

pub(crate) struct KeyBreaker<'a> {
    pub circuit: Circuit<'a>,
    head: &'a mut Head,
}

impl<'a> KeyBreaker<'a> {
    fn view(rule: &'a BreakerRule, Meter { head, ring, .. }: Meter<'a>) -> Option<Self> {
        let (circuit, rest) = ring.split_first_chunk_mut::<{ size_of::<CircuitHead>() / 8 }>()?;
        let (timers, history) = rest.split_at_mut_checked(rule.timer_count())?;
        let (timers, history) =
            (bytemuck::must_cast_slice_mut(timers), bytemuck::must_cast_slice_mut(history));
        Some(Self {
            circuit: Circuit { rule, head: bytemuck::must_cast_mut(circuit), timers, history },
            head,
        })
    }

    /// The breaker in a slot that is up to date. One that has aged away is new, whether or not its slot was reused.
    pub fn open(rule: &'a BreakerRule, meter: Meter<'a>) -> Option<Self> {
        let mut breaker = Self::view(rule, meter)?;
        let circuit = &mut breaker.circuit;
        if breaker.head.level == 0 {
            let epoch = circuit.head.free_pass().map_or(0, |pass| pass.epoch());
            *circuit.head = CircuitHead::NEW;
            circuit.head.epoch = epoch;
            circuit.timers.fill(Instant::ZERO);
            circuit.history.fill(0);
        }
        circuit.advance(breaker.head.seen);
        Some(breaker)
    }

    /// Whether a slot, which need not be up to date, has a breaker that is open or probing.
    pub fn is_open(meter: &Meter<'_>, now: Instant) -> bool {
        let head = meter.ring.first_chunk::<{ size_of::<CircuitHead>() / 8 }>();
        (now - meter.head.seen).as_micros() < meter.head.level
            && head.is_some_and(|head| {
                bytemuck::must_cast_ref::<_, CircuitHead>(head).state() != BreakerState::Closed
            })
    }

    fn pause_left(&self) -> Duration {
        Instant::from_micros(self.head.extra) - self.head.seen
    }

    pub fn check_pause(&self) -> Verdict {
        match self.pause_left() {
            Duration::ZERO => Ok(Duration::ZERO),
            left => Err(Refusal::after(Reason::Paused, left)),
        }
    }

    pub fn pause(&mut self, pause: Duration) {
        self.head.extra = self.head.extra.max((self.head.seen + pause).as_micros());
    }

    /// Keeps the slot from being reused for as long as its state can matter.
    pub fn remember(&mut self) {
        let (rule, head) = (self.circuit.rule, &*self.circuit.head);
        let is_troubled = head.state() != BreakerState::Closed
            || head.streak > 0 && rule.consecutive_failures > 0
            || head.tally.failures | head.tally.slow > 0 && !rule.window.is_set();
        let mut life = if rule.window.is_set() { rule.window.get() } else { MEMORY_OF_SUCCESS };
        if is_troubled {
            life = life.max(rule.wait_after(head.failed_probings)).max(rule.probe_timeout.get())
                + MEMORY_OF_TROUBLE;
        }
        self.head.level = life.max(self.pause_left()).as_micros();
    }

    /// Gives an empty slot the state of an old one.
    pub fn adopt(meter: Meter<'_>, old: &OldMeter<'_>, handover: Handover) -> Option<()> {
        let [rule, old_rule] = [meter.rule, &old.rule].map(|table| BreakerRule::NONE.in_table(table));
        let (handover, mut ring) = (handover.not_before(old.head.seen), old.ring);
        let (rule, old_circuit) = (rule?, OldCircuit::with(old_rule?, ring.read()?, ring)?);
        let mut new = KeyBreaker::view(&rule, meter)?;
        new.circuit.adopt(&old_circuit, handover);
        let level = old.head.level.saturating_sub((handover.then - old.head.seen).as_micros());
        let pause_ends = handover.carry(Instant::from_micros(old.head.extra));
        *new.head = Head { seen: handover.now, level, extra: pause_ends.as_micros() };
        Some(())
    }
}
