//! embassy's clock at 32,768 Hz, and a counter of one's own.

use std::pin::pin;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::task::{Context, Waker};

use crate::*;

/// embassy's own mock driver runs at 1 MHz, where no tick is a fraction of a microsecond.
struct WatchCrystal(AtomicU32);

impl embassy_time_driver::Driver for WatchCrystal {
    fn now(&self) -> u64 {
        self.0.load(Relaxed).into()
    }

    fn schedule_wake(&self, _: u64, _: &Waker) {}
}

embassy_time_driver::time_driver_impl!(static CRYSTAL: WatchCrystal = WatchCrystal(AtomicU32::new(0)));

#[test]
fn a_coarse_tick_loses_no_rate_and_wakes_no_task_early() {
    let tick = || CRYSTAL.0.fetch_add(1, Relaxed);
    let guards =
        [160, 170].map(|rate| Shared::<_, EmbassyClock>::new(TokenBucket::new(Rate::per_second(rate), 2)));
    let mut passed = [0; 2];
    for _ in 0..=10 * 32_768 {
        for (guard, passed) in guards.iter().zip(&mut passed) {
            *passed += std::iter::from_fn(|| guard.try_acquire().ok()).count();
        }
        tick();
    }
    assert_eq!(passed, [1_602, 1_702]);

    for micros in [1, 30, 31, 1_000, 15_625] {
        let deadline = EmbassyClock.now() + Duration::from_micros(micros);
        let mut sleep = pin!(EmbassyClock.wait_until(deadline));
        while EmbassyClock.now() < deadline {
            assert!(sleep.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
            tick();
        }
        assert!(sleep.poll(&mut Context::from_waker(Waker::noop())).is_ready());
    }
    assert!(
        pin!(EmbassyClock.wait_until(Instant::MAX))
            .poll(&mut Context::from_waker(Waker::noop()))
            .is_pending()
    );
}

#[test]
fn a_limit_holds_across_the_wrap_of_a_millisecond_counter() {
    static RAW: AtomicU32 = AtomicU32::new(0);
    static CLOCK: CounterClock = CounterClock::new(TickCounter::new(32, 1_000), || RAW.load(Relaxed));
    static RADIO: Shared<TokenBucket, &CounterClock> =
        Shared::with_clock(TokenBucket::new(Rate::per_second(1), 1), &CLOCK);

    let at = |raw| {
        RAW.store(raw, Relaxed);
        RADIO.try_acquire().map(drop).map_err(|refusal| refusal.retry_after())
    };
    assert_eq!([4_294_967_000, 200, 704].map(at), [Ok(()), Err(Some(ms(504))), Ok(())]);
}

#[test]
fn a_duration_rounds_up_to_a_tick_and_down_to_a_microsecond() {
    let ticks = |micros| embassy_time::Duration::from(Duration::from_micros(micros)).as_ticks();
    assert_eq!([0, 1, 30, 31, 15_625, 1_000_000].map(ticks), [0, 1, 1, 2, 512, 32_768]);

    let micros = |ticks| Duration::from(embassy_time::Duration::from_ticks(ticks)).as_micros();
    assert_eq!([0, 1, 2, 512, 32_768].map(micros), [0, 30, 61, 15_625, 1_000_000]);
    assert!((0..100_000).all(|count| ticks(micros(count)) == count));
}

#[test]
fn the_longest_durations_convert_without_overflow() {
    let for_ever = embassy_time::Duration::from(Duration::MAX);
    assert_eq!(u128::from(for_ever.as_ticks()), (u128::from(u64::MAX) * 32_768).div_ceil(1_000_000));
    assert_eq!([for_ever, embassy_time::Duration::MAX].map(Duration::from), [Duration::MAX; 2]);
}
