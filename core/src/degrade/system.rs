//! System protection: shedding the least important calls when the whole host is under pressure.

use bytemuck::{Pod, Zeroable};

use super::pressure::{Alarm, Pressure, PressureState, SystemRule};
use crate::error::or_panic;
use crate::{Call, Change, Duration, Event, Instant, Policy, Priority, Rate, Refusal, Update, Verdict};

/// A threshold on a reading that the host feeds in, such as CPU use or battery charge, in any unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[repr(C)]
pub struct Gauge {
    /// In a rule file, a hash of its name.
    pub(crate) id: u64,
    threshold: i64,
    reading: i64,
    has_reading: u16,
    is_floor: u16,
    highest_level: u32,
}

impl Gauge {
    /// There is pressure while the reading is above `threshold`.
    pub const fn above(threshold: i64) -> Self {
        Self { id: 0, threshold, reading: 0, has_reading: 0, is_floor: 0, highest_level: 2 }
    }

    /// There is pressure while the reading is below `threshold`.
    pub const fn below(threshold: i64) -> Self {
        Self { is_floor: 1, ..Self::above(threshold) }
    }

    /// Never sheds normal calls, however long it lasts. This suits a battery, which shedding does not refill.
    #[must_use]
    pub const fn sheds_only_low(self) -> Self {
        Self { highest_level: 1, ..self }
    }

    pub(super) const fn set(&mut self, reading: i64) {
        (self.reading, self.has_reading) = (reading, 1);
    }

    pub(super) const fn keep_reading(&mut self, old: &Self) {
        if self.id == old.id {
            (self.reading, self.has_reading) = (old.reading, old.has_reading);
        }
    }

    pub(super) fn alarm(&self) -> Alarm {
        let (high, low) =
            if self.is_floor == 0 { (self.reading, self.threshold) } else { (self.threshold, self.reading) };
        let excess = high.saturating_sub(low);
        let margin = (self.threshold.unsigned_abs() / 10) as i64;
        let level_if =
            |is_high: bool| if is_high && self.has_reading != 0 { self.highest_level as u16 } else { 0 };
        Alarm { over: level_if(excess > 0), uneasy: level_if(excess.saturating_add(margin) > 0) }
    }
}

/// Sheds low-priority calls under pressure, then normal ones, and never critical ones.
///
/// - A **cap** (`max_concurrent`, `max_rate`) refuses any call that would pass it. Once it is reached, low
///   calls are shed until its use is down to 80%, so that normal calls get what comes free.
/// - A **threshold** (`max_latency`, a [`Gauge`]) sheds low calls as soon as it is passed, and normal calls
///   too if it still is one `step` later. Once the reading is back by a tenth of the threshold, one priority
///   returns after each `step`.
///
/// ```
/// use weir_core::{Call, Gauge, Guard, Instant, Priority, SystemProtection};
///
/// const BATTERY: usize = 0;
/// let mut system = SystemProtection::new([Gauge::below(20).sheds_only_low()]);
///
/// system.set_gauge(Instant::ZERO, BATTERY, 15);
/// assert!(system.admit(Instant::ZERO, &Call::new().priority(Priority::Low)).is_err());
/// assert!(system.admit(Instant::ZERO, &Call::new()).is_ok());
/// ```
///
/// # Panics
/// The builder methods panic on zero, and on a duration over 3,000 days.
#[derive(Clone, Debug)]
pub struct SystemProtection<const GAUGES: usize = 0> {
    rule: SystemRule,
    state: PressureState,
    gauges: [Gauge; GAUGES],
}

impl<const GAUGES: usize> SystemProtection<GAUGES> {
    /// Watches these gauges, and so far nothing else.
    pub const fn new(gauges: [Gauge; GAUGES]) -> Self {
        Self { rule: SystemRule::NONE, state: PressureState::NEW, gauges }
    }

    /// Caps the calls in flight.
    #[must_use]
    pub const fn max_concurrent(self, calls: u32) -> Self {
        Self { rule: or_panic!(self.rule.max_concurrent(calls, None)), ..self }
    }

    /// Caps the calls admitted, counted in a sliding window of ten buckets.
    #[must_use]
    pub const fn max_rate(self, rate: Rate) -> Self {
        Self { rule: or_panic!(self.rule.max_rate(rate)), ..self }
    }

    /// Sets a threshold on the mean latency of the last one to two seconds, given at least five calls.
    #[must_use]
    pub const fn max_latency(self, max_latency: Duration) -> Self {
        Self { rule: or_panic!(self.rule.max_latency(max_latency)), ..self }
    }

    /// Sets the time between one level of shedding and the next: a second by default.
    #[must_use]
    pub const fn step(self, step: Duration) -> Self {
        Self { rule: or_panic!(self.rule.step(step)), ..self }
    }

    fn pressure_at(&mut self, now: Instant) -> Pressure<'_> {
        let mut pressure = Pressure { rule: &self.rule, state: &mut self.state, gauges: &mut self.gauges };
        pressure.advance(now);
        pressure
    }

    /// Gives the gauge at this index a reading, which holds until the next. Returns whether there is such a gauge.
    pub fn set_gauge(&mut self, now: Instant, index: usize, reading: i64) -> bool {
        self.pressure_at(now).set_gauge(index, reading)
    }

    /// The lowest priority that is not being shed.
    pub fn sheds_below(&mut self, now: Instant) -> Priority {
        self.pressure_at(now).state.floor()
    }
}

impl<const GAUGES: usize> Policy for SystemProtection<GAUGES> {
    type Claim = Instant;

    fn check(&mut self, now: Instant, call: &Call<'_>) -> Verdict {
        self.pressure_at(now).check(call.get_priority())
    }

    fn commit(&mut self, now: Instant, _: &Call<'_>, _: Duration) -> Result<Instant, Refusal> {
        Ok(self.pressure_at(now).commit())
    }

    fn update(&mut self, now: Instant, taken_at: &mut Instant, update: Update) {
        if self.rule.handles(update) {
            self.pressure_at(now).update(taken_at, update);
        }
    }

    fn latest(&self) -> Instant {
        self.state.seen
    }

    fn poll_event(&mut self) -> Option<Event> {
        self.state.poll_change().map(|floor| Event::new(Change::ShedBelow(floor)))
    }
}

// Pressure does not outlive a restart.
crate::snapshot::no_state!(SystemProtection<GAUGES>, const GAUGES: usize);

#[cfg(feature = "defmt")]
impl<const GAUGES: usize> defmt::Format for SystemProtection<GAUGES> {
    fn format(&self, out: defmt::Formatter<'_>) {
        defmt::write!(
            out,
            "SystemProtection {{ sheds_below: {}, gauges: {} }}",
            self.state.floor(),
            self.gauges
        );
    }
}
