//! Bulkheads: a bound on the calls in flight, so that one slow dependency cannot take every worker.

pub(crate) mod adaptive;
pub(crate) mod estimator;
pub(crate) mod pool;
pub(crate) mod queued;

use crate::error::{or_panic, require};
use crate::{
    Call, ConfigError, Duration, Instant, Outcome, Policy, Reason, Refusal, Setting, Tuning, Update, Verdict,
};

/// Admits a call while fewer than `max_concurrent` are in flight. It takes four bytes.
///
/// [`Queued`](crate::Queued) gives it a queue. For a bulkhead per key, or slots that expire, see
/// [`ExpiringBulkhead`](crate::ExpiringBulkhead).
#[derive(Clone, Debug)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Bulkhead {
    max_concurrent: u16,
    in_flight: u16,
}

impl Bulkhead {
    /// At most `max_concurrent` calls in flight.
    ///
    /// # Panics
    /// If that is zero, or over 65,535.
    pub const fn new(max_concurrent: u32) -> Self {
        or_panic!(Self::try_new(max_concurrent))
    }

    /// The same, with an error for a size that is out of range.
    pub const fn try_new(calls: u32) -> Result<Self, ConfigError> {
        require!(
            calls > 0 && calls <= u16::MAX as u32,
            "max_concurrent",
            "max_concurrent must be from 1 to 65535"
        );
        Ok(Self { max_concurrent: calls as u16, in_flight: 0 })
    }

    /// How many calls hold a slot.
    pub const fn in_flight(&self) -> u32 {
        self.in_flight as u32
    }

    /// Takes on the size of `new`. The calls in flight keep their slots.
    pub const fn reconfigure(&mut self, new: Self) {
        self.max_concurrent = new.max_concurrent;
    }
}

impl Policy for Bulkhead {
    type Claim = ();

    const ONLY_REFUSES: bool = true;

    #[inline]
    fn check(&mut self, _: Instant, _: &Call<'_>) -> Verdict {
        if self.in_flight < self.max_concurrent {
            Ok(Duration::ZERO)
        } else {
            Err(Refusal::new(Reason::BulkheadFull))
        }
    }

    #[inline]
    fn commit(&mut self, _: Instant, _: &Call<'_>, _: Duration) -> Result<(), Refusal> {
        self.in_flight = self.in_flight.wrapping_add(1);
        Ok(())
    }

    #[inline]
    fn update(&mut self, _: Instant, (): &mut (), update: Update) {
        if update == Update::Released {
            self.in_flight = self.in_flight.saturating_sub(1);
        }
    }

    fn tune(&mut self, _: Instant, tuning: Tuning) -> Result<(), ConfigError> {
        let Tuning { policy: 0, setting: Setting::MaxConcurrent(calls) } = tuning else {
            return Err(Tuning::MISPLACED);
        };
        self.reconfigure(Self::try_new(calls)?);
        Ok(())
    }

    #[inline]
    fn needs_time(&self, _: Option<Outcome>) -> bool {
        false
    }
}

crate::snapshot::no_state!(Bulkhead);
