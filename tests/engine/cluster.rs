//! Cluster limits, with nodes whose trips the store answers at once. `tests/simulation` adds the network.

use weir_core::internal::{
    Admission, Ask, CallState, Grant, HeapWaitList, MemoryStore, Progress, Trips, WaitList,
};

use super::*;

struct Node<S> {
    running: Running<S>,
    trips: Trips,
    waiters: HeapWaitList,
    name: String,
}

struct Fleet<S> {
    nodes: [Node<S>; 3],
    store: MemoryStore,
    trips: u32,
    is_down: bool,
}

/// A call that has yet to be decided, or else what it holds.
struct Caller {
    call: Call<'static>,
    state: CallState,
    admission: Admission<()>,
    progress: Progress<()>,
}

impl Caller {
    fn new(millis: u64, call: Call<'static>) -> Self {
        let admission = Admission::new(at(millis), &call);
        Self { call, state: CallState::default(), admission, progress: Progress::Wait(Instant::MAX) }
    }

    fn verdict(&self) -> Option<Result<(), Reason>> {
        let Progress::Ready(decision) = self.progress else { return None };
        Some(decision.map(drop).map_err(|refusal| refusal.reason()))
    }

    fn is_admitted(&self) -> bool {
        self.verdict() == Some(Ok(()))
    }
}

impl<S: Store> Fleet<S> {
    /// Three nodes, whose first limit is the cluster's.
    fn new(start: impl Fn(Value) -> Running<S>, mut section: Value) -> Self {
        section["limits"][0]["cluster"] = json!(true);
        let nodes = [0, 1, 2].map(|number| {
            let mut running = start(api(section.clone()));
            running.join(3);
            Node {
                running,
                trips: Trips::new(ms(250)),
                waiters: HeapWaitList::new(Root::NEW),
                name: number.to_string(),
            }
        });
        Self { nodes, store: MemoryStore::new(100_000), trips: 0, is_down: false }
    }

    fn of(start: impl Fn(Value) -> Running<S>, limit: Value) -> Self {
        Self::new(start, json!({ "limits": [limit] }))
    }

    /// Makes all the trips that a node wants to.
    fn exchange(&mut self, node: usize, millis: u64) {
        let (Node { running, trips, waiters, name }, now) = (&mut self.nodes[node], at(millis));
        running.advance(now);
        assert!(running.take_resolved(waiters).is_none());
        while let Some((attempt, trip)) = trips.poll(now, running) {
            self.trips += 1;
            if self.is_down {
                trips.fail(now, running, attempt);
                continue;
            }
            let mut trip = trip.clone();
            trip.asks.iter_mut().for_each(|(_, ask)| *ask = Ask::from_numbers(ask.numbers()).unwrap());
            let numbers: Vec<_> =
                self.store.carry_out(now, name, &trip).iter().flat_map(Grant::numbers).collect();
            assert!(trips.receive(now, running, attempt, &numbers));
        }
        assert!(running.take_resolved(waiters).is_none());
    }

    fn poll(&mut self, node: usize, millis: u64, (number, caller): (usize, &mut Caller)) {
        let Node { running, waiters, .. } = &mut self.nodes[node];
        if caller.verdict().is_none() {
            let mut engine = running.for_call(&mut caller.state);
            let mut guard = Waiting::new(&mut engine, waiters, Some(number as u64));
            caller.progress = caller.admission.poll(&mut guard, at(millis), &caller.call);
            engine.follow_up(at(millis), &caller.call, number as u64);
        }
    }

    fn resume(&mut self, node: usize, millis: u64, callers: &mut [Caller]) {
        callers.iter_mut().enumerate().for_each(|caller| self.poll(node, millis, caller));
        self.wake(node, millis, callers);
    }

    /// Moves the callers on for as long as the store, or one another, wakes them.
    fn wake(&mut self, node: usize, millis: u64, callers: &mut [Caller]) {
        loop {
            while let Some(number) = self.nodes[node].waiters.poll_woken() {
                self.poll(node, millis, (number as usize, &mut callers[number as usize]));
            }
            self.exchange(node, millis);
            let Some(number) = self.nodes[node].waiters.poll_woken() else { return };
            self.poll(node, millis, (number as usize, &mut callers[number as usize]));
        }
    }

    fn at_once(&mut self, node: usize, millis: u64, calls: &[Call<'static>]) -> Vec<Caller> {
        let mut callers: Vec<_> = calls.iter().map(|call| Caller::new(millis, *call)).collect();
        self.resume(node, millis, &mut callers);
        callers
    }

    fn call(&mut self, node: usize, millis: u64, call: Call<'static>) -> Caller {
        self.at_once(node, millis, &[call]).remove(0)
    }

    /// Ends a call at this cost.
    fn settle(&mut self, node: usize, millis: u64, mut caller: Caller, cost: u32) {
        assert!(caller.is_admitted());
        for update in [Update::Settled(cost), Update::Released] {
            self.nodes[node].running.update(at(millis), &mut caller.state.claim, update);
        }
        self.exchange(node, millis);
    }

    /// How many of these calls are admitted, one after another.
    fn admitted(&mut self, node: usize, millis: u64, calls: usize) -> usize {
        let mut call = || {
            Some(self.call(node, millis, Call::new()))
                .filter(Caller::is_admitted)
                .map(|it| self.settle(node, millis, it, 1))
        };
        (0..calls).filter_map(|_| call()).count()
    }

    /// What the store has spent of the first limit.
    fn spent(&mut self, millis: u64) -> u32 {
        let running = &self.nodes[0].running;
        let limit = running.plan().limits_of(running.resource("api").unwrap()).next().unwrap();
        let ask = Ask::from_numbers(limit.ask().numbers()).unwrap();
        let usage = self.store.take(at(millis), &limit.store_key(Key::text("")), &ask).usage(&ask);
        usage.limit() - usage.remaining()
    }
}

fn count_admitted(callers: &[Caller]) -> usize {
    callers.iter().filter(|caller| caller.is_admitted()).count()
}

#[test]
fn a_store_that_is_full_of_one_limit_has_room_for_another() {
    let ask = Ask::from_numbers([1, 5, 60_000_000, 5, 1, 0, 0, 0, 0, 0, 0, 0, 0, 1, 1]).unwrap();
    let mut store = MemoryStore::new(1_000);
    let mut granted = |limit: u8| {
        (0..1_200).map(|key| store.take(at(0), &format!("1:{limit:016x}:{key}"), &ask).tokens).sum::<u32>()
    };
    assert_eq!([1, 2, 3, 4, 5, 6].map(&mut granted), [1_000, 1_000, 1_000, 1_000, 10, 10]);
    assert_eq!([store.sweep(at(1_000)), store.sweep(at(60_000))], [true, false]);
    assert_eq!(store.take(at(60_000), &format!("1:{:016x}:1199", 1), &ask).tokens, 1);
}

on_both_stores! {
    fn a_busy_limit_is_used_in_full_and_never_exceeded_with_few_trips(start) {
        for (algorithm, allowed) in [("token_bucket", 11_000), ("fixed_window", 10_000), ("sliding_window", 10_000)] {
            let mut fleet = Fleet::of(start, json!({ "algorithm": algorithm, "rate": "1000/s" }));
            let admitted: usize = (0..10_000).map(|millis| {
                [3, 1, 1].into_iter().enumerate().map(|(node, calls)| fleet.admitted(node, millis, calls)).sum::<usize>()
            }).sum();
            assert!((allowed * 98 / 100..=allowed).contains(&admitted) && fleet.trips < 1_500, "{algorithm}: {admitted}, {}", fleet.trips);
        }
    }

    fn nodes_with_equal_demand_get_like_shares_even_in_step(start) {
        for (calls, every) in [(2, 1), (5, 3), (10, 5), (30, 10)] {
            let (mut fleet, mut shares) = (Fleet::of(start, json!({ "rate": "1000/s" })), [0; 3]);
            for millis in (0..10_000).step_by(every) {
                (0..3).for_each(|node| shares[node] += fleet.admitted(node, millis, calls));
            }
            assert!(shares.iter().all(|share| *share > 11_000 / 4), "{calls} every {every} ms: {shares:?}");
        }
    }

    fn at_nine_tenths_of_the_limit_it_refuses_about_as_few_as_a_local_one(start) {
        for limit in [json!({ "rate": "100/s" }), json!({ "rate": "1000/s", "burst": 50 }), json!({ "algorithm": "fixed_window", "rate": "100/s" })] {
            let (mut fleet, mut local) = (Fleet::of(start, limit.clone()), start(api(json!({ "limits": [limit] }))));
            let (mut random, chance) = (fastrand::Rng::with_seed(5), if limit["rate"] == "100/s" { 30 } else { 300 });
            let [mut calls, mut in_fleet, mut alone] = [0; 3];
            for (millis, node) in (0..30_000).flat_map(|millis| (0..3).map(move |node| (millis, node))) {
                fleet.exchange(node, millis);
                if random.u32(..1_000) < chance {
                    calls += 1;
                    in_fleet += fleet.admitted(node, millis, 1);
                    alone += usize::from(local.admit(at(millis), &Call::new()).is_ok());
                }
            }
            assert!(alone.abs_diff(in_fleet) <= calls / 100, "{limit}: {in_fleet} and {alone} of {calls}");
        }
    }

    fn a_small_quota_is_exact_and_its_retry_time_is_right(start) {
        for (algorithm, wait) in [("token_bucket", 22_000), ("fixed_window", 58_000), ("sliding_window", 58_000)] {
            let mut fleet = Fleet::of(start, json!({ "algorithm": algorithm, "rate": "5/min" }));
            assert_eq!([0, 1, 2].map(|node| fleet.admitted(node, 0, 2)), [2, 2, 1]);
            let Progress::Ready(Err(refusal)) = fleet.call(0, 2_000, Call::new().cost(2)).progress else { panic!() };
            assert_eq!(refusal.retry_after(), Some(ms(wait)));
            assert_eq!([1_999, 2_000].map(|millis| fleet.call(0, millis + wait, Call::new().cost(2)).is_admitted()), [false, true]);
        }
    }

    fn calls_that_come_together_take_what_they_need_in_one_trip(start) {
        let mut fleet = Fleet::of(start, json!({ "algorithm": "fixed_window", "rate": "1000/s" }));
        assert_eq!(count_admitted(&fleet.at_once(0, 0, &[Call::new(); 16])), 16);
        assert_eq!((fleet.trips, fleet.spent(0)), (1, 16));
        assert_eq!(count_admitted(&fleet.at_once(1, 0, &[Call::new(); 10_000])), 984);
        assert_eq!((fleet.trips, fleet.spent(0)), (2, 1_000));
    }

    fn a_small_call_takes_what_a_large_one_cannot_use(start) {
        let mut fleet = Fleet::of(start, json!({ "rate": "10/d" }));
        let callers = fleet.at_once(0, 0, &[6, 6, 11, 3, 2].map(|cost| Call::new().cost(cost)));
        let verdicts: Vec<_> = callers.iter().map(|caller| caller.verdict().unwrap().err()).collect();
        assert_eq!(verdicts, [None, Some(Reason::RateLimited), Some(Reason::TooCostly), None, Some(Reason::RateLimited)]);
        assert_eq!(fleet.spent(0), 9);
    }

    fn tokens_that_are_not_spent_go_back_with_no_more_calls(start) {
        let mut fleet = Fleet::of(start, json!({ "algorithm": "fixed_window", "rate": "100000/min" }));
        assert_eq!(fleet.admitted(0, 0, 20), 20);
        assert!(fleet.spent(0) > 20);
        while fleet.nodes[0].running.has_open_accounts() {
            let due = fleet.nodes[0].running.next_sweep().as_micros() / 1_000;
            assert!(due <= 1_000);
            fleet.exchange(0, due);
        }
        assert_eq!(fleet.spent(1_000), 20);
    }

    fn tokens_go_back_when_another_policy_refuses_after_all(start) {
        let shared = json!({ "rate": "100/d", "block_for": "1h" });
        for section in [
            json!({ "limits": [shared, { "rate": "5/s" }] }),
            json!({ "limits": [shared, { "rate": "5/d", "cluster": true }] }),
            json!({ "limits": [shared], "bulkhead": { "max_concurrent": 5 } }),
        ] {
            let mut fleet = Fleet::new(start, section);
            assert_eq!((count_admitted(&fleet.at_once(0, 0, &[Call::new(); 1_000])), fleet.spent(0)), (5, 5));
            let trips = fleet.trips;
            assert_eq!((fleet.admitted(0, 0, 9), fleet.trips), (0, trips));
        }
    }

    fn a_debt_and_a_refund_reach_the_store_at_once(start) {
        let mut fleet = Fleet::of(start, json!({ "rate": "10000/d" }));
        for (real, spent) in [(100, 100), (5_000, 5_100), (0, 5_100)] {
            let caller = fleet.call(0, 0, Call::new().cost(4_000));
            fleet.settle(0, 0, caller, real);
            assert_eq!(fleet.spent(0), spent);
        }
    }

    fn a_demand_does_not_overtake_a_debt_unless_its_answer_is_slow(start) {
        let mut fleet = Fleet::of(start, json!({ "rate": "100/d" }));
        let mut caller = fleet.call(0, 0, Call::new());
        let Node { running, trips, .. } = &mut fleet.nodes[0];
        running.update(at(0), &mut caller.state.claim, Update::Settled(100));
        assert_eq!(trips.poll(at(0), running).unwrap().1.asks[0].1.debt, 99);

        let mut next = [fleet.call(0, 0, Call::new())];
        assert_eq!((next[0].verdict(), fleet.trips), (None, 1));
        assert!(fleet.nodes[0].trips.due() < at(32));
        fleet.resume(0, 32, &mut next);
        assert!(next[0].is_admitted());
    }

    fn a_refund_does_not_reach_into_a_later_window(start) {
        for algorithm in ["fixed_window", "sliding_window"] {
            let mut fleet = Fleet::of(start, json!({ "algorithm": algorithm, "rate": "5/min" }));
            let caller = fleet.call(0, 0, Call::new().cost(5));
            assert_eq!(fleet.admitted(0, 60_000, 3), 3);
            fleet.settle(0, 60_001, caller, 0);
            assert_eq!(fleet.spent(60_001), 3);
        }
    }

    fn a_call_that_costs_nothing_at_first_is_refused_once_there_is_debt(start) {
        let mut fleet = Fleet::of(start, json!({ "rate": "100/d" }));
        for real in [100, 1] {
            let caller = fleet.call(0, 0, Call::new().cost(0));
            fleet.settle(0, 0, caller, real);
        }
        assert_eq!(fleet.call(1, 0, Call::new().cost(0)).verdict(), Some(Err(Reason::RateLimited)));
    }

    fn a_refusal_on_one_node_locks_the_key_out_on_all(start) {
        let mut fleet = Fleet::of(start, json!({ "rate": "2/s", "block_for": "1min" }));
        assert_eq!(fleet.admitted(0, 0, 3), 2);
        let Progress::Ready(Err(refusal)) = fleet.call(1, 20_000, Call::new()).progress else { panic!() };
        assert_eq!((refusal.reason(), refusal.retry_after()), (Reason::Blocked, Some(ms(40_000))));
        fleet.is_down = true;
        assert_eq!((fleet.admitted(1, 59_999, 1), fleet.admitted(1, 60_000, 1)), (0, 1));
    }

    fn a_node_believes_that_a_quota_is_spent_for_a_second(start) {
        let mut fleet = Fleet::of(start, json!({ "rate": "2/d" }));
        assert_eq!((fleet.admitted(0, 0, 50), fleet.trips), (2, 3));
        fleet.store = MemoryStore::new(10);
        assert_eq!((fleet.admitted(0, 999, 1), fleet.admitted(0, 1_000, 9)), (0, 2));
    }

    fn waiters_start_in_order_and_go_on_waiting_when_another_node_takes_a_token(start) {
        let mut fleet = Fleet::of(start, json!({ "rate": "1/s", "max_wait": "3500ms" }));
        let (mut callers, mut starts) = (fleet.at_once(0, 0, &[Call::new(); 6]), Vec::new());
        assert_eq!(callers.iter().map(|caller| caller.verdict().is_some()).collect::<Vec<_>>(), [true, false, false, false, true, true]);
        for millis in (0..5_000).step_by(500) {
            if millis == 2_000 {
                assert_eq!(fleet.admitted(1, millis, 1), 1);
            }
            fleet.resume(0, millis, &mut callers);
            starts.resize(count_admitted(&callers), millis);
        }
        assert_eq!((starts, callers[2].is_admitted()), (vec![0, 1_000, 3_000], true));
        assert_eq!(callers[3].verdict(), Some(Err(Reason::RateLimited)));
    }

    fn a_waiter_gets_what_another_node_gives_back(start) {
        let mut fleet = Fleet::of(start, json!({ "rate": "1/h", "max_wait": "2h" }));
        let (holder, mut waiter) = (fleet.call(0, 0, Call::new()), [fleet.call(1, 0, Call::new())]);
        fleet.settle(0, 10, holder, 0);
        let woken_at = (0..2_000).step_by(250).find(|millis| {
            fleet.exchange(1, *millis);
            fleet.nodes[1].waiters.poll_woken().is_some()
        });
        assert_eq!(woken_at, Some(1_000));
        fleet.resume(1, 1_000, &mut waiter);
        assert!(waiter[0].is_admitted());
    }

    fn a_queue_fills_all_its_free_slots_in_one_trip_and_in_order(start) {
        let bulkhead = json!({ "max_concurrent": 20, "queue": 100, "max_wait": "1min" });
        let mut fleet = Fleet::new(start, json!({ "limits": [{ "rate": "1000/d" }], "bulkhead": bulkhead }));
        let mut callers = fleet.at_once(0, 0, &[Call::new(); 100]);
        for ended in [20, 40, 60] {
            let (Node { running, waiters, .. }, trips) = (&mut fleet.nodes[0], fleet.trips);
            for caller in &mut callers[ended - 20..ended] {
                running.update(at(0), &mut caller.state.claim, Update::Released);
            }
            waiters.wake_firsts();
            fleet.wake(0, 0, &mut callers);
            assert_eq!((count_admitted(&callers[..ended + 20]), count_admitted(&callers)), (ended + 20, ended + 20));
            assert_eq!((fleet.trips - trips, fleet.spent(0)), (1, ended as u32 + 20));
        }
    }

    fn calls_for_different_keys_keep_their_order_through_the_store(start) {
        let bulkhead = json!({ "max_concurrent": 2, "queue": 30, "max_wait": "1min" });
        let section = json!({ "limits": [{ "rate": "1000/d", "key": "key" }], "bulkhead": bulkhead });
        let mut fleet = Fleet::new(start, section);
        let mut callers = fleet.at_once(0, 0, &["a", "b", "c"].repeat(20).into_iter().map(|key| Call::new().key(key)).collect::<Vec<_>>());
        assert!(callers.iter().enumerate().all(|(number, it)| (number >= 32) == (it.verdict() == Some(Err(Reason::BulkheadFull)))));
        for ended in 0..30 {
            assert_eq!((count_admitted(&callers[..ended + 2]), count_admitted(&callers)), (ended + 2, ended + 2));
            fleet.nodes[0].running.update(at(0), &mut callers[ended].state.claim, Update::Released);
            fleet.resume(0, 0, &mut callers);
        }
    }

    fn a_call_whose_answer_is_late_keeps_its_place_in_a_queue(start) {
        let bulkhead = json!({ "max_concurrent": 1, "queue": 5, "max_wait": "1min" });
        let mut fleet = Fleet::new(start, json!({ "limits": [{ "rate": "1000/d" }], "bulkhead": bulkhead }));
        let mut callers = [Call::new(); 3].map(|call| Caller::new(0, call));
        // The second asks before the third does, and hears after it.
        for order in [[0, 1, 2], [0, 2, 1]] {
            order.into_iter().for_each(|number| fleet.poll(0, 0, (number, &mut callers[number])));
            fleet.exchange(0, 0);
        }
        fleet.nodes[0].running.update(at(0), &mut callers[0].state.claim, Update::Released);
        fleet.resume(0, 0, &mut callers);
        assert_eq!(callers.map(|caller| caller.is_admitted()), [true, true, false]);
    }

    fn a_slot_is_kept_for_a_waiter_that_asks_the_store_until_it_leaves(start) {
        let bulkhead = json!({ "max_concurrent": 1, "queue": 5, "max_wait": "1min" });
        let mut fleet = Fleet::new(start, json!({ "limits": [{ "rate": "1000/d" }], "bulkhead": bulkhead }));
        let mut callers = fleet.at_once(0, 0, &[Call::new(); 3]);
        fleet.nodes[0].running.update(at(0), &mut callers[0].state.claim, Update::Released);
        (1..3).for_each(|number| fleet.poll(0, 0, (number, &mut callers[number])));
        assert!(matches!(callers[2].progress, Progress::Wait(until) if until == at(60_000)));

        let (Node { running, waiters, .. }, Caller { call, state, admission, .. }) = (&mut fleet.nodes[0], &mut callers[1]);
        while waiters.poll_woken().is_some() {}
        let mut engine = running.for_call(state);
        admission.cancel(&mut Waiting::new(&mut engine, waiters, Some(1)), at(0), call);
        engine.follow_up(at(0), call, 1);
        drop(engine);
        fleet.wake(0, 0, &mut callers);
        assert_eq!((callers[2].is_admitted(), fleet.spent(0)), (true, 2));
    }

    fn without_the_store_a_node_shares_out_what_was_left_and_then_pays(start) {
        for algorithm in ["token_bucket", "fixed_window", "sliding_window"] {
            let mut fleet = Fleet::of(start, json!({ "algorithm": algorithm, "rate": "100/d" }));
            assert_eq!(fleet.admitted(0, 0, 70), 70);
            fleet.is_down = true;
            assert_eq!([0, 1].map(|node| fleet.admitted(node, 1, 50)), [10, 33]);
            assert_eq!((fleet.trips, fleet.nodes[0].running.api_stats().degraded()), (72, 50));
            fleet.is_down = false;
            fleet.exchange(0, 101);
            assert_eq!((fleet.spent(101), fleet.admitted(0, 101, 50)), (80, 20));
        }
    }

    fn a_cost_that_is_settled_in_an_outage_counts_against_the_share(start) {
        let mut fleet = Fleet::of(start, json!({ "rate": "300/h" }));
        fleet.is_down = true;
        let mut call = || Some(fleet.call(0, 0, Call::new())).filter(Caller::is_admitted).map(|it| fleet.settle(0, 0, it, 10));
        assert_eq!((0..50).filter_map(|_| call()).count(), 10);
    }

    fn what_a_bucket_has_forgotten_of_a_long_outage_is_not_owed(start) {
        for (when_down, owed) in [("local", 1..=11), ("admit", 30..=30)] {
            let mut fleet = Fleet::of(start, json!({ "rate": "30/s", "when_down": when_down }));
            fleet.is_down = true;
            assert!((0..600).map(|tenths| fleet.admitted(0, tenths * 100, 9)).sum::<usize>() > 600);
            fleet.is_down = false;
            fleet.exchange(0, 60_400);
            assert!(owed.contains(&fleet.spent(60_400)), "{when_down}");
            assert_eq!(fleet.admitted(1, 61_400, 50), 30);
        }
    }

    fn a_dry_run_never_waits_and_is_judged_afterwards(start) {
        for section in [json!({ "limits": [{ "rate": "100/d", "mode": "dry_run" }] }), json!({ "limits": [{ "rate": "100/d" }], "mode": "dry_run" })] {
            let mut fleet = Fleet::new(start, section);
            let callers = fleet.at_once(0, 0, &[Call::new(); 150]);
            assert_eq!((count_admitted(&callers), fleet.admitted(0, 0, 40)), (150, 40));
            assert_eq!(fleet.nodes[0].running.api_stats().would_refuse(Reason::RateLimited), 90);
            callers.into_iter().skip(90).for_each(|caller| fleet.settle(0, 0, caller, 0));
            assert_eq!(fleet.spent(0), 90);
        }
    }
}

on_both_stores! {
    fn a_key_that_changes_tier_on_any_node_keeps_what_it_has_spent(start) {
        for (algorithm, period) in [("token_bucket", "d"), ("fixed_window", "month"), ("sliding_window", "d")] {
            let tiers = json!({ "pro": { "rate": format!("10/{period}") }, "internal": "unlimited" });
            let mut fleet = Fleet::of(start, json!({ "algorithm": algorithm, "rate": "3/d", "key": "key", "tiers": tiers }));
            let admitted = [(0, ""), (0, "pro"), (1, ""), (1, "internal"), (2, "pro")]
                .map(|(node, tier)| count_admitted(&fleet.at_once(node, 1, &[Call::new().key("a").tier(tier); 20])));
            assert_eq!(admitted, [3, 7, 0, 20, 0], "{algorithm}");
        }
    }

    fn a_month_ends_at_once_on_every_node(start) {
        // Midnight in Singapore, at the start of March 2028.
        const MARCH: u64 = 1_835_452_800_000;
        let mut fleet = Fleet::of(start, json!({ "algorithm": "fixed_window", "rate": "5/month", "utc_offset": "+08:00" }));
        let asked = [(0, MARCH - 29 * 86_400_000), (1, MARCH - 1), (1, MARCH), (2, MARCH + 5)];
        assert_eq!(asked.map(|(node, millis)| fleet.admitted(node, millis, 4)), [4, 1, 4, 1]);
    }

    fn a_global_cluster_limit_holds_for_a_resource_that_is_a_dry_run(start) {
        let global = json!({ "limits": [{ "rate": "5/d", "cluster": true }] });
        let with_global = |mut file: Value| {
            file["global"] = global.clone();
            start(file)
        };
        let mut fleet = Fleet::new(with_global, json!({ "mode": "dry_run", "limits": [{ "rate": "2/d" }] }));
        assert_eq!([0, 1].map(|node| fleet.admitted(node, 1, 4)), [4, 1]);
        let [first, second] = [0, 1].map(|node| &fleet.nodes[node].running).map(|it| it.limit_stats(it.api_id(), 0).unwrap());
        assert_eq!(first.would_refuse() + second.would_refuse(), 3);
    }
}
