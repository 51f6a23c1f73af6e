//! Workers that share their state under compare-and-swap.

use std::cell::{Cell, RefCell};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::rc::Rc;

use super::*;

type Worker = Running<CasStore<MockValues>>;

/// Has four workers act 100 times each. Before any write, another worker may act first, and so on inwards.
fn race(seed: u64, file: &Value, action: impl Fn(&mut Worker) + 'static) -> Worker {
    let values = MockValues::default();
    let workers = Rc::new([(); 4].map(|()| RefCell::new((Running::worker(&values, file.clone(), 1), 100))));
    let rng = RefCell::new(fastrand::Rng::with_seed(seed));
    let all = Rc::downgrade(&workers);
    let someone_acts = Rc::new(move || {
        let (all, chosen) = (all.upgrade().unwrap(), rng.borrow_mut().usize(..6));
        if let Some(Ok(mut worker)) = all.get(chosen).map(RefCell::try_borrow_mut)
            && worker.1 > 0
        {
            worker.1 -= 1;
            action(&mut worker.0);
        }
    });
    for worker in workers.iter() {
        let someone_acts = someone_acts.clone();
        worker.borrow().0.values.before_each_swap(move |_| someone_acts());
    }
    while workers.iter().any(|worker| worker.borrow().1 > 0) {
        someone_acts();
    }
    Running::worker(&values, file.clone(), 1)
}

#[test]
fn racing_workers_admit_the_limit_in_total() {
    for algorithm in ["token_bucket", "fixed_window", "sliding_window", "sliding_log"] {
        for seed in 0..20 {
            let file = api(json!({ "limits": [{ "algorithm": algorithm, "rate": "10/min", "key": "key" }] }));
            let total = Rc::new(Cell::new(0));
            let admitted = total.clone();
            race(seed, &file, move |weir| {
                let passed = weir.admitted(0, weir.api().key("client"), 1);
                admitted.set(admitted.get() + passed);
            });
            assert_eq!(total.get(), 10, "{algorithm}, seed {seed}");
        }
    }
}

#[test]
fn racing_workers_that_split_a_table_give_each_key_its_limit_exactly() {
    // A log this long makes the table start as one page.
    let file = api(
        json!({ "limits": [{ "algorithm": "sliding_log", "rate": "1/h", "entries": 32, "key": "key" }] }),
    );
    for seed in 0..40 {
        let (admitted, rng) =
            (Rc::new(RefCell::new([None; 200])), RefCell::new(fastrand::Rng::with_seed(seed)));
        let counts = admitted.clone();
        let mut weir = race(seed, &file, move |weir| {
            let key = rng.borrow_mut().u64(..200);
            let passed = weir.admitted(0, weir.api().key(key), 1);
            *counts.borrow_mut()[key as usize].get_or_insert(0) += passed;
        });
        for (key, count) in (0u64..).zip(admitted.borrow().iter()) {
            assert!(count.is_none_or(|count| count == 1), "seed {seed}");
            assert_eq!(weir.admitted(0, weir.api().key(key), 2), usize::from(count.is_none()), "seed {seed}");
        }
    }
}

#[test]
fn a_worker_that_dies_at_any_write_of_a_split_loses_no_key() {
    let file = api(
        json!({ "limits": [{ "algorithm": "sliding_log", "rate": "1/h", "entries": 32, "key": "key" }] }),
    );
    for writes in 0..5 {
        let values = MockValues::default();
        let [mut dying, mut other] = [(); 2].map(|()| Running::worker(&values, file.clone(), 1));
        let call = other.api();
        assert!((0..31).all(|key| other.admitted(0, call.key(key), 1) == 1));
        let mut left = 0..writes;
        dying
            .values
            .before_each_swap(move |_| _ = left.next().unwrap_or_else(|| resume_unwind(Box::new(()))));
        assert!(catch_unwind(AssertUnwindSafe(|| dying.admitted(0, call.key(31), 1))).is_err());
        assert!((0..100).all(|key| other.admitted(0, call.key(key), 2) == usize::from(key >= 31)));
    }
}

#[test]
fn an_admission_that_loses_a_race_halfway_gives_back_all_that_it_took() {
    let file = json!({
        "resources": { "api": {
            "bulkhead": { "max_concurrent": 30 },
            "limits": [{ "rate": "7/h" }, { "algorithm": "sliding_log", "rate": "20/h" }, { "rate": "20/h" }],
        } },
        "system": { "max_concurrent": 30 },
    });
    for seed in 0..100 {
        let tickets = Rc::new(RefCell::new(Vec::new()));
        let held = tickets.clone();
        let mut weir = race(seed, &file, move |weir| {
            let ticket = weir.engine.admit(at(0), &weir.api());
            held.borrow_mut().extend(ticket);
        });
        let call = weir.api();
        assert_eq!(tickets.borrow().len(), 7, "seed {seed}");
        assert_eq!([0, 1, 2].map(|limit| weir.usage(at(0), &call, limit).unwrap().remaining()), [0, 13, 13]);

        weir.reload(0, json!({ "resources": { "api": { "bulkhead": { "max_concurrent": 30 } } }, "system": file["system"] }));
        assert_eq!(weir.admitted(0, call, 99), 23, "seed {seed}");
    }
}

#[test]
fn racing_workers_send_exactly_the_probes_and_report_each_change_once() {
    let file = api(json!({
        "breaker": { "window_calls": 1, "open_for": "1s", "probes": 3 },
        "bulkhead": { "max_concurrent": 500 },
    }));
    for seed in 0..50 {
        let seen = Rc::new(RefCell::new((0, Vec::new())));
        let (record, has_failed) = (seen.clone(), Cell::new(false));
        race(seed, &file, move |weir| {
            if weir.engine.breaker_state(at(0), weir.api_id()) != Some(BreakerState::Closed) {
                let probes = weir.admitted(1_000, weir.api(), 1);
                record.borrow_mut().0 += probes;
            } else if !has_failed.replace(true) {
                weir.ends(0, weir.api(), Outcome::Failure);
            }
            record.borrow_mut().1.extend(weir.changes());
        });
        let (probes, mut changes) = seen.take();
        changes.sort_by_key(|change| *change != Change::Breaker(BreakerState::Open));
        assert_eq!(probes, 3, "seed {seed}");
        assert_eq!(changes, [BreakerState::Open, BreakerState::HalfOpen].map(Change::Breaker));
    }
}

#[test]
fn a_worker_that_always_loses_refuses_after_bounded_work_and_counts_what_it_lost() {
    let mut weir =
        Running::worker(&MockValues::default(), api(json!({ "bulkhead": { "max_concurrent": 9 } })), 1);
    let call = weir.api();
    let mut ticket = weir.ticket(0, call);
    let (rival, writes) = (weir.values.worker(), Rc::new(Cell::new(0)));
    let counted = writes.clone();
    weir.values.before_each_swap(move |name| {
        rival.touch(name);
        counted.set(counted.get() + 1);
    });

    assert_eq!((weir.refusal(0, call), writes.get()), ((Reason::Contended, None), 64));
    weir.release(at(0), &mut ticket);
    assert_eq!(weir.lost_updates(), 1);
}

#[test]
fn the_hosts_values_stay_fixed_however_many_clients_come() {
    let limit = json!({ "algorithm": "fixed_window", "rate": "5/s", "key": "ip", "max_keys": 1024 });
    let mut weir = Running::worker(&MockValues::default(), api(json!({ "limits": [limit] })), 1);
    let mut sizes = Vec::new();
    for client in 0..100_000 {
        assert_eq!(weir.admitted(client / 100 * 1_000, weir.api().key(client), 1), 1);
        if client == 10_000 || client == 99_999 {
            let values = weir.values.snapshot();
            sizes.push((values.len(), values.values().map(Vec::len).sum::<usize>()));
        }
    }
    assert_eq!(sizes[0], sizes[1]);
    assert!(sizes[0].0 <= 64 + 3, "{sizes:?}");
}

#[test]
fn a_worker_with_older_rules_follows_the_newer_ones() {
    let (values, file) =
        (MockValues::default(), |burst: u32| api(json!({ "limits": [{ "rate": "1/s", "burst": burst }] })));
    let (mut old, mut new) = (Running::worker(&values, file(100), 1), Running::worker(&values, file(3), 2));
    let call = old.api();
    assert_eq!((old.admitted(0, call, 10), new.admitted(0, call, 1), old.admitted(0, call, 99)), (10, 1, 2));
    assert_eq!(old.admitted(3_600_000, call, 99), 3);
}

#[test]
fn rules_that_are_loaded_and_never_used_change_no_state() {
    let (values, file) =
        (MockValues::default(), |rate: &str| api(json!({ "limits": [{ "rate": rate, "key": "ip" }] })));
    let mut weir = Running::worker(&values, file("5/h"), 1);
    weir.admitted(0, weir.api(), 2);
    let before = values.snapshot();
    drop(Running::worker(&values, file("1/h"), 2));
    assert_eq!(values.snapshot(), before);
    assert_eq!(weir.admitted(0, weir.api(), 9), 3);
}
