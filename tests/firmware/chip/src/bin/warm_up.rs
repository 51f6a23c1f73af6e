#![no_std]
#![no_main]

use weir_embedded::{Duration, Rate, WarmUp};

weir_chip_tests::probe!(static WarmUp = WarmUp::new(Rate::per_second(7), Duration::from_secs(5), 3));
