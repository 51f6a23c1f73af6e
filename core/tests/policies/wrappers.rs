//! A wrapper that is written from the public interface alone keeps all that the policy inside does.

use weir_core::*;

use crate::*;

/// Gives every call one key, forgives quick failures, and counts.
struct Watched<P> {
    inner: P,
    admitted: u32,
    refused: Vec<Reason>,
}

fn watched<P>(inner: P) -> Watched<P> {
    Watched { inner, admitted: 0, refused: Vec::new() }
}

impl<P: Policy> Wrapper for Watched<P> {
    type Inner = P;

    fn wrapped(&self) -> &P {
        &self.inner
    }

    fn wrapped_mut(&mut self) -> &mut P {
        &mut self.inner
    }

    fn map_call<'a>(&self, call: Call<'a>) -> Call<'a> {
        call.key("everyone")
    }

    fn map_outcome(&mut self, _: Instant, outcome: Outcome, latency: Duration) -> Outcome {
        if latency < ms(5) { Outcome::Ignored } else { outcome }
    }

    fn on_admitted(&mut self, _: Instant, _: &Call<'_>) {
        self.admitted += 1;
    }

    fn on_refused(&mut self, _: Instant, _: &Call<'_>, refusal: Refusal) {
        self.refused.push(refusal.reason());
    }
}

#[test]
fn a_wrapped_retry_still_retries() {
    let retry = Retry::new(3).backoff(ms(100)).jitter(Share::percent(0));
    let guard = Threaded::with_clock(watched(retry), ManualClock::new());
    assert_eq!(guard.run(*CALL, |_| Err::<(), _>(Fault::from(9))), Err(RunError::Failed(9)));
    assert_eq!((guard.clock().now(), guard.with(|policy, _| policy.admitted)), (at(300), 3));
}

#[test]
fn a_wrapped_timeout_still_fails_a_call_and_the_breaker_reports_it() {
    let mut guard = watched((touchy(), Timeout::new(ms(50))));
    assert!(ends(&mut guard, 0, Outcome::Failure) && changes(&mut guard).is_empty());
    let mut ticket = guard.admit(at(0), CALL).unwrap();
    guard.finish(at(50), &mut ticket, Outcome::Cancelled);
    assert_eq!(changes(&mut guard), [Change::Breaker(BreakerState::Open)]);
    assert_eq!((admitted(&mut guard, 60, 1), &guard.refused[..]), (0, &[Reason::BreakerOpen][..]));
}

#[test]
fn a_call_waits_in_a_wrapped_queue_and_is_heard_of_once() {
    let mut guard = watched(Queued::<_, 1>::new(Bulkhead::new(1)).max_wait(ms(100)));
    let list = &mut HeapWaitList::new(Root::NEW);
    let mut first = guard.admit(at(0), CALL).unwrap();
    let poll = |guard: &mut _, list: &mut _, admission: &mut internal::Admission<()>, millis| match admission
        .poll(&mut Waiting::new(guard, list, Some(1)), at(millis), CALL)
    {
        internal::Progress::Wait(_) => None,
        internal::Progress::Ready(result) => Some(result.is_ok()),
    };

    let late = &mut internal::Admission::new(at(0), CALL);
    assert_eq!([0, 50, 100].map(|millis| poll(&mut guard, list, late, millis)), [None, None, Some(false)]);
    let lucky = &mut internal::Admission::new(at(100), CALL);
    assert_eq!(poll(&mut guard, list, lucky, 100), None);
    Waiting::new(&mut guard, list, None).finish(at(110), &mut first, Outcome::Success);
    assert_eq!((list.poll_woken(), poll(&mut guard, list, lucky, 110)), (Some(1), Some(true)));
    assert_eq!((guard.admitted, &guard.refused[..]), (2, &[Reason::QueueTimeout][..]));
}

#[test]
fn a_wrapped_limit_sees_the_changed_call_and_is_saved_and_tuned() {
    let new = || watched(Keyed::<_, 4>::new(TokenBucket::new(Rate::per_minute(1), 2), 1));
    let (mut before, mut after) = (new(), new());
    let admits = |guard: &mut Watched<_>, key: &str| guard.admit(at(0), &CALL.key(key)).is_ok();
    assert_eq!(["a", "b", "c"].map(|key| admits(&mut before, key)), [true, true, false]);
    after.restore(at(0), Duration::ZERO, &saved(&before, 0)).unwrap();
    assert!(!admits(&mut after, "d"));

    let mut guard = watched(Bulkhead::new(1));
    guard.tune(at(0), Tuning::new(0, Setting::MaxConcurrent(3))).unwrap();
    assert_eq!(admitted(&mut guard, 0, 5), 3);
}

/// Makes calls with the key `big` critical, and five times as dear.
struct Favouring<P>(P);

impl<P: Policy> Wrapper for Favouring<P> {
    type Inner = P;

    fn wrapped(&self) -> &P {
        &self.0
    }

    fn wrapped_mut(&mut self) -> &mut P {
        &mut self.0
    }

    fn map_call<'a>(&self, call: Call<'a>) -> Call<'a> {
        if call.get_key() == Some("big".into()) { call.cost(5).priority(Priority::Critical) } else { call }
    }
}

#[test]
fn waiters_are_ordered_and_counted_by_the_changed_call() {
    let mut guard = Favouring(TokenBucket::new(Rate::per_second(10), 5).max_wait(ms(2_000)));
    let list = &mut HeapWaitList::new(Root::NEW);
    assert_eq!(admitted(&mut guard, 0, 5), 5);
    let mut arrive = |number, call: Call| {
        internal::Admission::new(at(0), &call).poll(
            &mut Waiting::new(&mut guard, list, Some(number)),
            at(0),
            &call,
        )
    };
    assert!(matches!(arrive(1, *CALL), internal::Progress::Wait(until) if until == at(100)));
    assert!(matches!(arrive(2, CALL.key("big")), internal::Progress::Wait(until) if until == at(500)));
    let internal::Progress::Ready(Err(refusal)) = arrive(3, CALL.max_wait(ms(600))) else { panic!() };
    // It would start at 700.
    assert_eq!(refusal.retry_after(), Some(ms(100)));
}

#[test]
fn a_policy_of_one_s_own_can_tell_how_long_a_call_will_wait() {
    struct Pause;

    impl Policy for Pause {
        type Claim = ();

        fn check(&mut self, _: Instant, call: &Call<'_>) -> Verdict {
            if call.get_max_wait() >= ms(50) {
                Ok(ms(50))
            } else {
                Err(Refusal::after(Reason::Paused, ms(50)))
            }
        }

        fn commit(&mut self, _: Instant, _: &Call<'_>, _: Duration) -> Result<(), Refusal> {
            Ok(())
        }
    }

    let guard = Threaded::with_clock(Pause, ManualClock::new());
    assert!(guard.try_acquire().is_err() && guard.acquire(CALL.max_wait(ms(49))).is_err());
    assert!(guard.acquire(*CALL).is_ok() && guard.clock().now() == at(50));
}
