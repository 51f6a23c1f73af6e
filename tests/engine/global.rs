//! `global`, and which limit a refusal names.

use super::*;

fn file(resources: Value) -> Value {
    json!({
        "limits": { "shared": { "rate": "100/h" } },
        "global": { "limits": [{ "rate": "5/h", "key": "ip" }, "shared"], "access": { "key": "ip", "deny": ["203.0.113.0/24"] } },
        "resources": resources,
    })
}

const CLIENT: &str = "192.0.2.1";
const BANNED: &str = "203.0.113.7";

impl<S: Store> Running<S> {
    /// What each of a resource's limits has refused, and would have.
    fn blame(&self, resource: ResourceId) -> Vec<(u64, u64)> {
        let all = (0..).map_while(|position| self.limit_stats(resource, position));
        all.map(|limit| (limit.refused(), limit.would_refuse())).collect()
    }
}

on_both_stores! {
    fn every_call_faces_it_unless_its_resource_opts_out(start) {
        let mut weir = start(file(json!({ "a": {}, "b": {}, "health": { "global": false } })));
        let calls = [weir.to("a"), Call::unmatched(), weir.to("b"), weir.to("health")];
        assert_eq!(calls.map(|call| weir.admitted(0, call.key(CLIENT), 2)), [2, 2, 1, 2]);
        assert_eq!(calls.map(|call| weir.admitted(0, call.key(BANNED), 1)), [0, 0, 0, 1]);
        assert_eq!(weir.refusal(0, Call::unmatched().key(CLIENT)).0, Reason::RateLimited);
        assert_eq!(weir.blame(ResourceId::UNMATCHED), [(1, 0), (0, 0)]);
    }

    fn it_is_charged_all_or_nothing_with_the_resources_own(start) {
        let mut weir = start(file(json!({ "a": { "limits": [{ "rate": "2/h" }] }, "b": { "limits": [{ "rate": "9/h" }] } })));
        let [a, b] = ["a", "b"].map(|name| weir.to(name).key(CLIENT));
        assert_eq!([a, b, b.key("192.0.2.2"), b.key("192.0.2.3")].map(|call| weir.admitted(0, call, 20)), [2, 3, 5, 1]);
        assert_eq!(weir.usage(at(0), &b, 2).unwrap().remaining(), 89);
    }

    fn a_named_limit_that_is_both_global_and_a_resources_own_is_charged_once(start) {
        let mut weir = start(file(json!({ "api": { "limits": ["shared"] } })));
        let call = weir.api().key(CLIENT);
        assert_eq!(weir.admitted(0, call, 3), 3);
        assert_eq!(weir.usage(at(0), &call, 0).unwrap().remaining(), 97);
    }

    fn a_resource_that_is_a_dry_run_is_still_held_to_it(start) {
        let mut weir = start(file(json!({ "api": { "mode": "dry_run", "limits": [{ "rate": "2/h" }] } })));
        let call = weir.api().key(CLIENT);
        let mut refunded = weir.ticket(0, call);
        weir.refund(at(0), &mut refunded);
        assert_eq!(weir.admitted(0, call, 9), 5);
        assert_eq!(weir.refusal(0, weir.api().key(BANNED)).0, Reason::Denied);
        assert_eq!(weir.blame(weir.api_id()), [(0, 3), (4, 0), (0, 0)]);
    }

    fn a_caller_who_is_kept_out_is_denied_whatever_is_switched_off(start) {
        let mut file = api(json!({ "priority": "low", "access": { "deny": ["a"] } }));
        file["system"] = json!({ "switch_off_below": "normal" });
        assert_eq!(start(file).refusal(0, Call::new().key("a")).0, Reason::Denied);
    }

    fn its_state_and_each_limits_counts_outlast_new_rules(start) {
        let dry = json!({ "rate": "1/h", "mode": "dry_run", "algorithm": "fixed_window" });
        let mut weir = start(file(json!({ "api": { "limits": [dry] } })));
        assert_eq!(weir.admitted(0, weir.api().key(CLIENT), 7), 5);
        weir.reload(1, file(json!({ "new": {}, "api": { "limits": [{ "rate": "9/h" }, dry] } })));
        assert_eq!(weir.admitted(1, weir.api().key(CLIENT), 1), 0);
        assert_eq!(weir.blame(weir.api_id()), [(0, 0), (0, 4), (3, 0), (0, 0)]);
    }
}

#[test]
fn a_refusal_leads_to_the_name_of_its_limit() {
    let rules = rules(&file(
        json!({ "api": { "limits": [{ "rate": "7/h" }], "bulkhead": { "max_concurrent": 1 } } }),
    ));
    let mut engine = rules.engine(HOST);
    let api = engine.resource("api").unwrap();
    let names = [0, 1, 2, 3].map(|position| rules.limit_name(&engine, api, position));
    assert_eq!(names, [Some("api[0]"), Some("global[0]"), Some("shared"), None]);
    let mut blamed =
        |cost| engine.admit(at(0), &Call::new().key(CLIENT).cost(cost)).err().map(|no| no.limit_position());
    assert_eq!([6, 1, 1].map(&mut blamed), [Some(Some(1)), None, Some(None)]);
}
