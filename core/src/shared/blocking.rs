//! Sharing between threads, and the calls that block one.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use super::lock::Lock;
use super::{Listener, Locked, constructors};
use crate::internal::{Admission, Cause, Progress, Run, Step, Waiter};
use crate::{
    Attempt, Call, ConstClock, Fault, Instant, Lender, Loan, Outcome, Permit, Policy, Refusal, RunError,
    Sleep, StdClock,
};

/// A guard that threads can share and wait on, behind a mutex.
///
/// ```
/// use weir_core::{Call, CountBreaker, Duration, Retry, Threaded, Timeout};
///
/// # fn fetch_price(_: Duration) -> Result<u32, std::io::Error> { Err(std::io::ErrorKind::TimedOut.into()) }
/// static PRICES: Threaded<(Retry, CountBreaker<20>, Timeout)> = Threaded::new((
///     Retry::new(3).backoff(Duration::from_millis(10)),
///     CountBreaker::new(),
///     Timeout::new(Duration::from_secs(2)),
/// ));
///
/// let price = PRICES.run_or(Call::new(), |attempt| Ok(fetch_price(attempt.time_left())?), |_| Some(250));
/// assert_eq!(price.unwrap(), 250);
/// ```
pub type Threaded<P, C = StdClock, O = ()> = Locked<ThreadLock<P>, C, O>;

constructors!(ThreadLock, new for <> StdClock, policy => ThreadLock { value: Mutex::new(policy), turns: Mutex::new(0), next_turn: Condvar::new() });

/// A mutex, and a place for queued threads to wait.
#[derive(Debug)]
pub struct ThreadLock<T> {
    value: Mutex<T>,
    /// Counts the turns given, so that one given just before a thread waits is not missed.
    turns: Mutex<u64>,
    next_turn: Condvar,
}

/// Decisions never panic, so a poisoned lock still holds sound state.
#[inline]
fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl<T> Lock for ThreadLock<T> {
    type Value = T;

    const WAKES: bool = true;

    #[inline(always)]
    fn with<R>(&self, action: impl FnOnce(&mut T) -> R) -> Option<R> {
        Some(action(&mut locked(&self.value)))
    }

    fn wake(&self, _: Option<u64>) {
        *locked(&self.turns) += 1;
        self.next_turn.notify_all();
    }
}

/// Cancels a run if its work panics.
struct Running<'a, 'c, P: Policy, C: Sleep, O: Listener> {
    guard: &'a Threaded<P, C, O>,
    call: &'c Call<'c>,
    run: Run<P::Claim>,
}

impl<P: Policy, C: Sleep, O: Listener> Drop for Running<'_, '_, P, C, O> {
    fn drop(&mut self) {
        if !self.run.is_over() {
            self.guard.with(|policy, now| self.run.cancel(policy, now, self.call));
        }
    }
}

fn with_waiter(call: Call<'_>) -> Call<'_> {
    static NEXT_ID: AtomicU64 = AtomicU64::new(0);
    call.waiter(Waiter::new(NEXT_ID.fetch_add(1, Ordering::Relaxed), Instant::ZERO))
}

impl<P: Policy, C: Sleep, O: Listener> Threaded<P, C, O> {
    fn turns(&self) -> u64 {
        *locked(&self.lock.turns)
    }

    /// Sleeps until then or, if it is queued, until there has been a turn since `turns` was read.
    fn wait(&self, until: Instant, is_queued: bool, turns: u64) {
        if is_queued {
            let timeout = (until - self.clock.now()).into();
            drop(
                self.lock
                    .next_turn
                    .wait_timeout_while(locked(&self.lock.turns), timeout, |given| *given == turns),
            );
        } else {
            self.clock.sleep_until(until);
        }
    }

    /// Blocks while the call is queued or delayed, and then admits or refuses it.
    /// With [`Call::wait_up_to`], it waits out refusals too.
    pub fn acquire(&self, call: Call<'_>) -> Result<Permit<'_, Self>, Refusal> {
        let call = &with_waiter(call);
        let mut admission = Admission::new(self.clock.now(), call);
        loop {
            let turns = self.turns();
            match self.with(|policy, now| admission.poll(policy, now, call)) {
                Progress::Ready(decision) => return decision.map(|ticket| Permit::new(self, ticket)),
                Progress::Wait(until) => self.wait(until, admission.is_queued(), turns),
            }
        }
    }

    /// Like [`acquire`](Self::acquire), and borrows a thing from the guard's [`Pool`](crate::Pool).
    pub fn loan(&self, call: Call<'_>) -> Result<Loan<'_, Self>, Refusal>
    where
        P: Lender,
    {
        self.acquire(call)?.into_loan()
    }

    /// Does `work` under the guard, with its retries and deadlines.
    pub fn run<T, E>(
        &self,
        call: Call<'_>,
        work: impl FnMut(Attempt) -> Result<T, Fault<E>>,
    ) -> Result<T, RunError<E>> {
        self.run_or(call, work, |_| None)
    }

    /// Like [`run`](Self::run), but if the call is refused or fails, `fallback` may answer for it.
    pub fn run_or<T, E>(
        &self,
        call: Call<'_>,
        mut work: impl FnMut(Attempt) -> Result<T, Fault<E>>,
        fallback: impl FnOnce(&RunError<E>) -> Option<T>,
    ) -> Result<T, RunError<E>> {
        let call = &with_waiter(call);
        let mut running =
            Running { guard: self, call, run: self.with(|policy, now| Run::new(policy, now, call)) };
        let run = &mut running.run;
        let mut last_error = None;
        loop {
            let turns = self.turns();
            match self.with(|policy, now| (run.step(policy, now, call), run.attempt(now))) {
                (Step::Wait(until), _) => self.wait(until, run.is_queued(), turns),
                (Step::Recover, _) => {}
                (Step::Call(_), attempt) => {
                    let result = work(attempt);
                    let report = result
                        .as_ref()
                        .map_or_else(Into::into, |_| crate::internal::Report::from(Outcome::Success));
                    self.with(|policy, now| run.report(policy, now, call, report));
                    match result {
                        Ok(value) => return Ok(value),
                        Err(fault) => last_error = Some(fault.into_error()),
                    }
                }
                (Step::FallBack(cause), _) => {
                    let error = RunError::new(cause, last_error);
                    let value = fallback(&error).ok_or(error)?;
                    self.with(|policy, now| run.fell_back(policy, now, call));
                    return Ok(value);
                }
                (Step::Done(end), _) => {
                    return Err(RunError::new(end.err().unwrap_or(Cause::Failed), last_error));
                }
            }
        }
    }
}
