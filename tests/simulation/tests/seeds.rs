//! `WEIR_SEEDS=100000 cargo test --release -p weir-fleet-simulation -- --nocapture` is the long mode.

use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;

use weir_fleet_simulation::{Coverage, run};

#[test]
fn accounts_balance_bounds_hold_and_no_call_waits_too_long() {
    let seeds = std::env::var("WEIR_SEEDS").map_or(400, |count| count.parse().unwrap());
    let next = AtomicU64::new(0);
    let work = || {
        let seeds =
            std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed)).take_while(|seed| *seed < seeds);
        seeds.map(run).collect::<Vec<_>>()
    };
    let results: Vec<_> = thread::scope(|scope| {
        let workers: Vec<_> =
            (0..thread::available_parallelism().unwrap().get()).map(|_| scope.spawn(work)).collect();
        workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect()
    });

    let broken: Vec<_> =
        results.iter().filter_map(|result| result.as_ref().err()).map(String::as_str).collect();
    assert!(
        broken.is_empty(),
        "{} seeds failed:\n{}",
        broken.len(),
        broken[..broken.len().min(10)].join("\n")
    );
    let mut all = Coverage::default();
    results.into_iter().flatten().for_each(|coverage| all += coverage);
    println!("{seeds} seeds: {all:?}");
    let Coverage {
        admitted,
        refused,
        degraded,
        locked_out,
        refunds,
        debts,
        repeated_trips,
        crashes,
        large_fleets,
    } = all;
    let counts =
        [admitted, refused, degraded, locked_out, refunds, debts, repeated_trips, crashes, large_fleets];
    assert!(!counts.contains(&0), "{all:?}");
}

#[test]
fn a_seed_always_runs_the_same_way() {
    assert_eq!(format!("{:?}", run(7)), format!("{:?}", run(7)));
}
