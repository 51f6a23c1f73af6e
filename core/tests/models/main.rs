//! Each policy beside a naive model of it, on seeded traffic with extreme rates, costs and times.

mod breaker;
mod keys;
mod limiters;

use fastrand::Rng;

/// A number up to `most`, of any order of magnitude, and often at either end.
fn spread(rng: &mut Rng, least: u64, most: u64) -> u64 {
    let ceiling = most >> rng.u32(..=most.max(1).ilog2());
    match rng.u8(..10) {
        0 => least,
        1 => most,
        _ => rng.u64(least..=ceiling.max(least)),
    }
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
