#![no_std]
#![no_main]

use weir_embedded::{Bulkhead, Queued};

weir_chip_tests::probe!(static Queued<Bulkhead, 4> = Queued::new(Bulkhead::new(2)));
