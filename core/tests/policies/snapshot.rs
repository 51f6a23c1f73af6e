//! Sleep, with state alone.

use crate::*;

fn snapshot<P: Snapshot>(policy: &mut P, millis: u64) -> Vec<u8> {
    let mut bytes = vec![0; P::SNAPSHOT_LEN];
    assert_eq!(policy.snapshot(at(millis), &mut bytes), Ok(bytes.len()));
    bytes
}

/// One guard stays awake. Its twin often sleeps, and wakes on a clock that reads anything, with or without its RAM.
fn sleeps_unnoticed<P: Policy + Snapshot>(new: impl Fn() -> P) {
    let (mut admitted, mut refused) = (0, 0);
    for seed in 0..40 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut awake, mut sleeper, mut real, mut own) = (new(), new(), Instant::ZERO, Instant::ZERO);
        for step in 0..300 {
            let longest = [1, 30_000, 400_000, 3_000_000][random.usize(..4)];
            let gap = Duration::from_micros(random.u64(..longest));
            (real, own) = (real + gap, own + gap);
            if step > 0 && random.bool() {
                let mut bytes = vec![0; P::SNAPSHOT_LEN];
                sleeper.snapshot(own, &mut bytes).unwrap();
                let slept = Duration::from_micros(random.u64(..longest));
                (real, own) = (real + slept, Instant::from_micros(random.u64(..longest)));
                if random.bool() {
                    sleeper = new();
                }
                sleeper.resume(own, slept, &bytes).unwrap();
            }
            let call = Call::new().cost(random.u32(1..4)).key(random.u64(..6));
            let outcome = if random.u8(..3) == 0 { Outcome::Failure } else { Outcome::Success };
            let decide = |guard: &mut P, now| {
                let mut ticket = guard.admit(now, &call)?;
                guard.finish(now, &mut ticket, outcome);
                Ok::<_, Refusal>(ticket.wait())
            };
            let verdict = decide(&mut awake, real);
            assert_eq!(
                decide(&mut sleeper, own),
                verdict,
                "{}, seed {seed}, step {step}",
                std::any::type_name::<P>()
            );
            *(if verdict.is_ok() { &mut admitted } else { &mut refused }) += 1;
        }
    }
    assert!(admitted > 500 && refused > 100, "{}: {admitted} and {refused}", std::any::type_name::<P>());
}

const RATE: Rate = Rate::new(7, Duration::from_micros(2_000_003));

#[test]
fn sleep_changes_no_decision_of_a_limiter() {
    sleeps_unnoticed(|| TokenBucket::new(RATE, 5));
    sleeps_unnoticed(|| TokenBucket::new(RATE, 5).start_empty().block_for(ms(900)));
    sleeps_unnoticed(|| LeakyBucket::new(RATE).queue(2));
    sleeps_unnoticed(|| WarmUp::new(RATE, ms(3_000), 3).max_wait(ms(500)));
    sleeps_unnoticed(|| FixedWindow::new(RATE).block_for(ms(900)));
    sleeps_unnoticed(|| SlidingWindow::<3>::new(RATE).reserve(1));
    sleeps_unnoticed(|| SlidingLog::<7>::new(RATE).block_for(ms(900)));
    sleeps_unnoticed(|| SlidingLog::<3>::new(RATE).start_empty());
    sleeps_unnoticed(|| MinOffTime::new(ms(700)));
}

#[test]
fn sleep_changes_no_decision_of_a_table_a_breaker_or_a_whole_guard() {
    let slow = Rate::new(3, ms(5_000));
    sleeps_unnoticed(|| Keyed::<_, 4>::new(TokenBucket::new(slow, 3), 7));
    sleeps_unnoticed(|| Keyed::<_, 64>::new(SlidingWindow::<2>::new(slow), 7));
    sleeps_unnoticed(|| Keyed::<_, 8>::new(SlidingLog::<2>::new(slow), 7));
    sleeps_unnoticed(|| CountBreaker::<5, 2>::new().open_for(ms(800)).max_open_for(ms(5_000)));
    sleeps_unnoticed(|| TimeBreaker::<4>::new(ms(4_000)).consecutive_failures(2));
    sleeps_unnoticed(|| {
        let named = [(Key::Number(1), FixedWindow::new(RATE)), (Key::Number(2), FixedWindow::new(slow))];
        let bands = Overrides::new(Keyed::<_, 2>::new(FixedWindow::new(RATE), 7), named);
        let inner = (Retry::new(2), Bulkhead::new(1), bands, Timeout::new(ms(5)));
        Measured::new(DefaultPriority::new(Queued::<_, 1>::new(inner), Priority::Low))
    });
}

#[test]
fn a_long_log_rounds_against_the_caller_by_under_a_millisecond() {
    let new = || SlidingLog::<2>::new(Rate::per_day(1));
    let (mut before, mut after) = (new(), new());
    before.try_acquire(Instant::from_micros(7), 1).unwrap();
    after.resume(at(0), ms(0), &snapshot(&mut before, 1)).unwrap();
    let [exact, kept] =
        [before.usage(at(1)), after.usage(at(0))].map(|usage| usage.reset_after().as_micros());
    assert!((exact..exact + 32).contains(&kept), "{exact} and {kept}");
}

#[test]
fn a_window_on_utc_follows_the_new_clock() {
    let new = |zero| FixedWindow::new(Rate::per_second(1)).aligned_to_utc(ms(zero));
    let mut before = new(200);
    before.try_acquire(at(100), 1).unwrap();
    let bytes = snapshot(&mut before, 100);
    for (slept, left) in [(699, 0), (700, 1)] {
        let mut after = new(300 + slept);
        after.resume(at(0), ms(slept), &bytes).unwrap();
        assert_eq!(after.usage(at(0)).remaining(), left);
    }
}

#[test]
fn any_damage_is_refused_with_its_cause_and_changes_nothing() {
    let new = || TokenBucket::new(Rate::per_hour(1), 5);
    let (mut before, mut after) = (new(), new());
    before.try_acquire(at(0), 4).unwrap();
    after.try_acquire(at(0), 2).unwrap();
    let bytes = snapshot(&mut before, 0);
    assert_eq!(bytes.len(), 24);
    for bit in 0..bytes.len() * 8 {
        let mut damaged = bytes.clone();
        damaged[bit / 8] ^= 1 << (bit % 8);
        let cause = match bit / 8 {
            0 => RestoreError::NotSavedState,
            1 => RestoreError::UnknownVersion(damaged[1].into()),
            _ => RestoreError::Corrupt,
        };
        assert_eq!(after.resume(at(0), ms(0), &damaged), Err(cause));
    }
    for length in 2..bytes.len() {
        assert_eq!(after.resume(at(0), ms(0), &bytes[..length]), Err(RestoreError::Corrupt));
    }
    for other in [&[][..], &[0; 24], &[0xff; 24], &saved(&before, 0)] {
        assert_eq!(after.resume(at(0), ms(0), other), Err(RestoreError::NotSavedState));
    }
    assert_eq!(after.snapshot(at(0), &mut [0; 23]).unwrap_err().needed(), 24);
    assert_eq!(after.usage(at(0)).remaining(), 3);
}

#[test]
fn other_settings_another_order_and_another_length_are_refused() {
    let bucket = |burst| TokenBucket::new(Rate::per_hour(1), burst);
    let bytes = snapshot(&mut [bucket(1), bucket(2)], 0);
    let changed = Err(RestoreError::SettingsChanged);
    assert_eq!([bucket(1), bucket(3)].resume(at(0), ms(0), &bytes), changed);
    assert_eq!([bucket(2), bucket(1)].resume(at(0), ms(0), &bytes), changed);
    assert_eq!([bucket(1), bucket(2), bucket(3)].resume(at(0), ms(0), &bytes), changed);
    assert_eq!(bucket(1).resume(at(0), ms(0), &bytes), changed);
    assert_eq!((bucket(1), Timeout::new(ms(1)), bucket(2)).resume(at(0), ms(0), &bytes), Ok(()));

    let named = |key| Overrides::new(bucket(1), [(Key::text(key), bucket(2))]);
    assert_eq!(named("b").resume(at(0), ms(0), &snapshot(&mut named("a"), 0)), changed);
}

#[test]
fn a_limiter_that_starts_empty_is_empty_unless_it_resumes() {
    let new = || TokenBucket::new(Rate::per_second(1), 5).start_empty();
    let bytes = snapshot(&mut new(), 0);
    let (mut resumed, mut refused) = (new(), new());
    resumed.resume(at(0), ms(5_000), &bytes).unwrap();
    refused.resume(at(0), ms(5_000), &bytes[1..]).unwrap_err();
    assert_eq!([admitted(&mut resumed, 0, 9), admitted(&mut refused, 0, 9)], [5, 0]);
}

#[test]
fn a_retry_draws_the_same_pauses_and_keeps_its_deadline_though_the_device_sleeps_through_them() {
    let new = || (Retry::new(9).seed(3).deadline(ms(3_000)), Backoff::new());
    let (mut awake, mut sleeper, mut now, mut pauses) = (new(), new(), at(5), 0);
    loop {
        let pause = awake.1.next_pause(&mut awake.0, now);
        assert_eq!(sleeper.1.next_pause(&mut sleeper.0, at(2)), pause);
        let Some(pause) = pause else { break };
        // It is woken early, and then its timer is late. Each kind of saving is tried.
        let (bytes, page) = (snapshot(&mut sleeper, 2), saved(&sleeper, 2));
        for slept in [ms(1), pause + ms(400)] {
            sleeper = new();
            match pauses % 2 {
                0 => sleeper.resume(at(2), slept, &bytes).unwrap(),
                _ => _ = sleeper.restore(at(2), slept, &page).unwrap(),
            }
            assert_eq!(sleeper.1.pause_left(at(2)), pause - slept);
        }
        (now, pauses) = (now + pause + ms(400), pauses + 1);
    }
    assert_eq!((pauses, sleeper.1.failures()), (4, 0));
}

#[test]
fn a_backoff_s_retries_earn_no_budget() {
    let (mut retry, mut backoff) = (Retry::new(9).budget(Share::percent(100), 2), Backoff::new());
    let attempts = (1..9).find(|_| {
        retry.admit(at(0), &backoff.mark(Call::new())).unwrap();
        backoff.next_pause(&mut retry, at(0)).is_none()
    });
    assert_eq!(attempts, Some(3));
}

#[test]
fn a_relay_that_was_on_stays_off_for_the_whole_time_after_a_reset() {
    let new = || MinOffTime::new(ms(1_000));
    let mut relay = new();
    relay.admit(at(0), CALL).unwrap();
    assert_eq!(refusal(&mut relay, 9_000, CALL), (Reason::BulkheadFull, None));
    let (mut resumed, mut restored) = (new(), new());
    resumed.resume(at(0), ms(60_000), &snapshot(&mut relay, 9_000)).unwrap();
    restored.restore(at(0), ms(60_000), &saved(&relay, 9_000)).unwrap();
    for mut relay in [resumed, restored, new().start_off()] {
        assert_eq!(refusal(&mut relay, 1, CALL), (Reason::RateLimited, Some(ms(999))));
    }
}

#[test]
fn only_a_call_that_never_started_spares_a_relay_its_off_time() {
    let mut relay = MinOffTime::new(ms(1_000));
    let mut withdrawn = relay.admit(at(0), CALL).unwrap();
    relay.withdraw(at(0), &mut withdrawn);
    let mut refunded = relay.admit(at(0), CALL).unwrap();
    relay.refund(at(0), &mut refunded);
    relay.finish(at(10), &mut refunded, Outcome::Cancelled);
    assert_eq!(
        [ends(&mut relay, 1_009, Outcome::Ignored), ends(&mut relay, 1_010, Outcome::Ignored)],
        [false, true]
    );
    assert!(!ends(&mut relay, 2_009, Outcome::Success));
}

#[test]
fn threads_with_guards_of_their_own_never_overspend_a_shared_policy() {
    static DAILY: SharedPolicy<FixedWindow> = SharedPolicy::new(FixedWindow::new(Rate::per_day(5_000)));
    let spend = || {
        let mut guard = (TokenBucket::new(Rate::per_day(1), 9_000), &DAILY);
        let calls = admitted(&mut guard, 0, 2_500);
        assert_eq!(guard.0.usage(at(0)).remaining() as usize, 9_000 - calls);
        calls
    };
    let threads: Vec<_> = (0..4).map(|_| std::thread::spawn(spend)).collect();
    assert_eq!(threads.into_iter().map(|thread| thread.join().unwrap()).sum::<usize>(), 5_000);
}

#[test]
fn named_state_is_restored_by_name_and_resumed_only_under_the_same_names() {
    static FIRST: SharedPolicy<TokenBucket> = SharedPolicy::new(TokenBucket::new(Rate::per_day(1), 9));
    static SECOND: SharedPolicy<TokenBucket> = SharedPolicy::new(TokenBucket::new(Rate::per_day(1), 9));
    let state = |names: [&'static str; 2]| {
        [Named::new(names[0], |visit| FIRST.with(visit)), Named::new(names[1], |visit| SECOND.with(visit))]
    };
    let left = || [&FIRST, &SECOND].map(|bucket| bucket.with(|bucket| bucket.usage(at(0)).remaining()));
    assert_eq!([admitted(&mut &FIRST, 0, 1), admitted(&mut &SECOND, 0, 2)], [1, 2]);
    let (bytes, page) = (snapshot(&mut state(["a", "b"]), 0), saved(&state(["a", "b"]), 0));

    assert_eq!(state(["b", "c"]).resume(at(0), ms(0), &bytes), Err(RestoreError::SettingsChanged));
    assert_eq!(state(["b", "a"]).restore(at(0), ms(0), &page).unwrap().dropped(), 0);
    assert_eq!(left(), [7, 8]);
    assert_eq!(state(["a", "c"]).restore(at(0), ms(0), &page).unwrap().dropped(), 1);
    assert_eq!(left(), [8, 8]);
}

#[test]
fn a_table_takes_a_new_seed_only_until_it_has_a_key() {
    let new = |seed| Keyed::<_, 4>::new(TokenBucket::new(Rate::per_day(1), 1), seed);
    let (mut table, mut twin) = (new(0), new(9));
    table.reseed(9);
    assert_eq!([admitted(&mut table, 0, 2), admitted(&mut twin, 0, 2)], [1, 1]);
    table.reseed(5);
    assert_eq!(snapshot(&mut table, 0), snapshot(&mut twin, 0));
}

/// Every release resumes these bytes.
#[test]
fn a_snapshot_of_format_1_is_read_and_written() {
    let rate = Rate::per_hour(10);
    let new = || {
        let drains = (TokenBucket::new(rate, 5), LeakyBucket::new(rate), WarmUp::new(rate, ms(60_000), 3));
        let windows = (FixedWindow::new(rate), SlidingWindow::<3>::new(rate), SlidingLog::<3>::new(rate));
        let keys = Overrides::new(
            Keyed::<_, 2>::new(FixedWindow::new(rate), 7),
            [(Key::text("a"), drains.0.clone())],
        );
        let breakers = (touchy(), TimeBreaker::<2>::new(ms(9_000)));
        (
            (drains, windows, keys, breakers, Retry::new(3), Switch::new(), MinOffTime::new(ms(9_000))),
            Backoff::new(),
        )
    };
    let (mut before, mut after) = (new(), new());
    let mut ticket = before.0.admit(at(1_500), &Call::new().cost(2)).unwrap();
    before.0.finish(at(1_600), &mut ticket, Outcome::Failure);
    before.1.next_pause(&mut before.0, at(1_600)).unwrap();
    before.0.5.switch_off_below(Priority::Normal);
    let sample = include_bytes!("../../../tests/formats/snapshot-1.bin");
    assert_eq!(snapshot(&mut before, 1_610), sample);

    after.resume(at(0), ms(10), sample).unwrap();
    assert_eq!(after.1.pause_left(at(0)), before.1.pause_left(at(1_620)));
    assert_eq!(after.0.0.0.usage(at(0)), before.0.0.0.usage(at(1_620)));
    assert_eq!(after.0.1.2.usage(at(0)), before.0.1.2.usage(at(1_620)));
    assert_eq!(refusal(&mut after.0.3, 0, CALL), (Reason::BreakerOpen, Some(ms(980))));
    assert_eq!(refusal(&mut after.0, 0, LOW).0, Reason::SwitchedOff);
}

/// Every release restores these bytes.
#[test]
fn named_state_of_format_1_is_read_and_written() {
    static RELAY: SharedPolicy<MinOffTime> = SharedPolicy::new(MinOffTime::new(ms(9_000)));
    static JOIN: SharedPolicy<Backoff> = SharedPolicy::new(Backoff::new());
    let mut state =
        (Named::new("relay", |visit| RELAY.with(visit)), Named::new("join", |visit| JOIN.with(visit)));
    let sample = include_bytes!("../../../tests/formats/named-1.bin");
    assert!(ends(&mut &RELAY, 500, Outcome::Success));
    JOIN.with(|join| join.next_pause(&mut Retry::new(2).jitter(Share::percent(0)), at(500)));
    assert_eq!(saved(&state, 510), sample);

    assert_eq!(state.restore(at(2_000), ms(20), sample).unwrap().dropped(), 0);
    assert_eq!(refusal(&mut &RELAY, 2_000, CALL), (Reason::RateLimited, Some(ms(8_970))));
    assert_eq!(JOIN.with(|join| (join.failures(), join.pause_left(at(2_000)))), (1, ms(70)));
}
