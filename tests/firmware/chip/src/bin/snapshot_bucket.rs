#![no_std]
#![no_main]

use weir_embedded::{Rate, TokenBucket};

weir_chip_tests::probe!(snapshot TokenBucket = TokenBucket::new(Rate::per_second(3), 5));
