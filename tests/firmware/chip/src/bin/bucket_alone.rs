#![no_std]
#![no_main]

use weir_embedded::{Rate, TokenBucket};

weir_chip_tests::probe!(
    static mut TokenBucket = TokenBucket::new(Rate::per_second(3), 5);
    |bucket, now| bucket.try_acquire(now, 1).inspect_err(|refusal| _ = core::hint::black_box(refusal)).is_ok()
);
