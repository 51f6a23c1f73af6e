use weir_core::*;

use crate::*;

fn waiter(id: u64, millis: u64) -> Call<'static> {
    Call::new().waiter(Waiter::new(id, at(millis)))
}

#[test]
fn releasing_twice_frees_one_slot() {
    let mut bulkhead = Bulkhead::new(2);
    let [mut first, _second] = [(); 2].map(|()| bulkhead.admit(at(0), CALL).unwrap());
    (0..2).for_each(|_| bulkhead.release(at(5), &mut first));
    assert_eq!(admitted(&mut bulkhead, 6, 5), 1);
}

#[test]
fn a_waiter_that_timed_out_or_left_does_not_swallow_the_next_slot() {
    let ways_out: [fn(&mut Queued<Bulkhead, 2>, &Call); 2] = [
        |guard, q| assert_eq!(refusal(guard, 10, q), (Reason::QueueTimeout, None)),
        |guard, q| guard.leave_queue(at(10), q),
    ];
    for give_up in ways_out {
        let mut guard = Queued::<_, 2>::new(Bulkhead::new(1));
        let (mut p, q, r) = (guard.admit(at(0), CALL).unwrap(), waiter(1, 0).max_wait(ms(10)), waiter(2, 0));
        assert_eq!(refusal(&mut guard, 0, &q), (Reason::Queued, Some(ms(10))));
        assert_eq!(refusal(&mut guard, 0, &r), (Reason::Queued, None));
        assert_eq!(refusal(&mut guard, 0, &waiter(3, 0)), (Reason::BulkheadFull, None));
        give_up(&mut guard, &q);

        guard.release(at(20), &mut p);
        assert_eq!(changes(&mut guard), [Change::Turn(2)]);
        let mut running = guard.admit(at(20), &r).unwrap();
        guard.release(at(30), &mut running);
        assert_eq!(admitted(&mut guard, 30, 5), 1);
    }
}

#[test]
fn nobody_jumps_the_queue() {
    let mut guard = Queued::<_, 4>::new(Bulkhead::new(1));
    let mut holder = guard.admit(at(0), CALL).unwrap();
    assert_eq!([1, 2].map(|id| refusal(&mut guard, 0, &waiter(id, 0)).0), [Reason::Queued; 2]);
    guard.release(at(5), &mut holder);
    assert_eq!(refusal(&mut guard, 5, CALL).0, Reason::BulkheadFull);
    assert_eq!(refusal(&mut guard, 5, &waiter(2, 0)).0, Reason::Queued);
    assert!(guard.admit(at(5), &waiter(1, 0)).is_ok());
}

#[test]
fn a_waiter_that_vanishes_holds_up_the_others_only_until_its_deadline() {
    let mut guard = Queued::<_, 4>::new(Bulkhead::new(1)).max_wait(ms(100));
    let mut holder = guard.admit(at(0), CALL).unwrap();
    assert_eq!(refusal(&mut guard, 0, &waiter(1, 0)).0, Reason::Queued);
    guard.release(at(5), &mut holder);
    assert_eq!([100, 101].map(|millis| admitted(&mut guard, millis, 1)), [0, 1]);
}

#[test]
fn a_queued_call_holds_only_its_place_and_faces_the_chain_again() {
    let mut guard = Queued::<_, 4>::new((touchy(), Bulkhead::new(1), TokenBucket::new(Rate::per_hour(1), 2)));
    let mut holder = guard.admit(at(0), CALL).unwrap();
    assert_eq!([1, 2].map(|id| refusal(&mut guard, 0, &waiter(id, 0)).0), [Reason::Queued; 2]);
    assert_eq!(guard.inner().2.usage(at(0)).remaining(), 1);

    guard.finish(at(5), &mut holder, Outcome::Failure);
    assert_eq!(changes(&mut guard), [Change::Breaker(BreakerState::Open), Change::Turn(1)]);
    assert_eq!(refusal(&mut guard, 5, &waiter(1, 0)).0, Reason::BreakerOpen);
    assert_eq!((changes(&mut guard), guard.waiting()), (vec![Change::Turn(2)], 1));
}

#[test]
fn a_call_that_a_limit_refuses_takes_no_place_in_the_queue() {
    let mut guard = Queued::<_, 4>::new((Bulkhead::new(1), TokenBucket::new(Rate::per_second(1), 1)));
    assert_eq!(admitted(&mut guard, 0, 1), 1);
    assert_eq!(
        (refusal(&mut guard, 0, &waiter(1, 0)), guard.waiting()),
        ((Reason::RateLimited, Some(ms(1_000))), 0)
    );
}

#[test]
fn a_slot_expires_unless_it_is_renewed_and_a_late_release_frees_no_other() {
    let mut bulkhead = ExpiringBulkhead::new(2).max_hold(ms(300));
    let [mut lost, mut alive] = [(); 2].map(|()| bulkhead.admit(at(99), CALL).unwrap());
    bulkhead.renew(at(350), &mut alive);
    assert_eq!([399, 400].map(|millis| admitted(&mut bulkhead, millis, 5)), [0, 1]);
    bulkhead.release(at(401), &mut lost);
    assert_eq!(admitted(&mut bulkhead, 401, 5), 0);
    bulkhead.release(at(402), &mut alive);
    assert_eq!(admitted(&mut bulkhead, 402, 5), 1);
}

#[test]
fn a_pool_lends_each_thing_to_one_call_at_a_time() {
    let pool =
        Local::with_clock((Pool::new([String::from("a"), String::from("b")]), touchy()), ManualClock::new());
    let (mut first, second) = (pool.try_loan().unwrap(), pool.try_loan().unwrap());
    assert_eq!(
        (first.as_str(), second.as_str(), pool.try_loan().unwrap_err().reason()),
        ("a", "b", Reason::BulkheadFull)
    );
    first.push('!');
    first.finish(Outcome::Success);
    assert_eq!(*pool.try_loan().unwrap(), "a!");
    second.finish(Outcome::Failure);
    assert_eq!(pool.try_loan().unwrap_err().reason(), Reason::BreakerOpen);
}
