//! Sound rules for one resource, with numbers so small that a few calls reach them. Times are in microseconds.

use serde_json::{Value, json};
use weir_rules::RuleFile;

use crate::input::Input;

pub fn time(input: &mut Input) -> u64 {
    input.pick(&[1_000, 7, 10, 333, 2_500, 1_000_000, 86_400_000_000])
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limit {
    pub algorithm: &'static str,
    pub count: u32,
    pub period: u64,
    /// The burst, buckets, entries or cold factor.
    pub size: u32,
    pub max_keys: Option<u32>,
    pub max_wait: Option<u64>,
    pub block_for: Option<u64>,
    reserve: bool,
    pub starts_empty: bool,
}

impl Limit {
    fn new(input: &mut Input) -> Self {
        let algorithms =
            ["leaky_bucket", "warm_up", "token_bucket", "fixed_window", "sliding_window", "sliding_log"];
        let kind = input.below(algorithms.len());
        let (delays, is_allowance) = (kind <= 2, kind >= 2);
        Self {
            algorithm: algorithms[kind],
            count: input.pick(&[1, 2, 3, 7]),
            period: time(input),
            size: input.pick(&[1, 2, 3, 7]),
            max_keys: input.maybe(2, Self::max_keys),
            max_wait: input.maybe(3, time).filter(|_| delays),
            block_for: input.maybe(6, time).filter(|_| is_allowance),
            reserve: input.one_in(6) && is_allowance,
            starts_empty: input.one_in(8) && is_allowance,
        }
    }

    /// 40 keys take several groups, or shards.
    fn max_keys(input: &mut Input) -> u32 {
        input.pick(&[8, 1, 2, 40])
    }

    pub fn is_crowded(&self) -> bool {
        self.max_keys.is_some_and(|keys| keys < 8)
    }

    pub fn differs_only_in_room(&self, other: &Self) -> bool {
        let roomless = |limit: &Self| Self { max_keys: limit.max_keys.and(Some(0)), ..*limit };
        roomless(self) == roomless(other)
    }

    /// The most calls of cost 1 that can start at once.
    pub fn most_at_once(&self) -> u32 {
        match self.algorithm {
            "leaky_bucket" | "warm_up" => 1,
            "token_bucket" => self.size,
            _ => self.count,
        }
    }

    fn json(&self) -> Value {
        let size_of = |algorithm| (self.algorithm == algorithm).then_some(self.size);
        json!({
            "algorithm": self.algorithm, "rate": format!("{}/{}us", self.count, self.period),
            "burst": size_of("token_bucket"), "buckets": size_of("sliding_window"), "entries": size_of("sliding_log"),
            "cold_factor": size_of("warm_up"), "warm_up": size_of("warm_up").and(micros(Some(3 * self.period))),
            "key": self.max_keys.and(Some("key")), "max_keys": self.max_keys,
            "max_wait": micros(self.max_wait), "block_for": micros(self.block_for),
            "reserve": self.reserve.then_some(1), "start": self.starts_empty.then_some("empty"),
        })
    }
}

/// A bulkhead, or the cap on all calls in flight.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Slots {
    pub most: usize,
    pub max_hold: Option<u64>,
    pub is_keyed: bool,
    pub queue: usize,
}

impl Slots {
    fn cap(input: &mut Input) -> Self {
        Self { most: input.pick(&[2, 1, 4]), max_hold: input.maybe(3, time), is_keyed: false, queue: 0 }
    }

    fn bulkhead(input: &mut Input) -> Self {
        let (is_keyed, queue) = input.pick(&[(false, 0), (true, 0), (false, 1), (false, 3)]);
        Self { is_keyed, queue, ..Self::cap(input) }
    }

    fn json(self) -> Value {
        let keyed = self.is_keyed.then_some(("key", 2));
        json!({
            "max_concurrent": self.most, "max_hold": micros(self.max_hold), "queue": (self.queue > 0).then_some(self.queue),
            "key": keyed.unzip().0, "max_keys": keyed.unzip().1,
        })
    }
}

fn breaker(input: &mut Input) -> Value {
    let (window, size) = (input.maybe(2, time), input.pick(&[1, 2, 5]));
    json!({
        "window": micros(window), if window.is_some() { "buckets" } else { "window_calls" }: size,
        "min_calls": input.pick(&[1, 2]), "probes": input.pick(&[1, 3]), "slow_call": micros(input.maybe(3, time)),
        "open_for": micros(Some(time(input))), "probe_timeout": micros(Some(time(input))),
    })
}

fn micros(time: Option<u64>) -> Option<String> {
    time.map(|micros| format!("{micros}us"))
}

fn without_nulls(value: &mut Value) {
    if let Value::Object(map) = value {
        map.retain(|_, value| !value.is_null());
        map.values_mut().for_each(without_nulls);
    }
}

#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// They are named by their places here, so they keep their state whatever else changes.
    pub limits: [Option<Limit>; 3],
    pub bulkhead: Option<Slots>,
    pub cap: Option<Slots>,
    pub breaker: Option<Value>,
}

impl Settings {
    pub fn new(input: &mut Input) -> Self {
        let mut settings = Self::default();
        input.several(5, |input| settings.change(input));
        settings
    }

    /// Adds, replaces, resizes or removes one policy.
    pub fn change(&mut self, input: &mut Input) {
        let is_kept = !input.one_in(4);
        match input.below(7) {
            place @ 0..3 => self.limits[place] = is_kept.then(|| Limit::new(input)),
            3 => self.bulkhead = is_kept.then(|| Slots::bulkhead(input)),
            4 => self.cap = is_kept.then(|| Slots::cap(input)),
            5 => self.breaker = is_kept.then(|| breaker(input)),
            _ => self
                .limits
                .iter_mut()
                .flatten()
                .flat_map(|limit| &mut limit.max_keys)
                .for_each(|keys| *keys = Limit::max_keys(input)),
        }
    }

    pub fn rules(&self) -> RuleFile {
        let named = (0..)
            .zip(&self.limits)
            .filter_map(|(place, limit)| Some((format!("{place}"), limit.as_ref()?.json())));
        let limits: serde_json::Map<_, _> = named.collect();
        let api = json!({
            "limits": limits.keys().collect::<Vec<_>>(), "bulkhead": self.bulkhead.map(Slots::json), "breaker": self.breaker,
        });
        let mut file =
            json!({ "limits": limits, "resources": { "api": api }, "system": self.cap.map(Slots::json) });
        without_nulls(&mut file);
        RuleFile::from_json(&file.to_string()).unwrap()
    }
}
