//! Each policy beside a naive model of it, on seeded traffic with extreme rates, costs and times.

mod breaker;
mod carried;
mod keys;
mod limiters;
mod slots;

use fastrand::Rng;
use weir_core::{Instant, Persist};

/// A number up to `most`, of any order of magnitude, and often at either end.
fn spread(rng: &mut Rng, least: u64, most: u64) -> u64 {
    let ceiling = most >> rng.u32(..=most.max(1).ilog2());
    match rng.u8(..10) {
        0 => least,
        1 => most,
        _ => rng.u64(least..=ceiling.max(least)),
    }
}

fn saved(policy: &impl Persist, now: Instant) -> Vec<u8> {
    let mut bytes = vec![0; policy.saved_len()];
    policy.save(now, &mut bytes).unwrap();
    bytes
}

/// Runs `case` for each seed. A failure prints the seed that it came from.
fn for_seeds(seeds: u64, case: impl Fn(&mut Rng)) {
    struct Running(u64);

    impl Drop for Running {
        fn drop(&mut self) {
            if std::thread::panicking() {
                eprintln!("the seed was {}", self.0);
            }
        }
    }

    for seed in 0..seeds {
        let _running = Running(seed);
        case(&mut Rng::with_seed(seed));
    }
}
