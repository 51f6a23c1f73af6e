//! A token bucket's snapshot, and then its resumption. A call that the script fails finds the bytes damaged.

#![no_std]
#![no_main]

use core::hint::black_box;

use weir_embedded::{Duration, Outcome, Rate, Snapshot, TokenBucket};

static mut NODE: (TokenBucket, [u8; TokenBucket::SNAPSHOT_LEN]) =
    (TokenBucket::new(Rate::per_second(3), 5), [0; _]);

weir_chip_tests::probe!(|outcome| {
    let now = weir_embedded::Clock::now(&weir_chip_tests::Scripted);
    // SAFETY: there are no interrupts, so this is the only reference.
    let (bucket, retained) = unsafe { &mut *black_box(&raw mut NODE) };
    _ = black_box(bucket.snapshot(now, black_box(retained)));
    retained[7] ^= u8::from(outcome == Some(Outcome::Failure));
    black_box(bucket.resume(now, black_box(Duration::from_secs(60)), black_box(retained))).is_ok()
});
