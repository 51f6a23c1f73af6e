//! Several filters against a simulated proxy: races, VMs that vanish, and changes of rules.

mod host;
mod traces;

use std::cell::RefCell;
use std::rc::Rc;

use serde_json::{Value, json};

use crate::host::{Fate, Worker, World};

const SECOND: u64 = 1_000_000;

fn api(mut section: Value) -> Value {
    section["match"] = json!({});
    json!({ "resources": { "api": section } })
}

fn start<const N: usize>(section: Value) -> (Rc<World>, [Rc<Worker>; N]) {
    let world = Rc::new(World::default());
    let workers = world.configure(&api(section));
    (world, workers)
}

fn passes(world: &World, worker: &Worker, calls: usize) -> usize {
    (0..calls).filter(|_| world.has_passed(worker.request(&[]))).count()
}

/// Has workers take `steps` steps in all, in an order and with interruptions that the seed decides.
fn race(
    world: &Rc<World>,
    workers: &[Rc<Worker>],
    seed: u64,
    steps: usize,
    step: impl Fn(&Rc<Worker>, &mut fastrand::Rng) + 'static,
) {
    let (state, workers) = (RefCell::new((fastrand::Rng::with_seed(seed), steps)), workers.to_vec());
    let maybe_step = Rc::new(move |_: &Rc<World>| {
        let (mut random, left) = {
            let state = &mut *state.borrow_mut();
            (state.0.fork(), state.1)
        };
        let worker = &workers[random.usize(..workers.len())];
        if left > 0 && worker.is_free() && random.bool() {
            state.borrow_mut().1 -= 1;
            step(worker, &mut random);
        }
    });
    world.before_swap.replace(Some(maybe_step.clone()));
    (0..steps * 4).for_each(|_| maybe_step(world));
    world.before_swap.take();
}

fn upstream_count(world: &World) -> usize {
    world.fates.borrow().values().filter(|fate| matches!(fate, Fate::Upstream(_))).count()
}

#[test]
fn racing_workers_share_one_limit_from_its_first_use() {
    let mut lost_races = 0;
    for seed in 0..40 {
        let keyed = json!({ "algorithm": "sliding_log", "rate": "12/min", "key": "header:x-key" });
        let (world, workers) = start::<4>(json!({ "limits": [{ "rate": "10/min" }, keyed] }));
        race(&world, &workers, seed, 400, |worker, _| _ = worker.request(&[("x-key", "a".into())]));
        world.advance_to(SECOND);
        assert_eq!((upstream_count(&world), world.fates.borrow().len()), (10, 400), "seed {seed}");
        assert_eq!(world.metric("weir_admitted_total.resource.api"), 10);
        lost_races += world.lost_races.get();
    }
    assert!(lost_races > 100);
}

#[test]
fn racing_workers_neither_overfill_a_bulkhead_nor_lose_a_slot() {
    for seed in 0..40 {
        let (world, workers) =
            start::<4>(json!({ "bulkhead": { "max_concurrent": 3, "queue": 4 }, "breaker": {} }));
        let open = Rc::new(RefCell::new(Vec::<(Rc<Worker>, u32)>::new()));
        for round in 1..=20 {
            let (open, seen) = (open.clone(), Rc::downgrade(&world));
            race(&world, &workers, seed * 100 + round, 10, move |worker, random| {
                let world = seen.upgrade().unwrap();
                let own = open.borrow().iter().position(|(owner, _)| Rc::ptr_eq(owner, worker));
                if let Some(index) = own.filter(|_| random.bool()) {
                    let (_, stream) = open.borrow_mut().remove(index);
                    let has_passed =
                        matches!(world.fates.borrow_mut().remove(&stream), Some(Fate::Upstream(_)));
                    if has_passed && random.bool() {
                        worker.respond(stream, 200)
                    } else {
                        worker.hang_up(stream)
                    }
                } else {
                    let stream = worker.request(&[]);
                    open.borrow_mut().push((worker.clone(), stream));
                }
                assert!(upstream_count(&world) <= 3, "seed {seed}");
            });
            world.advance_to(round * 2_000);
            assert!(upstream_count(&world) <= 3, "seed {seed}");
        }
        open.take().iter().for_each(|(worker, stream)| worker.hang_up(*stream));
        assert_eq!(passes(&world, &workers[0], 9), 3, "seed {seed}");
    }
}

#[test]
fn racing_workers_send_exactly_the_probes() {
    for seed in 0..40 {
        let (world, workers) =
            start::<4>(json!({ "breaker": { "consecutive_failures": 1, "open_for": "1s", "probes": 2 } }));
        workers[0].respond(workers[0].request(&[]), 500);
        world.advance_to(SECOND);
        race(&world, &workers, seed, 50, |worker, _| _ = worker.request(&[]));
        assert_eq!(upstream_count(&world), 1 + 2, "seed {seed}");
    }
}

#[test]
fn the_tick_writes_the_successes_that_a_busy_worker_held_when_its_requests_stopped() {
    let (world, [busy, other]) = start(json!({ "breaker": { "window": "1h", "failure_rate": 0.5 } }));
    for request in 0..2_000 {
        world.advance_to(request * 100);
        busy.respond(busy.request(&[]), 200);
    }
    let before = world.values.borrow().clone();
    busy.respond(busy.request(&[]), 200);
    assert!(*world.values.borrow() == before);

    world.advance_to(SECOND);
    let fails = |stream: &u32| world.has_passed(*stream).then(|| other.respond(*stream, 500)).is_some();
    assert_eq!(std::iter::repeat_with(|| other.request(&[])).take_while(fails).count(), 2_001);
}

#[test]
fn a_worker_that_loses_every_race_refuses() {
    let (world, [worker]) = start(json!({ "limits": [{ "rate": "10/min" }] }));
    assert_eq!(passes(&world, &worker, 1), 1);
    world.before_swap.replace(Some(Rc::new(|world| {
        world.values.borrow_mut().values_mut().for_each(|value| value.1 += 1)
    })));
    assert_eq!(world.fate(worker.request(&[])), Fate::Answered("contended"));
}

#[test]
fn a_vm_that_vanishes_leaks_no_slot_and_no_place_while_a_live_one_keeps_its_own() {
    let (world, [doomed, other]) = start(json!({ "bulkhead": { "max_concurrent": 2, "queue": 5 } }));
    assert_eq!((passes(&world, &other, 1), passes(&world, &doomed, 3)), (1, 1));
    let waiters = [other.request(&[]), other.request(&[])];
    world.advance_to(30 * SECOND);
    assert_eq!(waiters.map(|stream| world.fate(stream)), [Fate::Waiting, Fate::Waiting]);

    doomed.vanish();
    world.advance_to(43 * SECOND);
    assert!(world.has_passed(waiters[0]));
    world.advance_to(70 * SECOND);
    assert_eq!(world.fate(waiters[1]), Fate::Waiting);
}

#[test]
fn a_probe_whose_vm_vanishes_fails_at_its_deadline() {
    let breaker = json!({ "consecutive_failures": 1, "open_for": "1s", "probe_timeout": "500ms" });
    let (world, [doomed, other]) = start(json!({ "breaker": breaker }));
    other.respond(other.request(&[]), 503);
    world.advance_to(SECOND);
    assert_eq!(passes(&world, &doomed, 2), 1);
    doomed.vanish();
    for (millis, passed) in [(1_400, 0), (2_499, 0), (2_500, 1)] {
        world.advance_to(millis * 1_000);
        assert_eq!(passes(&world, &other, 2), passed);
    }
}

#[test]
fn new_rules_keep_an_open_breaker_and_a_drained_bucket() {
    for (before, after) in [
        (
            json!({ "breaker": { "consecutive_failures": 1 } }),
            json!({ "breaker": { "consecutive_failures": 9 } }),
        ),
        (json!({ "limits": [{ "rate": "1/min" }] }), json!({ "limits": [{ "rate": "20/min" }] })),
        (json!({ "limits": [{ "rate": "1/min" }] }), json!({ "limits": [{ "rate": "1/min", "burst": 20 }] })),
    ] {
        let (world, [old]) = start(before);
        old.respond(old.request(&[]), 500);
        world.advance_to(1_000);
        let [new] = world.configure(&api(after));
        world.advance_to(2_000);
        assert_eq!(passes(&world, &new, 1), 0);
    }
}

#[test]
fn rules_take_over_only_by_serving_and_old_ones_only_on_a_new_connection() {
    let quota =
        |count: u32| json!({ "limits": [{ "algorithm": "fixed_window", "rate": format!("{count}/d") }] });
    let (world, [old, idle]) = start(quota(2));
    assert_eq!(passes(&world, &old, 9), 2);
    world.advance_to(SECOND);

    let values = world.values.borrow().clone();
    let [_rejected] = world.configure(&api(quota(50)));
    world.advance_to(2 * SECOND);
    assert!(*world.values.borrow() == values);

    let [new] = world.configure(&api(quota(8)));
    assert_eq!(passes(&world, &new, 1), 1);
    world.advance_to(4 * SECOND);
    let draining = [("connection", "1".into())];
    assert!(world.has_passed(old.request(&draining)) && world.has_passed(idle.request(&draining)));
    assert_eq!(passes(&world, &old, 9), 0);
}

#[test]
fn many_clients_over_many_windows_leave_the_shared_data_as_it_was() {
    let limit =
        json!({ "algorithm": "fixed_window", "rate": "1/s", "key": "header:x-key", "max_keys": 1024 });
    let (world, [worker]) = start(json!({ "limits": [limit] }));
    let sizes: Vec<_> = (0..1_000)
        .map(|window| {
            world.advance_to(window * SECOND);
            (0..100).for_each(|client| {
                worker.hang_up(worker.request(&[("x-key", format!("{window}-{client}"))]))
            });
            let values = world.values.borrow();
            (values.len(), values.values().map(|(bytes, _)| bytes.len()).sum::<usize>())
        })
        .collect();
    assert!(sizes[20] == sizes[999] && sizes[999].0 < 64 + 8, "{:?}", sizes[999]);
    assert_eq!(upstream_count(&world), 100_000);
}

#[test]
fn what_the_filter_cannot_honour_is_reported() {
    let world = Rc::new(World::default());
    let section = json!({ "retry": {}, "limits": [{ "rate": "1/s", "key": "key" }] });
    let [_] = world.configure(
        &json!({ "resources": { "api": section }, "system": { "gauges": { "cpu": { "above": 1 } } } }),
    );
    let paths: Vec<_> =
        world.warnings.take().iter().map(|warning| warning.split(' ').next().unwrap().to_owned()).collect();
    assert_eq!(
        paths,
        ["resources.api.retry", "system.gauges", "resources.api.limits[0].key", "resources.api"]
    );
}
