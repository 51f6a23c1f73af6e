//! What a seed chooses: the rule, the traffic and the failures.

use fastrand::Rng;
use serde_json::json;
use weir_rules::RuleFile;

pub const MILLI: u64 = 1_000;
pub const SECOND: u64 = 1_000_000;
pub const DAY: u64 = 86_400 * SECOND;
/// Noon, so that no run crosses the end of a day.
pub const START: u64 = 20_000 * DAY + DAY / 2;
pub const SLIDING_BUCKETS: u64 = 10;
pub const QUEUE: u64 = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Algorithm {
    Bucket,
    Fixed,
    Sliding,
}

/// The rules that a node can be given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rules {
    Usual,
    /// With another limit before the cluster's, which so changes its position.
    Moved,
    WithoutTheLimit,
}

#[derive(Debug)]
pub struct Scenario {
    pub nodes: usize,
    pub keys: usize,
    pub algorithm: Algorithm,
    pub count: u64,
    pub period: u64,
    pub limit: u64,
    pub when_down: &'static str,
    pub timeout: u64,
    pub max_wait: u64,
    pub block_for: u64,
    /// A local limit, a bulkhead or a second cluster limit beside it, which may refuse a call that has its tokens.
    pub beside: Option<&'static str>,

    /// For how long calls arrive and things go wrong.
    pub length: u64,
    pub calls: usize,
    pub max_cost: u32,
    pub settles: bool,
    pub cancels: bool,

    /// The longest that a sound message takes.
    pub latency: u64,
    /// The chance of each, in thousandths, for each message.
    pub losses: u32,
    pub delays: u32,
    pub repeats: u32,
    /// How many of each.
    pub outages: u32,
    pub pauses: u32,
    pub crashes: u32,
    pub reloads: u32,
    pub clock_steps: u32,
}

fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

impl Scenario {
    pub fn new(random: &mut Rng) -> Self {
        let algorithm = pick(random, &[Algorithm::Bucket, Algorithm::Fixed, Algorithm::Sliding]);
        let (count, period) = match random.u8(..5) {
            0 | 1 => (random.u64(1..200), DAY),
            // So much in a day that it is leased in batches.
            2 if algorithm != Algorithm::Bucket => (1_000_000_000, DAY),
            _ => (pick(random, &[3, 15, 60, 200, 1_000]), pick(random, &[SECOND, SECOND, 300 * MILLI])),
        };
        let is_bucket = algorithm == Algorithm::Bucket;
        let limit = if is_bucket && random.bool() { random.u64(1..=count) } else { count };
        // One seed in eight is of a fleet in which nothing goes wrong.
        let is_calm = random.u8(..8) == 0;
        let mut sometimes = |most: u32| if is_calm || random.bool() { 0 } else { random.u32(1..=most) };
        let [losses, delays, repeats, outages, pauses, crashes, reloads, clock_steps] =
            [100, 100, 200, 3, 4, 3, 6, 4].map(&mut sometimes);
        let [settles, cancels, has_costs, has_neighbour, locks_out, waits] =
            [1, 1, 1, 1, 2, 2].map(|most| sometimes(most) == 1);
        Self {
            nodes: if random.u8(..50) == 0 { random.usize(20..=200) } else { random.usize(1..=8) },
            keys: pick(random, &[1, 1, 3, 40]),
            algorithm,
            count: if is_bucket && period == DAY { 1 } else { count },
            period,
            limit,
            when_down: pick(random, &["local", "local", "local", "refuse", "admit"]),
            timeout: pick(random, &[50, 250, 250, 1_000]) * MILLI,
            max_wait: if is_bucket && waits { random.u64(10..1_000) * MILLI } else { 0 },
            block_for: if locks_out { random.u64(10..2_000) * MILLI } else { 0 },
            beside: has_neighbour.then(|| pick(random, &["limit", "bulkhead", "cluster"])),
            length: random.u64(1..5) * SECOND,
            calls: pick(random, &[30, 200, 200, 1_000]),
            max_cost: if has_costs { random.u32(2..12) } else { 1 },
            settles,
            cancels,
            latency: pick(random, &[MILLI / 5, 2 * MILLI, 15 * MILLI]),
            losses,
            delays,
            repeats,
            outages,
            pauses,
            crashes,
            reloads,
            clock_steps,
        }
    }

    /// Whether calls wait for the bulkhead, which they then do for as long as it takes.
    pub fn has_queue(&self) -> bool {
        self.beside == Some("bulkhead") && self.keys > 1
    }

    pub fn rules(&self, rules: Rules) -> RuleFile {
        let names = ["token_bucket", "fixed_window", "sliding_window"];
        let mut shared = json!({
            "algorithm": names[self.algorithm as usize],
            "rate": format!("{}/{}us", self.count, self.period),
            "key": "key",
            "cluster": true,
            "when_down": self.when_down,
        });
        if self.algorithm == Algorithm::Bucket {
            shared["burst"] = json!(self.limit);
        }
        for (name, micros) in [("max_wait", self.max_wait), ("block_for", self.block_for)] {
            if micros > 0 {
                shared[name] = json!(format!("{micros}us"));
            }
        }
        let mut limits = match rules {
            Rules::Usual => vec![json!("shared")],
            Rules::Moved => {
                vec![json!({ "rate": "1000000/s", "algorithm": "fixed_window" }), json!("shared")]
            }
            Rules::WithoutTheLimit => vec![],
        };
        let mut api = json!({});
        match self.beside {
            Some("limit") => limits.push(json!({ "rate": "20/s", "counts": "calls" })),
            Some("cluster") => limits.push(json!({ "rate": "100/s", "counts": "calls", "cluster": true })),
            Some(_) if self.has_queue() => {
                api["bulkhead"] = json!({ "max_concurrent": 3, "queue": QUEUE, "max_wait": "1h" })
            }
            Some(_) => api["bulkhead"] = json!({ "max_concurrent": 3 }),
            None => {}
        }
        api["limits"] = json!(limits);
        let named = if rules == Rules::WithoutTheLimit { json!({}) } else { json!({ "shared": shared }) };
        RuleFile::from_json(&json!({ "limits": named, "resources": { "api": api } }).to_string()).unwrap()
    }

    /// The most that the rule lets one key spend within this span of the store's time.
    pub fn allowed_within(&self, span: u64) -> u64 {
        match self.algorithm {
            Algorithm::Bucket => {
                self.limit + (span * self.count).div_ceil(self.period)
                    - u64::from(self.period == DAY && span > 0)
            }
            _ if self.period == DAY => self.limit,
            Algorithm::Fixed => self.limit * (span.div_ceil(self.period) + 1),
            Algorithm::Sliding => self.limit * (span / (self.period - self.period / SLIDING_BUCKETS) + 1),
        }
    }
}
