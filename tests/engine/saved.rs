//! Saved state, and the samples of each stored format. Every later release must open those samples.

use weir_core::internal::{SharedValues, ValueName};

use super::*;

pub fn saved(policy: &impl Persist, millis: u64) -> Vec<u8> {
    let mut bytes = vec![0; policy.saved_len()];
    policy.save(at(millis), &mut bytes).unwrap();
    bytes
}

/// What was done before `formats/engine-1.bin` and `formats/cells-1.json` were stored, at 1,000.
fn used<S: Store>(mut weir: Running<S>) -> Running<S> {
    for outcome in [Outcome::Success, Outcome::Success, Outcome::Failure, Outcome::Failure] {
        weir.ends(1_000, weir.api().key("a").cost(10), outcome);
    }
    for resource in ["paced", "warming", "counted", "counted"] {
        weir.ends(1_000, weir.to(resource), Outcome::Failure);
    }
    weir.switch(at(1_000), None, |switch| switch.switch_off_below(Priority::Normal));
    weir
}

/// Checks for that, where `now` is six seconds later.
fn assert_used<S: Store>(mut weir: Running<S>, now: u64) {
    let call = weir.api().key("a");
    let left = [0, 1, 2, 3, 4].map(|limit| weir.usage(at(now), &call, limit).unwrap().remaining());
    assert_eq!(left, [561, 20, 20, 20, 20]);
    assert_eq!(weir.refusal(now, call), (Reason::BreakerOpen, Some(ms(4_000))));
    assert_eq!(weir.refusal(now, weir.to("paced")), (Reason::RateLimited, Some(ms(54_000))));
    assert_eq!(weir.refusal(now, weir.to("warming")), (Reason::RateLimited, Some(ms(172_000))));
    assert_eq!(weir.refusal(now, weir.to("counted").priority(Priority::Low)).0, Reason::SwitchedOff);
    weir.ends(now, weir.to("counted"), Outcome::Failure);
    assert_eq!(weir.refusal(now, weir.to("counted")).0, Reason::BreakerOpen);
}

#[test]
fn an_engine_opens_what_it_saves_now_and_what_format_1_saved() {
    for bytes in [
        &saved(&*used(Running::in_memory(everything())), 1_000)[..],
        include_bytes!("../formats/engine-1.bin"),
    ] {
        let mut weir = Running::in_memory(everything());
        weir.engine = rules(&everything()).engine(&Host::new(99));
        assert_eq!(weir.restore(at(0), ms(6_000), bytes).unwrap().dropped(), 0);
        assert_used(weir, 0);
    }
}

/// A proxy keeps its shared values when it is given a newer filter.
#[test]
fn a_worker_takes_over_the_cells_of_format_1() {
    let mut values = MockValues::default();
    let cells: Vec<(u8, u64, u32, Vec<u64>)> =
        serde_json::from_str(include_str!("../formats/cells-1.json")).unwrap();
    for (kind, id, shard, words) in cells {
        assert!(values.swap(ValueName { kind, id, shard }, &words, None));
    }
    assert_used(Running::worker_since(7_000, &values, everything(), 2), 7_000);
}

#[test]
fn a_rule_file_of_version_1_with_tiers_and_networks_means_what_it_did() {
    let mut weir =
        Running::in_memory(serde_json::from_str(include_str!("../formats/rules-saas-1.json")).unwrap());
    let calls = [
        weir.to("orders").key("small"),
        weir.to("orders").key("big").tier("pro"),
        weir.to("search").key("192.0.2.1"),
        weir.to("search").key("198.51.100.1"),
        weir.to("search").key("203.0.113.1"),
        weir.to("health").key("203.0.113.1"),
    ];
    assert_eq!(calls.map(|call| weir.admitted(1, call, 40)), [3, 20, 3, 30, 0, 40]);
}

#[test]
fn a_rule_file_of_version_1_with_every_setting_means_what_it_did() {
    let mut weir = Running::in_memory(serde_json::from_str(include_str!("../formats/rules-1.json")).unwrap());
    let admitted = [
        ("checkout", "a"),
        ("checkout", "partner"),
        ("login", "a"),
        ("uploads", "a"),
        ("mail", "a"),
        ("search", "a"),
        ("recommendations", "a"),
        ("admin", "a"),
        ("admin", "192.0.2.1"),
    ]
    .map(|(resource, key)| weir.admitted(1, weir.to(resource).key(key), 30));
    assert_eq!(admitted, [4, 9, 3, 0, 3, 1, 0, 0, 30]);
    assert_eq!(weir.refusal(1, weir.to("login").key("a")), (Reason::Blocked, Some(ms(3_600_000))));
    assert_eq!(weir.refusal(1, weir.to("mail").priority(Priority::Low)).0, Reason::SwitchedOff);
}

#[test]
fn a_restore_counts_the_policies_that_are_no_longer_there() {
    let limited = |algorithm: &str| {
        Running::in_memory(api(json!({ "limits": [{ "algorithm": algorithm, "rate": "1/s" }] })))
    };
    let bytes = saved(&*limited("token_bucket"), 0);
    assert_eq!(limited("sliding_log").restore(at(0), ms(0), &bytes).unwrap().dropped(), 1);

    let mut bucket = TokenBucket::new(Rate::per_second(1), 1);
    assert_eq!(bucket.restore(at(0), ms(0), &saved(&used_guard(), 0)).unwrap().dropped(), 5);
}

type StaticGuard = (Switch, Retry, CountBreaker<4>, TokenBucket, SlidingLog<4>, Keyed<FixedWindow, 8>);

fn static_guard(seed: u64) -> StaticGuard {
    (
        Switch::new(),
        Retry::new(2),
        CountBreaker::new().consecutive_failures(3),
        TokenBucket::new(Rate::per_minute(10), 10),
        SlidingLog::new(Rate::per_hour(10)),
        Keyed::new(FixedWindow::new(Rate::per_hour(5)), seed),
    )
}

/// What was done before `formats/guard-1.bin` was saved, at 1,000.
fn used_guard() -> StaticGuard {
    let mut guard = static_guard(1);
    for _ in 0..2 {
        let mut ticket = guard.admit(at(1_000), &Call::new().key(7).cost(2)).unwrap();
        guard.finish(at(1_000), &mut ticket, Outcome::Failure);
    }
    guard.0.switch_off_below(Priority::Normal);
    guard
}

#[test]
fn a_static_guard_opens_what_it_saves_now_and_what_format_1_saved() {
    for bytes in [&saved(&used_guard(), 1_000)[..], include_bytes!("../formats/guard-1.bin")] {
        let mut guard = static_guard(2);
        guard.restore(at(0), ms(6_000), bytes).unwrap();
        let left = [guard.3.usage(at(0)), guard.4.usage(at(0)), guard.5.usage(at(0), 7)];
        assert_eq!(left.map(|usage| usage.remaining()), [7, 6, 1]);
        assert!(!guard.0.admits(Priority::Low));
        let mut ticket = guard.admit(at(0), &Call::new()).unwrap();
        guard.finish(at(0), &mut ticket, Outcome::Failure);
        assert_eq!(guard.2.state(at(0)), BreakerState::Open);
    }
}

#[test]
fn restoring_under_other_rules_is_a_reload_with_no_calls_in_flight() {
    let file = |rate: &str| {
        api(json!({ "bulkhead": { "max_concurrent": 8 }, "limits": [{ "rate": rate, "key": "ip" }] }))
    };
    let mut before = Running::in_memory(file("10/h"));
    assert_eq!(before.admitted(0, before.api().key("a"), 9), 8);

    let mut after = Running::in_memory(file("20/h"));
    after.restore(at(50), ms(0), &saved(&*before, 0)).unwrap();
    assert_eq!(
        (after.admitted(50, after.api().key("a"), 9), after.admitted(50, after.api().key("b"), 9)),
        (2, 6)
    );
}

#[test]
fn a_call_keeps_its_slot_through_a_restore() {
    fn check(guard: &mut (impl Policy + Persist), call: Call<'_>) {
        let mut early = guard.admit(at(1), &call).unwrap();
        let bytes = saved(guard, 1);
        assert_eq!(guard.restore(at(2), ms(1), &bytes).unwrap().dropped(), 0);
        assert!(guard.admit(at(2), &call).is_err());
        guard.release(at(3), &mut early);
        assert_eq!([(); 2].map(|()| guard.admit(at(3), &call).is_ok()), [true, false]);
    }

    for file in [
        json!({ "resources": { "api": {} }, "system": { "max_concurrent": 1 } }),
        api(json!({ "bulkhead": { "max_concurrent": 1, "max_hold": "1s" } })),
        api(json!({ "bulkhead": { "max_concurrent": 1, "key": "ip" } })),
    ] {
        let mut weir = Running::in_memory(file);
        let call = weir.api().key("a");
        check(&mut *weir, call);
    }
    let call = Call::new().key("a");
    check(&mut weir_core::Bulkhead::new(1), call);
    check(&mut weir_core::ExpiringBulkhead::new(1), call);
    check(&mut weir_core::HeapKeyed::new(weir_core::ExpiringBulkhead::new(1), 8), call);
    check(&mut weir_core::SystemProtection::new([]).max_concurrent(1), call);
}
