//! Getting one call admitted, through whatever queueing and delay that takes.

use crate::internal::Waiter;
use crate::{Call, Duration, Guard, Instant, Policy, Reason, Refusal, Ticket};

/// How an [`Admission`] is getting on.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Progress<C> {
    /// It is decided. An admitted call may start at once.
    Ready(Result<Ticket<C>, Refusal>),
    /// Poll again at this time, or sooner on the waiter's [`Change::Turn`](crate::Change::Turn).
    /// [`Instant::MAX`] means only then. Polling early does no harm.
    Wait(Instant),
}

#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
enum Stage<C> {
    /// It holds nothing, and asks at this time.
    Outside(Instant),
    /// It joined the queue at this time.
    Queued(Instant),
    Delayed(Ticket<C>),
}

/// The waiting that can come before a call starts, as a state machine: a place in a bulkhead's queue, a
/// limiter's delay, and refusals that the call [waits out](Call::wait_up_to). The caller only sleeps.
///
/// It borrows nothing, so each method is given the same guard and the same call.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Admission<C> {
    give_up_at: Instant,
    stage: Stage<C>,
}

impl<C: Copy> Admission<C> {
    /// Begins the wait for a call that arrives at `now`. It can queue only if it has a [`Waiter`].
    pub fn new(now: Instant, call: &Call<'_>) -> Self {
        Self { give_up_at: now + call.max_wait, stage: Stage::Outside(now) }
    }

    /// Moves on as far as it can.
    pub fn poll<P: Policy<Claim = C>>(
        &mut self,
        guard: &mut P,
        now: Instant,
        call: &Call<'_>,
    ) -> Progress<C> {
        let since = if let Stage::Queued(since) = self.stage { since } else { now };
        let max_wait = if self.give_up_at == Instant::MAX { Duration::MAX } else { self.give_up_at - now };
        let call =
            &Call { max_wait, waiter: call.waiter.map(|waiter| Waiter::new(waiter.id, since)), ..*call };

        let decision = match self.stage {
            Stage::Outside(at) if now < at => return Progress::Wait(at),
            Stage::Delayed(ticket) if now < ticket.start() => return Progress::Wait(ticket.start()),
            Stage::Delayed(mut ticket) => guard.wake(now, call, &mut ticket).map(|()| ticket),
            Stage::Outside(_) | Stage::Queued(_) => match guard.admit(now, call) {
                Ok(ticket) if !ticket.wait().is_zero() => {
                    return self.wait(Stage::Delayed(ticket), ticket.start());
                }
                decision => decision,
            },
        };

        if let Err(refusal) = decision {
            let again_at = refusal.retry_after().map(|wait| now.max(guard.latest()) + wait);
            if refusal.reason() == Reason::Queued {
                return self.wait(Stage::Queued(since), again_at.unwrap_or(Instant::MAX));
            }
            if call.waiter.is_some() {
                guard.leave_queue(now, call);
            }
            if let Some(at) = again_at.filter(|at| call.waits_out_refusals && *at <= self.give_up_at) {
                return self.wait(Stage::Outside(at), at);
            }
        }
        self.stage = Stage::Outside(Instant::MAX);
        Progress::Ready(decision)
    }

    fn wait(&mut self, stage: Stage<C>, until: Instant) -> Progress<C> {
        self.stage = stage;
        Progress::Wait(until)
    }

    /// Whether it is waiting for its turn, as opposed to a time.
    pub const fn is_queued(&self) -> bool {
        matches!(self.stage, Stage::Queued(_))
    }

    /// Gives up, and gives back its place or its reservation. Once it is ready, this does nothing.
    pub fn cancel<P: Policy<Claim = C>>(&mut self, guard: &mut P, now: Instant, call: &Call<'_>) {
        match core::mem::replace(&mut self.stage, Stage::Outside(Instant::MAX)) {
            Stage::Outside(_) => {}
            Stage::Queued(_) => guard.leave_queue(now, call),
            Stage::Delayed(mut ticket) => guard.withdraw(now, &mut ticket),
        }
    }
}
