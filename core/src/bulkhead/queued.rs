//! A first-in first-out queue in front of a guard that has a bulkhead or a pool.

use super::line::{Line, LineHead, Spot, Standing};
use crate::internal::Notice;
use crate::policy::{forward, forward_state};
use crate::refusal::both;
use crate::{
    Call, Change, ConfigError, Duration, Event, Instant, Policy, Reason, Refusal, Tuning, Update, Verdict,
};

/// Lets up to `N` calls wait, in order, when the guard inside refuses them only because it is full.
///
/// Put the whole guard inside it. A waiting call holds nothing but its place, and faces the whole guard
/// again when it is first. Calls join through the methods of a shared guard that wait, such as `Threaded::acquire`.
///
/// ```
/// use weir_core::{Bulkhead, Call, Duration, Queued, Reason, Threaded};
///
/// let guard = Threaded::new(Queued::<_, 4>::new(Bulkhead::new(1)).max_wait(Duration::from_millis(10)));
/// let first = guard.acquire(Call::new())?;
/// assert_eq!(guard.acquire(Call::new()).unwrap_err().reason(), Reason::QueueTimeout);
/// # Ok::<(), weir_core::Refusal>(())
/// ```
#[derive(Clone, Debug)]
pub struct Queued<P, const N: usize> {
    inner: P,
    head: LineHead,
    spots: [Spot; N],
}

impl<P, const N: usize> Queued<P, N> {
    /// A queue in which calls wait for as long as it takes.
    pub const fn new(inner: P) -> Self {
        const { assert!(N <= u16::MAX as usize, "a queue holds at most 65535 calls") }
        Self { inner, head: LineHead::new(Duration::MAX), spots: [Spot::EMPTY; N] }
    }

    /// Refuses a call that has waited this long.
    #[must_use]
    pub const fn max_wait(mut self, max_wait: Duration) -> Self {
        self.head.max_wait = max_wait;
        self
    }

    /// How many calls are waiting.
    pub fn waiting(&self) -> usize {
        self.head.cursor.len()
    }

    /// The guard inside. The first waiter asks again afterwards, in case you make room for it.
    pub fn inner(&mut self) -> &mut P {
        self.line().offer_turn();
        &mut self.inner
    }

    pub(super) const fn inner_unnoticed(&mut self) -> &mut P {
        &mut self.inner
    }

    fn line(&mut self) -> Line<'_> {
        Line::new(&mut self.head, &mut self.spots)
    }
}

impl<P: Policy, const N: usize> Policy for Queued<P, N> {
    type Claim = P::Claim;

    fn check(&mut self, now: Instant, call: &Call<'_>) -> Verdict {
        let standing = self.line().standing(now, call)?;
        let mut verdict = self.inner.check(now, call);
        if standing == Standing::Behind {
            if verdict.is_ok() {
                // A slot expired, and nothing else will tell the first waiter.
                self.line().offer_turn();
            }
            verdict = both(verdict, Err(Refusal::new(Reason::BulkheadFull)));
        }
        verdict.map_err(|refusal| self.line().refuse(now, call, refusal))
    }

    fn commit(&mut self, now: Instant, call: &Call<'_>, wait: Duration) -> Result<P::Claim, Refusal> {
        self.line().leave(call);
        self.inner.commit(now, call, wait)
    }

    fn update(&mut self, now: Instant, claim: &mut P::Claim, update: Update) {
        self.inner.update(now, claim, update);
        if update == Update::Released {
            self.line().offer_turn();
        }
    }

    fn notice(&mut self, now: Instant, call: &Call<'_>, notice: Notice) {
        self.inner.notice(now, call, notice);
        if notice == Notice::LeftQueue {
            self.line().leave(call);
        }
    }

    fn tune(&mut self, now: Instant, tuning: Tuning) -> Result<(), ConfigError> {
        self.inner().tune(now, tuning)
    }

    fn poll_event(&mut self) -> Option<Event> {
        self.inner
            .poll_event()
            .or_else(|| self.line().poll_turn().map(|waiter| Event::new(Change::Turn(waiter))))
    }

    forward!(recheck, terms, retries, latest);
}

forward_state!(Queued<P, N>, const N: usize);

#[cfg(feature = "defmt")]
impl<P: defmt::Format, const N: usize> defmt::Format for Queued<P, N> {
    fn format(&self, out: defmt::Formatter<'_>) {
        defmt::write!(out, "Queued {{ waiting: {}, inner: {} }}", self.waiting(), self.inner);
    }
}
