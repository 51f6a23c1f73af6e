use std::collections::HashMap;

use fastrand::Rng;
use weir_core::*;

use crate::{for_seeds, spread};

const PERIOD: u64 = 1_000_000;

/// Gives each key a limiter of its own as well. Whatever the table admits, that limiter must admit too, and
/// while no key has overflowed they must agree exactly. Now and then the table is saved and restored.
fn compare<L: Policy + Clone, T: Policy + Persist + Clone>(
    rng: &mut Rng,
    alone: &L,
    fresh: &T,
    overflowed: impl Fn(&T) -> u64,
) {
    let (mut table, mut own, mut has_overflowed) = (fresh.clone(), HashMap::new(), false);
    let (keys, pace, mut now) = (spread(rng, 1, 200), spread(rng, 1, PERIOD / 10), Instant::ZERO);
    for _ in 0..1_000 {
        now = now + Duration::from_micros(spread(rng, 0, pace));
        if rng.u8(..100) == 0 {
            let mut bytes = vec![0; table.saved_len()];
            table.save(now, &mut bytes).unwrap();
            table = fresh.clone();
            table.restore(now, Duration::ZERO, &bytes).unwrap();
        }
        let key = spread(rng, 0, keys);
        let call = Call::new().key(key).cost(rng.u32(1..3));
        let own = own.entry(key).or_insert_with(|| alone.clone());
        let verdict = table.admit(now, &call).map(drop);
        has_overflowed |= overflowed(&table) > 0;
        if verdict.is_ok() || !has_overflowed {
            assert_eq!(verdict, own.admit(now, &call).map(drop));
        }
    }
}

macro_rules! tables_of {
    ($($name:ident: $limiter:expr,)+) => {$(
        #[test]
        fn $name() {
            for_seeds(30, |rng| {
                let (limiter, seed) = ($limiter, rng.u64(..));
                compare(rng, &limiter, &Keyed::<Limiter<_, _>, 4>::new(limiter.clone(), seed), KeyTable::overflowed);
                compare(rng, &limiter, &Keyed::<Limiter<_, _>, 64>::new(limiter.clone(), seed), KeyTable::overflowed);
            });
        }
    )+};
}

const RATE: Rate = Rate::new(3, Duration::from_micros(PERIOD));

tables_of! {
    no_key_gets_more_than_its_token_bucket: TokenBucket::new(RATE, 4),
    no_key_gets_more_than_its_leaky_bucket: LeakyBucket::new(RATE),
    no_key_gets_more_than_its_fixed_window: FixedWindow::new(RATE),
    no_key_gets_more_than_its_sliding_window: SlidingWindow::<7>::new(RATE),
    no_key_gets_more_than_its_sliding_log: SlidingLog::<3>::new(RATE),
    no_key_escapes_its_lock_out: TokenBucket::new(RATE, 4).block_for(Duration::from_secs(2)),
}

#[test]
fn no_key_has_more_in_flight_than_its_bulkhead_and_no_slot_leaks() {
    for_seeds(200, |rng| {
        let mut table = Keyed::<ExpiringBulkhead, 4>::new(ExpiringBulkhead::new(2), rng.u64(..));
        let mut in_flight = Vec::new();
        for _ in 0..500 {
            let key = rng.u64(..8);
            if rng.bool() {
                in_flight
                    .extend(table.admit(Instant::ZERO, &Call::new().key(key)).map(|ticket| (key, ticket)));
                assert!(in_flight.iter().filter(|(holder, _)| *holder == key).count() <= 2);
            } else if !in_flight.is_empty() {
                table.release(Instant::ZERO, &mut in_flight.swap_remove(rng.usize(..in_flight.len())).1);
            }
        }
        in_flight.iter_mut().for_each(|(_, ticket)| table.release(Instant::ZERO, ticket));
        assert!((0..8).all(|key| table.usage(Instant::ZERO, key).remaining() == 2));
    });
}
