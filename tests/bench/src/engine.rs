//! A rule engine behind a lock: pass a breaker and a sliding window, count, and record the result. Each side
//! reads the operating system's clock. Sentinel takes the resource's name on each call, and Weir its id.

use std::hint::black_box;
use std::sync::Arc;

use sentinel_core::{EntryBuilder, circuitbreaker, flow};
use weir_core::{Call, Outcome, Threaded};
use weir_rules::{Host, RuleFile};

use crate::race::{Path, Race, repeat};

pub fn run(path: Path) {
    let Some(race) = Race::picked("engine: limit, breaker, statistics", path) else { return };
    let (name, count, seconds) =
        if path == Path::Admitting { ("open", 1_000_000_000, 1) } else { ("spent", 1, 3_600) };

    let limit = format!(r#"{{"algorithm": "sliding_window", "rate": "{count}/{seconds}s", "buckets": 2}}"#);
    let breaker = r#"{"window": "1s", "buckets": 1, "failure_rate": 0.5}"#;
    let rules = RuleFile::from_json(&format!(
        r#"{{"resources": {{"{name}": {{"limits": [{limit}], "breaker": {breaker}}}}}}}"#
    ))
    .unwrap();
    let engine = rules.engine(&Host::new(1));
    let resource = engine.resource(name).unwrap();
    let engine = Threaded::new(engine);
    let weir = &mut repeat(|| {
        engine
            .try_acquire_with(Call::to(black_box(resource)))
            .map(|permit| permit.finish(Outcome::Success))
            .is_ok()
    });

    // Sentinel is not initialised, so it runs no logger and no collectors in the background.
    let threshold = if path == Path::Admitting { count.into() } else { 0.0 };
    flow::load_rules(vec![Arc::new(flow::Rule { resource: name.into(), threshold, ..Default::default() })]);
    circuitbreaker::load_rules(vec![Arc::new(circuitbreaker::Rule {
        resource: name.into(),
        strategy: circuitbreaker::BreakerStrategy::ErrorRatio,
        threshold: 0.5,
        min_request_amount: 20,
        stat_interval_ms: 1_000,
        retry_timeout_ms: 5_000,
        ..Default::default()
    })]);
    let peer =
        &mut repeat(|| EntryBuilder::new(black_box(name).into()).build().map(|entry| entry.exit()).is_ok());
    race.run(weir, "sentinel-core", peer, Some(if path == Path::Admitting { 12.0 } else { 8.0 }));
}
