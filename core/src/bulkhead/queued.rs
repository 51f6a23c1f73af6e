//! A queue in front of a guard that has a bulkhead or a pool.

use crate::policy::Notice;
use crate::policy::{forward, forward_state};
use crate::refusal::both;
use crate::wait::Line;
use crate::wait::forecast::{Forecast, Waiters};
use crate::{Call, Duration, Instant, Policy, Reason, Refusal, Update, Verdict};

/// Lets up to `N` calls wait, by priority and then in order, when the guard inside refuses them only because it is full.
///
/// Put the whole guard inside it. A waiting call holds nothing but its place, and faces the whole guard
/// again when it is first. Calls join through the methods of a shared guard that wait, such as `Threaded::acquire`.
///
/// ```
/// # #[cfg(feature = "std")] {
/// use weir_core::{Bulkhead, Call, Duration, Queued, Reason, Threaded};
///
/// let guard = Threaded::new(Queued::<_, 4>::new(Bulkhead::new(1)).max_wait(Duration::from_millis(10)));
/// let first = guard.acquire(Call::new())?;
/// assert_eq!(guard.acquire(Call::new()).unwrap_err().reason(), Reason::QueueTimeout);
/// # }
/// # Ok::<(), weir_core::Refusal>(())
/// ```
#[derive(Clone, Debug)]
pub struct Queued<P, const N: usize> {
    inner: P,
    max_wait: Duration,
    /// The waiters themselves are in the shared guard's wait list.
    waiting: u16,
}

impl<P, const N: usize> Queued<P, N> {
    /// A queue in which calls wait for as long as it takes.
    pub const fn new(inner: P) -> Self {
        const { assert!(N <= u16::MAX as usize, "a queue holds at most 65535 calls") }
        Self { inner, max_wait: Duration::MAX, waiting: 0 }
    }

    /// Refuses a call that has waited this long.
    #[must_use]
    pub const fn max_wait(mut self, max_wait: Duration) -> Self {
        self.max_wait = max_wait;
        self
    }

    /// How many calls are waiting.
    pub fn waiting(&self) -> usize {
        self.waiting.into()
    }

    /// The guard inside.
    pub fn inner(&mut self) -> &mut P {
        &mut self.inner
    }

    fn line(&self) -> Line {
        Line::at(&self.waiting)
    }
}

#[deny(clippy::missing_trait_methods)]
impl<P: Policy, const N: usize> Policy for Queued<P, N> {
    type Claim = P::Claim;

    const FOLLOWS_CALLS: bool = P::FOLLOWS_CALLS;
    const REFUSES_BY_KEY: bool = P::REFUSES_BY_KEY;

    #[inline]
    fn check(&mut self, now: Instant, call: &Call<'_>) -> Verdict {
        let verdict = self.inner.check(now, call);
        // A call that may ask again has come through the wait list, which knows whether it is first.
        let jumps_queue = self.waiting > 0 && !call.may_ask_again;
        if jumps_queue { both(verdict, Err(Refusal::new(Reason::BulkheadFull))) } else { verdict }
    }

    #[inline]
    fn check_and_commit(&mut self, now: Instant, call: &Call<'_>) -> Result<(P::Claim, Duration), Refusal> {
        let wait = self.check(now, call)?;
        Ok((self.commit(now, call, wait)?, wait))
    }

    fn notice(&mut self, now: Instant, call: &Call<'_>, notice: Notice) {
        match notice {
            Notice::QueueLength(line, calls) if line == self.line() => self.waiting = calls as u16,
            _ => self.inner.notice(now, call, notice),
        }
    }

    fn forecast(&mut self, now: Instant, call: &Call<'_>, waiters: &mut Waiters<'_>) -> Forecast {
        waiters.queue(self.line(), N as u32, self.max_wait).and(self.inner.forecast(now, call, waiters))
    }

    fn lines_freed(&self, claim: &P::Claim, update: Update, visit: &mut dyn FnMut(Line)) {
        if update == Update::Released {
            visit(self.line());
        }
        self.inner.lines_freed(claim, update, visit);
    }

    forward!(never_pending, commit, recheck, update, terms, retries, tune, latest, needs_time, poll_event);
}

forward_state!(Queued<P, N>, const N: usize);

#[cfg(feature = "defmt")]
impl<P: defmt::Format, const N: usize> defmt::Format for Queued<P, N> {
    fn format(&self, out: defmt::Formatter<'_>) {
        defmt::write!(out, "Queued {{ waiting: {}, inner: {} }}", self.waiting(), self.inner);
    }
}
