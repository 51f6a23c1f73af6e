use weir_core::*;

use crate::*;

const STEADY: Share = Share::percent(0);

/// Runs work that gives these results in turn, and returns the run's result and when each attempt began.
fn run<P: Policy>(
    guard: &Threaded<P, ManualClock>,
    call: Call,
    results: &[Result<u8, Fault<u8>>],
) -> (Result<u8, RunError<u8>>, Vec<u64>) {
    let mut starts = Vec::new();
    let result = guard.run(call, |attempt| {
        starts.push(guard.clock().now().as_micros() / 1_000);
        results[(attempt.number() as usize - 1).min(results.len() - 1)]
    });
    (result, starts)
}

fn shared<P>(policy: P) -> Threaded<P, ManualClock> {
    Threaded::with_clock(policy, ManualClock::new())
}

fn failure() -> Result<u8, Fault<u8>> {
    Err(9.into())
}

#[test]
fn backoff_doubles_up_to_its_cap() {
    let guard = shared(Retry::new(5).backoff(ms(100)).max_backoff(ms(300)).jitter(STEADY));
    assert_eq!(run(&guard, *CALL, &[failure()]), (Err(RunError::Failed(9)), vec![0, 100, 300, 600, 900]));
}

#[test]
fn backoff_never_overflows_and_jitter_stays_in_its_range() {
    let pauses = |jitter, seed| {
        let guard = shared(Retry::new(1_027).backoff(ms(2_000)).jitter(jitter).seed(seed));
        run(&guard, *CALL, &[failure()])
            .1
            .windows(2)
            .map(|pair| pair[1] - pair[0])
            .skip(4)
            .collect::<Vec<_>>()
    };
    assert_eq!(pauses(STEADY, 0), [30_000; 1_022]);
    let jittered = pauses(Share::percent(50), 1);
    assert!(jittered.iter().all(|pause| (15_000..=30_000).contains(pause)));
    assert!(jittered.iter().any(|pause| *pause < 16_000) && jittered.iter().any(|pause| *pause > 29_000));
    assert_eq!(jittered, pauses(Share::percent(50), 1));
    assert_ne!(jittered[1..], pauses(Share::percent(50), 2)[..1_021]);
}

#[test]
fn fatal_and_ignored_errors_are_not_retried_and_only_failures_fall_back() {
    let guard = shared(Measured::new(Retry::new(3)));
    assert_eq!(guard.run_or(*CALL, |_| Err(Fault::fatal(1)), |_| Some("fallback")), Ok("fallback"));
    assert_eq!(
        guard.run_or(*CALL, |_| Err(Fault::ignored(2)), |_| Some("fallback")),
        Err(RunError::Failed(2))
    );
    let stats = guard.with(|policy, _| policy.stats().clone());
    assert_eq!((stats.admitted(), stats.failed(), stats.in_flight()), (2, 1, 0));
    assert_eq!(stats.fallbacks().filter(|(_, count)| *count > 0).collect::<Vec<_>>(), [("failed", 1)]);
}

#[test]
fn a_caller_that_an_access_list_refuses_gets_no_fallback() {
    let guard = shared((AccessList::allow(&[]), Retry::new(3).on_refusal()));
    let result = guard.run_or(*CALL, |_| Ok::<_, Fault<u8>>(1), |_| Some(2));
    assert!(matches!(result, Err(RunError::Refused(no, None)) if no.reason() == Reason::Denied));
}

#[test]
fn a_refusal_is_retried_only_on_request_and_then_after_its_own_time() {
    let bucket = TokenBucket::new(Rate::per_second(1), 1);
    let guard = shared((Retry::new(5).jitter(STEADY), bucket.clone()));
    assert!(
        matches!(run(&guard, *CALL, &[failure(), Ok(1)]), (Err(RunError::Refused(_, Some(_))), starts) if starts == [0])
    );

    let guard = shared((Retry::new(5).jitter(STEADY).on_refusal(), bucket));
    assert_eq!(run(&guard, *CALL, &[failure(), Ok(1)]), (Ok(1), vec![0, 1_000]));
}

#[test]
fn the_budget_holds_retries_to_a_share_of_traffic() {
    let guard = shared(Retry::new(100).backoff(ms(0)).budget(Share::percent(10), 5));
    let attempts: usize = (0..101).map(|_| run(&guard, *CALL, &[failure()]).1.len()).sum();
    assert_eq!(attempts, 101 + 5 + 10);
}

#[test]
fn the_overall_deadline_cuts_attempts_short_and_ends_the_retries() {
    let guard = shared((Retry::new(9).factor(1).jitter(STEADY).deadline(ms(1_000)), Timeout::new(ms(400))));
    let mut allowed = Vec::new();
    let result = guard.run(*CALL, |attempt| {
        allowed.push(attempt.time_left());
        guard.clock().advance(attempt.time_left().min(ms(350)));
        failure()
    });
    assert_eq!(
        (result, allowed, guard.clock().now()),
        (Err(RunError::Failed(9)), vec![ms(400), ms(400), ms(100)], at(1_000))
    );
}

#[test]
fn retry_after_pauses_the_whole_guard_up_to_a_cap() {
    let told_to_wait = |millis| Err(Fault::from(9).retry_after(ms(millis)));
    let guard = shared(Retry::new(2).max_retry_after(ms(5_000)));
    assert_eq!(run(&guard, *CALL, &[told_to_wait(3_000), Ok(1)]), (Ok(1), vec![0, 3_000]));
    assert_eq!(run(&guard, *CALL, &[told_to_wait(60_000)]), (Err(RunError::Failed(9)), vec![3_000]));
    assert_eq!(guard.with(|policy, _| refusal(policy, 4_000, CALL)), (Reason::Paused, Some(ms(4_000))));
}

#[test]
fn recovery_runs_once_before_each_retry_and_probe() {
    let guard = shared((Retry::new(3), CountBreaker::<2>::new().failure_count(2).open_for(ms(1_000))));
    let mut log = Vec::new();
    let mut is_stuck = true;
    let mut work = |attempt: Attempt| {
        if attempt.should_recover() {
            log.push("recover");
            is_stuck = false;
        }
        log.push(if is_stuck { "fail" } else { "succeed" });
        if is_stuck { failure() } else { Ok(1) }
    };
    assert_eq!(guard.run(*CALL, &mut work), Ok(1));
    assert!(run(&guard, *CALL, &[failure()]).0.is_err());
    guard.clock().advance(ms(1_000));
    assert_eq!(guard.run(*CALL, &mut work), Ok(1));
    assert_eq!(log, ["fail", "recover", "succeed", "recover", "succeed"]);
}

#[test]
fn a_timeout_is_one_failure_and_the_work_keeps_its_slot() {
    let (mut measured, mut list) = (Measured::new((Bulkhead::new(1), Timeout::new(ms(10)))), Root::NEW);
    let mut guard = Waiting::new(&mut measured, &mut list, None);
    let mut run = Run::new(&guard, at(0), CALL);
    assert_eq!(run.step(&mut guard, at(0), CALL), Step::Call(at(10)));
    let mut still_running = run.time_out(&mut guard, at(10), CALL, true).unwrap();
    assert_eq!(run.step(&mut guard, at(10), CALL), Step::FallBack(Cause::TimedOut));
    assert_eq!(refusal(&mut guard, 11, CALL).0, Reason::BulkheadFull);

    guard.finish(at(50), &mut still_running, Outcome::Success);
    let stats = measured.stats();
    assert_eq!((stats.failed(), stats.succeeded(), stats.in_flight()), (1, 0, 0));
}

#[test]
fn blocking_work_that_succeeds_late_is_slow_and_not_a_failure() {
    let guard = shared(Measured::new((CountBreaker::<9>::new().slow_call(ms(10)), Timeout::new(ms(10)))));
    let late = |_| {
        guard.clock().advance(ms(50));
        Ok::<_, Fault<u8>>(())
    };
    assert_eq!(guard.run(*CALL, late), Ok(()));
    assert_eq!(guard.with(|policy, _| (policy.stats().slow(), policy.stats().failed())), (1, 0));
}

#[test]
fn a_wait_that_cannot_end_in_time_is_refused_at_once_and_charges_nothing() {
    let bucket = TokenBucket::new(Rate::per_hour(1), 1);
    for bucket in [bucket.clone(), bucket.queue(10)] {
        let guard = shared(bucket);
        assert!(guard.try_acquire().is_ok());
        assert!(
            matches!(run(&guard, CALL.wait_up_to(ms(100)), &[Ok(1)]), (Err(RunError::Refused(_, None)), starts) if starts.is_empty())
        );
        assert_eq!(guard.clock().now(), at(0));
        assert_eq!(run(&guard, CALL.wait_up_to(ms(3_600_000)), &[Ok(1)]), (Ok(1), vec![3_600_000]));
    }
}

#[test]
fn cancelling_at_any_step_leaves_nothing_held() {
    for steps in 0..9 {
        let pacer = LeakyBucket::new(Rate::per_second(1)).queue(9);
        let mut queued = Queued::<_, 1>::new((Retry::new(2), Bulkhead::new(1), pacer));
        let mut list = HeapWaitList::new(Root::NEW);
        let mut guard = Waiting::new(&mut queued, &mut list, Some(1));
        let (mut holder, call) = (guard.admit(at(0), CALL).unwrap(), CALL);
        let (mut run, mut now, mut last) = (Run::new(&guard, at(0), call), at(0), None);
        for _ in 0..steps {
            match last {
                Some(Step::Wait(Instant::MAX)) => guard.release(now, &mut holder),
                Some(Step::Wait(until)) => now = until,
                Some(Step::Call(_)) => run.report(&mut guard, now, call, Outcome::Failure),
                _ => {}
            }
            last = Some(run.step(&mut guard, now, call));
        }
        run.cancel(&mut guard, now, call);
        guard.release(now, &mut holder);
        assert_eq!(
            (queued.waiting(), queued.inner().1.in_flight(), list.is_empty()),
            (0, 0, true),
            "after {last:?}"
        );
    }
}

/// The guards that need no `std`.
macro_rules! blocking_tests {
    ($module:ident, $guard:ident) => {
        mod $module {
            use super::*;

            fn shared<P>(policy: P) -> $guard<P, ManualClock> {
                $guard::with_clock(policy, ManualClock::new())
            }

            #[test]
            fn a_run_backs_off_outside_the_lock_and_then_falls_back() {
                let guard = shared(Measured::new(Retry::new(3).backoff(ms(100)).jitter(STEADY)));
                let mut starts = Vec::new();
                let work = |_| {
                    starts.push(guard.with(|_, now| now));
                    failure()
                };
                assert_eq!(guard.run_or(*CALL, work, |_| Some(7)), Ok(7));
                assert_eq!(starts, [0, 100, 300].map(at));
                assert_eq!(guard.run(*CALL, |_| failure()), Err(RunError::Failed(9)));
                assert_eq!(
                    guard.with(|guard, _| (guard.stats().failed(), guard.stats().in_flight())),
                    (6, 0)
                );
            }

            #[test]
            fn acquire_sleeps_through_a_delay_and_waits_out_a_refusal_if_asked() {
                let pacer = shared(LeakyBucket::new(Rate::per_second(10)).queue(1));
                let starts = [(); 3].map(|()| pacer.acquire(*CALL).map(|_| pacer.clock().now()));
                assert_eq!(starts, [0, 100, 200].map(at).map(Ok));

                let bucket = shared(TokenBucket::new(Rate::per_second(1), 1));
                let start = |call| bucket.acquire(call).map(|_| bucket.clock().now()).ok();
                let calls = [*CALL, *CALL, CALL.wait_up_to(ms(999)), CALL.wait_up_to(ms(1_000))];
                assert_eq!(calls.map(start), [Some(at(0)), None, None, Some(at(1_000))]);
            }

            #[test]
            fn a_full_bulkhead_refuses_at_once_since_nothing_could_wake_the_caller() {
                let guard = shared(Queued::<_, 4>::new(Bulkhead::new(1)));
                let _held = guard.acquire(*CALL).unwrap();
                assert_eq!(guard.acquire(*CALL).unwrap_err().reason(), Reason::BulkheadFull);
                assert_eq!(guard.clock().now(), at(0));
            }

            #[test]
            fn a_call_from_inside_the_lock_is_refused() {
                let guard = shared(Retry::new(2));
                guard.with(|_, _| {
                    let refusal = guard.try_acquire().unwrap_err();
                    assert_eq!(guard.acquire(*CALL).unwrap_err(), refusal);
                    assert_eq!(guard.run(*CALL, |_| failure()), Err(RunError::Refused(refusal, None)));
                });
            }
        }
    };
}

blocking_tests!(in_a_critical_section, Shared);
blocking_tests!(with_no_lock, Local);
