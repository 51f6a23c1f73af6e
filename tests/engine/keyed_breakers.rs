//! A breaker, and a pause, for each key.

use weir_core::internal::Notice;

use super::*;

fn breakers(more: Value) -> Value {
    let mut breaker = json!({ "key": "key", "consecutive_failures": 2, "open_for": "10s" });
    breaker.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    api(json!({ "breaker": breaker }))
}

fn to(host: &str) -> Call<'_> {
    Call::new().key(host)
}

impl<S: Store> Running<S> {
    fn trip(&mut self, millis: u64, host: &str) {
        (0..2).for_each(|_| self.ends(millis, to(host), Outcome::Failure));
    }

    fn open(&mut self, millis: u64) -> u32 {
        let api = self.api_id();
        self.open_keys(at(millis), api).unwrap()
    }
}

on_both_stores! {
    fn one_key_opens_probes_and_closes_while_the_others_go_on(start) {
        let mut weir = start(breakers(json!({})));
        weir.trip(0, "a");
        assert_eq!(weir.refusal(1_000, to("a")), (Reason::BreakerOpen, Some(ms(9_000))));
        assert_eq!((weir.admitted(1_000, to("b"), 5), weir.open(1_000)), (5, 1));
        let mut probe = weir.ticket(10_000, to("a"));
        assert_eq!(weir.refusal(10_000, to("a")), (Reason::BreakerOpen, None));
        weir.finish(at(10_001), &mut probe, Outcome::Success);
        assert_eq!((weir.admitted(10_001, to("a"), 5), weir.open(10_001), weir.changes()), (5, 0, vec![]));
    }

    fn a_reset_closes_one_key(start) {
        let mut weir = start(breakers(json!({})));
        ["a", "b"].into_iter().for_each(|host| weir.trip(0, host));
        assert!(weir.reset(at(1), &to("a")));
        assert_eq!((weir.admitted(1, to("a"), 5), weir.admitted(1, to("b"), 5), weir.open(1)), (5, 0, 1));
    }

    fn each_key_decides_as_a_breaker_of_its_own_would(start) {
        for settings in [
            json!({ "window": "5s", "buckets": 5, "min_calls": 4, "open_for": "2s", "max_open_for": "9s", "probes": 2 }),
            json!({ "window_calls": 5, "slow_call": "1s", "slow_rate": 0.6, "failure_rate": 0.6, "probe_timeout": "3s" }),
        ] {
            let mut keyed = settings.clone();
            keyed["key"] = json!("key");
            let mut weir = start(api(json!({ "breaker": keyed })));
            let mut alone = ["a", "b", "c"].map(|key| (key, Running::in_memory(api(json!({ "breaker": settings })))));
            let (mut random, mut now, mut running, mut refused) = (fastrand::Rng::with_seed(3), 0, Vec::new(), 0);
            for _ in 0..3_000 {
                now += random.u64(..400);
                let which = random.usize(..3);
                match (weir.admit(at(now), &to(alone[which].0)), alone[which].1.admit(at(now), &Call::new())) {
                    (Ok(ours), Ok(theirs)) => running.push((which, ours, theirs)),
                    (ours, theirs) => {
                        let [ours, theirs] = [ours, theirs].map(|it| it.err().map(|no| (no.reason(), no.retry_after())));
                        assert_eq!(ours, theirs, "at {now}");
                        refused += 1;
                    }
                }
                while running.len() > random.usize(..4) {
                    let (which, mut ours, mut theirs) = running.swap_remove(random.usize(..running.len()));
                    let outcome = [Outcome::Success, Outcome::Success, Outcome::Failure, Outcome::Cancelled][random.usize(..4)];
                    weir.finish(at(now), &mut ours, outcome);
                    alone[which].1.finish(at(now), &mut theirs, outcome);
                }
            }
            assert!((200..2_800).contains(&refused), "{refused}");
        }
    }

    fn ten_thousand_keys_are_told_apart_and_counted(start) {
        let mut weir = start(breakers(json!({})));
        let hosts: Vec<_> = (0..10_000).map(|number| format!("host{number}.example")).collect();
        for (number, host) in hosts.iter().enumerate() {
            if number % 4 == 0 { weir.trip(0, host) } else { weir.ends(0, to(host), Outcome::Failure) }
        }
        assert_eq!(hosts.iter().map(|host| weir.admitted(1, to(host), 1)).sum::<usize>(), 7_500);
        assert_eq!((weir.open(1), weir.api_stats().overflowed()), (2_500, 0));
        // Keys that nobody calls are forgotten in the end, however they were left.
        assert_eq!([3_600_000, 3_700_000].map(|millis| weir.open(millis)), [2_500, 0]);
    }

    fn a_key_with_no_slot_has_no_breaker_and_trips_no_other(start) {
        let mut weir = start(breakers(json!({ "max_keys": 2 })));
        ["a", "b", "c", "c"].into_iter().for_each(|host| weir.trip(0, host));
        weir.notice(at(0), &to("c"), Notice::Pause(ms(50)));
        assert_eq!(["a", "b", "c", "d"].map(|host| weir.admitted(1, to(host), 1)), [0, 0, 1, 1]);
        assert_eq!(weir.changes(), [Change::TableFull]);
    }

    fn failures_in_a_row_are_remembered_between_rare_calls(start) {
        let mut weir = start(breakers(json!({})));
        [0, 1_800_000].into_iter().for_each(|millis| weir.ends(millis, to("a"), Outcome::Failure));
        assert_eq!(weir.refusal(1_800_000, to("a")).0, Reason::BreakerOpen);
    }

    fn a_pause_holds_for_its_key_alone_and_no_longer_than_it_may(start) {
        let mut weir = start(breakers(json!({})));
        weir.notice(at(0), &to("a"), Notice::Pause(ms(999_000)));
        assert_eq!(weir.refusal(30_000, to("a")), (Reason::Paused, Some(ms(30_000))));
        assert_eq!([(30_000, "b"), (60_000, "a")].map(|(millis, host)| weir.admitted(millis, to(host), 1)), [1, 1]);
    }

    fn new_rules_keep_each_keys_state_in_a_window_of_any_shape(start) {
        let mut weir = start(breakers(json!({})));
        weir.trip(0, "open");
        weir.ends(0, to("failing"), Outcome::Failure);
        let mut in_flight = weir.ticket(0, to("failing"));
        weir.notice(at(0), &to("paused"), Notice::Pause(ms(4_000)));
        weir.reload(1_000, breakers(json!({ "window_calls": 50, "probes": 3, "open_for": "5s" })));
        weir.finish(at(1_000), &mut in_flight, Outcome::Failure);
        assert_eq!(["open", "failing", "paused"].map(|host| weir.refusal(1_000, to(host))), [
            (Reason::BreakerOpen, Some(ms(5_000))),
            (Reason::BreakerOpen, Some(ms(5_000))),
            (Reason::Paused, Some(ms(3_000))),
        ]);
    }

    fn an_operator_forces_every_key_at_once(start) {
        let mut weir = start(breakers(json!({})));
        let api = weir.api_id();
        weir.trip(0, "a");
        for (force, state, admitted) in
            [(Force::Open, Some(BreakerState::Open), [0, 0]), (Force::Closed, Some(BreakerState::Closed), [1, 1]), (Force::Auto, None, [0, 1])]
        {
            assert!(weir.force_breaker(at(0), api, force));
            weir.reload(0, breakers(json!({})));
            assert_eq!((weir.breaker_state(at(0), api), ["a", "b"].map(|host| weir.admitted(0, to(host), 1))), (state, admitted));
        }
    }
}
