//! Adaptive bulkheads in a rule file. `tests/adaptive` judges how well the limit is found.

use weir_core::internal::{SharedValues, ValueName};

use super::*;

fn adaptive(min: u32, max: u32) -> Value {
    api(json!({ "bulkhead": { "adaptive": true, "min_concurrent": min, "max_concurrent": max } }))
}

impl<S: Store> Running<S> {
    fn limit(&mut self) -> u32 {
        self.engine.concurrency_limit(at(0), self.engine.resource("api").unwrap()).unwrap()
    }

    /// Keeps every slot full, for calls to a service with this many workers that each take 20 ms.
    fn overload(&mut self, workers: u64, rounds: u32) {
        for _ in 0..rounds {
            let (now, call) = (self.latest(), self.api());
            let tickets: Vec<_> = std::iter::from_fn(|| self.admit(now, &call).ok()).collect();
            let end = now + Duration::from_micros(20_000 * (tickets.len() as u64).max(workers) / workers);
            tickets.into_iter().for_each(|mut ticket| self.finish(end, &mut ticket, Outcome::Success));
        }
    }
}

on_both_stores! {
    fn it_decides_as_the_static_policy_does(start) {
        let (mut weir, mut model) = (start(adaptive(2, 90)), AdaptiveBulkhead::new(2, 90));
        let (random, mut running, mut limits) = (&mut fastrand::Rng::with_seed(1), Vec::new(), Vec::new());
        for step in 0..20_000 {
            let call = weir.api().priority(random.choice([Priority::Low, Priority::Normal, Priority::Critical]).unwrap());
            let (ours, theirs) = (weir.admit(at(step), &call), model.admit(at(step), &call));
            assert_eq!(ours.map(drop), theirs.map(drop), "step {step}");
            let end = step + random.u64(1..40) + running.len() as u64 * (step / 10_000 * 2);
            running.extend(ours.ok().zip(theirs.ok()).map(|tickets| (end, tickets)));
            for (_, (mut ours, mut theirs)) in running.extract_if(.., |(end, _)| *end <= step) {
                let outcome = if random.u8(..50) == 0 { Outcome::Failure } else { Outcome::Success };
                weir.finish(at(step), &mut ours, outcome);
                model.finish(at(step), &mut theirs, outcome);
            }
            limits.push(weir.limit());
            assert_eq!(limits.last(), Some(&model.limit()));
        }
        assert!(limits.iter().max().unwrap() / limits.iter().min().unwrap() >= 2);
    }

    fn of_ten_thousand_at_once_low_priority_is_shed_first(start) {
        let mut weir = start(adaptive(4, 1_000));
        let priorities = [Priority::Low, Priority::Normal, Priority::Critical];
        let admitted = priorities.map(|priority| weir.admitted(0, weir.api().priority(priority), 10_000));
        assert_eq!((admitted, weir.refusal(0, weir.api()).0), ([12, 4, 4], Reason::BulkheadFull));
    }

    fn new_rules_keep_what_was_learnt_and_the_calls_in_flight(start) {
        let mut weir = start(adaptive(4, 1_000));
        weir.overload(100, 300);
        let (learnt, now) = (weir.limit(), weir.latest().as_micros().div_ceil(1_000));
        assert!((50..200).contains(&learnt), "{learnt}");
        let mut ticket = weir.ticket(now, weir.api());
        weir.reload(now, adaptive(5, 999));
        assert_eq!(weir.limit(), learnt);

        weir.reload(now, adaptive(1, 3));
        assert_eq!((weir.limit(), weir.admitted(now, weir.api(), 9)), (3, 2));
        weir.reload(now, api(json!({ "bulkhead": { "max_concurrent": 5 } })));
        weir.finish(at(now), &mut ticket, Outcome::Success);
        assert_eq!((weir.engine.concurrency_limit(at(now), weir.api_id()), weir.admitted(now, weir.api(), 9)), (Some(5), 3));
    }

    fn calls_that_a_limit_refuses_or_that_never_start_teach_it_nothing(start) {
        let mut file = adaptive(4, 100);
        file["resources"]["api"]["limits"] = json!([{ "rate": "1/s" }]);
        let mut weir = start(file);
        for second in 0..500 {
            let mut ticket = weir.ticket(second * 1_000, weir.api());
            assert_eq!(weir.admitted(second * 1_000, weir.api(), 20), 0);
            weir.withdraw(at(second * 1_000 + 900), &mut ticket);
        }
        assert_eq!(weir.limit(), 16);
    }
}

#[test]
fn workers_share_one_limit() {
    let values = MockValues::default();
    let [mut first, mut second] = [(); 2].map(|()| Running::worker(&values, adaptive(4, 1_000), 1));
    first.overload(100, 300);
    let (limit, now) = (first.limit() as usize, first.latest().as_micros().div_ceil(1_000));
    assert_eq!(first.admitted(now, first.api(), 30) + second.admitted(now, second.api(), 1_000), limit);
    assert!(limit > 30);
}

#[test]
fn a_restart_drops_nothing_and_learns_afresh() {
    let [mut before, mut after] = [(); 2].map(|()| Running::in_memory(adaptive(4, 1_000)));
    before.overload(100, 300);
    let mut bytes = vec![0; before.saved_len()];
    before.save(before.latest(), &mut bytes).unwrap();
    assert_eq!((after.restore(at(0), Duration::ZERO, &bytes).unwrap().dropped(), after.limit()), (0, 16));
    after.overload(100, 300);
    assert_eq!(after.limit(), before.limit());
}

/// `formats/adaptive-1.json` has the cells of a worker that had learnt a limit, in 300 rounds of overload.
#[test]
fn a_worker_takes_over_an_adaptive_cell_of_format_1() {
    let mut values = MockValues::default();
    let cells: Vec<(u8, u64, u32, Vec<u64>)> =
        serde_json::from_str(include_str!("../formats/adaptive-1.json")).unwrap();
    for (kind, id, shard, words) in cells {
        assert!(values.swap(ValueName { kind, id, shard }, &words, None));
    }
    assert_eq!(Running::worker(&values, adaptive(4, 1_000), 2).limit(), 135);
}
