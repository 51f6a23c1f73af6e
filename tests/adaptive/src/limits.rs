//! The limits that are compared. Times are in seconds.

use weir_core::{AdaptiveBulkhead, Call, Duration, Instant, Outcome, Policy, Priority, Update};

/// The adaptive limits get the same bounds, which say nothing about the service.
const MIN_CONCURRENT: u32 = 4;
const MAX_CONCURRENT: u32 = 10_000;

/// A bound on the calls in flight.
pub trait Limit {
    /// Takes a slot, if there is one.
    fn admit(&mut self, priority: Priority) -> bool;
    /// Frees a slot.
    fn end(&mut self, now: f64, outcome: Outcome, latency: f64);
    /// How many slots there are.
    fn limit(&self) -> u32;
}

/// Weir, with the usual bounds.
pub fn weir() -> AdaptiveBulkhead {
    AdaptiveBulkhead::new(MIN_CONCURRENT, MAX_CONCURRENT)
}

impl Limit for AdaptiveBulkhead {
    fn admit(&mut self, priority: Priority) -> bool {
        let (now, call) = (Instant::ZERO, &Call::new().priority(priority));
        self.check(now, call).and_then(|wait| self.commit(now, call, wait)).is_ok()
    }

    fn end(&mut self, now: f64, outcome: Outcome, latency: f64) {
        let now = Instant::from_micros((now * 1e6) as u64);
        self.update(now, &mut (), Update::Ended(outcome, Duration::from_micros((latency * 1e6) as u64)));
        self.update(now, &mut (), Update::Released);
    }

    fn limit(&self) -> u32 {
        self.limit()
    }
}

/// A limit that never changes.
#[derive(Debug)]
pub struct Fixed {
    limit: u32,
    in_flight: u32,
}

impl Fixed {
    /// At most `limit` calls in flight.
    pub fn new(limit: u32) -> Self {
        Self { limit, in_flight: 0 }
    }
}

impl Limit for Fixed {
    fn admit(&mut self, _: Priority) -> bool {
        let has_room = self.in_flight < self.limit;
        self.in_flight += u32::from(has_room);
        has_room
    }

    fn end(&mut self, _: f64, _: Outcome, _: f64) {
        self.in_flight -= 1;
    }

    fn limit(&self) -> u32 {
        self.limit
    }
}

/// The Gradient2 algorithm of Netflix's `concurrency-limits`, with its defaults except for the bounds. Those are 20
/// and 200, which would rule out the smallest and largest services here.
#[derive(Debug)]
pub struct Gradient2 {
    slots: Fixed,
    estimate: f64,
    long_latency: f64,
    samples: u32,
    window: Option<Window>,
}

#[derive(Debug, Default)]
struct Window {
    closes_at: f64,
    successes: u32,
    total_latency: f64,
    most_in_flight: u32,
}

impl Gradient2 {
    const INITIAL_LIMIT: u32 = 20;
    const TOLERANCE: f64 = 1.5;
    const QUEUE_SIZE: f64 = 4.0;
    const SMOOTHING: f64 = 0.2;
    const LONG_WINDOW: f64 = 600.0;
    const WARM_UP_SAMPLES: u32 = 10;
    const WINDOW_SECONDS: f64 = 1.0;
    const WINDOW_MIN_CALLS: u32 = 10;

    /// Takes each call as a sample, as `Gradient2Limit` does alone.
    pub fn per_call() -> Self {
        let slots = Fixed::new(Self::INITIAL_LIMIT);
        Self { slots, estimate: Self::INITIAL_LIMIT.into(), long_latency: 0.0, samples: 0, window: None }
    }

    /// Takes the mean of each second as a sample, as it does inside `WindowedLimit`.
    pub fn windowed() -> Self {
        Self { window: Some(Window::default()), ..Self::per_call() }
    }

    fn sample(&mut self, latency: f64, in_flight: u32) {
        self.samples += 1;
        let is_warm = self.samples > Self::WARM_UP_SAMPLES;
        let weight = if is_warm { 2.0 / (Self::LONG_WINDOW + 1.0) } else { 1.0 / f64::from(self.samples) };
        self.long_latency += weight * (latency - self.long_latency);
        let ratio = self.long_latency / latency;
        if ratio > 2.0 {
            self.long_latency *= 0.95;
        }
        if f64::from(in_flight) >= self.estimate / 2.0 {
            let wanted = self.estimate * (Self::TOLERANCE * ratio).clamp(0.5, 1.0) + Self::QUEUE_SIZE;
            self.estimate += Self::SMOOTHING * (wanted - self.estimate);
            self.estimate = self.estimate.clamp(MIN_CONCURRENT.into(), MAX_CONCURRENT.into());
            self.slots.limit = self.estimate as u32;
        }
    }
}

impl Limit for Gradient2 {
    fn admit(&mut self, priority: Priority) -> bool {
        self.slots.admit(priority)
    }

    fn end(&mut self, now: f64, outcome: Outcome, latency: f64) {
        let in_flight = self.slots.in_flight;
        self.slots.end(now, outcome, latency);
        let Some(window) = &mut self.window else { return self.sample(latency, in_flight) };

        window.most_in_flight = window.most_in_flight.max(in_flight);
        if outcome == Outcome::Success {
            window.successes += 1;
            window.total_latency += latency;
        }
        if now > window.closes_at {
            let next = Window { closes_at: now + Self::WINDOW_SECONDS, ..Window::default() };
            let Window { successes, total_latency, most_in_flight, .. } = std::mem::replace(window, next);
            if successes >= Self::WINDOW_MIN_CALLS {
                self.sample(total_latency / f64::from(successes), most_in_flight);
            }
        }
    }

    fn limit(&self) -> u32 {
        self.slots.limit
    }
}
