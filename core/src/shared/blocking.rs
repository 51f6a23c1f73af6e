//! The calls that block their caller.

use super::lock::{Lock, NoLock, SectionLock};
use super::{Keeper, Listener, Locked};
use crate::run::fault::{Cause, Report};
use crate::run::{Run, Step};
use crate::wait::Waiting;
use crate::wait::admission::{Admission, Progress};
use crate::wait::list::{Timers, WaitList};
use crate::{Attempt, Call, Fault, Instant, Lender, Loan, Outcome, Permit, Policy, Refusal, RunError, Sleep};

/// How a lock's callers block. By default they sleep on the clock, and nothing can wake them sooner.
pub trait BlockingLock: Lock {
    /// The number by which the wait list wakes a caller, if it can.
    type Waiter: Copy + Default + Into<Option<u64>>;

    /// Names a caller, for one call.
    fn new_waiter() -> Self::Waiter {
        Self::Waiter::default()
    }

    /// Runs under the lock before each [`sleep`](Self::sleep), so that no wake-up is missed in between.
    fn will_sleep(&self, _: Self::Waiter) {}

    /// Blocks until then, or until the wait list wakes the caller.
    fn sleep(&self, _: Self::Waiter, clock: &impl Sleep, until: Instant, _is_queued: bool) {
        clock.sleep_until(until);
    }
}

impl<T> BlockingLock for NoLock<T> {
    type Waiter = Option<u64>;
}

impl<T> BlockingLock for SectionLock<T> {
    type Waiter = Option<u64>;
}

/// One caller's use of a guard, for one call.
struct Caller<'a, L: BlockingLock, C, O> {
    guard: &'a Locked<L, C, O>,
    waiter: L::Waiter,
}

impl<'a, P: Policy, L: BlockingLock<Value = P>, C: Sleep, O: Listener> Caller<'a, L, C, O> {
    fn new(guard: &'a Locked<L, C, O>) -> Self {
        Self { guard, waiter: L::new_waiter() }
    }

    /// A caller that is inside the lock already is refused, as it is by `try_acquire`.
    fn step<T>(
        &self,
        action: impl FnOnce(&mut Waiting<'_, P, L::List<'_>>, Instant) -> T,
    ) -> Result<T, Refusal> {
        self.guard.enter_timed(self.waiter.into(), action).ok_or(Refusal::CONTENDED)
    }

    /// Repeats `poll` until it gives a value. Otherwise it gives a time to sleep until, and whether the call is queued.
    fn wait_for<T>(
        &self,
        mut poll: impl FnMut(&mut Waiting<'_, P, L::List<'_>>, Instant) -> Result<T, (Instant, bool)>,
    ) -> Result<T, Refusal> {
        let Locked { lock, clock, .. } = self.guard;
        loop {
            let polled = self.step(|guard, now| {
                guard.list().root().timers =
                    if clock.is_system_clock() { Timers::Fine } else { Timers::Exact };
                poll(guard, now).inspect_err(|_| lock.will_sleep(self.waiter))
            })?;
            match polled {
                Ok(value) => return Ok(value),
                Err((until, is_queued)) => lock.sleep(self.waiter, clock, until, is_queued),
            }
        }
    }
}

/// Cancels a run if its work panics.
struct Running<'a, P: Policy, L: BlockingLock<Value = P>, C: Sleep, O: Listener> {
    caller: &'a Caller<'a, L, C, O>,
    call: &'a Call<'a>,
    run: Run<P::Claim>,
}

impl<P: Policy, L: BlockingLock<Value = P>, C: Sleep, O: Listener> Drop for Running<'_, P, L, C, O> {
    fn drop(&mut self) {
        if !self.run.is_over() {
            _ = self.caller.step(|guard, now| self.run.cancel(guard, now, self.call));
        }
    }
}

/// These sleep outside the lock. Only a `Threaded` guard can wake its callers, so on a [`Shared`](crate::Shared) or
/// [`Local`](crate::Local) one they wait for a time but never in a queue: a full bulkhead refuses at once.
impl<P: Policy, L: BlockingLock<Value = P>, C: Sleep, O: Listener> Locked<L, C, O> {
    /// Blocks while the call is queued or delayed, and then admits or refuses it.
    /// With [`Call::wait_up_to`], it waits out refusals too.
    pub fn acquire(&self, call: Call<'_>) -> Result<Permit<'_, Self>, Refusal> {
        let mut admission = Admission::new(self.clock.now(), &call);
        let decision = Caller::new(self).wait_for(|guard, now| match admission.poll(guard, now, &call) {
            Progress::Ready(decision) => Ok(decision),
            Progress::Wait(until) => Err((until, admission.is_queued())),
        })?;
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
        let refused = |refusal| RunError::Refused(refusal, None);
        let run = caller.step(|guard, now| Run::new(guard, now, call)).map_err(refused)?;
        let mut running = Running { caller, call, run };
        let run = &mut running.run;
        let mut last_error = None;
        loop {
            let next = caller.wait_for(|guard, now| match run.step(guard, now, call) {
                Step::Wait(until) => Err((until, run.is_queued())),
                step => Ok((step, run.attempt(now))),
            });
            match next.map_err(refused)? {
                (Step::Wait(_) | Step::Recover, _) => {}
                (Step::Call(_), attempt) => {
                    let result = work(attempt);
                    let report = result.as_ref().map_or_else(Into::into, |_| Report::from(Outcome::Success));
                    _ = caller.step(|guard, now| run.report(guard, now, call, report));
                    match result {
                        Ok(value) => return Ok(value),
                        Err(fault) => last_error = Some(fault.into_error()),
                    }
                }
                (Step::FallBack(cause), _) => {
                    let error = RunError::new(cause, last_error);
                    let value = fallback(&error).ok_or(error)?;
                    _ = caller.step(|guard, now| run.fell_back(guard, now, call));
                    return Ok(value);
                }
                (Step::Done(end), _) => {
                    return Err(RunError::new(end.err().unwrap_or(Cause::Failed), last_error));
                }
            }
        }
    }
}
