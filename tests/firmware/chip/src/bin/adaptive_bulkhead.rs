#![no_std]
#![no_main]

use weir_embedded::AdaptiveBulkhead;

weir_chip_tests::probe!(static AdaptiveBulkhead = AdaptiveBulkhead::new(1, 4));
