//! A token bucket for each key, behind a lock on both sides. Keys are numbers, and come in a scattered order.

use governor::RateLimiter;
use weir_core::{Call, HeapKeyed, Keyed, Threaded, TokenBucket};

use crate::buckets::limit;
use crate::race::{Path, Quanta, Race, met, repeat};

/// Visits every key once before the timing starts, and then goes on round them.
fn over_keys(keys: u64, call: impl Fn(u64) -> bool) -> impl FnMut(u64) -> u64 {
    (0..keys).for_each(|key| _ = call(key));
    let mut random = 1u64;
    repeat(move || {
        random = random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        call(((random >> 32) * keys) >> 32)
    })
}

pub fn run(path: Path) {
    for (name, keys, target) in [("10,000 keys", 10_000, 1.5), ("1,000,000 keys", 1_000_000, 2.5)] {
        let Some(race) = Race::picked(name, path) else { continue };
        let (rate, burst, quota) = limit(path);
        let table = Threaded::with_clock(HeapKeyed::new(TokenBucket::new(rate, burst), keys), Quanta::new());
        let governor = RateLimiter::keyed(quota);
        let weir = &mut over_keys(keys.into(), |key| table.try_acquire_with(Call::new().key(key)).is_ok());
        race.run(
            weir,
            "governor",
            &mut over_keys(keys.into(), |key| governor.check_key(&key).is_ok()),
            Some(target),
        );
    }
}

pub fn report_size() {
    let bytes = (size_of::<Keyed<TokenBucket, 64>>() - size_of::<Keyed<TokenBucket, 32>>()) / 32;
    println!(
        "\nA token bucket's slot takes {bytes} bytes, and the target is at most 32: {}",
        met(bytes <= 32)
    );
}
