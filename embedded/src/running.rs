//! Performs the steps of the core's [`Run`], and cancels it if it is dropped part way.

use weir_core::internal::{Cause, Report, Run, Step};
use weir_core::{Attempt, Call, Fault, Guard, Instant, Outcome, Policy, RunError};

use crate::waits::Waits;

pub struct Running<'a, W: Waits> {
    waits: &'a W,
    call: &'a Call<'a>,
    run: Run<<W::Policy as Policy>::Claim>,
    /// The time of the latest step.
    stepped_at: Instant,
}

/// How a run ended without a value.
pub struct End {
    cause: Cause,
    pub may_fall_back: bool,
}

impl End {
    pub fn into_error<E>(self, last_error: Option<E>) -> RunError<E> {
        RunError::new(self.cause, last_error)
    }
}

impl<'a, W: Waits> Running<'a, W> {
    pub fn new(waits: &'a W, call: &'a Call<'a>) -> Self {
        Self {
            waits,
            run: waits.with(|policy, now| Run::new(policy, now, call)),
            call,
            stepped_at: Instant::ZERO,
        }
    }

    /// When the whole run must be over.
    pub const fn deadline(&self) -> Instant {
        self.run.deadline()
    }

    /// What to tell the work about the attempt that has just begun.
    pub fn attempt(&self) -> Attempt {
        self.run.attempt(self.stepped_at)
    }

    fn step(&mut self) -> Step {
        self.waits.with(|policy, now| {
            self.stepped_at = now;
            self.run.step(policy, now, self.call)
        })
    }

    /// Waits until an attempt is admitted, and gives its deadline.
    pub async fn next_attempt(&mut self) -> Result<Instant, End> {
        loop {
            match self.step() {
                Step::Wait(until) => self.waits.until(until).await,
                Step::Recover => {}
                Step::Call(deadline) => return Ok(deadline),
                Step::FallBack(cause) => return Err(End { cause, may_fall_back: true }),
                Step::Done(end) => {
                    return Err(End { cause: end.err().unwrap_or(Cause::Failed), may_fall_back: false });
                }
            }
        }
    }

    /// Stops the attempt's clock until [`resume`](Self::resume).
    pub fn postpone(&mut self) {
        self.run.postpone();
    }

    /// Starts a postponed attempt afresh, if the guard still admits it, and gives its deadline.
    pub fn resume(&mut self) -> Option<Instant> {
        let Step::Call(deadline) = self.step() else { return None };
        Some(deadline)
    }

    pub fn settle(&mut self, cost: u32) {
        if let Some(ticket) = self.run.ticket() {
            self.waits.with(|policy, now| policy.settle(now, ticket, cost));
        }
    }

    /// Reports an attempt's result, which is `None` if it was cut short. Gives its value, or its error if any.
    pub fn report<T, E>(
        &mut self,
        result: Option<Result<T, Fault<E>>>,
        may_repeat: bool,
    ) -> Result<T, Option<E>> {
        let report = result
            .as_ref()
            .map(|result| result.as_ref().map_or_else(Report::from, |_| Outcome::Success.into()));
        self.waits.with(|policy, now| match report {
            Some(report) => self.run.report(policy, now, self.call, report),
            // The work was dropped, so it has stopped.
            None => {
                if let Some(mut ticket) = self.run.time_out(policy, now, self.call, may_repeat) {
                    policy.release(now, &mut ticket);
                }
            }
        });
        result.ok_or(None)?.map_err(|fault| Some(fault.into_error()))
    }

    pub fn fell_back(&mut self) {
        self.waits.with(|policy, now| self.run.fell_back(policy, now, self.call));
    }
}

impl<W: Waits> Drop for Running<'_, W> {
    fn drop(&mut self) {
        if !self.run.is_over() {
            self.waits.with(|policy, now| self.run.cancel(policy, now, self.call));
        }
    }
}
