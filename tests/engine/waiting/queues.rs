//! A bulkhead's queue, in an engine and in a static guard.

use super::*;

/// Runs a timeline on both: one slot, and two calls that may wait for 100 ms.
macro_rules! on_both_guards {
    ($(fn $name:ident($callers:ident, $call:ident) $body:block)+) => {$(
        #[test]
        fn $name() {
            fn timeline(mut $callers: Callers<impl Policy>, $call: Call<'static>) $body

            let bulkhead = json!({ "max_concurrent": 1, "queue": 2, "max_wait": "100ms" });
            let (callers, call) = callers_of(json!({ "bulkhead": bulkhead, "breaker": { "window_calls": 1 } }));
            timeline(callers, call);
            let guard = Queued::<_, 2>::new((CountBreaker::<1>::new(), Bulkhead::new(1))).max_wait(ms(100));
            timeline(Callers::new(guard), Call::new());
        }
    )+};
}

on_both_guards! {
    fn a_waiter_that_timed_out_does_not_swallow_the_next_slot(callers, call) {
        callers.arrive(call);
        callers.arrive(call.max_wait(ms(10)));
        callers.arrive_many(2, call);
        callers.run_until(20);
        callers.finish(0, Outcome::Success);
        assert_eq!([1, 2, 3].map(|number| callers.fate(number)), [
            Fate::Refused(Reason::QueueTimeout, at(10)),
            Fate::Started(at(20)),
            Fate::Refused(Reason::BulkheadFull, at(0)),
        ]);
    }

    fn a_waiter_that_leaves_makes_room(callers, call) {
        callers.arrive_many(3, call);
        callers.cancel(1);
        callers.arrive(call);
        [0, 2].into_iter().for_each(|number| callers.finish(number, Outcome::Success));
        assert_eq!(callers.starts(), [(0, 0), (2, 0), (3, 0)]);
    }

    fn a_higher_priority_goes_first(callers, call) {
        callers.arrive_many(2, call);
        callers.arrive(call.priority(Priority::Critical));
        callers.finish(0, Outcome::Success);
        assert_eq!(callers.starts(), [(0, 0), (2, 0)]);
    }

    fn a_call_that_does_not_wait_cannot_take_a_slot_that_is_due_to_a_waiter(callers, call) {
        let mut holder = callers.enter(|guard, now| guard.admit_now(now, &call)).unwrap();
        callers.arrive(call);
        let newcomer = callers.enter(|guard, now| {
            guard.release(now, &mut holder);
            guard.admit_now(now, &call).map(drop)
        });
        assert_eq!((newcomer.unwrap_err().reason(), callers.starts()), (Reason::BulkheadFull, vec![(0, 0)]));
    }

    fn waiters_are_refused_when_the_breaker_opens(callers, call) {
        callers.arrive_many(3, call);
        callers.run_until(5);
        callers.finish(0, Outcome::Failure);
        assert_eq!([1, 2].map(|number| callers.fate(number)), [Fate::Refused(Reason::BreakerOpen, at(5)); 2]);
        assert!(callers.list.is_empty());
    }

    fn where_waiters_can_vanish_one_holds_up_the_others_only_briefly(callers, call) {
        callers.list.root().can_vanish = true;
        callers.arrive_many(2, call);
        callers.vanish(1);
        callers.finish(0, Outcome::Success);
        callers.run_until(2_100);
        callers.arrive(call);
        assert_eq!(callers.starts(), [(0, 0), (2, 2_100)]);
    }
}

#[test]
fn a_queued_call_spends_nothing_and_one_that_a_limit_refuses_takes_no_place() {
    let bucket = TokenBucket::new(Rate::per_hour(1), 2);
    let mut callers = Callers::new(Queued::<_, 4>::new((Bulkhead::new(1), bucket)));
    callers.arrive_many(2, Call::new());
    assert_eq!((callers.guard.waiting(), callers.guard.inner().1.usage(at(0)).remaining()), (1, 1));
    let costly = callers.arrive(Call::new().cost(2));
    assert_eq!(
        (callers.fate(costly), callers.guard.waiting()),
        (Fate::Refused(Reason::RateLimited, at(0)), 1)
    );
}

#[test]
fn the_queue_outlasts_a_restore_and_a_reload() {
    let section = |slots: u32| json!({ "bulkhead": { "max_concurrent": slots, "queue": 5 } });
    let (mut callers, call) = callers_of(section(1));
    callers.arrive_many(6, call);
    callers.restart();
    assert_eq!(callers.decided, [0]);
    callers.change_to(section(3));
    assert_eq!(callers.decided, [0, 1, 2]);
    callers.change_to(json!({}));
    assert_eq!((callers.stats().admitted(), callers.list.is_empty()), (6, true));
}

#[test]
fn the_first_waiter_takes_a_slot_that_expires() {
    let (mut callers, call) =
        callers_of(json!({ "bulkhead": { "max_concurrent": 1, "queue": 1, "max_hold": "3s" } }));
    callers.arrive_many(2, call);
    callers.run_until(9_000);
    assert_eq!(callers.start_times(), [0, 4_000]);
}

#[test]
fn waiters_wait_out_a_pause_if_they_may_wait_that_long() {
    let (mut callers, call) =
        callers_of(json!({ "bulkhead": { "max_concurrent": 1, "queue": 9 }, "retry": {} }));
    callers.arrive_many(2, call);
    callers.arrive(call.max_wait(ms(150)));
    callers.arrive(call);
    callers.enter(|guard, now| guard.notice(now, &call, Notice::Pause(ms(200))));
    callers.finish(0, Outcome::Failure);
    let newcomer = callers.arrive(call);
    callers.run_until(300);
    callers.finish(1, Outcome::Success);
    assert_eq!(callers.starts(), [(0, 0), (1, 200), (3, 300)]);
    assert_eq!(callers.fate(newcomer), Fate::Refused(Reason::Paused, at(0)));
}

#[test]
fn waiters_fill_an_adaptive_limit_as_it_rises() {
    let (mut callers, call) =
        callers_of(json!({ "bulkhead": { "adaptive": true, "max_concurrent": 500, "queue": 10_000 } }));
    callers.arrive_many(10_000, call);
    let (mut finished, mut limit) = (0, 0);
    for round in 1..=25 {
        let started = callers.starts().len();
        callers.run_until(round * 20);
        (finished..started).for_each(|number| callers.finish(number, Outcome::Success));
        let api = callers.guard.resource("api").unwrap();
        (finished, limit) = (started, callers.guard.concurrency_limit(at(round * 20), api).unwrap());
        assert!(callers.stats().in_flight() >= limit.into(), "round {round}");
    }
    assert!(limit > 60 && callers.refusals() == 0, "{limit}");
}
