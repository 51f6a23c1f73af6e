//! Here the model is a twin that is never disturbed.

use fastrand::Rng;
use weir_core::*;

use crate::{for_seeds, saved, spread};

/// Now and then the limiter is tuned to the rate that it has, or sleeps and wakes on another clock.
fn decides_as_its_twin<L: Policy + Persist + Clone>(rng: &mut Rng, rate: Rate, fresh: L) {
    let (mut limiter, mut twin) = (fresh.clone(), fresh.clone());
    let (mut now, mut twins_now) = (Instant::from_micros(1), Instant::from_micros(1));
    for _ in 0..60 {
        let step = Duration::from_micros(spread(rng, 0, rate.period().as_micros()));
        let before = now;
        (now, twins_now) = (now + step, twins_now + step);
        match rng.u8(..8) {
            0 => limiter.tune(now, Tuning::new(0, Setting::Rate(rate))).unwrap(),
            1 => {
                let bytes = saved(&std::mem::replace(&mut limiter, fresh.clone()), before);
                now = Instant::from_micros(spread(rng, 1, 1 << 50));
                limiter.restore(now, step, &bytes).unwrap();
            }
            _ => {}
        }
        let call = Call::new().cost(spread(rng, 0, rate.count().into()) as u32);
        assert_eq!(
            limiter.admit(now, &call).map(|ticket| ticket.wait()),
            twin.admit(twins_now, &call).map(|ticket| ticket.wait())
        );
    }
}

macro_rules! twins_of {
    ($rate:ident, $($name:ident: $limiter:expr,)+) => {$(
        #[test]
        fn $name() {
            for_seeds(60, |rng| {
                let $rate = Rate::new(rng.u32(1..20), Duration::from_micros(spread(rng, 7, 1 << 32)));
                decides_as_its_twin(rng, $rate, $limiter);
            });
        }
    )+};
}

twins_of! {
    rate,
    a_token_bucket_is_carried_over_exactly: TokenBucket::new(rate, 20).queue(5).reserve(1).start_empty(),
    a_leaky_bucket_is_carried_over_exactly: LeakyBucket::new(rate).queue(5),
    a_warm_up_is_carried_over_exactly: WarmUp::new(rate, rate.period() + rate.period(), 3).queue(5),
    a_fixed_window_is_carried_over_exactly: FixedWindow::new(rate),
    a_sliding_window_is_carried_over_exactly: SlidingWindow::<7>::new(rate),
    a_sliding_log_is_carried_over_exactly: SlidingLog::<3>::new(rate),
    a_table_is_carried_over_exactly: Keyed::<SlidingWindow<7>, 2>::new(SlidingWindow::new(rate), 7),
    a_lock_out_is_carried_over_exactly: FixedWindow::new(rate).block_for(rate.period()),
}
