#![no_std]
#![no_main]

use weir_embedded::{Gauge, SystemProtection};

weir_chip_tests::probe!(static SystemProtection<1> = SystemProtection::new([Gauge::below(20)]).max_concurrent(2));
