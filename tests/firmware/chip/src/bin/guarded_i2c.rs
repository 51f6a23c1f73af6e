#![no_std]
#![no_main]

use weir_chip_tests::{Scripted, i2c::Mock, i2c_probe};
use weir_embedded::{CountBreaker, Guarded, GuardedI2c, Shared};

type Guard = Shared<CountBreaker<8>, Scripted>;

static GUARD: Guard = Guard::new(CountBreaker::new());

i2c_probe!(read, GuardedI2c<Mock, &Guard> = Guarded::i2c(Mock, &GUARD));
