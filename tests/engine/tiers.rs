//! Tiers, networks, and rates of zero.

use super::saved::saved;
use super::*;

fn plans(algorithm: &str, free: u32, pro: u32) -> Value {
    api(json!({ "limits": [{
        "algorithm": algorithm,
        "rate": format!("{free}/h"),
        "key": "key",
        "tier": "header:x-plan",
        "tiers": { "pro": { "rate": format!("{pro}/h") }, "internal": "unlimited", "suspended": { "rate": "0/s" } },
    }] }))
}

const ALLOWANCES: [&str; 4] = ["token_bucket", "fixed_window", "sliding_window", "sliding_log"];

fn by(key: &str) -> Call<'_> {
    Call::new().key(key)
}

on_both_stores! {
    fn a_suspension_that_is_lifted_gives_nothing_back(start) {
        for algorithm in ALLOWANCES {
            let rules = |rate: &str, overrides: Value| {
                api(json!({ "limits": [{ "algorithm": algorithm, "rate": rate, "key": "key", "overrides": overrides }] }))
            };
            let by_override = |own: Value| rules("10/d", json!({ "a": own }));
            for meanwhile in [by_override(json!({ "rate": "0/s" })), by_override(json!("unlimited")), rules("0/d", json!({}))] {
                let mut weir = start(rules("10/d", json!({})));
                assert_eq!(weir.admitted(1, by("a"), 8), 8);
                weir.reload(2, meanwhile.clone());
                weir.admitted(3, by("a"), 1);
                weir.reload(9_000, rules("10/d", json!({})));
                assert_eq!(weir.admitted(9_000, by("a"), 10), 2, "{meanwhile}");
            }
        }
    }

    fn each_key_of_a_tier_has_its_own_allowance(start) {
        for algorithm in ALLOWANCES {
            let mut weir = start(plans(algorithm, 3, 10));
            let calls = [by("a").tier("pro"), by("b").tier("pro"), by("c"), by("d").tier("gold"), by("e").tier("internal")];
            assert_eq!(calls.map(|call| weir.admitted(0, call, 50)), [10, 10, 3, 3, 50], "{algorithm}");
            assert_eq!(weir.refusal(0, by("f").tier("suspended").cost(0)), (Reason::TooCostly, None));
        }
    }

    fn a_request_names_its_tier_by_a_key_and_the_callers_own_wins(start) {
        let mut weir = start(plans("token_bucket", 3, 10));
        let pro = &[NamedKey::new("header:X-Plan", "pro")];
        assert_eq!(weir.admitted(0, by("a").keys(pro), 50), 10);
        assert_eq!(weir.admitted(0, by("b").keys(pro).tier("free"), 50), 3);
        // A call's one key stands for every other, but is no tier.
        assert_eq!(weir.admitted(0, by("pro"), 50), 3);
    }

    fn a_key_that_changes_tier_keeps_what_it_has_spent(start) {
        for algorithm in ALLOWANCES {
            let mut weir = start(plans(algorithm, 3, 10));
            let tiers = ["", "pro", "", "pro", "suspended", "internal", "pro"];
            assert_eq!(tiers.map(|tier| weir.admitted(1, by("a").tier(tier), 20)), [3, 7, 0, 0, 0, 20, 0], "{algorithm}");
        }
    }

    fn a_bucket_refills_at_the_rate_of_the_tier_that_it_last_had(start) {
        let mut weir = start(plans("token_bucket", 1, 3600));
        assert_eq!(weir.admitted(0, by("pro").tier("pro").cost(3600), 1), 1);
        assert_eq!(weir.admitted(0, by("free"), 5), 1);
        // Looking for idle slots brings every key up to date, whatever the tier of the call that looks.
        for other in 0..500 {
            weir.admitted(5_000, by(&format!("k{other}")).tier(["", "pro"][other % 2]), 1);
        }
        assert_eq!([by("pro").tier("pro"), by("free")].map(|call| weir.admitted(10_000, call, 50)), [10, 0]);
    }

    fn a_full_table_gives_no_key_more_than_its_tier_allows(start) {
        let limit = json!({ "rate": "10/s", "key": "key", "max_keys": 1, "tiers": { "trial": { "rate": "2/h" }, "pro": { "rate": "99/s" } } });
        let mut weir = start(api(json!({ "limits": [limit] })));
        assert_eq!(weir.admitted(0, by("holder").tier("trial"), 9), 2);
        let mut admitted = 0;
        for second in 0..60 {
            admitted += weir.admitted(second * 1_000, by("late").tier("trial"), 9);
            weir.admitted(second * 1_000, by("other").tier("pro").cost(0), 1);
        }
        assert_eq!(admitted, 2);
    }

    fn tiers_can_come_change_and_go_under_new_rules(start) {
        for algorithm in ["fixed_window", "sliding_window", "sliding_log"] {
            let plain = api(json!({ "limits": [{ "algorithm": algorithm, "rate": "20/h", "key": "key" }] }));
            let mut weir = start(plain.clone());
            assert_eq!(weir.admitted(1, by("a"), 4), 4);
            weir.reload(2, plans(algorithm, 3, 10));
            assert_eq!(weir.admitted(2, by("a").tier("pro"), 50), 6, "{algorithm}");
            weir.reload(3, plans(algorithm, 3, 15));
            assert_eq!(weir.usage(at(3), &by("a"), 0).map(|usage| (usage.limit(), usage.remaining())), Some((15, 5)));
            assert_eq!(weir.admitted(3, by("a").tier("pro"), 50), 5, "{algorithm}");
            weir.reload(4, plain);
            assert_eq!(weir.admitted(4, by("a"), 50), 5, "{algorithm}");
        }
    }

    fn an_override_beats_a_tier_and_hands_on_what_was_spent(start) {
        let with = |overrides: Value| {
            let mut file = plans("token_bucket", 3, 100);
            file["resources"]["api"]["limits"][0]["overrides"] = overrides;
            file
        };
        let (mut weir, call) = (start(with(json!({}))), by("a").tier("pro"));
        assert_eq!(weir.admitted(1, call, 40), 40);
        weir.reload(1, with(json!({ "a": { "rate": "50/h" }, "b": "unlimited" })));
        assert_eq!([call, by("b")].map(|call| weir.admitted(1, call, 200)), [10, 200]);
        weir.reload(1, with(json!({})));
        assert_eq!(weir.admitted(1, call, 200), 50);
    }

    fn reading_resetting_and_blocking_need_no_tier(start) {
        let mut weir = start(plans("token_bucket", 3, 10));
        assert_eq!(weir.admitted(0, by("a").tier("pro"), 4), 4);
        assert_eq!(weir.usage(at(0), &by("a"), 0).map(|usage| (usage.limit(), usage.remaining())), Some((10, 6)));
        assert!(weir.reset(at(0), &by("a")));
        assert_eq!(weir.admitted(0, by("a").tier("pro"), 50), 10);
        assert!(weir.block(at(0), &by("b"), ms(5)));
        assert_eq!(weir.refusal(0, by("b").tier("internal")), (Reason::Blocked, Some(ms(5))));
    }

    fn a_rate_of_zero_refuses_all_and_forgets_nothing(start) {
        let at_rate = |rate| api(json!({ "limits": [{ "algorithm": "fixed_window", "rate": rate, "reserve": 2 }] }));
        let (mut weir, call) = (start(at_rate("10/h")), Call::new().priority(Priority::Critical));
        assert_eq!(weir.admitted(1, call, 4), 4);
        weir.reload(2, at_rate("0/h"));
        assert_eq!(weir.refusal(2, call), (Reason::TooCostly, None));
        weir.reload(3, at_rate("10/h"));
        assert_eq!(weir.admitted(3, call, 50), 6);
    }

    fn each_address_has_the_rate_of_its_narrowest_network(start) {
        let overrides = json!({
            "10.0.0.0/8": { "rate": "5/h" },
            "10.1.0.0/16": { "rate": "7/h" },
            "10.1.0.9": { "rate": "9/h" },
            "10.3.0.0/16": "unlimited",
            "2001:db8::/32": { "rate": "0/h" },
        });
        let limit = |overrides| api(json!({ "limits": [{ "rate": "2/h", "key": "ip", "overrides": overrides }] }));
        let mut weir = start(limit(overrides));
        let clients = ["10.0.0.1", "10.2.0.1", "10.1.0.1", "10.1.255.255", "10.1.0.9", "10.3.0.0", "11.0.0.0", "2001:db8::5"];
        assert_eq!(clients.map(|client| weir.admitted(0, by(client), 20)), [5, 5, 7, 7, 9, 20, 2, 0]);
        weir.reload(0, limit(json!({ "11.0.0.0/8": { "rate": "6/h" }, "10.0.0.0/8": { "rate": "6/h" } })));
        assert_eq!(["11.0.0.0", "10.0.0.1", "10.1.0.1"].map(|client| weir.admitted(0, by(client), 20)), [4, 1, 0]);
    }
}

#[test]
fn an_access_list_finds_what_a_search_of_every_network_does() {
    let mut random = fastrand::Rng::with_seed(5);
    for _ in 0..200 {
        let network = |_| (random.u32(..256), random.u32(..9));
        let networks: Vec<_> =
            (0..6).map(network).map(|(address, bits)| (address >> bits << bits, bits)).collect();
        let deny: Vec<_> =
            networks.iter().map(|(first, bits)| format!("192.0.2.{first}/{}", 32 - bits)).collect();
        let mut weir = Running::in_memory(api(json!({ "access": { "key": "ip", "deny": deny } })));
        for last in 0..256 {
            let is_listed = networks.iter().any(|(first, bits)| last >> bits << bits == *first);
            assert_eq!(
                weir.admitted(0, by(&format!("192.0.2.{last}")), 1) == 0,
                is_listed,
                "{last} in {deny:?}"
            );
        }
    }
}

/// `formats/tiers-1.bin` was saved under these rules, at 1,000, after these calls.
fn used() -> (Value, Running<Memory<Heap>>) {
    let mut file = plans("token_bucket", 3, 10);
    let api = &mut file["resources"]["api"];
    api["limits"][0]["max_keys"] = json!(2);
    api["limits"].as_array_mut().unwrap().push(json!({ "algorithm": "fixed_window", "rate": "20/month" }));
    api["breaker"] = json!({ "key": "key", "max_keys": 2, "consecutive_failures": 1, "open_for": "1min" });
    let mut weir = Running::in_memory(file.clone());
    assert_eq!(weir.admitted(1_000, by("a").tier("pro"), 6), 6);
    weir.ends(1_000, by("b"), Outcome::Failure);
    (file, weir)
}

#[test]
fn saved_tiers_months_and_keyed_breakers_open() {
    let (file, weir) = used();
    for bytes in [&saved(&weir.engine, 1_000)[..], include_bytes!("../formats/tiers-1.bin")] {
        let mut restored = Running::in_memory(file.clone());
        assert_eq!(restored.restore(at(11_000), ms(10_000), bytes).unwrap().dropped(), 0);
        assert_eq!(restored.refusal(11_000, by("b")), (Reason::BreakerOpen, Some(ms(50_000))));
        assert_eq!(restored.usage(at(11_000), &by("a"), 1).unwrap().remaining(), 13);
        assert_eq!(restored.admitted(11_000, by("a").tier("pro"), 50), 4);
    }
}
