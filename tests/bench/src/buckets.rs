//! One token bucket: given the time, and shared between threads.

use std::hint::black_box;
use std::num::NonZeroU32;

use governor::{Quota, RateLimiter};
use weir_core::{AtomicTokenBucket, Clock, Duration, Instant, Rate, TokenBucket};

use crate::race::{Path, Quanta, Race, on_two_threads, repeat};

/// A limit that is never reached, or one that is spent by the first call. Each side gets the same.
pub fn limit(path: Path) -> (Rate, u32, Quota) {
    match path {
        Path::Admitting => (
            Rate::per_second(1_000_000_000),
            1_000_000_000,
            Quota::per_second(NonZeroU32::new(1_000_000_000).unwrap()),
        ),
        Path::Refusing => {
            (Rate::per_hour(7), 1, Quota::per_hour(NonZeroU32::new(7).unwrap()).allow_burst(NonZeroU32::MIN))
        }
    }
}

/// Calls with a time that moves on by `step` microseconds each time.
fn ticking<T>(mut limiter: T, step: u64, call: impl Fn(&mut T, u64) -> bool) -> impl FnMut(u64) -> u64 {
    let mut now = 0;
    move |calls| {
        let mut at = now;
        now += calls * step;
        // The state and the settings stay in memory, as they would between real calls.
        repeat(|| {
            at += step;
            call(black_box(&mut limiter), at)
        })(calls)
    }
}

fn given_the_time(race: &Race, path: Path) {
    // Three tokens in each interval. While admitting, every call finds a refill.
    let (interval, step) = if path == Path::Admitting { (1_000, 1_001) } else { (100_000_000_000, 1) };
    let bucket = TokenBucket::new(Rate::new(3, Duration::from_micros(interval)), 5);
    let weir =
        &mut ticking(bucket, step, |bucket, now| bucket.try_acquire(Instant::from_micros(now), 1).is_ok());
    let peer = &mut ticking(reliakit_ratelimit::RateLimiter::new(5, 3, interval), step, |bucket, now| {
        bucket.try_acquire(now, 1)
    });
    race.run(weir, "reliakit-ratelimit", peer, Some(1.5));

    let gcra = &mut ticking([0, interval / 3, interval / 3 * 4], step, |[due, gap, tolerance], now| {
        let admits = *due <= now + *tolerance;
        if admits {
            *due = now.max(*due) + *gap;
        }
        admits
    });
    race.run(weir, "a bare inexact GCRA", gcra, None);
}

pub fn run(path: Path) {
    if let Some(race) = Race::picked("token bucket, time passed in", path) {
        given_the_time(&race, path);
    }

    let (rate, burst, quota) = limit(path);
    let (bucket, clock, governor) =
        (AtomicTokenBucket::new(rate, burst), Quanta::new(), RateLimiter::direct(quota));
    let weir = || black_box(&bucket).try_acquire(clock.now(), 1).is_ok();
    let peer = || black_box(&governor).check().is_ok();
    if let Some(race) = Race::picked("shared token bucket, 1 thread", path) {
        race.run(&mut repeat(weir), "governor", &mut repeat(peer), Some(1.0));
    }
    if let Some(race) = Race::picked("shared token bucket, 2 threads", path) {
        race.run(&mut on_two_threads(weir), "governor", &mut on_two_threads(peer), Some(1.0));
    }
}
