//! Cluster limits, with nodes that lease from a ledger that answers at once.

use weir_core::internal::Ledger;

use super::*;

#[derive(Default)]
struct Central {
    ledgers: std::collections::HashMap<String, Ledger>,
    trips: u32,
    is_down: bool,
}

impl Central {
    /// Makes a call, fetching whatever leases it wants.
    fn call<S: Store>(&mut self, node: &mut Running<S>, now: Instant, call: Call) -> Result<Claim, Refusal> {
        loop {
            let mut claim = Claim::default();
            let decision = node.decide(now, &call, &mut claim);
            let verdict = decision.answer.verdict().map(|_| claim);
            let Some(request) = decision.lease else { return verdict };
            let key = node.store_key(&call, &request).unwrap().to_string();
            let (ask, ticket) = node.ask_for_lease(now, &request).unwrap();
            let ledger = self.ledgers.entry(key).or_insert(Ledger::new(&ask).unwrap());
            node.receive_lease(now, ticket, (!self.is_down).then(|| ledger.take(now, &ask).unwrap()));
            self.trips += 1;
            if verdict.is_ok() {
                return verdict;
            }
        }
    }

    fn admitted<S: Store>(&mut self, node: &mut Running<S>, millis: u64, calls: usize) -> usize {
        (0..calls).filter(|_| self.call(node, at(millis), Call::new()).is_ok()).count()
    }
}

fn joined<S: Store>(start: impl Fn(Value) -> Running<S>, mut limit: Value) -> [Running<S>; 3] {
    limit["cluster"] = json!(true);
    [(); 3].map(|()| {
        let mut node = start(api(json!({ "limits": [limit] })));
        node.join(3);
        node
    })
}

on_both_stores! {
    fn a_busy_limit_is_used_in_full_and_never_exceeded_with_few_trips(start) {
        for (algorithm, allowed) in [("token_bucket", 11_000), ("fixed_window", 10_000)] {
            let (mut store, mut nodes) = (Central::default(), joined(start, json!({ "algorithm": algorithm, "rate": "1000/s" })));
            let admitted: usize = (0..10_000).map(|millis| {
                nodes.iter_mut().zip([3, 1, 1]).map(|(node, calls)| store.admitted(node, millis, calls)).sum::<usize>()
            }).sum();
            assert!((allowed * 98 / 100..=allowed).contains(&admitted) && store.trips < 1_000, "{admitted}, {}", store.trips);
        }
    }

    fn nodes_with_equal_demand_get_like_shares_even_in_step(start) {
        for (calls, every) in [(2, 1), (5, 3), (10, 5), (30, 10)] {
            let (mut store, mut nodes) = (Central::default(), joined(start, json!({ "rate": "1000/s" })));
            let mut shares = [0; 3];
            for millis in (0..10_000).step_by(every) {
                for (node, share) in nodes.iter_mut().zip(&mut shares) {
                    *share += store.admitted(node, millis, calls);
                }
            }
            assert!(shares.iter().all(|share| *share > 11_000 / 4), "{calls} every {every} ms: {shares:?}");
        }
    }

    fn a_small_quota_is_exact_and_its_retry_time_is_right(start) {
        let (mut store, mut nodes) = (Central::default(), joined(start, json!({ "rate": "5/min" })));
        assert_eq!(nodes.each_mut().map(|node| store.admitted(node, 0, 2)), [2, 2, 1]);
        let refusal = store.call(&mut nodes[0], at(2_000), Call::new().cost(2)).map(drop).unwrap_err();
        assert_eq!((refusal.retry_after(), store.admitted(&mut nodes[0], 11_999, 1)), (Some(ms(22_000)), 0));
        assert_eq!(store.admitted(&mut nodes[0], 12_000, 2), 1);
    }

    fn tokens_that_are_not_spent_expire(start) {
        let (mut store, [mut first, mut second, _]) = (Central::default(), joined(start, json!({ "rate": "100/s" })));
        assert_eq!(store.admitted(&mut first, 0, 20), 20);
        assert_eq!(store.admitted(&mut second, 5_000, 200), 100);
        assert_eq!(store.admitted(&mut first, 5_000, 20), 0);
    }

    fn a_settled_cost_is_paid_with_the_next_lease(start) {
        let (mut store, [mut first, mut second, _]) = (Central::default(), joined(start, json!({ "rate": "10/h" })));
        let mut claim = store.call(&mut first, at(0), Call::new()).unwrap();
        first.update(at(0), &mut claim, Update::Settled(7));
        assert_eq!((store.admitted(&mut first, 0, 1), store.admitted(&mut second, 0, 9)), (1, 2));
    }

    fn without_the_store_a_node_allows_its_share_and_tries_again_a_second_later(start) {
        let (mut store, [mut node, ..]) = (Central::default(), joined(start, json!({ "rate": "30/h", "counts": "calls" })));
        store.is_down = true;
        assert_eq!((store.admitted(&mut node, 0, 50), store.trips, node.api_stats().degraded()), (10, 1, 50));
        store.is_down = false;
        assert_eq!((store.admitted(&mut node, 999, 1), store.admitted(&mut node, 1_000, 50)), (0, 30));
    }

    fn a_dry_run_never_waits_for_the_store(start) {
        let (mut store, [mut node, ..]) = (Central::default(), joined(start, json!({ "rate": "5/h", "mode": "dry_run" })));
        let admitted: usize = (0..20).map(|step| store.admitted(&mut node, step * 2_000, 1)).sum();
        assert_eq!((admitted, node.api_stats().would_refuse(Reason::RateLimited)), (20, 15));
    }

    fn a_call_that_something_else_refuses_takes_no_lease(start) {
        let mut node = start(api(json!({ "limits": [{ "rate": "9/h", "cluster": true }], "bulkhead": { "max_concurrent": 1 } })));
        node.join(1);
        let mut store = Central::default();
        assert_eq!((store.admitted(&mut node, 0, 5), store.trips), (1, 1));
    }
}
