//! How well the limit is found is judged by the simulation in `tests/adaptive`.

use weir_core::*;

use crate::*;

/// A service that works through rounds of calls, with as many in each as the bulkhead admits.
struct Rounds {
    bulkhead: AdaptiveBulkhead,
    millis: u64,
}

impl Rounds {
    fn new(min_concurrent: u32, max_concurrent: u32) -> Self {
        Self { bulkhead: AdaptiveBulkhead::new(min_concurrent, max_concurrent), millis: 0 }
    }

    /// A bulkhead that has learnt a service with 40 workers and a latency of 100.
    fn settled() -> Self {
        let mut rounds = Self::new(4, 1_000);
        rounds.run(100, Outcome::Success, forty_workers);
        // Let any probe end.
        assert!((0..20).any(|_| rounds.run(1, Outcome::Success, forty_workers)[0] > 40));
        rounds
    }

    /// `latency` takes the calls in flight. Gives the limit after each round.
    fn run(&mut self, rounds: usize, outcome: Outcome, latency: fn(u64) -> u64) -> Vec<u32> {
        let round = |_| {
            let tickets: Vec<_> =
                std::iter::from_fn(|| self.bulkhead.admit(at(self.millis), CALL).ok()).collect();
            self.millis += latency(tickets.len() as u64);
            for mut ticket in tickets {
                self.bulkhead.finish(at(self.millis), &mut ticket, outcome);
            }
            self.bulkhead.limit()
        };
        (0..rounds).map(round).collect()
    }

    /// The highest limit in the next 20 rounds of the usual service, which leaves out any probe.
    fn usual_limit(&mut self) -> u32 {
        self.run(20, Outcome::Success, forty_workers).into_iter().max().unwrap()
    }
}

fn forty_workers(in_flight: u64) -> u64 {
    100 * in_flight.max(40) / 40
}

#[track_caller]
fn assert_fits_forty_workers(limit: u32) {
    assert!((48..=60).contains(&limit), "{limit}");
}

#[test]
fn the_limit_settles_a_little_above_the_workers() {
    assert_fits_forty_workers(Rounds::settled().usual_limit());
}

#[test]
fn low_priority_is_shed_first_and_critical_last() {
    let fill = |mut bulkhead: AdaptiveBulkhead| {
        [LOW, CALL, CRITICAL].map(|call| (0..100).filter(|_| bulkhead.admit(at(0), call).is_ok()).count())
    };
    assert_eq!(fill(AdaptiveBulkhead::new(4, 100)), [12, 4, 4]);
    assert_eq!(fill(AdaptiveBulkhead::new(4, 17)), [12, 4, 1]);
    assert_eq!(fill(AdaptiveBulkhead::new(1, 1)), [1, 0, 0]);
}

#[test]
fn of_ten_thousand_calls_at_once_only_the_limit_get_in() {
    let mut rounds = Rounds::settled();
    let limit = rounds.bulkhead.limit();
    assert_eq!(admitted(&mut rounds.bulkhead, rounds.millis, 10_000), limit as usize);
    assert_eq!(rounds.bulkhead.in_flight(), limit);
    assert_eq!(refusal(&mut rounds.bulkhead, rounds.millis, CALL), (Reason::BulkheadFull, None));
}

#[test]
fn timeouts_lower_the_limit_to_the_minimum_and_it_recovers() {
    let mut rounds = Rounds::settled();
    let limits = rounds.run(100, Outcome::Failure, |_| 1_000);
    assert_eq!((limits.iter().min(), limits.last()), (Some(&4), Some(&4)));
    rounds.run(300, Outcome::Success, forty_workers);
    assert_fits_forty_workers(rounds.usual_limit());
}

#[test]
fn a_wait_that_is_cancelled_counts_as_a_timeout() {
    assert_eq!(Rounds::settled().run(100, Outcome::Cancelled, |_| 150).last(), Some(&4));
}

#[test]
fn quick_errors_early_cancellations_and_ignored_calls_only_free_their_slots() {
    let mut rounds = Rounds::settled();
    let limit = rounds.bulkhead.limit();
    assert_eq!(rounds.run(50, Outcome::Failure, |_| 10), [limit; 50]);
    assert_eq!(rounds.run(50, Outcome::Cancelled, |_| 10), [limit; 50]);
    assert_eq!(rounds.run(50, Outcome::Ignored, |_| 5_000), [limit; 50]);
    assert_eq!(rounds.bulkhead.in_flight(), 0);
}

#[test]
fn a_dropped_permit_frees_its_slot() {
    let guard = Local::with_clock(AdaptiveBulkhead::new(1, 1), ManualClock::new());
    let permit = guard.try_acquire().unwrap();
    assert!(guard.try_acquire().is_err());
    drop(permit);
    assert!(guard.try_acquire().is_ok());
}

#[test]
fn one_lucky_fast_call_does_not_lower_the_limit_whenever_it_comes() {
    for rounds_before in 0..150 {
        let mut rounds = Rounds::new(4, 1_000);
        rounds.run(rounds_before, Outcome::Success, forty_workers);
        assert!(ends(&mut rounds.bulkhead, rounds.millis, Outcome::Success));
        rounds.run(60, Outcome::Success, forty_workers);
        assert_fits_forty_workers(rounds.usual_limit());
    }
}

#[test]
fn the_limit_keeps_within_its_bounds_even_in_a_probe() {
    let one_worker = Rounds::new(30, 50).run(300, Outcome::Success, |in_flight| 100 * in_flight);
    assert_eq!(one_worker.iter().min(), Some(&30));
    let endless_workers = Rounds::new(30, 50).run(300, Outcome::Success, |_| 100);
    assert_eq!(endless_workers.iter().max(), Some(&50));
}

#[test]
fn it_goes_on_learning_after_the_clock_is_set_back() {
    let mut rounds = Rounds::settled();
    rounds.millis = 0;
    let mut bulkhead = rounds.bulkhead;
    // Through `update`, since a guard might hide the step back.
    for call in 0..400 {
        bulkhead.update(at(call * 20), &mut (), Update::Ended(Outcome::Failure, ms(200)));
    }
    assert_eq!(bulkhead.limit(), 4);
}

#[test]
fn new_bounds_apply_at_once_and_keep_what_was_learnt() {
    let mut rounds = Rounds::settled();
    let (bulkhead, now) = (&mut rounds.bulkhead, rounds.millis);
    let learnt = bulkhead.limit();
    assert_eq!(admitted(bulkhead, now, 12), 12);
    bulkhead.reconfigure(AdaptiveBulkhead::new(2, 10));
    assert_eq!((bulkhead.limit(), bulkhead.in_flight(), admitted(bulkhead, now, 1)), (10, 12, 0));
    bulkhead.reconfigure(AdaptiveBulkhead::new(200, 300));
    assert_eq!(bulkhead.limit(), 200);
    bulkhead.reconfigure(AdaptiveBulkhead::new(4, 1_000));
    assert_eq!(bulkhead.limit(), learnt);
}

#[test]
fn tuning_sets_the_maximum_unless_it_is_out_of_range() {
    let mut bulkhead = AdaptiveBulkhead::new(4, 100);
    let results = [8, 3, 0, 65_536]
        .map(|calls| bulkhead.tune(at(0), Tuning::new(0, Setting::MaxConcurrent(calls))).is_ok());
    assert_eq!((results, bulkhead.limit()), ([true, false, false, false], 8));
}

#[test]
#[should_panic = "min_concurrent must be from 1 to max_concurrent"]
fn a_minimum_above_the_maximum_is_refused() {
    AdaptiveBulkhead::new(5, 4);
}
