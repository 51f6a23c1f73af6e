//! The adaptive bulkhead against its targets. The binary runs the same cases with more seeds of the busy services.

use weir_adaptive_tests::cases::{FIRST_SEED, GRACE, Judged, Scenario, Score, Service};
use weir_adaptive_tests::limits::{Fixed, Limit, weir};
use weir_adaptive_tests::service::{Phase, Second, Spread};
use weir_core::{AdaptiveBulkhead, Priority};

const MEDIUM: Service =
    Service { workers: 50, service_time: 0.1, spread: Spread::LogNormal, seed: FIRST_SEED };

/// The grid without the smallest service and the busiest, which have tests of their own. The time that a run takes
/// grows with its calls, so busy services get one seed and one spread.
fn services() -> impl Iterator<Item = Service> {
    Service::grid(3).into_iter().filter(|service| {
        let is_first = service.seed == FIRST_SEED && matches!(service.spread, Spread::LogNormal);
        let most_calls_a_second = if is_first { 6_000.0 } else { 600.0 };
        !service.is_smallest() && service.capacity() < most_calls_a_second
    })
}

#[track_caller]
fn assert_all_meet(scenario: Scenario, services: impl Iterator<Item = Service>) {
    for service in services {
        for judged in service.judge(scenario, &mut weir()) {
            assert!(judged.is_met(), "{service:?}: {judged:?}");
        }
    }
}

/// Runs the phases on the medium service, and gives the seconds of the last one, which must meet the targets.
#[track_caller]
fn assert_last_meets(limit: &mut dyn Limit, phases: &[Phase]) -> Vec<Second> {
    let (phase, seconds) = (phases.last().unwrap(), MEDIUM.simulate(limit, phases).pop().unwrap());
    let score = Score::of(phase, &seconds[GRACE..]);
    assert!(score.meets_targets(phase), "{score:?}");
    seconds
}

#[test]
fn it_follows_a_cold_start_and_capacity_that_halves_and_doubles() {
    assert_all_meet(Scenario::HalvesThenDoubles, services());
}

#[test]
fn it_follows_a_service_that_gets_slower_for_good() {
    assert_all_meet(Scenario::GetsSlower, services());
}

#[test]
fn it_refuses_next_to_nothing_at_half_load() {
    assert_all_meet(
        Scenario::HalfLoad,
        services().chain(Service::grid(20).into_iter().filter(Service::is_smallest)),
    );
}

#[test]
fn latency_does_not_creep_up_in_an_hour_of_overload() {
    let services =
        Service::grid(1).into_iter().filter(|service| (100.0..200.0).contains(&service.capacity()));
    assert_all_meet(Scenario::Hour, services);
}

#[test]
fn it_follows_the_busiest_service_from_a_cold_start() {
    let busiest = Service { workers: 300, service_time: 0.02, ..MEDIUM };
    for phase in [0.5, 2.0].map(|load| Phase { seconds: 2 * GRACE, ..busiest.phase(load) }) {
        let score = Score::of(&phase, &busiest.simulate(&mut weir(), &[phase])[0][GRACE..]);
        assert!(score.meets_targets(&phase), "{score:?}");
    }
}

/// With 25 to 50 calls a second, chance alone can spoil a measurement. These bounds are looser than the targets.
#[test]
fn the_smallest_service_seldom_misses_the_targets() {
    for (scenario, seeds, allowed_percent) in
        [(Scenario::HalvesThenDoubles, 100, 3), (Scenario::GetsSlower, 100, 8), (Scenario::Hour, 2, 2)]
    {
        let services = Service::grid(seeds).into_iter().filter(Service::is_smallest);
        let runs: Vec<Judged> = services.flat_map(|service| service.judge(scenario, &mut weir())).collect();
        let missed = runs.iter().filter(|run| !run.is_met()).count();
        assert!(100 * missed <= allowed_percent * runs.len(), "{scenario:?}: {missed} of {}", runs.len());
    }
}

#[test]
fn the_measure_agrees_with_queueing_theory_and_fails_a_wrong_limit() {
    let overload = MEDIUM.phase(2.0);
    let score =
        |limit| Score::of(&overload, &MEDIUM.simulate(&mut Fixed::new(limit), &[overload])[0][GRACE..]);
    let (half, triple) = (score(25), score(150));
    assert!((half.goodput - 0.5).abs() < 0.02 && (half.latency - 1.0).abs() < 0.05, "{half:?}");
    assert!((triple.goodput - 1.0).abs() < 0.02 && (triple.latency - 3.0).abs() < 0.15, "{triple:?}");
    assert!(!half.meets_targets(&overload) && !triple.meets_targets(&overload));
}

#[test]
fn a_probe_keeps_half_the_workers_busy() {
    let seconds = assert_last_meets(&mut AdaptiveBulkhead::new(1, 1_000), &[MEDIUM.phase(2.0); 2]);
    let lowest = seconds.iter().map(|second| second.lowest_limit).min().unwrap();
    assert!((25..50).contains(&lowest), "{lowest}");
}

#[test]
fn overload_sheds_low_priority_first_and_critical_last() {
    let priorities = &[Priority::Low, Priority::Normal, Priority::Critical];
    let seconds = assert_last_meets(&mut weir(), &[Phase { priorities, ..MEDIUM.phase(2.0) }]);
    let [low, normal, critical] = [0, 1, 2].map(|index| {
        let refused: u32 = seconds[GRACE..].iter().map(|second| second.refused[index]).sum();
        100 * refused / seconds[GRACE..].iter().map(|second| second.offered[index]).sum::<u32>()
    });
    assert!(low > 95 && (30..70).contains(&normal) && critical < 5, "{low}% {normal}% {critical}%");
}

#[test]
fn traffic_of_one_priority_can_use_the_whole_service() {
    for priorities in [&[Priority::Low], &[Priority::Critical]] {
        assert_last_meets(&mut weir(), &[Phase { priorities, ..MEDIUM.phase(2.0) }]);
    }
}

#[test]
fn ten_thousand_calls_at_once_do_not_swamp_the_service() {
    let calm = MEDIUM.phase(0.5);
    let seconds = assert_last_meets(&mut weir(), &[calm, Phase { burst: 10_000, ..calm }]);
    assert!(seconds[0].refused[Priority::Normal as usize] > 9_850);
    assert!(Score::of(&calm, &seconds[..2]).latency < 1.5);
}

#[test]
fn it_follows_overload_after_a_calm_and_a_calm_after_overload() {
    let (calm, overload) = (MEDIUM.phase(0.5), MEDIUM.phase(2.0));
    assert_last_meets(&mut weir(), &[calm, overload]);
    assert_last_meets(&mut weir(), &[overload, calm]);
}

#[test]
fn it_follows_a_service_that_gets_four_times_as_fast() {
    let fast = MEDIUM.phase(2.0);
    assert_last_meets(&mut weir(), &[Phase { service_time: 4.0 * fast.service_time, ..fast }, fast]);
}

#[test]
fn it_recovers_from_an_outage_in_which_calls_time_out() {
    let overload = MEDIUM.phase(2.0);
    let outage = Phase { workers: 0, seconds: 30, ..overload };
    assert_last_meets(&mut weir(), &[overload, outage, overload]);
}

#[test]
fn quick_errors_do_not_pass_for_a_fast_service() {
    assert_last_meets(&mut weir(), &[Phase { fast_failures: 0.3, ..MEDIUM.phase(3.0) }]);
}

#[test]
fn ignored_calls_do_not_pass_for_light_load() {
    assert_last_meets(&mut weir(), &[Phase { ignored: 0.7, ..MEDIUM.phase(2.0) }]);
}

#[test]
fn a_service_that_copes_with_max_concurrent_is_seldom_probed() {
    // About 20 calls are in flight.
    let phase = Phase { seconds: 600, ..MEDIUM.phase(0.4) };
    let refused = |limit: &mut dyn Limit| Score::of(&phase, &MEDIUM.simulate(limit, &[phase])[0]).refused;
    let (adaptive, fixed) = (refused(&mut AdaptiveBulkhead::new(4, 30)), refused(&mut Fixed::new(30)));
    assert!(adaptive < fixed + 0.01, "{adaptive} against {fixed}");
}

/// The service still does the work of a caller who has left, so a limit that is too high makes its queue endless.
#[test]
fn callers_who_hang_up_soon_do_not_let_the_queue_run_away() {
    for seed in FIRST_SEED..FIRST_SEED + 10 {
        let service = Service { seed, spread: Spread::Exponential, ..MEDIUM };
        let usual = Phase { hang_up_after: 0.4, ..service.phase(2.0) };
        let slow = Phase { service_time: 0.24, ..usual };
        let phases = [usual, slow, usual];
        for (phase, seconds) in phases.iter().zip(service.simulate(&mut weir(), &phases)) {
            // The share of the work that is in calls short enough to finish in time, if none ever queues.
            let patience = phase.hang_up_after / phase.service_time;
            let best = 1.0 - (1.0 + patience) * (-patience).exp();
            let goodput = Score::of(phase, &seconds[GRACE..]).goodput;
            assert!(goodput > 0.7 * best, "seed {seed}: {goodput} of {best}");
        }
    }
}
