//! Sharing between threads, and the calls that block one.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{self, Thread};

use super::lock::Lock;
use super::{Keeper, Listener, Locked, constructors};
use crate::run::fault::Cause;
use crate::run::{Run, Step};
use crate::wait::Waiting;
use crate::wait::admission::{Admission, Progress};
use crate::wait::heap::HeapWaitList;
use crate::wait::list::{Root, Timers, WaitList};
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

constructors!(ThreadLock, new for <> StdClock, policy => ThreadLock {
    guard: Mutex::new((policy, HeapWaitList::new(Root::NEW))),
    sleepers: Mutex::new(BTreeMap::new()),
});

/// A mutex, and the threads that wait.
#[derive(Debug)]
pub struct ThreadLock<T> {
    guard: Mutex<(T, HeapWaitList)>,
    /// By their waiters' numbers. A thread is put here before it lets go of `guard`, so no wake-up can miss it.
    sleepers: Mutex<BTreeMap<u64, Thread>>,
}

/// Decisions never panic, so a poisoned lock still holds sound state.
#[inline]
fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl<T> ThreadLock<T> {
    #[cold]
    fn wake(&self, list: &mut HeapWaitList) {
        let sleepers = locked(&self.sleepers);
        core::iter::from_fn(|| list.poll_woken())
            .filter_map(|waiter| sleepers.get(&waiter))
            .for_each(Thread::unpark);
    }
}

impl<T> Lock for ThreadLock<T> {
    type Value = T;
    type List<'a> = HeapWaitList;

    #[inline(always)]
    fn with<R>(&self, action: impl FnOnce(&mut T, &mut HeapWaitList) -> R) -> Option<R> {
        let (value, list) = &mut *locked(&self.guard);
        let result = action(value, list);
        if list.has_woken() {
            self.wake(list);
        }
        Some(result)
    }
}

/// One thread's use of a guard, for one call.
struct Caller<'a, P, C, O> {
    guard: &'a Threaded<P, C, O>,
    number: u64,
}

impl<'a, P: Policy, C: Sleep, O: Listener> Caller<'a, P, C, O> {
    fn new(guard: &'a Threaded<P, C, O>) -> Self {
        static NEXT_NUMBER: AtomicU64 = AtomicU64::new(0);
        Self { guard, number: NEXT_NUMBER.fetch_add(1, Ordering::Relaxed) }
    }

    fn step<T>(&self, action: impl FnOnce(&mut Waiting<'_, P, HeapWaitList>, Instant) -> T) -> T {
        self.guard.step(Some(self.number), action)
    }

    /// Repeats `poll` until it gives a value. Otherwise it gives a time to sleep until, and whether the call is queued.
    fn wait_for<T>(
        &self,
        mut poll: impl FnMut(&mut Waiting<'_, P, HeapWaitList>, Instant) -> Result<T, (Instant, bool)>,
    ) -> T {
        let (clock, sleepers) = (&self.guard.clock, &self.guard.lock.sleepers);
        loop {
            let polled = self.step(|guard, now| {
                guard.list().root().timers =
                    if clock.is_system_clock() { Timers::Fine } else { Timers::Exact };
                poll(guard, now).inspect_err(|_| _ = locked(sleepers).insert(self.number, thread::current()))
            });
            match polled {
                Ok(value) => return value,
                // Another clock, such as a test's, may have its own way to pass time.
                Err((until, false)) if !clock.is_system_clock() => clock.sleep_until(until),
                Err((until, _)) => thread::park_timeout((until - clock.now()).into()),
            }
            locked(sleepers).remove(&self.number);
        }
    }
}

/// Cancels a run if its work panics.
struct Running<'a, P: Policy, C: Sleep, O: Listener> {
    caller: &'a Caller<'a, P, C, O>,
    call: &'a Call<'a>,
    run: Run<P::Claim>,
}

impl<P: Policy, C: Sleep, O: Listener> Drop for Running<'_, P, C, O> {
    fn drop(&mut self) {
        if !self.run.is_over() {
            self.caller.step(|guard, now| self.run.cancel(guard, now, self.call));
        }
    }
}

impl<P: Policy, C: Sleep, O: Listener> Threaded<P, C, O> {
    /// Blocks while the call is queued or delayed, and then admits or refuses it.
    /// With [`Call::wait_up_to`], it waits out refusals too.
    pub fn acquire(&self, call: Call<'_>) -> Result<Permit<'_, Self>, Refusal> {
        let mut admission = Admission::new(self.clock.now(), &call);
        let decision = Caller::new(self).wait_for(|guard, now| match admission.poll(guard, now, &call) {
            Progress::Ready(decision) => Ok(decision),
            Progress::Wait(until) => Err((until, admission.is_queued())),
        });
        decision.map(|ticket| Permit::new(self, ticket))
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
        let (call, caller) = (&call, &Caller::new(self));
        let mut running = Running { caller, call, run: caller.step(|guard, now| Run::new(guard, now, call)) };
        let run = &mut running.run;
        let mut last_error = None;
        loop {
            let next = caller.wait_for(|guard, now| match run.step(guard, now, call) {
                Step::Wait(until) => Err((until, run.is_queued())),
                step => Ok((step, run.attempt(now))),
            });
            match next {
                (Step::Wait(_) | Step::Recover, _) => {}
                (Step::Call(_), attempt) => {
                    let result = work(attempt);
                    let report = result
                        .as_ref()
                        .map_or_else(Into::into, |_| crate::run::fault::Report::from(Outcome::Success));
                    caller.step(|guard, now| run.report(guard, now, call, report));
                    match result {
                        Ok(value) => return Ok(value),
                        Err(fault) => last_error = Some(fault.into_error()),
                    }
                }
                (Step::FallBack(cause), _) => {
                    let error = RunError::new(cause, last_error);
                    let value = fallback(&error).ok_or(error)?;
                    caller.step(|guard, now| run.fell_back(guard, now, call));
                    return Ok(value);
                }
                (Step::Done(end), _) => {
                    return Err(RunError::new(end.err().unwrap_or(Cause::Failed), last_error));
                }
            }
        }
    }
}
