#![no_std]
#![no_main]

use weir_embedded::{LeakyBucket, Rate};

weir_chip_tests::probe!(static LeakyBucket = LeakyBucket::new(Rate::per_second(3)));
