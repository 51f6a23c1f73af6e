use weir_core::Priority::{Critical, Low, Normal};
use weir_core::*;

use crate::*;

#[test]
fn a_gauge_sheds_low_then_normal_and_lets_them_back_one_step_at_a_time() {
    let mut system = SystemProtection::new([Gauge::above(80)]);
    let timeline = [
        (0, 80, Low),
        (100, 81, Normal),
        (1_099, 99, Normal),
        (1_100, 99, Critical),
        // Under the threshold, but not yet by a tenth of it.
        (2_000, 73, Critical),
        (9_000, 72, Critical),
        (10_000, 72, Normal),
        (10_999, 72, Normal),
        (11_000, 72, Low),
    ];
    for (millis, reading, floor) in timeline {
        assert!(system.set_gauge(at(millis), 0, reading));
        let passes = [LOW, CALL, CRITICAL].map(|call| system.admit(at(millis), call).is_ok());
        assert_eq!(passes, [Low, Normal, Critical].map(|priority| priority >= floor), "at {millis}");
    }
}

#[test]
fn a_low_battery_sheds_only_low_work_however_long_it_lasts() {
    let mut system = SystemProtection::new([Gauge::below(20).sheds_only_low()]);
    assert_eq!(system.sheds_below(at(0)), Low);
    system.set_gauge(at(0), 0, 19);
    assert_eq!(refusal(&mut system, 3_600_000, LOW), (Reason::Shed, None));
    assert_eq!(
        (admitted(&mut system, 3_600_000, 1), changes(&mut system)),
        (1, vec![Change::ShedBelow(Normal)])
    );
}

#[test]
fn at_a_cap_normal_calls_get_what_comes_free_until_it_has_eased() {
    let mut system = SystemProtection::new([]).max_concurrent(10);
    let mut tickets: Vec<_> = (0..10).map(|_| system.admit(at(0), LOW).unwrap()).collect();
    assert_eq!(refusal(&mut system, 0, CALL).0, Reason::Shed);
    tickets.push(system.admit(at(0), CRITICAL).unwrap());

    let mut free_one = || {
        system.release(at(1), &mut tickets.pop().unwrap());
        [LOW, CALL].map(|call| system.check(at(1), call).is_ok())
    };
    assert_eq!([free_one(), free_one(), free_one()], [[false, false], [false, true], [true, true]]);
}

#[test]
fn the_total_rate_is_capped_and_says_when_to_come_back() {
    let mut system = SystemProtection::new([]).max_rate(Rate::per_second(5));
    assert_eq!(admitted(&mut system, 0, 9), 5);
    assert_eq!(refusal(&mut system, 400, CALL), (Reason::Shed, Some(ms(600))));
    assert!(system.admit(at(1_000), LOW).is_ok());
}

#[test]
fn high_mean_latency_sheds_until_it_is_forgotten() {
    let mut system = SystemProtection::new([]).max_latency(ms(100));
    let tickets = [(); 5].map(|()| system.admit(at(0), CALL).unwrap());
    let floors = tickets.map(|mut ticket| {
        system.finish(at(101), &mut ticket, Outcome::Success);
        system.sheds_below(at(101))
    });
    assert_eq!(floors, [Low, Low, Low, Low, Normal]);
    assert_eq!(system.sheds_below(at(3_600_000)), Low);
}

#[test]
fn a_switch_refuses_without_a_time_and_reaches_calls_that_are_delayed() {
    let mut guard = (Switch::new(), LeakyBucket::new(Rate::per_second(1)).queue(1));
    let [_, mut delayed] = [(); 2].map(|()| guard.admit(at(0), CALL).unwrap());
    guard.0.switch_off();
    assert_eq!(refusal(&mut guard, 0, CRITICAL), (Reason::SwitchedOff, None));
    assert_eq!(guard.wake(at(1_000), CALL, &mut delayed).unwrap_err().reason(), Reason::SwitchedOff);
    guard.0.switch_on();
    assert_eq!((admitted(&mut guard, 1_000, 1), changes(&mut guard)), (1, vec![Change::Switched]));
}

#[test]
fn a_missing_caller_fails_an_allow_list_and_passes_a_deny_list() {
    let keys = [Key::text("batch")];
    assert_eq!(refusal(&mut AccessList::allow(&keys), 0, CALL), (Reason::Denied, None));
    assert_eq!(admitted(&mut AccessList::deny(&keys), 0, 1), 1);
    assert_eq!(refusal(&mut AccessList::deny(&keys), 0, &CALL.key("batch")), (Reason::Denied, None));
}

#[test]
fn a_dry_run_counts_what_enforcing_would_have_refused() {
    let mut trial = DryRun::new(Measured::new((touchy(), LeakyBucket::new(Rate::per_second(10)).queue(9))));
    assert!((0..3).all(|_| ends(&mut trial, 0, Outcome::Failure)));
    assert_eq!((trial.would_refuse(), trial.inner().stats().refused(Reason::BreakerOpen)), (2, 2));
}

#[test]
fn the_last_good_values_are_bounded_in_count() {
    let mut values = LastGood::<_, _, 2>::new(ms(1_000));
    [(0, "a", 1), (1, "b", 2), (2, "a", 3), (3, "c", 4)]
        .into_iter()
        .for_each(|(millis, key, value)| values.remember(at(millis), key, value));
    assert_eq!(["a", "b", "c"].map(|key| values.recall(at(3), &key).copied()), [Some(3), None, Some(4)]);
}

#[test]
fn the_histogram_puts_each_latency_under_the_next_power_of_two() {
    let mut guard = Measured::new(Switch::new());
    for micros in [0, 1, 1_024, 1_025, u64::MAX] {
        let mut ticket = guard.admit(at(0), CALL).unwrap();
        guard.finish(Instant::from_micros(micros), &mut ticket, Outcome::Success);
    }
    let filled = guard
        .stats()
        .latency_buckets()
        .filter(|(_, calls)| *calls > 0)
        .map(|(bound, calls)| (bound.as_micros(), calls));
    assert_eq!(filled.collect::<Vec<_>>(), [(1, 2), (1_024, 1), (2_048, 1), (u64::MAX, 1)]);
}
