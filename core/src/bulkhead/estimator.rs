//! Finds a concurrency limit from the calls that end, over state that may be kept anywhere.
//!
//! A service with `w` workers answers in its *baseline* latency while at most `w` calls are in flight. Beyond that,
//! calls queue, and latency grows in proportion to the calls in flight. So while a limit is full,
//! `limit × baseline / latency` is the number of busy workers (Little's law). The estimator keeps the limit a
//! little above that number. It judges windows of calls by their mean, so one fast call counts for little.
//!
//! Under overload every call queues, so the baseline cannot be seen. A *probe* measures it: the limit halves, the
//! queue drains, and the next window's latency is the baseline.

use bytemuck::{Pod, Zeroable};

use crate::error::require;
use crate::math::{clamp_u32, div_floor, saturating_mul, widening_mul};
use crate::{ConfigError, Duration, Instant, Outcome, Priority};

/// Estimates are in 256ths of a call, so that a small limit can move by less than one.
const ONE_CALL: u32 = 256;
/// Small enough for a small service to survive a cold start. A large one is reached in about ten windows.
const INITIAL_LIMIT: u32 = 16;
/// The latency to aim for, against the baseline. A short queue keeps every worker busy, and this leaves room for
/// error on both sides: under 100% workers idle, and 200% is too slow.
const TARGET_PERCENT: u32 = 135;

/// The fewest calls in a window. Service times vary about as much as their mean, so this mean is good to an eighth.
const WINDOW_CALLS: u32 = 64;
/// The fewest calls in a probe that confirms the baseline. Workers idle during a probe, so it is kept short.
const SHORT_PROBE_CALLS: u32 = 48;
/// The fewest calls in a probe that disagrees with the baseline, since a wrong baseline lasts until the next probe.
const LONG_PROBE_CALLS: u32 = 96;
/// A probe confirms a baseline that is within this ratio of its latency. That is the usual error of a short probe.
const AGREEMENT_PERCENT: u32 = 115;
/// The fewest calls in a window that is thrown away while the calls in flight settle.
const SETTLING_CALLS: u32 = 8;
/// A running average weighs as much as this many calls, so a large window moves it further than a small one.
const SMOOTHING_CALLS: u32 = 64;

/// A routine probe follows this many windows that were slower than the target. Under overload that is every other
/// window, and probes cost a few percent of the throughput. A service that copes is seldom probed.
const SLOW_WINDOWS_PER_PROBE: u16 = 16;
/// A baseline or an estimate that changes by more than this ratio shows a real change in the service, not chance.
const CHANGE_PERCENT: u32 = 135;

/// With less of the limit in use than this, load is light, and latency says nothing about the limit. It is under
/// the three quarters that calls of low priority can fill.
const LIGHT_LOAD_PERCENT: u32 = 60;
/// Under light load the limit is at least twice the calls in flight and this many more, to let bursts through.
const SPARE_CALLS: u32 = 8;
/// About 18 minutes, in microseconds. A longer call counts as this, so that a window's length fits in 32 bits.
const MAX_LATENCY: u32 = 1 << 30;

/// An adaptive bulkhead's settings, as plain data that is stored beside its state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[repr(C)]
pub struct AdaptiveRule {
    min_concurrent: u32,
    max_concurrent: u32,
}

impl AdaptiveRule {
    /// For a rule that gives only `max_concurrent`, unless that is lower. With fewer calls in flight, measuring
    /// takes too long, and one slow call holds up too much.
    pub const DEFAULT_MIN_CONCURRENT: u32 = 4;

    /// See [`AdaptiveBulkhead::new`](crate::AdaptiveBulkhead::new).
    pub const fn new(min_concurrent: u32, max_concurrent: u32) -> Result<Self, ConfigError> {
        require!(
            max_concurrent > 0 && max_concurrent <= u16::MAX as u32,
            "max_concurrent",
            "max_concurrent must be from 1 to 65535"
        );
        require!(
            min_concurrent > 0 && min_concurrent <= max_concurrent,
            "min_concurrent",
            "min_concurrent must be from 1 to max_concurrent"
        );
        Ok(Self { min_concurrent, max_concurrent })
    }

    /// The least that the limit can be.
    pub const fn min_concurrent(&self) -> u32 {
        self.min_concurrent
    }

    /// The most that the limit can be.
    pub const fn max_concurrent(&self) -> u32 {
        self.max_concurrent
    }

    fn clamp(&self, calls: u32) -> u32 {
        calls.max(self.min_concurrent()).min(self.max_concurrent())
    }

    /// As `clamp`, in units of [`ONE_CALL`].
    fn clamp_fine(&self, limit: u32) -> u32 {
        let [min, max] =
            [self.min_concurrent, self.max_concurrent].map(|calls| calls.saturating_mul(ONE_CALL));
        limit.max(min).min(max)
    }
}

/// The calls that have ended since the last decision. Times are in microseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[repr(C)]
struct Window {
    /// How long all the calls held their slots, including those that say nothing about the service.
    slot_time: u64,
    /// The sum of the latencies of the calls that are counted in `calls`.
    total_latency: u64,
    /// How long the window has been open, without the time when the service was idle.
    elapsed: u32,
    calls: u16,
    successes: u16,
}

impl Window {
    const EMPTY: Self = Self { slot_time: 0, total_latency: 0, elapsed: 0, calls: 0, successes: 0 };

    fn add_time(&mut self, elapsed: u32, slot_time: u32) {
        self.elapsed = self.elapsed.saturating_add(elapsed);
        self.slot_time = self.slot_time.saturating_add(slot_time.into());
    }

    fn add_sample(&mut self, latency: u32, is_success: bool) {
        self.total_latency = self.total_latency.saturating_add(latency.into());
        self.calls = self.calls.saturating_add(1);
        self.successes = self.successes.saturating_add(is_success.into());
    }

    /// A window lasts for two mean latencies at least, so that it sees the effect of the last decision.
    fn is_complete(&self, min_calls: u32) -> bool {
        let calls = u32::from(self.calls);
        let is_long_enough = widening_mul(self.elapsed, calls) / 2 >= self.total_latency;
        (calls >= min_calls && is_long_enough) || self.calls == u16::MAX
    }

    /// The time spent for each success. So a call that times out raises it, however short the timeout.
    fn latency(&self) -> u32 {
        clamp_u32(div_floor(self.total_latency, self.successes.into())).max(1)
    }

    /// The mean number of calls in flight, by Little's law, in units of [`ONE_CALL`].
    fn in_flight(&self) -> u32 {
        clamp_u32(div_floor(saturating_mul(self.slot_time, ONE_CALL), self.elapsed.into()))
    }

    /// Moves a running average towards a value that this window measured.
    fn smooth(&self, average: u32, measured: u32) -> u32 {
        let calls = u32::from(self.calls);
        let sum = widening_mul(average, SMOOTHING_CALLS).saturating_add(widening_mul(measured, calls));
        clamp_u32(div_floor(sum, SMOOTHING_CALLS.saturating_add(calls).into()))
    }
}

/// What the open window is for. These are numbers because an enum cannot be `Pod`. Any other counts as `TRACKING`.
mod phase {
    /// The first window is thrown away, since the first calls to end are the fastest.
    pub const STARTING: u16 = 0;
    /// The window moves the limit.
    pub const TRACKING: u16 = 1;
    /// The limit is halved for a probe. The window is thrown away, since its calls queued before that.
    pub const DRAINING: u16 = 2;
    /// The limit is still halved, and the window measures the baseline.
    pub const PROBING: u16 = 3;
}

/// What an adaptive bulkhead has learnt. Any bytes are a valid state. It does not count the calls in flight.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[repr(C)]
pub(crate) struct Estimator {
    /// When the latest call ended.
    last_end: Instant,
    window: Window,
    /// The mean latency when nothing queues, in microseconds. Zero until it is measured.
    baseline: u32,
    /// The limit outside a probe, in units of [`ONE_CALL`]. Zero stands for [`INITIAL_LIMIT`].
    estimate: u32,
    /// The estimate that the latest probe tested. Zero before the first.
    probed_estimate: u32,
    phase: u16,
    /// How many windows since the latest probe were slower than the target.
    slow_windows: u16,
}

impl Estimator {
    /// Knows nothing yet. All its bytes are zero.
    pub const NEW: Self = Self {
        last_end: Instant::ZERO,
        window: Window::EMPTY,
        baseline: 0,
        estimate: 0,
        probed_estimate: 0,
        phase: phase::STARTING,
        slow_windows: 0,
    };

    /// The present limit for calls of normal priority. It is always within the rule's bounds.
    pub fn limit(&self, rule: &AdaptiveRule) -> u32 {
        let estimate = self.bounded_estimate(rule);
        let is_halved = matches!(self.phase, phase::DRAINING | phase::PROBING);
        rule.clamp(if is_halved { estimate / 2 } else { estimate }.div_ceil(ONE_CALL))
    }

    /// A call of this priority is admitted while fewer than this many calls, of any priority, are in flight.
    pub fn limit_for(&self, rule: &AdaptiveRule, priority: Priority) -> u32 {
        let limit = self.limit(rule);
        let quarter = (limit / 4).max(1);
        match priority {
            Priority::Low => limit.saturating_sub(quarter).max(1),
            Priority::Normal => limit,
            Priority::Critical => rule.clamp(limit.saturating_add(quarter)),
        }
    }

    /// Learns from a call that ended at `now`, after running for `latency`.
    pub fn record(&mut self, rule: &AdaptiveRule, now: Instant, outcome: Outcome, latency: Duration) {
        let latency = clamp_u32(latency.as_micros()).clamp(1, MAX_LATENCY);
        // A gap that is longer than this call and than a usual one was mostly idle time.
        let gap = clamp_u32((now - self.last_end).as_micros()).min(latency.max(self.baseline));
        // Ends that are reported a little out of order count no time twice. A clock that was set back is followed.
        self.last_end = self.last_end.max(now).min(now + Duration::from_micros(latency.into()));
        self.window.add_time(gap, latency);
        if !self.shows_load(outcome, latency) {
            return;
        }
        self.window.add_sample(latency, outcome == Outcome::Success);

        let min_calls = match self.phase {
            phase::STARTING | phase::DRAINING => SETTLING_CALLS,
            phase::PROBING if differ(self.window.latency(), self.baseline, AGREEMENT_PERCENT) => {
                LONG_PROBE_CALLS
            }
            phase::PROBING => SHORT_PROBE_CALLS,
            _ => WINDOW_CALLS,
        };
        if self.window.is_complete(min_calls) {
            self.close_window(rule);
        }
    }

    fn bounded_estimate(&self, rule: &AdaptiveRule) -> u32 {
        rule.clamp_fine(if self.estimate == 0 { INITIAL_LIMIT * ONE_CALL } else { self.estimate })
    }

    /// Whether a call says anything about how loaded the service is.
    fn shows_load(&self, outcome: Outcome, latency: u32) -> bool {
        match outcome {
            Outcome::Success => true,
            // A caller who gives up has in effect timed out. A quick error, or a quick change of mind, was not the
            // result of waiting for a worker.
            Outcome::Failure | Outcome::Cancelled => latency >= self.baseline / 2,
            Outcome::Ignored => false,
        }
    }

    fn close_window(&mut self, rule: &AdaptiveRule) {
        let window = core::mem::replace(&mut self.window, Window::EMPTY);
        self.estimate = self.bounded_estimate(rule);
        match self.phase {
            // Nearly everything timed out or failed, so there is no latency to go by.
            _ if window.successes <= window.calls / 4 => {
                self.estimate = rule.clamp_fine(self.estimate / 2);
                self.phase = phase::TRACKING;
            }
            phase::STARTING => self.phase = phase::TRACKING,
            phase::DRAINING => self.phase = phase::PROBING,
            phase::PROBING => self.end_probe(rule, &window),
            _ => self.track(rule, &window),
        }
    }

    fn track(&mut self, rule: &AdaptiveRule, window: &Window) {
        let (latency, in_flight, old) = (window.latency(), window.in_flight(), self.estimate);
        if self.baseline == 0 {
            self.baseline = latency;
        }
        self.learn_baseline_if_unloaded(window);
        if in_flight < percent(old, LIGHT_LOAD_PERCENT) {
            let busy_workers = scale(in_flight, self.baseline.min(latency), latency);
            let with_room = busy_workers.saturating_mul(2).saturating_add(SPARE_CALLS * ONE_CALL);
            self.estimate = rule.clamp_fine(old.max(with_room));
            return;
        }

        let wanted = scale(percent(old, TARGET_PERCENT), self.baseline, latency).min(old.saturating_mul(2));
        // Smoothing would make the first climb slow, and the answer to a collapse late.
        let is_urgent = (self.probed_estimate == 0 && wanted > old) || wanted < old / 2;
        self.estimate = rule.clamp_fine(if is_urgent { wanted } else { window.smooth(old, wanted) });

        // An estimate that has moved far may mean a change of capacity or of baseline. Only a probe can tell which.
        // It waits for a climb to end, since it would refuse calls that the service has room for.
        let has_moved = differ(self.probed_estimate, self.estimate, CHANGE_PERCENT) && self.estimate <= old;
        self.slow_windows = self.slow_windows.saturating_add((wanted <= old).into());
        if has_moved || self.slow_windows >= SLOW_WINDOWS_PER_PROBE {
            self.phase = phase::DRAINING;
        }
    }

    /// With under half of the limit in use, a probe would see the same latency, so the window serves as one. The
    /// baseline learns from no other, or it would creep up under overload.
    fn learn_baseline_if_unloaded(&mut self, window: &Window) {
        let latency = window.latency();
        // Judge a fast window as if it had the usual latency. Otherwise mostly lucky ones would pass.
        let usual_in_flight = scale(window.in_flight(), self.baseline.max(latency), latency);
        if usual_in_flight < self.estimate / 2 {
            // A service that has just hung also looks unloaded, since its calls have not ended. So rise slowly.
            let latency = latency.min(percent(self.baseline, CHANGE_PERCENT));
            self.baseline = window.smooth(self.baseline, latency);
        }
    }

    fn end_probe(&mut self, rule: &AdaptiveRule, window: &Window) {
        let (old_baseline, old_estimate, latency) = (self.baseline, self.estimate, window.latency());
        let has_changed = differ(old_baseline, latency, CHANGE_PERCENT);
        self.baseline = if has_changed { latency } else { window.smooth(old_baseline, latency) };
        // The estimate was in proportion to the old baseline. As in any window, it can at most double.
        let rescaled = scale(old_estimate, self.baseline, old_baseline);
        self.estimate = rule.clamp_fine(rescaled.min(old_estimate.saturating_mul(2)));
        // If the baseline fell far, calls may have queued even during the probe. Remembering the higher estimate
        // makes another probe due.
        self.probed_estimate = old_estimate.max(self.estimate);
        self.phase = phase::TRACKING;
        self.slow_windows = 0;
    }
}

/// `value × numerator / denominator`, which saturates. A denominator of zero counts as one.
fn scale(value: u32, numerator: u32, denominator: u32) -> u32 {
    clamp_u32(div_floor(widening_mul(value, numerator), denominator.into()))
}

fn percent(value: u32, percent: u32) -> u32 {
    scale(value, percent, 100)
}

/// Whether the larger is more than `ratio_percent` of the smaller.
fn differ(a: u32, b: u32, ratio_percent: u32) -> bool {
    a.max(b) > percent(a.min(b), ratio_percent)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Any magnitude, and often an extreme.
    fn any_number(rng: &mut fastrand::Rng) -> u64 {
        let shifted = rng.u64(..) >> rng.u32(..64);
        [0, u64::MAX, shifted, shifted][rng.usize(..4)]
    }

    #[test]
    fn zeroed_memory_is_a_new_estimator() {
        assert_eq!(Estimator::zeroed(), Estimator::NEW);
    }

    #[test]
    fn any_state_and_any_input_give_ordered_limits_within_the_bounds() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2_000 {
            let max = (any_number(&mut rng) as u16).max(1).into();
            let rule = AdaptiveRule::new(rng.u32(1..=max), max).unwrap();
            let mut estimator = Estimator::NEW;
            bytemuck::bytes_of_mut(&mut estimator).chunks_mut(2).for_each(|pair| {
                pair.copy_from_slice(&(any_number(&mut rng) as u16).to_le_bytes());
            });
            // Random bytes would seldom name a probe's phases.
            estimator.phase %= 5;
            for _ in 0..200 {
                let outcome = [Outcome::Success, Outcome::Failure, Outcome::Cancelled, Outcome::Ignored];
                let now = Instant::from_micros(any_number(&mut rng));
                let latency = Duration::from_micros(any_number(&mut rng));
                estimator.record(&rule, now, outcome[rng.usize(..4)], latency);
                let [low, normal, critical] = [Priority::Low, Priority::Normal, Priority::Critical]
                    .map(|priority| estimator.limit_for(&rule, priority));
                assert!([1, low, normal, critical, max].is_sorted(), "{estimator:?}");
                assert!(normal >= rule.min_concurrent(), "{estimator:?}");
            }
        }
    }
}
