//! A breaker: admit and record a success, or be refused while it is open. Each side reads the operating
//! system's clock when it needs the time.

use std::hint::black_box;

use failsafe::{CircuitBreaker, backoff, failure_policy};
use recloser::Recloser;
use weir_core::{CountBreaker, Duration, Local, StdClock, Threaded};

use crate::race::{Path, Race, repeat};

const HOUR: Duration = Duration::from_secs(3_600);

/// `call` runs work with this result through a breaker, and says whether that succeeded.
/// The calls that are timed all succeed, so a closed breaker's window holds no failure.
fn contender(path: Path, call: impl Fn(Result<(), ()>) -> bool) -> impl FnMut(u64) -> u64 {
    if path == Path::Refusing {
        (0..1_000).for_each(|_| _ = call(Err(())));
    }
    repeat(move || call(black_box(Ok(()))))
}

pub fn run(path: Path) {
    let breaker = CountBreaker::<100>::new().open_for(HOUR);

    if let Some(race) = Race::picked("count-window breaker, unshared", path) {
        let guard = Local::<_, StdClock>::new(breaker.clone());
        let weir = &mut contender(path, |result| {
            black_box(&guard).try_acquire().map(|permit| permit.finish(&result)).is_ok()
        });
        let recloser = Recloser::custom().closed_len(100).open_wait(HOUR.into()).build();
        race.run(
            weir,
            "recloser",
            &mut contender(path, |result| black_box(&recloser).call(|| result).is_ok()),
            target(path, 1.5),
        );
    }

    if let Some(race) = Race::picked("count-window breaker, shared", path) {
        let guard = Threaded::new(breaker);
        let weir = &mut contender(path, |result| {
            black_box(&guard).try_acquire().map(|permit| permit.finish(&result)).is_ok()
        });
        // Its default policy, but staying open for as long as Weir does. It has no count window.
        let stay_open = || backoff::constant(HOUR.into());
        let by_rate = failure_policy::success_rate_over_time_window(
            0.8,
            5,
            Duration::from_secs(30).into(),
            stay_open(),
        );
        let policy =
            failsafe::FailurePolicy::or_else(by_rate, failure_policy::consecutive_failures(5, stay_open()));
        let failsafe = failsafe::Config::new().failure_policy(policy).build();
        race.run(
            weir,
            "failsafe",
            &mut contender(path, |result| black_box(&failsafe).call(|| result).is_ok()),
            target(path, 3.0),
        );
    }
}

/// An open breaker does little but read the clock, on both sides.
fn target(path: Path, admitting: f64) -> Option<f64> {
    Some(if path == Path::Admitting { admitting } else { 0.95 })
}
