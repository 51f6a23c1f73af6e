use weir_core::*;

use crate::*;

/// Runs a check on each of the six algorithms, set to one call a second.
macro_rules! on_every_limiter {
    ($limiter:ident => $check:block) => {
        let rate = Rate::per_second(1);
        on_every_limiter!(@ $limiter $check TokenBucket::new(rate, 1), LeakyBucket::new(rate), WarmUp::new(rate, ms(1), 1),
            FixedWindow::new(rate), SlidingWindow::<10>::new(rate), SlidingLog::<1>::new(rate));
    };
    (@ $limiter:ident $check:block $($new:expr),+) => {$({
        let $limiter = &mut $new;
        $check
    })+};
}

#[test]
fn idling_earns_exactly_the_burst() {
    let mut bucket = TokenBucket::new(Rate::per_second(5), 5);
    assert_eq!(admitted(&mut bucket, 0, 100), 5);
    assert_eq!(admitted(&mut bucket, 2_000, 100), 5);
}

#[test]
fn times_that_alternate_mint_nothing() {
    let mut bucket = TokenBucket::new(Rate::per_second(1), 10);
    assert_eq!(
        (0..50).map(|_| admitted(&mut bucket, 10_000, 1) + admitted(&mut bucket, 9_000, 1)).sum::<usize>(),
        10
    );
}

#[test]
fn an_earlier_time_counts_as_the_latest_one_seen() {
    on_every_limiter!(limiter => {
        assert_eq!(admitted(limiter, 10_000, 2), 1);
        assert_eq!(refusal(limiter, 10_400, CALL), (Reason::RateLimited, Some(ms(600))));
        assert_eq!(refusal(limiter, 3_000, CALL), (Reason::RateLimited, Some(ms(600))));
    });
}

#[test]
fn close_rates_stay_apart_on_any_clock() {
    for (rate, expected) in [(160, 1_602), (170, 1_702)] {
        let mut bucket = TokenBucket::new(Rate::per_second(rate), 2);
        assert_eq!((0..=10_000).map(|millis| admitted(&mut bucket, millis, 3)).sum::<usize>(), expected);

        let (mut bucket, mut rtc) =
            (TokenBucket::new(Rate::per_second(rate), 2), TickCounter::new(16, 32_768));
        let times = (0..=10_000).map(|millis| rtc.widen(millis * 32_768 / 1_000 % 65_536));
        assert_eq!(
            times.flat_map(|now| [now; 3]).filter(|now| bucket.try_acquire(*now, 1).is_ok()).count(),
            expected
        );
    }
}

#[test]
fn a_cost_that_can_never_fit_says_so_and_spends_nothing() {
    let mut bucket = TokenBucket::new(Rate::new(3, ms(2_000)), 3);
    assert_eq!(refusal(&mut bucket, 0, &CALL.cost(4)), (Reason::TooCostly, None));
    assert_eq!(bucket.try_acquire(at(0), 3), Ok(()));
    assert_eq!(
        refusal(&mut LeakyBucket::new(Rate::new(1, Duration::LONGEST_SETTING)), 0, &CALL.cost(u32::MAX)),
        (Reason::TooCostly, None)
    );
}

#[test]
fn retry_after_rounds_up_so_that_waiting_it_out_works() {
    for (millis, seconds) in [(100, 2), (1_400, 1)] {
        let mut bucket = TokenBucket::new(Rate::new(1, ms(1_500)), 1);
        assert_eq!(admitted(&mut bucket, 0, 1), 1);
        assert_eq!(refusal(&mut bucket, millis, CALL).1.unwrap().as_secs_ceil(), seconds);
        assert_eq!(admitted(&mut bucket, millis + seconds * 1_000, 1), 1);
    }
}

#[test]
fn a_32_bit_millisecond_counter_may_wrap() {
    let (mut bucket, mut counter) = (TokenBucket::new(Rate::per_second(1), 1), TickCounter::new(32, 1_000));
    assert_eq!(bucket.try_acquire(counter.widen(4_294_967_000), 1), Ok(()));
    assert_eq!(bucket.try_acquire(counter.widen(200), 1).unwrap_err().retry_after(), Some(ms(504)));
    assert_eq!(bucket.try_acquire(counter.widen(704), 1), Ok(()));
}

#[test]
fn a_log_holds_airtime_to_its_share_of_any_hour() {
    let mut airtime = SlidingLog::<16>::new(Rate::per_hour(36_000));
    let mut frames = |seconds: std::ops::Range<u64>| {
        seconds.filter(|second| airtime.try_acquire(at(second * 1_000), 2_790).is_ok()).count()
    };
    assert_eq!([frames(0..1), frames(45 * 60..60 * 60), frames(61 * 60..62 * 60)], [1, 11, 1]);
}

#[test]
fn a_refusal_by_one_limit_spends_nothing_from_another() {
    let mut guard = (TokenBucket::new(Rate::per_hour(1), 5), FixedWindow::new(Rate::per_second(2)));
    assert_eq!(admitted(&mut guard, 0, 100), 2);
    assert_eq!(guard.0.usage(at(0)).remaining(), 3);
}

#[test]
fn a_refusal_gives_the_first_reason_and_the_latest_time() {
    let mut guard =
        (touchy(), TokenBucket::new(Rate::per_minute(1), 1), TokenBucket::new(Rate::per_second(1), 1));
    assert!(ends(&mut guard, 0, Outcome::Failure));
    assert_eq!(refusal(&mut guard, 0, CALL), (Reason::BreakerOpen, Some(ms(60_000))));
    assert_eq!(refusal(&mut guard, 0, &CALL.cost(2)), (Reason::TooCostly, None));
    assert_eq!(guard.admit(at(2_000), CALL).unwrap_err().policy(), 1);
}

#[test]
fn the_end_of_time_is_reached_in_one_step_and_mints_nothing() {
    on_every_limiter!(limiter => {
        assert_eq!(admitted(limiter, 0, 2), 1);
        assert_eq!(admitted(limiter, u64::MAX, 100), 1);
    });
}

#[test]
fn reading_spends_nothing_and_a_refund_undoes_a_call() {
    on_every_limiter!(limiter => {
        assert_eq!((limiter.peek(at(0), CALL), limiter.usage(at(0)).remaining()), (Ok(ms(0)), 1));
        let mut ticket = limiter.admit(at(0), CALL).unwrap();
        assert_eq!((limiter.usage(at(0)).remaining(), limiter.usage(at(0)).reset_after()), (0, ms(1_000)));
        limiter.refund(at(1), &mut ticket);
        assert_eq!(admitted(limiter, 1, 2), 1);
        limiter.refund(at(1), &mut ticket);
        assert_eq!(admitted(limiter, 1, 1), 0);
    });
}

#[test]
fn a_charge_made_afterwards_is_a_debt() {
    on_every_limiter!(limiter => {
        limiter.charge(at(0), 1);
        assert_eq!(refusal(limiter, 0, CALL), (Reason::RateLimited, Some(ms(1_000))));
    });
    let mut bucket = TokenBucket::new(Rate::per_second(1), 1);
    let mut ticket = bucket.admit(at(0), CALL).unwrap();
    bucket.settle(at(0), &mut ticket, 5);
    assert_eq!(refusal(&mut bucket, 0, CALL), (Reason::RateLimited, Some(ms(5_000))));
}

#[test]
fn a_pacer_refunds_only_its_latest_reservation() {
    let mut pacer = LeakyBucket::new(Rate::per_second(1)).queue(10);
    let [_, mut second, mut third] = [(); 3].map(|()| pacer.admit(at(0), CALL).unwrap());
    pacer.refund(at(0), &mut second);
    assert_eq!(pacer.peek(at(0), CALL), Ok(ms(3_000)));
    pacer.refund(at(500), &mut third);
    assert_eq!(pacer.peek(at(500), CALL), Ok(ms(1_500)));
}

#[test]
fn a_limit_that_counts_calls_ignores_their_cost() {
    let mut window = FixedWindow::new(Rate::per_second(2)).count_calls();
    let mut ticket = window.admit(at(0), &CALL.cost(500)).unwrap();
    window.settle(at(0), &mut ticket, 0);
    assert_eq!([window.try_acquire(at(0), 9).is_ok(), window.try_acquire(at(0), 0).is_ok()], [true, false]);
}

#[test]
fn starting_empty_counts_from_the_first_use() {
    let mut bucket = TokenBucket::new(Rate::per_second(2), 10).start_empty();
    assert_eq!(refusal(&mut bucket, 1_800_000_000_000, CALL), (Reason::RateLimited, Some(ms(500))));
    assert_eq!(admitted(&mut bucket, 1_800_000_001_000, 10), 2);

    let mut log = SlidingLog::<4>::new(Rate::per_second(2)).start_empty();
    assert_eq!(
        [admitted(&mut log, 0, 5), admitted(&mut log, 999, 5), admitted(&mut log, 1_000, 5)],
        [0, 0, 2]
    );
}

#[test]
fn a_lock_out_starts_with_a_refusal_and_is_not_extended() {
    let mut bucket = TokenBucket::new(Rate::per_second(1), 1).block_for(ms(30 * 86_400_000));
    assert_eq!(admitted(&mut bucket, 0, 1), 1);
    assert!(bucket.peek(at(0), CALL).is_err());
    assert_eq!(admitted(&mut bucket, 1_000, 2), 1);
    assert_eq!(refusal(&mut bucket, 1_000 + 29 * 86_400_000, CALL), (Reason::Blocked, Some(ms(86_400_000))));
    let usage = bucket.usage(at(1_000 + 29 * 86_400_000));
    assert_eq!((usage.remaining(), usage.reset_after()), (0, ms(86_400_000)));
    assert_eq!(admitted(&mut bucket, 1_000 + 30 * 86_400_000, 1), 1);
}

#[test]
fn a_reserve_is_for_critical_calls_even_during_a_lock_out() {
    let mut window = SlidingWindow::<10>::new(Rate::per_second(3)).reserve(1).block_for(ms(5_000));
    assert_eq!(admitted(&mut window, 0, 5), 2);
    assert_eq!([(); 2].map(|()| window.admit(at(0), CRITICAL).is_ok()), [true, false]);
}

#[test]
fn a_late_consumer_gets_no_burst_from_a_paced_queue() {
    let mut queue = PacedQueue::<u8, 2>::new(Rate::per_second(10));
    assert_eq!([1, 2, 3].map(|item| queue.push(item)), [Ok(()), Ok(()), Err(3)]);
    assert_eq!((queue.push(4), queue.len(), queue.is_empty()), (Err(4), 2, false));
    assert_eq!([5_000, 5_099, 5_100].map(|millis| queue.pop(at(millis))), [Some(1), None, Some(2)]);
    assert_eq!((queue.dropped(), queue.next_at(), queue.is_empty()), (2, None, true));
}

#[test]
fn a_call_starts_no_earlier_than_the_latest_time_that_its_limit_has_seen() {
    fn start_after_a_step_back(mut limit: impl Policy) -> Instant {
        assert!(limit.admit(at(5_000), &CALL.key("partner")).is_ok());
        limit.admit(at(0), CALL).unwrap().start()
    }
    let bucket = || TokenBucket::new(Rate::per_second(1), 2);
    let table = || Keyed::<TokenBucket, 4>::new(bucket(), 7);
    assert_eq!(start_after_a_step_back(bucket()), at(5_000));
    assert_eq!(start_after_a_step_back(table()), at(5_000));
    assert_eq!(
        start_after_a_step_back(Overrides::new(table(), [(Key::text("partner"), bucket())])),
        at(5_000)
    );
}

#[test]
fn the_short_way_heeds_every_setting() {
    let bucket = || TokenBucket::new(Rate::per_second(1), 4);
    let passed = |mut bucket: TokenBucket| {
        [0, 2_000].map(|millis| (0..9).filter(|_| bucket.try_acquire(at(millis), 2).is_ok()).count())
    };
    let buckets = [
        bucket(),
        bucket().start_empty(),
        bucket().count_calls(),
        bucket().reserve(1),
        bucket().block_for(ms(3_000)),
    ];
    assert_eq!(buckets.map(passed), [[2, 1], [0, 1], [4, 2], [1, 1], [2, 0]]);
}

#[test]
fn a_key_gives_up_its_slot_once_its_limiter_has_rested() {
    on_every_limiter!(limiter => {
        let mut table = Keyed::<Limiter<_, _>, 2>::new(limiter.clone(), 7);
        table.charge(at(0), "a", 1);
        assert_eq!((table.try_acquire(at(2_000), "b", 1), table.overflowed()), (Ok(()), 0));
    });
}
