//! The manual's pictures are what `weir replay --plot` draws now.

mod command;

use std::fs;

use command::{Folder, repository};
use serde_json::json;

const SECOND: u64 = 1_000_000;

fn assert_current(picture: &str, rules: &str, trace: String) {
    let rules = fs::read(repository().join("examples/rules").join(rules)).unwrap();
    let drawn = Folder::new().with("rules.yaml", rules).with("trace", trace).plot(&[]);
    let published = repository().join("docs").join(picture);
    if std::env::var_os("REDRAW").is_some() {
        fs::write(&published, &drawn).unwrap();
    }
    assert!(
        fs::read_to_string(published).unwrap() == drawn,
        "docs/{picture} is out of date; run `REDRAW=1 cargo test -p weir-cli --test pictures`"
    );
    assert!(drawn.len() < 40_000, "docs/{picture} has grown to {} bytes", drawn.len());
}

/// Arrival times, evenly spaced within each second.
fn arrivals(seconds: u64, mut calls_in: impl FnMut(u64) -> u64) -> impl Iterator<Item = u64> {
    (0..seconds).flat_map(move |second| {
        let calls = calls_in(second);
        (0..calls).map(move |call| second * SECOND + call * SECOND / calls)
    })
}

#[test]
fn six_limiters_face_a_burst_across_a_windows_edge_and_then_a_long_overload() {
    let calls_in = |second| match second {
        8..12 => 50,
        33..63 => 25,
        _ => 1,
    };
    let limiters =
        ["token_bucket", "leaky_bucket", "warm_up", "fixed_window", "sliding_window", "sliding_log"];
    let lines = arrivals(70, calls_in).flat_map(|at| {
        limiters.map(|resource| format!("{}\n", json!({ "at_us": at, "resource": resource })))
    });
    assert_current("algorithms.svg", "algorithms.yaml", lines.collect());
}

#[test]
fn a_limit_takes_a_spike_and_a_breaker_an_outage() {
    let mut random = fastrand::Rng::with_seed(1);
    let calls_in = |second: u64| {
        let spike = 240_u64.saturating_sub(second.abs_diff(28).pow(2) * 2);
        60 + spike + random.u64(0..=12 + spike / 10)
    };
    let lines = arrivals(120, calls_in).map(|at| {
        let is_down = (62 * SECOND..92 * SECOND).contains(&at);
        let (duration, outcome) = if is_down { (900_000, "error") } else { (300_000, "ok") };
        format!("{}\n", json!({ "at_us": at, "duration_us": duration, "outcome": outcome }))
    });
    assert_current("replay.svg", "outage.yaml", lines.collect());
}
