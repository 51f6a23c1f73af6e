use std::collections::HashMap;

use weir_core::*;

use crate::{for_seeds, saved, spread};

const PERIOD: u64 = 1_000_000;

/// Gives each key a limiter of its own as well. Whatever the table admits, that limiter must admit too, and
/// while no key has overflowed they must agree exactly. Now and then the table is restarted, or resized.
macro_rules! compare {
    ($rng:ident, $alone:ident, $slots:literal) => {
        let mut table = Keyed::<Limiter<_, _>, $slots>::new($alone.clone(), $rng.u64(..));
        let (fresh, mut own, mut is_exact) = (table.clone(), HashMap::new(), true);
        let (keys, pace, mut now) = (spread($rng, 1, 200), spread($rng, 1, PERIOD / 10), Instant::ZERO);
        for _ in 0..500 {
            now = now + Duration::from_micros(spread($rng, 0, pace));
            match $rng.u8(..200) {
                0 => table.reconfigure(now, fresh.clone()),
                1 => table.tune(now, Tuning::new(0, Setting::Rate(RATE))).unwrap(),
                2 => {
                    let bytes = saved(&std::mem::replace(&mut table, fresh.clone()), now);
                    table.restore(now, Duration::ZERO, &bytes).unwrap();
                }
                3 if $rng.u8(..4) == 0 => {
                    let mut other = HeapKeyed::new($alone.clone(), $rng.u32(1..100));
                    other.restore(now, Duration::ZERO, &saved(&table, now)).unwrap();
                    table.restore(now, Duration::ZERO, &saved(&other, now)).unwrap();
                    is_exact = false;
                }
                _ => {}
            }

            let key = spread($rng, 0, keys);
            let max_wait = if $rng.bool() { Duration::ZERO } else { Duration::MAX };
            let call = Call::new().key(key).cost($rng.u32(1..3)).max_wait(max_wait);
            let admitted = table.admit(now, &call);
            if is_exact && table.overflowed() > 0 {
                is_exact = false;
                let is_busy = |own: &&mut Limiter<_, _>| !(*own).clone().usage(now).reset_after().is_zero();
                assert!(own.values_mut().filter(is_busy).count() >= $slots.min(32) - 1, "it had room");
            }
            if admitted.is_err() && !is_exact {
                continue;
            }

            let own = own.entry(key).or_insert_with(|| $alone.clone());
            let expected = own.admit(now, &call);
            assert_eq!(admitted.map(drop), expected.map(drop));
            if let (Ok(mut ticket), Ok(mut own_ticket), cost @ ..3) = (admitted, expected, $rng.u32(..12)) {
                table.settle(now, &mut ticket, cost);
                own.settle(now, &mut own_ticket, cost);
            }
            if is_exact {
                assert_eq!(
                    (table.usage(now, key), table.peek(now, &call)),
                    (own.usage(now), own.peek(now, &call))
                );
            }
        }
    };
}

macro_rules! tables_of {
    ($($name:ident: $limiter:expr,)+) => {$(
        #[test]
        fn $name() {
            for_seeds(30, |rng| {
                let limiter = $limiter;
                compare!(rng, limiter, 4);
                compare!(rng, limiter, 64);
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
