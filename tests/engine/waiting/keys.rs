//! Waiting that is for one key: a keyed bulkhead's queues, a keyed breaker's pauses, and tiers.

use super::*;

#[test]
fn each_key_has_a_queue_of_its_own() {
    let (mut callers, call) = callers_of(
        json!({ "bulkhead": { "key": "key", "max_concurrent": 1, "queue": 2, "max_wait": "100ms" } }),
    );
    callers.arrive_many(4, call.key("a"));
    callers.arrive_many(3, call.key("b"));
    callers.cancel(1);
    callers.run_until(10);
    callers.finish(4, Outcome::Success);
    callers.run_until(20);
    callers.finish(0, Outcome::Success);
    callers.run_until(500);
    assert_eq!(callers.starts(), [(0, 0), (4, 0), (5, 10), (2, 20)]);
    assert_eq!(
        [3, 6].map(|number| callers.fate(number)),
        [Fate::Refused(Reason::BulkheadFull, at(0)), Fate::Refused(Reason::QueueTimeout, at(100))]
    );
}

#[test]
fn ten_thousand_queues_drain_with_constant_work_for_each_call() {
    let (mut callers, call) = callers_of(
        json!({ "bulkhead": { "key": "key", "max_concurrent": 1, "queue": 2 }, "breaker": { "key": "key" } }),
    );
    (0..30_000).for_each(|number| _ = callers.arrive(call.key(number % 10_000)));
    (0..30_000).for_each(|number| callers.finish(number, Outcome::Success));
    assert_eq!((callers.starts().len(), callers.stats().in_flight()), (30_000, 0));
    assert!(callers.polls <= 3 * 30_000, "{}", callers.polls);
}

#[test]
fn a_key_with_no_slot_is_refused_and_not_left_waiting_for_another_keys_call() {
    let (mut callers, call) =
        callers_of(json!({ "bulkhead": { "key": "key", "max_keys": 1, "max_concurrent": 1, "queue": 5 } }));
    let last = ["a", "b", "c"].map(|key| callers.arrive(call.key(key)))[2];
    assert_eq!(callers.fate(last), Fate::Refused(Reason::BulkheadFull, at(0)));
}

#[test]
fn waiters_outlast_new_rules_for_their_keys_bulkhead() {
    let slots = |most| json!({ "bulkhead": { "key": "key", "max_concurrent": most, "queue": 5 } });
    let (mut callers, call) = callers_of(slots(1));
    callers.arrive_many(4, call.key("a"));
    callers.change_to(slots(2));
    callers.finish(0, Outcome::Success);
    assert_eq!(callers.starts(), [(0, 0), (1, 0), (2, 0)]);
}

#[test]
fn one_keys_pause_holds_up_no_other_keys_waiters() {
    let (mut callers, call) = callers_of(json!({ "breaker": { "key": "key" } }));
    let [a, b, c] = ["a", "b", "c"].map(|key| call.key(key).wait_up_to(ms(9_000)));
    callers.enter(|guard, now| {
        [(a, 5_000), (b, 100)].map(|(call, pause)| guard.notice(now, &call, Notice::Pause(ms(pause))))
    });
    [a, a, b, c].into_iter().for_each(|call| _ = callers.arrive(call));
    callers.run_until(9_000);
    assert_eq!(callers.starts(), [(3, 0), (2, 100), (0, 5_000), (1, 5_000)]);
}

#[test]
fn a_waiter_is_paced_by_its_tier() {
    let limit = json!({ "algorithm": "leaky_bucket", "rate": "1/s", "queue": 5, "key": "key", "tiers": { "pro": { "rate": "10/s" } } });
    let (mut callers, call) = callers_of(json!({ "limits": [limit] }));
    callers.arrive_many(2, call.key("a"));
    callers.arrive_many(3, call.key("b").tier("pro"));
    callers.run_until(5_000);
    assert_eq!(callers.starts(), [(0, 0), (2, 0), (3, 100), (4, 200), (1, 1_000)]);
}

#[test]
fn a_global_limit_paces_a_resource_that_is_a_dry_run() {
    let global = json!({ "limits": [{ "algorithm": "leaky_bucket", "rate": "10/s", "queue": 5 }] });
    let section =
        json!({ "mode": "dry_run", "limits": [{ "algorithm": "leaky_bucket", "rate": "1/s", "queue": 5 }] });
    let mut callers =
        Callers::new(Running::in_memory(json!({ "global": global, "resources": { "api": section } })).engine);
    callers.arrive_many(3, Call::new());
    callers.run_until(5_000);
    assert_eq!(callers.start_times(), [0, 100, 200]);
}
