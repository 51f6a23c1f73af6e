#![no_std]
#![no_main]

use weir_embedded::{FixedWindow, Rate};

weir_chip_tests::probe!(static FixedWindow = FixedWindow::new(Rate::per_second(4)));
