//! One transfer from start to finish: admission, the wait for the bus, recovery, and the attempts.

use core::pin::pin;

use weir_core::internal::Lock;
use weir_core::{Attempt, Call, Fault, Listener, Locked, Policy, RunError, Sleep};

use super::bus::{Access, AtOnce};
use super::recovery::{Blocking, Recovery, Trouble};
use crate::running::Running;
use crate::waits::{Task, Waits, within};
use crate::{AsyncShared, AsyncSleep};

#[diagnostic::on_unimplemented(
    message = "a blocking bus needs a `&Shared` or `&AsyncShared` guard on a `Sleep` clock"
)]
pub trait BlockingGuard {
    fn waits(&self) -> impl Waits;
}

impl<L: Lock<Value: Policy>, C: Sleep, O: Listener> BlockingGuard for &Locked<L, C, O> {
    fn waits(&self) -> impl Waits {
        *self
    }
}

impl<P: Policy, C: Sleep, O: Listener> BlockingGuard for &AsyncShared<P, C, O> {
    fn waits(&self) -> impl Waits {
        &***self
    }
}

#[diagnostic::on_unimplemented(message = "an async bus needs an `&AsyncShared` guard")]
pub trait AsyncGuard {
    type Policy: Policy;
    type Clock: AsyncSleep;
    type Listener: Listener;

    fn shared(&self) -> &AsyncShared<Self::Policy, Self::Clock, Self::Listener>;
}

impl<P: Policy, C: AsyncSleep, O: Listener> AsyncGuard for &AsyncShared<P, C, O> {
    type Policy = P;
    type Clock = C;
    type Listener = O;

    fn shared(&self) -> &AsyncShared<P, C, O> {
        self
    }
}

/// A call, and what to do about its attempts.
pub(super) struct Job<T> {
    pub call: Call<'static>,
    /// Whether an attempt that was cut short may be made again.
    pub may_repeat: bool,
    /// What a success really cost, where that can differ.
    pub real_cost: Option<fn(&T) -> u32>,
}

impl<T> Job<T> {
    pub const fn new(call: Call<'static>) -> Self {
        Self { call, may_repeat: true, real_cost: None }
    }
}

/// The way to a device.
pub(super) struct Route<A, G, R> {
    pub access: A,
    pub guard: G,
    pub recovery: R,
}

impl<A: Access, G, R: Recovery<A::Bus>> Route<A, G, R> {
    pub async fn awaited<T, E>(
        &mut self,
        job: Job<T>,
        work: impl AsyncFnMut(&mut A::Bus, Attempt) -> Result<T, Fault<E>>,
    ) -> Result<T, RunError<E>>
    where
        G: AsyncGuard,
    {
        let guard = self.guard.shared();
        let waiter = pin!(guard.waiter());
        transfer(&Task { guard, waiter: waiter.as_ref() }, &mut self.access, &mut self.recovery, &job, work)
            .await
    }

    pub fn blocking<T, E>(
        &mut self,
        job: Job<T>,
        mut work: impl FnMut(&mut A::Bus, Attempt) -> Result<T, Fault<E>>,
    ) -> Result<T, RunError<E>>
    where
        G: BlockingGuard,
    {
        let work = async |bus: &mut A::Bus, attempt| work(bus, attempt);
        // No future of the user's may be polled here: embassy's `Timer` panics outside a task.
        let mut recovery = Blocking(|bus: &mut A::Bus, trouble| self.recovery.recover_blocking(bus, trouble));
        let mut access = AtOnce(&mut self.access);
        embassy_futures::block_on(transfer(&self.guard.waits(), &mut access, &mut recovery, &job, work))
    }
}

/// The guard is asked before the bus is, so that a refusal never waits, and a delay holds up no other device.
async fn transfer<W: Waits, A: Access, T, E>(
    waits: &W,
    access: &mut A,
    recovery: &mut impl Recovery<A::Bus>,
    job: &Job<T>,
    mut work: impl AsyncFnMut(&mut A::Bus, Attempt) -> Result<T, Fault<E>>,
) -> Result<T, RunError<E>> {
    let mut running = Running::new(waits, &job.call);
    let mut last_error = None;
    loop {
        if let Err(end) = running.next_attempt().await {
            return Err(end.into_error(last_error));
        }
        let in_device = running.attempt().should_recover();
        running.postpone();
        let Some(held) = within!(waits, running.deadline(), access.hold()) else { continue };
        let wired = &mut *held.map_err(|refusal| RunError::Refused(refusal, last_error.take()))?;

        if in_device || wired.is_suspect {
            let trouble = Trouble { on_bus: wired.is_suspect, in_device };
            let deadline = waits.after(recovery.limit()).min(running.deadline());
            within!(waits, deadline, recovery.recover(&mut wired.bus, trouble));
        }
        let Some(deadline) = running.resume() else { continue };

        // It stays so if this future is dropped in mid-transfer.
        wired.is_suspect = true;
        let result = within!(waits, deadline, work(&mut wired.bus, running.attempt()));
        wired.is_suspect = result.as_ref().is_none_or(|result| result.as_ref().is_err_and(Fault::is_failure));
        if let (Some(Ok(value)), Some(real_cost)) = (&result, job.real_cost) {
            running.settle(real_cost(value));
        }
        match running.report(result, job.may_repeat) {
            Ok(value) => return Ok(value),
            Err(error) => last_error = error,
        }
    }
}
