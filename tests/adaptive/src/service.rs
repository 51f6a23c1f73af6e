//! The simulated service. Calls arrive at random, and those admitted wait in order for a worker. A caller that times
//! out frees its slot, but the service does not know, and still does the work. Times are in seconds.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use fastrand::Rng;
use weir_core::{Outcome, Priority};

use crate::limits::Limit;

/// How service times vary about their mean.
#[derive(Clone, Copy, Debug)]
pub enum Spread {
    /// The 99th percentile is 7 times the median.
    Exponential,
    /// With σ = 1. The 99th percentile is 10 times the median.
    LogNormal,
}

impl Spread {
    /// A number whose mean is one.
    fn draw(self, rng: &mut Rng) -> f64 {
        let exponential = -(1.0 - rng.f64()).ln();
        match self {
            Self::Exponential => exponential,
            Self::LogNormal => {
                // The Box-Muller transform.
                let normal = (2.0 * exponential).sqrt() * (std::f64::consts::TAU * rng.f64()).cos();
                (normal - 0.5).exp()
            }
        }
    }
}

/// A stretch of time in which nothing changes.
#[derive(Clone, Copy, Debug)]
pub struct Phase {
    /// How long it lasts.
    pub seconds: usize,
    /// How many calls the service works on at once.
    pub workers: usize,
    /// The mean time that a worker spends on a call, which is the unloaded latency.
    pub service_time: f64,
    /// The mean number of calls that arrive in a second.
    pub rate: f64,
    /// How many more arrive together at the start.
    pub burst: usize,
    /// Each call has one of these, at random.
    pub priorities: &'static [Priority],
    /// The share of calls that fail in a hundredth of the usual time.
    pub fast_failures: f64,
    /// The share of answers that are reported as `Ignored`, as a 404 might be.
    pub ignored: f64,
    /// How long callers wait before they hang up, if that is sooner than their timeout.
    pub hang_up_after: f64,
}

impl Phase {
    /// A minute in which `load` times the capacity is offered.
    pub fn new(workers: usize, service_time: f64, load: f64) -> Self {
        let (rate, priorities) = (load * workers as f64 / service_time, &[Priority::Normal]);
        Self {
            seconds: 60,
            workers,
            service_time,
            rate,
            burst: 0,
            priorities,
            fast_failures: 0.0,
            ignored: 0.0,
            hang_up_after: f64::INFINITY,
        }
    }

    /// The most calls that the service can answer in a second, on average.
    pub fn capacity(&self) -> f64 {
        self.workers as f64 / self.service_time
    }

    /// Whether more calls arrive than the service can answer.
    pub fn is_overload(&self) -> bool {
        self.rate > self.capacity()
    }
}

/// What happened in one second.
#[derive(Clone, Copy, Debug, Default)]
pub struct Second {
    /// Calls that arrived, by priority.
    pub offered: [u32; 3],
    /// Calls that were refused, by priority.
    pub refused: [u32; 3],
    /// Calls that were answered or timed out.
    pub ended: u32,
    /// The sum of their latencies.
    pub latency: f64,
    /// The sum of the service times of the calls that succeeded in time.
    pub useful_work: f64,
    /// The lowest that the limit was.
    pub lowest_limit: u32,
    /// The limit at the end of the second.
    pub last_limit: u32,
}

/// Callers wait for this many times the first phase's service time.
const PATIENCE: f64 = 30.0;

/// A call that a worker has begun. Positive floats sort as their bits do.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Job {
    end_bits: u64,
    call: usize,
    work_bits: u64,
    fails: bool,
}

struct Simulation<'a> {
    limit: &'a mut dyn Limit,
    spread: Spread,
    rng: Rng,
    timeout: f64,
    now: f64,
    second: Second,
    /// When each call from number `oldest` on was admitted, or `None` once it has ended.
    callers: VecDeque<Option<f64>>,
    oldest: usize,
    /// Calls from this number on are waiting for a worker.
    next_to_start: usize,
    jobs: BinaryHeap<Reverse<Job>>,
}

impl Simulation<'_> {
    fn arrive(&mut self, phase: &Phase) {
        let priority = phase.priorities[self.rng.usize(..phase.priorities.len())];
        self.second.offered[priority as usize] += 1;
        if self.limit.admit(priority) {
            self.callers.push_back(Some(self.now));
        } else {
            self.second.refused[priority as usize] += 1;
        }
    }

    fn start_jobs(&mut self, phase: &Phase) {
        while self.jobs.len() < phase.workers && self.next_to_start < self.oldest + self.callers.len() {
            let fails = self.rng.f64() < phase.fast_failures;
            let work = phase.service_time * if fails { 0.01 } else { self.spread.draw(&mut self.rng) };
            let (end_bits, work_bits) = ((self.now + work).to_bits(), work.to_bits());
            self.jobs.push(Reverse(Job { end_bits, call: self.next_to_start, work_bits, fails }));
            self.next_to_start += 1;
        }
    }

    /// Ends a call, unless it has timed out already.
    fn end(&mut self, call: usize, outcome: Outcome, useful_work: f64) {
        let Some(admitted) = call.checked_sub(self.oldest).and_then(|index| self.callers[index].take())
        else {
            return;
        };
        while self.callers.front() == Some(&None) {
            self.callers.pop_front();
            self.oldest += 1;
        }
        self.limit.end(self.now, outcome, self.now - admitted);

        let (second, limit) = (&mut self.second, self.limit.limit());
        second.ended += 1;
        second.latency += self.now - admitted;
        second.useful_work += useful_work;
        second.lowest_limit = second.lowest_limit.min(limit);
        second.last_limit = limit;
    }

    fn answer(&mut self, phase: &Phase, job: &Job) {
        if job.fails {
            return self.end(job.call, Outcome::Failure, 0.0);
        }
        let outcome = if self.rng.f64() < phase.ignored { Outcome::Ignored } else { Outcome::Success };
        self.end(job.call, outcome, f64::from_bits(job.work_bits));
    }

    fn run_second(&mut self, phase: &Phase) -> Second {
        let (end, limit) = (self.now + 1.0, self.limit.limit());
        (self.second.lowest_limit, self.second.last_limit) = (limit, limit);
        // Poisson arrivals have no memory, so each second can draw its first afresh.
        let mut arrival = self.now + Spread::Exponential.draw(&mut self.rng) / phase.rate;
        let patience = self.timeout.min(phase.hang_up_after);
        let gave_up = if patience < self.timeout { Outcome::Cancelled } else { Outcome::Failure };
        loop {
            self.start_jobs(phase);
            let answer = self.jobs.peek().map_or(end, |job| f64::from_bits(job.0.end_bits));
            let timeout =
                self.callers.front().copied().flatten().map_or(end, |at| at + patience).max(self.now);
            self.now = end.min(arrival).min(answer).min(timeout);
            if self.now == end {
                return std::mem::take(&mut self.second);
            } else if self.now == arrival {
                self.arrive(phase);
                arrival += Spread::Exponential.draw(&mut self.rng) / phase.rate;
            } else if self.now == timeout {
                self.end(self.oldest, gave_up, 0.0);
            } else if let Some(Reverse(job)) = self.jobs.pop() {
                self.answer(phase, &job);
            }
        }
    }
}

/// Runs the phases in turn from a cold start, and gives the seconds of each.
pub fn simulate(limit: &mut dyn Limit, phases: &[Phase], spread: Spread, seed: u64) -> Vec<Vec<Second>> {
    let mut simulation = Simulation {
        limit,
        spread,
        rng: Rng::with_seed(seed),
        timeout: PATIENCE * phases[0].service_time,
        now: 0.0,
        second: Second::default(),
        callers: VecDeque::new(),
        oldest: 0,
        next_to_start: 0,
        jobs: BinaryHeap::new(),
    };
    let run_phase = |phase: &Phase| {
        (0..phase.burst).for_each(|_| simulation.arrive(phase));
        (0..phase.seconds).map(|_| simulation.run_second(phase)).collect()
    };
    phases.iter().map(run_phase).collect()
}
