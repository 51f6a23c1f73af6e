#![no_std]
#![no_main]

use weir_embedded::{Rate, SlidingLog};

weir_chip_tests::probe!(static SlidingLog<8> = SlidingLog::new(Rate::per_second(4)));
