#![no_std]
#![no_main]

use weir_embedded::{Keyed, Rate, TokenBucket};

weir_chip_tests::probe!(static Keyed<TokenBucket, 8> = Keyed::new(TokenBucket::new(Rate::per_second(3), 5), 0x5eed));
