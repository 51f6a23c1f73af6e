//! System protection's state machine, over state that may be kept anywhere.
//! [`SystemProtection`](crate::SystemProtection) describes what it does.

use bytemuck::{Pod, Zeroable};

use super::system::Gauge;
use crate::error::require;
use crate::limiter::convert::OldMeter;
use crate::limiter::meter::{Algorithm, Demand, Head, Meter};
use crate::limiter::rule::LimitRule;
use crate::limiter::sliding_window::Sliding;
use crate::limiter::slots::Slots;
use crate::math::widening_mul;
use crate::refusal::both;
use crate::saved::{Bytes, Handover};
use crate::{ConfigError, Duration, Instant, Outcome, Priority, Rate, Reason, Refusal, Update, Verdict};

const RATE_BUCKETS: usize = 10;
/// Mean latency is taken over the current one of these and the one before.
const LATENCY_SPAN: Duration = Duration::from_secs(1);
/// One slow call in a quiet second is not overload.
const LATENCY_MIN_CALLS: u64 = 5;

/// System protection's settings, as plain data that is stored beside its state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[repr(C)]
pub struct SystemRule {
    slots: LimitRule,
    rate: LimitRule,
    max_latency: Duration,
    step: Duration,
}

impl SystemRule {
    /// Watches nothing.
    pub const NONE: Self = Self {
        slots: LimitRule::NONE,
        rate: LimitRule::NONE,
        max_latency: Duration::ZERO,
        step: Duration::from_secs(1),
    };

    /// See [`SystemProtection::max_concurrent`](crate::SystemProtection::max_concurrent).
    pub const fn max_concurrent(self, calls: u32, max_hold: Option<Duration>) -> Result<Self, ConfigError> {
        match LimitRule::slots(calls, max_hold) {
            Ok(slots) => Ok(Self { slots, ..self }),
            Err(error) => Err(error),
        }
    }

    /// See [`SystemProtection::max_rate`](crate::SystemProtection::max_rate).
    pub const fn max_rate(self, rate: Rate) -> Result<Self, ConfigError> {
        match LimitRule::sliding_window(rate, RATE_BUCKETS as u32) {
            Ok(rate) => Ok(Self { rate, ..self }),
            Err(_) => Err(ConfigError::new("max_rate", "the period of max_rate must be at least 10us")),
        }
    }

    /// See [`SystemProtection::max_latency`](crate::SystemProtection::max_latency).
    pub const fn max_latency(self, max_latency: Duration) -> Result<Self, ConfigError> {
        require!(max_latency.is_setting(), "max_latency", "max_latency must be from 1us to 3000d");
        Ok(Self { max_latency, ..self })
    }

    /// See [`SystemProtection::step`](crate::SystemProtection::step).
    pub const fn step(self, step: Duration) -> Result<Self, ConfigError> {
        require!(step.is_setting(), "step", "step must be from 1us to 3000d");
        Ok(Self { step, ..self })
    }

    /// See [`LimitRule::carry_over`].
    pub(crate) fn carry_over(&mut self, old: &Self, handover: Handover) {
        self.slots.carry_over(&old.slots, handover);
    }

    /// Whether admitted calls leave a trace in the state.
    #[inline]
    pub(crate) const fn counts_calls(&self) -> bool {
        self.slots.is_set() || self.rate.is_set()
    }

    /// Whether it has a cap or a threshold on calls.
    #[inline]
    pub(crate) const fn watches_calls(&self) -> bool {
        self.counts_calls() || !self.max_latency.is_zero()
    }

    /// Whether it acts on this update.
    #[inline]
    pub(crate) const fn handles(&self, update: Update) -> bool {
        match update {
            Update::Ended(..) => !self.max_latency.is_zero(),
            Update::Released | Update::Renewed => self.slots.is_set(),
            _ => false,
        }
    }
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct PressureState {
    slots: Head,
    rate: Head,
    rate_ring: [u64; RATE_BUCKETS],
    /// Total microseconds and number of calls, in the current span and the one before.
    latency: [[u64; 2]; 2],
    latency_span_end: Instant,
    pub seen: Instant,
    /// When the level next rises or falls, if nothing changes. Zero for never.
    rise_at: Instant,
    fall_at: Instant,
    /// How many priorities, from the lowest, are shed for latency or a gauge.
    level: u16,
    /// Not zero from when a cap is reached until its use has fallen well below it.
    is_capped: u16,
    reported_level: u32,
}

impl PressureState {
    pub const NEW: Self = Self {
        slots: Head::NEW,
        rate: Head::NEW,
        rate_ring: [0; RATE_BUCKETS],
        latency: [[0; 2]; 2],
        latency_span_end: Instant::ZERO,
        seen: Instant::ZERO,
        rise_at: Instant::ZERO,
        fall_at: Instant::ZERO,
        level: 0,
        is_capped: 0,
        reported_level: 0,
    };

    /// The lowest priority that is not being shed.
    pub fn floor(&self) -> Priority {
        match self.level.max(self.is_capped) {
            0 => Priority::Low,
            1 => Priority::Normal,
            _ => Priority::Critical,
        }
    }

    pub fn poll_change(&mut self) -> Option<Priority> {
        let floor = self.floor();
        (core::mem::replace(&mut self.reported_level, floor as u32) != floor as u32).then_some(floor)
    }
}

/// What latency and the gauges say, each as the highest level that it may shed to.
#[derive(Clone, Copy, Default)]
pub(super) struct Alarm {
    /// From those past their threshold.
    pub over: u16,
    /// From those past it, or not yet back by a tenth of it.
    pub uneasy: u16,
}

pub(crate) struct Pressure<'a> {
    pub rule: &'a SystemRule,
    pub state: &'a mut PressureState,
    pub gauges: &'a mut [Gauge],
}

impl Pressure<'_> {
    /// Whether there is anything to do. A level left over from earlier rules still has to fall.
    #[inline]
    pub fn is_watching(&self) -> bool {
        self.rule.watches_calls() || !self.gauges.is_empty() || self.state.floor() != Priority::Low
    }

    fn slots(&mut self) -> Meter<'_> {
        Meter { rule: &self.rule.slots, head: &mut self.state.slots, ring: &mut [] }
    }

    fn rate(&mut self) -> Meter<'_> {
        Meter { rule: &self.rule.rate, head: &mut self.state.rate, ring: &mut self.state.rate_ring }
    }

    pub fn advance(&mut self, now: Instant) {
        let now = now.max(self.state.seen);
        let last_seen = core::mem::replace(&mut self.state.seen, now);
        self.slots().advance::<Slots>(now);
        self.rate().advance::<Sliding>(now);

        let state = &mut *self.state;
        if now >= state.latency_span_end {
            let is_adjacent = now < state.latency_span_end + LATENCY_SPAN;
            state.latency = [[0; 2], if is_adjacent { state.latency[0] } else { [0; 2] }];
            state.latency_span_end = if is_adjacent { state.latency_span_end } else { now } + LATENCY_SPAN;
        }
        // Latency that has since expired was gone this long after the last call, at the latest.
        self.reassess(now.min(last_seen + LATENCY_SPAN + LATENCY_SPAN));
    }

    fn alarm(&self) -> Alarm {
        let [[total, calls], [earlier_total, earlier_calls]] = self.state.latency;
        let (total, calls) = (total.saturating_add(earlier_total), calls.saturating_add(earlier_calls));
        let allowed = self.rule.max_latency.as_micros().saturating_mul(calls);
        let level_if =
            |is_high: bool| if is_high && allowed > 0 && calls >= LATENCY_MIN_CALLS { 2 } else { 0 };
        let latency = Alarm {
            over: level_if(total > allowed),
            uneasy: level_if(total > allowed.wrapping_sub(allowed / 10)),
        };

        let worst = |a: Alarm, b: Alarm| Alarm { over: a.over.max(b.over), uneasy: a.uneasy.max(b.uneasy) };
        self.gauges.iter().map(Gauge::alarm).fold(latency, worst)
    }

    /// Moves the level, given that the readings have been as they are now since `since`.
    fn reassess(&mut self, since: Instant) {
        let (Alarm { over, uneasy }, step) = (self.alarm(), self.rule.step);
        let state = &mut *self.state;
        let timer = |running: Instant, applies: bool| match running {
            _ if !applies => Instant::ZERO,
            Instant::ZERO => since + step,
            running => running,
        };

        state.level = state.level.max(over.min(1));
        state.rise_at = timer(state.rise_at, over > state.level);
        if over > state.level && state.seen >= state.rise_at {
            (state.level, state.rise_at) = (over, Instant::ZERO);
        }
        state.fall_at = timer(state.fall_at, uneasy < state.level);
        while uneasy < state.level && state.seen >= state.fall_at {
            state.level = state.level.wrapping_sub(1);
            state.fall_at = if uneasy < state.level { state.fall_at + step } else { Instant::ZERO };
        }

        let caps = [
            (Slots::in_flight(&state.slots), self.rule.slots.limit),
            (crate::math::clamp_u32(state.rate.level), self.rule.rate.limit),
        ];
        let is_high = |(used, cap): (u32, u32)| match state.is_capped {
            0 => cap > 0 && used >= cap,
            _ => widening_mul(used, 5) > widening_mul(cap, 4),
        };
        state.is_capped = caps.into_iter().any(is_high).into();
    }

    /// Whether there is such a gauge.
    pub fn set_gauge(&mut self, index: usize, value: i64) -> bool {
        let found = self.gauges.get_mut(index).map(|gauge| gauge.set(value)).is_some();
        self.reassess(self.state.seen);
        found
    }

    pub fn check(&mut self, priority: Priority) -> Verdict {
        let mut verdict = Ok(Duration::ZERO);
        if priority == Priority::Critical {
            return verdict;
        }
        if priority < self.state.floor() {
            verdict = Err(Refusal::new(Reason::Shed));
        }
        let one_call = Demand::at_once(1);
        if self.rule.slots.is_set() {
            verdict = both(verdict, Slots::judge(&mut self.slots(), one_call));
        }
        if self.rule.rate.is_set() {
            verdict = both(verdict, Sliding::judge(&mut self.rate(), one_call));
        }
        verdict.map_err(|no| Refusal::after(Reason::Shed, no.retry_after().unwrap_or_default()))
    }

    /// Returns when the call's slot was taken.
    pub fn commit(&mut self) -> Instant {
        if self.rule.slots.is_set() {
            Slots::charge(&mut self.slots(), 1);
        }
        if self.rule.rate.is_set() {
            Sliding::charge(&mut self.rate(), 1);
        }
        self.reassess(self.state.seen);
        self.state.seen
    }

    /// Acts on an update that the rule [handles](SystemRule::handles).
    pub fn update(&mut self, taken_at: &mut Instant, update: Update) {
        match update {
            Update::Ended(Outcome::Ignored, _) => {}
            Update::Ended(_, latency) => {
                let [[total, calls], _] = &mut self.state.latency;
                (*total, *calls) = (total.saturating_add(latency.as_micros()), calls.saturating_add(1));
            }
            _ => {
                let mut receipt = crate::limiter::meter::Receipt { mark: taken_at.as_micros(), cost: 1 };
                self.slots().update::<Slots>(&mut receipt, update);
                *taken_at = Instant::from_micros(receipt.mark);
            }
        }
        self.reassess(self.state.seen);
    }

    /// Takes on the state of an old protection, on the same clock.
    pub fn adopt(&mut self, rule: &SystemRule, state: PressureState, mut gauges: Bytes<'_>, now: Instant) {
        *self.state =
            PressureState { slots: Head::NEW, rate: Head::NEW, rate_ring: [0; RATE_BUCKETS], ..state };

        let ring = Bytes(bytemuck::must_cast_slice(&state.rate_ring));
        if self.rule.slots.is_set() && rule.slots.is_set() {
            self.slots()
                .adopt(&OldMeter { rule: rule.slots, head: state.slots, ring }, Handover::reload(now));
        }
        if self.rule.rate.is_set() && rule.rate.is_set() {
            self.rate().adopt(&OldMeter { rule: rule.rate, head: state.rate, ring }, Handover::reload(now));
        }
        while let Some(old) = gauges.read::<Gauge>() {
            self.gauges.iter_mut().for_each(|gauge| gauge.keep_reading(&old));
        }
    }
}
