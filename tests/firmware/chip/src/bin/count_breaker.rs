#![no_std]
#![no_main]

use weir_embedded::CountBreaker;

weir_chip_tests::probe!(static CountBreaker<16> = CountBreaker::new());
