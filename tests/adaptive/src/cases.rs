//! The cases, and the targets that they are judged by.

use std::ops::Range;

use crate::limits::Limit;
use crate::service::{Phase, Second, Spread, simulate};

/// How many seconds a limit has to adapt after a change.
pub const GRACE: usize = 15;

/// The estimator's constants were chosen on lower seeds. Keep these for judging it.
pub const FIRST_SEED: u64 = 20_000;

/// How a stretch of seconds went.
#[derive(Clone, Copy, Debug)]
pub struct Score {
    /// The share of the workers' time that went on calls which succeeded before their timeout. Counting the calls
    /// would give the same on average, but would add the luck of which service times were drawn.
    pub goodput: f64,
    /// The mean latency of admitted calls, over the mean service time. A call that timed out counts at its timeout.
    pub latency: f64,
    /// The share of calls that were refused.
    pub refused: f64,
}

impl Score {
    /// Scores some of the seconds of `phase`.
    pub fn of(phase: &Phase, seconds: &[Second]) -> Self {
        let sum = |part: fn(&Second) -> f64| seconds.iter().map(part).sum::<f64>();
        Self {
            goodput: sum(|s| s.useful_work) / (phase.workers * seconds.len()) as f64,
            latency: sum(|s| s.latency) / sum(|s| s.ended.into()) / phase.service_time,
            refused: sum(|s| s.refused.iter().sum::<u32>().into())
                / sum(|s| s.offered.iter().sum::<u32>().into()),
        }
    }

    /// Whether it meets the targets for overload, or else the one for light load.
    pub fn meets_targets(&self, phase: &Phase) -> bool {
        if phase.is_overload() { self.goodput >= 0.9 && self.latency <= 2.0 } else { self.refused < 0.005 }
    }
}

/// What happens to the service. Overload is twice the capacity at the start, and each phase lasts a minute.
#[derive(Clone, Copy, Debug)]
pub enum Scenario {
    /// A cold start under overload. Then half the workers go, and then they come back.
    HalvesThenDoubles,
    /// Under overload, service times double for good.
    GetsSlower,
    /// From a cold start, half the capacity is offered.
    HalfLoad,
    /// An hour of overload, in which each minute is judged.
    Hour,
}

/// A simulated service, with the seed of its random numbers.
#[derive(Clone, Copy, Debug)]
pub struct Service {
    /// How many calls it works on at once, at first.
    pub workers: usize,
    /// Its mean service time at first, in seconds.
    pub service_time: f64,
    /// How its service times vary.
    pub spread: Spread,
    /// Decides the arrivals and the service times.
    pub seed: u64,
}

impl Service {
    /// The 24 services that limits are judged on, once for each of so many seeds.
    pub fn grid(seeds: u64) -> Vec<Self> {
        let mut services = Vec::new();
        for seed in FIRST_SEED..FIRST_SEED + seeds {
            for workers in [10, 30, 100, 300] {
                for service_time in [0.02, 0.06, 0.2] {
                    for spread in [Spread::Exponential, Spread::LogNormal] {
                        services.push(Self { workers, service_time, spread, seed });
                    }
                }
            }
        }
        services
    }

    /// The calls that it can answer in a second, at first.
    pub fn capacity(&self) -> f64 {
        self.phase(1.0).capacity()
    }

    /// Whether it has 10 workers and takes 200 ms. That is the hardest, as it gives the fewest calls to learn from.
    pub fn is_smallest(&self) -> bool {
        self.capacity() < 100.0
    }

    /// A minute in which `load` times its capacity is offered.
    pub fn phase(&self, load: f64) -> Phase {
        Phase::new(self.workers, self.service_time, load)
    }

    /// Runs the phases in turn from a cold start, and gives the seconds of each.
    pub fn simulate(&self, limit: &mut dyn Limit, phases: &[Phase]) -> Vec<Vec<Second>> {
        // Services that differ only in their time scale must not draw the same numbers.
        let seed = self.seed << 32 | (self.workers as u64) << 16 | (self.service_time * 1e3) as u64;
        simulate(limit, phases, self.spread, seed)
    }

    /// Runs a scenario, and scores each of its cases.
    pub fn judge(&self, scenario: Scenario, limit: &mut dyn Limit) -> Vec<Judged> {
        let overload = self.phase(2.0);
        let (cases, phases): (Vec<Option<&str>>, Vec<Phase>) = match scenario {
            Scenario::HalvesThenDoubles => vec![
                (Some("Cold start"), overload),
                (Some("Capacity halves"), Phase { workers: self.workers / 2, ..overload }),
                (Some("Capacity doubles"), overload),
            ],
            Scenario::GetsSlower => vec![
                (None, overload),
                (Some("Twice as slow"), Phase { service_time: self.service_time * 2.0, ..overload }),
            ],
            Scenario::HalfLoad => vec![(Some("Half load"), self.phase(0.5))],
            Scenario::Hour => vec![(Some("Each minute of an hour"), overload); 60],
        }
        .into_iter()
        .unzip();

        let mut judged = Vec::new();
        for (index, seconds) in self.simulate(limit, &phases).iter().enumerate() {
            let (Some(case), phase) = (cases[index], phases[index]) else { continue };
            let follows_change = index == 0 || !matches!(scenario, Scenario::Hour);
            let start = if follows_change { GRACE } else { 0 };
            let score = |range: Range<usize>| Score::of(&phase, &seconds[range]);
            let (whole, early) = (score(start..seconds.len()), score(start..start + GRACE));
            judged.push(Judged { case, phase, whole, early, adapting: score(0..GRACE) });
        }
        judged
    }
}

/// How one phase of one run went.
#[derive(Clone, Copy, Debug)]
pub struct Judged {
    /// The name of its row in the tables.
    pub case: &'static str,
    /// The phase.
    pub phase: Phase,
    /// From 15 s after the change to the end of the phase. The targets apply to this.
    pub whole: Score,
    /// The first 15 s of `whole`, where a slow recovery cannot hide in a long average.
    pub early: Score,
    /// The first 15 s of the phase.
    pub adapting: Score,
}

impl Judged {
    /// Whether the phase met the targets.
    pub fn is_met(&self) -> bool {
        self.whole.meets_targets(&self.phase)
    }
}
