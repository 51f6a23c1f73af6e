//! The order of the chain, and what each part of a rule file does in it.

use super::*;

on_both_stores! {
    fn the_first_refusal_in_the_chain_gives_the_reason(start) {
        let mut weir = start(json!({
            "resources": { "api": {
                "access": { "deny": ["batch"] },
                "breaker": { "window_calls": 1, "open_for": "1s" },
                "limits": [{ "rate": "1/min" }],
            } },
            "system": { "gauges": { "cpu": { "above": 0.5 } } },
        }));
        let (call, id) = (weir.api(), weir.api_id());
        weir.ends(0, call, Outcome::Failure);
        assert_eq!(weir.refusal(0, call), (Reason::BreakerOpen, Some(ms(60_000))));

        assert!(weir.set_gauge(at(0), "cpu", weir_rules::gauge_reading(0.9)));
        assert_eq!(weir.refusal(0, call.priority(Priority::Low)).0, Reason::Shed);
        weir.switch(at(0), Some(id), Switch::switch_off);
        assert_eq!(weir.refusal(0, call.priority(Priority::Low)), (Reason::SwitchedOff, None));
        assert_eq!(weir.refusal(0, call.key("batch")), (Reason::Denied, None));
    }

    fn a_refusal_spends_nothing_anywhere(start) {
        let mut weir = start(api(json!({
            "bulkhead": { "max_concurrent": 2 },
            "limits": [{ "rate": "3/min" }, { "rate": "1/s" }, { "algorithm": "sliding_log", "rate": "3/min" }],
        })));
        let call = weir.api();
        assert_eq!(weir.admitted(0, call, 50), 1);
        assert_eq!(weir.admit(at(0), &call).unwrap_err().policy(), 1);
        let left = [0, 1, 2].map(|limit| weir.usage(at(0), &call, limit).unwrap().remaining());
        assert_eq!(left, [2, 0, 2]);
        assert_eq!(weir.admitted(1_000, call, 50), 1);
        assert_eq!(weir.refusal(2_000, call), (Reason::BulkheadFull, None));
    }

    fn a_probe_is_not_spent_on_a_call_that_a_limit_refuses(start) {
        let mut weir = start(api(json!({
            "breaker": { "window_calls": 1, "open_for": "1s" },
            "limits": [{ "rate": "1/2s" }],
        })));
        let call = weir.api();
        weir.ends(0, call, Outcome::Failure);
        assert_eq!(weir.refusal(1_000, call).0, Reason::RateLimited);
        weir.ends(2_000, call, Outcome::Success);
        let states = [BreakerState::Open, BreakerState::HalfOpen, BreakerState::Closed];
        assert_eq!(weir.changes(), states.map(Change::Breaker));
    }

    fn a_named_limit_is_one_allowance_and_an_inline_one_is_not(start) {
        let section = json!({ "limits": ["shared", { "rate": "2/min" }] });
        let mut weir = start(json!({
            "limits": { "shared": { "rate": "3/min" } },
            "resources": { "a": section, "b": section },
        }));
        let (a, b) = (weir.to("a"), weir.to("b"));
        assert_eq!((weir.admitted(0, a, 9), weir.admitted(0, b, 9)), (2, 1));
    }

    fn each_limit_goes_by_its_own_key_and_overrides_have_their_own_rate(start) {
        let file = api(json!({ "limits": [
            { "rate": "2/min", "key": "header:x-api-key", "overrides": { "partner": { "rate": "9/min" } } },
            { "rate": "5/min", "key": "ip" },
        ] }));
        let sources: Vec<_> = rules(&file).key_names().collect();
        assert_eq!(sources, ["header:x-api-key", "ip"]);

        let mut weir = start(file);
        let mut admitted = |tenant: &str, address: &str| {
            let keys = [NamedKey::new("ip", address), NamedKey::new("header:x-api-key", tenant)];
            weir.admitted(0, weir.api().keys(&keys), 20)
        };
        assert_eq!([admitted("x", "192.0.2.1"), admitted("y", "192.0.2.1"), admitted("x", "192.0.2.2")], [2, 2, 0]);
        assert_eq!([admitted("partner", "192.0.2.3"), admitted("partner", "192.0.2.4")], [5, 4]);
    }

    fn a_lock_out_and_an_empty_start_are_remembered_from_a_refusal(start) {
        let mut weir = start(api(json!({ "limits": [{ "rate": "1/s", "block_for": "1min" }] })));
        assert_eq!(weir.admitted(0, weir.api(), 2), 1);
        assert_eq!(weir.refusal(5_000, weir.api()), (Reason::Blocked, Some(ms(55_000))));

        let mut weir = start(api(json!({ "limits": [{ "rate": "1/s", "start": "empty" }] })));
        assert_eq!([1, 1_001].map(|millis| weir.admitted(millis, weir.api(), 1)), [0, 1]);
    }

    fn a_dry_run_admits_all_and_counts_what_it_would_refuse(start) {
        let mut weir = start(json!({ "resources": {
            "api": { "mode": "dry_run", "limits": [{ "rate": "2/min" }], "access": { "deny": ["batch"] } },
            "mixed": { "limits": [{ "rate": "1/min", "mode": "dry_run" }, { "rate": "3/min" }] },
        } }));
        let call = weir.api();
        assert_eq!(weir.ticket(0, call.key("batch")).claim().would_refuse(), Some(Reason::Denied));
        assert_eq!(weir.admitted(0, call, 5), 5);
        let stats = weir.api_stats();
        assert_eq!((stats.would_refuse(Reason::RateLimited), stats.refused(Reason::RateLimited)), (3, 0));

        assert_eq!(weir.admitted(0, weir.to("mixed"), 5), 3);
        let stats = weir.stats(weir.resource("mixed").unwrap()).unwrap();
        assert_eq!((stats.would_refuse(Reason::RateLimited), stats.refused(Reason::RateLimited)), (2, 2));
    }

    fn a_resource_gives_its_priority_to_calls_that_have_none(start) {
        let mut weir = start(json!({ "resources": {
            "api": { "priority": "low" }, "pay": { "priority": "critical" }, "off": { "mode": "disabled" },
        } }));
        weir.switch(at(0), None, |switch| switch.switch_off_below(Priority::Critical));
        assert_eq!(weir.refusal(0, weir.api()).0, Reason::SwitchedOff);
        assert_eq!(weir.admitted(0, weir.api().priority(Priority::Critical), 1), 1);
        assert_eq!(weir.admitted(0, weir.to("pay"), 1), 1);
        assert_eq!(weir.refusal(0, weir.to("off").priority(Priority::Critical)).0, Reason::SwitchedOff);
        assert_eq!(weir.changes(), [Change::Switched]);
    }

    fn system_protection_counts_calls_to_all_resources_and_to_none(start) {
        let mut weir = start(json!({ "resources": { "api": {}, "b": {} }, "system": { "max_concurrent": 3 } }));
        let mut tickets = [weir.api(), weir.to("b"), Call::unmatched()].map(|call| weir.ticket(0, call));
        assert_eq!(weir.refusal(0, weir.api()).0, Reason::Shed);
        weir.ends(0, weir.api().priority(Priority::Critical), Outcome::Success);
        weir.finish(at(1), &mut tickets[2], Outcome::Success);
        assert_eq!(weir.admitted(1, weir.api(), 3), 1);
    }

    fn a_call_that_names_no_resource_is_never_left_unguarded(start) {
        let limited = json!({ "limits": [{ "rate": "1/min" }] });
        assert_eq!(start(api(limited.clone())).admitted(0, Call::new(), 5), 1);
        let mut several = start(json!({ "resources": { "a": limited, "b": {} } }));
        assert_eq!(several.refusal(0, Call::new()), (Reason::Denied, None));
    }

    fn a_missing_key_shares_skips_or_is_refused(start) {
        for (missing_key, admitted) in [("share", 1), ("skip", 5), ("refuse", 0)] {
            let mut running = start(api(json!({ "limits": [{ "rate": "1/min", "key": "key", "missing_key": missing_key }] })));
            assert_eq!(running.admitted(0, running.api(), 5), admitted, "{missing_key}");
            assert_eq!(running.admitted(0, running.api().key("a"), 5), 1);
        }
    }

    fn an_exempt_call_skips_the_limits_but_not_the_bulkhead(start) {
        let mut running = start(api(json!({ "limits": [{ "rate": "1/min" }], "bulkhead": { "max_concurrent": 4 } })));
        assert_eq!(running.admitted(0, running.api(), 5), 1);
        assert_eq!(running.admitted(0, running.api().exempt(true), 5), 3);
    }

    fn the_noted_quota_is_that_of_the_tightest_limit(start) {
        let mut running = start(api(json!({ "limits": [{ "rate": "2/min", "counts": "calls" }, { "rate": "9/min" }] })));
        let noted = [1, 9, 8].map(|cost| {
            let call = running.api().cost(cost).with_quota(true);
            running.decide(at(0), &call, &mut Claim::default()).quota.map(|quota| (quota.usage.limit(), quota.usage.remaining(), quota.has_refused))
        });
        assert_eq!(noted, [(2, 1, false), (9, 8, true), (9, 0, false)].map(Some));
    }

    fn a_delayed_call_holds_its_slot_and_faces_the_breaker_again(start) {
        let mut weir = start(api(json!({
            "breaker": { "window_calls": 1, "open_for": "1s" },
            "bulkhead": { "max_concurrent": 2 },
            "limits": [{ "algorithm": "leaky_bucket", "rate": "10/s", "queue": 5 }],
        })));
        let call = weir.api();
        let (mut first, mut second) = (weir.ticket(0, call), weir.ticket(0, call));
        assert_eq!((second.wait(), weir.refusal(0, call).0), (ms(100), Reason::BulkheadFull));
        weir.finish(at(50), &mut first, Outcome::Failure);
        assert_eq!(weir.wake(at(100), &call, &mut second).unwrap_err().reason(), Reason::BreakerOpen);
        assert_eq!(weir.api_stats().in_flight(), 0);
    }

    fn costs_can_be_settled_refunded_and_charged_afterwards(start) {
        let mut weir = start(api(json!({ "limits": [
            { "rate": "100/h", "key": "key" },
            { "algorithm": "fixed_window", "rate": "10/h", "counts": "calls" },
        ] })));
        let call = weir.api().key("a");
        let (mut settled, mut refunded) = (weir.ticket(0, call.cost(10)), weir.ticket(0, call.cost(20)));
        weir.settle(at(0), &mut settled, 35);
        weir.refund(at(0), &mut refunded);
        weir.charge(at(0), &call.cost(5));
        assert_eq!([0, 1].map(|limit| weir.usage(at(0), &call, limit).unwrap().remaining()), [60, 8]);
    }

    fn a_forced_breaker_holds_until_it_is_let_go(start) {
        let mut weir = start(json!({ "resources": { "api": { "breaker": {} }, "bare": {} } }));
        let (call, id, bare) = (weir.api(), weir.api_id(), weir.resource("bare").unwrap());
        assert!(weir.force_breaker(at(0), id, Force::Open) && !weir.force_breaker(at(0), bare, Force::Open));
        assert_eq!(weir.refusal(3_600_000, call), (Reason::BreakerOpen, None));
        weir.force_breaker(at(3_600_000), id, Force::Auto);
        assert_eq!(weir.breaker_state(at(3_600_000), id), Some(BreakerState::Closed));
    }

    fn a_run_follows_the_files_retry_and_timeout_and_is_counted(start) {
        let mut weir = start(api(json!({
            "timeout": "50ms",
            "retry": { "attempts": 2, "backoff": "10ms", "jitter": 0 },
            "breaker": { "slow_call": "20ms", "slow_rate": 1 },
        })));
        let (call, mut list) = (&weir.api(), Root::NEW);
        let engine = &mut Waiting::new(&mut weir.engine, &mut list, None);
        let mut run = Run::new(engine, at(0), call);
        assert_eq!(run.step(engine, at(0), call), Step::Call(at(50)));
        let mut still_running = run.time_out(engine, at(50), call, true).unwrap();
        assert_eq!(run.step(engine, at(50), call), Step::Wait(at(60)));
        assert_eq!(run.step(engine, at(60), call), Step::Recover);
        assert_eq!(run.step(engine, at(60), call), Step::Call(at(110)));
        run.report(engine, at(61), call, Outcome::Failure);
        assert_eq!(run.step(engine, at(61), call), Step::FallBack(Cause::Failed));
        run.fell_back(engine, at(61), call);

        let stats = weir.api_stats();
        assert_eq!([stats.admitted(), stats.failed(), stats.slow(), stats.in_flight()], [2, 2, 1, 1]);
        assert_eq!(stats.fallbacks().filter(|(_, count)| *count > 0).collect::<Vec<_>>(), [("failed", 1)]);
        assert_eq!(stats.latency_sum(), ms(51));
        weir.release(at(70), &mut still_running);
        assert_eq!(weir.api_stats().in_flight(), 0);
    }

    fn the_slot_of_a_holder_that_vanished_expires(start) {
        let mut weir = start(api(json!({ "bulkhead": { "max_concurrent": 2, "max_hold": "3s" } })));
        let call = weir.api();
        let (_vanished, mut alive) = (weir.ticket(0, call), weir.ticket(0, call));
        weir.renew(at(2_500), &mut alive);
        assert_eq!((weir.admitted(2_999, call, 2), weir.admitted(4_000, call, 2)), (0, 1));
    }
}
