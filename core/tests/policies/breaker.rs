use weir_core::BreakerState::{Closed, HalfOpen, Open};
use weir_core::Outcome::{Cancelled, Failure, Ignored, Success};
use weir_core::*;

use crate::*;

#[test]
fn a_probe_that_never_reports_fails_at_its_deadline() {
    let mut breaker = touchy().probe_timeout(ms(500));
    assert!(ends(&mut breaker, 0, Failure));
    assert_eq!([1_000, 1_400, 2_499, 2_500].map(|millis| admitted(&mut breaker, millis, 1)), [1, 0, 0, 1]);
    assert_eq!(changes(&mut breaker), [Open, HalfOpen, Open, HalfOpen].map(Change::Breaker));
}

#[test]
fn an_ignored_or_cancelled_probe_frees_its_place() {
    for outcome in [Ignored, Cancelled] {
        let mut breaker = touchy();
        assert!(ends(&mut breaker, 0, Failure) && ends(&mut breaker, 1_000, outcome));
        assert_eq!((admitted(&mut breaker, 1_001, 5), breaker.state(at(1_001))), (1, HalfOpen));
    }
}

#[test]
fn a_probe_is_not_lost_when_a_later_policy_refuses() {
    let mut guard = (touchy().open_for(ms(10_000)), touchy().open_for(ms(20_000)));
    assert!(ends(&mut guard, 0, Failure));
    assert_eq!(guard.admit(at(10_000), CALL).unwrap_err().policy(), 1);
    assert!(ends(&mut guard, 20_000, Success));
    assert_eq!((guard.0.state(at(20_000)), guard.1.state(at(20_000))), (Closed, Closed));
}

#[test]
fn half_open_admits_only_its_probes_and_a_failed_one_reopens() {
    let mut breaker = touchy();
    assert!(ends(&mut breaker, 0, Failure));
    let mut probe = breaker.admit(at(1_000), CALL).unwrap();
    assert_eq!(admitted(&mut breaker, 1_000, 99), 0);
    breaker.finish(at(1_010), &mut probe, Failure);
    assert_eq!([2_009, 2_010].map(|millis| admitted(&mut breaker, millis, 1)), [0, 1]);
}

#[test]
fn a_late_success_does_not_close_a_reopened_breaker() {
    let mut breaker = touchy();
    let mut late = breaker.admit(at(0), CALL).unwrap();
    assert!(ends(&mut breaker, 0, Failure));
    assert_eq!(admitted(&mut breaker, 1_000, 1), 1);
    breaker.finish(at(1_001), &mut late, Success);
    assert_eq!(breaker.state(at(1_001)), HalfOpen);
}

#[test]
fn an_outcome_counts_once() {
    let mut breaker = CountBreaker::<2>::new();
    let mut ticket = breaker.admit(at(0), CALL).unwrap();
    (0..3).for_each(|_| breaker.record(at(0), &mut ticket, Failure));
    assert_eq!(breaker.state(at(0)), Closed);
}

#[test]
fn a_cancelled_call_is_ignored_unless_it_was_already_slow_or_timed_out() {
    let state_after = |breaker: CountBreaker<1>, millis| {
        let mut guard = (breaker, Timeout::new(ms(200)));
        let mut ticket = guard.admit(at(0), CALL).unwrap();
        guard.finish(at(millis), &mut ticket, Cancelled);
        guard.0.state(at(millis))
    };
    assert_eq!([199, 200].map(|millis| state_after(touchy(), millis)), [Closed, Open]);
    let watches_slowness = || touchy().slow_call(ms(100)).slow_rate(Share::percent(100));
    assert_eq!([100, 101].map(|millis| state_after(watches_slowness(), millis)), [Closed, Open]);
}

#[test]
fn a_step_back_in_time_does_not_make_a_call_slow_or_shorten_the_wait() {
    let mut breaker = touchy().slow_call(ms(100)).slow_rate(Share::percent(100)).consecutive_failures(1);
    assert!(ends(&mut breaker, 10_000, Success));
    let mut ticket = breaker.admit(at(2_000), CALL).unwrap();
    breaker.finish(at(10_050), &mut ticket, Success);
    assert!(ends(&mut breaker, 2_000, Failure));
    assert_eq!(refusal(&mut breaker, 10_050, CALL), (Reason::BreakerOpen, Some(ms(1_000))));
}

#[test]
fn a_forced_breaker_stays_as_it_was_put() {
    let mut breaker = touchy();
    breaker.force(Force::Open);
    assert_eq!(refusal(&mut breaker, 1_000_000, CALL), (Reason::BreakerOpen, None));
    breaker.force(Force::Closed);
    assert!((0..5).all(|_| ends(&mut breaker, 1_000_000, Failure)));
    breaker.force(Force::Auto);
    assert_eq!([(); 2].map(|()| ends(&mut breaker, 1_000_000, Failure)), [true, false]);
    breaker.force(Force::Auto);
    assert_eq!(changes(&mut breaker), [Open, Closed, Open].map(Change::Breaker));
}

#[test]
fn a_delayed_call_is_refused_and_refunded_if_the_breaker_opened_meanwhile() {
    let mut guard = (touchy(), Bulkhead::new(2), LeakyBucket::new(Rate::per_second(10)).queue(5));
    let [mut first, mut delayed] = [(); 2].map(|()| guard.admit(at(0), CALL).unwrap());
    guard.finish(at(50), &mut first, Failure);
    assert_eq!(guard.1.in_flight(), 1);
    assert_eq!(guard.wake(at(100), CALL, &mut delayed).unwrap_err().reason(), Reason::BreakerOpen);
    assert_eq!((guard.1.in_flight(), guard.2.peek(at(100), CALL)), (0, Ok(ms(0))));
}

#[test]
fn a_delayed_probe_has_its_deadline_from_its_start() {
    let mut guard = (touchy().probe_timeout(ms(500)), LeakyBucket::new(Rate::new(1, ms(3_000))).queue(1));
    assert!(ends(&mut guard, 0, Failure));
    let mut probe = guard.admit(at(1_000), CALL).unwrap();
    assert_eq!(guard.wake(at(3_000), CALL, &mut probe), Ok(()));
    guard.finish(at(3_499), &mut probe, Success);
    assert_eq!(guard.0.state(at(3_499)), Closed);
}

#[test]
fn a_breaker_may_have_more_probes_than_its_window_has_calls() {
    let mut breaker = CountBreaker::<1, 2>::new().open_for(ms(1_000));
    assert!(ends(&mut breaker, 0, Failure) && (0..2).all(|_| ends(&mut breaker, 1_000, Success)));
    assert_eq!(breaker.state(at(1_000)), Closed);
}

#[test]
fn states_keep_the_names_that_statistics_publish() {
    assert_eq!([Closed, Open, HalfOpen].map(BreakerState::name), ["closed", "open", "half_open"]);
}

#[test]
fn a_delayed_call_starts_if_the_breaker_has_opened_and_closed_again() {
    let mut breaker = TimeBreaker::<1>::new(ms(60_000)).min_calls(1).open_for(ms(1_000));
    let mut delayed = breaker.admit(at(0), CALL).unwrap();
    for (millis, outcome) in [(0, Outcome::Failure), (1_000, Outcome::Success), (1_000, Outcome::Success)] {
        assert!(ends(&mut breaker, millis, outcome));
    }
    assert_eq!(breaker.wake(at(1_000), CALL, &mut delayed), Ok(()));
}
