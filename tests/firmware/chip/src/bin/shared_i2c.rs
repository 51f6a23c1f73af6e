#![no_std]
#![no_main]

use cortex_m::singleton;
use weir_chip_tests::{Scripted, i2c::Mock, i2c_probe};
use weir_embedded::{CountBreaker, Shared, SharedBus, SharedI2c};

type Guard = Shared<CountBreaker<8>, Scripted>;

static GUARD: Guard = Guard::new(CountBreaker::new());

i2c_probe!(
    read,
    SharedI2c<Mock, &Guard> = singleton!(: SharedBus<Mock> = SharedBus::new(Mock)).unwrap().i2c(&GUARD)
);
