#![no_std]
#![no_main]

use weir_embedded::Bulkhead;

weir_chip_tests::probe!(static Bulkhead = Bulkhead::new(2));
