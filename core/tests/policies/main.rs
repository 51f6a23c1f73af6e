//! Each policy's promises, told as timelines. Times are in milliseconds.

mod adaptive;
mod breaker;
mod bulkhead;
mod degrade;
mod keys;
mod limiters;
mod run;
mod settings;
mod sharing;
mod snapshot;
mod state;
mod wrappers;

use weir_core::internal::{Cause, HeapWaitList, Root, Run, Step, WaitList, Waiting};
use weir_core::*;

const CALL: &Call = &Call::new();
const LOW: &Call = &Call::new().priority(Priority::Low);
const CRITICAL: &Call = &Call::new().priority(Priority::Critical);

const fn at(millis: u64) -> Instant {
    Instant::from_millis(millis)
}

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// Opens on one failure, stays open for 1000, and sends one probe.
const fn touchy() -> CountBreaker<1> {
    CountBreaker::new().open_for(ms(1_000))
}

/// Makes a call that ends at once, and says whether it was admitted.
fn ends(guard: &mut impl Policy, millis: u64, outcome: Outcome) -> bool {
    guard.admit(at(millis), CALL).map(|mut ticket| guard.finish(at(millis), &mut ticket, outcome)).is_ok()
}

/// How many of `calls` calls at one instant are admitted. None of them ends.
fn admitted(guard: &mut impl Policy, millis: u64, calls: usize) -> usize {
    (0..calls).filter(|_| guard.admit(at(millis), CALL).is_ok()).count()
}

#[track_caller]
fn refusal(guard: &mut impl Policy, millis: u64, call: &Call) -> (Reason, Option<Duration>) {
    let refusal = guard.admit(at(millis), call).map(drop).unwrap_err();
    (refusal.reason(), refusal.retry_after())
}

fn saved(policy: &impl Persist, millis: u64) -> Vec<u8> {
    let mut bytes = vec![0; policy.saved_len()];
    assert_eq!(policy.save(at(millis), &mut bytes), Ok(bytes.len()));
    bytes
}

fn changes(guard: &mut impl Policy) -> Vec<Change> {
    std::iter::from_fn(|| guard.poll_event()).map(|event| event.change()).collect()
}
