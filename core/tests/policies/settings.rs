use std::panic::catch_unwind;

use weir_core::*;

use crate::*;

fn tune(policy: &mut impl Policy, millis: u64, setting: Setting) {
    policy.tune(at(millis), Tuning::new(0, setting)).unwrap();
}

#[test]
fn by_default_a_breaker_wants_20_calls_waits_5_seconds_and_gives_a_probe_60() {
    let mut breaker = TimeBreaker::<10>::new(ms(1_000));
    assert_eq!((0..99).filter(|_| ends(&mut breaker, 0, Outcome::Failure)).count(), 20);
    assert_eq!([4_999, 5_000, 69_999, 70_000].map(|millis| admitted(&mut breaker, millis, 9)), [0, 1, 0, 1]);
}

#[test]
fn a_breakers_counts_are_from_1_to_65535() {
    let is_taken = |count| catch_unwind(|| touchy().consecutive_failures(count)).is_ok();
    assert_eq!([0, 1, 65_535, 65_536].map(is_taken), [false, true, true, false]);
}

#[test]
fn the_last_value_given_for_a_setting_holds() {
    assert_eq!(admitted(&mut LeakyBucket::new(Rate::per_second(1)).queue(5).queue(2), 0, 9), 3);
}

#[test]
fn tuning_a_bucket_keeps_its_tokens_and_its_other_settings() {
    let mut bucket = TokenBucket::new(Rate::per_second(1), 5).reserve(2);
    assert_eq!(admitted(&mut bucket, 0, 9), 3);
    tune(&mut bucket, 0, Setting::Rate(Rate::per_second(3)));
    assert_eq!([0, 1_000, 9_000].map(|millis| admitted(&mut bucket, millis, 9)), [0, 3, 3]);
    tune(&mut bucket, 9_000, Setting::RateAndBurst(Rate::per_second(1), 8));
    assert_eq!([9_000, 10_000, 99_000].map(|millis| admitted(&mut bucket, millis, 9)), [0, 1, 6]);
}

#[test]
fn tuning_a_table_changes_every_key_but_the_named_ones() {
    let bucket = || TokenBucket::new(Rate::per_second(1), 1);
    let mut tenants =
        Overrides::new(Keyed::<TokenBucket, 8>::new(bucket(), 7), [(Key::text("partner"), bucket())]);
    assert!(["a", "partner"].iter().all(|key| tenants.admit(at(0), &CALL.key(*key)).is_ok()));
    tune(&mut tenants, 0, Setting::Rate(Rate::per_second(10)));
    let waits = ["a", "partner"].map(|key| refusal(&mut tenants, 0, &CALL.key(key)).1);
    assert_eq!(waits, [Some(ms(100)), Some(ms(1_000))]);
}

#[test]
fn tuning_a_bulkhead_keeps_its_calls_in_flight_and_their_expiry() {
    let mut bulkhead = ExpiringBulkhead::new(1).max_hold(ms(300));
    assert_eq!(admitted(&mut bulkhead, 0, 9), 1);
    tune(&mut bulkhead, 200, Setting::MaxConcurrent(3));
    assert_eq!([200, 399, 400].map(|millis| admitted(&mut bulkhead, millis, 9)), [2, 0, 1]);
}

#[test]
fn a_shorter_wait_has_an_open_breaker_try_again_sooner() {
    let mut breaker = touchy();
    assert!(ends(&mut breaker, 0, Outcome::Failure));
    tune(&mut breaker, 100, Setting::OpenFor(ms(200)));
    assert_eq!(refusal(&mut breaker, 100, CALL), (Reason::BreakerOpen, Some(ms(200))));
}

#[test]
fn a_tuning_that_does_not_fit_is_refused_by_name_and_changes_nothing() {
    let mut guard = (touchy(), TokenBucket::new(Rate::per_second(1), 5).reserve(2));
    let fault = |(policy, setting)| guard.tune(at(0), Tuning::new(policy, setting)).unwrap_err().field();
    let tunings = [
        (0, Setting::Rate(Rate::per_second(9))),
        (0, Setting::OpenFor(ms(0))),
        (1, Setting::OpenFor(ms(1))),
        (1, Setting::RateAndBurst(Rate::per_second(9), 1)),
    ];
    assert_eq!(tunings.map(fault), ["policy", "open_for", "policy", "reserve"]);
    assert_eq!(admitted(&mut guard, 0, 9), 3);
}

#[test]
fn tuning_keeps_a_window_on_utc_or_is_refused() {
    let mut window = FixedWindow::new(Rate::per_minute(1)).aligned_to_utc(ms(70_000));
    window.charge(at(0), 9);
    tune(&mut window, 0, Setting::Rate(Rate::per_minute(2)));
    assert_eq!(window.usage(at(0)).reset_after(), ms(50_000));
    tune(&mut window, 0, Setting::Rate(Rate::new(2, ms(6_000))));
    assert_eq!(window.usage(at(0)).reset_after(), ms(2_000));
    assert_eq!(
        window.tune(at(0), Tuning::new(0, Setting::Rate(Rate::per_hour(2)))).unwrap_err().field(),
        "rate"
    );
}
