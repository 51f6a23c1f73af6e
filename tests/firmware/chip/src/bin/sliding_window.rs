#![no_std]
#![no_main]

use weir_embedded::{Rate, SlidingWindow};

weir_chip_tests::probe!(static SlidingWindow<10> = SlidingWindow::new(Rate::per_second(4)));
