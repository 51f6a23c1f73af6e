#![no_std]
#![no_main]

use weir_embedded::{Bulkhead, CountBreaker, Rate, TokenBucket};

weir_chip_tests::probe!(
    static (CountBreaker<16>, Bulkhead, TokenBucket) =
        (CountBreaker::new(), Bulkhead::new(2), TokenBucket::new(Rate::per_second(3), 5))
);
