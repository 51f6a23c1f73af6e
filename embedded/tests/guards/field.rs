//! Life in the field: messages that change limits, sleep, and a duty cycle.

use weir_embedded::message::{self, DecodeError, MAX_LEN};

use crate::*;

/// Every release reads these bytes.
#[test]
fn messages_of_format_1_are_read_and_written() {
    for (bytes, policy, setting) in [
        (&[1, 2, 0, 5, 0xc0, 0x84, 0x3d][..], 2, Setting::Rate(Rate::per_second(5))),
        (&[1, 0, 1, 5, 0xc0, 0x84, 0x3d, 0xac, 2], 0, Setting::RateAndBurst(Rate::per_second(5), 300)),
        (&[1, 7, 2, 4], 7, Setting::MaxConcurrent(4)),
        (&[1, 1, 3, 0x90, 0x4e], 1, Setting::Timeout(ms(10))),
        (&[1, 1, 4, 0xc0, 0x84, 0x3d], 1, Setting::OpenFor(ms(1_000))),
        (&[1, 0, 5, 2, 5, 0xc0, 0x84, 0x3d], 0, Setting::OverrideRate(2, Rate::per_second(5))),
        (&[1, 0, 6, 2, 5, 0xc0, 0x84, 0x3d, 9], 0, Setting::OverrideRateAndBurst(2, Rate::per_second(5), 9)),
    ] {
        assert_eq!(message::decode(bytes), Ok(Tuning::new(policy, setting)));
        assert_eq!(message::encode(Tuning::new(policy, setting), &mut [0; MAX_LEN]), bytes);
    }
    let longest =
        Setting::OverrideRateAndBurst(255, Rate::new(u32::MAX, Duration::LONGEST_SETTING), u32::MAX);
    assert_eq!(message::encode(Tuning::new(255, longest), &mut [0; MAX_LEN]).len(), 21);
}

#[test]
fn bad_messages_name_their_fault() {
    for (bytes, error) in [
        (&[][..], DecodeError::CutShort),
        (&[1, 0, 0, 5, 0xc0], DecodeError::CutShort),
        (&[2, 0, 2, 4], DecodeError::UnknownVersion(2)),
        (&[1, 0, 2, 4, 0, 0], DecodeError::Trailing(2)),
        (&[1, 0, 99, 4], DecodeError::BadSetting),
        (&[1, 0, 0, 0, 1], DecodeError::BadSetting),
    ] {
        assert_eq!(message::decode(bytes), Err(error));
    }
}

#[test]
fn tuning_one_override_leaves_the_others_and_what_it_has_spent() {
    let bucket = || TokenBucket::new(Rate::per_hour(1), 2);
    let named = ["a", "b"].map(|key| (Key::text(key), bucket()));
    let (mut guard, now) =
        ((Bulkhead::new(9), Overrides::new(Keyed::<_, 2>::new(bucket(), 7), named)), Instant::ZERO);
    ["a", "b", "c"].iter().for_each(|key| _ = guard.admit(now, &Call::new().key(key).cost(2)).unwrap());

    let faster = |index| Setting::OverrideRateAndBurst(index, Rate::per_second(1), 5);
    assert_eq!(guard.tune(now, Tuning::new(1, faster(1))), Ok(()));
    assert_eq!(guard.tune(now, Tuning::new(1, faster(2))).unwrap_err().field(), "overrides");
    assert!(bucket().tune(now, Tuning::new(0, faster(0))).is_err());
    let waits = ["a", "b", "c"].map(|key| guard.admit(now, &Call::new().key(key)).unwrap_err().retry_after());
    assert_eq!(waits, [3_600_000, 1_000, 3_600_000].map(|millis| Some(ms(millis))));
}

#[test]
fn a_tuned_limit_keeps_what_was_spent_and_its_other_settings() {
    fn check<L: Policy>(limiter: L) {
        let mut guard = Measured::new((Bulkhead::new(9), limiter));
        let mut admitted = |setting: Option<Rate>, millis| {
            let now = Instant::from_millis(millis);
            setting.inspect(|rate| guard.tune(now, Tuning::new(1, Setting::Rate(*rate))).unwrap());
            std::iter::from_fn(|| {
                guard.admit(now, &Call::new().cost(9)).ok().map(|mut ticket| guard.release(now, &mut ticket))
            })
            .count()
        };
        assert!(admitted(None, 0) > 0);
        assert_eq!(admitted(Some(Rate::new(2, ms(1_000))), 0), 0);
        assert!(admitted(None, 2_000) > 0, "the old rate would take an hour");
    }
    let rate = Rate::per_hour(2);
    check(TokenBucket::new(rate, 2).count_calls());
    check(LeakyBucket::new(rate).count_calls());
    check(WarmUp::new(rate, ms(1_000), 1).count_calls());
    check(FixedWindow::new(rate).count_calls());
    check(SlidingWindow::<4>::new(rate).count_calls());
    check(SlidingLog::<4>::new(rate).count_calls());
    check(Keyed::<_, 4>::new(TokenBucket::new(rate, 2).count_calls(), 1));
}

#[tokio::test(start_paused = true)]
async fn tuning_reaches_timeouts_breakers_and_the_tasks_in_a_queue() {
    let guard =
        shared(Queued::<_, 1>::new((Bulkhead::new(1), Timeout::new(ms(10)), CountBreaker::<1>::new())));
    let tune =
        |policy, setting| guard.with(|guard, now| guard.tune(now, Tuning::new(policy, setting))).unwrap();
    tune(1, Setting::Timeout(ms(70)));
    tune(2, Setting::OpenFor(ms(90)));
    let first = guard.try_acquire().unwrap();
    assert_eq!(first.deadline(), Instant::from_millis(70));

    let (second, ()) =
        tokio::join!(biased; guard.acquire(Call::new()), async { tune(0, Setting::MaxConcurrent(2)) });
    second.unwrap().finish(Outcome::Failure);
    assert_eq!(guard.try_acquire().unwrap_err().retry_after(), Some(ms(90)));
}

#[test]
fn a_setting_that_does_not_fit_is_refused_and_changes_nothing() {
    let rate = Rate::per_second(1);
    let mut guard = (
        TokenBucket::new(rate, 5).reserve(3),
        Bulkhead::new(1),
        Timeout::new(ms(1)),
        CountBreaker::<1>::new(),
    );
    let before = format!("{guard:?}");
    for (policy, setting, field) in [
        (0, Setting::RateAndBurst(rate, 0), "burst"),
        (0, Setting::RateAndBurst(rate, 2), "reserve"),
        (0, Setting::MaxConcurrent(1), "policy"),
        (1, Setting::MaxConcurrent(0), "max_concurrent"),
        (2, Setting::Timeout(Duration::ZERO), "timeout"),
        (3, Setting::OpenFor(Duration::MAX), "open_for"),
        (4, Setting::Rate(rate), "policy"),
    ] {
        assert_eq!(guard.tune(Instant::ZERO, Tuning::new(policy, setting)).unwrap_err().field(), field);
    }
    assert_eq!(format!("{guard:?}"), before);
}

#[test]
fn airtime_is_bounded_in_a_rolling_hour_on_a_device_that_sleeps_between_frames() {
    let mut page = [0xff; 512];
    let mut slept_at = 0;
    let mut frames_at = |minute: u64| {
        // Each waking is a fresh boot, with the clock at zero.
        let radio = blocking(SlidingLog::<16>::new(Rate::per_hour(36_000)));
        let slept = ms((minute - std::mem::replace(&mut slept_at, minute)) * 60_000);
        let restored = radio.with(|log, now| log.restore(now, slept, &page));
        assert_eq!(
            restored.map(|restored| restored.dropped()),
            if minute == 0 { Err(RestoreError::NotSavedState) } else { Ok(0) }
        );

        let wanted = if minute == 0 { 1 } else { 99 };
        let sent = (0..wanted).filter(|_| radio.try_acquire_with(Call::new().cost(2_790)).is_ok()).count();
        radio.with(|log, now| log.save(now, &mut page)).unwrap();
        sent
    };
    assert_eq!([0, 45, 59, 61].map(&mut frames_at), [1, 11, 0, 1]);

    page[100] ^= 1;
    assert_eq!(
        SlidingLog::<16>::new(Rate::per_hour(1)).restore(Instant::ZERO, ms(0), &page),
        Err(RestoreError::Corrupt)
    );
}
