#![no_std]
#![no_main]

use reliakit_ratelimit::RateLimiter;

weir_chip_tests::probe!(
    static mut RateLimiter = RateLimiter::new(5, 1, 333_333);
    |bucket, now| bucket.try_acquire(now.as_micros(), 1)
);
