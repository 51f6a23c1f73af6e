//! Workers that are busy enough to hold a healthy breaker's successes back. Times are in milliseconds.

use std::cell::Cell;
use std::ops::Range;
use std::rc::Rc;

use super::*;

type Worker = Running<CasStore<MockValues>>;

fn workers<const N: usize>(file: Value) -> [Worker; N] {
    let values = MockValues::default();
    [(); N].map(|()| Running::worker(&values, file.clone(), 1))
}

/// Ten successes in each of these milliseconds.
fn succeed(worker: &mut Worker, millis: Range<u64>) {
    let call = worker.api();
    millis.for_each(|millis| (0..10).for_each(|_| worker.ends(millis, call, Outcome::Success)));
}

/// How many failures it takes to open the breaker.
fn failures_to_open(worker: &mut Worker, millis: u64) -> usize {
    let call = worker.api();
    let fails = |_: &_| {
        let ticket = worker.admit(at(millis), &call);
        ticket.map(|mut ticket| worker.finish(at(millis), &mut ticket, Outcome::Failure)).is_ok()
    };
    (0..100_000).take_while(fails).count()
}

#[test]
fn a_busy_worker_writes_a_healthy_breaker_once_a_bucket() {
    for breaker in [json!({}), json!({ "window_calls": 100 }), json!({ "consecutive_failures": 3 })] {
        let [mut worker] = workers(api(json!({ "breaker": breaker })));
        succeed(&mut worker, 0..100);
        let writes = Rc::new(Cell::new(0));
        let counter = writes.clone();
        worker.values.before_each_swap(move |_| counter.set(counter.get() + 1));
        succeed(&mut worker, 100..3_100);
        assert_eq!((writes.get(), worker.api_stats().succeeded()), (3, 31_000), "{breaker}");
    }
}

#[test]
fn a_few_failures_do_not_end_the_batching() {
    let [mut worker] = workers(api(json!({ "breaker": {} })));
    succeed(&mut worker, 0..100);
    let writes = Rc::new(Cell::new(0));
    let counter = writes.clone();
    worker.values.before_each_swap(move |_| counter.set(counter.get() + 1));
    for millis in (100..900).step_by(10) {
        succeed(&mut worker, millis..millis + 10);
        worker.ends(millis + 9, worker.api(), Outcome::Failure);
    }
    assert_eq!(writes.get(), 80);
}

#[test]
fn a_lone_busy_worker_opens_on_the_same_failure_as_an_engine_in_memory() {
    for seed in 0..12 {
        let random = &mut fastrand::Rng::with_seed(seed);
        let breaker = random.choice([
            json!({ "window": "200ms", "buckets": 4, "failure_rate": 0.2 }),
            json!({ "window": "100ms", "buckets": 1, "failure_count": 30 }),
            json!({ "window": "300ms", "consecutive_failures": 3 }),
            json!({ "window_calls": 50, "failure_rate": 0.2 }),
        ]);
        let mut breaker = breaker.unwrap();
        breaker["open_for"] = json!("20ms");
        let file = api(json!({ "breaker": breaker }));
        let ([mut worker], mut exact, mut refused) = (workers(file.clone()), Running::in_memory(file), 0);
        let (call, mut failure_rate) = (exact.api(), 0.0);
        for step in 0..30_000 {
            if step % 1_500 == 0 {
                failure_rate = random.choice([0.0, 0.0, 0.01, 0.6]).unwrap();
            }
            let now = Instant::from_micros(step * 100);
            let outcome = if random.f32() < failure_rate { Outcome::Failure } else { Outcome::Success };
            let ours = worker.admit(now, &call).map(|mut ticket| worker.finish(now, &mut ticket, outcome));
            let theirs = exact.admit(now, &call).map(|mut ticket| exact.finish(now, &mut ticket, outcome));
            assert_eq!(ours, theirs, "seed {seed}, step {step}");
            refused += u32::from(ours.is_err());
        }
        assert!(refused > 0, "seed {seed}");
    }
}

#[test]
fn a_busy_worker_obeys_an_opening_or_a_switch_within_a_millisecond() {
    let actions: [(fn(&mut Worker), _); 3] = [
        (|other| _ = failures_to_open(other, 199), Reason::BreakerOpen),
        (|other| _ = other.engine.force_breaker(at(199), other.api_id(), Force::Open), Reason::BreakerOpen),
        (
            |other| _ = other.engine.switch(at(199), Some(other.api_id()), Switch::switch_off),
            Reason::SwitchedOff,
        ),
    ];
    for (action, reason) in actions {
        let [mut busy, mut other] = workers(api(json!({ "breaker": { "consecutive_failures": 2 } })));
        succeed(&mut busy, 0..200);
        action(&mut other);
        assert_eq!(busy.refusal(200, busy.api()).0, reason);
    }
}

#[test]
fn held_successes_are_written_before_another_worker_s_failures_can_outnumber_them() {
    let [mut busy, mut other] = workers(api(json!({ "breaker": { "failure_rate": 0.5 } })));
    succeed(&mut busy, 0..900);
    // Some 500 successes were written before it became busy. These failures are nearly as many.
    (0..400).for_each(|_| other.ends(899, other.api(), Outcome::Failure));
    succeed(&mut busy, 900..901);
    // Only the last millisecond's are held.
    assert_eq!(failures_to_open(&mut other, 900), 9_000 - 400);
}

#[test]
fn held_successes_are_written_when_the_calls_stop_or_the_rules_change() {
    let file = api(json!({ "breaker": { "failure_rate": 0.5 } }));
    for reloads in [false, true] {
        let [mut busy, mut other] = workers(file.clone());
        succeed(&mut busy, 0..500);
        if reloads {
            busy.reload(500, file.clone());
        } else {
            [550, 600].into_iter().for_each(|millis| busy.tick(at(millis)));
        }
        assert_eq!(failures_to_open(&mut other, 600), 5_000);
    }
}

#[test]
fn a_quiet_resource_s_successes_are_written_in_time_and_leave_with_their_own_bucket() {
    let section = json!({ "breaker": { "window": "2s", "buckets": 2, "failure_rate": 0.5, "min_calls": 1 } });
    for (asked_at, successes) in [(1_300, 50), (2_000, 1)] {
        let [mut busy, mut other] = workers(json!({ "resources": { "api": {}, "quiet": section } }));
        let quiet = busy.to("quiet");
        succeed(&mut busy, 0..100);
        (0..50).for_each(|_| busy.ends(100, quiet, Outcome::Success));
        succeed(&mut busy, 100..1_301);
        let fails = |_: &_| {
            let ticket = other.admit(at(asked_at), &quiet);
            ticket.map(|mut ticket| other.finish(at(asked_at), &mut ticket, Outcome::Failure)).is_ok()
        };
        assert_eq!((0..1_000).take_while(fails).count(), successes);
    }
}
