#![no_std]
#![no_main]

use weir_embedded::{Duration, TimeBreaker};

weir_chip_tests::probe!(static TimeBreaker<10> = TimeBreaker::new(Duration::from_secs(10)));
