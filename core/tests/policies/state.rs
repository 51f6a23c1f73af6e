use weir_core::*;

use crate::*;

/// Makes the checksum right for bytes that were changed.
fn seal(bytes: &mut [u8]) {
    let (covered, checksum) = bytes.split_last_chunk_mut().unwrap();
    *checksum = crc::Crc::<u32>::new(&crc::CRC_32_ISO_HDLC).checksum(covered).to_le_bytes();
}

#[test]
fn a_bucket_keeps_the_tokens_that_it_had_left() {
    let left_after = |spent, rate, burst| {
        let mut bucket = TokenBucket::new(Rate::per_minute(10), 10);
        bucket.charge(at(1), spent);
        bucket.reconfigure(at(1), TokenBucket::new(Rate::per_minute(rate), burst));
        admitted(&mut bucket, 2, 100)
    };
    assert_eq!(
        [left_after(10, 20, 20), left_after(10, 10, 20), left_after(3, 20, 20), left_after(3, 10, 5)],
        [0, 0, 7, 5]
    );
}

#[test]
fn the_time_before_a_change_refills_at_the_old_rate() {
    let mut bucket = TokenBucket::new(Rate::per_hour(1), 10);
    bucket.charge(at(0), 11);
    bucket.reconfigure(at(1_800_000), TokenBucket::new(Rate::per_second(1), 10));
    assert_eq!(refusal(&mut bucket, 1_800_000, CALL), (Reason::RateLimited, Some(ms(1_500))));
}

#[test]
fn windows_keep_their_spend_and_its_age() {
    let mut window = SlidingWindow::<10>::new(Rate::per_second(5));
    window.charge(at(250), 4);
    window.reconfigure(at(600), SlidingWindow::new(Rate::new(6, ms(2_000))));
    assert_eq!((admitted(&mut window, 600, 9), refusal(&mut window, 600, CALL).1), (2, Some(ms(1_600))));

    let mut log = SlidingLog::<4>::new(Rate::per_second(5));
    log.charge(at(250), 4);
    log.reconfigure(at(600), SlidingLog::new(Rate::new(4, ms(2_000))));
    assert_eq!(refusal(&mut log, 600, CALL).1, Some(ms(1_650)));
}

#[test]
fn a_warm_pacer_stays_warm() {
    let mut pacer = WarmUp::new(Rate::per_second(10), ms(1_000), 3);
    pacer.charge(at(0), 20);
    pacer.reconfigure(at(2_500), WarmUp::new(Rate::per_second(100), ms(5_000), 3));
    assert_eq!((admitted(&mut pacer, 2_500, 2), refusal(&mut pacer, 2_500, CALL).1), (1, Some(ms(10))));
}

#[test]
fn a_breaker_keeps_its_state_its_window_and_its_probe() {
    let mut breaker = CountBreaker::<4>::new().open_for(ms(1_000));
    assert!(ends(&mut breaker, 0, Outcome::Failure));
    breaker.reconfigure(
        at(1),
        CountBreaker::new().open_for(ms(1_000)).min_calls(2).failure_rate(Share::percent(100)),
    );
    assert!(ends(&mut breaker, 1, Outcome::Failure));

    breaker.reconfigure(at(2), CountBreaker::new().open_for(ms(9_000)));
    assert_eq!(refusal(&mut breaker, 2, CALL), (Reason::BreakerOpen, Some(ms(999))));
    let mut probe = breaker.admit(at(1_001), CALL).unwrap();
    breaker.reconfigure(at(1_002), CountBreaker::new());
    assert_eq!(admitted(&mut breaker, 1_002, 1), 0);
    breaker.finish(at(1_003), &mut probe, Outcome::Success);
    assert_eq!(breaker.state(at(1_003)), BreakerState::Closed);
}

#[test]
fn a_table_of_another_size_and_seed_keeps_every_key_limited() {
    let bucket = || TokenBucket::new(Rate::per_hour(1), 1);
    for (before, after) in [(100, 1_000), (1_000, 100), (100, 3), (3, 170)] {
        let mut table = HeapKeyed::new(bucket(), before);
        let spent: Vec<_> = (0..300).filter(|key| table.try_acquire(at(0), *key, 1).is_ok()).collect();
        table.reconfigure(at(1), HeapKeyed::new(bucket(), after));
        assert!(spent.iter().all(|key| table.try_acquire(at(2), *key, 1).is_err()), "{before} to {after}");
    }
}

/// A device that wakes every 7 minutes, with its clock back at zero, and sends all that it may.
fn sent_in_a_day<P: Policy + Persist>(new: impl Fn() -> P) -> usize {
    let mut page = saved(&new(), 0);
    let wakings = (0..24 * 60 / 7).map(|waking| {
        let mut guard = new();
        guard.restore(at(0), ms(if waking == 0 { 0 } else { 7 * 60_000 - 5 }), &page).unwrap();
        let sent = admitted(&mut guard, 0, 100);
        page = saved(&guard, 5);
        sent
    });
    wakings.sum()
}

#[test]
fn limits_hold_and_expire_on_time_through_repeated_restarts() {
    let rate = Rate::per_hour(10);
    assert_eq!(sent_in_a_day(|| TokenBucket::new(rate, 10)), 10 + 238);
    assert_eq!(sent_in_a_day(|| FixedWindow::new(rate)), 240);
    // A spend is back at the first waking after it expires, which makes a cycle of 63 minutes.
    assert_eq!(sent_in_a_day(|| SlidingLog::<4>::new(rate)), 230);
    let mut unbroken = SlidingWindow::<10>::new(rate);
    let expected: usize =
        (0..24 * 60 / 7).map(|waking| admitted(&mut unbroken, waking * 7 * 60_000, 100)).sum();
    assert_eq!(sent_in_a_day(|| SlidingWindow::<10>::new(rate)), expected);
}

#[test]
fn a_restart_keeps_waits_and_switches_but_not_calls_in_flight() {
    let new = || {
        (
            Switch::new(),
            touchy(),
            ExpiringBulkhead::new(2),
            FixedWindow::new(Rate::per_second(9)).block_for(ms(9_000)),
        )
    };
    let mut before = new();
    assert_eq!(admitted(&mut before, 5_000, 1), 1);
    assert!(ends(&mut before, 5_000, Outcome::Failure));
    before.3.charge(at(5_000), 9);
    assert_eq!(admitted(&mut before, 5_000, 1), 0);
    before.0.switch_off_below(Priority::Normal);

    let mut after = new();
    after.restore(at(10), ms(300), &saved(&before, 5_100)).unwrap();
    assert_eq!(refusal(&mut after.0, 10, LOW).0, Reason::SwitchedOff);
    assert_eq!(refusal(&mut after.1, 10, CALL), (Reason::BreakerOpen, Some(ms(600))));
    assert_eq!(admitted(&mut after.2, 10, 9), 2);
    assert_eq!(refusal(&mut after.3, 10, CALL), (Reason::Blocked, Some(ms(8_600))));
}

#[test]
fn a_probe_that_was_out_at_a_restart_is_sent_again() {
    let (mut before, mut after) = (touchy(), touchy());
    assert!(ends(&mut before, 0, Outcome::Failure) && admitted(&mut before, 1_000, 1) == 1);
    after.restore(at(0), ms(0), &saved(&before, 1_000)).unwrap();
    assert_eq!(admitted(&mut after, 0, 5), 1);
}

#[test]
fn bytes_that_were_changed_or_cut_short_are_refused_and_change_nothing() {
    let mut spent = TokenBucket::new(Rate::per_hour(1), 1);
    spent.charge(at(0), 1);
    let (bytes, mut fresh) = (saved(&spent, 0), TokenBucket::new(Rate::per_hour(1), 1));
    for index in 0..bytes.len() {
        let expected = Err(if index < 4 { RestoreError::NotSavedState } else { RestoreError::Corrupt });
        assert_eq!(fresh.restore(at(0), ms(0), &bytes[..index]), expected);
        for bit in 0..8 {
            let mut changed = bytes.clone();
            changed[index] ^= 1 << bit;
            assert_eq!(fresh.restore(at(0), ms(0), &changed), expected);
        }
    }
    assert_eq!(admitted(&mut fresh, 0, 1), 1);
    assert_eq!(spent.save(at(0), &mut [0; 50]).unwrap_err().needed(), bytes.len());
}

#[test]
fn bytes_from_a_later_format_are_refused_by_name() {
    let mut bytes = saved(&Switch::new(), 0);
    bytes[4] = 2;
    seal(&mut bytes);
    assert_eq!(Switch::new().restore(at(0), ms(0), &bytes), Err(RestoreError::UnknownVersion(2)));
}

#[test]
fn a_saved_table_that_claims_to_have_no_slots_is_passed_over() {
    let new = || Keyed::<_, 4>::new(TokenBucket::new(Rate::per_hour(1), 3), 1);
    let mut bytes = saved(&new(), 0);
    assert_eq!(std::mem::take(&mut bytes[104]), 4, "this is the number of slots");
    seal(&mut bytes);
    let mut table = new();
    table.restore(at(0), ms(0), &bytes).unwrap();
    assert_eq!(admitted(&mut table, 0, 9), 3);
}

/// Restarts `old` at 5,000 as `new`, on a clock that runs on.
fn restarted_as<P: Persist>(old: &impl Persist, mut new: P) -> P {
    new.restore(at(5_000), ms(0), &saved(old, 5_000)).unwrap();
    new
}

#[test]
fn another_algorithm_takes_on_what_was_spent() {
    fn left_in_each(old: &impl Persist) -> [usize; 4] {
        let rate = Rate::per_minute(10);
        [
            admitted(&mut restarted_as(old, TokenBucket::new(rate, 10)), 5_000, 99),
            admitted(&mut restarted_as(old, FixedWindow::new(rate)), 5_000, 99),
            admitted(&mut restarted_as(old, SlidingWindow::<4>::new(rate)), 5_000, 99),
            admitted(&mut restarted_as(old, SlidingLog::<4>::new(rate)), 5_000, 99),
        ]
    }
    let rate = Rate::per_hour(10);
    let mut old = (
        TokenBucket::new(rate, 10),
        FixedWindow::new(rate),
        SlidingWindow::<3>::new(rate),
        SlidingLog::<3>::new(rate),
    );
    assert_eq!(admitted(&mut old, 4_000, 3), 3);
    assert_eq!(
        [left_in_each(&old.0), left_in_each(&old.1), left_in_each(&old.2), left_in_each(&old.3)],
        [[7; 4]; 4]
    );
    assert_eq!(admitted(&mut restarted_as(&old.0, ExpiringBulkhead::new(5)), 5_000, 99), 5);
}

#[test]
fn a_shorter_window_forgets_what_lies_outside_it() {
    let mut log = SlidingLog::<4>::new(Rate::per_minute(10));
    log.charge(at(1_000), 4);
    log.charge(at(4_500), 1);
    let rate = Rate::new(10, ms(2_000));
    assert_eq!(admitted(&mut restarted_as(&log, FixedWindow::new(rate)), 5_000, 99), 9);
    assert_eq!(admitted(&mut restarted_as(&log, SlidingWindow::<4>::new(rate)), 5_000, 99), 9);
    assert_eq!(admitted(&mut restarted_as(&log, SlidingLog::<4>::new(rate)), 5_000, 99), 9);
}

#[test]
fn a_longer_window_does_not_bring_back_what_had_expired() {
    let mut log = SlidingLog::<4>::new(Rate::per_second(10));
    log.charge(at(4_000), 4);
    log.charge(at(4_001), 1);
    assert_eq!(admitted(&mut restarted_as(&log, SlidingLog::<4>::new(Rate::per_minute(10))), 5_000, 99), 9);
}

#[test]
fn a_window_that_is_aligned_to_utc_follows_the_new_offset() {
    let window = |clock_zero| FixedWindow::new(Rate::per_minute(1)).aligned_to_utc(ms(clock_zero));
    let mut before = window(10_000);
    before.charge(at(5_000), 1);
    assert_eq!(refusal(&mut restarted_as(&before, window(12_000)), 5_000, CALL).1, Some(ms(43_000)));
}

#[test]
fn named_keys_and_all_others_stay_limited_through_a_restart() {
    let bucket = || TokenBucket::new(Rate::per_hour(1), 1);
    let new =
        || Overrides::new(Keyed::<TokenBucket, 8>::new(bucket(), 7), [(Key::text("partner"), bucket())]);
    let mut before = new();
    assert!(["a", "partner"].iter().all(|key| before.admit(at(0), &CALL.key(*key)).is_ok()));
    let mut after = restarted_as(&before, new());
    assert_eq!(
        ["a", "partner", "b"].map(|key| after.admit(at(5_000), &CALL.key(key)).is_ok()),
        [false, false, true]
    );
}

#[test]
fn a_key_keeps_its_warmth_and_its_slot_until_it_has_cooled() {
    let new = || Keyed::<WarmUp, 2>::new(WarmUp::new(Rate::per_second(10), ms(1_000), 3), 7);
    let mut before = new();
    before.charge(at(2_500), "warm", 20);
    let mut after = restarted_as(&before, new());
    let gaps = ["newcomer", "warm"].map(|key| {
        after.charge(at(5_000), key, 1);
        after.usage(at(5_000), key).reset_after()
    });
    assert_eq!(gaps, [ms(280), ms(100)]);
    assert_eq!((after.try_acquire(at(9_000), "newcomer", 1), after.overflowed()), (Ok(()), 0));
}

#[test]
fn a_breaker_keeps_the_failures_that_its_new_window_can_hold() {
    fn failures_to_open(mut breaker: impl Policy) -> usize {
        (0..9).filter(|_| ends(&mut breaker, 5_000, Outcome::Failure)).count()
    }
    macro_rules! opening_at_five {
        ($breaker:expr) => {
            $breaker.min_calls(1).failure_count(5)
        };
    }
    let counted = || opening_at_five!(CountBreaker::<8>::new());
    let timed = |window| opening_at_five!(TimeBreaker::<10>::new(ms(window)));
    let mut old = (counted(), timed(10_000));
    assert!([500, 500, 4_500].iter().all(|millis| ends(&mut old, *millis, Outcome::Failure)));
    assert!((0..3).all(|_| ends(&mut old, 4_500, Outcome::Success)));

    assert_eq!(failures_to_open(restarted_as(&old.0, timed(1_000))), 2);
    assert_eq!(failures_to_open(restarted_as(&old.1, timed(20_000))), 2);
    assert_eq!(failures_to_open(restarted_as(&old.1, timed(2_000))), 4);
    // A time window does not know the order of its results.
    assert_eq!(failures_to_open(restarted_as(&old.1, counted())), 5);
}

#[test]
fn another_number_of_probes_starts_the_probing_again() {
    let mut before = CountBreaker::<1, 2>::new().open_for(ms(1_000));
    assert!(ends(&mut before, 0, Outcome::Failure) && ends(&mut before, 1_000, Outcome::Success));
    assert_eq!(admitted(&mut restarted_as(&before, CountBreaker::<1, 2>::new()), 5_000, 9), 1);
    let mut after = restarted_as(&before, CountBreaker::<1, 3>::new());
    assert!((0..2).all(|_| ends(&mut after, 5_000, Outcome::Success)));
    assert_eq!(admitted(&mut after, 5_000, 9), 1);
}

#[test]
fn what_started_empty_and_has_filled_stays_full() {
    let bucket = || TokenBucket::new(Rate::per_second(1), 5).start_empty();
    let new = || (bucket(), Keyed::<TokenBucket, 8>::new(bucket(), 7));
    let (mut before, mut after) = (new(), new());
    assert_eq!([before.0.usage(at(1)), before.1.usage(at(1), "a")].map(|usage| usage.remaining()), [0, 0]);

    after.restore(at(0), ms(0), &saved(&before, 60_000)).unwrap();
    before.1.reconfigure(at(60_000), new().1);
    let left = [
        after.0.usage(at(0)),
        after.1.usage(at(0), "a"),
        before.1.usage(at(60_000), "a"),
        after.1.usage(at(0), "b"),
    ];
    assert_eq!(left.map(|usage| usage.remaining()), [5, 5, 5, 0]);
}

#[test]
fn keys_that_have_cooled_leave_their_slots_to_others() {
    let warming = || WarmUp::new(Rate::per_second(10), ms(1_000), 3);
    for seed in 0..8 {
        let mut before = Keyed::<WarmUp, 32>::new(warming(), seed);
        (0..30).for_each(|key| before.charge(at(0), key, 1));
        before.charge(at(5_000), "busy", 1);
        let mut after = restarted_as(&before, Keyed::<WarmUp, 3>::new(warming(), seed));
        let answers = ["busy", "new"].map(|key| after.try_acquire(at(5_000), key, 1).is_ok());
        assert_eq!((answers, after.overflowed()), ([false, true], 0));
    }
}
