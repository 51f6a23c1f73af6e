use fastrand::Rng;
use weir_core::BreakerState::{Closed, HalfOpen, Open};
use weir_core::*;

use crate::{for_seeds, saved, spread};

const SIZE: usize = 7;

#[derive(Clone, Copy, Debug)]
struct Settings {
    window: Option<u64>,
    probes: usize,
    min_calls: u32,
    failure_rate: Option<u32>,
    slow_rate: Option<u32>,
    slow_call: Option<u64>,
    failure_count: Option<u32>,
    consecutive: Option<u32>,
    open_for: u64,
    max_open_for: u64,
    probe_timeout: u64,
}

#[derive(Clone, Copy)]
struct Recorded {
    at: u64,
    failed: bool,
    slow: bool,
}

/// Keeps every result and every probe's deadline in lists.
struct Model {
    settings: Settings,
    state: BreakerState,
    era: u32,
    results: Vec<Recorded>,
    streak: u32,
    probes_out: Vec<(usize, u64)>,
    wait: u64,
    open_until: u64,
    changes: Vec<Change>,
}

impl Model {
    fn enter(&mut self, state: BreakerState, at: u64) {
        self.wait = if (self.state, state) == (HalfOpen, Open) {
            (self.wait * 2).min(self.settings.max_open_for)
        } else if state == Closed {
            self.settings.open_for
        } else {
            self.wait
        };
        (self.state, self.era, self.streak, self.open_until) = (state, self.era + 1, 0, at + self.wait);
        self.changes.push(Change::Breaker(state));
        self.results.clear();
        self.probes_out.clear();
    }

    fn rates_reached(&self, results: &[Recorded]) -> bool {
        let Settings { failure_rate, slow_rate, failure_count, consecutive, .. } = self.settings;
        let is_unset = [failure_rate, slow_rate, failure_count, consecutive].iter().all(Option::is_none);
        let reached = |rate: Option<u32>, count: usize| {
            rate.is_some_and(|rate| count * 1_000_000 >= rate as usize * results.len())
        };
        reached(
            failure_rate.or(is_unset.then_some(500_000)),
            results.iter().filter(|result| result.failed).count(),
        ) || reached(slow_rate, results.iter().filter(|result| result.slow).count())
    }

    fn add_probe_result(&mut self, result: Recorded) {
        self.results.push(result);
        if self.results.len() == self.settings.probes {
            let counts = self.settings.failure_count.or(self.settings.consecutive).is_some();
            let reopens = (counts && self.results.iter().any(|result| result.failed))
                || self.rates_reached(&self.results);
            self.enter(if reopens { Open } else { Closed }, result.at);
        }
    }

    fn expire(&mut self, now: u64) {
        while let Some(&(_, at)) = self.probes_out.first().filter(|(_, deadline)| *deadline <= now) {
            self.probes_out.remove(0);
            self.add_probe_result(Recorded { at, failed: true, slow: true });
        }
    }

    fn admit(&mut self, now: u64, id: usize) -> Result<u32, Option<u64>> {
        if self.state == Open {
            if now < self.open_until {
                return Err(Some(self.open_until - now));
            }
            self.enter(HalfOpen, now);
        }
        if self.state == HalfOpen {
            if self.probes_out.len() + self.results.len() == self.settings.probes {
                return Err(None);
            }
            self.probes_out.push((id, now + self.settings.probe_timeout));
        }
        Ok(self.era)
    }

    fn record(&mut self, now: u64, (id, era, start): (usize, u32, u64), outcome: Outcome) {
        let slow = self.settings.slow_call.is_some_and(|limit| now - start > limit);
        let counts = outcome == Outcome::Success
            || outcome == Outcome::Failure
            || (outcome == Outcome::Cancelled && slow);
        let result = Recorded { at: now, failed: outcome == Outcome::Failure, slow };
        if let Some(index) = self.probes_out.iter().position(|(probe, _)| *probe == id) {
            self.probes_out.remove(index);
            return if counts {
                self.add_probe_result(result)
            };
        }
        if era != self.era || self.state != Closed || !counts {
            return;
        }

        self.streak = if result.failed {
            self.streak + 1
        } else if outcome == Outcome::Success {
            0
        } else {
            self.streak
        };
        self.results.push(result);
        let (window, min_calls): (Vec<_>, _) = match self.settings.window {
            None => (
                self.results.iter().rev().take(SIZE).copied().collect(),
                self.settings.min_calls.min(SIZE as u32),
            ),
            Some(window) => {
                let bucket = |at| u128::from(at) * SIZE as u128 / u128::from(window);
                (
                    self.results
                        .iter()
                        .filter(|result| bucket(now) - bucket(result.at) < SIZE as u128)
                        .copied()
                        .collect(),
                    self.settings.min_calls,
                )
            }
        };
        let failures = window.iter().filter(|result| result.failed).count() as u32;
        let by_window =
            self.rates_reached(&window) || self.settings.failure_count.is_some_and(|count| failures >= count);
        if self.settings.consecutive.is_some_and(|count| self.streak >= count)
            || (window.len() as u32 >= min_calls && by_window)
        {
            self.enter(Open, now);
        }
    }
}

fn any_settings(rng: &mut Rng, scale: u64, is_timed: bool, probes: usize) -> Settings {
    let share = |rng: &mut Rng| {
        rng.bool().then(|| if rng.bool() { rng.u32(1..=4) * 250_000 } else { rng.u32(1..=1_000_000) })
    };
    let (slow_call, open_for) = (rng.bool().then(|| spread(rng, 1, scale * 4)), spread(rng, 1, scale * 8));
    Settings {
        window: is_timed.then(|| spread(rng, SIZE as u64, scale * 32)),
        probes,
        min_calls: rng.u32(1..10),
        failure_rate: share(rng),
        slow_rate: share(rng).filter(|_| slow_call.is_some()),
        slow_call,
        failure_count: (rng.u8(..4) == 0).then(|| rng.u32(1..=SIZE as u32)),
        consecutive: (rng.u8(..4) == 0).then(|| rng.u32(1..10)),
        open_for,
        max_open_for: open_for * rng.u64(1..6),
        probe_timeout: spread(rng, 1, scale * 16),
    }
}

/// Plays overlapping calls, some of them lost, through the breaker and the model. Now and then the breaker
/// is carried over to the same settings, which must change nothing, or restarted, which loses only the calls.
macro_rules! compare {
    ($is_timed:literal, $probes:literal, $new:expr) => {
        for_seeds(400, |rng| {
            let scale = spread(rng, 1, 1 << 42);
            let settings = any_settings(rng, scale, $is_timed, $probes);
            let micros = Duration::from_micros;
            let mut fresh = $new(micros(settings.window.unwrap_or(0)))
                .min_calls(settings.min_calls)
                .open_for(micros(settings.open_for));
            fresh = fresh
                .max_open_for(micros(settings.max_open_for))
                .probe_timeout(micros(settings.probe_timeout));
            fresh =
                settings.slow_call.into_iter().fold(fresh, |breaker, limit| breaker.slow_call(micros(limit)));
            fresh = settings
                .slow_rate
                .into_iter()
                .fold(fresh, |breaker, rate| breaker.slow_rate(Share::millionths(rate)));
            fresh = settings
                .failure_rate
                .into_iter()
                .fold(fresh, |breaker, rate| breaker.failure_rate(Share::millionths(rate)));
            fresh =
                settings.failure_count.into_iter().fold(fresh, |breaker, count| breaker.failure_count(count));
            fresh = settings
                .consecutive
                .into_iter()
                .fold(fresh, |breaker, count| breaker.consecutive_failures(count));

            let mut breaker = fresh.clone();
            let mut model = Model {
                settings,
                state: Closed,
                era: 0,
                results: vec![],
                streak: 0,
                probes_out: vec![],
                wait: settings.open_for,
                open_until: 0,
                changes: vec![],
            };
            let (mut in_flight, mut now, failing) = (Vec::new(), spread(rng, 0, 1 << 62), rng.u8(..12));
            for id in 0..300 {
                let (before, step) = (Instant::from_micros(now), spread(rng, 0, scale));
                now += step;
                let at = Instant::from_micros(now);
                if rng.u8(..100) == 0 {
                    let bytes = saved(&std::mem::replace(&mut breaker, fresh.clone()), before);
                    breaker.restore(at, micros(step), &bytes).unwrap();
                    in_flight.clear();
                    model.probes_out.clear();
                }
                model.expire(now);
                if rng.u8(..10) == 0 {
                    breaker.reconfigure(at, fresh.clone());
                }
                if in_flight.is_empty() || rng.u8(..5) < 2 {
                    let (admitted, expected) = (breaker.admit(at, &Call::new()), model.admit(now, id));
                    assert_eq!(
                        admitted.err().map(|no| no.retry_after().map(Duration::as_micros)),
                        expected.err(),
                        "{settings:?}"
                    );
                    if let Ok(ticket) = admitted {
                        assert_eq!(breaker.terms(ticket.claim()).is_probe, model.state == HalfOpen);
                    }
                    in_flight.extend(
                        admitted
                            .ok()
                            .zip(expected.ok())
                            .map(|(ticket, era)| (ticket, (id, era, now)))
                            .filter(|_| rng.u8(..20) > 0),
                    );
                } else {
                    let (mut ticket, call) = in_flight.swap_remove(rng.usize(..in_flight.len()));
                    let outcome = match rng.u8(..16) {
                        14 => Outcome::Ignored,
                        15 => Outcome::Cancelled,
                        draw => {
                            if draw < failing {
                                Outcome::Failure
                            } else {
                                Outcome::Success
                            }
                        }
                    };
                    breaker.finish(at, &mut ticket, outcome);
                    model.record(now, call, outcome);
                }
                assert_eq!(breaker.state(at), model.state, "{settings:?}");
                for change in model.changes.drain(..) {
                    assert_eq!(breaker.poll_event().map(|event| event.change()), Some(change));
                }
                assert!(breaker.poll_event().is_none());
            }
        })
    };
}

#[test]
fn the_count_window_breaker_matches_its_model() {
    compare!(false, 1, |_| CountBreaker::<SIZE, 1>::new());
    compare!(false, 3, |_| CountBreaker::<SIZE, 3>::new());
}

#[test]
fn the_time_window_breaker_matches_its_model() {
    compare!(true, 1, TimeBreaker::<SIZE, 1>::new);
    compare!(true, 4, TimeBreaker::<SIZE, 4>::new);
}

/// A shared guard reads its clock only when the breaker says that the time matters.
#[test]
fn skipping_the_clock_changes_no_decision() {
    fn compare<B: Policy + Clone>(
        rng: &mut Rng,
        new: impl Fn(&mut Rng) -> B,
        reload: fn(&mut B, Instant, B),
    ) {
        let mut bare = new(rng);
        let (shared, failing) = (Local::with_clock(bare.clone(), ManualClock::new()), rng.u8(1..6));
        let tick = |rng: &mut Rng| {
            shared.clock().advance(Duration::from_micros(rng.u64(..10)));
            shared.clock().now()
        };
        for _ in 0..100 {
            let now = tick(rng);
            if rng.u8(..10) == 0 {
                let new = new(rng);
                reload(&mut bare, now, new.clone());
                shared.with(|breaker, now| reload(breaker, now, new));
            }
            let (permit, ticket) = (shared.try_acquire(), bare.admit(now, &Call::new()));
            assert_eq!(permit.as_ref().err(), ticket.as_ref().err());
            if let (Ok(permit), Ok(mut ticket)) = (permit, ticket) {
                let outcome = if rng.u8(..10) < failing { Outcome::Failure } else { Outcome::Success };
                bare.finish(tick(rng), &mut ticket, outcome);
                permit.finish(outcome);
            }
        }
    }

    macro_rules! any {
        ($new:expr) => {
            |rng| {
                let breaker = $new.open_for(Duration::from_micros(20)).min_calls(rng.u32(1..8));
                let (share, slow) = (Share::percent(rng.u32(1..=100)), Duration::from_micros(6));
                match rng.u8(..4) {
                    0 => breaker.slow_call(slow).slow_rate(share),
                    1 => breaker.consecutive_failures(2),
                    _ => breaker.failure_rate(share),
                }
            }
        };
    }
    for_seeds(100, |rng| {
        compare(rng, any!(CountBreaker::<SIZE>::new()), Breaker::reconfigure);
        compare(rng, any!(TimeBreaker::<SIZE>::new(Duration::from_micros(70))), Breaker::reconfigure);
    });
}
