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

/// Makes a test of each list of seeds. They hold only for as long as the simulation makes the same choices from a seed.
macro_rules! seeds {
    ($($name:ident: $seeds:expr,)+) => {$(
        #[test]
        fn $name() {
            $seeds.into_iter().for_each(|seed| _ = run(seed).unwrap());
        }
    )+};
}

seeds! {
    a_call_that_was_admitted_in_an_outage_is_refunded_after_its_lease_is_gone: [27, 73],
    a_call_is_settled_after_its_limit_has_left_the_rules: [48, 162, 211],
    a_call_is_woken_when_new_rules_move_its_limits: [2_611],
    each_outage_has_a_share_of_its_own: [384, 576, 604, 664, 1_285],
    a_limit_that_comes_back_in_an_outage_has_one_more_share: [1_690, 4_859, 6_528, 13_019],
    a_demand_that_new_rules_have_moved_draws_on_its_own_limit: [
        12_882, 16_424, 18_194, 19_085, 19_554, 23_562, 25_462, 36_132, 40_520, 42_742, 46_291, 56_556, 58_358, 60_734,
        61_578, 64_172, 64_186, 64_392, 71_911, 76_230, 76_637, 77_927, 80_043, 82_811, 84_123, 85_500, 97_401, 99_869,
    ],
    a_refund_makes_room_in_a_share: [28_108],
}
