//! A guard that tasks can await.

use core::fmt;
use core::ops::Deref;
use core::pin::pin;

use weir_core::internal::{Admission, Progress};
use weir_core::{
    Attempt, Call, ConstClock, Fault, Lender, Listener, Loan, Locked, Permit, Policy, Refusal, RunError,
};

use crate::running::Running;
use crate::wait_list::{TaskLock, Waiter};
use crate::waits::{Task, Waits, within};
use crate::{AsyncSleep, EmbassyClock};

type Inner<P, C, O> = Locked<TaskLock<P>, C, O>;

/// A [`Shared`](crate::Shared) guard that tasks can also await. It has all the methods of one, so an interrupt
/// can `try_acquire` where a task waits.
///
/// A waiting task sleeps until its time or its turn. Dropping one of these futures, at any point, gives back
/// whatever it holds.
///
/// ```
/// use weir_embedded::{AsyncShared, Call, Duration, LeakyBucket, Rate, Refusal};
///
/// static MOTOR: AsyncShared<LeakyBucket> =
///     AsyncShared::new(LeakyBucket::new(Rate::per_second(2)).max_wait(Duration::from_secs(5)));
///
/// async fn start_motor() -> Result<(), Refusal> {
///     let _permit = MOTOR.acquire(Call::new()).await?;
///     // Half a second has passed since the last start.
///     Ok(())
/// }
/// ```
pub struct AsyncShared<P, C = EmbassyClock, O = ()>(Inner<P, C, O>);

impl<P, C: ConstClock> AsyncShared<P, C> {
    /// Shares a policy, or a tuple of them.
    pub const fn new(policy: P) -> Self {
        Self::with_clock(policy, C::NEW)
    }
}

impl<P, C> AsyncShared<P, C> {
    /// Shares a policy, or a tuple of them, on this clock.
    pub const fn with_clock(policy: P, clock: C) -> Self {
        Self::with_listener(policy, clock, ())
    }
}

impl<P, C, O> AsyncShared<P, C, O> {
    /// Shares a policy, or a tuple of them, on this clock, and tells `listener` of its changes of state.
    pub const fn with_listener(policy: P, clock: C, listener: O) -> Self {
        Self(Locked::from_parts(TaskLock::new(policy), clock, listener))
    }

    pub(crate) const fn waiter(&self) -> Waiter<'_> {
        self.0.lock().waiter()
    }
}

impl<P, C, O> Deref for AsyncShared<P, C, O> {
    type Target = Inner<P, C, O>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

/// Gives up a call's place or reservation when its future is dropped.
struct Admitting<'a, W: Waits> {
    waits: &'a W,
    call: Call<'a>,
    admission: Admission<<W::Policy as Policy>::Claim>,
}

impl<W: Waits> Drop for Admitting<'_, W> {
    fn drop(&mut self) {
        self.waits.with(|policy, now| self.admission.cancel(policy, now, &self.call));
    }
}

impl<P: Policy, C: AsyncSleep, O: Listener> AsyncShared<P, C, O> {
    /// Waits while the call is queued or delayed, and then admits or refuses it.
    /// With [`Call::wait_up_to`], it waits out refusals too.
    pub async fn acquire(&self, call: Call<'_>) -> Result<Permit<'_, Inner<P, C, O>>, Refusal> {
        let waiter = pin!(self.waiter());
        let task = Task { guard: self, waiter: waiter.as_ref() };
        let admission = Admission::new(self.clock().now(), &call);
        let Admitting { call, admission, .. } = &mut Admitting { waits: &task, call, admission };
        loop {
            let until = match task.with(|policy, now| admission.poll(policy, now, call)) {
                Progress::Ready(decision) => return decision.map(|ticket| Permit::new(&self.0, ticket)),
                Progress::Wait(until) => until,
            };
            task.until(until).await;
        }
    }

    /// Like [`acquire`](Self::acquire), and borrows a thing from the guard's [`Pool`](crate::Pool).
    pub async fn loan(&self, call: Call<'_>) -> Result<Loan<'_, Inner<P, C, O>>, Refusal>
    where
        P: Lender,
    {
        self.acquire(call).await?.into_loan()
    }

    /// Does `work` under the guard, with its retries. At a deadline, the work's future is dropped. Work that
    /// blocks and never yields cannot be cut short: if it succeeds late it is a success, and perhaps a slow one.
    pub async fn run<T, E>(
        &self,
        call: Call<'_>,
        work: impl AsyncFnMut(Attempt) -> Result<T, Fault<E>>,
    ) -> Result<T, RunError<E>> {
        self.run_or(call, work, async |_| None).await
    }

    /// Like [`run`](Self::run), but if the call is refused or fails, `fallback` may answer for it.
    pub async fn run_or<T, E>(
        &self,
        call: Call<'_>,
        mut work: impl AsyncFnMut(Attempt) -> Result<T, Fault<E>>,
        fallback: impl AsyncFnOnce(&RunError<E>) -> Option<T>,
    ) -> Result<T, RunError<E>> {
        let waiter = pin!(self.waiter());
        let task = Task { guard: self, waiter: waiter.as_ref() };
        let mut running = Running::new(&task, &call);
        let mut last_error = None;
        let end = loop {
            let deadline = match running.next_attempt().await {
                Ok(deadline) => deadline,
                Err(end) => break end,
            };
            let result = within!(task, deadline, work(running.attempt()));
            match running.report(result, true) {
                Ok(value) => return Ok(value),
                Err(error) => last_error = error,
            }
        };

        let may_fall_back = end.may_fall_back;
        let error = end.into_error(last_error);
        let value = if may_fall_back { fallback(&error).await } else { None };
        value.inspect(|_| running.fell_back()).ok_or(error)
    }
}

impl<P: fmt::Debug, C, O> fmt::Debug for AsyncShared<P, C, O> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("AsyncShared").field(&self.0.lock().policy).finish()
    }
}

#[cfg(feature = "defmt")]
impl<P: defmt::Format + Clone, C, O> defmt::Format for AsyncShared<P, C, O> {
    fn format(&self, out: defmt::Formatter<'_>) {
        self.0.format(out);
    }
}
